"""ATen's operators as calls of our ops. A function here takes an operator's arguments by their names."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from opconform.reference import OPS


class Made(NamedTuple):
    op: str
    inputs: dict[str, Any]  # tensors, Python numbers, and None for one that is absent
    args: dict[str, Any]


# These allocate, copy, draw or read numbers, and compute nothing.
_IDLE = frozenset(
    [
        *["clone", "copy", "fill", "zero", "set", "resize", "_unsafe_view", "lift_fresh", "lift_fresh_copy"],
        *["_local_scalar_dense", "_assert_async", "_assert_tensor_metadata", "unsafe_split"],
        *["uniform", "normal", "bernoulli", "random"],
    ]
)
_RENAMED = {
    "mul": "multiply", "neg": "negative", "sgn": "sign", "eq": "equal", "ne": "not_equal", "lt": "less",
    "le": "less_equal", "gt": "greater", "ge": "greater_equal", "bitwise_not": "bitwise_invert",
    "log_sigmoid_forward": "log_sigmoid",
}  # fmt: skip


def _elementwise(op: str, **given: Any) -> list[Made]:
    """The operator's first arguments are the op's inputs, and the others must be its arguments."""
    declared, names = OPS[op], list(given)
    inputs = {
        one.name: given.pop(name) for one, name in zip(declared.signature.positional, names, strict=False)
    }
    return [Made(op, inputs, given)] if given.keys() <= {arg.name for arg in declared.args} else []


def _scaled(op: str, self: Any, other: Any, alpha: Any = 1) -> list[Made]:
    first = [Made("multiply", {"x": other, "y": alpha}, {})] * (alpha != 1 and torch.is_tensor(other))
    return [*first, Made(op, {"x": self, "y": other if alpha == 1 else other * alpha}, {})]


def _divide(self: Any, other: Any, rounding_mode: str | None = None) -> list[Made]:
    op = {None: "divide", "floor": "floor_divide"}.get(rounding_mode)
    return [Made(op, {"x": self, "y": other}, {})] if op else []


def _clip(self: Any, min: Any = None, max: Any = None) -> list[Made]:
    return [Made("clip", {"x": self, "min": min, "max": max}, {})]


def _masked_fill(self: Any, mask: Any, value: Any) -> list[Made]:
    return [Made("where", {"x": self.new_tensor(value), "y": self, "condition": mask}, {})]


def dtype_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _reduction(
    op: str, self: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None, **more: Any
) -> list[Made]:
    axis = None if dim is None or dim == [] else dim
    args = {"axis": axis, "keepdims": keepdim, "dtype": dtype and dtype_of(dtype)} | more
    if op in ("var", "std"):
        args["correction"] = 1 if more.get("correction") is None else more["correction"]
    return [Made(op, {"x": self}, {name: value for name, value in args.items() if value is not None})]


def _extreme(op: str, self: Any, dim: int | None = None, keepdim: bool = False) -> list[Made]:
    ops = [f"a{op}", *[f"arg{op}"] * (dim is not None)]
    return [made for one in ops for made in _reduction(one, self, dim, keepdim)]


def _along(op: str, self: Any, dim: int, half_to_float: bool = False, dtype: Any = None) -> list[Made]:
    return [Made(op, {"x": self}, {"axis": dim} | ({"dtype": dtype_of(dtype)} if dtype else {}))]


def _matmul(self: Any, **other: Any) -> list[Made]:
    return [Made("matmul", {"x": self, "y": next(iter(other.values()))}, {})]


def _add_product(self: Any, beta: Any = 1, alpha: Any = 1, **factors: Any) -> list[Made]:
    """A linear layer is its product and its sum."""
    x, y = factors.values()
    return [Made("matmul", {"x": x, "y": y}, {}), *(_scaled("add", self, x @ y, alpha) if beta else ())]


def _convolution(
    input: Any, weight: Any, bias: Any, transposed: bool, output_padding: Any, **args: Any
) -> list[Made]:
    args |= {"output_padding": output_padding} if transposed else {}
    return [
        Made("conv_transpose" if transposed else "conv", {"x": input, "weight": weight, "bias": bias}, args)
    ]


def _pool(op: str, self: Any, kernel_size: Any, stride: Any = None, **args: Any) -> list[Made]:
    given = {"kernel": kernel_size, "stride": stride or None} | args
    return [Made(op, {"x": self}, {name: _each_axis(one) for name, one in given.items()})]


def _each_axis(value: Any) -> Any:
    """ATen lets a list of one number stand for all spatial axes."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _resize(mode: str, self: Any, output_size: Any, align_corners: bool = False, **scales: Any) -> list[Made]:
    factors = [one for one in scales.values() if one]
    size = {"scale_factor": factors} if factors else {"size": output_size}
    return [Made("interpolate", {"x": self}, size | {"mode": mode, "align_corners": align_corners})]


