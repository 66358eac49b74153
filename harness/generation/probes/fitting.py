"""Move the probes that a kernel's `supports`, or a formula, leaves out to the nearest sizes that it takes.

The predicate is opaque, so the sizes are found by trying: from some that it took, toward those wanted.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from opconform.generation.building import build, sketch
from opconform.generation.drafts import Draft
from opconform.generation.limits import allowed_sizes, excess_cost, has_hidden_limits, is_defined, room_for
from opconform.generation.probes.sampler import Cycles
from opconform.reference import Call, MalformedCall, UndefinedCall
from opconform.reference.model.call import Shape

Supports = Callable[[Call], bool]

_MULTIPLES = (2, 3, 4, 5, 8, 10, 16, 32, 64, 96, 100, 128, 256, 512, 1024, 4096)
_ROUND = sorted({odd << bits for odd in (1, 3) for bits in range(61)})
# Where to look if a kernel takes no probe as it is drafted, as one that is built for a single length.
_RARE = sorted({*range(1, 300), *range(0, 16385, 32), *range(0, 10001, 100), *_ROUND[:42]} - {0})
_ANCHORS_TRIED, _FULL_SEARCHES = 6, 3
_MOST_ELEMENTS = 1 << 21


def _distance(size: int, other: int) -> float:
    return abs(math.log((size + 0.5) / (other + 0.5)))


def _sizes(draft: Draft) -> Shape:
    return tuple([draft.sizes[name] for name in sorted(draft.sizes)])


def _at(draft: Draft, sizes: Shape) -> Draft:
    return draft.at(dict(zip(sorted(draft.sizes), sizes, strict=True)))


def _kind(draft: Draft) -> Hashable:
    """Drafts of one kind can take one another's sizes."""
    return tuple(draft.axes.values())


def _features(draft: Draft) -> Hashable:
    """All that a predicate may read of a call, but its sizes and values."""
    tensors = [(name, one.dtype, one.layout) for name, one in draft.recipes.items()]
    return (
        _kind(draft),
        draft.dtype,
        *tensors,
        repr(draft.args),
        bool(draft.upstream),
        draft.out,
        draft.budget,
    )


