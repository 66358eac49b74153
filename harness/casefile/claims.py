"""Check what a case expects against the reference, so that no backend is blamed for a wrong case."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from opconform.case import Case, Claims
from opconform.casefile.discovery import place_of
from opconform.casefile.mistakes import Mistake
from opconform.casefile.syntax import plain
from opconform.casefile.tensors import too_large
from opconform.casefile.validity import error_kinds, refused_by_all
from opconform.casefile.values import Nested, misfit
from opconform.generation.inputs import build_call, build_tensor
from opconform.generation.outcome import outcome
from opconform.reference import SWITCHES, Expectation, Expected, InvalidCall, TensorType, expect
from opconform.reference.model.dtypes import COMPLEX, FLOATS, INEXACT, NUMPY, Array, convert
from opconform.reference.spreading import spread_problem

DIGITS = 6
# The reference works with 11 more bits than float64, so it errs by at most this share of a float64 bound.
_OWN_ERROR = 2.0**-10

_WIDER = dict.fromkeys(FLOATS, "float64") | dict.fromkeys(COMPLEX, "complex128")

_Found = Iterator[tuple[str, str]]  # the key of `expect` at fault, or "" for the case itself; and the cause


def check_claims(case: Case) -> list[Mistake]:
    """What is wrong with the case according to the reference, in the default dialect plus the case's own."""
    try:
        found = list(_check(case))
    except MemoryError:
        found = [("", "there is not enough memory to check what the case expects")]
    if not found:
        return []
    claims, (file, line) = case.claims or Claims(), place_of(case.origin)
    return [
        Mistake(claims.file or file or case.id, claims.lines.get(key, line), cause) for key, cause in found
    ]


def _check(case: Case) -> _Found:
    claims, result = case.claims, outcome(case, case.dialect)
    if claims and claims.error:
        yield from _check_error(case, claims.error, result)
        return
    claimed = next(iter(claims.lines or ["values"])) if claims and claims != Claims() else ""
    if isinstance(result, InvalidCall):
        if error := refused_by_all(case, case.dialect):
            yield (
                "",
                f"the call is invalid: {error}; if that is meant, write `expect: {{error: {error.kind}}}`",
            )
        elif claimed:
            yield (
                claimed,
                f"the reference refuses the call: {result}; set `dialect: {{{result.switch}: ...}}`",
            )
    elif not isinstance(result, TensorType):
        if claimed:
            yield claimed, f"nothing can be expected: {result}"
        elif case.out and (case.out.input or case.out.strides) and _is_defined(replace(case, out=None)):
            yield "", f"out: {result}"
    elif cause := too_large(result.shape, result.dtype):
        yield "", f"the result {cause}"
    elif case.grad and case.declaration.gradient and case.grad.shape not in ((), result.shape):
        yield "", f"grad has shape {list(case.grad.shape)}, but the result {list(result.shape)}"
    elif case.spread and (cause := spread_problem(build_call(case))):
        yield "", f"spread: {cause}"
    elif claims:
        yield from _check_result(case, claims, result)


def _is_defined(case: Case) -> bool:
    return isinstance(outcome(case, case.dialect), TensorType)


def _check_error(case: Case, kind: str, result: object) -> _Found:
    if isinstance(result, InvalidCall):
        if kind != result.kind and kind not in error_kinds(case):
            yield "error", f"expected an error of kind {kind}, but it is of kind {result.kind}: {result}"
        return
    cause = "accepts the call" if isinstance(result, TensorType) else f"leaves the call undefined: {result}"
    for name, switch in SWITCHES.items():
        for answer in switch.answers:
            if isinstance(outcome(case, {**case.dialect, name: answer}), InvalidCall):
                cause += f"; it refuses it under `dialect: {{{name}: {answer}}}`"
    yield "error", f"expected an error, but the reference {cause}"


def _check_result(case: Case, claims: Claims, result: TensorType) -> _Found:
    if claims.dtype not in (None, result.dtype):
        yield "dtype", f"expected dtype {claims.dtype}, but the reference gives {result.dtype}"
    shapes = [result.shape]
    if (
        case.declaration.signature.sparse and case.declaration.outputs[1:]
    ):  # a sparse result has a shape besides that of its values
        shapes.append(next(iter(case.inputs.values())).shape)
    if claims.shape is not None and claims.shape not in shapes:
        yield "shape", f"expected shape {list(claims.shape)}, but the reference gives {list(result.shape)}"
    if not claims.outputs:
        return
    reference = _Reference(case, claims)
    for name, claim in claims.outputs.items():
        if reference.typed.error or reference.typed.undefined:
            yield name, f"nothing can be expected: {reference.typed.error or reference.typed.undefined}"
            return
        if name not in reference.typed.outputs:
            yield name, f"the reference gives no {name}: only float inputs that are given have a gradient"
        elif cause := _mismatch(name, claim, reference):
            yield name, cause


