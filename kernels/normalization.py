"""layer_norm and rms_norm, over the last axis. `parameter` is eps."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_float, check_tensors, real
from opconform.kernels.moments import MOMENTS
from opconform.kernels.norms import SQUARES
from opconform.kernels.numerics import accumulator, constant, divide, inverse, rescaling, root
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import Input, PerColumn, PerRow
from opconform.kernels.sums import SUM, add_up
from opconform.kernels.templates import ACCUMULATOR, Fold, reduce, transform


@triton.jit
def statistics_of(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """What `standardized` takes of a row, from the state of either MOMENTS or SQUARES."""
    squares, unit = state[0], state[1]
    one, eps = constant(1, unit), parameter.to(unit.dtype)
    # In the unit of tiny squares, an eps that is not tiny too would overflow.
    factor = tl.where((unit < 1) & (rescaling(eps) <= 1), 1, inverse(unit))
    variance = divide(squares, count) * (unit * factor) * (unit * factor)
    scale = divide(one, root(variance + (parameter * factor * factor).to(unit.dtype)))
    return factor, constant(0, unit) if len(state) == 2 else state[2] * factor, scale


@triton.jit
def standardized(values: tl.tuple) -> tl.tensor:
    """`factor` is a power of two, which is 1 unless the squares left the range of the dtype."""
    x, factor, centre, scale = values[0], values[1], values[2], values[3]
    return (x * factor - centre) * scale


@triton.jit
def _normalize(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, weight, bias = values
    factor, centre, scale = statistics_of(state, count, parameter)
    return (standardized((x, factor, centre, scale)) * weight + bias,)


# The inputs of the gradients are x, its three statistics, the upstream gradient, and the weight.
@triton.jit
def _lift_projections(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    pull = values[4] * values[5]
    return pull * standardized(values), pull


@triton.jit
def _lift_weight_gradient(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return (values[4] * standardized(values),)


PROJECTIONS = Fold((ACCUMULATOR, ACCUMULATOR), _lift_projections, add_up, reads=6)
_WEIGHT_GRADIENT = Fold((ACCUMULATOR,), _lift_weight_gradient, add_up, reads=5)


@triton.jit
def norm_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """Here `parameter` says whether the norm subtracts the mean."""
    _, factor, _, scale, upstream, weight = values
    centred = upstream * weight - tl.where(parameter != 0, divide(state[1], count), 0)
    return ((centred - standardized(values) * divide(state[0], count)) * scale * factor,)


def _per_column(tensor: torch.Tensor | None, default: int) -> Input:
    return default if tensor is None else PerColumn(tensor)


@dataclass(frozen=True)
class _Norm:
    name: str
    fold: Fold

    def __call__(
        self,
        x: torch.Tensor,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
        eps: float,
        out: torch.Tensor | None,
    ) -> torch.Tensor:
        given = {name: one for name, one in {"weight": weight, "bias": bias}.items() if one is not None}
        check_tensors(x=x, **given)
        check_float(x.dtype, self.name)
        if not x.ndim:
            raise ValueError(f"{self.name} needs at least one dimension")
        for name, tensor in given.items():
            if tensor.shape != x.shape[-1:]:
                raise ValueError(f"{name} must have shape [{x.shape[-1]}], not {list(tensor.shape)}")
            if tensor.dtype not in (x.dtype, accumulator(x.dtype)):
                raise TypeError(f"{name} has dtype {tensor.dtype}, but x has {x.dtype}")
        eps, names = real(eps, "eps"), ("x", *given)

        def fill(result: torch.Tensor) -> None:
            values = [x, _per_column(weight, 1), _per_column(bias, 0)]
            transform(values, (x.ndim - 1,), result, _normalize, self.fold, parameter=eps)

        def gradients(upstream: torch.Tensor, *saved: torch.Tensor) -> list[torch.Tensor | None]:
            found = self._gradients(upstream, dict(zip(names, saved, strict=True)), eps)
            return [found.get(name) for name in names]

        inputs = [x, *given.values()]
        return produce(fill, inputs, x.dtype, out, Backward(gradients, inputs))

    def _gradients(
        self, upstream: torch.Tensor, inputs: dict[str, torch.Tensor], eps: float
    ) -> dict[str, torch.Tensor]:
        x = inputs["x"]
        last, leading = (x.ndim - 1,), tuple(range(x.ndim - 1))
        found = {name: torch.empty_like(tensor) for name, tensor in inputs.items() if tensor.requires_grad}
        statistics = [x.new_empty((*x.shape[:-1], 1), dtype=accumulator(x.dtype)) for _ in range(3)]
        reduce([x], last, statistics, self.fold, statistics_of, parameter=eps)
        if "x" in found:
            values = [x, *map(PerRow, statistics), upstream, _per_column(inputs.get("weight"), 1)]
            transform(values, last, found["x"], norm_gradient, PROJECTIONS, parameter=self.fold is MOMENTS)
        if "weight" in found:
            reduce([x, *map(PerColumn, statistics), upstream], leading, [found["weight"]], _WEIGHT_GRADIENT)
        if "bias" in found:
            reduce([upstream], leading, [found["bias"]], SUM)
        return found


_LAYER_NORM = _Norm("layer_norm", MOMENTS)
_RMS_NORM = _Norm("rms_norm", SQUARES)


def layer_norm(
    x: torch.Tensor,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    *,
    eps: float = 1e-5,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """(x - mean) / sqrt(var + eps) * weight + bias, over the last axis."""
    return _LAYER_NORM(x, weight, bias, eps, out)


def rms_norm(
    x: torch.Tensor,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    *,
    eps: float | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """x / sqrt(mean(x * x) + eps) * weight + bias. `eps` defaults to the accumulator's machine epsilon."""
    check_tensors(x=x)
    default = torch.finfo(accumulator(x.dtype, torch.float32)).eps
    return _RMS_NORM(x, weight, bias, default if eps is None else eps, out)
