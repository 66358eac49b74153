"""A formula's intervals, from float64 runs with each step's rounding error injected."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from opconform.reference.bounds.intervals import Enclosure, around, rounded
from opconform.reference.expectation import Expectation
from opconform.reference.model.call import Call, Tensor, TensorType, UndefinedCall, gather_lists
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, FORMATS, convert
from opconform.reference.steps.declaration import Formula, Outline
from opconform.reference.steps.portable import is_users
from opconform.reference.steps.problems import FormulaError, Line


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _torch(tensor: Tensor, wide: bool = False) -> Any:
    if tensor.dtype not in FLOATS:
        return torch.tensor(tensor.values)
    return torch.tensor(tensor.values.astype(np.float64)).to(
        getattr(torch, "float64" if wide else tensor.dtype)
    )


class _Injecting(TorchDispatchMode):
    def __init__(self, size: float = 0, seed: int = 0) -> None:
        super().__init__()
        self.size, self.random = size, np.random.default_rng(seed)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in str(op):
            raise FormulaError("random", f"draws random numbers with {op}")
        if not self.size:
            return op(*args, **keywords or {})

        def widen(one: Any) -> Any:
            return torch.float64 if isinstance(one, torch.dtype) and one.is_floating_point else one

        found = op(*args, **tree_map(widen, keywords or {}))
        if op.is_view or not isinstance(found, torch.Tensor) or not found.is_floating_point():
            return found
        return found.mul_(torch.tensor(1 + self.size * self.random.choice([-1, 1], tuple(found.shape))))


def _run(function: Callable[..., Any], tensors: Mapping[str, Any], args: Mapping[str, Any]) -> list[Any]:
    try:
        return list(tree_leaves(function(**gather_lists(tensors), **args)))
    except Exception as error:
        frames = [one for one in traceback.extract_tb(error.__traceback__) if is_users(one.filename)]
        line = Line(frames[-1].filename, frames[-1].lineno or 0) if frames else None
        if isinstance(error, FormulaError):
            raise FormulaError(error.problem, error.detail, line) from error
        raise FormulaError("raises", f"raises {type(error).__name__}: {error}", line) from error


def outline(function: Callable[..., Any], inputs: Mapping[str, Tensor], args: Mapping[str, Any]) -> Outline:
    tensors = {name: _torch(tensor) for name, tensor in inputs.items()}
    with _Injecting():
        outputs = _run(function, tensors, args)
    return Outline(
        tuple([TensorType(_dtype(one), tuple(one.shape)) for one in outputs]),
        tuple([name for name, tensor in tensors.items() if tensor._version]),
        tuple([name for name, tensor in inputs.items() if tensor.dtype in FLOATS]),
    )


def infer(formula: Formula, call: Call) -> TensorType:
    call.declaration.signature.measure(call.shapes, call.args)
    return outline(formula.function, call.inputs, call.args).outputs[0]


def cost(formula: Formula, call: Call) -> float | None:
    return sum([tensor.size for tensor in call.inputs.values()]) / 2**17


def estimate(formula: Formula, call: Call, dialect: Dialect, returns: str | None) -> Expectation:
    first, *later = outline(formula.function, call.inputs, call.args).outputs
    first = TensorType(returns or first.dtype, first.shape)
    types = dict(zip(call.declaration.outputs, [first, *later], strict=True))
    upstreams, leaves = {}, formula.differentiated(call) if call.grad else ()
    if call.grad:
        for at, (name, one) in enumerate([pair for pair in types.items() if pair[1].dtype in FLOATS]):
            values = np.resize(np.roll(call.grad.values, at), one.shape)
            upstreams[name] = Tensor(convert(values, one.dtype), one.dtype, one.shape)
        if not (upstreams and leaves):
            raise UndefinedCall("only floats have gradients")
        (_, grad), *others = upstreams.items()
        call = replace(call, grad=replace(grad, layout=call.grad.layout), later_grads=dict(others))

    def run(size: float, seed: int) -> dict[str, Any]:
        tensors = {
            name: _torch(one, True).requires_grad_(name in leaves) for name, one in call.inputs.items()
        }
        with _Injecting(size, seed), torch.enable_grad():
            copies = {name: tensor.clone() for name, tensor in tensors.items()}
            found = dict(zip(types, _run(formula.function, copies, call.args), strict=True))
            live = [name for name in upstreams if found[name].requires_grad]
            if live:
                grads = torch.autograd.grad(
                    [found[name] for name in live],
                    [tensors[name] for name in leaves],
                    [_torch(upstreams[name], True) for name in live],
                    materialize_grads=True,
                )
                found |= {f"grad.{name}": one for name, one in zip(leaves, grads, strict=True)}
        return {name: one.detach().numpy() for name, one in found.items()}

    exact = run(1e-300, 0)
    runs = [run(3 * FORMATS.get(call.x.dtype, FORMATS["float32"]).unit, seed) for seed in range(16)]
    outputs = {}
    for name, values in exact.items():
        dtype = types[name].dtype if name in types else call.inputs[name.removeprefix("grad.")].dtype
        if dtype in FLOATS:
            radius = 2 * np.max([np.abs(one[name] - values) for one in runs], axis=0)
            outputs[name] = rounded(around(values, radius), dtype)
        else:
            outputs[name] = rounded(Enclosure(values), dtype)
    return Expectation(replace(call, result=first), outputs)
