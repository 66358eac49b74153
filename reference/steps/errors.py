"""How far one step may err, given its exact operands and result."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from opconform.reference.steps.rules import PRODUCTS
from opconform.reference.steps.tape import HALVES, Step, Value, source

_OPERAND_ERROR = 4  # u, for each side of an addition and each operand of an op that has no rule
_UNBIASED_TERMS = 256  # up to here, the bound for random errors also holds if they all go one way
_BLOCK = 1 << 15  # elements, which stay in the cache
_NEARLY = 15 / 16  # of the largest number, from which a slightly different method overflows


class Format(NamedTuple):
    unit: float
    normal: float  # the smallest normal number
    largest: float


@functools.cache
def format_of(dtype: torch.dtype) -> Format:
    info = torch.finfo(dtype)
    return Format(info.eps / 2, info.smallest_normal, info.max)


def accumulator_of(dtype: torch.dtype) -> Format:
    return format_of(torch.float64 if dtype in (torch.float64, torch.complex128) else torch.float32)


class Error(NamedTuple):
    """`size` for each element, with the result's sign; or, if that is None, the same fraction of each."""

    relative: float = 0
    size: Any = None
    shifts: bool = False  # it adds one number to many, so its errors can go one way whatever their signs


class Overflow(NamedTuple):
    where: Any
    either_way: bool = False  # partial sums may overflow in both directions, and give NaN


class Bound(NamedTuple):
    error: Error | None = None
    overflow: Overflow | None = None
    term: float = 0  # the mean size of a sum's terms


class Setting(NamedTuple):
    work: torch.dtype  # of the noisy runs
    flushes: Callable[[torch.dtype], bool]
    upstream: float = 1  # its largest magnitude


def least_nonzero(sizes: Any) -> float:
    """Of magnitudes, among which NaN counts as zero."""
    least = float(sizes.min())
    if least > 0:
        return least
    # Magnitudes are ordered as their bits are. Less one, a zero wraps round to lie above them, as NaN does.
    bits = sizes.contiguous().view(-1).view(torch.uint8).numpy().view(f"u{sizes.itemsize}")
    found = min([(bits[at : at + _BLOCK] - 1).min(keepdims=True) for at in range(0, bits.size, _BLOCK)]) + 1
    least = float(torch.from_numpy(found.view("u1")).view(sizes.dtype))
    return least if least > 0 else math.inf


def _finite(x: Any) -> Any:
    return x.nan_to_num(0, 0, 0)


def bound(
    step: Step, value: Value, operands: Sequence[Any], y: Any, allowance: Any, setting: Setting
) -> Bound:
    """For one float result `y` of a step that does arithmetic."""
    fine, form = accumulator_of(value.dtype), format_of(value.dtype)
    rounds = step.roundings if value.dtype in HALVES else 0
    if not y.numel() or (step.last and step.name == "narrow" and not rounds):
        return Bound()
    sizes = y.abs()
    least, most = map(float, sizes.aminmax())
    if not (finite := math.isfinite(most)):
        least, most = 0, float((sizes := _finite(sizes)).max())
    limit = (fine if step.last else form).largest * _NEARLY
    overflow = Overflow(sizes > limit) if most > limit else None

    relative = step.rule.relative * fine.unit + step.cut + (0 if step.chained else rounds * form.unit)
    # Fast functions and some matrix units flush what is subnormal in float32.
    floor = fine.normal
    if rounds and value.dtype is torch.float16:
        floor = form.normal * form.unit * rounds * (setting.upstream if step.early else 1)
    term = 0.0
    if step.rule.kind == "accumulates":
        more, lost, term = _of_a_sum(step, value, operands, sizes, setting)
        overflow = lost or overflow
    else:
        more = _beyond_relative(step, value, operands, y, sizes)
    if allowance is not None:
        more = allowance if more is None else more + allowance

    if not least and (more is None or value.dtype is torch.float16):
        least = least_nonzero(sizes)
    if value.dtype is torch.float16 and rounds and least < form.normal and setting.flushes(value.dtype):
        floor = form.normal
    underflows = least * max(relative, fine.unit) < floor
    if more is None and finite and not (underflows or y.is_complex()):
        return Bound(Error(relative), overflow)
    size = sizes.clamp(max=floor).add_(sizes, alpha=relative) if underflows else sizes.mul_(relative)
    if more is not None:
        size = size.add_(more).nan_to_num_(0, 0, 0)
    shifts = step.rule.kind == "adds" and (len(operands) < 2 or any(_is_spread(one, y) for one in operands))
    return Bound(
        Error(0, (size if y.is_complex() else size.copysign_(y)).to(setting.work), shifts), overflow, term
    )


