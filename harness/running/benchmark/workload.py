"""One piece of work for a kernel of ours, with its target against eager PyTorch."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from opconform import kernels
from opconform.case import Case, TensorSpec
from opconform.kernels.machine import GPU, Launch, Machine, tracing
from opconform.reference import OPS
from opconform.reference.model.dtypes import FLOAT8
from opconform.reference.model.layouts import BLOCKS, element_strides

Shape = tuple[int, ...]
Function = Callable[..., Any]

BANDWIDTH_SHARE = 0.85  # of a device copy's, which also meets the target where eager PyTorch is at the limit
_MATCH_EAGER = 0.95


@dataclass(frozen=True)
class Workload:
    """Our kernel is the op's namesake in `opconform.kernels`. Override a method for what no field says."""

    op: str
    dtype: str
    shape: Shape  # of the first input
    small: Shape  # takes the same algorithm, at a size that the simulator and the reference can manage
    axis: int | None = None
    target: float = _MATCH_EAGER
    passes: int = 1  # over the input
    gradient: bool = False  # measure the backward pass alone
    differentiated: int = 1  # how many inputs, from the first, get a gradient there
    args: Mapping[str, Any] = field(default_factory=dict, hash=False)  # besides the axis
    # From the first input's shape to those of the others, by name and in the op's order.
    others: Callable[[Shape], Mapping[str, Shape]] | None = None
    baseline: Function | None = None  # takes the inputs and then the arguments; by default torch's namesake

    @property
    def name(self) -> str:
        parts = [self.op + " gradient" * self.gradient, self.dtype, str(list(self.shape))]
        parts += [f"axis {self.axis}"] * (self.axis is not None)
        return " ".join([*parts, *(f"{name}={value}" for name, value in self.args.items())])

    @property
    def is_aligned(self) -> bool:
        """Whether rows are made of whole vectors. One long row is, but for its last tile."""
        return len(self.shape) == 1 or self.shape[-1] % 16 == 0

    @property
    def is_bandwidth_bound(self) -> bool:
        return self.target == _MATCH_EAGER

    @property
    def arguments(self) -> dict[str, Any]:
        return {**({} if self.axis is None else {"axis": self.axis}), **self.args}

    def specs(self, shape: Shape) -> dict[str, TensorSpec]:
        x = TensorSpec(self.dtype, shape, fill="normal", along=None if self.axis is None else (self.axis,))
        others = enumerate(self.others(shape).items() if self.others else (), start=1)
        first = OPS[self.op].inputs[0].name
        return {first: x} | {name: replace(x, shape=own, seed=seed) for seed, (name, own) in others}

    def case(self, shape: Shape) -> Case:
        upstream = TensorSpec(self.dtype, (), fill=1) if self.gradient else None
        arguments = OPS[self.op].bind(self.arguments, self.dtype, shape)
        return Case(self.name, self.op, self.specs(shape), arguments, None, upstream)

    def inputs(self, shape: Shape, device: str) -> list[Any]:
        return [_tensor(spec, device) for spec in self.specs(shape).values()]

    def ours(self) -> Function:
        return functools.partial(getattr(kernels, self.op), **self.arguments)

    def eager(self) -> Function:
        function, arguments = self.baseline or getattr(torch, self.op), list(self.arguments.values())
        return lambda *inputs: function(*inputs, *arguments)

    def prepare(self, function: Function, inputs: list[Any]) -> tuple[Function, list[Any]]:
        """The call to measure, and all that it must read."""
        if not self.gradient:
            return functools.partial(function, *inputs), inputs
        leaves = [one.requires_grad_() for one in inputs[: self.differentiated]]
        result = function(*inputs)
        upstream = torch.ones_like(result)
        return lambda: torch.autograd.grad(result, leaves, upstream, retain_graph=True), [*leaves, upstream]

    def launches(self) -> list[Launch]:
        """What a GPU would run at full size."""
        call, _ = self.prepare(self.ours(), self.inputs(self.shape, "meta"))
        with tracing() as launches:
            call()
        return launches

    def small_machine(self) -> Machine:
        """A GPU that the small shape keeps busy if the full shape does."""
        return replace(GPU, busy=1) if self.launches()[-1].arguments.get("steps", 1) > 1 else GPU


def _tensor(spec: TensorSpec, device: str) -> Any:
    options: dict[str, Any] = {"dtype": getattr(torch, spec.dtype), "device": device}
    if spec.layout in BLOCKS:
        blocked = kernels.Blocked.empty(spec.shape, BLOCKS[spec.layout], **options)
        blocked.data.normal_()
        return blocked
    if spec.indices is not None:
        values = torch.randn((spec.indices.shape[1], *spec.shape[1:]), **options)
        indices = torch.from_numpy(spec.indices).to(device)
        return torch.sparse_coo_tensor(indices, values, spec.shape, check_invariants=True)
    tensor = torch.empty_strided(spec.shape, element_strides(spec.shape, spec.layout), **options)
    if spec.dtype in FLOAT8:  # which torch cannot draw
        return tensor.copy_(torch.randn(spec.shape, device=device))
    return tensor.normal_() if tensor.is_floating_point() else tensor.random_(0, 2)


def dense_parts(value: Any) -> list[torch.Tensor]:
    """The tensors that hold the elements of inputs or results."""
    if isinstance(value, list | tuple):
        return [part for item in value for part in dense_parts(item)]
    if isinstance(value, kernels.Blocked):
        return [value.data]
    return [value._values() if value.is_sparse else value]


def least_bytes(inputs: list[Any], result: Any) -> int:
    """Each element read once or written once."""
    return sum(math.prod(part.shape) * part.itemsize for part in dense_parts([inputs, result]))
