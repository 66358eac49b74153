"""From a formula as it is written to the roundings that a sound kernel may make.

Each function below is one liberty that real kernels take. docs/tolerances-formulas.md lists them.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from opconform.reference.steps.choices import Choice, link_rankings
from opconform.reference.steps.errors import accumulator_of, format_of
from opconform.reference.steps.rules import MOVE, PRODUCTS, ROUND
from opconform.reference.steps.tape import (
    CARRIERS,
    HALVES,
    Schedule,
    Step,
    Tape,
    Value,
    derived,
    needed,
    same,
    source,
)

_ONCE = ROUND.roundings
_IN_BACKWARD = 2.0  # roundings for each step, since a backward kernel follows its own formula
_TF32 = 2.0**-10 * _ONCE
_VIEWS = frozenset({"view", "copy"})
_CASTS = CARRIERS - {"view"}
_LINEAR = CARRIERS | {"neg", "where", "masked_fill", "mul", "div", "add"}
_SCALING = _LINEAR - {"add"} | {"tril", "triu"}
_MATRIX_PRODUCTS = frozenset({"mm", "bmm"})

Users = dict[Value, list[Step]]


@dataclass
class Program:
    """A tape, ready to run."""

    inputs: dict[str, Value]
    outputs: dict[str, Value]
    readings: list[tuple[Value, Any]]
    choices: dict[str, Choice]  # the outputs that are the indices of a ranking
    exact: Schedule
    noisy: Schedule  # the same, less what serves only to bound errors
    may_use_tf32: bool
    # The weights of attention, which a backward kernel recomputes, and what was subtracted from their scores.
    softmaxes: dict[Step, Value]


def planned(tape: Tape, tf32: bool) -> Program:
    """It changes the tape's steps."""
    read = [value for value, _ in tape.readings]
    steps = needed([*tape.outputs.values(), *read])
    halves = {one.dtype for one in tape.inputs.values()} & set(HALVES)
    half = torch.bfloat16 if torch.bfloat16 in halves else torch.float16 if halves else None
    users: Users = defaultdict(list)
    for step in steps:
        _set_roundings(step)
        for one in step.operands:
            users[one].append(step)
    choices = link_rankings(tape, steps)
    _reorder_additions(steps, users)
    softmaxes = _softmaxes(steps)
    is_attention = _sum_rows_from_the_output(steps, half, tf32)
    may_use_tf32 = _round_operands(steps, users, half, tf32)
    _round_operand_gradients(tape, steps, users, half)
    _read_rounded_outputs(tape, users)
    outputs = _without_last_roundings(tape)
    wanted = [*outputs.values(), *read]
    exact, noisy = Schedule(wanted, allowances=True), Schedule(wanted)
    return Program(
        tape.inputs,
        outputs,
        tape.readings,
        choices,
        exact,
        noisy,
        may_use_tf32,
        softmaxes if is_attention else {},
    )


def _set_roundings(step: Step) -> None:
    if step.name == "threshold_backward" and (relu := step.operands[1].step) and relu.name == "relu":
        # Autograd asks the result, whose zeros do not show how near the input was to the kink.
        step.read([step.operands[0], relu.operands[0]])
    if step.rule.roundings and any(one.dtype in HALVES for one in step.results):
        fused = step.name == "narrow" and step.place.whole
        step.roundings = max(step.rule.roundings, _IN_BACKWARD if step.place.backward or fused else 0)


def _rounded(value: Value, dtype: torch.dtype, reader: Step, **fields: Any) -> Value:
    like = Value(dtype, value.shape, varies=value.varies)
    # Halfway to the reader, so that a second rounding of one operand comes after the first.
    order = (max(value.step.order if value.step else 0, reader.order - 1) + reader.order) / 2
    return derived("narrow", same, (value,), like, rule=ROUND, place=reader.place, order=order, **fields)


