"""Shrink a failing case until no simpler one fails in the same way.

Hypothesis shrinks the choices behind a case, and a fill gives other values at each length, so that most
steps would lose the failure. This cuts the tensors themselves.
"""

import bisect
import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from opconform.case import Case
from opconform.generation.graph_cases import graph_in
from opconform.generation.inputs import build_call, case_of
from opconform.generation.limits import allowed_sizes
from opconform.generation.shrinking import graphs, simpler
from opconform.generation.shrinking.cutting import Dimensions, holding, tensors_of, values_of, with_tensors
from opconform.reference.graphs import GraphOp
from opconform.reference.model.signature import Input


class Exhausted(Exception):
    """The test of a candidate raises this to end the shrinking."""


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    kind = _GraphShrinker if isinstance(case.declaration, GraphOp) else _Shrinker
    shrinker = kind(case_of(build_call(case), case.id), fails)
    with contextlib.suppress(Exhausted), np.errstate(all="ignore"):
        shrinker.run()
    smallest = shrinker.best
    return with_tensors(
        smallest, {name: simpler.compact(spec) for name, spec in tensors_of(smallest).items()}
    )


class _Shrinker:
    def __init__(self, case: Case, fails: Callable[[Case], bool]) -> None:
        self.best, self._fails = case, fails

    def run(self) -> None:
        before = None
        while before is not self.best:
            before = self.best
            self._exhaust(simpler.fewer_features)
            if self.best.spread:  # each call takes seconds
                return
            for dimension in Dimensions.of(self.best).names():
                self._cut(dimension)
            self._exhaust(lambda case: Dimensions.of(case).lower_ranks())
            self._simplify_values()

    def _simplify_values(self) -> None:
        for name, spec in tensors_of(self.best).items():
            declared = self._declared(name)
            # Zero is an index, but need not lie in any other domain.
            count = None if not declared or declared.is_data else int(bool(declared.below))
            for plainer in simpler.plainer_values(spec.dtype)[:count]:
                self._simplify(name, plainer)

    def _declared(self, tensor: str) -> Input | None:
        return self.best.declaration.signature.input(tensor) if tensor in self.best.inputs else None

    def _adopts(self, candidate: Case) -> bool:
        if failed := self._fails(candidate):
            self.best = candidate
        return failed

    def _exhaust(self, candidates: Callable[[Case], Iterator[Case]]) -> None:
        while any(map(self._adopts, candidates(self.best))):
            pass

    def _cut(self, dimension: str) -> None:
        """Drop ever shorter stretches: from both ends at any length, and from anywhere once they are few."""
        allowed = allowed_sizes(self.best.declaration.signature, dimension)
        found = Dimensions.of(self.best)
        step = 1 << found.sizes.get(dimension, 0).bit_length()
        while step and dimension in found.sizes:
            cuts = _cuts(found.sizes[dimension], step)
            # Where only some sizes are allowed, the greatest that is no longer than what was wanted.
            sizes = [allowed[max(bisect.bisect_right(allowed, len(kept)) - 1, 0)] for kept in cuts]
            # An empty tensor takes another path in most code, and so shows another fault if any.
            cuts = [kept[:size] for kept, size in zip(cuts, sizes, strict=True) if 0 < size <= len(kept)]
            candidates = (found.keeping(dimension, kept) for kept in cuts)
            if any(candidate and self._adopts(candidate) for candidate in candidates):
                found = Dimensions.of(self.best)
            else:
                step //= 2

    def _simplify(self, name: str, plainer: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace all values, or else each half of them, and so on down, within a budget."""
        stretches, budget = [(0, values_of(tensors_of(self.best)[name]).size)], 64
        while stretches and budget:
            start, stop = stretches.pop(0)
            spec = tensors_of(self.best)[name]
            values = values_of(spec)
            flat = values.flatten()
            flat[start:stop] = plainer(flat[start:stop])
            changed = holding(spec, flat.reshape(values.shape))
            if values_of(changed).tobytes() == values.tobytes():
                continue
            budget -= 1
            if not self._adopts(with_tensors(self.best, {name: changed})) and stop - start > 1:
                middle = (start + stop) // 2
                stretches += [(start, middle), (middle, stop)]


def _cuts(length: int, step: int) -> list[np.ndarray]:
    """The positions that are left without a stretch of `step`."""
    starts = range(0, length, step) if length <= 8 * step else (0, length - step)
    return [np.delete(np.arange(length), slice(start, start + step)) for start in starts][::-1]


class _GraphShrinker(_Shrinker):
    """To the fewest steps, and then the smallest tensors. Values come last: they need no new compilation."""

    def run(self) -> None:
        before = None
        while before is not self.best:
            before = self.best
            self._exhaust(graphs.fewer_steps)
            self._exhaust(graphs.fewer_features)
            tried: set[graphs.Axes] = set()
            while axes := next((one for one in graphs.tied_axes(self.best) if one not in tried), None):
                tried.add(axes)
                self._cut_axes(axes)
            self._exhaust(graphs.lower_ranks)
        self._simplify_values()

    def _cut_axes(self, axes: graphs.Axes) -> None:
        name, axis = axes[0]
        step = self.best.inputs[name].shape[axis] - 1  # most faults need only one position, if any
        while step:
            length = self.best.inputs[name].shape[axis]
            cuts = [kept for kept in _cuts(length, step) if len(kept)] + [np.arange(length - step)] * (
                step < length
            )
            distinct = {kept.tobytes(): kept for kept in sorted(cuts, key=len) if len(kept) <= length - step}
            candidates = (graphs.keeping(self.best, axes, kept) for kept in distinct.values())
            if not any(candidate and self._adopts(candidate) for candidate in candidates):
                step //= 2

    def _declared(self, tensor: str) -> Input | None:
        """As the step that asks most of it takes it."""
        steps = graph_in(self.best).steps
        uses = [
            one.declaration.signature.input(own)
            for one in steps
            for own, source in one.sources
            if source == tensor
        ]
        return min(uses, key=lambda one: one.is_data, default=None)
