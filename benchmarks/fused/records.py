"""A formula with its declaration, the kernels that claim to compute it, and the witnesses of their faults.

The kernels of a formula share one body, which branches on the name of the variant. The body stands for
the device code: it gets the variant, the storage dtype, and the inputs as loaded into float32 registers.
Where the formula has gradients, it returns its outputs and its backward pass.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch

import opconform

F32, F16, BF16 = "float32", "float16", "bfloat16"


@dataclass(frozen=True)
class Input:
    """The arguments of `opconform.Input`."""

    dims: str
    dtype: str | None = None
    values: tuple[float, float] | str | None = None
    below: str | None = None
    also: Sequence[int] | None = None


@dataclass(frozen=True)
class Variant:
    name: str
    kind: str = ""  # of fault; a correct kernel has none
    dtype: str = F32  # of the witness
    # How the witness differs from the usual call: a dimension's size, an argument's value, or a function
    # of an input's usual values.
    witness: Mapping[str, Any] = field(default_factory=dict)
    misread: str = ""  # the input, or "grad", that is read as if it were contiguous


def correct(name):
    return Variant(name)


def fault(name, kind, dtype=F32, /, **witness):
    return Variant(name, kind, dtype, witness)


def strides_ignored(name):
    return Variant(f"strides-of-{name}", "strides", misread=name)


@dataclass(frozen=True)
class Problem:
    formula: Callable[..., Any]
    body: Callable[..., Any]
    inputs: Mapping[str, str | Input]
    usual: Mapping[str, int]  # the sizes that an author's own test would have
    variants: Sequence[Variant]  # the first is correct, and the twin of the faulty ones
    dtypes: Sequence[str] = (F32, F16, BF16)
    grad: bool | Sequence[str] = False
    args: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    weights: Sequence[str] = ()  # inputs that an author's test would scale by their fan-in
    triton: bool = False  # the body launches Triton kernels, and gets the inputs in their own dtypes
    jumps: bool = False  # one rounding can move an output by a whole step, as in quantisation

    @property
    def name(self):
        return self.formula.__name__

    def input(self, name):
        declared = self.inputs[name]
        return Input(declared) if isinstance(declared, str) else declared

    def kernels(self):
        return [Kernel(self, variant, _function(self, variant)) for variant in self.variants]


def problem(formula, inputs, usual, variants, **more):
    """Turns the body of some kernels into their `Problem`."""
    return lambda body: Problem(formula, body, inputs, usual, variants, **more)


@dataclass(frozen=True)
class Kernel:
    problem: Problem
    variant: Variant
    function: Callable[..., Any]  # has the formula's signature

    @property
    def faulty(self):
        return bool(self.variant.kind)

    @property
    def name(self):
        return f"{'faulty' if self.faulty else 'correct'}-{self.problem.name}-{self.variant.name}"


def declare(kernel):
    """The kernel's function, declared to opconform. Nothing of the witness or of the usual call goes in."""
    problem = kernel.problem
    inputs = {
        name: one
        if isinstance(one, str)
        else opconform.Input(
            one.dims, **{key: value for key, value in asdict(one).items() if value and key != "dims"}
        )
        for name, one in problem.inputs.items()
    }
    optional = {"grad": problem.grad, "args": problem.args, "sizes": problem.sizes}
    return opconform.implements(
        problem.formula,
        inputs=inputs,
        dtypes=list(problem.dtypes),
        edges=False,
        backend=kernel.name,
        **{key: value for key, value in optional.items() if value},
    )(kernel.function)


class _HandWritten(torch.autograd.Function):
    @staticmethod
    def forward(ctx, run, load, *arguments):
        outputs, ctx.backward_pass = run(*arguments)
        ctx.load = load
        # The backward pass may hold an output, which must not hold the graph in turn.
        return tuple(one.clone() for one in outputs) if isinstance(outputs, tuple) else outputs.clone()

    @staticmethod
    def backward(ctx, *upstreams):
        gradients = [None, None, *ctx.backward_pass(*map(ctx.load, upstreams))]
        return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


def _function(problem, variant):
    signature = inspect.signature(problem.formula)

    def load(name, value):
        if not isinstance(value, torch.Tensor):
            return value
        if name == variant.misread:
            value = value.as_strided((value.numel(),), (1,)).view(value.shape)
        if value.is_floating_point() and not problem.triton:
            value = value.to(torch.promote_types(value.dtype, torch.float32))
        return value.contiguous()

    def run(*arguments):
        loaded = map(load, signature.parameters, arguments)
        return problem.body(variant.name, arguments[0].dtype, *loaded)

    def function(*args, **keywords):
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        if problem.grad:
            return _HandWritten.apply(run, partial(load, "grad"), *bound.args)
        return run(*bound.args)

    function.__signature__ = signature
    function.__name__ = function.__qualname__ = f"{problem.name}_{variant.name}".replace("-", "_")
    return function
