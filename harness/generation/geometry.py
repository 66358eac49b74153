"""Geometries: the ways in which the dimensions of a signature can lie on the axes of its inputs."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from opconform.adapters.scope import Scope
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import Dim, group_of
from opconform.reference.model.layouts import FOUR_DIMENSIONAL
from opconform.reference.model.signature import ENTRIES, Axes, Input, Signature

Axis = int | tuple[int, ...] | None

_FEW = (3, 2, 5, 2, 4, 2)  # sizes that tell dimensions apart, from the last one
_ROOM = 1 << 17  # elements that a call may always have


@dataclass(frozen=True)
class Geometry:
    """A rank, the axis argument, and which dimensions make up a row."""

    ndim: int  # of the first input
    axis: Axis
    dense: int  # dimensions of a sparse tensor
    row: tuple[str, ...]
    signature: Signature = field(compare=False)
    axes: Axes = field(compare=False)
    extra: int = 1  # axes in each `*batch` that the first input lacks

    @functools.cached_property
    def dimensions(self) -> tuple[str, ...]:
        """Those of the tensors' axes, and a sparse tensor's count of entries."""
        names = [name for dims in self.axes.values() for dim in dims for name in dim.names]
        return tuple(dict.fromkeys([*names, *[ENTRIES] * self.signature.sparse]))

    @functools.cached_property
    def holders(self) -> tuple[str, ...]:
        """The inputs that have the row's dimensions."""
        return tuple([name for name, dims in self.axes.items() if set(self.row) & set(_names(dims))])

    @functools.cached_property
    def _lead(self) -> list[str]:
        """The dimensions of the tensor in which the rows lie."""
        data = [name for name in self.holders if self.signature.input(name).is_data]
        names = _names(self.axes[(*data, *self.holders, *self.axes)[0]])
        return [ENTRIES, *names[len(names) - self.dense :]] if self.signature.sparse else names

    @functools.cached_property
    def across(self) -> tuple[str, ...]:
        """The dimensions that count the rows."""
        names = [name for name in dict.fromkeys(self._lead) if name not in self.row]
        alike = len({group_of(name) for name in names}) == 1
        return tuple(names if alike else names[-1:])

    @property
    def has_one_row(self) -> bool:
        return not self.across

    @property
    def runs_down_columns(self) -> bool:
        return not set(self._lead[-1:]) & set(self.row)

    @property
    def path(self) -> tuple[bool, bool, frozenset[str]]:
        """Geometries that differ in this are likely to run other code."""
        return self.has_one_row, self.runs_down_columns, frozenset(map(group_of, self.row))

    def along(self, dimension: str) -> "Geometry":
        return replace(self, row=(dimension,))

    def few(self) -> dict[str, int]:
        return dict(zip(self.dimensions[::-1], itertools.cycle(_FEW), strict=False))

    def sizes(self, rows: int, length: int) -> dict[str, int]:
        """The other dimensions are small. Beside a round length they are round, as far as there is room."""
        sizes = dict(zip(self.row, split(length, len(self.row)), strict=True))
        sizes |= zip(self.across, split(rows, len(self.across)), strict=True)
        others = [name for name in self.dimensions[::-1] if name not in sizes]
        sizes |= dict.fromkeys(others, 1)
        room = max(_ROOM, 4 * self._largest(sizes))
        for wanted in (_FEW, (16,) * (length % 16 == 0)):
            for name, size in zip(others, itertools.cycle(wanted), strict=False):
                sizes |= {name: size} if self._largest(sizes | {name: size}) <= room else {}
        return sizes

    def shaped(self, shape: Shape) -> dict[str, int]:
        """Sizes that give the first input this shape, but for its constants and products."""
        first = next(iter(self.axes.values()))
        return self.few() | {dim.names[0]: size for dim, size in zip(first, shape, strict=True) if dim.names}

    def _largest(self, sizes: dict[str, int]) -> int:
        return max([math.prod([dim.size(sizes) for dim in dims]) for dims in self.axes.values()])


def _names(dims: Sequence[Dim]) -> list[str]:
    return [name for dim in dims for name in dim.names]