class Fitter:
    def __init__(self, supports: Supports | None) -> None:
        self._supports, self._cycles = supports, Cycles("fitting")
        self._anchors: defaultdict[Hashable, dict[Shape, None]] = defaultdict(dict)  # sizes taken, by kind
        self._searched: set[Hashable] = set()
        self._moves: dict[Hashable, Shape] = {}

    def takes(self, draft: Draft, *, roughly: bool = False) -> bool:
        try:
            call = sketch(draft) if roughly else build(draft)[1]
        except (MalformedCall, UndefinedCall):
            return False
        try:
            with np.errstate(all="ignore"):
                return self._supports is None or bool(self._supports(call))
        except Exception:  # the probe then stays as it is, and the run reports what the predicate raises
            return False

    def learn(self, draft: Draft) -> None:
        """Note the sizes of a probe that the kernel takes."""
        if all(draft.sizes.values()) and not draft.mistake:
            self._anchors[_kind(draft)][_sizes(draft)] = None

    def fitted(self, draft: Draft) -> Draft | None:
        """The probe at sizes that the kernel takes, or None if its sizes are not what keeps it out."""
        anchor = next((sizes for sizes in self._starts(draft) if self._fits(draft, sizes)), None)
        if anchor is None:
            return None
        self._anchors[_kind(draft)][anchor] = None
        sizes = self._nearest(draft, anchor, _sizes(draft))
        return _at(draft, self._nearest(draft, sizes, self._rebalanced(draft, sizes)))

    def _fits(self, draft: Draft, sizes: Shape) -> bool:
        draft, signature = _at(draft, sizes), draft.signature
        if signature.sizes and any(
            size not in allowed_sizes(signature, n) for n, size in draft.sizes.items()
        ):
            return False
        if draft.elements > _MOST_ELEMENTS or not self.takes(draft, roughly=True):
            return False
        return excess_cost(draft) <= 1 and (not has_hidden_limits(draft.scope) or is_defined(draft))

    def _starts(self, draft: Draft) -> Iterator[Shape]:
        known, wanted = list(self._anchors[_kind(draft)]), _sizes(draft)
        if known:
            distances = np.abs(np.log((np.array(known, float) + 0.5) / np.add(wanted, 0.5))).sum(1)
            yield from (known[place] for place in distances.argsort(kind="stable")[:_ANCHORS_TRIED])
            yield min(known, key=math.prod)
        elif (search := (_kind(draft), draft.dtype)) not in self._searched and all(wanted):
            self._searched.add(search)
            yield _sizes(
                draft.at({n: size for n, size in draft.scope.example_sizes.items() if n in draft.sizes})
            )
            taken = {size for anchors in self._anchors.values() for size in next(iter(anchors), ())}
            pool = _RARE if not taken and len(self._searched) <= _FULL_SEARCHES else sorted({16, 128, *taken})
            count = len(wanted)
            yield from ((size,) * count for size in pool)
            for few, size, place in itertools.product((2, 16, 128), pool, range(count)):
                yield (few,) * place + (size,) + (few,) * (count - place - 1)

    def _nearest(self, draft: Draft, sizes: Shape, wanted: Shape) -> Shape:
        """Move one dimension at a time. Those that shrink go first, to leave room under a limit on all."""
        key = (_features(draft), sizes, wanted)
        if key not in self._moves:
            for place in sorted(range(len(sizes)), key=lambda at: (wanted[at] > sizes[at], -wanted[at])):
                before, after = sizes[:place], sizes[place + 1 :]
                size = _nearest_size(
                    sizes[place],
                    wanted[place],
                    lambda size, b=before, a=after: self._fits(draft, (*b, size, *a)),
                )
                sizes = (*before, size, *after)
            for pair in itertools.combinations(range(len(sizes)), 2):
                sizes = self._together(draft, sizes, pair, max([wanted[at] for at in pair]))
            self._moves[key] = sizes
        return self._moves[key]

    def _together(self, draft: Draft, sizes: Shape, pair: tuple[int, int], wanted: int) -> Shape:
        """Two sizes that must be equal, as the lengths in self-attention, can only move at once."""

        def moved(size: int) -> Shape:
            return tuple([size if at in pair else one for at, one in enumerate(sizes)])

        if not sizes[pair[0]] == sizes[pair[1]] < wanted:
            return sizes
        return moved(_nearest_size(sizes[pair[0]], wanted, lambda size: self._fits(draft, moved(size))))

    def _rebalanced(self, draft: Draft, sizes: Shape) -> Shape:
        """Spread out the probes that a limit piles up, and make up for a forced length with fewer rows."""
        excess = _at(draft, sizes).elements / room_for(draft)
        targets = []
        for size, wanted in zip(sizes, _sizes(draft), strict=True):
            factor = 1.0
            if size * 1.5 < wanted:
                factor = self._cycles.next("under", (1, 1, 0.99, 0.76, 0.52))
            elif size > wanted * 1.5:
                factor = self._cycles.next("over", (1, 1, 1.01, 1.3, 2.1)) if size > 16 else 1
            elif excess > 1 and size > 4:
                factor = max(4 / size, 1 / excess)
            targets.append(round(size * factor) if factor != 1 else size)  # a float would round a huge size
        return tuple(targets)


def _nearest_size(taken: int, wanted: int, fits: Callable[..., bool]) -> int:
    if taken == wanted or fits(wanted):
        return wanted
    rounded = {(wanted // step + up) * step for step in _MULTIPLES for up in (0, 1)} - {0}
    candidates = {wanted + 1, *rounded, *(size for size in _ROUND if size <= 2 * max(taken, wanted))}
    nearer = [size for size in candidates if 0 < _distance(size, wanted) < _distance(taken, wanted)]
    nearer.sort(key=lambda size: (_distance(size, wanted), size))
    # An odd size is meant to lie past a seam, and rounding it down would put it on that seam.
    past = sorted(size for size in rounded if wanted % 2 and wanted < size <= 1.25 * wanted)
    size = next(filter(fits, [*past, *nearer]), taken)
    # A limit need not be a round number, and a kernel is most often wrong right at it.
    for bits in reversed(range(min(abs(wanted - size), size).bit_length())):
        step = 1 << bits if wanted > size else -(1 << bits)
        if abs(step) < abs(wanted - size) and fits(size + step):
            size += step
    return size