def _pad(mode: str, self: Any, padding: Any = None, pad: Any = None, value: Any = 0) -> list[Made]:
    return [Made("pad", {"x": self}, {"pad": padding or pad, "mode": mode, "value": value})]


def _norm(
    op: str, input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = None
) -> list[Made]:
    """Ours works along one axis, so several are merged."""
    x = input.flatten(-len(normalized_shape))
    weight, bias = (one if one is None else one.flatten() for one in (weight, bias))
    return [Made(op, {"x": x, "weight": weight, "bias": bias}, {"eps": eps})]


def _group_norm(input: Any, weight: Any, bias: Any, group: int, eps: float, **sizes: int) -> list[Made]:
    return [
        Made("group_norm", {"x": input, "weight": weight, "bias": bias}, {"num_groups": group, "eps": eps})
    ]


def _batch_norm(input: Any, **given: Any) -> list[Made]:
    inputs = {name: given.pop(name, None) for name in ("running_mean", "running_var", "weight", "bias")}
    if "exponential_average_factor" in given:  # cuDNN's names
        given |= {"momentum": given.pop("exponential_average_factor"), "eps": given.pop("epsilon")}
    return [Made("batch_norm", {"x": input} | inputs, given)]


def _attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    attn_mask: Any = None,
    attn_bias: Any = None,
    **extras: Any,
) -> list[Made]:
    inputs = {"q": query, "k": key, "v": value, "mask": attn_bias if attn_mask is None else attn_mask}
    return [] if dropout_p else [Made("attention", inputs, {"causal": is_causal, "scale": scale})]


def _embedding(weight: Any, indices: Any, padding_idx: int = -1, **gradient: bool) -> list[Made]:
    return [Made("embedding", {"x": weight, "index": indices}, {})]


def _index(self: Any, indices: list[Any]) -> list[Made]:
    """Rows picked by whole numbers are an embedding."""
    picks = self.ndim and len(indices) == 1 and indices[0].dtype in (torch.int32, torch.int64)
    return (
        _embedding(self.reshape(len(self), math.prod(self.shape[1:])), indices[0] % len(self))
        if picks
        else []
    )


def _sorted(op: str, self: Any, dim: int = -1, sorted: bool = True, **args: Any) -> list[Made]:
    return [
        Made(op, {"x": self}, {"axis": dim} | {name: one for name, one in args.items() if one is not None})
    ]


def _concat(tensors: list[Any], dim: int = 0) -> list[Made]:
    """Ours joins three at most. PyTorch skips an empty vector, whatever the others' rank."""
    parts = [one for one in tensors if one.shape != (0,)]
    parts = parts if parts[1:] else [*parts, *[one.narrow(dim, 0, 0) for one in parts]]
    return [Made("concat", dict(zip("xyz", parts, strict=False)), {"axis": dim})] if parts else []


def _scatter(op: str, self: Any, dim: int, index: Any, alpha: Any = 1, **source: Any) -> list[Made]:
    inputs = {"x": self, "index": index, "source": next(iter(source.values()))}
    return [Made(op, inputs, {"axis": dim} | ({"alpha": alpha} if alpha != 1 else {}))]


