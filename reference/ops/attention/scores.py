"""The weights of a block of queries, and how far a sound method can move each of them.

docs/tolerances-attention.md derives what is computed here.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.balls import DIVISION, FUNCTION
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.dot_products import TF32_PRODUCT, Unit, not_finite_sums
from opconform.reference.model.dialects import Switch
from opconform.reference.model.dtypes import FORMATS, TYPES, Array

HALF_SCORES = Switch(
    "half_scores",
    "May attention in float16 or bfloat16 hold its scores in that dtype, as the plain formula does?",
    "attention(q=[[1, 1]], k=[[256, 1], [256, 0]], v=[[1], [0]], scale=1) in bfloat16",
    {"rounded": "0.73, or 0.5 from scores that both round to 256", "accumulator": "0.73"},
)

_SCALINGS = 8  # roundings of a scale, of its square root and of log2(e), and of the products with them
_LARGEST_SAVED = 2.0**14  # a larger logarithm of a row's total has lost the total
_CUBIC_EXPONENTIAL = 2.0**-13  # the relative error of one whose result is bound for a half dtype
_MOST_GAP = 700.0  # whose exponential float64 still holds


@dataclass(frozen=True)
class Precision:
    """What the steps of attention may round to."""

    wide: Arithmetic  # the accumulator
    stored: Arithmetic  # the dtype, in which the operands of each product are held
    scores: Arithmetic  # one of those two
    unit: Unit
    smallest_normal: float  # as which a matrix unit aligns a smaller factor; 0 without one

    @staticmethod
    def of(context: Context) -> "Precision":
        dtype = context.call.x.dtype
        wide, stored, unit = context.arithmetic(), context.storage(dtype), Unit.of(dtype, context)
        rounded = TYPES[dtype].is_narrow and context.dialect[HALF_SCORES] == "rounded"
        normal = FORMATS[dtype].smallest_normal if unit.fraction else 0
        return Precision(wide, stored, stored if rounded else wide, unit, normal)

    @property
    def tiny(self) -> float:
        """The absolute error of a small weight. An approximate exponential flushes in any dialect."""
        return max(self.stored.underflow, self.wide.smallest_normal)

    @property
    def exponential(self) -> float:
        """The relative error of a weight's exponential, beyond that of a library's function."""
        return _CUBIC_EXPONENTIAL if self.stored.precision < self.wide.precision else 0

    def sizes(self, values: Array) -> Array:
        """The magnitudes of an operand, as a matrix unit aligns them."""
        sizes = np.abs(values)
        return np.where(sizes > 0, np.maximum(sizes, self.smallest_normal), 0)

    def summing(self, terms: Any) -> Any:
        """The error of a sum of so many products, over the total of their sizes."""
        return self.wide.growth(self.unit.roundings * terms + 1) + self.unit.tf32 * TF32_PRODUCT


class Operand(NamedTuple):
    """A tensor in the reference's precision, with zeros in place of what is not finite."""

    values: Array
    sizes: Array
    given: Array | None  # as it came, if it holds NaN or an infinity

    @staticmethod
    def of(given: Array, precision: Precision) -> "Operand":
        wide = precision.wide.widen(given)
        finite = np.isfinite(wide)
        values = wide if (whole := finite.all()) else np.where(finite, wide, 0)
        return Operand(values, precision.sizes(values), None if whole else wide)

    @property
    def whole(self) -> Array:
        return self.values if self.given is None else self.given