def _reorder_additions(steps: list[Step], users: Users) -> None:
    """(a + b) + c may be a + (b + c), whose first sum is as large as its terms, and is rounded too."""
    for step in steps:
        if step.rule.kind == "adds" and step.roundings:
            for one in step.operands:
                before = source(one, _VIEWS | {"neg"}).step
                if before and before.rule.kind == "adds" and before.roundings:
                    step.chained = before.chained = True


def _holds_halves(value: Value, depth: int = 16) -> bool:
    """Whether rounding it to a half dtype would change nothing."""
    if value.dtype in HALVES or value.dtype.itemsize == 1:
        return True
    if not (depth and (step := value.step) and step.operands):
        return False
    moved = step.rule.kind == "moves" or step.name == "float"
    floats = [one for one in step.operands if one.is_float] or step.operands
    return moved and all(_holds_halves(one, depth - 1) for one in floats)


def _scaling(product: Step, users: Users) -> Step | None:
    """The step that scales a product, perhaps after a bias, if that is all that happens to it."""
    value = product.results[0]
    while len(found := [one for one in users[value] if not one.place.backward]) == 1:
        step = found[0]
        others = [one for one in step.operands if one is not value]
        if any(source(one).size >= value.size > 1 for one in others):
            break
        if step.name == "mul" or (step.name == "div" and step.operands[0] is value):
            return step
        if step.name not in CARRIERS and step.rule.kind != "adds":
            break
        value = step.results[0]
    return None


def _reaches_exp(step: Step, users: Users, depth: int = 12) -> bool:
    if step.name in ("exp", "exp2"):
        return True
    passes = step.rule.elementwise or step.rule.kind == "moves"
    later = [one for one in users[step.results[0]] if not one.place.backward] if passes and depth else []
    return any(_reaches_exp(one, users, depth - 1) for one in later)


def _reaches_product(step: Step, users: Users, depth: int = 12) -> bool:
    """Whether a matrix product takes its result, which on the way is only moved, masked and scaled."""
    later = [one for one in users[step.results[0]] if one.place.backward == step.place.backward]
    return any(
        one.name in _MATRIX_PRODUCTS
        or (depth and one.name in _SCALING and _reaches_product(one, users, depth - 1))
        for one in later
    )


def _regrouped(steps: list[Step], users: Users) -> set[Step]:
    """Each product AB of which (AB)C may be taken as A(BC), as linear attention does with its state.

    To round BC errs by as much as to round A.
    """
    found = {one for one in steps if one.name in _MATRIX_PRODUCTS and _reaches_product(one, users)}
    return found if any(not one.place.backward for one in found) else set()


def _round_operands(steps: list[Step], users: Users, half: torch.dtype | None, tf32: bool) -> bool:
    """A matrix unit takes its operands in the call's half dtype, or in TF32. Returns whether TF32 matters.

    A kernel may also fold into an operand a scale that the formula applies to the product.
    """
    matters, regrouped = False, _regrouped(steps, users) if half else set()
    for step in steps:
        if step.name not in PRODUCTS or (dtype := step.results[0].dtype) not in (*HALVES, torch.float32):
            continue
        scaling = None if step.place.backward or not half else _scaling(step, users)
        is_scores = bool(scaling and len(scaling.operands) == 1 and _reaches_exp(scaling, users))
        rounds_first = is_scores or step in regrouped
        operands = list(step.operands)
        for at, one in enumerate(operands):
            wide = not _holds_halves(one)
            matters |= wide and half is not torch.bfloat16
            if half and (wide or (scaling and dtype in HALVES) or (rounds_first and not at)):
                operands[at] = _rounded(one, dtype if dtype in HALVES else half, step, roundings=_ONCE)
            if wide and tf32:
                operands[at] = _rounded(operands[at], dtype, step, cut=_TF32)
        step.read(operands)
    return matters


def _round_operand_gradients(tape: Tape, steps: list[Step], users: Users, half: torch.dtype | None) -> None:
    """Where an operand is cast to a half dtype, autograd rounds its gradient on the way back."""
    final = {source(one) for one in tape.outputs.values()}
    for step in steps if half else ():
        value = step.results[0]
        if (
            step.name in PRODUCTS
            and step.place.backward
            and value.dtype is torch.float32
            and value not in final
        ):
            _redirect(
                value,
                users[value],
                lambda reader, value=value: _rounded(value, half, reader, roundings=_ONCE),
            )