class _Reference:
    def __init__(self, case: Case, claims: Claims) -> None:
        self.case, self.claims = case, claims
        self.typed = expect(build_call(case), case.dialect)

    @cached_property
    def as_written(self) -> Expectation:
        """The same call with every float dtype widened, so that the written inputs are not rounded."""
        case, call = self.case, build_call(self.case)
        inputs = dict(call.inputs)
        for name, spec in case.inputs.items():
            if wide := _WIDER.get(spec.dtype):
                values = inputs[name].values.astype(wide)
                if name in self.claims.written:
                    values = np.array(self.claims.written[name], wide).reshape(values.shape)
                if isinstance(spec.fill, int | float | complex):
                    values = np.full(values.shape, spec.fill, wide)
                inputs[name] = build_tensor(replace(spec, dtype=wide, values=values, fill=None, file=None))
        args = {name: _WIDER[value] if value in tuple(_WIDER) else value for name, value in call.args.items()}
        out = (
            replace(call.out, dtype=_WIDER[call.out.dtype])
            if call.out and call.out.dtype in _WIDER
            else call.out
        )
        return expect(replace(call, inputs=inputs, args=args, out=out), case.dialect)

    @cached_property
    def has_decimals(self) -> bool:
        """Whether even float64 rounds a written input, as it does 0.1."""
        from decimal import Decimal

        numbers = {part for one in self.claims.written.values() for n in one for part in (n.real, n.imag)}
        return any(isinstance(n, float) and abs(n) < 2**53 and Decimal(repr(n)) != n for n in numbers)


def _mismatch(name: str, claim: Nested, reference: _Reference) -> str | None:
    expected = reference.typed.outputs[name]
    shape = expected.shape
    flat = reference.claims.shape is not None or name.startswith("grad.")
    if not (claim.fills(shape) if flat else claim.spells(shape)):
        return f"expected {name} of shape {list(claim.shape)}, but the reference gives shape {list(shape)}"
    if claim.is_complex and expected.dtype not in COMPLEX:
        return f"expected complex {name}, but the reference gives {expected.dtype}"
    with np.errstate(all="ignore"):
        if expected.dtype in INEXACT:
            right = _is_near(claim.array.reshape(shape), name, reference)
        else:
            right = _equals(claim, expected)
    if right.all():
        return None
    wrong = np.flatnonzero(~right)
    at = int(wrong[0])
    index = str([int(one) for one in np.unravel_index(at, shape)]) if shape else ""
    exact = (expected.exact if expected.dtype in INEXACT else expected.nearest).ravel()[at]
    given = f"{float(exact.real):.9g}" if expected.dtype in INEXACT else str(exact).lower()
    given += f"{float(exact.imag):+.9g}j" if expected.dtype in COMPLEX else ""
    more = f"; {len(wrong)} of {right.size} elements differ" if len(wrong) > 1 else ""
    written = str(plain(claim.numbers[at])).lower()
    return f"expected {name}{index} = {written}, but the reference gives {given}{more}"


def _parts(expected: Expected) -> tuple[Expected, ...]:
    return expected.halves if expected.dtype in COMPLEX else (expected,)


def _is_near(claimed: Array, name: str, reference: _Reference) -> Array:
    """Whether each claim has enough digits. Those of a complex number are counted from its modulus."""
    whole, right = reference.typed.outputs[name], np.ones(claimed.shape, bool)
    modulus = np.abs(whole.exact).astype(np.float64) if whole.dtype in COMPLEX else np.zeros(())
    modulus = np.where(np.isfinite(modulus), modulus, 0)
    for at, (expected, part) in enumerate(zip(_parts(whole), (claimed.real, claimed.imag), strict=False)):
        near = _agrees(part, expected, expected.exact, expected.exact, modulus)
        if not near.all() and (widened := reference.as_written.outputs.get(name)):
            wide = _parts(widened)[at]
            if reference.case.declaration.algebra == "exponential":
                # Float64 arithmetic, from which many take their values, may hold a small one as 1 + x.
                held = (1 + np.abs(expected.exact).astype(np.float64) - 1) * np.sign(expected.exact)
                possible = (wide.low <= held) & (held <= wide.high) & (np.abs(held) < 1e-9)
                near |= _agrees(part, expected, held, held) & possible
            share = 1 if reference.has_decimals else _OWN_ERROR
            reach = share * np.minimum(wide.exact - wide.low, wide.high - wide.exact).clip(0)
            reach = np.where(np.isfinite(reach), reach, 0)
            near |= _agrees(part, expected, wide.exact - reach, wide.exact + reach, modulus)
        right &= near
    return right


def _agrees(claimed: Array, expected: Expected, low: Array, high: Array, size: Array | float = 0) -> Array:
    """Whether each claim lies among the exact result, `low`, `high` and their roundings."""
    ends = [np.asarray(end) for end in (expected.exact, low, high)]
    ends += [convert(end, expected.dtype) for end in ends]
    readings = np.stack([end.astype(np.float64) for end in ends])
    # Just under one unit of the last digit, so that a number may be cut off as well as rounded.
    slack = 0.999 * 10 ** (np.floor(np.log10(np.maximum(np.abs(readings), size))) - (DIGITS - 1))
    finite = np.isfinite(readings)
    least = np.where(finite, readings - slack, math.inf).min(0)
    most = np.where(finite, readings + slack, -math.inf).max(0)
    rounded = convert(claimed, expected.dtype).astype(np.float64)
    same = (readings == claimed) | ((readings == rounded) & finite) | (np.isnan(readings) & np.isnan(claimed))
    return np.asarray(same.any(0) | ((least <= claimed) & (claimed <= most)))


def _equals(claim: Nested, expected: Expected) -> Array:
    nearest = expected.nearest
    if expected.accepts and not any(misfit(value, expected.dtype) for value in claim.numbers):
        # Among ties, any valid index may be expected.
        claimed = np.array([int(value.real) for value in claim.numbers], NUMPY[expected.dtype])
        return np.asarray(expected.admits(claimed.reshape(nearest.shape)))
    pairs = zip(nearest.ravel().tolist(), claim.numbers, strict=True)
    return np.array([ours == theirs for ours, theirs in pairs], bool)
