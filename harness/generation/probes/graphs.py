"""Probes of what compilers fuse and rewrite. They are few, since each costs a compilation.

Sizes are odd, and reach past one or two vectors, so that a fused loop has a body and a tail.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from opconform.case import Case, TensorSpec
from opconform.generation import DEPTHS
from opconform.generation.graph_cases import graph_case
from opconform.reference.model.dtypes import FLOATS


@dataclass(frozen=True)
class _Probe:
    name: str
    steps: str
    inputs: Mapping[str, TensorSpec | float]
    depth: str = "standard"  # the least at which it runs
    halves: tuple[str, ...] = ()  # in place of float32, these are tried too. A deep run tries every float
    options: Mapping[str, Any] = field(default_factory=dict)


def _x(*shape: int, fill: str = "normal", dtype: str = "float32", **more: Any) -> TensorSpec:
    return TensorSpec(dtype, shape, fill=fill, **more)


_GRAD, _DYNAMIC = {"grad": True}, {"dynamic": True}
_IMAGE, _FILTER = _x(2, 5, 7, 9), _x(6, 5, 3, 3)
_NORM = {"mean": _x(6), "var": _x(6, fill="uniform", offset=0.01), "gain": _x(6), "shift": _x(6)}

_BEFORE_A_REDUCTION = (
    _Probe(
        "square-sum", "a = square(x); b = sum(a, axis=1)", {"x": _x(5, 133)}, "quick", ("bfloat16",), _GRAD
    ),
    # What pads a vector's tail is harmless before the pointwise op, and not after it.
    _Probe("exp-sum", "a = exp(x); b = sum(a, axis=0)", {"x": _x(37, 19)}),
    _Probe("shift-amax", "a = subtract(x, c); b = amax(a, axis=1)", {"x": _x(3, 37), "c": 9.0}),
    _Probe("abs-amin", "a = abs(x); b = amin(a, axis=1)", {"x": _x(7, 37, fill="one_nan", along=(1,))}),
    _Probe("shift-var", "a = add(x, y); b = var(a, axis=1)", {"x": _x(3, 4099), "y": _x(3, 1, offset=30)}),
    _Probe(
        "compare-count", "a = greater(x, y); b = sum(a, axis=1)", {"x": _x(3, 601), "y": _x(601, offset=-1)}
    ),
    _Probe("relu-cumsum", "a = relu(x); b = cumsum(a, axis=1)", {"x": _x(3, 133)}, "deep"),
    _Probe("relu-argmin", "a = relu(x); b = argmin(a, axis=1)", {"x": _x(19, 37)}),
    _Probe(
        "many-rows",
        "a = permute_dims(x, axes=[1, 0]); b = matmul(m, a); c = square(b); d = sum(c, axis=0)",
        {"x": _x(2**15 + 1, 3), "m": _x(3, 3)},
        "quick",
    ),
)
_LAID_OUT = (
    _Probe("transposed-argmax", "a = negative(x); b = argmax(a)", {"x": _x(19, 37, layout="transposed")}),
    _Probe(
        "permuted-argmin",
        "a = permute_dims(x, axes=[1, 0]); b = add(a, c); d = argmin(b)",
        {"x": _x(5, 7, fill="shuffled"), "c": 1},
        "quick",
    ),
    _Probe(
        "permuted-beside-plain",
        "a = permute_dims(x, axes=[1, 0]); b = multiply(a, y); c = sum(b, axis=1)",
        {"x": _x(37, 19), "y": _x(19, 37)},
        halves=("float16",),
        options=_GRAD,
    ),
    _Probe(
        "permuted-reshape",
        "a = permute_dims(x, axes=[0, 2, 1, 3]); b = reshape(a, shape=[2, 5, 21]); c = add(b, y)",
        {"x": _x(2, 3, 5, 7), "y": _x(21)},
    ),
    _Probe(
        "channels-last-mean", "a = silu(x); b = mean(a, axis=[2, 3])", {"x": _x(2, 19, 5, 7, layout="nhwc")}
    ),
    _Probe(
        "slices-concat",
        "a = slice(x, axis=1, start=19); b = slice(x, axis=1, stop=19);"
        "c = negative(a); d = concat(c, b, axis=1)",
        {"x": _x(3, 37)},
        options=_GRAD,
    ),
    _Probe(
        "slice-of-slice",
        "a = slice(x, axis=1, start=1, step=2); b = slice(a, axis=1, start=2, stop=-1, step=3); c = abs(b)",
        {"x": _x(2, 67)},
    ),
    _Probe(
        "broadcast-sum", "a = broadcast_to(x, shape=[7, 19]); b = sum(a, axis=0)", {"x": _x(1, 19)}, "deep"
    ),
)
_CASTS = (
    _Probe(
        "through-float16",
        "a = astype(x, dtype=float16); b = astype(a, dtype=float32)",
        {"x": _x(37)},
        "quick",
    ),
    _Probe(
        "through-bfloat16",
        "a = astype(x, dtype=bfloat16); b = astype(a, dtype=float32); c = subtract(x, b)",
        {"x": _x(37)},
    ),
    _Probe(
        "through-float32",
        "a = astype(x, dtype=float32); b = astype(a, dtype=float64)",
        {"x": _x(37, dtype="float64")},
    ),
    _Probe("through-int", "a = astype(x, dtype=int32); b = astype(a, dtype=float32)", {"x": _x(37, scale=9)}),
    _Probe(
        "through-int8",
        "a = astype(x, dtype=int8); b = astype(a, dtype=int32); c = sum(b)",
        {"x": _x(67, dtype="int32", scale=40)},
    ),
    _Probe(
        "through-bool",
        "a = astype(x, dtype=bool); b = astype(a, dtype=float32)",
        {"x": _x(37, fill="many_zeros")},
    ),
    _Probe(
        "widened-sum",
        "a = astype(x, dtype=float32); b = square(a); c = mean(b, axis=1)",
        {"x": _x(3, 133, dtype="float16", scale=300)},
    ),
)
_CONSTANTS = (
    _Probe(
        "times-zero",
        "a = multiply(x, c); b = add(a, y)",
        {"x": _x(67, fill="specials"), "c": 0.0, "y": _x(67)},
    ),
    _Probe("minus-itself", "a = subtract(x, x); b = exp(a)", {"x": _x(67, fill="specials")}),
    _Probe("over-and-back", "a = add(x, c); b = subtract(a, c)", {"x": _x(37), "c": 3.0}, "deep"),
    _Probe("two-scales", "a = multiply(x, c); b = divide(a, d)", {"x": _x(37), "c": 0.1, "d": 3.0}),
    _Probe("root-of-square", "a = square(x); b = sqrt(a)", {"x": _x(37)}),
    _Probe("relu-clip", "a = relu(x); b = clip(a, c, d)", {"x": _x(37), "c": -0.5, "d": 0.75}),
    _Probe(
        "whole-division",
        "a = floor_divide(x, c); b = remainder(a, d)",
        {"x": _x(67, dtype="int32", scale=9), "c": 4, "d": 8},
    ),
    _Probe(
        "constant-mask",
        "a = where(keep, x, c); b = softmax(a)",
        {"x": _x(5, 19), "keep": _x(5, 19, fill="mask", dtype="bool", along=(1,)), "c": float("-inf")},
        options={"constants": ("keep",), **_GRAD},
    ),
)
_USED_TWICE = (
    _Probe(
        "written-softmax",
        "a = amax(x, axis=1, keepdims=True); b = subtract(x, a); c = exp(b);"
        "d = sum(c, axis=1, keepdims=True); e = divide(c, d)",
        {"x": _x(5, 37, scale=3)},
        "quick",
        ("float16",),
        _GRAD,
    ),
    _Probe(
        "written-layer-norm",
        "a = mean(x, axis=-1, keepdims=True); b = subtract(x, a); c = pow(b, two);"
        "d = mean(c, axis=-1, keepdims=True); e = add(d, eps); f = sqrt(e);"
        "g = divide(b, f); h = multiply(g, w); i = add(h, shift)",
        {"x": _x(2, 3, 37, scale=0.01), "two": 2.0, "eps": 1e-3, "w": _x(37), "shift": _x(37)},
        options={"constants": ("w", "shift")},
    ),
    _Probe(
        "gate",
        "a = sigmoid(x); b = multiply(x, a); c = multiply(b, y)",
        {"x": _x(67), "y": _x(67)},
        options=_GRAD,
    ),
    _Probe(
        "rows-and-columns",
        "a = tanh(x); b = sum(a, axis=0); c = sum(a, axis=1); d = multiply(b, c)",
        {"x": _x(19, 19)},
    ),
    _Probe(
        "scatter-beside-its-input",
        "a = negative(x); b = index_add(a, index, y); c = subtract(b, a)",
        {"x": _x(7, 5), "index": _x(9, fill="indices", dtype="int64", scale=7), "y": _x(9, 5)},
    ),
)
_EPILOGUES = (
    _Probe(
        "linear-gelu",
        "a = matmul(x, w); b = add(a, bias); c = gelu(b)",
        {"x": _x(5, 19), "w": _x(19, 7, scale=0.3), "bias": _x(7)},
        "quick",
        ("bfloat16",),
        _GRAD,
    ),
    _Probe(
        "linear-scaled",
        "a = matmul(x, w); b = add(a, bias); d = multiply(b, c)",
        {"x": _x(7, 19), "w": _x(19, 7), "bias": _x(7, 1), "c": 0.1},
        options={"constants": ("w", "bias")},
    ),
    _Probe(
        "written-attention",
        "a = permute_dims(k, axes=[0, 1, 3, 2]); b = matmul(q, a); d = divide(b, c);"
        "e = softmax(d); f = matmul(e, v)",
        {"q": _x(2, 3, 5, 8), "k": _x(2, 3, 7, 8), "v": _x(2, 3, 7, 8), "c": 3.0},
    ),
    _Probe(
        "conv-norm-relu",
        "a = conv(x, w, padding=1); b = batch_norm(a, mean, var, gain, shift, eps=0.1); c = relu(b)",
        {"x": _IMAGE, "w": _FILTER, **_NORM},
        "quick",
        options={"constants": ("w", *_NORM)},
    ),
    _Probe(
        "conv-residual",
        "a = conv(x, w, padding=1); b = add(a, x); c = hardswish(b)",
        {"x": replace(_IMAGE, layout="nhwc"), "w": _x(5, 5, 3, 3, scale=0.3)},
        options=_GRAD,
    ),
    _Probe(
        "pad-conv",
        "a = pad(x, pad=[1, 0, 2, 1]); b = conv(a, w, stride=2)",
        {"x": _IMAGE, "w": _FILTER},
        options={"constants": ("w",)},
    ),
    _Probe(
        "pad-pool",
        "a = pad(x, pad=[1, 1, 1, 1]); b = avg_pool(a, kernel=3, stride=2, count_include_pad=False)",
        {"x": _IMAGE},
    ),
)
_DYNAMIC_SHAPES = (
    _Probe(
        "dynamic-norm",
        "a = add(x, y); b = rms_norm(a)",
        {"x": _x(5, 37), "y": _x(37)},
        options=_DYNAMIC | _GRAD,
    ),
    _Probe(
        "dynamic-mean",
        "a = slice(x, axis=1, start=-35, step=2); b = mean(a, axis=1)",
        {"x": _x(3, 19)},
        options=_DYNAMIC,
    ),
    _Probe(
        "dynamic-concat",
        "a = concat(x, y, axis=1); b = reshape(a, shape=[-1, 3]); c = amax(b, axis=0)",
        {"x": _x(6, 6), "y": _x(6, 1)},
        "deep",
        options=_DYNAMIC,
    ),
)
_PROBES = (
    *_BEFORE_A_REDUCTION,
    *_LAID_OUT,
    *_CASTS,
    *_CONSTANTS,
    *_USED_TWICE,
    *_EPILOGUES,
    *_DYNAMIC_SHAPES,
)


def _in_dtype(probe: _Probe, dtype: str) -> dict[str, TensorSpec | float]:
    return {
        name: replace(one, dtype=dtype) if isinstance(one, TensorSpec) and one.dtype == "float32" else one
        for name, one in probe.inputs.items()
    }


def graph_probes(depth: str, seed: int) -> Iterator[Case]:
    level = DEPTHS.index(depth)
    for probe in [one for one in _PROBES if DEPTHS.index(one.depth) <= level]:
        # The casts name their dtypes.
        others = ((), probe.halves, () if probe in _CASTS else FLOATS)[level]
        for dtype in dict.fromkeys(["float32", *others]):
            case = graph_case(probe.name, probe.steps, _in_dtype(probe, dtype), seed=seed, **probe.options)
            yield replace(case, origin="probe")