def _redirect(value: Value, readers: list[Step], stand_in: Callable[..., Value]) -> None:
    """The backward steps among these read another value, which `stand_in` makes for the first of them."""
    if readers := [one for one in readers if one.place.backward and value in one.operands]:
        other = stand_in(readers[0])
        for step in readers:
            step.read([other if one is value else one for one in step.operands])


def _is_weight(value: Value, depth: int = 10) -> bool:
    """Whether it is an exponential, perhaps normalised."""
    if not (depth and (step := value.step)):
        return False
    if step.name in ("exp", "exp2"):
        return True
    factors = step.operands[:1] if step.name == "div" else step.operands
    return step.name in _LINEAR - {"add"} and any(_is_weight(one, depth - 1) for one in factors)


def _softmaxes(steps: list[Step]) -> dict[Step, Value]:
    """The step that gives the weights of each softmax, with the maximum or logsumexp that was subtracted.

    One that is written out may be done as exp(x - logsumexp(x)), which errs by u * abs(max(x)).
    """
    found = {}
    for step in steps:
        divides = step.name == "div" and len(step.operands) == 2 and not step.place.backward
        exp = source(step.operands[0], _CASTS).step if divides else step
        shift = source(exp.operands[0], _CASTS).step if exp and exp.name == "exp" else None
        if not (shift and shift.name == "sub" and len(shift.operands) == 2):
            continue
        if divides:
            args = (*step.operands, shift.operands[1], 8 * accumulator_of(step.results[0].dtype).unit)
            step.allowance = derived("size", _of_weights, args, step.results[0], order=step.order - 0.25)
        is_last = bool(shift.operands[1].step and shift.operands[1].step.name == "add")
        if divides or (step.place.whole.endswith("softmax") and is_last):
            found[step] = shift.operands[1]
    return found


def _of_weights(numerator: Any, denominator: Any, top: Any, unit: float) -> Any:
    return (numerator / denominator * top).abs_().mul_(unit)


def _path_from_product(value: Value, weighted: bool = False, depth: int = 14) -> list[Value] | None:
    """The values that lead from a backward product to this one, if weights multiply it on the way."""
    if not (depth and (step := value.step) and step.place.backward):
        return None
    if step.name in _MATRIX_PRODUCTS:
        return [value] if weighted else None
    for one in step.operands[: 1 if step.name == "div" else None] if step.name in _LINEAR else ():
        weighs = step.name == "mul" and any(other is not one and _is_weight(other) for other in step.operands)
        if one.is_float and (path := _path_from_product(one, weighted or weighs, depth - 1)):
            return [*path, value]
    return None


