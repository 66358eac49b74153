"""One output of an answer, with the call that it is held against: the real one, or a misreading of it."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from opconform.judging.hypotheses import has_rows, row_axes, tensors_of
from opconform.judging.known.formulas import NAMES, Formula, Kept, Machine, flushed
from opconform.judging.known.spans import Rounding, Span, stretched
from opconform.reference import Call, Expectation, Expected, expect
from opconform.reference.bounds.balls import DIVISION
from opconform.reference.bounds.intervals import ALSO_INF, ALSO_MINUS_INF, ALSO_NAN
from opconform.reference.model.axes import from_rows, to_rows
from opconform.reference.model.call import Shape
from opconform.reference.model.dialects import FLUSH_SUBNORMALS
from opconform.reference.model.dtypes import FLOATS, FORMATS, HALVES, NUMPY, RANGES, Array, dtype_name


@dataclass(frozen=True)
class Scene:
    expectation: Expectation
    dialect: Mapping[str, str]
    returns: str | None
    name: str  # of the output
    outputs: Mapping[str, Array]  # the library's

    @property
    def call(self) -> Call:
        return self.expectation.call

    @property
    def got(self) -> Array:
        return self.outputs[self.name]

    @property
    def half(self) -> str | None:
        """The half dtype in which the call may be computed."""
        result = self.call.result.dtype if self.call.result else None
        return next((one for one in (result, dtype_name(self.got), self.call.x.dtype) if one in HALVES), None)

    def of(self, call: Call) -> "Scene":
        return replace(self, expectation=expect(call, self.dialect, returns=self.returns))

    def accepted(self) -> Iterator[Array]:
        """The elements that the reference accepts, once its answer is cast to their dtype."""
        expected, got = self.expectation.outputs.get(self.name), self.got
        if expected is None or expected.shape != got.shape:
            return
        if got.dtype == NUMPY[expected.dtype]:
            yield expected.admits(got)
            return
        yield _span_of(expected).holds(got)
        if expected.also is not None:
            for flag, value in ((ALSO_NAN, math.nan), (ALSO_INF, math.inf), (ALSO_MINUS_INF, -math.inf)):
                yield (expected.also & flag != 0) & Span.point(value).holds(got)

    def machine(self, narrow: Rounding | None = None) -> Machine:
        call = self.call
        wide = (
            "float32" if {call.x.dtype, (call.result or call.x).dtype} <= {*HALVES, "float32"} else "float64"
        )
        flushes = self.dialect.get(FLUSH_SUBNORMALS.name, "none") != "none"
        length = math.prod(call.x.shape[axis] for axis in self.axes) if has_rows(call.declaration) else 1
        return Machine(wide, dtype_name(self.got), call.x.dtype, length, flushes, narrow)

    @functools.cached_property
    def axes(self) -> Shape:
        return row_axes(self.call)

    def given_by(self, formula: Formula, machine: Machine, kept: Kept | None = None) -> Iterator[Array]:
        """The elements that the formula gives. It gives none if it asks for what the call does not have."""
        if self.expectation.error or self.expectation.undefined:
            return
        names = self._names(machine)
        if not formula.words & set(NAMES) <= names.keys() or not self.got.size:
            return
        got = self._as_rows(self.got, self.name)
        if got is None or not machine.length:
            got = self.got.reshape(-1, 1)
            if formula.words - {"nan", "inf", "largest"}:
                return
        found = formula.evaluate(machine, names, {} if kept is None else kept)
        if not machine.narrow and machine.own in FLOATS:  # the library may bracket the steps otherwise
            found = stretched(found, DIVISION * FORMATS[machine.accumulator].unit)
        # Where a row has one result and the formula one for each element, any of them will do.
        held = found.holds(got)
        held = np.asarray(held.any(1, keepdims=True)) if got.shape[1] == 1 else held
        if held.shape != got.shape:
            return
        if has_rows(self.call.declaration) and got.shape[1] > 1 and self.got.shape == self.call.x.shape:
            held = from_rows(held, self.call.x.shape, self.axes)
        yield held.reshape(self.got.shape)

    def _as_rows(self, values: Array, name: str) -> Array | None:
        """A tensor of the call or of the answer, shaped to broadcast against the rows of the input."""
        call = self.call
        if not has_rows(call.declaration):
            return values.reshape(-1, 1)
        if name.removeprefix("grad.") in ("weight", "bias"):
            return values.reshape(1, -1)
        if values.shape == call.x.shape:
            return to_rows(values, self.axes)
        rows = math.prod(size for axis, size in enumerate(call.x.shape) if axis not in self.axes)
        return values.reshape(-1, 1) if values.size == rows else None

    def _names(self, machine: Machine) -> dict[str, Callable[[], Span]]:
        call, own = self.call, machine.own
        work = np.longdouble if machine.accumulator == "float64" else np.float64

        def tensor(low: Array, high: Array, name: str) -> Span:
            span = Span(low, high).map(lambda end: np.asarray(self._as_rows(end, name), work))
            return flushed(span, FORMATS[machine.accumulator].smallest_normal) if machine.flushes else span

        arrays = (
            {name: one.values for name, one in tensors_of(call).items()} if has_rows(call.declaration) else {}
        )
        first = call.declaration.outputs[0]
        if first in self.outputs and (has_rows(call.declaration) or first == self.name):
            arrays["y"] = self.outputs[first]
        names: dict[str, Callable[[], Span]] = {
            name: functools.partial(tensor, values, values, name)
            for name, values in arrays.items()
            if self._as_rows(values, name) is not None
        }
        if (expected := self.expectation.outputs.get(self.name)) and expected.shape == self.got.shape:
            names["exact"] = lambda: tensor(expected.low, expected.high, self.name)
        numbers = {name: value for name, value in call.args.items() if isinstance(value, int | float)}
        numbers |= {"nan": math.nan, "inf": math.inf, "n": call.declaration.length(call)}
        numbers["u"] = FORMATS[self.half or own].unit if own in FLOATS else 0
        numbers["largest"] = FORMATS[own].largest if own in FLOATS else RANGES[own][1]
        if call.op in ("layer_norm", "rms_norm"):
            numbers |= {"weight": 1, "bias": 0}
        for name, number in numbers.items():
            names.setdefault(name, functools.partial(Span.point, np.full((1, 1), number, work)))
        names["position"] = lambda: Span.point(np.arange(machine.length, dtype=work)[None])
        return names


def _span_of(expected: Expected) -> Span:
    return Span(expected.low.astype(np.longdouble), expected.high.astype(np.longdouble))
