"""What a known-faults entry can say of a graph: a pattern of steps, and what a compiler does instead."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.casefile import fields
from opconform.casefile.mistakes import Wrong
from opconform.judging.criteria import Observation
from opconform.judging.known.expressions import Expression
from opconform.reference import OPS, UndefinedCall
from opconform.reference.graphs import GraphCall, StepCall
from opconform.reference.graphs.estimating import estimate
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import Array

_GAP, _ANY = "...", "any"


@dataclass(frozen=True)
class _Link:
    name: str  # of an op or a family, or `_ANY`, or `_GAP`
    dtypes: tuple[str, ...] = ()  # of its result

    def fits(self, step: StepCall) -> bool:
        op = step.call.declaration
        return self.name in (op.name, op.family, _ANY, _GAP) and step.result.dtype in (
            self.dtypes or [step.result.dtype]
        )


@dataclass(frozen=True)
class Chained:
    """Some steps of the graph, each of which reads the one before: "elementwise > argmin"."""

    links: tuple[_Link, ...]

    def met(self, values: Collection[Any]) -> bool:
        return any(self._ends_in(call) for call in values)

    def _ends_in(self, call: GraphCall) -> bool:
        matched: dict[str, set[int]] = {}  # for each step, how many links a chain that ends in it can match
        for step in call.steps:
            before = {0}.union(*[matched.get(source, set()) for source in step.sources.values()])
            gaps = {at for at in before if self.links[at].name == _GAP}
            reached = {at + 1 for at in before - gaps | {at + 1 for at in gaps} if self.links[at].fits(step)}
            if len(self.links) in (matched.setdefault(step.name, reached | gaps)):
                return True
        return False


def read_chain(node: Any, groups: Mapping[str, tuple[str, ...]]) -> Chained:
    names = dict.fromkeys([*OPS, *[op.family for op in OPS.values()], _ANY, _GAP])
    links = []
    for word in fields.text(node).split(">"):
        name, _, dtype = word.strip().partition(":")
        dtypes = (groups.get(dtype) or (fields.dtype(dtype),)) if dtype else ()
        links.append(_Link(fields.choice(name, "op or family", names), dtypes))
    order = [link.name for link in links]
    if _GAP in (order[0], order[-1]) or (_GAP, _GAP) in itertools.pairwise(order):
        raise Wrong(f"{_GAP} stands between two steps, as in 'matmul > {_GAP} > sum'")
    return Chained(tuple(links))


def skips_casts(seen: Observation, given: Sequence[Expression] = ()) -> Iterator[Array]:
    """A cast between floats is taken for any other step, whose result may stay wide."""
    steps = seen.call.steps if isinstance(seen.call, GraphCall) else ()
    casts = any(step.call.declaration.algebra == "cast" for step in steps)
    if casts and seen.expected and seen.got.dtype == seen.expected.low.dtype:
        try:
            lax = estimate(seen.call, Dialect(seen.criteria.dialect), casts_round=False)
        except UndefinedCall:
            return
        assert lax.refine
        yield lax.refine({seen.name: seen.got}).outputs[seen.name].admits(seen.got)


def counts_in_another_order(seen: Observation, given: Sequence[Expression] = ()) -> Iterator[Array]:
    """The last step finds the right element, but counts its flat position with the axes in another order."""
    if not (
        isinstance(seen.call, GraphCall)
        and seen.expected
        and seen.got.size == 1
        and seen.got.dtype.kind == "i"
    ):
        return
    shape = seen.call.steps[-1].call.x.shape
    places = np.arange(seen.call.steps[-1].call.x.size).reshape([size for size in shape if size > 1])
    if 0 <= (at := seen.got.item()) < places.size:
        for order in itertools.islice(itertools.permutations(range(places.ndim)), 1, 120):
            yield seen.expected.admits(np.full_like(seen.got, places.transpose(order).flat[at]))
