"""The noisy runs of one call, and how far they stray from the exact values.

The first runs inject rounding errors alone, which is all that most answers need. Later ones also go the other
way at each near tie and kink, and let the backward pass recompute what it reads.
"""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from opconform.reference.steps import choices
from opconform.reference.steps.chain import Chain, widened
from opconform.reference.steps.errors import accumulator_of, format_of
from opconform.reference.steps.noise import Noise
from opconform.reference.steps.tape import Step, Value, source

_WATCHING = 8  # the run from which the deviations of intermediates are kept
_PUSHING = 16  # and the one from which every third run pushes them to the ends of their reach
_DOUBTING = (32, 64)
_PUSH = 1.25
_LEAST = 8  # u: the radius of any result of arithmetic, relative to it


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
        self.reach: dict[Value, Any] = {}  # the largest deviation of each intermediate that is watched
        self._exact = chain.values([step.operands[0] for step in chain.followed]) if chain.followed else {}
        self._is_watching = False

    def copy(self) -> "Sampler":
        """It can run on, and leave this one as it is."""
        other = copy.copy(self)
        other.spreads, other.reach = dict(self.spreads), dict(self.reach)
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
            found = torch.maximum(found, centre.abs().mul_(_LEAST * accumulator_of(value.dtype).unit))
        return found.expand(centre.shape)

    def typical(self, name: str) -> Any:
        """About what the radius will come to, however few the runs so far."""
        return self.spreads[name][1] * (4 / max(self.runs, 1))

    def ranked(self, ranking: Step) -> tuple[Any, Any]:
        """The exact operand of a ranking, and its radius."""
        x = self._exact[ranking.operands[0]]
        return x, self.reach.get(ranking.operands[0], x.new_zeros(())).expand(x.shape) * 2

    def run_until(self, runs: int) -> None:
        while self.runs < runs:
            if self.runs >= _WATCHING and not self._is_watching:
                self._start_watching()
            noise = Noise(self.chain.signs, self.seed, self.runs, uneven=self.large and self.runs < _PUSHING)
            self.runs += 1
            try:
                self._add(self._run(noise))
            except (
                IndexError,
                RuntimeError,
            ):  # an error moved an index out of range, which a kernel would clamp
                if self.runs == 1 and not self.chain.program.readings and not self._has_computed_indices:
                    raise
            if self.runs in _DOUBTING:
                self._doubt()

    @property
    def _has_computed_indices(self) -> bool:
        return any(
            step.name == "truncate" or step.rule.kind == "unknown" for step in self.chain.program.noisy.steps
        )

    def _add(self, outputs: Mapping[str, Any]) -> None:
        for name, (first, second) in self.spreads.items():
            if (found := outputs[name]).is_floating_point():
                deviation = (found - self.centres[name]).abs_()
                self.spreads[name] = (torch.maximum(first, deviation), deviation.add_(second))
            else:
                self.spreads[name] = (np.minimum(first, found.numpy()), np.maximum(second, found.numpy()))

    def _start_watching(self) -> None:
        chain, steps = self.chain, self.chain.program.noisy.steps
        self._watched = {step: found for step in steps if (found := _watched(step))}
        # A test for equality, such as that for a maximum's gradient, needs both sides from one run.
        compared = {source(one) for step in steps if step.name == "eq" for one in step.operands}
        self._saved = {
            one
            for step in steps
            if step.place.backward
            for one in step.operands
            if one in chain.noisy
            and one.is_float
            and one.step
            and not one.step.place.backward
            and source(one) not in compared
        }
        wanted = [step.operands[at] for step, found in self._watched.items() for at in found]
        wanted += [step.ranking.operands[0] for step in steps if step.ranking]
        self._exact, self._is_watching = chain.values([*wanted, *self._saved, *self._exact]), True

    def _run(self, noise: Noise) -> dict[str, Any]:
        chain, program = self.chain, self.chain.program
        pushes = self.runs > _PUSHING and self.runs % 3 == 0
        recomputes = self._is_watching and self.runs % 3 == 1
        readings = {
            value: seen for value, seen in program.readings if value.is_float and value in chain.noisy
        }
        drift = 1.0  # of the floats that Python has read, and so perhaps of any constant after them

        def drifted(number: float) -> float:
            return number * drift ** noise.random.choice((-1, 1)) if type(number) is float else number

        def perform(step: Step, operands: list[Any]) -> list[Any]:
            nonlocal drift
            if recomputes and step.place.backward:
                pairs = zip(step.operands, operands, strict=True)
                operands = [
                    self._exact[value] if value in self._saved and noise.coin() else one
                    for value, one in pairs
                ]
            if pushes and step in self._watched and step not in chain.followed:
                results = self._pushed(step, operands, noise)
            else:
                results = chain.perturbed(step, operands, noise, drifted if drift != 1 else None)
                if step.name == "constant" and drift != 1 and step.typed:
                    results[0] = results[0] * drifted(1.0)
            if pushes and step.ranking and step.ranking not in chain.followed:
                value = step.ranking.operands[0]
                radius = self._radius_of(value) if value in chain.noisy else None
                results[0] = choices.rerouted(step, operands, results[0], self._exact[value], radius, noise)
            for value, one in zip(step.results, results, strict=True) if self._exact or readings else ():
                if value in readings and one.numel():
                    drift *= 1 + float(
                        ((one - readings[value]) / readings[value]).nan_to_num(0, 0, 0).abs().max()
                    )
                if not pushes and value in self._reaching:
                    deviation = (one - self._exact[value]).abs_().nan_to_num_(0, math.inf)
                    self.reach[value] = torch.maximum(deviation, self.reach.get(value, deviation))
            return results

        given = chain.inputs | {value: one for value, one in self.flushed.items() if noise.coin()}
        held = program.noisy.run(given, perform)
        self.misread = self.misread or chain.misreads(held)
        return {name: held[value] for name, value in program.outputs.items()}

    @property
    def _reaching(self) -> set[Value]:
        return self._late_reaching if self._is_watching else self._early_reaching

    @functools.cached_property
    def _early_reaching(self) -> set[Value]:
        return {step.operands[0] for step in self.chain.followed} & self.chain.noisy

    @functools.cached_property
    def _late_reaching(self) -> set[Value]:
        watched = {step.operands[at] for step, found in self._watched.items() for at in found}
        rankings = {step.ranking.operands[0] for step in self.chain.program.noisy.steps if step.ranking}
        return (watched | rankings) & self.chain.noisy

    def _radius_of(self, value: Value) -> Any:
        return self.reach[value] * _PUSH if value in self.reach else torch.zeros_like(self._exact[value])

    def _pushed(self, step: Step, operands: list[Any], noise: Noise) -> list[Any]:
        """A step that decides something, with each element at one end of its reach."""
        chain, pushed = self.chain, list(operands)
        ranks = step.rule.kind == "ranks"
        for at in [0] if ranks else _operands_at(step, step.rule.jumps):
            value = step.operands[at]
            x, radius = self._exact[value], self._radius_of(value)
            if step.place.backward:  # at a kink, either side's derivative will do
                form = format_of(x.dtype)
                radius = radius + x.abs() * (8 * form.unit) + form.normal * 1024
            if step.place.backward or value in chain.noisy:
                pushed[at] = x + radius.nan_to_num(0, 0, 0) * (noise.signs(x) if ranks else noise.either(x))
        if not ranks:
            return chain.perturbed(step, pushed, noise)
        results = chain.perturbed(step, operands, noise)
        if operands[0].numel() and (step.operands[0] in chain.noisy or not choices.first_wins(step)):
            key = choices.tie_broken(
                step, pushed[0] if noise.coin() else self._exact[step.operands[0]], noise
            )
            results[-1] = step.apply([key], torch.float64)[-1]
        return results

    def _doubt(self) -> None:
        """Leave open what depends on an operand that is too uncertain for runs to find the worst case."""
        masks = {
            step: mask for step in self._watched if (mask := self._in_doubt(step)) is not None and mask.any()
        }

        def perform(step: Step, operands: list[Any]) -> list[Any]:
            results = self.chain.apply(step, operands)
            return [results[0].masked_fill(masks[step], math.nan)] if step in masks else results

        for name, found in self.chain.evaluate(perform).items() if masks else ():
            if found.is_floating_point():
                peak, total = self.spreads[name]
                self.spreads[name] = (peak.expand(found.shape).masked_fill(found.isnan(), math.nan), total)

    def _in_doubt(self, step: Step) -> Any:
        at = step.operand_at(step.rule.levels_off if step.rule.pole is None else step.rule.pole)
        if at is None or (reach := self.reach.get(step.operands[at])) is None or not step.results[0].is_float:
            return None
        x = self._exact[step.operands[at]]
        if step.rule.pole is not None:
            return (reach > 0) & (x.abs() <= reach)
        # The little range in which the function bends is a small target for an error that is much wider.
        distance = -x if step.name in ("exp", "exp2") else x.abs()
        return (reach > 1.5) & (distance < 2 * reach + 8)


def _operands_at(step: Step, positions: tuple[int | None, ...]) -> list[int]:
    found = [step.operand_at(position) for position in positions]
    return [at for at in found if at is not None and not step.operands[at].dtype.is_complex]


def _watched(step: Step) -> list[int]:
    rule = step.rule
    return _operands_at(step, (0,) if rule.kind == "ranks" else (*rule.jumps, rule.pole, rule.levels_off))