@functools.lru_cache(4096)
def split(total: int, parts: int) -> Shape:
    """`parts` whole numbers with this product, as even as may be, the largest last."""
    if parts <= 1:
        return (total,) * parts
    root = max(1, round(total ** (1 / parts)))
    first = next(size for size in range(root, 0, -1) if total % size == 0)
    return tuple(sorted((first, *split(total // first, parts - 1))))


@functools.lru_cache(4096)
def geometries(signature: Signature, ndim: int, axis: Axis = -1) -> tuple[Geometry, ...]:
    """Those with this rank and axis, whether or not the axis is a valid one."""
    first, *others = [{term.dim.name for term in one.terms if term.variadic} for one in signature.inputs]
    extras = (1, 2, 0, 3) if any(groups - first for groups in others) else (1,)
    return tuple([one for extra in extras for one in _geometries(signature, ndim, axis, extra)])


def _geometries(signature: Signature, ndim: int, axis: Axis, extra: int) -> tuple[Geometry, ...]:
    args = {signature.axis.name: axis} if signature.axis else {}
    first = signature.axes_of(signature.inputs[0].name, ndim, args)
    if first is None:
        return ()
    axes = {signature.inputs[0].name: first}
    for one in signature.inputs[1:]:
        if (dims := signature.axes_of(one.name, _rank(one, signature, axes, extra), args)) is None:
            return ()
        axes[one.name] = dims
    plain = Geometry(ndim, axis, 0, (), signature, axes, extra)
    counts = {list(map(group_of, plain.dimensions)).count(group) for group in signature.spatial}
    if counts not in (set(), {1}, {2}, {3}):
        return ()
    if signature.sparse:
        return tuple([replace(plain, row=(ENTRIES,), dense=dense) for dense in range(ndim // 2, -1, -1)])
    # A dimension of one size makes a poor row, unless it is the likeliest: the first input's last.
    names = dict.fromkeys([*_names(first)[::-1], *plain.dimensions])
    free = [name for name in names if len(signature.sizes.get(name, "any")) > 1 or name in _names(first[-1:])]
    along = [name for name in plain.dimensions if name in free and group_of(name) in signature.along]
    if groups := dict.fromkeys([group_of(name) for name in free if name in along]):
        rows = [tuple([name for name in along if group_of(name) == group]) for group in groups]
        return tuple([replace(plain, row=row) for row in rows])
    # If it does not say, the op may work along any dimension.
    return tuple([plain.along(name) for name in free[: 1 if signature.along else None]]) or (plain,)


def _rank(one: Input, signature: Signature, earlier: Axes, extra: int) -> int:
    """That which gives an input the same `*batch` as the earlier ones, and its optional axes if they have."""
    placed = {name for dims in earlier.values() for name in _names(dims)}
    terms = [term for name in earlier for term in signature.input(name).terms]
    declared = {term.dim.name for term in terms}
    lacking = any(term.optional and term.dim.name not in placed for term in terms)
    counts = [
        sum([group_of(name) == term.dim.name for name in placed])
        if term.variadic and term.dim.name in declared
        else extra
        if term.variadic
        else not (term.optional and lacking)
        for term in one.terms
    ]
    return sum(counts)


def is_valid_axis(signature: Signature, ndim: int, axis: Axis) -> bool:
    if not signature.axis:
        return axis == -1
    if axis is None:
        return signature.axis.default is None and (signature.reduces or ndim <= 1)
    named = axis if isinstance(axis, tuple) else (axis,)
    inside = all(-ndim <= one < ndim for one in named) and len({one % ndim for one in named}) == len(named)
    return inside and (signature.axis.kind == "axes" or not isinstance(axis, tuple))


def pinned_axes(scope: Scope) -> list[Axis] | None:
    """The only values of the axis argument that the scope takes, unless it takes any."""
    if not (arg := scope.declaration.signature.axis):
        return [-1]
    if arg.name in scope.fixed or arg.name in scope.defaults:
        given = [scope.fixed.get(arg.name, arg.default)]
    elif not (given := list(scope.choices.get(arg.name, ()))):
        return None
    return [tuple(axis) if isinstance(axis, list) else axis for axis in given]


def geometries_of_rank(scope: Scope, ndim: int) -> list[Geometry]:
    """For each valid way to name axes that the scope allows."""
    signature = scope.declaration.signature
    if (axes := pinned_axes(scope)) is None:
        axes = [*range(-ndim, ndim), None]
        for count in range(1, min(ndim, 6) + 1):
            for number, chosen in enumerate(itertools.combinations(range(ndim)[:6], count)):
                axes.append(chosen if number % 2 else (chosen[-1] - ndim, *chosen[:-1]))
    valid = [axis for axis in axes if is_valid_axis(signature, ndim, axis)]
    return [one for axis in valid for one in geometries(signature, ndim, axis)]


def ranks(scope: Scope, usual: Sequence[int]) -> list[int]:
    """Those of the usual ranks that the scope and its signature take, or failing that some that they do."""
    taken = [4] if set(scope.layouts) <= set(FOUR_DIMENSIONAL) else scope.ndim
    for tried in (usual, sorted(taken or ()), *[[ndim] for ndim in (*range(1, 33), 0)]):
        if found := [n for n in tried if n in (taken or [n]) and geometries_of_rank(scope, n)]:
            return found
    return []


@functools.lru_cache(4096)
def broadcast_axes(signature: Signature, name: str, dims: tuple[Dim, ...]) -> list[tuple[Dim, ...]]:
    """The input's axes as they are, and in each way that it can be broadcast or lack some."""
    terms = signature.input(name).terms
    stretched = itertools.product(*[(dim, Dim(())) if dim.broadcasts else (dim,) for dim in dims[-6:]])
    found = [(*dims[:-6], *tail) for tail in stretched]
    if terms and terms[0].variadic and terms[0].dim.broadcasts:
        leading = sum([group_of(one) == terms[0].dim.name for one in _names(dims)])
        found += [one[count:] for count in range(1, leading + 1) for one in found]
    others = [one for one in signature.inputs if one is not signature.input(name)]
    shared = {term.dim.name for one in others for term in one.terms}
    if any(term.optional and term.dim.name not in shared for term in terms):
        found.append(tuple([term.dim for term in terms if not (term.variadic or term.optional)]))
    return list(dict.fromkeys(found))
