"""The work on which the kernels are measured, with the target for each against eager PyTorch."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch.nn import functional

from opconform import kernels
from opconform.case import Case, TensorSpec
from opconform.kernels.machine import GPU, Launch, Machine, tracing
from opconform.reference import OPS, Destination
from opconform.reference.model.layouts import BLOCKS, element_strides

Shape = tuple[int, ...]

BANDWIDTH_SHARE = 0.85  # of a device copy's, which also meets the target where eager PyTorch is at the limit
_MATCH_EAGER = 0.95
_SCALES = (0.5, -1.25, 2.0, 0.75)
_DUPLICATES = 256  # entries at each index of a sparse input

_EAGER = {
    "var": lambda x, axis=None: torch.var(x, axis, correction=0),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias),
    "rms_norm": lambda x, weight: functional.rms_norm(x, x.shape[-1:], weight),
    "coalesce": torch.Tensor.coalesce,
}


def _eager_scaled_sum(xs, scales):
    total = xs[0] * scales[0]
    for x, scale in zip(xs[1:], scales[1:], strict=True):
        total.add_(x, alpha=scale)
    return total


@dataclass(frozen=True)
class Workload:
    op: str
    dtype: str
    shape: Shape  # for coalesce, of the values
    small: Shape  # takes the same algorithm, at a size that the simulator and the reference can manage
    axis: int | None = None
    target: float = _MATCH_EAGER
    passes: int = 1  # over the input
    layouts: tuple[str, ...] = field(default=())  # of the inputs of scaled_sum
    gradient: bool = False  # measure the backward pass alone

    @property
    def name(self) -> str:
        parts = [self.op + " gradient" * self.gradient, self.dtype, str(list(self.shape))]
        parts += [f"axis {self.axis}"] * (self.axis is not None)
        return " ".join([*parts, *dict.fromkeys(self.layouts)])

    @property
    def is_aligned(self) -> bool:
        """Whether rows are made of whole vectors. One long row is, but for its last tile."""
        return len(self.shape) == 1 or self.op == "scaled_sum" or self.shape[-1] % 16 == 0

    @property
    def is_bandwidth_bound(self) -> bool:
        return self.target == _MATCH_EAGER

    @property
    def arguments(self) -> dict:
        if self.op == "scaled_sum":
            return {"scales": _SCALES}
        return {} if self.axis is None else {"axis": self.axis}

    def _specs(self, shape: Shape) -> dict[str, TensorSpec]:
        # Sums of these values are exact, so the judge's interval is narrow at any length.
        fill = "exact" if self.op in ("sum", "nansum", "cumsum", "coalesce") else "normal"
        x = TensorSpec(self.dtype, shape, fill=fill, along=None if self.axis is None else (self.axis,))
        if self.op == "scaled_sum":
            return {f"xs[{at}]": replace(x, layout=layout, seed=at) for at, layout in enumerate(self.layouts)}
        if self.op == "coalesce":
            places = shape[0] // _DUPLICATES
            indices = np.random.default_rng(0).integers(0, places, (1, shape[0]))
            return {"x": replace(x, shape=(places, *shape[1:]), layout="coo", indices=indices, along=(0,))}
        names = {"layer_norm": ("weight", "bias"), "rms_norm": ("weight",)}.get(self.op, ())
        return {"x": x} | {name: replace(x, shape=shape[-1:], seed=len(name)) for name in names}

    def case(self, shape: Shape) -> Case:
        upstream = TensorSpec(self.dtype, (), fill=1) if self.gradient else None
        arguments = OPS[self.op].bind(self.arguments, self.dtype, shape)
        out = Destination(layout=self.layouts[0]) if self.layouts else None
        return Case(self.name, self.op, self._specs(shape), arguments, out, upstream)

    def inputs(self, shape: Shape, device: str) -> list:
        tensors = [_tensor(spec, device) for spec in self._specs(shape).values()]
        return [tensors] if self.op == "scaled_sum" else tensors

    def ours(self) -> Callable:
        return functools.partial(getattr(kernels, self.op), **self.arguments)

    def eager(self) -> Callable:
        function = _EAGER.get(self.op) or getattr(torch, self.op, _eager_scaled_sum)
        arguments = list(self.arguments.values()) or [0] * (self.op == "logsumexp")
        return lambda *inputs: function(*inputs, *arguments)

    def prepare(self, function: Callable, inputs: list) -> tuple[Callable, list]:
        """The call to measure, and all that it must read."""
        if not self.gradient:
            return functools.partial(function, *inputs), inputs
        x = inputs[0].requires_grad_()
        result = function(*inputs)
        upstream = torch.ones_like(result)
        return lambda: torch.autograd.grad(result, x, upstream, retain_graph=True)[0], [x, upstream]

    def launches(self) -> list[Launch]:
        """What a GPU would run at full size."""
        if self.op == "coalesce":
            # The number of distinct indices is data, which a tensor on the meta device does not have.
            keys = torch.empty(self.shape[0], dtype=torch.int32, device="meta")
            values = torch.empty(self.shape, dtype=getattr(torch, self.dtype), device="meta")
            sums = values.new_empty(self.shape[0] // _DUPLICATES, *self.shape[1:])
            call = functools.partial(kernels.segments.sum_runs, keys, keys.long(), values, 0, sums)
        else:
            call, _ = self.prepare(self.ours(), self.inputs(self.shape, "meta"))
        with tracing() as launches:
            call()
        return launches

    def small_machine(self) -> Machine:
        """A GPU that the small shape keeps busy if the full shape does."""
        return replace(GPU, busy=1) if self.launches()[-1].arguments.get("steps", 1) > 1 else GPU


def _tensor(spec: TensorSpec, device: str):
    options = {"dtype": getattr(torch, spec.dtype), "device": device}
    if spec.layout in BLOCKS:
        blocked = kernels.Blocked.empty(spec.shape, BLOCKS[spec.layout], **options)
        blocked.data.normal_()
        return blocked
    if spec.layout == "coo":
        values = torch.randn((spec.indices.shape[1], *spec.shape[1:]), **options)
        indices = torch.from_numpy(spec.indices).to(device)
        return torch.sparse_coo_tensor(indices, values, spec.shape, check_invariants=True)
    tensor = torch.empty_strided(spec.shape, element_strides(spec.shape, spec.layout), **options)
    return tensor.normal_() if tensor.is_floating_point() else tensor.random_(0, 2)


def dense_parts(value) -> list[torch.Tensor]:
    """The tensors that hold the elements of inputs or results."""
    if isinstance(value, list | tuple):
        return [part for item in value for part in dense_parts(item)]
    if isinstance(value, kernels.Blocked):
        return [value.data]
    return [value._values() if value.is_sparse else value]


def least_bytes(inputs: list, result) -> int:
    """Each element read once or written once."""
    return sum(math.prod(part.shape) * part.itemsize for part in dense_parts([inputs, result]))


_LONG, _RAGGED = ((2**26,), (2**16,)), ((2**26 + 3,), (2**16 + 3,))
_ROWS, _ODD_ROWS = ((16384, 4096), (16, 4096), 1), ((16383, 4001), (15, 4001), 1)
_COLUMNS, _ODD_COLUMNS = ((8192, 8192), (2048, 64), 0), ((8191, 8193), (2047, 65), 0)
_IMAGES = ((64, 128, 56, 56), (1, 32, 24, 24))

WORKLOADS = [
    *[
        Workload("sum", "float32", *shapes)
        for shapes in (_LONG, _RAGGED, _ROWS, _ODD_ROWS, _COLUMNS, _ODD_COLUMNS)
    ],
    Workload("sum", "bfloat16", *_LONG),
    Workload("sum", "float32", (2**22, 16), (2**12, 16), 1),
    Workload("nansum", "float32", *_ROWS),
    Workload("mean", "float16", *_COLUMNS),
    Workload("var", "float32", *_LONG),
    Workload("var", "bfloat16", *_ROWS),
    Workload("var", "float16", *_COLUMNS),
    Workload("softmax", "float32", *_ROWS),
    Workload("softmax", "bfloat16", *_ODD_ROWS),
    Workload("softmax", "float16", (4096, 16384), (4, 16384), 1),
    Workload("softmax", "float32", (512, 2**17), (2, 2**15), 1, passes=2),
    Workload("layer_norm", "bfloat16", *_ROWS[:2]),
    Workload("layer_norm", "float32", *_ODD_ROWS[:2]),
    Workload("rms_norm", "bfloat16", *_ROWS[:2]),
    Workload("cumsum", "float32", *_LONG, 0, target=0.6, passes=2),
    Workload("cumsum", "float32", *_RAGGED, 0, target=0.6, passes=2),
    Workload("cumsum", "float32", (4096, 16384), (4, 16384), 1, target=0.9),
    Workload("cumsum", "float32", (2**20, 2), (2**15, 2), 0, target=5, passes=2),
    Workload("cumsum", "float32", (4, 2**24), (2, 2**16), 1, target=5, passes=2),
    Workload("sum", "int32", *_LONG, target=2),
    Workload("sum", "int8", *_COLUMNS, target=2),
    Workload("sum", "bool", *_LONG, target=2),
    Workload("nanmean", "float32", *_ROWS, target=2),
    Workload("logsumexp", "float32", *_ROWS, target=2),
    Workload("logsumexp", "bfloat16", *_LONG, target=2),
    Workload("scaled_sum", "float32", *_IMAGES, target=2, layouts=("nchw",) * 4),
    Workload("scaled_sum", "float32", *_IMAGES, target=2, layouts=("nchw", "nhwc") * 2),
    Workload("scaled_sum", "bfloat16", *_IMAGES, target=2, layouts=("nchw", "nhwc", "nChw8c", "nChw16c")),
    Workload("nansum", "float32", *_ROWS, target=1.5, gradient=True),
    Workload("coalesce", "float32", (2**24,), (2**15,), target=1.5),
    Workload("coalesce", "float32", (2**19, 128), (2**10, 128), target=1.5),
]
