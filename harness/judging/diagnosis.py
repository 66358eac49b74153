"""Name the simple explanation of a wrong answer, where there is one.

Each explanation is a hypothesis that the answer must match in full: most change the call in one way, and
ask the reference whether the answer would then be right. A diagnosis never changes a verdict.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from opconform.judging.criteria import Observation
from opconform.judging.evidence import admits_only_weakly
from opconform.judging.hypotheses import (
    earlier_call,
    is_per_column,
    read_at,
    row_axes,
    strides_ignored,
    with_tensors,
)
from opconform.judging.orders import narrow_prefixes, narrow_totals
from opconform.reference import SWITCHES, Call, Expected, Tensor
from opconform.reference.blocks import Streamed
from opconform.reference.closeness import bind_written
from opconform.reference.comparison import outside
from opconform.reference.model.axes import to_rows
from opconform.reference.model.dialects import FLUSH_SUBNORMALS
from opconform.reference.model.dtypes import COMPLEX, FLOATS, FORMATS, HALVES, INTS, NUMPY, Array, ulp
from opconform.reference.model.layouts import STRIDED, element_strides
from opconform.reference.model.placement import extent, offsets
from opconform.reference.model.signature import REQUIRED, Signature
from opconform.reference.spreading import is_spread, sampled_rows
from opconform.reference.steps import explain
from opconform.reference.steps.declaration import Formula
from opconform.reference.weakness import withheld_allowance
from opconform.reports.results import WRONG_VALUES, Diagnosis, Failure
from opconform.simulator.errors import UNWRITTEN

_WHOLE = 1 << 18  # input elements up to which a hypothesis is tried on the whole call
_SAMPLE = 1 << 15  # elements of the rows on which hypotheses about one row are tried
_BLOCKS = [2**power for power in range(1, 17)]

# None stands for a hypothesis that fits on too little evidence, so that no later one guesses.
_Guesses = Iterator[Diagnosis | None]


@dataclass(frozen=True)
class _Evidence:
    seen: Observation
    call: Call
    signature: Signature
    expected: Expected
    got: Array
    wrong: Array

    @property
    def is_sensitive(self) -> bool:
        """A maximum or a truth value ignores most of its row, so many a change to a row would give it."""
        if (algebra := self.call.declaration.algebra) == "logic":
            return self.got.dtype != bool
        return algebra != "order" or self.got.size >= 4

    def would_be_right(self, call: Call, got: Array | None = None) -> bool:
        """Whether `got` is the answer to `call`, by an interval narrow enough to mean something."""
        got = self.got if got is None else got
        other = self.seen.criteria.expect(call).outputs.get(self.seen.name)
        if other is None or other.low.shape != got.shape or other.accepts or admits_only_weakly(other):
            return False
        return outside(other, got.astype(other.low.dtype, copy=False)) is None

    @functools.cached_property
    def sample(self) -> tuple[Array, Array] | None:
        """Some rows of the input and of the answer, wrong ones and right ones, for an op that has rows."""
        call, x = self.call, self.call.x
        first = self.seen.name == call.declaration.outputs[0]
        if not (first and self.signature.has_rows and x.values.size) or call.declaration.estimate:
            return None
        rows = to_rows(x.values, axes := row_axes(call))
        if self.signature.reduces and self.got.size == len(rows):
            got, wrong = self.got.reshape(-1), self.wrong.reshape(-1)
        elif self.got.shape == x.shape:
            got, wrong = to_rows(self.got, axes), np.asarray(to_rows(self.wrong, axes).any(-1))
        else:
            return None
        each = max(2, min(32, _SAMPLE // rows.shape[1]))
        groups = [np.flatnonzero(mask) for mask in (wrong, ~wrong)]
        chosen = np.concatenate([group[:: -(-len(group) // each)] for group in groups if len(group)])
        return rows[chosen], got[chosen]


def diagnose(seen: Observation, failure: Failure) -> Diagnosis | None:
    call, criteria = seen.call, seen.criteria
    estimated = bool(call.declaration.estimate)
    # A spread call has a few rows here and many in the library, so no change to these would mean much.
    small = sum(tensor.values.size for tensor in call.inputs.values()) <= _WHOLE and not call.spread
    expected = seen.expected if failure.kind in WRONG_VALUES else None
    if failure.kind == "nonfinite" and _holds_unwritten(seen.got):
        return Diagnosis("unwritten-memory")
    if expected and seen.got.dtype != NUMPY[expected.dtype]:
        expected = None
    if small and not estimated:
        if expected and (
            allowance := withheld_allowance(
                call, seen.name, seen.got, criteria.dialect, criteria.scope.returns
            )
        ):
            return Diagnosis("allowance", allowance.value)
        if dialect := _other_dialect(seen, refused=failure.kind == "unexpected-error"):
            return dialect
    # If nothing is outside, only a tolerance tighter than the derived one rejects it.
    if not expected or isinstance(expected, Streamed) or (wrong := outside(expected, seen.got)) is None:
        return None
    evidence = _Evidence(seen, call, call.declaration.signature, expected, seen.got, wrong)
    guessers: list[Callable[[_Evidence], _Guesses]] = [_memory] if small else []
    guessers += [_wrapped_offsets, _first_results_only]
    if expected.dtype not in COMPLEX and call.x.dtype not in COMPLEX:
        guessers += [_dropped_nan, _store, _narrow_integers, _cancellation]
        # These come first, since a last element that is lost in rounding is not a missed element.
        guessers += [_half_sums, _half_errors] if failure.kind == "precision" else []
        guessers += [_rows, _arguments, _past_the_end] if small else [_rows]
        guessers += [_faulty_step, _narrow_floats] if small else [_narrow_floats]
    return next((guess for guesser in guessers for guess in guesser(evidence)), None)


def _holds_unwritten(got: Array) -> bool:
    """Whether it has the NaN with which the simulator fills `torch.empty`. No arithmetic makes that one."""
    return got.itemsize > 1 and bool(
        (got[got != got].reshape(-1, 1).view(np.uint16) == UNWRITTEN).all(1).any()
    )


def _other_dialect(seen: Observation, refused: bool) -> Diagnosis | None:
    for name, answer in seen.call.dialect.items():
        # Flushing widens the intervals of tiny values so far that most faults would fit.
        if name == FLUSH_SUBNORMALS.name and any(got.any() for got in seen.outputs.values()):
            continue
        for other in [one for one in SWITCHES[name].answers if one != answer]:
            instead = bind_written(seen.in_dialect({name: other}).expectation, seen.expectation.written)
            given = [
                (one, seen.outputs[output])
                for output, one in instead.outputs.items()
                if output in seen.outputs
            ]
            alike = all(got.shape == one.low.shape and got.dtype == one.low.dtype for one, got in given)
            meets = given and alike and all(outside(one, got) is None for one, got in given)
            if meets or (refused and instead.error and instead.error.switch == name):
                return Diagnosis("dialect", name, other)
    return None


def _memory(evidence: _Evidence) -> _Guesses:
    call = evidence.call
    for misread in strides_ignored(call):
        if evidence.would_be_right(misread):
            yield Diagnosis("strides" if misread.grad is call.grad else "upstream-strides")
    if call.repeat and evidence.would_be_right(earlier_call(call)):
        yield Diagnosis("stale")


def _wrapped_offsets(evidence: _Evidence) -> _Guesses:
    """Just those slices are wrong that reach past 2^31 or 2^32, counted in elements or in bytes."""
    call, wrong = evidence.call, evidence.wrong
    for tensor in call.inputs.values():
        if tensor.layout in STRIDED and tensor.ndim and wrong.shape[:1] == tensor.shape[:1]:
            strides = element_strides(tensor.shape, tensor.layout, tensor.strides)
            spread = call.spread and is_spread(call, evidence.seen.name)
            rows = sampled_rows(call) if spread else np.arange(len(wrong))
            ends = rows * strides[0] + extent(tensor.shape[1:], strides[1:]) - 1
            for limit in {bits // unit for bits in (2**31, 2**32) for unit in (1, tensor.values.itemsize)}:
                # A kernel that ignores strides gets its first slice right too.
                if (ends < limit).sum() > 1 and np.array_equal(
                    ends >= limit, wrong.reshape(len(wrong), -1).any(1)
                ):
                    yield Diagnosis("offset-wraps")


def _past_the_end(evidence: _Evidence) -> _Guesses:
    """A load of whole blocks without a mask, which takes in the next row."""
    call, x = evidence.call, evidence.call.x
    plain = x.ndim > 1 and x.size <= _SAMPLE and x.layout in STRIDED and not call.grad
    if not (plain and evidence.signature.reduces and evidence.sample and evidence.is_sensitive):
        return
    # Poison makes NaN of many a misreading, so a NaN alone does not tell which.
    if row_axes(call) == (x.ndim - 1,) and np.isfinite(evidence.got[evidence.wrong]).any():
        for length in sorted({-(-x.shape[-1] // block) * block for block in _BLOCKS[1:8]} - {x.shape[-1]}):
            places = offsets((*x.shape[:-1], length), element_strides(x.shape, x.layout, x.strides))
            if evidence.would_be_right(
                with_tensors(call, {next(iter(call.inputs)): read_at(x, call, places)})
            ):
                yield Diagnosis("past-the-end")


def _first_results_only(evidence: _Evidence) -> _Guesses:
    """A grid or an index that stops at a limit."""
    wrong = evidence.wrong
    if wrong.ndim > 1 or (wrong.ndim and evidence.signature.reduces and evidence.signature.has_rows):
        rows = np.asarray(wrong.reshape(len(wrong), -1).any(-1))
        first = int(rows.argmax())
        at_limit = first >= 255 and (first in _BLOCKS or first + 1 in _BLOCKS)
        if at_limit and rows[first:].mean() > 0.9:
            yield Diagnosis("first-rows", count=first)


def _dropped_nan(evidence: _Evidence) -> _Guesses:
    call, exact = evidence.call, evidence.expected.exact[evidence.wrong]
    if call.x.dtype not in FLOATS or not any((t.values != t.values).any() for t in call.inputs.values()):
        return
    got = evidence.got[evidence.wrong]
    if (exact != exact).all():
        yield Diagnosis("drops-nan")
    elif call.declaration.skips_nan and (got != got).all():
        yield Diagnosis("keeps-nan")


def _store(evidence: _Evidence) -> _Guesses:
    expected, wrong = evidence.expected, evidence.wrong
    if expected.exact.dtype.kind != "f" or expected.dtype not in HALVES:
        return
    exact, got = expected.exact.astype(np.float64), evidence.got.astype(np.float64)
    shortfall = (np.abs(exact) - np.abs(got)) / ulp(exact, expected.dtype)
    # Where the interval is wide, the value before the store is not known.
    known = np.isfinite(shortfall) & (expected.low == expected.high) & np.isfinite(expected.low)
    if (known & wrong).any() and (shortfall[wrong] == -0.5).all():
        yield Diagnosis("ties-away")
    if (known & wrong).any() and ((shortfall > -0.1) & (shortfall < 1.1))[known].all():
        # Any other small error is toward zero half of the time.
        enough = np.count_nonzero(known & (shortfall > 0.1) & (shortfall < 1)) >= 4
        op = evidence.call.declaration
        # The store is the only rounding in a sum of two terms.
        once = op.algebra == "add" and evidence.seen.name in op.outputs and op.length(evidence.call) <= 2
        yield Diagnosis("truncates") if enough or once else None


def _cancellation(evidence: _Evidence) -> _Guesses:
    """Small results err by as much as numbers near 1 do, as those of `exp(x) - 1` and `log(1 + x)`."""
    expected, op = evidence.expected, evidence.call.declaration
    if not op.elementwise or op.estimate or op.algebra == "cast" or expected.dtype not in FLOATS:
        return
    exact, got = (one[evidence.wrong].astype(np.float64) for one in (expected.exact, evidence.got))
    unit = FORMATS["float64" if expected.dtype == "float64" else "float32"].unit
    beyond_store = np.abs(got - exact) - ulp(exact, expected.dtype) / 2
    # Far below 1, a square that underflows loses its result too.
    size = np.abs(exact).max()
    if unit**2 < size < 0.125 and min(unit / 16, size / 2) < beyond_store.max() <= 4 * unit:
        # On one or two elements, a result that is merely some ulps off fits as well.
        is_telling = (beyond_store > 64 * unit * np.abs(exact)).any() or len(exact) > 2
        yield Diagnosis("cancels") if is_telling else None


def _faulty_step(evidence: _Evidence) -> _Guesses:
    is_formula = isinstance(getattr(evidence.call.declaration.estimate, "__self__", None), Formula)
    if is_formula and (cause := explain(evidence.seen.expectation, evidence.seen.name, evidence.got)):
        yield Diagnosis("step", str(cause))


def _narrow_floats(evidence: _Evidence) -> _Guesses:
    got, dtype = evidence.got, evidence.expected.dtype
    narrower = [name for name in FLOATS if dtype in FLOATS and NUMPY[name].itemsize < NUMPY[dtype].itemsize]
    for narrow in narrower:
        close = np.isclose(got, evidence.expected.nearest, 16 * FORMATS[narrow].unit, 0, equal_nan=True)
        fits = np.array_equal(got.astype(NUMPY[narrow]).astype(got.dtype), got, equal_nan=True)
        # A round number fits any dtype, however it came about.
        wrong = got[evidence.wrong].astype(np.float64)
        has_digits = (np.frexp(wrong[np.isfinite(wrong)])[0] * 32 % 1).any()
        if fits and has_digits and close[evidence.wrong].mean() > 0.5:
            yield Diagnosis("narrow-float", narrow)


def _narrow_integers(evidence: _Evidence) -> _Guesses:
    expected, got = evidence.expected, evidence.got
    exact, dtype = expected.nearest, expected.dtype
    if dtype in INTS and evidence.call.declaration.algebra in ("add", "multiply"):
        for narrow in dict.fromkeys((evidence.call.x.dtype, "int32", "int16")):
            if narrow in INTS and np.array_equal(exact.astype(narrow).astype(dtype), got):
                yield Diagnosis("narrow-integer", narrow)
    if dtype in INTS:
        size = np.abs(exact[evidence.wrong].astype(np.float64))
        error = np.abs(got[evidence.wrong].astype(np.longdouble) - exact[evidence.wrong])
        for through in ("float64", "float32"):
            unit = FORMATS[through].unit
            if ((size * unit >= 1) & (error <= 64 * unit * size)).all():
                yield Diagnosis("through-float", through)


def _half_errors(evidence: _Evidence) -> _Guesses:
    """On long rows the interval of a half accumulator admits any answer, so the errors must be small too."""
    if evidence.signature.has_rows and len(evidence.signature.inputs) > 1:
        return  # a misplaced epsilon or an early rounding gives errors of the same size
    half = evidence.expected.dtype if evidence.expected.dtype in HALVES else evidence.call.x.dtype
    error = np.abs(evidence.got.astype(np.float64) / evidence.expected.exact.astype(np.float64) - 1)
    overflowed = ~np.isfinite(evidence.got) & (evidence.got == evidence.got)
    if ((error < 16 * FORMATS[half].unit) | overflowed)[evidence.wrong].mean() > 0.5:
        yield Diagnosis("narrow-float" if evidence.call.declaration.elementwise else "accumulator", half)


def _half_sums(evidence: _Evidence) -> _Guesses:
    """Add the rows up in half precision, in the usual ways, and see whether that gives the answer."""
    if evidence.call.declaration.algebra != "add" or not evidence.sample or not (half := evidence.seen.half):
        return
    rows, got = evidence.sample
    if evidence.call.declaration.skips_nan:
        rows = np.where(rows == rows, rows, rows.dtype.type(0))
    for order in (narrow_prefixes if got.ndim == 2 else narrow_totals)(rows.astype(NUMPY[half])):
        total = order().astype(np.float64)
        for divisor in (1, rows.shape[1]):
            if np.array_equal((total / divisor).astype(got.dtype), got, equal_nan=True):
                yield Diagnosis("accumulator", half)


def _rows(evidence: _Evidence) -> _Guesses:
    call, signature = evidence.call, evidence.signature
    first, *others = call.inputs
    if not (evidence.is_sensitive and evidence.sample and all(is_per_column(call, one) for one in others)):
        return
    (rows, got), length = evidence.sample, evidence.sample[0].shape[1]
    args = dict(call.args)
    args |= {signature.axis.name: 1} if signature.axis else {}
    args |= {keeps: False} if (keeps := signature.outputs[0].keeps) else {}

    def explains(values: Array, columns: Array) -> bool:
        """Whether the answer is right for a kernel that sees only these columns."""
        parts = {first: values, **{name: call.inputs[name].values.reshape(-1) for name in others}}
        parts = {name: part.take(columns, -1) for name, part in parts.items()}
        inputs = {name: Tensor(part, call.inputs[name].dtype, part.shape) for name, part in parts.items()}
        changed = Call(call.op, inputs, args, declaration=call.declaration)
        return evidence.would_be_right(changed, got[:, columns] if got.ndim == 2 else got)

    every = np.arange(length)
    wrong = np.asarray(to_rows(evidence.wrong, row_axes(call)).any(0) if got.ndim == 2 else True)
    if signature.scans:
        for block in [size for size in _BLOCKS if size <= wrong.argmax()][::-1]:
            start = int(wrong.argmax()) // block * block
            if explains(rows, every[start : start + block]):
                yield Diagnosis("carry", count=start)
        return
    if np.isnan(evidence.got[evidence.wrong]).all():
        return  # which a NaN anywhere in what remains would explain

    def without(part: slice) -> bool:
        kept = np.delete(every, part)
        if got.ndim == 2:  # leaving out every wrong element of a softmax explains nothing about them
            return bool(wrong[kept].any() and got[:, kept].any()) and explains(rows, kept)
        zeroed = rows.copy()  # a mean may still divide by the whole length
        zeroed[:, part] = 0
        return explains(rows, kept) or (call.declaration.algebra == "add" and explains(zeroed, every))

    tails = {1, *(length % block for block in _BLOCKS if block < 2 * length)}
    for count in sorted(tails.union(length - block for block in _BLOCKS)):
        if 0 < count <= length and without(slice(length - count, None)):
            yield Diagnosis("tail", count=count)
    if without(slice(0, 1)):
        yield Diagnosis("head")
    paddings = {1, *(-length % block for block in _BLOCKS if block < max(2 * length, 2048))} - {0}
    for padding in sorted(paddings) if got.ndim == 1 and not others else ():
        if explains(np.pad(rows, ((0, 0), (0, padding))), np.arange(length + padding)):
            yield Diagnosis("padding")


def _arguments(evidence: _Evidence) -> _Guesses:
    call, op = evidence.call, evidence.call.declaration
    for arg in op.args:
        value = call.args[arg.name]
        # A moment's number is taken from the count.
        if arg.kind == "number" and value is not None and op.algebra == "moment" and op.signature.reduces:
            for other in (value + 1, value - 1):
                if evidence.would_be_right(replace(call, args={**call.args, arg.name: other})):
                    yield Diagnosis("divisor", "less" if other > value else "more")
        elif arg.kind == "number" and arg.default not in (value, None, REQUIRED):
            at_default = replace(call, args={**call.args, arg.name: arg.default})
            if evidence.would_be_right(at_default):
                yield Diagnosis("argument", arg.name)
