"""Numbered fuzz cases. Hypothesis draws them a round at a time, and each draw yields many variants.

A case depends only on its id, which holds its scope, the seed and its number.
"""

import functools
import itertools
import random
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opconform.adapters.contract import Declaration
from opconform.adapters.scope import Scope
from opconform.case import Case, seed_for
from opconform.generation.fuzzing.choices import Drawn, Varied
from opconform.generation.fuzzing.generator import Generator
from opconform.generation.fuzzing.graphs import GraphGenerator
from opconform.generation.ids import digest
from opconform.reference.graphs import GRAPH, can_be_a_step

VARIANTS = 32  # cases that are made together
_SHARING = 4  # such groups that vary the same choices of Hypothesis
_SHORTEST_ROUND, _LONGEST_ROUND = 16, 512  # groups
# The parts of a scope that decide its cases.
_DRAWN = (
    *("dtypes", "ndim", "layouts", "fixed", "defaults", "needs", "without"),
    *("grad", "out", "errors", "dialect", "edges", "choices"),
)


@dataclass(frozen=True)
class Stream:
    """The endless series of cases for one scope."""

    scope: Scope
    backends: frozenset[str]  # those that declare it
    seed: int

    @functools.cached_property
    def prefix(self) -> str:
        scope = self.scope
        example = [scope.example_sizes, scope.conditional] if scope.example_sizes else []
        declared = digest([getattr(scope, name) for name in _DRAWN], scope.declaration.origin, *example)
        return f"{scope.op}/fuzz-{declared}-{self.seed}-"

    @property
    def op(self) -> str:
        return self.scope.op

    @functools.cached_property
    def _generator(self) -> Generator:
        return Generator(self.scope)

    def draws(self, first: int = 0) -> Iterator["Draw"]:
        while True:
            # Rounds double in length, so that a short search draws little that it does not use.
            length = min(max(1 << first.bit_length() >> 1, _SHORTEST_ROUND), _LONGEST_ROUND)
            start = first // length * length
            drawn = _draw_round(self.scope, f"{self.prefix}{start}", length // _SHARING)
            for number in range(first, start + length):
                yield Draw(self, number, drawn[(number - start) // _SHARING % len(drawn)])
            first = start + length

    def cases(self, draw: "Draw") -> list[Case | None]:
        first = draw.number * VARIANTS
        generator, source = self._generator, random.Random(f"{self.prefix}{first}")
        # Hypothesis begins with the simplest calls, so the later variants stray far.
        changes = [min((first % (_SHARING * VARIANTS) + variant) / 8, 0.9) for variant in range(draw.count)]
        return [
            generator.case(Varied(draw.choices, change, source), f"{self.prefix}{first + variant}")
            for variant, change in enumerate(changes)
        ]


@dataclass(frozen=True)
class GraphStream:
    """The endless series of graphs for backends that declare the same."""

    scopes: Sequence[Scope]
    dialect: Mapping[str, str]
    backends: frozenset[str]
    seed: int
    op = GRAPH

    @functools.cached_property
    def prefix(self) -> str:
        declared = [[getattr(scope, name) for name in ("op", "scalars", *_DRAWN)] for scope in self.scopes]
        return f"{GRAPH}/fuzz-{digest(declared, self.dialect)}-{self.seed}-"

    def draws(self, first: int = 0) -> Iterator["Draw"]:
        return (Draw(self, number, {}) for number in itertools.count(first))

    def cases(self, draw: "Draw") -> list[Case | None]:
        generator, first = GraphGenerator(self.scopes, self.dialect), draw.number * VARIANTS
        return [generator.case(f"{self.prefix}{first + variant}") for variant in range(draw.count)]


@dataclass(frozen=True)
class Draw:
    stream: Stream | GraphStream
    number: int
    choices: Mapping[str, int]
    count: int = VARIANTS

    def cases(self) -> list[Case]:
        return [case for case in self.stream.cases(self) if case]


@functools.cache
def _hypothesis_home() -> tempfile.TemporaryDirectory[str]:
    """Hypothesis would otherwise leave a cache in the working folder."""
    from hypothesis.configuration import set_hypothesis_home_dir

    home = tempfile.TemporaryDirectory()
    set_hypothesis_home_dir(home.name)
    return home


def _draw_round(scope: Scope, seed: str, length: int) -> list[Mapping[str, int]]:
    import hypothesis
    from hypothesis import strategies

    _hypothesis_home()
    generator, found = Generator(scope), []

    @strategies.composite
    def choices(draw: strategies.DrawFn) -> Mapping[str, int]:
        drawn = Drawn(draw)
        generator.draft(drawn)
        return drawn.made

    @hypothesis.seed(seed_for(seed))
    @hypothesis.settings(
        max_examples=length,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(choices())
    def collect(made: Mapping[str, int]) -> None:
        found.append(made)

    collect()
    return found


def streams(scopes: Mapping[str, Sequence[Scope]], seed: int) -> list[Stream]:
    """One for each distinct scope of the backends. Those that declare the same share its cases."""
    found: dict[str, Stream] = {}
    for backend, declared in scopes.items():
        for stream in [Stream(scope, frozenset(), seed) for scope in declared]:
            earlier = found.get(stream.prefix, stream)
            found[stream.prefix] = replace(stream, backends=earlier.backends | {backend})
    return list(found.values())


def graph_streams(
    declared: Mapping[str, Declaration], seed: int, ops: Collection[str] = ()
) -> list[GraphStream]:
    """Of graphs of these ops, or of all."""
    chosen = set(ops) - {GRAPH}
    found: dict[str, GraphStream] = {}
    for backend, declaration in declared.items():
        scopes = [
            one
            for one in declaration.scopes
            if can_be_a_step(one.declaration) and one.op in (chosen or [one.op])
        ]
        dialect = {name: answer for name, (answer, _) in declaration.dialect.items()}
        stream = GraphStream(scopes, dialect, frozenset(), seed)
        if scopes:
            earlier = found.get(stream.prefix, stream)
            found[stream.prefix] = replace(stream, backends=earlier.backends | {backend})
    return list(found.values())


def graphs_by_id(ids: Sequence[str], declared: Mapping[str, Declaration]) -> Iterator[Case]:
    """Those of a search that `--op` did not narrow."""
    return _by_id(ids, functools.partial(graph_streams, declared))


def cases_by_id(ids: Sequence[str], scopes: Mapping[str, Sequence[Scope]]) -> Iterator[Case]:
    return _by_id(ids, functools.partial(streams, scopes))


def _by_id(ids: Sequence[str], of_seed: Callable[[int], Sequence[Stream | GraphStream]]) -> Iterator[Case]:
    for case_id in dict.fromkeys(ids):
        if match := re.fullmatch(r"(\w+/fuzz-\w{8}-(\d{1,30})-)(\d{1,15})", case_id):
            for stream in of_seed(int(match[2])):
                if stream.prefix == match[1]:
                    cases = next(stream.draws(int(match[3]) // VARIANTS)).cases()
                    yield from (replace(one, backends=stream.backends) for one in cases if one.id == case_id)
