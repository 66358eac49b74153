"""What a normalisation by channel gives with poor statistics, and a gather's gradient in a half dtype."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opconform.judging.criteria import Observation
from opconform.judging.hypotheses import with_tensors
from opconform.judging.known.expressions import Expression
from opconform.judging.known.spans import Span, hull, stretched, widened
from opconform.reference.model.axes import from_rows, to_rows
from opconform.reference.model.dtypes import FORMATS, NUMPY, Array, convert

_NEAR = (1, 1 - 2.0**-14, 1 + 2.0**-14)  # what the accumulator's own error may make of a statistic
_WEIGHT, _BIAS = -2, -1  # their places among the op's inputs


@dataclass(frozen=True)
class _Norm:
    """A call of a normalisation by channel, as rows that share their statistics."""

    seen: Observation

    @functools.cached_property
    def _axes(self) -> tuple[int, ...]:
        call = self.seen.call
        return call.declaration.signature.along_axes(next(iter(call.inputs)), call.x.ndim, call.args)

    def rows(self, values: Array) -> Array:
        call = self.seen.call
        rows = to_rows(np.broadcast_to(values, call.x.shape), self._axes).astype(np.float64)
        return rows if 0 in self._axes else rows.reshape(-1, call.declaration.length(call))

    def _tensor(self, rows: Array) -> Array:
        return from_rows(rows, self.seen.call.x.shape, self._axes)

    def in_rows(self, chosen: Array) -> Array:
        """The elements of the output that lie in these rows, if it has the input's shape."""
        if self.seen.got.shape != self.seen.call.x.shape:
            return np.zeros(self.seen.got.shape, bool)
        return self._tensor(np.broadcast_to(chosen, self.rows(self.seen.call.x.values).shape))

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        x = self.rows(self.seen.call.x.values)
        return x.mean(-1, keepdims=True), x.var(-1, keepdims=True)

    def inverse(self, variance: Array) -> Array:
        call = self.seen.call
        eps = (
            np.float32(call.args["eps"])
            if call.dialect.get("eps_precision") == "float32"
            else call.args["eps"]
        )
        return np.asarray(1 / np.sqrt(np.maximum(variance, 0) + eps))

    def _parameter(self, place: int, absent: float) -> Array | float:
        call = self.seen.call
        if not (given := call.inputs.get(call.declaration.inputs[place].name)):
            return absent
        return self.rows(given.values.reshape(-1, *[1] * (call.x.ndim - 2)))

    def _terms(self, mean: Array) -> tuple[Array | float, Array, Array | float] | None:
        """With the scale s, the output is (or sums) a + b * s - c * s^3. This gives a, b and c."""
        call, name = self.seen.call, self.seen.name
        weight, centred = self._parameter(_WEIGHT, 1), self.rows(call.x.values) - mean
        if name == call.declaration.outputs[0]:
            return self._parameter(_BIAS, 0), centred * weight, 0
        if call.grad and name == f"grad.{call.declaration.inputs[0].name}":
            pull = self.rows(call.grad.values) * weight
            return 0, pull - pull.mean(-1, keepdims=True), centred * (pull * centred).mean(-1, keepdims=True)
        if call.grad and name == f"grad.{call.declaration.inputs[_WEIGHT].name}":
            return 0, self.rows(call.grad.values) * centred, 0
        return None

    def gives(self, mean: Array, least: Array, most: Array) -> Iterator[Array]:
        """The elements that this mean and a scale in this range give, within their own interval's width."""
        if not (expected := self.seen.expected) or not (terms := self._terms(mean)):
            return
        a, b, c = terms
        turning = np.nan_to_num(np.sqrt(b / (3 * c))).clip(least, most)
        points = [Span.point(a + b * scale - c * scale**3) for scale in (least, turning, most)]
        found = functools.reduce(hull, points).map(self._tensor)
        # The roundings of the terms grow with the scale too.
        growth = np.maximum(most / self.inverse(self.moments[1]), 1) ** (3 if np.ndim(c) else 1)
        growth = self._tensor(np.broadcast_to(growth, b.shape))
        if expected.shape != found.low.shape:
            across = (0, *range(2, growth.ndim))
            found, growth = found.map(lambda end: end.sum(across)), growth.max(across)
        width = growth * np.nan_to_num(expected.high.astype(np.float64) - expected.low.astype(np.float64))
        form = FORMATS[expected.dtype]
        yield widened(stretched(found, 4 * form.unit), width + form.smallest_subnormal).holds(self.seen.got)

    def updates(self, extra: Array) -> Iterator[Array]:
        """The elements of the running variance, if the batch's is too great by `extra`."""
        call, expected = self.seen.call, self.seen.expected
        if expected and call.declaration.outputs[1:] and self.seen.name == call.declaration.outputs[-1]:
            count = call.declaration.length(call)
            shift = call.args["momentum"] * extra.ravel() * count / max(count - 1, 1)
            yield Span(expected.low, expected.high).map(lambda end: end + shift).holds(self.seen.got)


