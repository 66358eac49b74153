"""The later runs of a call, which seek out what random errors seldom meet: ties, kinks, poles and overflow.

They need some exact intermediates, and the reach of each: its largest deviation in the plain runs so far.
"""

import math
from typing import Any

import torch

from opconform.reference.steps import choices
from opconform.reference.steps.chain import Chain, Perform
from opconform.reference.steps.errors import format_of
from opconform.reference.steps.noise import Noise
from opconform.reference.steps.tape import Step, Value, source

_PUSH = 1.25  # times the reach
_WIDE = 1.5  # a reach beyond which a function that levels off is far from linear
_BEND = 8  # how far from 0 such a function has not levelled off yet


def _operands_at(step: Step, positions: tuple[int | None, ...]) -> list[int]:
    found = [step.operand_at(position) for position in positions]
    return [at for at in found if at is not None and not step.operands[at].dtype.is_complex]


def _decisive(step: Step) -> list[int]:
    return _operands_at(step, (0,) if step.rule.kind == "ranks" else step.rule.jumps)


def _delicate(step: Step) -> list[int]:
    return _operands_at(step, (step.rule.pole, step.rule.levels_off))


class Watch:
    def __init__(self, chain: Chain) -> None:
        self.chain, steps = chain, chain.program.noisy.steps
        self._decisive = {step: found for step in steps if (found := _decisive(step))}
        watched = {step.operands[at] for step in steps for at in (*_decisive(step), *_delicate(step))}
        watched |= {step.ranking.operands[0] for step in steps if step.ranking}
        self._watched = watched & chain.noisy
        # A test for equality, such as that for a maximum's gradient, needs both sides from one run.
        compared = {source(one) for step in steps if step.name == "eq" for one in step.operands}
        read = {one for step in steps if step.place.backward for one in step.operands if one.is_float}
        forward = {one for one in read & chain.noisy if one.step and not one.step.place.backward}
        self._saved = {one for one in forward if source(one) not in compared}
        self._routed = {step.results[0] for step in steps if step.ranking and step.place.backward}
        softmaxes = chain.program.softmaxes.values()
        self._exact = chain.values([*watched, *self._saved, *self._routed, *softmaxes])
        self._reach: dict[Value, Any] = {}

    def ranked(self, ranking: Step) -> tuple[Any, Any]:
        """The exact operand of a ranking, and its radius."""
        return self._exact[ranking.operands[0]], self._radius(ranking.operands[0], 2)

    def _radius(self, value: Value, factor: float = _PUSH) -> Any:
        return self._reach[value] * factor if value in self._reach else torch.zeros_like(self._exact[value])

    def noting(self, perform: Perform) -> Perform:
        """A plain run, which adds to what is known of each reach."""

        def noting(step: Step, operands: list[Any]) -> list[Any]:
            results = perform(step, operands)
            for value, one in zip(step.results, results, strict=True):
                if value in self._watched:
                    deviation = (one - self._exact[value]).abs_().nan_to_num_(0, math.inf)
                    self._reach[value] = torch.maximum(deviation, self._reach.get(value, deviation))
            return results

        return noting

    def recomputing(self, perform: Perform, noise: Noise) -> Perform:
        """A run whose backward pass does not share the forward pass's errors, so that they do not cancel.

        Weights of attention that are recomputed from a saved logsumexp no longer add up to 1. And a kernel
        sends no gradient through the maximum that a softmax subtracts. That gradient is zero but for the
        errors of the others, which it would cancel.
        """
        softmaxes = self.chain.program.softmaxes
        tops: dict[Value, Any] = dict.fromkeys(softmaxes.values())

        def recomputing(step: Step, operands: list[Any]) -> list[Any]:
            if step.place.backward:
                pairs = zip(step.operands, operands, strict=True)
                operands = [
                    self._exact[value] if value in self._saved and noise.coin() else one
                    for value, one in pairs
                ]
            results = perform(step, operands)
            if (value := step.results[0]) in self._routed and noise.random.random() < 0.75:
                results[0] = self._exact[value]
            if value in tops:
                tops[value] = results[0] - self._exact[value]
            if step in softmaxes and (error := tops[softmaxes[step]]) is not None:
                results[0] = results[0] * error.nan_to_num(0).exp()
            return results

        return recomputing

    def pushing(self, perform: Perform, noise: Noise) -> Perform:
        """A run in which each decision sees its operand at one end of its reach, and errors can overflow."""
        chain = self.chain

        def pushing(step: Step, operands: list[Any]) -> list[Any]:
            if step not in self._decisive or step in chain.followed:
                results = perform(step, operands)
            elif step.rule.kind != "ranks":
                results = perform(step, self._pushed(step, operands, noise))
            else:
                results = perform(step, operands)
                if operands[0].numel() and (step.operands[0] in chain.noisy or not choices.first_wins(step)):
                    key = (
                        self._pushed(step, operands, noise)[0]
                        if noise.coin()
                        else self._exact[step.operands[0]]
                    )
                    results[-1] = step.apply([choices.tie_broken(step, key, noise)], torch.float64)[-1]
            if step.ranking and step.ranking not in chain.followed:
                value = step.ranking.operands[0]
                radius = self._radius(value) if value in chain.noisy else None
                results[0] = choices.rerouted(step, operands, results[0], self._exact[value], radius, noise)
            if step.roundings and not step.last and step.results[0].dtype is torch.float16:
                beyond = results[0].abs() > format_of(torch.float16).largest
                results[0] = torch.where(beyond, results[0] * math.inf, results[0])
            return results

        return pushing

    def _pushed(self, step: Step, operands: list[Any], noise: Noise) -> list[Any]:
        pushed = list(operands)
        for at in self._decisive[step]:
            value = step.operands[at]
            x, radius = self._exact[value], self._radius(value)
            if step.place.backward:  # at a kink, either side's derivative will do
                form = format_of(x.dtype)
                radius = radius + x.abs() * (8 * form.unit) + form.normal * 1024
            if step.place.backward or value in self.chain.noisy:
                signs = noise.signs(x) if step.rule.kind == "ranks" else noise.either(x)
                pushed[at] = x + radius.nan_to_num(0, 0, 0) * signs
        return pushed

    def in_doubt(self) -> dict[str, Any]:
        """The elements of outputs that depend on an operand too uncertain for runs to find the worst case."""
        masks = {}
        for step in self.chain.program.noisy.steps:
            for value in [step.operands[at] for at in _delicate(step) if step.operands[at] in self._reach]:
                x, reach = self._exact[value], self._reach[value]
                if step.rule.pole is not None:
                    mask = (reach > 0) & (x.abs() <= reach)
                else:  # the range in which the function bends is a small target for a much wider error
                    distance = -x if step.name in ("exp", "exp2") else x.abs()
                    mask = (reach > _WIDE) & (distance < 2 * reach + _BEND)
                if mask.any():
                    masks[step] = mask

        def perform(step: Step, operands: list[Any]) -> list[Any]:
            results = self.chain.apply(step, operands)
            return [results[0].masked_fill(masks[step], math.nan)] if step in masks else results

        found = self.chain.evaluate(perform) if masks else {}
        return {name: one.isnan() for name, one in found.items() if one.is_floating_point()}
