"""Shrink a failing case until no simpler one fails in the same way.

Hypothesis shrinks the choices behind a case, and a fill gives other values at each length, so that most
steps would lose the failure. This cuts the tensors themselves.
"""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from opconform.case import Case
from opconform.generation.inputs import build_call, case_of
from opconform.generation.shrinking import simpler


class Exhausted(Exception):
    """The test of a candidate raises this to end the shrinking."""


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    shrinker = _Shrinker(case_of(build_call(case), case.id), fails)
    with contextlib.suppress(Exhausted), np.errstate(all="ignore"):
        shrinker.run()
    smallest = shrinker.best
    return simpler.with_tensors(
        smallest, {name: simpler.compact(spec) for name, spec in simpler.tensors_of(smallest).items()}
    )


class _Shrinker:
    def __init__(self, case: Case, fails: Callable[[Case], bool]) -> None:
        self.best, self._fails = case, fails

    def run(self) -> None:
        before = None
        while before is not self.best:
            before = self.best
            self._exhaust(simpler.fewer_features)
            for dimension in simpler.dimensions(self.best)[::-1]:
                self._cut(dimension)
            self._exhaust(simpler.lower_ranks)
            for name, spec in simpler.tensors_of(self.best).items():
                for plainer in simpler.plainer_values(spec.dtype):
                    self._simplify(name, plainer)

    def _adopts(self, candidate: Case) -> bool:
        if failed := self._fails(candidate):
            self.best = candidate
        return failed

    def _exhaust(self, candidates: Callable[[Case], Iterator[Case]]) -> None:
        while any(map(self._adopts, candidates(self.best))):
            pass

    def _cut(self, dimension: simpler.Dimension) -> None:
        """Drop ever shorter stretches: from both ends at any length, and from anywhere once they are few."""
        step = 1 << simpler.length_of(self.best, dimension).bit_length()
        while step:
            length = simpler.length_of(self.best, dimension)
            starts = range(0, length, step) if length <= 8 * step else (0, length - step)
            everything = np.arange(length)
            cuts = [np.delete(everything, slice(start, start + step)) for start in starts][::-1]
            # An empty tensor takes another path in most code, and so shows another fault if any.
            if not any(
                len(kept) and self._adopts(simpler.keeping(self.best, dimension, kept)) for kept in cuts
            ):
                step //= 2

    def _simplify(self, name: str, plainer: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace all values, or else each half of them, and so on down, within a budget."""
        stretches, budget = [(0, simpler.values_of(simpler.tensors_of(self.best)[name]).size)], 64
        while stretches and budget:
            start, stop = stretches.pop(0)
            spec = simpler.tensors_of(self.best)[name]
            values = simpler.values_of(spec)
            flat = values.flatten()
            flat[start:stop] = plainer(flat[start:stop])
            changed = simpler.holding(spec, flat.reshape(values.shape))
            if simpler.values_of(changed).tobytes() == values.tobytes():
                continue
            budget -= 1
            if not self._adopts(simpler.with_tensors(self.best, {name: changed})) and stop - start > 1:
                middle = (start + stop) // 2
                stretches += [(start, middle), (middle, stop)]
