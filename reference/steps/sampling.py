"""The noisy runs of one call, and how far they stray from the exact values.

The first runs inject rounding errors alone, which is all that most answers need. Later ones also go the other
way at each near tie and kink, and let the backward pass recompute what it reads.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from opconform.reference.steps.chain import Chain, Perform, widened
from opconform.reference.steps.errors import accumulator_of
from opconform.reference.steps.noise import Noise
from opconform.reference.steps.tape import Step, Value
from opconform.reference.steps.watching import Watch

_WATCHING = 8  # the run from which intermediates are watched, and every third run recomputes them
_PUSHING = 16  # and the one from which every third run pushes them to the ends of their reach
_DOUBTING = (32, 64)
# u: the radius of any result of arithmetic, relative to it. The smallest normal number is added, since a
# subnormal intermediate has few digits, and a later factor scales its error.
_LEAST = 8


class Sampler:
    def __init__(self, chain: Chain, seed: int, large: bool, flushed: Mapping[Value, Any]) -> None:
        """`flushed` has each input that may also be read with zeros for its subnormals, in that form."""
        self.chain, self.seed, self.large, self.flushed = chain, seed, large, flushed
        self.runs = 0
        self.misread = chain.misread
        self.centres = {name: widened(one, chain.setting.work) for name, one in chain.exact.items()}
        # For a float output, the largest deviation and the sum of all. For another, its least and greatest.
        self.spreads: dict[str, tuple[Any, Any]] = {
            name: (one.new_zeros(()),) * 2 if one.is_floating_point() else (one.numpy(), one.numpy())
            for name, one in self.centres.items()
        }
        self.watch = Watch(chain) if chain.followed else None

    def copy(self) -> "Sampler":
        """As it is now. Unless it is watching, the copy can run on and leave this one as it is."""
        other = copy.copy(self)
        other.spreads = dict(self.spreads)
        return other

    def radius(self, name: str) -> Any:
        """The largest deviation, and more by as much as that stands out from the mean.

        Where one rounding dominates, each run shows the worst case and nothing is added. Where many add up,
        the largest is about 3 times the mean, and the radius is 4 standard deviations of the injected error.
        """
        peak, total = self.spreads[name]
        centre, value = self.centres[name], self.chain.program.outputs[name]
        found = (peak / total).nan_to_num_(0).mul_(self.runs / 4).add_(0.75).clamp_(1, 2).mul_(peak)
        if self.large:  # too many elements for each to meet its worst case in a few runs
            found = torch.maximum(found, self.typical(name))
        if value in self.chain.noisy:
            fine = accumulator_of(value.dtype)
            upstream = self.chain.setting.upstream if name.startswith("grad.") else 1
            floor = fine.normal * (upstream if math.isfinite(upstream) else 1)
            found = torch.maximum(found, centre.abs().mul_(_LEAST * fine.unit).add_(floor))
        return found.expand(centre.shape)

    def typical(self, name: str) -> Any:
        """About what the radius will come to, however few the runs so far."""
        return self.spreads[name][1] * (4 / max(self.runs, 1))

    def run_until(self, runs: int) -> None:
        while self.runs < runs:
            if self.runs >= _WATCHING and not self.watch:
                self.watch = Watch(self.chain)
            try:
                self._run(Noise(self.chain.signs, self.seed, self.runs, self.large and self.runs < _PUSHING))
            except (IndexError, RuntimeError):
                # An error can move a computed index out of range, which a kernel would clamp.
                if not any(_may_raise(step) for step in self.chain.program.noisy.steps):
                    raise
            self.runs += 1
            if self.watch and self.runs in _DOUBTING:
                for name, mask in self.watch.in_doubt().items():
                    peak, total = self.spreads[name]
                    self.spreads[name] = (peak.expand(mask.shape).masked_fill(mask, math.nan), total)

    def _run(self, noise: Noise) -> None:
        chain, program, watch = self.chain, self.chain.program, self.watch
        perform, names = _with_readings(chain, noise), list(self.spreads)
        if watch and self.runs >= _PUSHING and self.runs % 3 == 2:
            perform = watch.pushing(perform, noise)
        elif watch and self.runs >= _WATCHING and self.runs % 3 == 0:
            perform = watch.recomputing(perform, noise)
            names = [name for name in names if name.startswith("grad.") or not program.softmaxes]
        elif watch:
            perform = watch.noting(perform)
        given = chain.inputs | {value: one for value, one in self.flushed.items() if noise.coin()}
        held = program.noisy.run(given, perform)
        self.misread = self.misread or chain.misreads(held)
        for name in names:
            (first, second), found = self.spreads[name], held[program.outputs[name]]
            if found.is_floating_point():
                deviation = (found - self.centres[name]).abs_()
                self.spreads[name] = (torch.maximum(first, deviation), deviation.add_(second))
            else:
                self.spreads[name] = (np.minimum(first, found.numpy()), np.maximum(second, found.numpy()))


def _may_raise(step: Step) -> bool:
    return (
        step.name == "truncate" or step.rule.kind == "unknown" or step.name in ("nonzero", "masked_scatter")
    )


def _with_readings(chain: Chain, noise: Noise) -> Perform:
    """Each step with its error. The error of a float that Python has read may be in any later constant."""
    readings = {
        value: seen for value, seen in chain.program.readings if value.is_float and value in chain.noisy
    }
    if not readings:
        return lambda step, operands: chain.perturbed(step, operands, noise)
    drift = 1.0

    def drifted(number: float) -> float:
        return number * drift ** noise.random.choice((-1, 1)) if type(number) is float else number

    def perform(step: Step, operands: list[Any]) -> list[Any]:
        nonlocal drift
        results = chain.perturbed(step, operands, noise, drifted if drift != 1 else None)
        if step.name == "constant" and step.typed:
            results[0] = results[0] * drifted(1.0)
        for value, one in zip(step.results, results, strict=True):
            if value in readings and one.numel():
                errors = (one - readings[value]) / readings[value]
                drift *= 1 + float(errors.nan_to_num(0, 0, 0).abs().max())
        return results

    return perform
