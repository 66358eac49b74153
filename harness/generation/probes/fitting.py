"""Move the probes that a kernel's `supports` leaves out to the nearest sizes that it takes.

The predicate is opaque, so the sizes are found by trying: from some that it took, toward those wanted.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from opconform.generation.probes.finish import outline
from opconform.generation.probes.plan import Plan, Probe
from opconform.generation.probes.resizing import Resizable
from opconform.reference import Call
from opconform.reference.model.call import Shape

Supports = Callable[[Call], bool]

_MULTIPLES = (2, 3, 4, 5, 8, 10, 16, 32, 64, 96, 100, 128, 256, 512, 1024, 4096)
_ROUND = sorted({odd << bits for odd in (1, 3) for bits in range(61)})
# Where to look if a kernel takes no probe as it is drafted, as one that is built for a single length.
_RARE = sorted({*range(1, 300), *range(0, 16385, 32), *range(0, 10001, 100), *_ROUND[:42]} - {0})
_ANCHORS_TRIED, _FULL_SEARCHES = 6, 3
_FEW_ELEMENTS, _MOST_ELEMENTS = 1 << 16, 1 << 21


def _distance(size: int, other: int) -> float:
    return abs(math.log((size + 0.5) / (other + 0.5)))


class Fitter:
    def __init__(self, supports: Supports) -> None:
        self._supports = supports
        self._anchors: defaultdict[Hashable, dict[Shape, None]] = defaultdict(dict)  # sizes taken, by kind
        self._searched: set[Hashable] = set()

    def takes(self, plan: Plan, probe: Probe) -> bool:
        try:
            with np.errstate(all="ignore"):
                return bool(self._supports(outline(plan, probe)))
        except Exception:  # if it also raises on the real call, the run reports that
            return False

    def learn(self, plan: Plan, probe: Probe) -> None:
        """Note the sizes of a probe that the kernel takes."""
        draft = Resizable(plan, probe)
        if all(draft.sizes) and not probe.only_if_invalid:
            self._anchors[draft.kind][draft.sizes] = None

    def fitted(self, plan: Plan, probe: Probe) -> Probe | None:
        """The probe at sizes that the kernel takes, or None if its sizes are not what keeps it out."""
        draft = Resizable(plan, probe)
        anchor = next((sizes for sizes in self._starts(draft) if self._fits(draft, sizes)), None)
        if anchor is None:
            return None
        self._anchors[draft.kind][anchor] = None
        sizes = self._nearest(draft, anchor, draft.sizes)
        return draft.at(self._nearest(draft, sizes, _second_thoughts(draft, sizes)))

    def _fits(self, draft: Resizable, sizes: Shape) -> bool:
        return draft.elements(sizes) <= _MOST_ELEMENTS and self.takes(draft.plan, draft.hollow_at(sizes))

    def _starts(self, draft: Resizable) -> Iterator[Shape]:
        known = list(self._anchors[draft.kind])
        if known:
            distances = np.abs(np.log((np.array(known, float) + 0.5) / np.add(draft.sizes, 0.5))).sum(1)
            yield from (known[place] for place in distances.argsort(kind="stable")[:_ANCHORS_TRIED])
            yield min(known, key=math.prod)
        elif (search := (draft.kind, draft.probe.x.dtype)) not in self._searched and all(draft.sizes):
            self._searched.add(search)
            taken = {size for anchors in self._anchors.values() for size in next(iter(anchors), ())}
            pool = _RARE if not taken and len(self._searched) <= _FULL_SEARCHES else sorted({16, 128, *taken})
            count = len(draft.sizes)
            yield from ((size,) * count for size in pool)
            for few, size, place in itertools.product((2, 16, 128), pool, range(count)):
                yield (few,) * place + (size,) + (few,) * (count - place - 1)

    def _nearest(self, draft: Resizable, sizes: Shape, wanted: Shape) -> Shape:
        """Move one dimension at a time. Those that shrink go first, to leave room under a limit on all."""
        for place in sorted(range(len(sizes)), key=lambda at: (wanted[at] > sizes[at], -wanted[at])):
            before, after = sizes[:place], sizes[place + 1 :]
            size = _nearest_size(
                sizes[place], wanted[place], lambda size, b=before, a=after: self._fits(draft, (*b, size, *a))
            )
            sizes = (*before, size, *after)
        return sizes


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


def _second_thoughts(draft: Resizable, sizes: Shape) -> Shape:
    """Spread out the probes that a limit piles up, and make up for a forced length with fewer rows."""
    excess = draft.elements(sizes) / max(2 * draft.elements(draft.sizes), _FEW_ELEMENTS)
    targets = []
    for size, wanted in zip(sizes, draft.sizes, strict=True):
        factor = 1.0
        if size * 1.5 < wanted:
            factor = draft.plan.deal("under", (1, 1, 0.99, 0.76, 0.52))
        elif size > wanted * 1.5:
            factor = draft.plan.deal("over", (1, 1, 1.01, 1.3, 2.1)) if size > 16 else 1
        elif excess > 1 and size > 4:
            factor = max(4 / size, 1 / excess)
        targets.append(round(size * factor) if factor != 1 else size)  # a float would round a huge size
    return tuple(targets)
