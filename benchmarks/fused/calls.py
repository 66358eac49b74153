"""Inputs for a problem, and what its formula and kernels answer. opconform's judge has no part in this."""

import itertools
import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opconform.simulator import Race, simulate

from .records import Problem


@dataclass(frozen=True)
class Call:
    problem: Problem
    inputs: dict[str, torch.Tensor]
    args: dict[str, Any]
    grad: bool
    strided_upstream: bool = False


def argument_sets(problem):
    return [dict(zip(problem.args, one, strict=True)) for one in itertools.product(*problem.args.values())]


def odd_sizes(problem):
    """The usual sizes, with the large ones moved off the powers of two where the declaration allows it."""
    moved = {name: size * 3 // 4 + 1 if size >= 16 else size for name, size in problem.usual.items()}
    allowed = {name: size for name, size in moved.items() if size in problem.sizes.get(name, [size])}
    return {**problem.usual, **allowed}


def draw(problem, dtype, sizes, args, seed=0, values=torch.randn, changes=None):
    """`values` fills the inputs with no declared range. `changes` are functions of an input's values."""
    torch.manual_seed(seed)
    inputs = {}
    for name in problem.inputs:
        declared = problem.input(name)
        shape = [
            math.prod(int(factor) if factor.isdigit() else sizes[factor] for factor in dim.split("*"))
            for dim in declared.dims.split()
        ]
        stored = getattr(torch, declared.dtype or dtype)
        if declared.below:
            tensor = torch.randint(sizes[declared.below], shape)
            for special in declared.also or ():
                tensor[torch.rand(shape) < 0.15] = special
        elif declared.values == "mask":
            tensor = torch.rand(shape) < 0.7
        elif declared.values == "probabilities":
            tensor = values(shape).softmax(-1)
        elif declared.values and stored.is_floating_point:
            tensor = torch.empty(shape).uniform_(*declared.values)
        elif declared.values:
            tensor = torch.randint(declared.values[0], declared.values[1] + 1, shape)
        elif name in problem.weights:  # as torch.nn initialises them
            tensor = torch.empty(shape).uniform_(-1, 1) / math.sqrt(math.prod(shape[1:]))
        else:
            tensor = values(shape)
        inputs[name] = (changes[name](tensor) if changes and name in changes else tensor).to(stored)
    return Call(problem, inputs, args, bool(problem.grad))


def transposed(tensor):
    """The same values, with the strides in the opposite order."""
    order = list(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


def answer(function, call, upstreams=None):
    """The outputs, then the gradients; and the upstreams, which are drawn unless they are given."""
    wanted = call.problem.grad if call.grad else ()
    if wanted is True:
        wanted = [name for name, one in call.inputs.items() if one.is_floating_point()]
    inputs = {name: one.detach().requires_grad_(name in wanted) for name, one in call.inputs.items()}
    outputs = function(**inputs, **call.args)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    if not wanted:
        return outputs, []
    upstreams = upstreams or [torch.randn(one.shape).to(one.dtype) for one in outputs]
    given = [one.to(output.dtype) for one, output in zip(upstreams, outputs, strict=True)]
    given = list(map(transposed, given)) if call.strided_upstream else given
    gradients = torch.autograd.grad(outputs, [inputs[name] for name in wanted], given)
    return [one.detach() for one in (*outputs, *gradients)], upstreams


def kernel_answer(kernel, call, upstreams):
    # A faulty kernel's race must show in its values, as it would on a GPU.
    with simulate(allow=[Race] if kernel.faulty else []) if call.problem.triton else nullcontext():
        return answer(kernel.function, call, upstreams)[0]


class _StayInFloat64(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return (torch.Tensor.double if function is torch.Tensor.float else function)(*args, **kwargs or {})


def in_float64(call):
    wide = {name: one.double() if one.is_floating_point() else one for name, one in call.inputs.items()}
    return replace(call, inputs=wide)


def exact_answer(call, upstreams):
    with _StayInFloat64():
        return answer(call.problem.formula, in_float64(call), upstreams)[0]


def error(got, exact):
    """The largest absolute error. It is infinite for a NaN."""
    return (got.double() - exact.double()).abs().nan_to_num(math.inf, math.inf).max().item()
