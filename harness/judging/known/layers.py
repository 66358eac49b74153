"""What a normalisation by channel gives with poor statistics, and a gather's gradient in a half dtype."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opconform.judging.criteria import Observation
from opconform.judging.hypotheses import with_tensors
from opconform.judging.known.expressions import Expression
from opconform.judging.known.spans import Span, hull, widened
from opconform.reference.model.axes import from_rows, to_rows
from opconform.reference.model.dtypes import FORMATS, NUMPY, Array, convert

_NEAR = (1, 1 - 2.0**-14, 1 + 2.0**-14)  # what the accumulator's own error may make of a statistic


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

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        x = self.rows(self.seen.call.x.values)
        return x.mean(-1, keepdims=True), x.var(-1, keepdims=True)

    def inverse(self, variance: Array) -> Array:
        return np.asarray(1 / np.sqrt(np.maximum(variance, 0) + self.seen.call.args["eps"]))

    def output(self, mean: Array, inverse: Array) -> Span | None:
        """The output that is asked for, from these statistics, within the width of its own interval."""
        call, name, expected = self.seen.call, self.seen.name, self.seen.expected
        assert expected
        *_, weight, bias = [
            self.rows(one.values.reshape(-1, *[1] * (call.x.ndim - 2)))
            if (one := call.inputs.get(n))
            else absent
            for n, absent in zip([one.name for one in call.declaration.inputs[-2:]], (1, 0), strict=True)
        ]
        z = (self.rows(call.x.values) - mean) * inverse
        if name == call.declaration.outputs[0]:
            found = self._tensor(z * weight + bias)
        elif call.grad and expected.shape == call.x.shape:
            h = self.rows(call.grad.values) * weight
            found = self._tensor(
                inverse * (h - h.mean(-1, keepdims=True) - z * (h * z).mean(-1, keepdims=True))
            )
        elif call.grad and name == f"grad.{call.declaration.inputs[-2].name}":
            found = self._tensor(self.rows(call.grad.values) * z).sum((0, *range(2, call.x.ndim)))
        else:
            return None
        width = expected.high.astype(np.float64) - expected.low.astype(np.float64)
        rounding = (
            4 * FORMATS[expected.dtype].unit * np.abs(found) + FORMATS[expected.dtype].smallest_subnormal
        )
        near = widened(Span.point(found), np.nan_to_num(width) + rounding)
        ends = [convert(end, expected.dtype).astype(np.float64) for end in (near.low, near.high)]
        return Span(ends[0], ends[1], np.isnan(found))


def _norm(seen: Observation) -> _Norm | None:
    fits = seen.call.declaration.algebra == "channel_norm" and seen.expected and seen.call.x.size
    return _Norm(seen) if fits else None


def rounded_statistics(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    if not (norm := _norm(seen)) or not seen.half:
        return
    (mean, variance), count = norm.moments, seen.call.declaration.length(seen.call)

    def stored(values: Array) -> Array:
        assert seen.half
        return convert(values, seen.half).astype(np.float64)

    for first, second in itertools.product(_NEAR, repeat=2):
        centre = stored(mean * first)
        # The variance may be taken around the rounded mean, and its sum of squares may be stored too.
        for spread in (variance, variance + (mean - centre) ** 2):
            for kept in (spread, stored(spread * count * second) / count):
                if found := norm.output(centre, stored(norm.inverse(kept) * second)):
                    yield found.holds(seen.got)


def one_pass_variance(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """mean(x^2) - mean(x)^2 errs by some roundings of the squared mean."""
    if not (norm := _norm(seen)):
        return
    (mean, variance), call = norm.moments, seen.call
    unit = FORMATS["float64" if call.x.dtype == "float64" else "float32"].unit
    error = (8 + 2 * call.declaration.length(call) ** 0.5) * unit * (mean * mean + variance)
    means = [mean, *([convert(mean, seen.half).astype(np.float64)] if seen.half else [])]
    for centre in means:
        found = [
            norm.output(centre, norm.inverse(variance + share * error)) for share in np.linspace(-1, 1, 9)
        ]
        if spans := [one for one in found if one]:
            yield functools.reduce(hull, spans).holds(seen.got)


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