def _root_of_squares(product: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b, found: torch.maximum(product(a * a, b * b).sqrt_(), found.abs())


def _sum_rows_from_the_output(steps: list[Step], half: torch.dtype | None, tf32: bool) -> bool:
    """Flash attention takes sum(P * dP) as sum(dO * O), from the rounded output.

    That errs by u * sqrt(sum((dO * O)^2)), which is at most u * sum(P * sqrt(dO^2 @ V^2)). Unlike the errors
    of dP, it does not cancel in dP - sum(P * dP), and it is the same for each key of a row. Returns whether
    there is such a sum.
    """
    for total in steps:
        if (
            total.name != "sum"
            or not total.place.backward
            or not (path := _path_from_product(total.operands[0]))
        ):
            continue
        product = path[0].step
        assert product
        unit = max(
            1.25 * format_of(half).unit if half else 0, _TF32 * tf32, 16 * accumulator_of(path[0].dtype).unit
        )
        fields: dict[str, Any] = {"rule": MOVE, "roundings": 0, "chained": False}
        at = total.order - 0.25
        size = derived("size", _root_of_squares(product.op), (*product.operands, path[0]), path[0], order=at)
        for before, value in itertools.pairwise(path):
            assert value.step
            at += 2**-8
            if value.step.name == "add":
                size = derived("size", torch.broadcast_to, (size, value.shape), value, order=at)
            else:
                size = value.step.like(
                    [size if one is before else one for one in value.step.operands], order=at, **fields
                )
        size = derived("size", lambda x, unit=unit: x.abs() * unit, (size,), size, order=at + 2**-8)
        total.allowance = total.like([size], order=at + 2**-7, **fields)
    return any(step.allowance for step in steps if step.name == "sum")


def _read_rounded_outputs(tape: Tape, users: Users) -> None:
    """A backward kernel may read an output, as it was rounded, in place of the value that it was made of.

    If that was a quotient, as a softmax or a unit vector is, the output also stands for the numerator.
    """

    for output in tape.outputs.values():
        cast = source(output, _VIEWS).step
        if not (cast and cast.name == "narrow" and cast.roundings) or cast.place.backward:
            continue
        wide = source(cast.operands[0], _VIEWS)
        if not (step := wide.step) or _holds_halves(wide):
            continue

        def saved(reader: Step, wide: Value = wide, dtype: torch.dtype = output.dtype) -> Value:
            return _rounded(wide, dtype, reader, roundings=_ONCE)

        def numerator(reader: Step, step: Step = step) -> Value:
            args = (saved(reader), step.operands[1])
            return derived("mul", torch.mul, args, step.operands[0], order=reader.order - 0.25)

        _redirect(wide, users[wide], saved)
        if step.name == "div" and len(step.operands) == 2 and step.operands[1].size < step.operands[0].size:
            _redirect(step.operands[0], users[step.operands[0]], numerator)


def _without_last_roundings(tape: Tape) -> dict[str, Value]:
    """The outputs before they are rounded to a half or to float8. Other readers see the rounding."""

    def carried(step: Step) -> list[Value]:
        decisive = {step.operand_at(position) for position in step.rule.jumps}
        dtype = step.results[0].dtype
        moved = step.rule.kind == "moves" and len(step.results) == 1
        return [
            one for at, one in enumerate(step.operands) if moved and one.dtype == dtype and at not in decisive
        ]

    largest = max(
        [one.size for name, one in tape.outputs.items() if one.is_float and not name.startswith("grad.")],
        default=0,
    )
    early: dict[Value, bool] = {}
    pending = [
        (one, name.startswith("grad.") and one.size > largest)
        for name, one in tape.outputs.items()
        if one.dtype.is_floating_point and one.dtype.itemsize <= 2
    ]
    while pending:
        value, is_early = pending.pop()
        if value.step and value not in early:
            early[value] = is_early
            pending += [(one, is_early) for one in carried(value.step)]
    bare: dict[Value, Value] = {}
    for step in sorted({value.step for value in early if value.step}, key=lambda one: one.order):
        value = step.results[0]
        if step.name == "quantize" and step.operands[0].dtype.is_floating_point:
            fields: dict[str, Any] = {"place": step.place, "order": step.order}
            bare[value] = derived("convert", same, step.operands, value, **fields)
        elif swapped := {one: bare[one] for one in carried(step) if one in bare}:
            bare[value] = step.like([swapped.get(one, one) for one in step.operands])
        elif step.roundings and len(step.results) == 1:
            bare[value] = _split(step, early[value])
    return {name: bare.get(one, one) for name, one in tape.outputs.items()}


def _split(step: Step, early: bool) -> Value:
    """Make a step give its result unrounded, and a new one round it. Returns the unrounded value."""
    value = step.results[0]
    bare = Value(value.dtype, value.shape, step, value.varies)
    fields: dict[str, Any] = {"rule": ROUND, "place": step.place, "order": step.order + 2**-10}
    value.step = Step("narrow", same, (bare,), results=(value,), roundings=step.roundings, **fields)
    divides = step.name == "narrow" and step.place.whole == "mean"
    step.roundings = max(step.rule.before_last, _ONCE * (early or divides))
    step.results, step.last, step.early = (bare,), True, early
    return bare
