"""A graph's intervals for one call: the hull of as many runs as an answer needs, and whether it can tell."""

import copy
import math
import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opconform.reference.bounds.intervals import (
    ALSO_ANY,
    Accepts,
    Enclosure,
    Expected,
    hull,
    nonfinite_flags,
    rounded,
)
from opconform.reference.comparison import outside
from opconform.reference.expectation import Expectation
from opconform.reference.graphs.calls import GraphCall
from opconform.reference.graphs.chain import Chain, Excused
from opconform.reference.graphs.leeway import Choices, as_intervals, opened
from opconform.reference.model.call import Call, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import ALL_FLOATS, FORMATS, NUMPY, RANGES, Array
from opconform.reference.steps.schedule import STAGES, is_last_stage
from opconform.reference.steps.weakness import Width, float_width, sample, too_wide, whole_width

_MARGIN = 2  # times the largest deviation that the runs have shown
_LATE = 32  # runs
_OF_THE_UPSTREAM = 4  # roundings


def estimate(
    call: Call,
    dialect: Dialect,
    returns: str | None = None,
    excused: Excused | None = None,
    casts_round: bool = True,
    witness: Mapping[str, Expected] | None = None,
) -> Expectation:
    """The last three loosen the rules, to explain a failure. Raises InvalidCall or UndefinedCall.

    A `witness` holds the outputs of one more run.
    """
    with np.errstate(all="ignore"):
        return _Estimate(Chain(call, dialect, excused or {}, casts_round), witness or {}).refine({})


class _Spread:
    """What the runs so far have made of one output. Adding a run replaces the arrays, so a copy is cheap."""

    def __init__(self, chain: Chain, name: str) -> None:
        first, is_gradient = chain.outputs[name], name.startswith("grad.")
        self.first, self.are_positions, self.runs = first, chain.ranked, 0
        self.least = _absorbed(chain, name)  # a radius that the later runs grant to every element
        # The logarithm of a total passes over its operand twice, and may get it rounded in two ways if it is
        # computed anew. A limit that rests on one value, such as log_softmax's 0, then does not hold.
        last = chain.steps[-1].call.declaration
        self.rereads = not is_gradient and last.logarithmic and not last.elementwise
        self.hull = replace(first, accepts=None)
        self.sets: tuple[Accepts, ...] = (first.accepts,) if first.accepts else ()
        self.centre = _real(first.exact)
        self.peak = np.zeros(first.shape)
        # Whether 0 * inf is taken for 0 in a backward pass depends on what a compiler folds.
        self.open = ~np.isfinite(self.centre) & is_gradient

    def add(self, run: Expected) -> None:
        found, self.runs = _real(run.exact), self.runs + 1
        self.hull = hull(
            self.hull, replace(as_intervals(run) if run.dtype in ALL_FLOATS else run, accepts=None)
        )
        self.sets += (run.accepts,) if run.accepts else ()
        self.peak = np.fmax(self.peak, np.abs(found - self.centre))
        self.open = self.open | (nonfinite_flags(found) != nonfinite_flags(self.centre))

    def expected(self) -> Expected:
        dtype, first, free = self.first.dtype, self.first, self.open
        radius = np.where(free, 0, _MARGIN * self.peak + self.least * (self.runs >= _LATE))
        low, high = _real(first.low) - radius, _real(first.high) + radius
        if dtype in ALL_FLOATS:
            if self.rereads and self.runs >= _LATE and not self.sets:
                below, above = (2 * self.centre - _real(end) for end in (first.high, first.low))
                low = np.where(np.isfinite(below), np.minimum(low, below), low)
                high = np.where(np.isfinite(above), np.maximum(high, above), high)
            # A zero may have either sign once the value has moved.
            also = None if first.also is None else np.where(radius > 0, first.also & ALSO_ANY, first.also)
            found = hull(self.hull, rounded(Enclosure(first.exact, low, high, also), dtype))
        else:
            low, high = (np.asarray(np.clip(end, *RANGES[dtype])).astype(NUMPY[dtype]) for end in (low, high))
            found = hull(self.hull, Expected(dtype, first.exact, low, high))
            # The neighbours of a position are no likelier than any other.
            free = free | ((radius > 0) & self.are_positions)
        found = opened(found, free) if free.any() else found
        if not (sets := self.sets):
            return found
        return replace(found, accepts=lambda got: np.any([one(got) for one in (found.admits, *sets)], axis=0))


