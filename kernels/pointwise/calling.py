"""From an op's `@triton.jit` function to one on tensors, with broadcasting, promotion and autograd."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import torch
import triton

from opconform.kernels.arguments import check_tensors, real
from opconform.kernels.numerics import accumulator
from opconform.kernels.pointwise.promotion import common_dtype, holds
from opconform.kernels.pointwise.template import Operand, launch
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import Shape
from opconform.kernels.sums import SUM
from opconform.kernels.templates import reduce

Out: TypeAlias = torch.Tensor | None


class Unary(Protocol):
    def __call__(self, x: torch.Tensor, *, out: Out = None) -> torch.Tensor: ...


class Binary(Protocol):
    def __call__(self, x: Operand, y: Operand, *, out: Out = None) -> torch.Tensor: ...


@dataclass(frozen=True)
class Map:
    """An op. Its function gets the operands, then the conditions, and then the parameters."""

    function: Any
    takes: Literal["floats", "reals", "integers"] = "floats"  # a function of floats promotes integers
    tests: bool = False  # its result is bool
    widens: bool = True  # it works in at least 32 bits
    differentiable: bool = True
    linear: bool = False  # its slopes do not depend on the operands, which are then not kept

    def __call__(
        self,
        operands: Mapping[str, Operand],
        out: Out,
        condition: torch.Tensor | None = None,
        **parameters: float,
    ) -> torch.Tensor:
        masks = {} if condition is None else {"condition": condition}
        tensors = {name: one for name, one in operands.items() if not isinstance(one, numbers.Real)} | masks
        if not tensors:
            raise TypeError(f"one of {' and '.join(operands)} must be a torch.Tensor")
        check_tensors(**tensors)
        common, shape = self._common(list(operands.values())), _broadcast(tensors)
        work = _widened(common) if self.widens else common
        given = [self._operand(one, common) for one in operands.values()]
        given += [*masks.values(), *[real(one, name) for name, one in parameters.items()]]
        inputs = [one for one in given if isinstance(one, torch.Tensor)]
        # The result follows the order in memory of the first input that has its shape.
        order = sorted(range(len(inputs)), key=lambda at: inputs[at].shape != shape)
        return produce(
            lambda result: launch(self.function, given, [result], common, work),
            [inputs[at] for at in order],
            torch.bool if self.tests else common,
            out,
            self._backward(given, len(operands), order, common) if self.differentiable else None,
            None if inputs[order[0]].shape == shape else shape,
        )

    def _common(self, operands: Sequence[Operand]) -> torch.dtype:
        dtype = common_dtype(operands)
        if self.takes == "integers" and dtype.is_floating_point:
            raise TypeError(f"{self.function.__name__} needs integers or bools, not {dtype}")
        return torch.get_default_dtype() if self.takes == "floats" and not dtype.is_floating_point else dtype

    def _operand(self, operand: Operand, common: torch.dtype) -> Operand:
        """A number keeps the digits of float32 beside a half dtype, unless it is to be compared with one."""
        if isinstance(operand, torch.Tensor):
            return operand
        if not holds(common, operand, operand):
            raise ValueError(f"{operand} is beyond the range of {common}")
        return _rounded(operand, common) if self.tests or not self.widens else operand

    def _backward(
        self, given: Sequence[Operand], count: int, order: Sequence[int], common: torch.dtype
    ) -> Backward:
        """The first `count` of `given` may have a gradient. Autograd has the tensors in `order`."""
        places = [at for at, one in enumerate(given) if isinstance(one, torch.Tensor)]
        kept = {at: one for at, one in enumerate(given) if isinstance(one, torch.Tensor)}
        wanted = {at: (one.shape, one.dtype) for at, one in kept.items() if one.requires_grad}
        kept = {at: one for at, one in kept.items() if at >= count or not self.linear}
        plain, saved_at = [0 if at in places else one for at, one in enumerate(given)], list(kept)

        def gradients(upstream: torch.Tensor, *saved: torch.Tensor) -> list[Out]:
            restored = dict(zip(saved_at, saved, strict=True))
            operands = [restored.get(at, one) for at, one in enumerate(plain)]
            like = next((one for one in saved if one.shape == upstream.shape), upstream)
            work = accumulator(common)
            terms = {
                at: torch.empty_like(like, dtype=dtype if shape == like.shape else work)
                for at, (shape, dtype) in wanted.items()
            }
            launch(self.function, operands, [terms.get(at) for at in range(count)], common, work, upstream)
            found = {at: _summed_to(one, *wanted[at]) for at, one in terms.items()}
            return [found.get(places[at]) for at in order]

        return Backward(gradients, list(kept.values()))


def _widened(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.itemsize >= 4 else torch.float32 if dtype.is_floating_point else torch.int32


def _rounded(number: float, dtype: torch.dtype) -> float:
    """To a half dtype, through float32 as in PyTorch. The kernel rounds to any other."""
    with np.errstate(over="ignore"):
        if dtype == torch.float16:
            return float(np.float16(np.float32(number)))
        if dtype == torch.bfloat16 and number == number:
            bits = int(np.float32(number).view(np.uint32))
            return float(np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))
    return number


def _broadcast(tensors: Mapping[str, torch.Tensor]) -> Shape:
    try:
        return np.broadcast_shapes(*[one.shape for one in tensors.values()])
    except ValueError:
        shapes = " and ".join(f"{name} {list(one.shape)}" for name, one in tensors.items())
        raise ValueError(f"the shapes of {shapes} do not broadcast") from None


def _summed_to(terms: torch.Tensor, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    if terms.shape == shape:
        return terms
    padded = (1,) * (terms.ndim - len(shape)) + tuple(shape)
    total = terms.new_empty(shape, dtype=dtype)
    reduce([terms], tuple(axis for axis, size in enumerate(padded) if size == 1), [total], SUM)
    return total


def _named(call: Any, function: Callable[..., Any]) -> Any:
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(call, name, getattr(function, name))
    return call


def unary(*kind: Any, **options: Any) -> Callable[[Callable[..., Any]], Unary]:
    """Compiles a function of a tile, and gives the op on tensors. The arguments are those of `Map`."""

    def declare(function: Callable[..., Any]) -> Any:
        op = Map(triton.jit(function), *kind, **options)

        def call(x: torch.Tensor, *, out: Out = None) -> torch.Tensor:
            return op({"x": x}, out)

        return _named(call, function)

    return declare


def binary(*kind: Any, **options: Any) -> Callable[[Callable[..., Any]], Binary]:
    """The same for two operands, of which one may be a number."""

    def declare(function: Callable[..., Any]) -> Any:
        op = Map(triton.jit(function), *kind, **options)

        def call(x: Operand, y: Operand, *, out: Out = None) -> torch.Tensor:
            return op({"x": x, "y": y}, out)

        return _named(call, function)

    return declare
