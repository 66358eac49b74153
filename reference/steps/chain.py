"""One call of a formula: its exact values in float64, and runs with each step's error injected."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from opconform.reference.steps import choices
from opconform.reference.steps.errors import Error, Overflow, Setting, bound
from opconform.reference.steps.noise import Noise, signs_for
from opconform.reference.steps.planning import Program
from opconform.reference.steps.tape import HALVES, Schedule, Step, Value, same

Perform = Callable[[Step, list[Any]], list[Any]]

_MAKE_WHOLE = frozenset({"floor", "ceil", "round", "trunc", "sign", "float"})
_KEEP_WHOLE = frozenset({"add", "sub", "rsub", "mul", "narrow"})
_FILLS = frozenset({"full", "full_like", "new_full", "scalar_tensor", "fill"})


def widened(x: Any, work: torch.dtype) -> Any:
    return x.to(work) if x.is_floating_point() else x.to(work.to_complex()) if x.is_complex() else x


@functools.lru_cache(4096)
def _nearest(dtype: torch.dtype, number: float) -> float:
    """A constant as a step in this dtype may hold it."""
    found = float(torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype))
    return found if found and math.isfinite(found) and found != number else number


class Chain:
    def __init__(
        self, program: Program, tensors: Mapping[str, Any], setting: Setting, followed: Mapping[Step, Any]
    ) -> None:
        """`followed` has the indices that some rankings are to give, whatever their operands."""
        self.program, self.tensors, self.setting, self.followed = program, tensors, setting, followed
        self.errors: dict[Value, Error] = {}
        self.overflows: dict[Value, Overflow] = {}
        self.terms: dict[Value, float] = {}  # the mean size of each sum's terms
        self.noisy: set[Value] = set()  # the values that differ from run to run
        self.constants: dict[Step, Callable[[float], float]] = {}  # the steps that may round a constant first
        self.undefined_casts: set[Step] = set()
        self.has_mask = False  # an exponential was taken of minus infinity
        self.ranks_nan = False  # a NaN was among the elements of a maximum, which may drop it or pass it on
        self._whole: set[Value] = set()  # the floats that hold whole numbers in every run
        self._allowances: dict[Value, Any] = {}
        self._wanted = {step.allowance for step in program.exact.steps if step.allowance}
        held = program.exact.run(self.given(torch.float64), self._bounding)
        self.exact = {name: held[value] for name, value in program.outputs.items()}
        self.misread = self.misreads(held)

    def given(self, work: torch.dtype, tensors: Mapping[str, Any] | None = None) -> dict[Value, Any]:
        return {
            value: widened((tensors or self.tensors)[name], work)
            for name, value in self.program.inputs.items()
        }

    def misreads(self, held: Mapping[Value, Any]) -> bool:
        """Whether the formula's Python code would have gone another way on these values."""
        return any(
            not value.is_float and not torch.equal(held[value], seen) for value, seen in self.program.readings
        )

    def apply(
        self, step: Step, operands: list[Any], work: torch.dtype = torch.float64, number: Any = None
    ) -> list[Any]:
        if step in self.followed:
            return choices.followed(step, operands[0], self.followed[step])
        if step.rule.kind != "unknown":
            return step.apply(operands, work, number)
        try:
            found = step.apply(operands, work, number)
        except (RuntimeError, TypeError):  # it may have no form in float64, as a custom op need not
            found = step.apply(
                [one.to(value.dtype) for one, value in zip(operands, step.operands, strict=True)], work
            )
        return [widened(one, work) for one in found]

    def evaluate(
        self, perform: Perform | None = None, tensors: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The outputs in float64 with no error injected, but with other inputs or other steps."""
        held = self.program.noisy.run(self.given(torch.float64, tensors), perform or self.apply)
        return {name: held[value] for name, value in self.program.outputs.items()}

    def values(self, wanted: list[Value]) -> dict[Value, Any]:
        """Exact intermediates. They are computed again, since a call that passes at once needs none."""
        held = Schedule(wanted).run(self.given(torch.float64), self.apply)
        return {value: widened(held[value], self.setting.work) for value in wanted}

    @functools.cached_property
    def inputs(self) -> dict[Value, Any]:
        """As the noisy runs take them."""
        return self.given(self.setting.work)

    @functools.cached_property
    def signs(self) -> Any:
        sizes = [one.size for step in self.program.noisy.steps for one in (*step.operands, *step.results)]
        return signs_for(max(sizes, default=1), self.setting.work)

    def perturbed(self, step: Step, operands: list[Any], noise: Noise, number: Any = None) -> list[Any]:
        """The results of a step, with its error."""
        if not number and step in self.constants and noise.coin():
            number = self.constants[step]
        results = self.apply(step, operands, self.setting.work, number)
        for at, value in enumerate(step.results):
            if error := self.errors.get(value):
                fresh = step.op is not same and step.rule.kind != "unknown"
                results[at] = noise.added(results[at], error, fresh, truncates=bool(step.cut))
        if step in self.undefined_casts:
            limits = torch.iinfo(results[0].dtype)
            results[0] = results[0].masked_fill(
                _beyond(operands[0], limits), limits.min if noise.coin() else limits.max
            )
        return results

    def _bounding(self, step: Step, operands: list[Any]) -> list[Any]:
        results = self.apply(step, operands)
        noisy = not self.noisy.isdisjoint(step.operands)
        if step.results[0] in self._wanted:
            self._allowances[step.results[0]] = results[0]
        elif (
            step.name in ("exp", "exp2")
            and not self.has_mask
            and results[0].numel()
            and not results[0].is_complex()
        ):
            self.has_mask = not float(operands[0].min()) > -math.inf and bool(operands[0].isneginf().any())
        elif step.rule.kind == "ranks":
            self.ranks_nan |= bool(operands[0].isnan().any())
        elif _truncates(step) and _beyond(operands[0], torch.iinfo(results[0].dtype)).any():
            self.undefined_casts.add(step)
            noisy = True
        noisy |= self._note_constants(step)
        if whole := self._is_whole(step, operands):
            self._whole.update(step.results)
        allowance = self._allowances.pop(step.allowance) if step.allowance else None
        for value, y in zip(step.results, results, strict=True):
            if step.rule.kind in ("moves", "ranks") or not value.is_float:
                continue
            # Grids, counts and quantised values are often exact, and what is decided from them is not open.
            is_plain = whole or (not noisy and (step.name == "float" or not value.varies))
            if is_plain and torch.equal(y, y.to(value.dtype).to(y.dtype)):
                continue
            self._whole.discard(value)
            error, overflow, self.terms[value] = bound(step, value, operands, y, allowance, self.setting)
            if error:
                self.errors[value] = error
                self.noisy.add(value)
            if overflow:
                self.overflows[value] = overflow
        if noisy:
            self.noisy.update(step.results)
        return results

    def _is_whole(self, step: Step, operands: list[Any]) -> bool:
        if step.name in _MAKE_WHOLE:
            return not step.argument("decimals") and not step.operands[0].dtype.is_complex
        if self._whole.isdisjoint(step.operands) or not (
            step.rule.kind == "moves" or step.name in _KEEP_WHOLE
        ):
            return False
        return all(type(one) is not float or one.is_integer() for one in step.args) and all(
            value in self._whole
            or not value.is_float
            or (value not in self.noisy and not (one.real % 1).any())
            for value, one in zip(step.operands, operands, strict=True)
        )

    def _note_constants(self, step: Step) -> bool:
        """Returns whether rounding a constant adds an error that counts beside the step's own."""
        if not (step.rule.elementwise or step.name in _FILLS) or step.op is same:
            return False
        dtypes = [one.dtype for one in (*step.results, *step.operands) if one.dtype.is_floating_point]
        if not dtypes or dtypes[0].itemsize == 1 or (dtypes[0] not in HALVES and step.rule.kind != "moves"):
            return False
        nearest = functools.partial(_nearest, dtypes[0])
        if all(type(one) not in (int, float) or nearest(one) == one for one in step.args):
            return False
        self.constants[step] = nearest
        return dtypes[0] in HALVES


def _truncates(step: Step) -> bool:
    return (
        step.name == "truncate"
        and step.results[0].dtype != torch.bool
        and not step.operands[0].dtype.is_complex
    )


def _beyond(x: Any, limits: Any) -> Any:
    """Where a cast to an integer is undefined."""
    return ~((x > limits.min - 1.0) & (x < limits.max + 1.0))