def _terms_before(addition: Step) -> float:
    """A product's accumulator may start from the bias, and then rounds at its size for each term."""
    for one in addition.operands:
        if (product := source(one).step) and product.name in PRODUCTS and product.rule.terms:
            terms = product.rule.terms(product)
            return float(min(terms, max(4 * terms**0.5, terms / 4)))
    return 0


def _is_spread(operand: Any, y: Any) -> bool:
    return bool(operand.numel() < y.numel() or 0 in operand.stride())


def _beyond_relative(step: Step, value: Value, operands: Sequence[Any], y: Any, sizes: Any) -> Any:
    rule, unit = step.rule, accumulator_of(value.dtype).unit
    if rule.kind == "adds":
        # Each side errs apart: a kernel may have distributed a factor over them, or recomputed one.
        first, second = (*step.filled(operands)[0], 0)[:2]
        unit = unit * _OPERAND_ERROR + step.chained * 1.1 * format_of(value.dtype).unit
        unit += accumulator_of(value.dtype).unit * _terms_before(step)
        return (abs(first) + abs(second) * abs(step.keywords.get("alpha", 1))) * unit
    if rule.absolute:
        more = rule.absolute(y, *step.filled(operands)[0])
        return None if more is None else more * unit
    if rule.kind != "unknown":
        return None
    if not rule.elementwise:  # it may well cancel, so its error goes by the size of the whole result
        return sizes.max() * (unit * _OPERAND_ERROR * (1 + math.log2(max([2, *map(torch.numel, operands)]))))
    more = 0
    for at, one in enumerate(operands):
        if one.is_floating_point():
            moved = [*operands[:at], one * (1 - _OPERAND_ERROR * unit), *operands[at + 1 :]]
            more = more + _finite((step.apply(moved, torch.float64)[step.results.index(value)] - y).abs())
    return more


def _of_a_sum(
    step: Step, value: Value, operands: Sequence[Any], sizes: Any, setting: Setting
) -> tuple[Any, Overflow | None, float]:
    """The error of a sum of k terms in any order, by an accumulator that rounds or truncates.

    It is u * (k * |sum| + min(k, 4 * sqrt(k)) * sum(|terms|)). The first part is the worst case for terms of
    one sign. Errors are taken to be random where terms cancel, except that many equal terms err alike. So
    each term of the commoner sign that has no partner of the other adds another quarter of a rounding.
    """
    rule, fine = step.rule, accumulator_of(value.dtype)

    def summed(change: Callable[[Any], Any], work: torch.dtype = torch.float64) -> Any:
        terms = [
            change(one).to(work) if given.is_float else one
            for one, given in zip(operands, step.operands, strict=True)
        ]
        return step.apply(terms, work)[0].abs()

    magnitude = summed(torch.abs) if step.name not in PRODUCTS else summed(torch.abs, setting.work).double()
    if rule.terms:
        terms: Any = rule.terms(step)
        factor: Any = min(terms, 4 * terms**0.5) + 2
        most = terms
    else:
        terms = summed(lambda one: one != 0).ceil_()
        factor, most = torch.minimum(terms, 4 * terms.sqrt()) + 2, float(terms.max())
    if most > _UNBIASED_TERMS and not value.dtype.is_complex:
        factor = factor + summed(torch.sign, torch.float32) * (terms if rule.averages else 1) / 4
    total = magnitude * (terms if rule.averages else 1)
    term = float(magnitude.mean()) / max(most, 1)
    limit = (format_of(value.dtype) if rule.narrow else fine).largest * _NEARLY
    overflows = not float(total.max()) <= limit
    # An infinite term is not an overflow.
    lost = Overflow((total > limit) & (sizes > 0), True) if overflows else None
    factor = factor * fine.unit
    if rule.narrow and value.dtype in HALVES:
        factor = factor + format_of(value.dtype).unit * terms**0.5
    more = (
        (magnitude * factor).add_(sizes * (terms * fine.unit)).add_(magnitude.clamp_(max=most * fine.normal))
    )
    if rule.narrow and value.dtype is torch.float16:  # each subnormal term is rounded, by an absolute amount
        form = format_of(value.dtype)
        more = more.add_((magnitude > 0) * (terms * form.normal * form.unit))
    if rule.resamples:
        longest = max([*value.shape[2:], *step.operands[0].shape[2:]])
        more = more.add_(_finite(operands[0]).abs().max() * (longest * terms * fine.unit))
    return more, lost, term if math.isfinite(term) and not rule.averages else 0