_REDUCTIONS = "sum nansum mean prod amax amin argmax argmin any all var std logsumexp"
_SCANS = "cumsum cumprod cummax cummin logcumsumexp"
_RESIZES = {"nearest1d": "nearest", "nearest2d": "nearest", "nearest3d": "nearest", "linear1d": "linear"}
_RESIZES |= {"bilinear2d": "bilinear", "bicubic2d": "bicubic", "trilinear3d": "trilinear"}
_ATTENTIONS = "flash_attention_for_cpu flash_attention efficient_attention cudnn_attention"
_TABLE: dict[str, Callable[..., list[Made]]] = {
    **{name: partial(_elementwise, name) for name, op in OPS.items() if op.algebra == "pointwise"},
    **{name: partial(_elementwise, op) for name, op in _RENAMED.items()},
    "add": partial(_scaled, "add"),
    "sub": partial(_scaled, "subtract"),
    "rsub": lambda self, other, alpha=1: _scaled("subtract", other, self, alpha),
    "div": _divide,
    "clamp": _clip,
    "clamp_min": _clip,
    "clamp_max": _clip,
    "hardtanh": lambda self, min_val=-1, max_val=1: _clip(self, min_val, max_val),
    "masked_fill": _masked_fill,
    "_to_copy": lambda self, dtype, **place: [Made("astype", {"x": self}, {"dtype": dtype_of(dtype)})],
    **{name: partial(_reduction, name) for name in _REDUCTIONS.split()},
    "linalg_vector_norm": partial(_reduction, "vector_norm"),
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{name: partial(_along, name) for name in _SCANS.split()},
    **{f"_{name}": partial(_along, name) for name in ("softmax", "log_softmax")},
    "_safe_softmax": partial(_along, "softmax"),
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], _matmul),
    **dict.fromkeys(["addmm", "baddbmm", "addmv"], _add_product),
    "convolution": _convolution,
    **{f"max_pool{rank}d_with_indices": partial(_pool, "max_pool") for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_pool, "avg_pool") for rank in (2, 3)},
    **{
        f"_adaptive_avg_pool{rank}d": lambda self, **size: [Made("adaptive_avg_pool", {"x": self}, size)]
        for rank in (2, 3)
    },
    **{f"upsample_{name}": partial(_resize, mode) for name, mode in _RESIZES.items()},
    "constant_pad_nd": partial(_pad, "constant"),
    **{f"reflection_pad{rank}d": partial(_pad, "reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(_pad, "replicate") for rank in (1, 2, 3)},
    "native_layer_norm": partial(_norm, "layer_norm"),
    "_fused_rms_norm": partial(_norm, "rms_norm"),
    "native_group_norm": _group_norm,
    **dict.fromkeys(["native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit"], _batch_norm),
    **{f"_scaled_dot_product_{name}": _attention for name in _ATTENTIONS.split()},
    "embedding": _embedding,
    "index": _index,
    "index_select": lambda self, dim, index: _index(self.movedim(dim, 0), [index]),
    "gather": lambda self, dim, index, sparse_grad=False: [
        Made("take_along_axis", {"x": self, "y": index}, {"axis": dim})
    ],
    **{name: partial(_scatter, name) for name in ("scatter_add", "index_add")},
    **{name: partial(_sorted, name) for name in ("sort", "topk")},
    "cat": _concat,
}


def name_of(function: Any) -> str:
    """That of an operator, or of the one of which it is the in-place form."""
    name: str = function.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


def computes(function: Any, given: dict[str, Any]) -> bool:
    """Whether the call does more than to make, view or copy a tensor."""
    name = name_of(function)
    if function.is_view or torch.Tag.inplace_view in function.tags or name in _IDLE:
        return False
    if name == "_to_copy":
        return given.get("dtype") not in (None, given["self"].dtype)
    tensors = [one for value in given.values() for one in (value if isinstance(value, list) else [value])]
    return any(map(torch.is_tensor, tensors)) and not (name.endswith("_like") or name.startswith("new_"))


def translated(function: Any, given: dict[str, Any]) -> list[Made]:
    """The calls of our ops that do what this one does, or none."""
    translate = _TABLE.get(name_of(function)) if function.namespace == "aten" else None
    given = {name: value for name, value in given.items() if name != "out"}
    if not translate or not _takes(translate, given):
        return []
    return translate(**given)


def _takes(function: Callable[..., Any], given: dict[str, Any]) -> bool:
    """An overload may have an argument for which we have no counterpart."""
    try:
        inspect.signature(function).bind(**given)
    except TypeError:
        return False
    return True
