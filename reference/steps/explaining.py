"""Trying simple changes of a formula, one step at a time, until one gives a kernel's answer."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from opconform.reference.model.call import Call
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, NUMPY, Array
from opconform.reference.steps.causes import Change, StepCause
from opconform.reference.steps.declaration import formula_of
from opconform.reference.steps.errors import format_of
from opconform.reference.steps.estimating import Estimate, answer_of
from opconform.reference.steps.rules import PRODUCTS
from opconform.reference.steps.running import isolated, name_of
from opconform.reference.steps.tape import CARRIERS, HALVES, Schedule, Step

# In place of a step: its result, from its operands.
Variant = Callable[[list[Any]], Any]
Candidate = tuple[Change, Step, str, Mapping[Step, Variant]]

_MOST_RUNS, _MOST_WORK = 200, 3e7
_DISTINCT = 6
_MAY_STAY_WRONG = 0.05  # of the wrong elements
_TO_FIT = 8  # elements: a constant can be fitted to fewer by chance
_BLOCKS = (1, 16, 32, 64, 128, 256)


class _Spent(Exception):
    """The search has had its share of time."""


def explain(call: Call, output: str, answer: Array) -> StepCause | None:
    estimate = Estimate(formula_of(call.declaration), call, Dialect(call.dialect))
    value = estimate.program.outputs[output]
    if name_of(value.dtype) not in FLOATS or (answer.shape, answer.dtype) != (
        value.shape,
        NUMPY[name_of(value.dtype)],
    ):
        return None
    with isolated(threads=estimate.large):
        search = _Search(estimate, output, answer)
        try:
            for kind, step, detail, variants in (
                search.candidates() if search.wrong and search.is_telling else ()
            ):
                if search.misses(search.run(variants)).sum() <= search.wrong * _MAY_STAY_WRONG:
                    return StepCause(kind, step.title, step.place.line, detail)
        except _Spent:
            return None
    return None


def _through(x: Any, dtype: torch.dtype) -> Any:
    return x.to(dtype).double() if x.is_floating_point() else x


def _tf32(x: Any, nearest: bool) -> Any:
    return ((x.float().view(torch.int32) + 0x1000 * nearest) & ~0x1FFF).view(torch.float32).double()


class _Search:
    def __init__(self, estimate: Estimate, output: str, answer: Array) -> None:
        sampler, self.value = estimate.first.copy(), estimate.program.outputs[output]
        sampler.run_until(8 if estimate.large else 16)
        self.chain, self.schedule = sampler.chain, Schedule([self.value])
        self.given = self.chain.given(torch.float64)
        self.answer = answer_of(answer, name_of(self.value.dtype)).double()
        self.radius = estimate.radius(sampler, estimate.edges, output)
        self.exact = self.chain.exact[output]
        wrong = self.answer[self.misses(self.exact)]
        self.wrong, self.overflows = len(wrong), not wrong.isfinite().all()
        # Many changes give a few equal values, as on a constant row.
        self.is_telling = len(wrong.unique()) >= min(_DISTINCT, self.answer.numel())
        work = sum([one.size for step in self.schedule.steps for one in step.results])
        self.runs_left = max(min(_MOST_RUNS, _MOST_WORK / max(work, 1)), 8)
        halves = [one.dtype for one in estimate.program.inputs.values() if one.dtype in HALVES]
        self.halves = halves[:1] or list(HALVES)

    def misses(self, found: Any) -> Any:
        """Which elements would be wrong if the formula gave these values."""
        form = format_of(self.value.dtype)
        slack = self.radius + form.unit * (found.abs() + form.normal)
        same = (found.to(self.value.dtype) == self.answer) | (found.isnan() & self.answer.isnan())
        return ~(((found - self.answer).abs() <= slack) & found.isfinite() | same) & self.radius.isfinite()

    def run(self, variants: Mapping[Step, Variant]) -> Any:
        self.runs_left -= 1
        if self.runs_left < 0:
            raise _Spent

        def perform(step: Step, operands: list[Any]) -> list[Any]:
            return [variants[step](operands)] if step in variants else self.chain.apply(step, operands)

        return self.schedule.run(dict(self.given), perform)[self.value]

    def candidates(self) -> Iterator[Candidate]:
        """Those that fit no number come first, since they cannot match by chance."""
        steps = [
            step
            for step in reversed(self.schedule.steps)
            if len(step.results) == 1 and step.results[0].dtype.is_floating_point and step.results[0].varies
        ]
        steps = [step for step in steps if step.name not in CARRIERS]
        for step in steps:
            yield from _other_forms(step)
        for step in () if self.overflows else steps:
            yield from _omissions(step)
        yield from self._roundings([step for step in steps if step.rule.kind not in ("moves", "ranks")])
        if self.wrong >= _TO_FIT and steps:
            yield from self._constants(steps)
        for step, dtype in itertools.product(steps, self.halves):
            for block, lanes in _splits(step):
                yield (
                    "accumulated",
                    step,
                    name_of(dtype),
                    {step: functools.partial(_accumulated, step, dtype, block, lanes)},
                )

    def _roundings(self, steps: list[Step]) -> Iterator[Candidate]:
        def rounding(step: Step, dtype: torch.dtype) -> Variant:
            return lambda operands: _through(step.apply(operands, torch.float64)[0], dtype)

        def cutting(step: Step, cut: Callable[[Any], Any]) -> Variant:
            return lambda operands: step.apply(map(cut, operands), torch.float64)[0]

        wide = [step for step in steps if step.results[0].dtype not in HALVES][::-1]
        if products := [step for step in wide if step.name in PRODUCTS]:
            cuts = [("TF32", functools.partial(_tf32, nearest=nearest)) for nearest in (False, True)]
            cuts += [(name_of(dtype), functools.partial(_through, dtype=dtype)) for dtype in self.halves]
            for name, cut in cuts:
                yield "rounded", products[0], name, {step: cutting(step, cut) for step in products}
        for dtype in self.halves:
            for step in wide:
                yield "rounded", step, name_of(dtype), {step: rounding(step, dtype)}
            # A mean is one op, whose sum is not rounded.
            written = [step for step in wide if not (step.name == "sum" and step.place.whole)]
            for some in (written, wide) if written else ():
                yield "narrowed", some[0], name_of(dtype), {step: rounding(step, dtype) for step in some}

    def _constants(self, steps: list[Step]) -> Iterator[Candidate]:
        def changing(step: Step, old: float, new: float) -> Mapping[Step, Variant]:
            return {
                step: lambda operands: step.apply(
                    operands, torch.float64, lambda one: new if one == old else one
                )[0]
            }

        for step in [step for step in steps if step.rule.elementwise and step.name != "pow"]:
            for old in {one for one in step.args if type(one) in (int, float) and one and math.isfinite(one)}:
                if (new := self._fitted(functools.partial(changing, step, old), old)) is not None:
                    yield "constant", step, f"{new:.4g} for {old:.4g}", changing(step, old, new)
        last = steps[0]

        def scaling(factor: float) -> Mapping[Step, Variant]:
            return {last: lambda operands: last.apply(operands, torch.float64)[0] * factor}

        if (factor := self._fitted(scaling, 1)) is not None:
            yield "scaled", last, f"{factor:.4g}", scaling(factor)

    def _fitted(self, variants: Callable[[float], Mapping[Step, Variant]], start: float) -> float | None:
        """The number that best gives the answer, by the secant method on least squares."""
        weights = (1 / (self.radius + format_of(self.value.dtype).unit * self.exact.abs())).nan_to_num(0, 0)
        before, found_before, number = start, self.exact, start * 1.01
        for attempt in range(6):
            found = self.run(variants(number))
            slope = ((found - found_before) * weights / (number - before)).nan_to_num(0, 0, 0)
            residue = ((self.answer - found) * weights).nan_to_num(0, 0, 0)
            shift = float((slope * residue).sum() / slope.square().sum())
            # Give up at once where the answer does not lie in this direction at all.
            if not math.isfinite(shift) or (
                not attempt and (residue - shift * slope).norm() > 0.8 * residue.norm()
            ):
                return None
            before, found_before = number, found
            number = (
                number + shift
                if (number + shift) * start > 0 or attempt > 1 or abs(shift) > abs(start)
                else number / 10
            )
            if abs(shift) < 1e-6 * abs(number):
                break
        return number


def _other_forms(step: Step) -> Iterator[Candidate]:
    if step.name in ("gelu", "gelu_backward"):
        other = "tanh" if step.argument("approximate") == "none" else "none"
        yield (
            "approximated",
            step,
            other.replace("none", "erf"),
            {step: lambda given: step.op(*given, approximate=other)},
        )
    if step.name == "gelu":
        yield "approximated", step, "sigmoid", {step: lambda given: given[0] * (1.702 * given[0]).sigmoid()}
    if step.name == "erf":
        yield (
            "approximated",
            step,
            "tanh",
            {step: lambda given: (1.1283791671 * given[0] * (1 + 0.08943 * given[0] ** 2)).tanh()},
        )
    added = step.operands[0].step if step.name in ("sqrt", "rsqrt") else None
    if added and added.name == "add" and len(added.operands) == 1:
        eps, power = added.args[1], 1 if step.name == "sqrt" else -1
        variants: dict[Step, Variant] = {
            added: lambda given: given[0],
            step: lambda given: (given[0].sqrt() + eps) ** power,
        }
        yield "moved", step, f"{eps:g}", variants


def _omissions(step: Step) -> Iterator[Candidate]:
    result = step.results[0]
    for at, one in enumerate(step.operands):
        if one.shape == result.shape and one.dtype.is_floating_point and one.varies:
            yield "omitted", step, "", {step: functools.partial(lambda at, operands: operands[at], at)}


def _splits(step: Step) -> list[tuple[int, bool]]:
    """The lengths of the blocks that a kernel may add up, and whether each lane has its own total."""
    if step.name not in ("sum", "mm", "bmm") or not step.rule.terms:
        return []
    terms, size = step.rule.terms(step), step.results[0].size
    blocks = [block for block in _BLOCKS if block < terms and terms / block * size < 1 << 22]
    return [(block, False) for block in blocks] + [
        (block, True) for block in (32, 64, 128, 256, 512, 1024) if step.name == "sum" and block < terms
    ]


def _accumulated(step: Step, dtype: torch.dtype, block: int, lanes: bool, operands: list[Any]) -> Any:
    def blocks(x: Any) -> Any:
        return torch.nn.functional.pad(x, (0, -x.shape[-1] % block)).unflatten(-1, (-1, block))

    if step.name == "sum":
        axes = [axis % operands[0].ndim for axis in step.argument("dim") or range(operands[0].ndim)]
        terms = blocks(operands[0].movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))
        terms = terms.mT if lanes else terms.sum(-1)
    else:
        terms = torch.einsum("...ibk,...jbk->...ijb", blocks(operands[0]), blocks(operands[1].mT))
    with np.errstate(all="ignore"):
        totals = terms.numpy().astype(NUMPY[name_of(dtype)]).cumsum(-1)[..., -1].astype(np.float64)
    return torch.as_tensor(totals.sum(-1) if lanes else totals).reshape(step.results[0].shape)