@dataclass(frozen=True)
class Weights:
    """Arrays of [..., queries, keys], or with one column where they speak of a row."""

    precision: Precision
    seen: Array  # whether the query may see the key
    exact: Array
    gaps: Array  # each score less its row's largest
    errors: Array  # of each gap, but for a part that the row shares
    peak: Array
    total: Array  # of exp(gaps)
    count: Array  # of the keys that are seen
    special: Array | None  # the NaN or infinity that q and k give a score, seen or not, and else 0
    spoiled: Array  # rows that see a score of NaN or inf
    lost: Array  # rows that see a score which may overflow
    unsteady: Array  # rows that may be NaN: a masked score may overflow, or the largest weight may

    def moved(self, errors: Array) -> Array:
        """The weights, with each gap moved by so much and the total left as it is."""
        return np.asarray(np.exp(np.minimum(self.gaps + errors, _MOST_GAP)) / self.total)

    @functools.cached_property
    def normalising(self) -> Array:
        """The relative error of dividing by the total, or of subtracting its logarithm."""
        wide = self.precision.wide
        # A kernel may divide again after each block of keys, and may add the total up on a matrix unit.
        roundings = (self.precision.unit.roundings + 1) * self.count + DIVISION * (self.gaps.shape[-1] // 16)
        logarithm = np.minimum(np.abs(self.peak) + np.log(self.total), _LARGEST_SAVED)
        return np.asarray(wide.growth(roundings + 2 * FUNCTION + DIVISION) + wide.growth(4) * logarithm)


def _products(q: Operand, k: Operand, scale: float, precision: Precision) -> tuple[Array, Array, Array]:
    """The scaled products, the error of each, and the most that a part of each can be."""
    wide, scores, width = precision.wide, precision.scores, q.values.shape[-1]
    exact, sizes = q.values @ k.values.mT * scale, q.sizes @ k.sizes.mT
    relative = precision.summing(width) + wide.growth(_SCALINGS) + scores.growth(2)
    # Either operand may be scaled first, and then underflow.
    lengths = q.sizes.sum(-1, keepdims=True) + k.sizes.sum(-1, keepdims=True).mT + (width + 2)
    underflow = (sizes > 0) * lengths * (wide.work(scores.underflow) * max(abs(scale), 1))
    error = sizes * (abs(scale) * relative) + np.abs(exact) * scores.growth(3) + underflow
    most = max(q.sizes.max(initial=0), k.sizes.max(initial=0)) * abs(scale)
    return exact, error, np.maximum(sizes * max(abs(scale), 1), most)


def weights_of(
    q: Operand, k: Operand, bias: Array | None, seen: Array, scale: float, precision: Precision
) -> Weights:
    """`bias` is an additive mask, whose -inf `seen` already holds."""
    wide, rounded = precision.wide, precision.scores
    scores, errors, reach = _products(q, k, scale, precision)
    if bias is not None:
        added = scores + bias
        # Adding a small term to a float errs by no more than that term.
        errors = errors + np.fmin(np.abs(added) * rounded.unit, np.abs(scores) + errors)
        scores = added
    special = None
    if q.given is not None or k.given is not None:
        special = not_finite_sums(np.matmul, q.whole, k.whole.mT)
        special = np.where(special == 0, 0, special * scale)
        scores = scores + special
    spoiled = np.asarray((seen & ~(scores < np.inf)).any(-1, keepdims=True))
    live = seen & np.isfinite(scores)
    peak = scores.max(-1, keepdims=True, initial=-np.inf, where=live)
    peak = np.where(peak == -np.inf, 0, peak)
    gaps = np.where(live, scores - peak, -np.inf)
    terms, count = np.exp(gaps), live.sum(-1, keepdims=True)
    total = np.maximum(terms.sum(-1, keepdims=True), 1)
    # Scores and their maximum may be multiplied by log2(e) before the subtraction. That keeps exact ties.
    tied = (gaps == 0) & (errors == 0)
    shifting = 2 * wide.unit * np.abs(peak) - (3 * wide.unit + rounded.unit) * gaps
    # An online method rescales a term once for each larger score.
    rescaling = wide.growth((FUNCTION + 1) * (count - tied.sum(-1, keepdims=True) + 1))
    errors = np.where(live & ~tied, errors + shifting, 0) + rescaling + precision.exponential
    overflows = reach > min(rounded.largest / (1 + rounded.growth(4)), wide.largest / 2)  # times log2(e)
    lost = (overflows & seen).any(-1, keepdims=True) | (np.abs(peak) > rounded.largest)
    # Fused into a product, the shift leaves the largest score its rounding error.
    unsteady = 2 * wide.unit * np.abs(peak) > np.log(precision.stored.largest) / 2
    if bias is not None:  # a mask's own value can be subtracted exactly
        unsteady = unsteady & ~tied.any(-1, keepdims=True)
    unsteady = unsteady | overflows.any(-1, keepdims=True)
    return Weights(
        precision, seen, terms / total, gaps, errors, peak, total, count, special, spoiled, lost, unsteady
    )