def _absorbed(chain: Chain, output: str) -> float:
    """The error of a gradient whose terms, each about as large as its step's upstream, cancel or merge.

    A compiler adds those of several steps in any order, and may compute an upstream anew for each of them.
    """
    leaf = output.removeprefix("grad.")
    upstreams = [one.call.grad for one in chain.steps if one.call.grad and leaf in one.sources.values()]
    if leaf == output or not upstreams:
        return 0
    sizes = np.concatenate([np.abs(one.values.astype(np.float64)).ravel() for one in upstreams])
    unit = FORMATS["float64" if chain.outputs[output].dtype == "float64" else "float32"].unit
    return _OF_THE_UPSTREAM * unit * float(sizes[np.isfinite(sizes)].max(initial=0))


def _real(values: Array) -> Array:
    """Exactly, but for a float that is wider than float64."""
    return np.asarray(values, np.longdouble if values.dtype.kind in "iu" else np.float64)


class _Estimate:
    def __init__(self, chain: Chain, witness: Mapping[str, Expected]) -> None:
        self.chain, call = chain, chain.call
        self.seed = zlib.crc32(
            repr((call.declaration.origin, call.shapes)).encode() + call.x.values.flat[:16].tobytes()
        )
        self.call = GraphCall(
            call.op,
            call.inputs,
            call.args,
            grad=chain.upstream,
            repeat=call.repeat,
            result=chain.steps[-1].result,
            dialect=chain.dialect.asked,
            declaration=call.declaration,
            steps=chain.steps,
        )
        self.first = {name: _Spread(chain, name) for name in chain.outputs}
        if reason := self._run(self.first, range(STAGES[0])):
            raise UndefinedCall(reason)
        for name, one in witness.items():
            self.first[name].add(one)
        # The first runs are one as written and one all wide, so an output that neither moves is exact.
        self.first = {name: one for name, one in self.first.items() if one.runs}

    def _run(self, spreads: Mapping[str, _Spread], runs: range) -> str:
        """Gives why a run has no answer, if one has none, as when rounding moves an index out of range."""
        for run in runs if spreads else ():
            try:
                moved = self.chain.run(Choices(self.seed, run))
            except UndefinedCall as reason:
                return f"after some rounding, {reason}"
            for name in moved.keys() & spreads.keys():
                spreads[name].add(moved[name])
        return ""

    def refine(self, answers: Mapping[str, Array]) -> Expectation:
        """It starts afresh for each answer, so that no verdict depends on another."""
        outputs, done = dict(self.chain.outputs), STAGES[0]
        waiting = {name: copy.copy(one) for name, one in self.first.items()}
        for runs in STAGES:
            if reason := self._run(waiting, range(done, done := runs)):
                outputs |= {
                    name: opened(outputs[name], np.ones(outputs[name].shape, bool)) for name in waiting
                }
                return Expectation(self.call, outputs, refine=self.refine, weak=reason)
            for name in list(waiting):
                outputs[name] = waiting[name].expected()
                if _is_settled(outputs[name], answers.get(name), runs):
                    del waiting[name]
        widths = {name: _width(one) for name, one in outputs.items()}
        weak = too_wide(widths, self._size_of_given, "graph")
        return Expectation(self.call, outputs, refine=self.refine, weak=weak)

    def _size_of_given(self, is_gradient: bool) -> float:
        given = self.call.grad if is_gradient and self.call.grad else self.call.x
        sizes = np.abs(sample(given.values, given.shape).astype(np.float64))
        return float(sizes[sizes == sizes].mean()) if (sizes == sizes).any() else 0


def _is_settled(expected: Expected, got: Array | None, runs: int) -> bool:
    """Whether more runs would not admit the answer."""
    if got is None or got.shape != expected.shape:
        return True
    if got.dtype != expected.low.dtype:  # the judge compares its values all the same
        return is_last_stage(runs, math.inf)
    if (wrong := outside(expected, got)) is None:
        return True
    answer, low, high = (_real(one)[wrong] for one in (got, expected.low, expected.high))
    excess = np.abs(2 * answer - low - high) / (high - low)
    return is_last_stage(runs, float(np.nan_to_num(excess, nan=math.inf).max()))


def _width(expected: Expected) -> Width:
    shape = expected.shape
    if not math.prod(shape):
        return Width()
    exact, low, high = (
        sample(one, shape).astype(np.float64) for one in (expected.exact, expected.low, expected.high)
    )
    if expected.dtype not in ALL_FLOATS:
        return whole_width(low, high, np.zeros((), bool))
    # A NaN or an infinity that must come out is as definite as a number.
    definite = ~np.isfinite(low) & ~(low < high)
    return float_width(np.abs(exact), (high - low) / 2, expected.dtype, definite)
