"""What a formula does at one set of shapes. It is kept for later calls, unless it depends on values."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from opconform.reference.model.call import Call, Tensor, TensorType, UndefinedCall
from opconform.reference.model.dtypes import FLOATS, INEXACT, convert
from opconform.reference.steps.declaration import Formula, Outline
from opconform.reference.steps.planning import Program, planned
from opconform.reference.steps.problems import FormulaError
from opconform.reference.steps.recording import Recorder
from opconform.reference.steps.running import Runner, TooCostly, isolated, name_of, to_torch
from opconform.reference.steps.sketching import WORK_OF_A_PROBE

_Found = TypeVar("_Found")

_BACKWARD = 3  # times the work of the forward pass, with it
_MOST_COST = 256  # beyond this, only a lower bound of the cost is worth the time
_MOST_WORK = 2.0**36


class Survey(NamedTuple):
    outputs: tuple[TensorType, ...]
    work: float


class _Cache(OrderedDict[Hashable, Any]):
    """Forgets what was used longest ago."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def find(self, key: Hashable, attempt: Callable[[bool], tuple[_Found, bool]]) -> _Found:
        """`attempt(dry)` also says whether the formula read any values. Then it is run on the real ones."""
        if key not in self:
            found, has_read = attempt(True)
            self[key] = None if has_read else found
            if len(self) > self.size:
                self.popitem(last=False)
        self.move_to_end(key)
        found = self[key] or attempt(False)[0]
        if isinstance(found, FormulaError):
            raise FormulaError(found.problem, found.detail, found.line)
        return found


_SURVEYS, _PROGRAMS = _Cache(4096), _Cache(64)


def _key(formula: Formula, call: Call) -> Hashable:
    return (
        formula,
        tuple([(name, one.dtype, one.shape) for name, one in call.inputs.items()]),
        repr(formula.args(call)),
    )


def _types(outputs: list[Any]) -> tuple[TensorType, ...]:
    return tuple([TensorType(name_of(one.dtype), tuple(one.shape)) for one in outputs])


def _is_placeholder(tensor: Tensor) -> bool:
    return not any(tensor.values.strides)


def _plausible(call: Call) -> Mapping[str, Tensor]:
    """The inputs, with values that the formula takes in place of placeholders for indices and structures."""
    inputs = dict(call.inputs)
    for name, tensor in call.inputs.items():
        declared = call.declaration.signature.input(name)
        if tensor.ndim and _is_placeholder(tensor) and tensor.layout != "broadcast":
            if declared.make:
                made = np.asarray(declared.make(call.sizes, np.random.default_rng(0)))
                inputs[name] = (
                    replace(tensor, values=convert(made, tensor.dtype))
                    if made.shape == tensor.shape
                    else tensor
                )
            elif declared.below:
                inputs[name] = replace(tensor, values=np.zeros(tensor.shape, tensor.values.dtype))
    return inputs


def survey(formula: Formula, call: Call, most_work: float = _MOST_WORK) -> Survey:
    """One forward run. Raises FormulaError, or TooCostly."""

    def attempt(dry: bool) -> tuple[Survey | FormulaError, bool]:
        # A table that the formula keeps for later calls is all zeros after a dry run.
        runner, function = Runner(dry, most_work), replace(formula.function, instance=int(dry))
        with isolated():
            tensors = {name: runner.given(tensor) for name, tensor in _plausible(call).items()}
            try:
                with runner.watching():
                    return Survey(
                        _types(runner.call(function, tensors, formula.args(call))), runner.work
                    ), runner.has_read
            except FormulaError as error:
                # An index out of range, say, is a matter of values though Python read none.
                indexed = any(tensor.dtype not in INEXACT for tensor in call.inputs.values())
                return error, runner.has_read or runner.has_sketched_integers or indexed

    found = _SURVEYS.find(_key(formula, call), attempt)
    assert isinstance(found, Survey)
    return found


def infer(formula: Formula, call: Call) -> TensorType:
    signature = call.declaration.signature
    signature.measure(call.shapes, call.args)
    try:
        outputs = survey(formula, call).outputs
    except (TooCostly, MemoryError):
        raise UndefinedCall("the formula needs too much time or memory at these sizes") from None
    if len(outputs) != len(signature.outputs):
        raise FormulaError(
            "returns", f"returns {len(outputs)} tensors here, and {len(signature.outputs)} elsewhere"
        )
    return outputs[0]


