"""The elements on which sound kernels may differ by any amount: after an overflow, a NaN or an infinity."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from opconform.reference.steps.chain import Chain, Perform, widened
from opconform.reference.steps.errors import format_of, least_nonzero
from opconform.reference.steps.rules import PRODUCTS
from opconform.reference.steps.tape import CARRIERS, Step, Value

_HUGE = 2.0**40  # a kernel that cubes such a value overflows
_STAND_INS = (7001.0, -7001.0, 0.37)
# Every method gives NaN for NaN in these. A comparison, a maximum or a skipped block may drop it.
_ARITHMETIC = {"add", "sub", "rsub", "neg", "abs", "mul", "div", "reciprocal", "sum", "cumsum", "pow"}
_FUNCTIONS = {"exp", "log", "sqrt", "rsqrt", "sin", "cos", "sigmoid", "silu", "gelu"}
_KEEP_NAN = CARRIERS | PRODUCTS | _ARITHMETIC | _FUNCTIONS | {"cat", "write"}


@dataclass
class Edges:
    """Masks and radii by output, where there are any."""

    free: dict[str, Any] = field(default_factory=dict)
    must_be_nan: dict[str, Any] = field(default_factory=dict)
    least: dict[str, Any] = field(default_factory=dict)  # what a harmless overflow changes
    may_not_be_finite: set[str] = field(default_factory=set)
    overflow: Step | None = None  # the first whose overflow loses part of the answer
    flushed: dict[Value, Any] = field(default_factory=dict)

    def leave_open(self, name: str, mask: Any) -> None:
        self.free[name] = mask | self.free[name] if name in self.free else mask


def _is_inexact(x: Any) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def edges_of(chain: Chain, masks: set[str]) -> Edges:
    """`masks` names the inputs that are declared to be masks."""
    edges, odd = Edges(), {}
    for name, x in chain.tensors.items():
        if not (_is_inexact(x) and x.numel()):
            continue
        sizes, form = x.abs(), format_of(x.dtype)
        least, most = map(float, sizes.aminmax())
        if not math.isfinite(most):
            masked = (chain.has_mask or name in masks) and not x.is_complex()
            if (found := x.isnan() | x.isposinf() if masked else ~x.isfinite()).any():
                odd[name] = found
            most = float(sizes.nan_to_num(0, 0, 0).max())
        if name in odd or (most > _HUGE ** (8 if x.dtype == torch.float64 else 1) and name not in masks):
            edges.may_not_be_finite = set(chain.exact)
        if not least >= form.normal and least_nonzero(sizes) < form.normal and chain.setting.flushes(x.dtype):
            value = chain.program.inputs[name]
            edges.flushed[value] = widened(x.masked_fill(sizes < form.normal, 0), chain.setting.work)
            chain.noisy.add(value)
    if chain.ranks_nan:
        edges.may_not_be_finite = set(chain.exact)
    if odd:
        _after_odd_inputs(chain, odd, edges)
    if chain.overflows:
        _after_overflow(chain, edges)
    # Past an overflow or a NaN, any element may win a maximum and any gate may open.
    steps = chain.program.exact.steps
    if edges.overflow or (chain.ranks_nan and any(one.ranking and one.place.backward for one in steps)):
        for name, exact in chain.exact.items():
            if name.startswith("grad.") or (edges.overflow and name in chain.program.choices):
                edges.leave_open(name, torch.ones_like(exact, dtype=torch.bool))
    return edges


def _gated_each_way(chain: Chain, perform: Perform) -> Iterator[dict[str, Any]]:
    """The outputs if each gate that meets a NaN takes it for a low value, a high one, and one between.

    The gradient of relu is `x > 0` in one kernel, and `not x <= 0` in another.
    """
    gates = {
        step: [at for at in map(step.operand_at, step.rule.jumps) if at is not None]
        for step in chain.program.noisy.steps
        if step.rule.jumps and (step.place.backward or step.results[0].dtype == torch.bool)
    }

    def gated(side: float, step: Step, operands: list[Any]) -> list[Any]:
        for at in gates.get(step, ()):
            if operands[at].is_floating_point():
                operands[at] = operands[at].nan_to_num(side, math.inf, -math.inf)
        return perform(step, operands)

    for side in (-math.inf, math.inf, _STAND_INS[-1]) if gates else (math.nan,):
        yield chain.evaluate(functools.partial(gated, side))


def _after_odd_inputs(chain: Chain, odd: Mapping[str, Any], edges: Edges) -> None:
    """What depends on a NaN or an infinity is found by putting numbers in their places."""
    for number in _STAND_INS:
        tensors = {
            **chain.tensors,
            **{name: chain.tensors[name].masked_fill(at, number) for name, at in odd.items()},
        }
        try:
            finite = chain.evaluate(tensors=tensors)
        except (IndexError, RuntimeError):  # the number made an index
            finite = {
                name: torch.full(one.shape, math.nan, device="cpu") for name, one in chain.exact.items()
            }
        for name, found in finite.items():
            edges.leave_open(name, found != chain.exact[name])
    for outputs in _gated_each_way(chain, chain.apply):
        for name, found in outputs.items():
            edges.leave_open(name, found != chain.exact[name])

    def dropping(step: Step, operands: list[Any]) -> list[Any]:
        floats = [one for one in operands if one.is_floating_point() and one.numel()]
        skips = step.name in PRODUCTS | {"mul"} and any((one == 0).any() for one in floats)
        hides = step.name == "add" and any((one < -1000).any() for one in floats)
        if skips or hides or step.name not in _KEEP_NAN:
            operands = [
                one.nan_to_num(0.37, math.inf, -math.inf) if _is_inexact(one) else one for one in operands
            ]
        return chain.apply(step, operands)

    tensors = {
        **chain.tensors,
        **{name: chain.tensors[name].nan_to_num(math.nan, 0.37, 0.37) for name in odd},
    }
    for name, found in chain.evaluate(dropping, tensors).items():
        if found.is_floating_point() and not name.startswith("grad."):
            edges.must_be_nan[name] = found.isnan() & chain.exact[name].isnan() & ~finite[name].isnan()


def _after_overflow(chain: Chain, edges: Edges) -> None:
    def overflowing(step: Step, operands: list[Any]) -> list[Any]:
        results = chain.apply(step, operands)
        for at, value in enumerate(step.results):
            if found := chain.overflows.get(value):
                results[at] = torch.where(
                    found.where, results[at] * (math.nan if found.either_way else math.inf), results[at]
                )
        return results

    for name, found in [pair for one in _gated_each_way(chain, overflowing) for pair in one.items()]:
        exact = chain.exact[name]
        if not exact.numel():
            continue
        if exact.is_floating_point():
            sizes, change = exact.nan_to_num(0, 0, 0).abs(), (found - exact).abs()
            lost = ~(change <= (sizes + sizes.median()) / 128) & exact.isfinite()
            least = 2 * change.nan_to_num(0, 0, 0)
            edges.least[name] = torch.maximum(least, edges.least.get(name, least))
        else:
            lost = found != exact
        if lost.any():
            edges.leave_open(name, lost)
            edges.overflow = next(iter(chain.overflows)).step
            # Whether a later step multiplies the infinity by zero depends on its method.
            edges.may_not_be_finite |= set(chain.exact)
