"""Attention, rotary embedding and the product of 8-bit matrices."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from opconform import kernels
from opconform.case import TensorSpec
from opconform.running.benchmark.workload import Function, Shape, Workload


@dataclass(frozen=True)
class _Attention(Workload):
    """Its baseline is PyTorch's flash back end. That takes no mask, so the efficient one stands in there."""

    group: int = 1
    masked: bool = False

    @property
    def name(self) -> str:
        return super().name + f" group={self.group}" * (self.group > 1) + " masked" * self.masked

    def specs(self, shape: Shape) -> dict[str, TensorSpec]:
        batch, heads, length, width = shape
        q = TensorSpec(self.dtype, shape, fill="normal")
        k = replace(q, shape=(batch, heads // self.group, length, width), seed=1)
        mask = TensorSpec("bool", (batch, 1, 1, length), fill="mask", along=(3,))
        return {"q": q, "k": k, "v": replace(k, seed=2)} | ({"mask": mask} if self.masked else {})

    def eager(self) -> Function:
        def attention(
            q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None = None
        ) -> torch.Tensor:
            efficient = self.masked and q.is_cuda
            with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION if efficient else SDPBackend.FLASH_ATTENTION):
                return functional.scaled_dot_product_attention(
                    q, k, v, mask, is_causal=self.args.get("causal", False), enable_gqa=self.group > 1
                )

        return attention


def _rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, interleaved: bool = False) -> torch.Tensor:
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else x.chunk(2, -1)
    turned = first * cos - second * sin, second * cos + first * sin
    return torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)


def _tables(shape: Shape) -> dict[str, Shape]:
    return dict.fromkeys(("cos", "sin"), (shape[2], shape[3] // 2))


class _ScaledMatmul(Workload):
    """A square result in bfloat16, with a scale for each row and column."""

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dtype": "bfloat16"}

    def specs(self, shape: Shape) -> dict[str, TensorSpec]:
        x, scale = (
            TensorSpec(self.dtype, shape, fill="signs"),
            TensorSpec("float32", (shape[0], 1), fill="uniform"),
        )
        y = replace(x, shape=shape[::-1], layout="transposed", seed=1)
        return {"x": x, "y": y, "x_scale": scale, "y_scale": replace(scale, shape=(1, shape[0]), seed=1)}

    def ours(self) -> Function:
        return functools.partial(kernels.scaled_matmul, dtype=torch.bfloat16)

    def eager(self) -> Function:
        return functools.partial(torch._scaled_mm, out_dtype=torch.bfloat16)


_WIDE, _NARROW = ((4, 32, 4096, 128), (1, 4, 256, 128)), ((4, 32, 4096, 64), (1, 2, 256, 64))
_ROPE = ((4, 32, 4096, 128), (1, 32, 16, 128))
_CAUSAL = {"causal": True}

# Each tile of one operand reads the whole of another again, so on the small shapes there are more passes.
WORKLOADS = [
    _Attention("attention", "float16", *_NARROW, target=0.9, passes=2),
    _Attention("attention", "bfloat16", *_WIDE, target=0.9, passes=3, args=_CAUSAL, group=4),
    _Attention("attention", "bfloat16", *_WIDE, target=0.9, passes=3, masked=True),
    _Attention(
        "attention", "bfloat16", *_WIDE, target=0.9, passes=4, args=_CAUSAL, gradient=True, differentiated=3
    ),
    Workload("rope", "bfloat16", *_ROPE, target=2, others=_tables, baseline=_rope),
    Workload("rope", "float16", *_ROPE, target=2, others=_tables, baseline=_rope, args={"interleaved": True}),
    _ScaledMatmul("scaled_matmul", "float8_e4m3fn", (8192, 8192), (256, 256), target=0.8, passes=2),
]
