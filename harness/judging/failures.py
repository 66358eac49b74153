"""Every way in which one reply is wrong: in what it did to memory, and in each output."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from typing import cast

import numpy as np
from msgspec.structs import replace

from opconform.adapters.memory import unwritten_bits
from opconform.judging.diagnosis import diagnose
from opconform.judging.evidence import about_nonfinite, mismatch
from opconform.judging.prepared import PreparedCase
from opconform.reference import Expectation, Expected
from opconform.reference.comparison import block_at, outside
from opconform.reference.model.dtypes import FLOATS, HALVES, NUMPY, Array, convert, dtype_name, ulp
from opconform.reports.results import Failure, FailureKind
from opconform.running.backends import Criteria
from opconform.tolerance import apply_tolerance
from opconform.workers.wire import Reply

BESIDE = "; and "  # in a message, before the damage that the same call did


@dataclass(frozen=True)
class WrongElements:
    """Those of one output. Each property has an entry for each of them."""

    expected: Expected
    got: Array  # in the dtype and shape of `expected`
    mask: Array
    imprecise: Callable[[], Array]  # which of `got` an accumulator of the half dtype can give

    def _wide(self, values: Array) -> Array:
        return values[self.mask].astype(np.longdouble)

    @functools.cached_property
    def nonfinite(self) -> Array:
        expected = self.expected
        return about_nonfinite(*map(self._wide, (self.got, expected.exact, expected.low, expected.high)))

    @functools.cached_property
    def errors(self) -> Array:
        return np.abs(self._wide(self.got) - self._wide(self.expected.exact))

    @functools.cached_property
    def ulps(self) -> Array:
        if self.expected.dtype not in FLOATS:
            return np.full(self.errors.shape, np.nan)
        ulps = self.errors / ulp(self._wide(self.expected.exact), self.expected.dtype)
        return np.where(np.isfinite(ulps), np.where(ulps < 2.0**53, ulps.round(3), ulps), np.nan)


@dataclass(frozen=True)
class Found:
    """One failure, with what it takes to see whether a known fault explains it."""

    failure: Failure
    outputs: Mapping[str, Array]  # the reply's, in the right shapes where they have the right sizes
    cause: Callable[[], str]  # its diagnosis, which takes time
    elements: WrongElements | None = None

    def narrowed(self, mask: Array) -> "Found":
        """To some of its wrong elements. It has no diagnosis then, since that would be of the others too."""
        assert self.elements
        elements = replace_fields(self.elements, mask=mask)
        failure = mismatch(self.failure.output, elements.expected, elements.got, mask)
        return Found(
            replace(failure, message=f"{failure.message}, beyond what known faults explain"),
            self.outputs,
            str,
            elements,
        )


def failures(
    trial: PreparedCase,
    expectation: Expectation,
    reply: Reply,
    route: Criteria,
    note_accuracy: Callable[[Expected, Array], None] | None = None,
) -> Iterator[Found]:
    """The one that says most comes first. Each is sought only once it is asked for."""
    kind, beside = reply.kind, ""
    if kind == "input-changed" and reply.outputs and not expectation.error:
        # A kernel that works in place is right or wrong by its values, so those come first.
        beside = BESIDE + reply.message
    elif kind == "refusal":
        if not expectation.error:
            # Some libraries put a long stack first, and the reason last.
            said = reply.message
            said = said if len(said) < 2000 else f"{said[:800]}\n…\n{said[-1200:]}"
            yield _diagnosed(Failure("unexpected-error", said, cause=reply.cause), expectation, reply, route)
        return
    elif kind != "answer":
        yield _as_replied(reply)
        if not reply.outputs:
            return
    if expectation.error:
        failure = Failure("missing-error", f"the call should be refused: {expectation.error}")
        yield _diagnosed(failure, expectation, reply, route)
        return
    for found in _of_outputs(trial, expectation, reply, route, note_accuracy):
        yield replace_fields(found, failure=replace(found.failure, message=found.failure.message + beside))
    if beside:
        yield _as_replied(reply)


def _as_replied(reply: Reply) -> Found:
    output = reply.message.partition(" ")[0] if reply.kind == "dtype" else ""
    failure = Failure(cast(FailureKind, reply.kind), reply.message, output, cause=reply.cause)
    return Found(failure, reply.outputs, lambda: reply.cause)


def _diagnosed(
    failure: Failure,
    expectation: Expectation,
    reply: Reply,
    route: Criteria,
    elements: WrongElements | None = None,
) -> Found:
    @functools.cache
    def cause() -> str:
        return reply.cause or diagnose(expectation, reply, failure, route.dialect, route.scope.returns)

    return Found(failure, reply.outputs, cause, elements)


def _of_outputs(
    trial: PreparedCase,
    expectation: Expectation,
    reply: Reply,
    route: Criteria,
    note_accuracy: Callable[[Expected, Array], None] | None,
) -> Iterator[Found]:
    first, tolerance = trial.case.declaration.outputs[0], trial.case.tolerance or route.tolerance
    for name, derived in expectation.outputs.items():
        if (got := reply.outputs.get(name)) is None:
            continue
        if got.shape != derived.shape:
            failure = Failure("shape", f"{name} has shape {list(got.shape)}, not {list(derived.shape)}", name)
            yield _diagnosed(failure, expectation, reply, route)
            if got.size == math.prod(derived.shape):
                reply = replace_fields(reply, outputs={**reply.outputs, name: got.reshape(derived.shape)})
        if got.dtype != NUMPY[derived.dtype]:
            failure = Failure("dtype", f"{name} has dtype {dtype_name(got)}, not {derived.dtype}", name)
            yield _diagnosed(failure, expectation, reply, route)
    for name, derived in expectation.outputs.items():
        if (got := reply.outputs.get(name)) is None or got.shape != derived.shape:
            continue
        expected = apply_tolerance(derived, tolerance)
        if got.dtype != NUMPY[expected.dtype]:
            expected, got = _in_one_dtype(expected, got)
        elif note_accuracy and name == first and expected.dtype in FLOATS:
            index, block = block_at(expected)
            note_accuracy(block, got if block is expected else got[index])
        if (wrong := outside(expected, got)) is None:
            continue
        if reply.kind == "unwritten" and name == first and got is reply.outputs[name]:  # reported already
            poison = unwritten_bits(expected.dtype)
            wrong = np.asarray(wrong & (got.view(poison.dtype) != poison))
        if wrong.any():
            elements = WrongElements(
                expected, got, wrong, functools.cache(functools.partial(_imprecise, trial, route, name, got))
            )
            yield _diagnosed(_labelled(trial, name, elements), expectation, reply, route, elements)
    for name in expectation.outputs:
        if name not in reply.outputs and route.scope.owes(name):
            yield Found(Failure("shape", f"the answer has no {name}", name), reply.outputs, str)


def _in_one_dtype(expected: Expected, got: Array) -> tuple[Expected, Array]:
    """An output of the wrong dtype is compared in the coarser float of the two, or else in its own dtype."""
    dtype = dtype_name(got)
    if expected.dtype in FLOATS and (dtype not in FLOATS or got.itemsize >= NUMPY[expected.dtype].itemsize):
        return expected, convert(got, expected.dtype)
    accepts = expected.accepts and (lambda answer: expected.admits(answer.astype(NUMPY[expected.dtype])))
    low, high = convert(expected.low, dtype), convert(expected.high, dtype)
    return Expected(dtype, expected.exact, low, high, expected.also, accepts), got


def _halves(trial: PreparedCase, got: Array) -> set[str]:
    return {trial.call.x.dtype, dtype_name(got)}.intersection(HALVES)


def _imprecise(trial: PreparedCase, route: Criteria, name: str, got: Array) -> Array:
    estimated = trial.case.declaration.estimate
    if estimated or not _halves(trial, got) or (trial.case.tolerance or route.tolerance).policy != "derived":
        return np.zeros(got.shape, bool)
    narrow = trial.alone(route.dialect, route.scope.returns, narrow=True).outputs[name]
    wrong = outside(*((narrow, got) if got.dtype == NUMPY[narrow.dtype] else _in_one_dtype(narrow, got)))
    return np.ones(got.shape, bool) if wrong is None else np.asarray(~wrong)


def _labelled(trial: PreparedCase, name: str, elements: WrongElements) -> Failure:
    """Tell lost precision from a gross fault."""
    failure = mismatch(name, elements.expected, elements.got, elements.mask)
    if (halves := _halves(trial, elements.got)) and elements.imprecise().all():
        message = f"{failure.message}, as if computed in {min(halves)} with no wider accumulator"
        return replace(failure, kind="precision", message=message)
    return failure
