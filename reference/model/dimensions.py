"""Named dimensions, written much as jaxtyping writes them.

| Written | Means |
|---|---|
| `rows`, `3`, `heads*group`, `batch+1` | One axis of that size |
| `_` | One axis whose size is tied to no other |
| `*batch`, `...` | Any number of axes. They are named from the last: `batch.1`, `batch.2` and so on |
| `#rows`, `*#batch` | The same, but any of them may have size 1, and those of `*#batch` may be missing |
| `m?` | An axis that a tensor of too low a rank lacks |
| `n@axis`, `*n@axis` | The axis or axes that the argument `axis` names. The other terms fill the rest |
"""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from opconform.reference.model.axes import named_axes

_NAME = r"[^\W\d]\w*"
_FACTOR = rf"(?:{_NAME}|\d+)"
_TERM = re.compile(
    rf"(?P<marks>[*#]{{0,2}})(?P<size>\.\.\.|{_FACTOR}(?:\*{_FACTOR})*)(?P<offset>[+-]\d+)?"
    rf"(?P<optional>\?)?(?:@(?P<argument>{_NAME}))?"
)


class Dim(NamedTuple):
    """The size of one axis: `factor` times the named dimensions, plus `offset`."""

    names: tuple[str, ...]
    factor: int = 1
    offset: int = 0
    broadcasts: bool = False

    def size(self, sizes: Mapping[str, int]) -> int:
        product = self.factor
        for name in self.names:
            product *= sizes[name]
        return product + self.offset

    @property
    def name(self) -> str | None:
        """Its one dimension, unless it is a number or a formula."""
        return self.names[0] if len(self.names) == self.factor == 1 and not self.offset else None


class Term(NamedTuple):
    dim: Dim
    variadic: bool = False
    optional: bool = False
    argument: str = ""

    def expanded(self, count: int) -> list[Dim]:
        if not self.variadic:
            return [self.dim] * count
        return [self.dim._replace(names=(f"{self.dim.names[0]}.{at}",)) for at in range(count, 0, -1)]


def group_of(name: str) -> str:
    """ "batch" for the dimension "batch.2"."""
    return name.partition(".")[0]


@functools.cache
def parse(text: str, owner: str) -> tuple[Term, ...]:
    """The terms of the tensor named `owner`. Raises ValueError."""
    words = re.sub(r"(?<=\w)\s*([*+-])\s+(?=\w)", r"\1", text).replace(",", " ").split()
    terms = tuple([_term(word, f"{owner}_{place}") for place, word in enumerate(words)])
    if sum([term.variadic and not term.argument for term in terms]) > 1:
        raise ValueError(f"{text!r} has more than one `...` or `*name`, so its axes cannot be told apart")
    return terms


def _term(word: str, anonymous: str) -> Term:
    if not (match := _TERM.fullmatch(word)):
        raise ValueError(f"{word!r} is no dimension: write a name, a number, `...`, or a product such as a*b")
    variadic = "*" in match["marks"] or match["size"] == "..."
    factors = match["size"].replace("...", "dims").split("*")
    names = tuple([anonymous if one == "_" else one for one in factors if not one.isdigit()])
    factor = math.prod([int(one) for one in factors if one.isdigit()])
    dim = Dim(names, factor, int(match["offset"] or 0), "#" in match["marks"])
    if variadic and not dim.name:
        raise ValueError(f"{word!r} stands for any number of axes, so it must be a plain name")
    return Term(dim, variadic, bool(match["optional"]), match["argument"] or "")


@functools.lru_cache(4096)
def place(terms: tuple[Term, ...], ndim: int, axis: Any = None) -> tuple[Dim, ...] | None:
    """The dimension of each of `ndim` axes, or None if the terms do not have that many.

    `axis` is the value of the argument that a term names.
    """
    pinned: dict[int, Dim] = {}
    for term in terms:
        if term.argument:
            axes = named_axes(axis, ndim)
            if not term.variadic and len(axes) != 1:
                return None
            pinned = dict(zip(axes, term.expanded(len(axes)), strict=True))
    free = [term for term in terms if not term.argument]
    spare = ndim - len(pinned) - sum([not (term.variadic or term.optional) for term in free])
    present = min(max(spare, 0), sum([term.optional for term in free]))
    if spare < 0 or (spare > present and not any(term.variadic for term in free)):
        return None
    lacking = [term for term in free if term.optional][::-1][present:]  # the first go first
    counts = [spare - present if term.variadic else term not in lacking for term in free]
    rest = iter([dim for term, count in zip(free, counts, strict=True) for dim in term.expanded(count)])
    return tuple([pinned.get(position) or next(rest) for position in range(ndim)])