def cost(formula: Formula, call: Call) -> float | None:
    scale = (_BACKWARD if call.grad else 1) / WORK_OF_A_PROBE
    try:
        return survey(formula, call, _MOST_COST / scale).work * scale
    except TooCostly as stop:
        return float(stop.args[0]) * scale
    except FormulaError:
        return None


def program_of(formula: Formula, call: Call, tf32: bool = False) -> Program:
    """For a completed call, with its upstreams fitted."""
    leaves = formula.differentiated(call) if call.grad else ()
    assert call.result
    stored = getattr(torch, call.result.dtype)

    def attempt(dry: bool) -> tuple[Program | FormulaError, bool]:
        recorder = Recorder(dry)
        try:
            with torch.enable_grad():
                _record(recorder, formula, call, leaves, stored)
        except FormulaError as error:
            return error, True
        return planned(recorder.tape, tf32), recorder.has_read

    found = _PROGRAMS.find((_key(formula, call), leaves, stored, tf32), attempt)
    assert isinstance(found, Program)
    return found


def upstreams_of(call: Call) -> dict[str, Tensor]:
    """By their names on a tape."""
    named = [("upstream", call.grad)] if call.grad else []
    return {f"{name}.": one for name, one in named} | {
        f"upstream.{name}": one for name, one in call.later_grads.items()
    }


def _record(
    recorder: Recorder, formula: Formula, call: Call, leaves: tuple[str, ...], stored: torch.dtype
) -> None:
    given = {
        name: recorder.declare(name, recorder.given(one))
        for name, one in {**call.inputs, **upstreams_of(call)}.items()
    }
    with recorder.watching():
        # Autograd lets a formula write a copy of a leaf, but not the leaf.
        tensors = {
            name: given[name].requires_grad_().clone() if name in leaves else given[name]
            for name in call.inputs
        }
        first, *later = recorder.call(formula.function, tensors, formula.args(call))
        outputs = dict(zip(call.declaration.outputs, [first.to(stored), *later], strict=True))
        recorder.tape.outputs = {name: recorder.value_of(one) for name, one in outputs.items()}
        floats = [one for one in outputs.values() if name_of(one.dtype) in FLOATS]
        found = recorder.gradients(
            floats, [given[name] for name in upstreams_of(call)], [given[name] for name in leaves]
        )
        for name, one in zip(leaves, found, strict=True):
            recorder.tape.outputs[f"grad.{name}"] = recorder.value_of(
                torch.zeros_like(given[name]) if one is None else one
            )


def outline(function: Callable[..., Any], inputs: Mapping[str, Tensor], args: Mapping[str, Any]) -> Outline:
    with isolated(), torch.enable_grad():
        recorder = Recorder(dry=False)
        leaves = {name: recorder.declare(name, recorder.given(one)) for name, one in inputs.items()}
        with recorder.watching():
            tensors = {
                name: one.requires_grad_(name_of(one.dtype) in FLOATS).clone() for name, one in leaves.items()
            }
            before = {name: recorder.value_of(one) for name, one in tensors.items()}
            outputs = recorder.call(function, tensors, args)
            writes = tuple(
                [name for name, one in tensors.items() if recorder.value_of(one) is not before[name]]
            )
        _check_repeatable(function, inputs, args)
    reached, pending = set(), [one.grad_fn for one in outputs]
    while pending:
        if (node := pending.pop()) and node not in reached:
            reached.add(node)
            pending += [before for before, _ in node.next_functions]
    variables = {id(node.variable) for node in reached if hasattr(node, "variable")}
    return Outline(
        _types(outputs), writes, tuple([name for name, one in leaves.items() if id(one) in variables])
    )


def _check_repeatable(
    function: Callable[..., Any], inputs: Mapping[str, Tensor], args: Mapping[str, Any]
) -> None:
    """NumPy's and Python's random numbers are not dispatched, and nor is a counter."""
    answers = []
    for runner in Runner(dry=False), Runner(dry=False):
        with torch.no_grad(), runner.watching():
            answers.append(
                runner.call(function, {name: to_torch(one).clone() for name, one in inputs.items()}, args)
            )
    for first, second in zip(*answers, strict=False):
        if first.shape != second.shape or not ((first == second) | (first != first)).all():
            raise FormulaError("random", "gives another answer each time, as if it drew random numbers")
