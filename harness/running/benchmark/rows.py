"""Reductions, scans, normalisations, scaled sums and sparse ops."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opconform.case import Case, TensorSpec
from opconform.kernels import segments
from opconform.kernels.machine import Launch, tracing
from opconform.reference import Destination
from opconform.running.benchmark.workload import Function, Shape, Workload

_SCALES = (0.5, -1.25, 2.0, 0.75)
_DUPLICATES = 256  # entries at each index of a sparse input


class _Summing(Workload):
    def specs(self, shape: Shape) -> dict[str, TensorSpec]:
        """Sums of these values are exact, so the judge's interval is narrow at any length."""
        return {name: replace(spec, fill="exact") for name, spec in super().specs(shape).items()}


@dataclass(frozen=True)
class _ScaledSum(Workload):
    layouts: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return " ".join([super().name, *dict.fromkeys(self.layouts)])

    @property
    def is_aligned(self) -> bool:
        return True

    @property
    def arguments(self) -> dict[str, Any]:
        return {"scales": _SCALES}

    def specs(self, shape: Shape) -> dict[str, TensorSpec]:
        [x] = super().specs(shape).values()
        return {f"xs[{at}]": replace(x, layout=layout, seed=at) for at, layout in enumerate(self.layouts)}

    def case(self, shape: Shape) -> Case:
        return replace(super().case(shape), out=Destination(layout=self.layouts[0]))

    def inputs(self, shape: Shape, device: str) -> list[Any]:
        return [super().inputs(shape, device)]

    def eager(self) -> Function:
        def scaled_sum(xs: list[torch.Tensor]) -> torch.Tensor:
            total = xs[0] * _SCALES[0]
            for x, scale in zip(xs[1:], _SCALES[1:], strict=True):
                total.add_(x, alpha=scale)
            return total

        return scaled_sum


class _Coalesce(_Summing):
    """Its shapes are those of the values."""

    def specs(self, shape: Shape) -> dict[str, TensorSpec]:
        places = shape[0] // _DUPLICATES
        indices = np.random.default_rng(0).integers(0, places, (1, shape[0]))
        x = super().specs(shape)["x"]
        return {"x": replace(x, shape=(places, *shape[1:]), layout="coo", indices=indices, along=(0,))}

    def eager(self) -> Function:
        return torch.Tensor.coalesce

    def launches(self) -> list[Launch]:
        """The number of distinct indices is data, which a tensor on the meta device does not have."""
        keys = torch.empty(self.shape[0], dtype=torch.int32, device="meta")
        values = torch.empty(self.shape, dtype=getattr(torch, self.dtype), device="meta")
        sums = values.new_empty(self.shape[0] // _DUPLICATES, *self.shape[1:])
        with tracing() as launches:
            segments.sum_runs(keys, keys.long(), values, 0, sums)
        return launches


_LONG, _RAGGED = ((2**26,), (2**16,)), ((2**26 + 3,), (2**16 + 3,))
_ROWS, _ODD_ROWS = ((16384, 4096), (16, 4096), 1), ((16383, 4001), (15, 4001), 1)
_COLUMNS, _ODD_COLUMNS = ((8192, 8192), (2048, 64), 0), ((8191, 8193), (2047, 65), 0)
_IMAGES = ((64, 128, 56, 56), (1, 32, 24, 24))

_var = functools.partial(Workload, "var", baseline=lambda x, axis=None: torch.var(x, axis, correction=0))
_layer_norm = functools.partial(
    Workload,
    "layer_norm",
    others=lambda shape: {"weight": shape[-1:], "bias": shape[-1:]},
    baseline=lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias),
)
_rms_norm = functools.partial(
    Workload,
    "rms_norm",
    others=lambda shape: {"weight": shape[-1:]},
    baseline=lambda x, weight: functional.rms_norm(x, x.shape[-1:], weight),
)

WORKLOADS = [
    *[_Summing("sum", "float32", *shapes) for shapes in (_LONG, _RAGGED)],
    *[_Summing("sum", "float32", *shapes) for shapes in (_ROWS, _ODD_ROWS, _COLUMNS, _ODD_COLUMNS)],
    _Summing("sum", "bfloat16", *_LONG),
    _Summing("sum", "float32", (2**22, 16), (2**12, 16), 1),
    _Summing("nansum", "float32", *_ROWS),
    Workload("mean", "float16", *_COLUMNS),
    _var("float32", *_LONG),
    _var("bfloat16", *_ROWS),
    _var("float16", *_COLUMNS),
    Workload("softmax", "float32", *_ROWS),
    Workload("softmax", "bfloat16", *_ODD_ROWS),
    Workload("softmax", "float16", (4096, 16384), (4, 16384), 1),
    Workload("softmax", "float32", (512, 2**17), (2, 2**15), 1, passes=2),
    _layer_norm("bfloat16", *_ROWS[:2]),
    _layer_norm("float32", *_ODD_ROWS[:2]),
    _rms_norm("bfloat16", *_ROWS[:2]),
    _Summing("cumsum", "float32", *_LONG, 0, target=0.6, passes=2),
    _Summing("cumsum", "float32", *_RAGGED, 0, target=0.6, passes=2),
    _Summing("cumsum", "float32", (4096, 16384), (4, 16384), 1, target=0.9),
    _Summing("cumsum", "float32", (2**20, 2), (2**15, 2), 0, target=5, passes=2),
    _Summing("cumsum", "float32", (4, 2**24), (2, 2**16), 1, target=5, passes=2),
    _Summing("sum", "int32", *_LONG, target=2),
    _Summing("sum", "int8", *_COLUMNS, target=2),
    _Summing("sum", "bool", *_LONG, target=2),
    Workload("nanmean", "float32", *_ROWS, target=2),
    Workload("logsumexp", "float32", *_ROWS, target=2),
    Workload("logsumexp", "bfloat16", *_LONG, target=2, baseline=lambda x: x.logsumexp(0)),
    _ScaledSum("scaled_sum", "float32", *_IMAGES, target=2, layouts=("nchw",) * 4),
    _ScaledSum("scaled_sum", "float32", *_IMAGES, target=2, layouts=("nchw", "nhwc") * 2),
    _ScaledSum("scaled_sum", "bfloat16", *_IMAGES, target=2, layouts=("nchw", "nhwc", "nChw8c", "nChw16c")),
    _Summing("nansum", "float32", *_ROWS, target=1.5, gradient=True),
    _Coalesce("coalesce", "float32", (2**24,), (2**15,), target=1.5),
    _Coalesce("coalesce", "float32", (2**19, 128), (2**10, 128), target=1.5),
]
