"""Every way in which one reply is wrong: in what it did to memory, and in each output."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from msgspec import structs

from opconform.adapters.memory import unwritten_bits
from opconform.judging.by_input import failing_ranges
from opconform.judging.criteria import Criteria, Observation
from opconform.judging.diagnosis import diagnose
from opconform.judging.evidence import about_nonfinite, mismatch, widest
from opconform.reference import Expectation, Expected
from opconform.reference.closeness import bind_written
from opconform.reference.comparison import outside
from opconform.reference.model.dtypes import (
    COMPLEX,
    HALVES,
    INEXACT,
    NUMPY,
    Array,
    convert,
    dtype_name,
    ulp,
)
from opconform.reports.results import Diagnosis, Failure, FailureKind, SourceLine
from opconform.tolerance import apply_tolerance
from opconform.workers.wire import Reply


@dataclass(frozen=True)
class WrongElements:
    """Those of one output. Each property has an entry for each of them."""

    seen: Observation
    expected: Expected  # under the tolerance
    got: Array  # in the dtype and shape of `expected`
    mask: Array

    def _wide(self, values: Array) -> Array:
        return widest(values[self.mask])

    @functools.cached_property
    def nonfinite(self) -> Array:
        expected = self.expected
        return about_nonfinite(*map(self._wide, (self.got, expected.exact, expected.low, expected.high)))

    @functools.cached_property
    def errors(self) -> Array:
        return np.abs(self._wide(self.got) - self._wide(self.expected.exact))

    @functools.cached_property
    def ulps(self) -> Array:
        if self.expected.dtype not in INEXACT:
            return np.full(self.errors.shape, np.nan)
        ulps = self.errors / ulp(self._wide(self.expected.exact), self.expected.dtype)
        return np.where(np.isfinite(ulps), np.where(ulps < 2.0**53, ulps.round(3), ulps), np.nan)

    @functools.cached_property
    def half(self) -> str:
        return min({self.seen.call.x.dtype, dtype_name(self.got)}.intersection(HALVES), default="")

    @functools.cached_property
    def imprecise(self) -> Array:
        """Which of them an accumulator of the half dtype can give."""
        seen, name = self.seen, self.seen.name
        asked = self.half and seen.criteria.tolerance.policy == "derived"
        if not asked or name not in (narrow := seen.criteria.expect(seen.call, narrow=True)).outputs:
            return np.zeros(np.count_nonzero(self.mask), bool)
        if written := seen.expectation.written:
            # A narrow accumulator has allowances of its own, but does not explain what a wide one does too.
            wide = seen.criteria.expect(seen.call)
            if bind_written(wide, written).outputs[name] is not wide.outputs[name]:
                narrow = bind_written(narrow, written)
        wrong = outside(*_in_one_dtype(narrow.outputs[name], self.got))
        return np.ones(np.count_nonzero(self.mask), bool) if wrong is None else ~wrong[self.mask]

    def failure(self) -> Failure:
        failure, call = mismatch(self.seen.name, self.expected, self.got, self.mask), self.seen.call
        elementwise = call.declaration.elementwise and not call.spread
        return structs.replace(failure, ranges=failing_ranges(call, self.mask)) if elementwise else failure


@dataclass(frozen=True)
class Defect:
    """One failure, with what it takes to diagnose it, and to see whether a known fault explains it."""

    failure: Failure
    seen: Observation
    elements: WrongElements | None = None
    diagnosable: bool = True

    @functools.cached_property
    def diagnosis(self) -> Diagnosis | None:
        return self.failure.diagnosis or (diagnose(self.seen, self.failure) if self.diagnosable else None)

    def narrowed(self, mask: Array) -> "Defect":
        """To some of its wrong elements. It has no diagnosis then, since that would be of the others too."""
        assert self.elements
        failure = (elements := replace(self.elements, mask=mask)).failure()
        message = f"{failure.message}, beyond what known faults explain"
        return Defect(structs.replace(failure, message=message), self.seen, elements, diagnosable=False)


def defects(expectation: Expectation, reply: Reply, criteria: Criteria) -> Iterator[Defect]:
    """The one that says most comes first. Each is sought only once it is asked for."""

    def of_the_call(kind: str, message: str, diagnosable: bool = False) -> Defect:
        cause = Diagnosis("located", reply.cause) if reply.cause else None
        source = SourceLine(*reply.source) if reply.source else None
        failure = Failure(cast(FailureKind, kind), message, reply.output, diagnosis=cause, source=source)
        return Defect(failure, Observation(expectation, criteria, reply.outputs), None, diagnosable)

    if reply.kind == "refusal":
        if not expectation.error:
            said = reply.message  # some libraries put a long stack first, and the reason last
            yield of_the_call(
                "unexpected-error", said if len(said) < 2000 else f"{said[:800]}\n…\n{said[-1200:]}", True
            )
    elif reply.kind == "input-changed" and reply.outputs and not expectation.error:
        # A kernel that works in place is right or wrong by its values, so those come first.
        for one in _of_outputs(expectation, reply, criteria):
            message = f"{one.failure.message}; and {reply.message}"
            yield replace(one, failure=structs.replace(one.failure, message=message, also="input-changed"))
        yield of_the_call(reply.kind, reply.message)
    else:
        if reply.kind != "answer":
            yield of_the_call(reply.kind, reply.message)
        if expectation.error and (reply.kind == "answer" or reply.outputs):
            yield of_the_call("missing-error", f"the call should be refused: {expectation.error}", True)
        elif reply.kind == "answer" or reply.outputs:
            yield from _of_outputs(expectation, reply, criteria)


def _of_outputs(expectation: Expectation, reply: Reply, criteria: Criteria) -> Iterator[Defect]:
    outputs = reply.outputs

    def defect(kind: FailureKind, message: str, name: str) -> Defect:
        seen = Observation(expectation, criteria, outputs, name)
        return Defect(Failure(kind, message, name), seen, diagnosable=name in outputs)

    for name, derived in expectation.outputs.items():
        if (got := outputs.get(name)) is None:
            continue
        if got.shape != derived.shape:
            yield defect("shape", f"{name} has shape {list(got.shape)}, not {list(derived.shape)}", name)
            if got.size == math.prod(derived.shape):
                outputs = {**outputs, name: got.reshape(derived.shape)}
        if got.dtype != NUMPY[derived.dtype]:
            yield defect("dtype", f"{name} has dtype {dtype_name(got)}, not {derived.dtype}", name)
    for name, derived in expectation.outputs.items():
        if (got := outputs.get(name)) is None or got.shape != derived.shape:
            continue
        expected, got = _in_one_dtype(apply_tolerance(derived, criteria.tolerance), got)
        if (wrong := outside(expected, got)) is None:
            continue
        if reply.kind == "unwritten" and got is outputs.get(expectation.call.declaration.outputs[0]):
            poison = unwritten_bits(expected.dtype)  # reported already
            wrong = np.asarray(wrong & (got.view(poison.dtype) != poison))
        if wrong.any():
            elements = WrongElements(Observation(expectation, criteria, outputs, name), expected, got, wrong)
            yield Defect(_labelled(elements), elements.seen, elements)
    for name in expectation.outputs:
        if name not in outputs and criteria.scope.owes(name):
            yield defect("shape", f"the answer has no {name}", name)


def _in_one_dtype(expected: Expected, got: Array) -> tuple[Expected, Array]:
    """An output of the wrong dtype is compared in the coarser float of the two, or else in its own dtype."""
    if got.dtype == NUMPY[expected.dtype]:
        return expected, got
    dtype = dtype_name(got)
    finer = dtype not in INEXACT or got.itemsize >= NUMPY[expected.dtype].itemsize
    if (expected.dtype in INEXACT and finer) or (dtype in COMPLEX) != (expected.dtype in COMPLEX):
        return expected, convert(got, expected.dtype)
    accepts = expected.accepts and (lambda answer: expected.admits(answer.astype(NUMPY[expected.dtype])))
    low, high = convert(expected.low, dtype), convert(expected.high, dtype)
    return Expected(dtype, expected.exact, low, high, expected.also, accepts), got


def _labelled(elements: WrongElements) -> Failure:
    """Tell lost precision from a gross fault."""
    failure = elements.failure()
    if not elements.imprecise.all():
        return failure
    message = f"{failure.message}, as if computed in {elements.half} with no wider accumulator"
    return structs.replace(failure, kind="precision", message=message)
