"""Name the simple explanation of a wrong answer, where there is one.

Each explanation is a hypothesis that the answer must match in full: most change the call in one way, and
ask the reference whether the answer would then be right. A diagnosis never changes a verdict.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from opconform.judging.evidence import admits_only_weakly
from opconform.judging.hypotheses import (
    earlier_call,
    has_rows,
    narrow_prefixes,
    narrow_totals,
    read_at,
    strided_offsets,
    strides_ignored,
    with_tensors,
)
from opconform.reference import SWITCHES, Call, Expectation, Expected, Tensor, expect
from opconform.reference.blocks import Streamed
from opconform.reference.closeness import bind_written
from opconform.reference.comparison import outside
from opconform.reference.model.axes import checked_axes, to_rows
from opconform.reference.model.call import Shape
from opconform.reference.model.dialects import FLUSH_SUBNORMALS, Dialect
from opconform.reference.model.dtypes import FLOATS, FORMATS, INTS, NUMPY, Array, ulp
from opconform.reference.model.layouts import element_strides
from opconform.reference.model.signature import REQUIRED
from opconform.reference.weakness import withheld_allowance
from opconform.reports.results import WRONG_VALUES, Failure
from opconform.simulator.errors import UNWRITTEN
from opconform.workers.wire import Reply

_WHOLE = 1 << 18  # input elements up to which a hypothesis is tried on the whole call
_SAMPLE = 1 << 15  # elements of the rows on which hypotheses about one row are tried
_BLOCKS = [2**power for power in range(1, 17)]


@dataclass(frozen=True)
class _Evidence:
    call: Call
    dialect: Mapping[str, str]
    returns: str | None
    name: str  # of the wrong output
    expected: Expected
    got: Array
    wrong: Array

    @property
    def axes(self) -> Shape:
        return checked_axes(self.call.args.get("axis", -1), self.call.x.ndim, Dialect(self.dialect))

    @property
    def is_telling(self) -> bool:
        """A maximum or a truth value ignores most of its row, so many a change to a row would give it."""
        algebra = self.call.declaration.traits.algebra
        if algebra == "logic":
            return self.got.dtype != bool
        return algebra != "order" or self.got.size >= 4

    def would_be_right(self, call: Call, got: Array | None = None) -> bool:
        """Whether `got` is the answer to `call`, by an interval narrow enough to mean something."""
        got = self.got if got is None else got
        other = expect(call, self.dialect, returns=self.returns).outputs.get(self.name)
        if other is None or other.low.shape != got.shape or other.accepts or admits_only_weakly(other):
            return False
        return outside(other, got.astype(other.low.dtype, copy=False)) is None


def diagnose(
    expectation: Expectation, reply: Reply, failure: Failure, dialect: Mapping[str, str], returns: str | None
) -> str:
    call = expectation.call
    if call.declaration.estimate:
        return ""
    small = sum(tensor.values.size for tensor in call.inputs.values()) <= _WHOLE
    if failure.kind == "nonfinite" and _holds_unwritten(reply.outputs[failure.output]):
        return "returns memory that was never written"
    if small and failure.kind in WRONG_VALUES:
        got = reply.outputs[failure.output]
        alike = got.dtype == NUMPY[expectation.outputs[failure.output].dtype]
        if alike and (allowance := withheld_allowance(call, failure.output, got, dialect, returns)):
            return allowance.value
    if small and (cause := _other_dialect(expectation, reply, dialect, returns)):
        return cause
    if failure.kind not in WRONG_VALUES:
        return ""
    expected, got = expectation.outputs[failure.output], reply.outputs[failure.output]
    if isinstance(expected, Streamed) or got.dtype != NUMPY[expected.dtype]:
        return ""
    wrong = outside(expected, got)
    if wrong is None:  # only a tolerance tighter than the derived one rejects it
        return ""
    evidence = _Evidence(call, dialect, returns, failure.output, expected, got, wrong)
    explainers: list[Callable[[_Evidence], Iterator[str]]] = [_memory] if small else []
    explainers += [_first_results_only, _dropped_nan, _store, _narrow_integers]
    # These come first, since a last element that is lost in rounding is not a missed element.
    explainers += [_half_sums, _half_errors] if failure.kind == "precision" else []
    explainers += [_rows, _arguments, _past_the_end] if small else [_rows]
    explainers += [_narrow_floats]
    # An explainer gives "" where it fits on too little evidence, so that no later one guesses.
    return next((cause for explainer in explainers for cause in explainer(evidence)), "")


def _holds_unwritten(got: Array) -> bool:
    """Whether it has the NaN with which the simulator fills `torch.empty`. No arithmetic makes that one."""
    return got.itemsize > 1 and bool(
        (got[got != got].reshape(-1, 1).view(np.uint16) == UNWRITTEN).all(1).any()
    )


def _other_dialect(
    expectation: Expectation, reply: Reply, dialect: Mapping[str, str], returns: str | None
) -> str:
    for name, answer in expectation.call.dialect.items():
        for other in [one for one in SWITCHES[name].answers if one != answer]:
            # Flushing widens the intervals of tiny values so far that most faults would fit.
            if name == FLUSH_SUBNORMALS.name and any(got.any() for got in reply.outputs.values()):
                continue
            instead = expect(expectation.call, {**dialect, name: other}, returns=returns)
            instead = bind_written(instead, expectation.written)
            if (
                instead.error.switch == name and reply.kind == "refusal"
                if instead.error
                else _meets(instead, reply)
            ):
                return f"follows the dialect {name}: {other}"
    return ""


def _meets(expectation: Expectation, reply: Reply) -> bool:
    given = [(e, reply.outputs[name]) for name, e in expectation.outputs.items() if name in reply.outputs]
    alike = all(got.shape == e.low.shape and got.dtype == e.low.dtype for e, got in given)
    return bool(given) and alike and all(outside(e, got) is None for e, got in given)


def _memory(evidence: _Evidence) -> Iterator[str]:
    call = evidence.call
    for misread in strides_ignored(call):
        if evidence.would_be_right(misread):
            yield "ignores strides" if misread.grad is call.grad else "ignores the upstream's strides"
    if call.repeat and evidence.would_be_right(earlier_call(call)):
        yield "returns the result of an earlier call"


def _past_the_end(evidence: _Evidence) -> Iterator[str]:
    """A load of whole blocks without a mask, which takes in the next row."""
    call, x = evidence.call, evidence.call.x
    if (
        call.declaration.traits.structure != "reduction"
        or call.grad
        or x.ndim < 2
        or not 0 < x.size <= _SAMPLE
    ):
        return
    if not evidence.is_telling:
        return
    # Poison makes NaN of many a misreading, so a NaN alone does not tell which.
    if evidence.axes == (x.ndim - 1,) and np.isfinite(evidence.got[evidence.wrong]).any():
        for length in sorted({-(-x.shape[-1] // block) * block for block in _BLOCKS[1:8]} - {x.shape[-1]}):
            places = strided_offsets((*x.shape[:-1], length), element_strides(x.shape, x.layout))
            if evidence.would_be_right(with_tensors(call, {"x": read_at(x, call, places)})):
                yield "reads past the end of a row"


def _first_results_only(evidence: _Evidence) -> Iterator[str]:
    """A grid or an index that stops at a limit."""
    wrong = evidence.wrong
    if wrong.ndim and (evidence.call.declaration.traits.structure == "reduction" or wrong.ndim > 1):
        rows = np.asarray(wrong.reshape(len(wrong), -1).any(-1))
        first = int(rows.argmax())
        at_limit = first >= 255 and (first in _BLOCKS or first + 1 in _BLOCKS)
        if at_limit and rows[first:].mean() > 0.9:
            yield f"is right for the first {first:,} rows only"


def _dropped_nan(evidence: _Evidence) -> Iterator[str]:
    call, exact = evidence.call, evidence.expected.exact[evidence.wrong]
    if call.x.dtype not in FLOATS or not any((t.values != t.values).any() for t in call.inputs.values()):
        return
    got = evidence.got[evidence.wrong]
    if (exact != exact).all():
        yield "drops NaN"
    elif call.declaration.traits.skips_nan and (got != got).all():
        yield "lets NaN through"


def _store(evidence: _Evidence) -> Iterator[str]:
    expected, wrong = evidence.expected, evidence.wrong
    if expected.exact.dtype.kind != "f" or expected.dtype not in ("float16", "bfloat16"):
        return
    exact, got = expected.exact.astype(np.float64), evidence.got.astype(np.float64)
    shortfall = (np.abs(exact) - np.abs(got)) / ulp(exact, expected.dtype)
    # Where the interval is wide, the value before the store is not known.
    known = np.isfinite(shortfall) & (expected.low == expected.high) & np.isfinite(expected.low)
    if (known & wrong).any() and (shortfall[wrong] == -0.5).all():
        yield "rounds ties away from zero on store"
    if (known & wrong).any() and ((shortfall > -0.1) & (shortfall < 1.1))[known].all():
        # Any other small error is toward zero half of the time.
        telling = np.count_nonzero(known & (shortfall > 0.1) & (shortfall < 1)) >= 4
        op = evidence.call.declaration
        # The store is the only rounding in a sum of two terms.
        once = op.traits.algebra == "add" and evidence.name in op.outputs and op.length(evidence.call) <= 2
        yield "truncates on store instead of rounding to nearest" if telling or once else ""


def _narrow_floats(evidence: _Evidence) -> Iterator[str]:
    got, dtype = evidence.got, evidence.expected.dtype
    narrower = [name for name in FLOATS if dtype in FLOATS and NUMPY[name].itemsize < NUMPY[dtype].itemsize]
    for narrow in narrower:
        close = np.isclose(got, evidence.expected.nearest, 16 * FORMATS[narrow].unit, 0, equal_nan=True)
        fits = np.array_equal(got.astype(NUMPY[narrow]).astype(got.dtype), got, equal_nan=True)
        # A round number fits any dtype, however it came about.
        wrong = got[evidence.wrong].astype(np.float64)
        has_digits = (np.frexp(wrong[np.isfinite(wrong)])[0] * 32 % 1).any()
        if fits and has_digits and close[evidence.wrong].mean() > 0.5:
            yield f"computes in {narrow}"


def _narrow_integers(evidence: _Evidence) -> Iterator[str]:
    expected, got = evidence.expected, evidence.got
    exact, dtype = expected.nearest, expected.dtype
    if dtype in INTS and evidence.call.declaration.traits.algebra in ("add", "multiply"):
        for narrow in dict.fromkeys((evidence.call.x.dtype, "int32", "int16")):
            if narrow in INTS and np.array_equal(exact.astype(narrow).astype(dtype), got):
                yield f"wraps around in {narrow}"
    if dtype in INTS:
        size = np.abs(exact[evidence.wrong].astype(np.float64))
        error = np.abs(got[evidence.wrong].astype(np.longdouble) - exact[evidence.wrong])
        for through in ("float64", "float32"):
            unit = FORMATS[through].unit
            if ((size * unit >= 1) & (error <= 64 * unit * size)).all():
                yield f"passes integers through {through}"


def _half(evidence: _Evidence) -> str:
    return next(d for d in (evidence.expected.dtype, evidence.call.x.dtype) if d in ("float16", "bfloat16"))


def _half_errors(evidence: _Evidence) -> Iterator[str]:
    """On long rows the interval of a half accumulator admits any answer, so the errors must be small too."""
    if len(evidence.call.declaration.inputs) > 1 and has_rows(evidence.call.declaration):
        return  # a misplaced epsilon or an early rounding gives errors of the same size
    error = np.abs(evidence.got.astype(np.float64) / evidence.expected.exact.astype(np.float64) - 1)
    overflowed = ~np.isfinite(evidence.got) & (evidence.got == evidence.got)
    if ((error < 16 * FORMATS[_half(evidence)].unit) | overflowed)[evidence.wrong].mean() > 0.5:
        yield f"accumulates in {_half(evidence)}"


def _half_sums(evidence: _Evidence) -> Iterator[str]:
    """Add the rows up in half precision, in the usual ways, and see whether that gives the answer."""
    if evidence.call.declaration.traits.algebra != "add" or not (sample := _sample_rows(evidence)):
        return
    (rows, got), half = sample, NUMPY[_half(evidence)]
    if evidence.call.declaration.traits.skips_nan:
        rows = np.where(rows == rows, rows, rows.dtype.type(0))
    length = rows.shape[1]
    for order in (narrow_prefixes if got.ndim == 2 else narrow_totals)(rows.astype(half)):
        total = order()
        for divisor in (1, length):
            simulated = (total.astype(np.float64) / divisor).astype(got.dtype)
            if np.array_equal(simulated, got, equal_nan=True):
                yield f"accumulates in {_half(evidence)}"


def _sample_rows(evidence: _Evidence) -> tuple[Array, Array] | None:
    """Some rows of the input and of the answer, wrong ones and right ones, for an op that has rows."""
    call, op = evidence.call, evidence.call.declaration
    if evidence.name != op.outputs[0] or op.traits.structure not in ("reduction", "scan", "rowwise"):
        return None
    if len(call.inputs) > 1 or not call.x.values.size:
        return None
    axes = evidence.axes
    rows = to_rows(call.x.values, axes)
    if op.traits.structure == "reduction":
        got, wrong = evidence.got.reshape(-1), evidence.wrong.reshape(-1)
    else:
        got, wrong = to_rows(evidence.got, axes), np.asarray(to_rows(evidence.wrong, axes).any(-1))
    each = max(2, min(32, _SAMPLE // rows.shape[1]))
    groups = [np.flatnonzero(mask) for mask in (wrong, ~wrong)]
    chosen = np.concatenate([group[:: -(-len(group) // each)] for group in groups if len(group)])
    return rows[chosen], got[chosen]


def _rows(evidence: _Evidence) -> Iterator[str]:
    if not evidence.is_telling or not (sample := _sample_rows(evidence)):
        return
    rows, got = sample
    call, length, traits = evidence.call, rows.shape[1], evidence.call.declaration.traits
    args = {name: {"axis": 1, "keepdims": False}.get(name, value) for name, value in call.args.items()}

    def explains(values: Array, answer: Array) -> bool:
        tensor = Tensor(np.ascontiguousarray(values), call.x.dtype, values.shape)
        return evidence.would_be_right(Call(call.op, {"x": tensor}, args), answer)

    if traits.structure == "scan":
        first = int(to_rows(evidence.wrong, evidence.axes).any(0).argmax())
        for block in [size for size in _BLOCKS if size <= first][::-1]:
            start = first // block * block
            if explains(rows[:, start : start + block], got[:, start : start + block]):
                yield f"drops the carry after {start:,} elements"
        return

    if np.isnan(evidence.got[evidence.wrong]).all():
        return  # which a NaN anywhere in what remains would explain

    def without(part: slice) -> bool:
        kept = np.delete(rows, part, 1)
        if got.ndim == 2:
            # Leaving out every wrong element of a softmax explains nothing about them.
            still_wrong = np.delete(to_rows(evidence.wrong, evidence.axes).any(0), part).any()
            return bool(still_wrong) and explains(kept, np.delete(got, part, 1))
        if explains(kept, got):
            return True
        zeroed = rows.copy()  # a mean may still divide by the whole length
        zeroed[:, part] = 0
        return traits.algebra == "add" and explains(zeroed, got)

    tails = {
        1,
        *(length % block for block in _BLOCKS if block < 2 * length),
        *(length - block for block in _BLOCKS),
    }
    for count in sorted(tail for tail in tails if 0 < tail <= length):
        if without(slice(length - count, None)):
            yield "misses the last element" if count == 1 else f"misses the last {count:,} elements"
    if without(slice(0, 1)):
        yield "misses the first element"
    for padding in sorted(
        {1, *(-length % block for block in _BLOCKS if block < max(2 * length, 2048))} - {0}
    ):
        padded = np.concatenate([rows, np.zeros((len(rows), padding), rows.dtype)], 1)
        if got.ndim == 1 and explains(padded, got):
            yield "counts zeros that are not in the row, as padding or as a starting value"


def _arguments(evidence: _Evidence) -> Iterator[str]:
    call = evidence.call
    for arg in call.declaration.args:
        value = call.args[arg.name]
        if arg.name == "correction":
            for other in (value + 1, value - 1):
                if evidence.would_be_right(replace(call, args={**call.args, arg.name: other})):
                    yield f"divides by one {'less' if other > value else 'more'} than it should"
        elif arg.kind == "number" and arg.default not in (value, None, REQUIRED):
            at_default = replace(call, args={**call.args, arg.name: arg.default})
            if evidence.would_be_right(at_default):
                yield f"ignores {arg.name}"