def _norm(seen: Observation) -> _Norm | None:
    fits = seen.call.declaration.algebra == "channel_norm" and seen.expected and seen.call.x.size
    return _Norm(seen) if fits else None


def rounded_statistics(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    if not (norm := _norm(seen)) or not (half := seen.half):
        return
    mean, variance = norm.moments
    # The sum of squares and the variance may be stored too. The root halves each of those roundings.
    for near, roundings in itertools.product(_NEAR, (0, -1, 1)):
        centre = convert(mean * near, half).astype(np.float64)
        yield from norm.updates((mean - centre) ** 2)
        for spread in (variance, variance + (mean - centre) ** 2):  # it may be taken around the rounded mean
            scale = norm.inverse(spread) * (1 + roundings * FORMATS[half].unit)
            scale = convert(scale, half).astype(np.float64)
            yield from norm.gives(centre, scale, scale)


def one_pass_variance(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """mean(x^2) - mean(x)^2 errs by some roundings of the squared mean."""
    if not (norm := _norm(seen)):
        return
    (mean, variance), call = norm.moments, seen.call
    unit = FORMATS["float64" if call.x.dtype == "float64" else "float32"].unit
    error = (8 + 2 * call.declaration.length(call) ** 0.5) * unit * (mean * mean + variance)
    means = [mean, *([convert(mean, seen.half).astype(np.float64)] if seen.half else [])]
    for centre in means:
        yield from norm.gives(centre, norm.inverse(variance + error), norm.inverse(variance - error))
    yield norm.in_rows(variance - error + call.args["eps"] < 0) & (seen.got != seen.got)


def gathered_in_half(seen: Observation) -> Iterator[Array]:
    """The gradient of taking by index, if each upstream element is added straight into its place."""
    call, first = seen.call, next(iter(seen.call.inputs))
    if not (seen.half and call.grad and seen.expected and seen.name == f"grad.{first}"):
        return
    numbered = replace(call.x, values=np.arange(call.x.size).reshape(call.x.shape), dtype="int64")
    taken = seen.of(with_tensors(replace(call, grad=None), {first: numbered})).expectation.outputs
    if not taken:
        return
    places, upstream = taken[call.declaration.outputs[0]].exact.ravel(), call.grad.values.ravel()
    total = np.zeros(call.x.size, NUMPY[seen.half])
    np.add.at(total, places, upstream)
    yield Span.point(total.astype(np.float64).reshape(call.x.shape)).holds(seen.got)
    if any(term.dim.broadcasts for term in call.declaration.inputs[0].terms) and 1 in call.x.shape:
        # Each copy of a broadcast input has a rounded sum of its own, and those are added up.
        mass = np.bincount(places, np.abs(upstream.astype(np.float64)), call.x.size).reshape(call.x.shape)
        exact = seen.expected.exact.astype(np.float64)
        yield widened(Span.point(exact), 2 * FORMATS[seen.half].unit * mass).holds(seen.got)
