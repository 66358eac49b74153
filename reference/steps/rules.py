"""The few classes into which ATen's ops fall, and how far each may err.

Errors are in units of `u`, the unit roundoff of float32, or of float64 in a float64 step. Each is about twice
the loosest budget among CUDA's fast forms, OpenCL, SLEEF and XLA. docs/tolerances-formulas.md has the table.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import torch

if TYPE_CHECKING:
    from opconform.reference.steps.tape import Step

Kind = Literal["moves", "rounds", "adds", "accumulates", "ranks", "unknown"]


@dataclass(frozen=True)
class Rule:
    kind: Kind
    elementwise: bool = False
    relative: float = 0
    absolute: Callable[..., Any] | None = None  # of the result, and then the step's arguments
    # How many roundings it is allowed in a half dtype, and how many besides the last if it gives an output.
    roundings: float = 0
    before_last: float = 0
    # The next three name arguments by position. A small error in these can have a large effect.
    jumps: tuple[int, ...] = ()
    pole: int | None = None
    levels_off: int | None = None
    # For a sum: how many terms it has, or None to count them.
    terms: "Callable[[Step], int] | None" = None
    averages: bool = False
    narrow: bool = False  # a sum of a few terms, which autograd could as well have added up in the dtype
    resamples: bool = False  # its weights come from coordinates, which are rounded too


MOVE = Rule("moves")
ROUND = Rule("rounds", True, 2, roundings=1.1)  # a cast, which says just how much precision is wanted
QUANTIZE = Rule("moves", True, jumps=(0,))
UNKNOWN = Rule("unknown", relative=32, roundings=2.5)
UNKNOWN_FUNCTION = replace(UNKNOWN, elementwise=True)

_CHOOSE = Rule("moves", True)
_MULTIPLY = Rule("rounds", True, 4, roundings=1.5)
# A quotient may be a product with a reciprocal, and a reciprocal root a quotient.
_DIVIDE = Rule("rounds", True, 8, roundings=2.2, before_last=1.1)
_ADD = Rule("adds", True, roundings=1.5)
_SUM = Rule("accumulates", roundings=1.5)
_AVERAGE = replace(_SUM, averages=True, roundings=2.2, before_last=1.1)
_FEW = replace(_SUM, narrow=True, terms=lambda step: 4 * _ratio(step) + 4)


def _function(absolute: Callable[..., Any] | None = None, **traits: Any) -> Rule:
    """In a half dtype it may be written as several steps, each of which rounds."""
    return Rule("rounds", True, 12, absolute, roundings=2.5, **traits)


def _power(y: Any, base: Any, exponent: Any) -> Any:
    """As exp2(exponent * log2(base))."""
    if not isinstance(exponent, torch.Tensor) and abs(exponent) <= 4 and 2 * exponent % 1 == 0:
        return None
    return y.abs() * (4 * y.abs().log().abs() + 12 * abs(exponent))


def _ratio(step: "Step") -> int:
    """How many elements of the first operand there are to each of the result."""
    return math.ceil(step.operands[0].size / max(step.results[0].size, 1))


def _inner(step: "Step") -> int:
    return step.operands[0].shape[-1]


def _window(step: "Step") -> int:
    kernel = step.argument("kernel_size")
    return int(math.prod(kernel) ** (int(step.name[len("avg_pool")]) // len(kernel)))


def _convolved(step: "Step") -> int:
    """The products in all, shared among the elements of the result."""
    weight, forward = step.argument("weight"), step.name == "convolution"
    output = step.results[0] if forward else step.argument("grad_output")
    swept = step.argument("input") if step.argument("transposed") else output
    return math.ceil(swept.size * math.prod(weight.shape[1:]) / max(step.results[0].size, 1))


def _scanned(step: "Step") -> int:
    return int((step.operands[0].shape or (1,))[step.argument("dim")])


def _ranks(text: str, dims: str = "123") -> str:
    return " ".join([text.replace("#", dim) for dim in dims])


_GROUPS: dict[str, Rule] = {
    "cat stack index index_select gather take embedding flip roll repeat repeat_interleave tril triu"
    " constant_pad_nd index_put _index_put_impl _unsafe_index index_copy index_fill scatter masked_scatter"
    " masked_select nonzero select_backward slice_backward diagonal_backward select_scatter slice_scatter"
    " diagonal_scatter as_strided_scatter diag_embed block_diag im2col pixel_shuffle pixel_unshuffle"
    " channel_shuffle zeros ones eye zero zeros_like ones_like new_zeros new_ones any all count_nonzero"
    " amax amin aminmax max min median nanmedian kthvalue mode cummax cummin masked_scatter_backward "
    + _ranks(
        "reflection_pad#d replication_pad#d upsample_nearest#d _upsample_nearest_exact#d max_unpool#d"
    ): MOVE,
    "full full_like new_full scalar_tensor fill": MOVE,
    "neg abs relu where masked_fill maximum minimum fmax fmin clamp clamp_min clamp_max hardtanh copysign"
    " nan_to_num eq ne isnan isinf isposinf isneginf logical_and logical_or logical_not logical_xor"
    " complex conj_physical _conj_physical": _CHOOSE,
    "lt le gt ge": replace(_CHOOSE, jumps=(0, 1)),
    "floor ceil round trunc sign sgn signbit threshold hardshrink heaviside": QUANTIZE,
    "bucketize searchsorted floor_divide histc": replace(MOVE, jumps=(0, 1)),
    "threshold_backward hardtanh_backward hardshrink_backward softshrink_backward": replace(
        _CHOOSE, jumps=(1,), levels_off=1
    ),
    "argmax argmin topk sort " + _ranks("max_pool#d_with_indices adaptive_max_pool#d", "23"): Rule("ranks"),
    "mul leaky_relu": _MULTIPLY,
    "leaky_relu_backward": replace(_MULTIPLY, jumps=(1,)),
    "sqrt": replace(_MULTIPLY, relative=8),
    "div": replace(_DIVIDE, pole=1),
    "reciprocal rsqrt": replace(_DIVIDE, pole=0),
    "pow": replace(_DIVIDE, relative=12, absolute=_power),
    "add sub rsub softshrink": _ADD,
    "remainder fmod frac": replace(_ADD, jumps=(0,)),
    "exp exp2": _function(lambda y, x: 3 * (x * y).abs(), levels_off=0),
    "expm1": _function(lambda y, x: 3 * (x * (y + 1)).abs()),
    "log log2 log10": _function(lambda y, x: 12, pole=0),
    "log1p": _function(),
    "xlogy": _function(lambda y, x, other: 12 * abs(x)),
    "logaddexp logaddexp2": _function(lambda y, a, b: 12 + 4 * torch.maximum(a, b).abs()),
    "sin cos": _function(lambda y, x: 16 + 4 * x.abs()),
    "polar": _function(lambda y, size, angle: size.abs() * (16 + 4 * angle.abs())),
    "tan": _function(lambda y, x: (16 + 4 * x.abs()) * (1 + y * y)),
    # These are all written with one another, and with exp and log, so their errors near 0 are absolute.
    "tanh erf": _function(lambda y, x: 12 * (x != 0), levels_off=0),
    "sigmoid hardsigmoid": _function(lambda y, x: 6, levels_off=0),
    "silu hardswish": _function(lambda y, x: 6 * x.abs()),
    "gelu mish": _function(lambda y, x: 12 * x.abs()),
    "softplus": _function(lambda y, x, beta=1, threshold=20: 12 / abs(beta)),
    "elu celu": _function(lambda y, x, alpha=1, scale=1, *_: 12 * abs(alpha * scale) * (x < 0)),
    # These two are products of three factors, of which one is a rounded output already.
    "sigmoid_backward tanh_backward": _function(lambda y, g, *_: 12 * g.abs(), before_last=2.2),
    "softplus_backward": _function(lambda y, g, *_: 12 * g.abs()),
    "hardsigmoid_backward": _function(jumps=(1,), levels_off=1),
    "elu_backward hardswish_backward": _function(lambda y, g, *_: 16 * g.abs(), jumps=(1, 5)),
    "silu_backward mish_backward": _function(lambda y, g, x: g.abs() * (16 + 12 * x.abs().clamp(max=20))),
    "gelu_backward": _function(lambda y, g, x: g.abs() * (16 + 6 * x.square().clamp(max=36))),
    "sum nansum trace": replace(_SUM, terms=_ratio),
    "cumsum": replace(_SUM, terms=_scanned),
    "mm bmm mv dot vdot": replace(_SUM, terms=_inner),
    "convolution convolution_backward": replace(_SUM, terms=_convolved),
    "index_add scatter_add embedding_dense_backward": _SUM,
    _ranks("avg_pool#d", "23"): replace(_AVERAGE, terms=_window),
    _ranks("_adaptive_avg_pool#d", "23"): replace(_AVERAGE, terms=lambda step: 2 * _ratio(step) + 4),
    _ranks("avg_pool#d_backward", "23"): replace(_FEW, terms=_window),
    _ranks("max_pool#d_with_indices_backward adaptive_max_pool#d_backward", "23"): replace(_FEW, terms=None),
    "col2im unfold_backward "
    + _ranks("_adaptive_avg_pool#d_backward reflection_pad#d_backward replication_pad#d_backward ")
    + _ranks("upsample_nearest#d_backward _upsample_nearest_exact#d_backward"): _FEW,
    " ".join(
        f"upsample_{mode} upsample_{mode}_backward"
        for mode in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
    ): replace(_FEW, resamples=True),
}
_RULES = {name: rule for names, rule in _GROUPS.items() for name in names.split()}

PRODUCTS = frozenset({"mm", "bmm", "mv", "dot", "convolution", "convolution_backward"})


def has_rule(name: str) -> bool:
    return name in _RULES


def rule_of(step: "Step") -> Rule:
    """The rule of an ATen step. It may depend on the arguments, but not on any tensor's values."""
    name, op = step.name, step.op
    if not any(one.is_float for one in (*step.operands, *step.results)):
        return MOVE
    if name in ("max", "min") and len(step.results) == 2:
        return _RULES["topk"]
    if name == "div" and step.argument("rounding_mode"):
        return _RULES["floor_divide"]
    if "index_put" in name and step.argument("accumulate"):
        return _SUM
    if name in ("scatter", "scatter_reduce") and (reduce := step.argument("reduce")):
        return MOVE if reduce in ("amax", "amin") else _SUM if reduce in ("add", "sum", "mean") else UNKNOWN
    if name in ("prod", "cumprod"):
        factors = _ratio(step) if name == "prod" else _scanned(step)
        return replace(_MULTIPLY, elementwise=False, relative=4 + 2 * factors)
    if name == "logcumsumexp":
        terms = _scanned(step)
        return replace(_function(lambda y, *_: (12 + 4 * y.abs()) * terms**0.5 + terms), elementwise=False)
    if name in ("abs", "sgn") and step.operands[0].dtype.is_complex:
        return UNKNOWN_FUNCTION
    if name == "pow" and not isinstance(exponent := step.args[1], type(step.results[0])) and exponent < 0:
        return replace(_RULES[name], pole=0)
    return _RULES.get(name) or (
        UNKNOWN_FUNCTION if torch.Tag.pointwise in getattr(op, "tags", ()) else UNKNOWN
    )
