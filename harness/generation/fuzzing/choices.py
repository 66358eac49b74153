"""Where a generated case gets its choices: from Hypothesis, or from a variation on earlier ones."""

import functools
import random
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

_Option = TypeVar("_Option")

# Hypothesis mixes constants from any loaded source file into the integers that it draws, so that a seed
# would not repeat. No file has constants near this one.
_FAR = 7**17 + 11**13


class Choices:
    """Each choice has a name. The least number, and the first option, make the simplest case."""

    def below(self, name: str, count: int) -> int:
        raise NotImplementedError

    def between(self, name: str, least: int, most: int) -> int:
        return least + self.below(name, most - least + 1)

    def pick(self, name: str, options: Sequence[_Option]) -> _Option:
        return options[self.below(name, len(options))] if len(options) > 1 else options[0]

    def one_in(self, name: str, count: int) -> bool:
        return self.below(name, count) == count - 1


@functools.lru_cache(1024)
def _integers(count: int) -> "SearchStrategy[int]":
    from hypothesis import strategies

    return strategies.integers(_FAR, _FAR + count - 1)


class Drawn(Choices):
    """Hypothesis's choices, which are noted in `made`."""

    def __init__(self, draw: "DrawFn") -> None:
        self._draw = draw
        self.made: dict[str, int] = {}

    def below(self, name: str, count: int) -> int:
        choice = self.made[name] = self._draw(_integers(count)) - _FAR
        return choice


class Varied(Choices):
    """Earlier choices, of which the share `change` is made anew. It costs a tenth of a draw."""

    def __init__(self, made: Mapping[str, int], change: float, source: random.Random) -> None:
        self._made, self._change, self._random = made, change, source.random

    def below(self, name: str, count: int) -> int:
        choice = self._made.get(name, count)
        return int(self._random() * count) if choice >= count or self._random() < self._change else choice
