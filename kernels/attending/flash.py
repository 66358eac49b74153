"""Scaled dot-product attention: its checks, its tiles and its launches."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import triton

from opconform.kernels.arguments import check_float, check_tensors, real
from opconform.kernels.attending.flash_kernels import (
    Sizes,
    attention_kernel,
    attention_keys_kernel,
    attention_queries_kernel,
)
from opconform.kernels.machine import Launch, machine_for
from opconform.kernels.matrices import LEAST_SIDE
from opconform.kernels.numerics import accumulator
from opconform.kernels.space import index_dtype, reach, strides_of

WIDEST = 256  # a head, which must fit in one tile
_ROOM = 128 * 2**2  # heads up to 128 wide in a half dtype get the largest tiles
_NARROWEST = 64  # columns of a tile on a CPU, where each further width costs more than idle columns do


@dataclass(frozen=True)
class _Call:
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    mask: torch.Tensor | None
    causal: bool
    scale: float

    @property
    def sizes(self) -> Sizes:
        (_, all_heads, queries, width), (_, heads, keys, value_width) = self.q.shape, self.v.shape
        group, ahead = all_heads // max(heads, 1), 0 if self.causal else keys
        return Sizes(heads, group, queries, keys, width, value_width, ahead)

    def _tile(self, kernel: Any) -> tuple[dict[str, int], int]:
        """Its sides, and the warps that work on it."""
        q, machine = self.q, machine_for(self.q.device)
        width = triton.next_power_of_2(max(q.shape[3], self.v.shape[3], LEAST_SIDE))
        rows, columns, warps = machine.matrix[0], 2 * machine.matrix[2], 8
        if machine.narrow:
            return {"ROWS": rows, "COLUMNS": columns // 4, "WIDTH": max(width, _NARROWEST)}, warps
        if kernel is not attention_kernel:
            columns //= 2
        if kernel is attention_keys_kernel:  # it holds two sums. With fewer warps, AMD's get more registers
            rows, warps = rows // 2, 4
        # Only the half dtypes go through matrix units, and the others need their operands in registers.
        shrinking = max(width * q.itemsize**2 // _ROOM, 1)
        if self.mask is not None and (kernel is not attention_kernel or q.itemsize > 2):
            rows, columns = (rows, columns // 2) if q.itemsize == 2 else (rows // 2, columns)
        rows, columns = (max(side // shrinking, LEAST_SIDE) for side in (rows, columns))
        return {"ROWS": rows, "COLUMNS": columns, "WIDTH": width}, warps if rows > LEAST_SIDE else 4

    def launch(
        self, kernel: Any, along: torch.Tensor, rows: dict[str, torch.Tensor], **more: torch.Tensor
    ) -> None:
        """Each program takes a tile of the rows of `along`. `rows` hold a number for each query."""
        tensors = {"q": self.q, "k": self.k, "v": self.v, **more}
        if self.mask is not None:
            tensors["mask"] = self.mask.expand(*self.q.shape[:3], self.k.shape[2])
        strides = {name: strides_of(tensor, tensor.shape) for name, tensor in tensors.items()}
        tile, warps = self._tile(kernel)
        arguments: dict[str, Any] = {"mask": ()} | {
            name: (one, strides[name]) for name, one in tensors.items()
        }
        furthest = max([reach(one.shape, strides[name]) for name, one in tensors.items()])
        arguments |= {
            **rows,
            **tile,
            "sizes": self.sizes,
            "scale": self.scale,
            "INDEX": index_dtype(furthest),
        }
        programs = math.prod(along.shape[:2]) * triton.cdiv(along.shape[2], tile["ROWS"])
        Launch(kernel, programs, warps, arguments, all_registers=True).run(self.q.device)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *given: Any) -> torch.Tensor:
        call = _Call(*given)
        q = call.q
        result = (
            torch.empty_like(q)
            if q.shape[3] == call.v.shape[3]
            else q.new_empty(*q.shape[:3], call.v.shape[3])
        )
        peaks, shares = q.new_empty(2, *q.shape[:3], dtype=accumulator(q.dtype))
        call.launch(attention_kernel, q, {"peaks": peaks, "shares": shares}, result=result)
        context.save_for_backward(q, call.k, call.v, call.mask, result, peaks, shares)
        context.arguments = call.causal, call.scale
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: torch.Tensor) -> Any:
        q, k, v, mask, result, peaks, shares = context.saved_tensors
        call = _Call(q, k, v, mask, *context.arguments)
        of_q, of_k, of_v = map(torch.empty_like, (q, k, v))
        rows = {"peaks": peaks, "shares": shares, "means": torch.empty_like(peaks)}
        call.launch(attention_queries_kernel, q, rows, result=result, upstream=upstream, of_q=of_q)
        call.launch(attention_keys_kernel, k, rows, upstream=upstream, of_k=of_k, of_v=of_v)
        return of_q, of_k, of_v, None, None, None


def _check_shapes(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    shapes = f"q is {list(q.shape)}, k {list(k.shape)} and v {list(v.shape)}"
    if not q.ndim == k.ndim == v.ndim == 4:
        raise ValueError(f"attention needs tensors of [batch, heads, length, width], but {shapes}")
    if k.shape[:3] != v.shape[:3] or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise ValueError(f"the shapes do not agree: {shapes}")
    if q.shape[1] % k.shape[1] if k.shape[1] else q.shape[1]:
        raise ValueError(f"the heads of q must be a multiple of those of k, but {shapes}")
    if max(q.shape[3], v.shape[3]) > WIDEST:
        raise ValueError(f"a head may be at most {WIDEST} wide, but {shapes}")


def _check_mask(mask: torch.Tensor, q: torch.Tensor, keys: int) -> None:
    check_tensors(q=q, mask=mask)
    if mask.dtype not in (torch.bool, q.dtype):
        raise TypeError(f"mask must be bool or {q.dtype}, not {mask.dtype}")
    scores = (*q.shape[:3], keys)
    if not 2 <= mask.ndim <= 4 or any(
        size not in (1, full) for size, full in zip(mask.shape[::-1], scores[::-1], strict=False)
    ):
        raise ValueError(f"mask is {list(mask.shape)}, which does not broadcast to {list(scores)}")
    if mask.requires_grad and torch.is_grad_enabled():
        raise ValueError("mask gets no gradient: detach it")


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> torch.Tensor:
    """softmax(scale * q @ k.mT + mask) @ v, on [batch, heads, length, width]. k and v may have fewer heads.

    A causal mask starts at the top left. A query that sees no key gives zeros.
    """
    check_tensors(q=q, k=k, v=v)
    check_float(q.dtype, "attention")
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"q, k and v must have one dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    _check_shapes(q, k, v)
    if mask is not None:
        _check_mask(mask, q, k.shape[2])
    scale = max(q.shape[3], 1) ** -0.5 if scale is None else real(scale, "scale")
    result: torch.Tensor = _Attention.apply(q, k, v, mask, bool(causal), scale)
    return result
