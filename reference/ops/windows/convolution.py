"""Convolution and its transpose. Each result and each gradient is a sum of products."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opconform.reference.bounds.accumulating import open_sum
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.dot_products import Contraction, Multiply, Unit, addend, products_of
from opconform.reference.bounds.intervals import (
    ALSO_ANY,
    ALSO_NAN,
    OPEN,
    Enclosure,
    flagged,
    rounded,
    unconstrained,
)
from opconform.reference.model.axes import to_rows
from opconform.reference.model.call import Call, InvalidCall, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, TYPES, Array
from opconform.reference.model.signature import Arg, Input, Signature, Sizes
from opconform.reference.model.windows import Slide, Window, each, per_axis, window_of
from opconform.reference.op import Op, shared_dtype
from opconform.reference.ops.windows.geometry import (
    DILATION,
    PADDINGS,
    STRIDES,
    Args,
    Shapes,
    at_least,
    check_image,
    check_positive,
    check_window,
    moved,
    not_empty,
    ranked,
    spatial_arg,
    spatial_sizes,
)

CONVOLUTION_METHOD = Switch(
    "convolution_method",
    "May a float32 or float64 convolution go through Winograd's transform or a Fourier transform?",
    "conv([[[1e8, 1, 1]]], [[[0, 1]]]) in float32",
    {"direct": "[[[1, 1]]]", "transformed": "anything within an error that grows with the 1e8"},
)
# What the transforms of Winograd's F(2, 3), F(4, 3) and F(6, 3) can magnify an error by, along one axis.
WINOGRAD_GAIN = 64
_TRANSFORM_ROUNDINGS = 16  # along one axis


@dataclass(frozen=True)
class _Correlation:
    """Three bilinear maps between an image, the filters and their responses. Padding is never multiplied."""

    window: Window
    groups: int

    def _grouped(self, values: Array) -> Array:
        """As [groups, channels, batch, *size]."""
        batch, channels, *size = values.shape
        return np.moveaxis(values.reshape(batch, self.groups, channels // self.groups, *size), 0, 2)

    def _slid(self, values: Array, filters: Array, back: bool) -> Array:
        source = self._grouped(values)
        matrices = filters.reshape(self.groups, -1, filters.shape[1], *self.window.kernel)
        order = (*range(3, matrices.ndim), 0, *((2, 1) if back else (1, 2)))
        matrices = np.ascontiguousarray(matrices.transpose(order))
        size, channels = self.window.size if back else self.window.count, matrices.shape[-2]
        total = np.zeros((self.groups, channels, len(values), *size), np.result_type(values, filters))
        for tap, elements, windows in self.window.taps:
            read, written = source[windows if back else elements], total[elements if back else windows]
            written += (matrices[tap] @ _columns(read)).reshape(written.shape)
        return np.moveaxis(total, 2, 0).reshape(len(values), self.groups * channels, *size)

    def responses(self, image: Array, filters: Array) -> Array:
        return self._slid(image, filters, back=False)

    def image(self, responses: Array, filters: Array) -> Array:
        return self._slid(responses, filters, back=True)

    def filters(self, image: Array, responses: Array) -> Array:
        left, right = self._grouped(responses), self._grouped(image)
        total = np.zeros((*left.shape[:2], right.shape[1], *self.window.kernel), np.result_type(left, right))
        by_tap = np.moveaxis(total, (0, 1, 2), (-3, -2, -1))
        for tap, elements, windows in self.window.taps:
            by_tap[tap] = _columns(left[windows]) @ _columns(right[elements]).mT
        return total.reshape(responses.shape[1], *total.shape[2:])


def _columns(values: Array) -> Array:
    return values.reshape(*values.shape[:2], math.prod(values.shape[2:]))


def _result(transposed: bool, call: Call, dialect: Dialect) -> TensorType:
    check_image(call)
    x, weight, bias, groups = call.x, call.inputs["weight"], call.inputs.get("bias"), call.args["groups"]
    if weight.ndim != x.ndim or 0 in weight.shape:
        raise UndefinedCall("a weight that is empty, or of another rank than x, is left to each library")
    check_positive(call, "stride", "dilation", "groups")
    wide, narrow = weight.shape[0], weight.shape[1] * groups
    channels, filters = (wide, narrow) if transposed else (narrow, wide)
    if x.shape[1] != channels or wide % groups:
        shapes = f"x {list(x.shape)} and weight {list(weight.shape)}"
        raise InvalidCall("shape", f"the channels of {shapes} do not agree with groups={groups}")
    if bias and bias.shape != (filters,):
        if bias.size in (1, filters):
            raise UndefinedCall("broadcasting a bias is left to each library")
        raise InvalidCall("shape", f"the bias has shape {list(bias.shape)}, for {filters} channels")
    for tensor in call.inputs.values():
        shared_dtype(x, tensor, dialect)
    window = window_of(call, transposed)
    check_window(window, dialect)
    if transposed:
        extras = zip(per_axis(call, "output_padding"), window.slides, strict=True)
        if any(not 0 <= extra < max(slide.stride, slide.dilation) for extra, slide in extras):
            raise UndefinedCall("output_padding beyond the stride and the dilation is left to each library")
        if min(window.size) < 1:
            raise UndefinedCall("padding that crops the whole result is left to each library")
    return TensorType(x.dtype, (x.shape[0], filters, *(window.size if transposed else window.count)))


def _by_plane(ufunc: np.ufunc, values: Array) -> Array:
    """Each channel of each image or filter, reduced to one element."""
    return np.asarray(ufunc.reduce(values, tuple(range(2, values.ndim)), keepdims=True))


def _sums(
    multiply: Any,
    groups: _Correlation,
    left: Array,
    right: Array,
    context: Context,
    bias: Array | None = None,
) -> Enclosure:
    """`multiply` is one of the three maps of `_Correlation`."""
    sliding: Multiply = partial(multiply, groups)
    point = Window((Slide(1, 1, 1, 0, 1),) * (left.ndim - 2))
    by_plane: Multiply = partial(multiply, _Correlation(point, groups.groups))
    unit = Unit.of(context.call.x.dtype, context)
    products = products_of(Contraction(sliding), left, right, unit)
    found = products.enclosure(unit) if bias is None else products.plus(addend(bias, unit)).enclosure(unit)
    narrow = TYPES[context.result.dtype].is_narrow
    if bias is not None and narrow:
        found = _or_added_later(found, products.enclosure(unit), bias, context)
    if not narrow and max(groups.window.kernel) > 1 and context.dialect[CONVOLUTION_METHOD] == "transformed":
        return _transformed(found, by_plane, left, right, context)
    if (special := ~np.isfinite(right)).any():
        # A kernel may multiply the zeros of its padding, or those between the elements of a strided input.
        every = by_plane(np.ones(left.shape[:2] + point.size), _by_plane(np.add, special * 1.0))
        found = flagged(found, sliding(np.ones(left.shape), special * 1.0) < every, ALSO_NAN | OPEN)
    return found


def _or_added_later(fused: Enclosure, sums: Enclosure, bias: Array, context: Context) -> Enclosure:
    """The bias may be added to sums that were stored in the dtype, as PyTorch does after cuDNN."""
    stored = rounded(sums, context.result.dtype)
    low, high = (end.astype(np.float64) + bias.astype(np.float64) for end in (stored.low, stored.high))
    usual = np.isfinite(low) & np.isfinite(high)
    low, high = (
        np.where(usual, np.minimum(low, fused.low), fused.low),
        np.where(usual, np.maximum(high, fused.high), fused.high),
    )
    return flagged(fused.but(low=low, high=high), ~usual & np.isfinite(sums.exact), ALSO_ANY)


def _transformed(
    direct: Enclosure, by_plane: Multiply, left: Array, right: Array, context: Context
) -> Enclosure:
    """A transform mixes the elements of a plane, so its error follows the whole plane and not one window."""
    arithmetic, axes = context.arithmetic(), left.ndim - 2
    sizes = [np.abs(arithmetic.widen(one)) for one in (left, right)]
    special = [_by_plane(np.maximum, ~np.isfinite(one)) * 1.0 for one in sizes]
    sizes = [np.where(np.isfinite(one), one, 0) for one in sizes]
    ones = [np.ones_like(one) for one in special]
    masses, planes = _by_plane(np.add, sizes[1]), by_plane(*ones)
    winograd = WINOGRAD_GAIN**axes * by_plane(_by_plane(np.maximum, sizes[0]), masses)
    winograd *= arithmetic.growth(planes + _TRANSFORM_ROUNDINGS * axes)
    # Three transforms of at most this many stages, each of which rounds 8 times.
    stages = sum([(2 * (a + b)).bit_length() for a, b in zip(left.shape[2:], right.shape[2:], strict=True)])
    fourier = by_plane(np.sqrt(_by_plane(np.add, sizes[0] ** 2)), masses) * arithmetic.growth(
        planes + 24 * stages
    )
    error = np.maximum(winograd, fourier) + planes * WINOGRAD_GAIN**axes * arithmetic.smallest_normal
    found = direct.but(low=direct.low - error, high=direct.high + error)
    found = flagged(found, error > arithmetic.largest * arithmetic.unit, ALSO_ANY)
    touched = by_plane(special[0], ones[1]) + by_plane(ones[0], special[1]) > 0
    return unconstrained(found, np.broadcast_to(touched, found.shape))


def _convolve(transposed: bool, call: Call, context: Context) -> Mapping[str, Enclosure]:
    x, weight, *bias = context.arrays
    maps = _Correlation(window_of(call, transposed), call.args["groups"])
    multiply = _Correlation.image if transposed else _Correlation.responses
    return {
        "values": _sums(
            multiply, maps, x, weight, context, *[one.reshape(-1, *[1] * (x.ndim - 2)) for one in bias]
        )
    }


def _gradient(transposed: bool, call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    (x, weight, *bias), upstream = context.arrays, call.grad.values.astype(call.x.values.dtype)
    maps = _Correlation(window_of(call, transposed), call.args["groups"])
    multiply = _Correlation.responses if transposed else _Correlation.image
    image, responses = (upstream, x) if transposed else (x, upstream)
    found = {
        "x": _sums(multiply, maps, upstream, weight, context),
        "weight": _sums(_Correlation.filters, maps, image, responses, context),
    }
    if bias:
        terms = to_rows(upstream, (0, *range(2, upstream.ndim)))
        found["bias"] = open_sum(terms, bias[0].shape, context.arithmetic())
    return found


def _terms(transposed: bool, call: Call) -> int:
    weight = call.inputs["weight"]
    return weight.size // (weight.shape[1] * call.args["groups"] if transposed else weight.shape[0])


def _cost(transposed: bool, call: Call) -> float | None:
    weight = call.inputs["weight"]
    return window_of(call, transposed).work(call.x.shape[0] * math.prod(weight.shape[:2]))


def _groups(value: int, shapes: Shapes, args: Args) -> int:
    return max(shapes["x"][1] // max(shapes["weight"][1], 1), 1)


def _transposed_groups(value: int, shapes: Shapes, args: Args) -> int:
    if "bias" in shapes:
        return max(shapes["bias"][0] // max(shapes["weight"][1], 1), 1)
    return math.gcd(value, shapes["x"][1])


def _output_padding(value: Any, shapes: Shapes, args: Args) -> Any:
    limits = tuple(map(max, ranked("stride", shapes, args), ranked("dilation", shapes, args)))
    return moved(value, limits, lambda extra, limit: min(extra, limit - 1))


def _sizes(transposed: bool, sizes: Sizes, args: Args) -> Sizes:
    """The groups are those of the argument, and the image is large enough to give a result."""
    sizes = not_empty(sizes, args) | {"groups": args["groups"]}
    kernel = spatial_sizes(sizes, "kernel").values()
    steps = zip(
        kernel, *[each(args[name], len(kernel)) for name in ("stride", "padding", "dilation")], strict=True
    )
    rooms = [
        (dilation * (taps - 1) - 2 * padding, max(stride, 1)) for taps, stride, padding, dilation in steps
    ]
    return at_least(sizes, [1 - room // stride if transposed else 1 + room for room, stride in rooms])


def _declared(name: str, summary: str, weight: str, args: tuple[Arg, ...], transposed: bool) -> Op:
    inputs = (
        Input("x", "batch groups*channels *size"),
        Input("weight", f"{weight} *kernel"),
        Input("bias", "groups*filters", optional=True),
    )
    signature = Signature(
        inputs,
        args=args,
        dtypes=FLOATS,
        along=("channels", "size", "kernel"),
        spatial=("size", "kernel"),
        fit=partial(_sizes, transposed),
    )
    return Op(
        name,
        summary,
        signature,
        partial(_convolve, transposed),
        partial(_gradient, transposed),
        algebra="convolution",
        infer=partial(_result, transposed),
        terms=partial(_terms, transposed),
        cost=partial(_cost, transposed),
    )


_STRIDE = spatial_arg("stride", 1, STRIDES, "The step from one window to the next.")
_GROUPS = "How many parts the channels fall into. Each part has filters of its own."

OPS = (
    _declared(
        "conv",
        "The cross-correlation of each image with each filter, in 1 to 3 dimensions.",
        "groups*filters channels",
        (
            _STRIDE,
            spatial_arg("padding", 0, PADDINGS, "How many zeros lie on each side of the input."),
            DILATION,
            Arg("groups", "integer", 1, (2, 3), _GROUPS, fit=_groups),
        ),
        transposed=False,
    ),
    _declared(
        "conv_transpose",
        "The gradient of `conv` for its input, as an op: each element adds a filter to the result.",
        "groups*channels filters",
        (
            _STRIDE,
            spatial_arg("padding", 0, PADDINGS, "How much is cut from each side of the result."),
            spatial_arg(
                "output_padding", 0, (1, 2, (1, 0, 1)), "How much less is cut from its end.", _output_padding
            ),
            Arg("groups", "integer", 1, (2, 3), _GROUPS, fit=_transposed_groups),
            DILATION,
        ),
        transposed=True,
    ),
)
