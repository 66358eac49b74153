"""Named dimensions from trials: which sizes must change together, and how other sizes follow them."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import Dim, group_of
from opconform.reference.model.signature import Sizes

_MOST_SUBSETS = 400  # beyond that, sizes stay tied, which is safe
_LARGEST_STEP = 256


def find_ties(sizes: Sizes, works: Callable[[Sizes], bool], growing: Collection[str] = ()) -> dict[str, Dim]:
    """Each of the sizes in terms of as many free dimensions as can be found.

    A dimension is named after the first size that it is in. A size of 1 stays, unless it is `growing`.
    """
    search = _Search(sizes, works)
    for name in growing:
        search.frees({name: 0}, 1)
    equal = _grouped(sizes, sizes.__getitem__)
    for in_steps in (False, True):
        for group in equal:
            loose = [name for name in group if not search.dims[name].names]
            for subset in _subsets([[name] for name in loose]):
                if not any(search.dims[name].names for name in subset):
                    search.tries(subset, in_steps)
    # Then sizes that differ: a count of heads and a multiple of it, or a batch and its offsets.
    rest = _grouped([name for name in sizes if search.dims[name].factor > 1], search.dims.__getitem__)
    for subset in _subsets(rest, least=2):
        search.tries(subset, in_steps=True)
    for lower, upper in itertools.permutations(rest, 2):
        low, high = search.dims[lower[0]], search.dims[upper[0]]
        if not (low.names or high.names) and high.factor == low.factor + 1:
            search.frees(dict.fromkeys(lower, 0) | dict.fromkeys(upper, 1), low.factor)
    return search.dims


def _grouped(names: Collection[str], key: Callable[[str], object]) -> list[list[str]]:
    groups: dict[object, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return list(groups.values())


def _subsets(parts: Sequence[list[str]], least: int = 1) -> Iterator[list[str]]:
    """The smallest first, and the whole last."""
    counts = range(least, len(parts))
    for chosen in itertools.islice(
        itertools.chain(*[itertools.combinations(parts, n) for n in counts]), _MOST_SUBSETS
    ):
        yield list(itertools.chain(*chosen))
    if len(parts) >= least:
        yield list(itertools.chain(*parts))


def primes(start: int) -> Iterator[int]:
    return (n for n in itertools.count(start) if all(n % k for k in range(2, math.isqrt(n) + 1)))


class _Search:
    """Each dimension that is found moves to a prime of its own, so no later trial works by coincidence."""

    def __init__(self, sizes: Sizes, works: Callable[[Sizes], bool]) -> None:
        self.dims = {name: Dim((), size) for name, size in sizes.items()}
        self._works, self._given = works, set(sizes.values())
        self._point: dict[str, int] = {}

    def tries(self, names: Sequence[str], in_steps: bool) -> bool:
        """With `in_steps`, the sizes may also have to stay multiples of something."""
        common = math.gcd(*[self.dims[name].factor for name in names])
        steps = range(1, min(common // 2, _LARGEST_STEP if in_steps else 1) + 1)
        return any(self.frees(dict.fromkeys(names, 0), common // step) for step in steps if not common % step)

    def frees(self, offsets: Mapping[str, int], value: int) -> bool:
        """Whether a new dimension, which has this value now, can be a factor of all these sizes."""
        dimension = next(iter(offsets))
        while dimension in self._point:
            dimension += "_"
        dims = dict(self.dims)
        for name, offset in offsets.items():
            dims[name] = Dim((*dims[name].names, dimension), (dims[name].factor - offset) // value, offset)

        def works(size: int) -> bool:
            point = self._point | {dimension: size}
            return self._works({name: dim.size(point) for name, dim in dims.items()})

        def unused(start: int) -> Iterator[int]:
            return (
                one for one in primes(start) if one not in self._given and one not in self._point.values()
            )

        # Both ways, since `gather` takes fewer rows of indices than of values. Never 1, which broadcasts.
        larger = next(unused(max(value + 1, 5)))
        if not (works(larger) and (value <= 2 or works(value - 1))):
            return False
        smaller = [next(unused(start)) for start in (5, 13, 29, 61, 127) if start < value]
        self._point[dimension] = next(filter(works, smaller), larger)
        self.dims = dims
        return True


def fit(
    point: Sizes, allowed: Mapping[str, Collection[int]], shapes_at: Callable[[Sizes], Sequence[Shape] | None]
) -> list[list[tuple[Dim | None, set[str]]] | None]:
    """For each axis of each tensor: its size in terms of the dimensions if it can be written, and those
    that change it. None stands for a tensor whose rank changes."""
    base = shapes_at(point)
    assert base is not None
    seen: list[tuple[str, Sizes, Sequence[Shape]]] = []
    for name, size in point.items():
        others: Collection[int] = allowed.get(group_of(name), ())
        if name not in allowed or len(others) > 16:
            near = (size + 1, 2 * size + 1, 2 * size, size - 1, size + 2, 3 * size, size // 2)
            beside = itertools.islice((one for one in others if one != size), 2)
            others = [*[one for one in near if not others or one in others], *beside]
        tried = ((point | {name: one}) for one in dict.fromkeys(others) if one not in (0, 1, size))  # type: ignore[operator]
        found = (
            (name, sizes, shapes)
            for sizes in tried
            if (shapes := shapes_at(sizes)) and len(shapes) == len(base)
        )
        seen += itertools.islice(found, 3)

    def axis(tensor: int, at: int) -> tuple[Dim | None, set[str]]:
        size = base[tensor][at]
        moved = {
            name: (sizes, shapes[tensor][at]) for name, sizes, shapes in seen if shapes[tensor][at] != size
        }
        fits = (
            dim
            for dim in _candidates(point, size, moved)
            if dim.size(point) == size
            and all(dim.size(sizes) == shapes[tensor][at] for _, sizes, shapes in seen)
        )
        return next(fits, None), set(moved)

    return [
        [axis(tensor, at) for at in range(len(shape))]
        if all(len(shapes[tensor]) == len(shape) for *_, shapes in seen)
        else None
        for tensor, shape in enumerate(base)
    ]


def _candidates(point: Sizes, size: int, moved: Mapping[str, tuple[Sizes, int]]) -> Iterator[Dim]:
    for names in (tuple(moved), tuple(moved) * 2):
        yield Dim(names, size // max(math.prod([point[name] for name in names]), 1))
    for name, (sizes, other) in moved.items():
        if (slope := (other - size) // (sizes[name] - point[name])) > 0:
            yield Dim((name,), slope, size - slope * point[name])
