"""A draft of a case: a size for each dimension, and a recipe for each input.

Probes and fuzzed calls are drafts. Their sizes can change, and their tensors still fit one another.
"""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import field, replace
from typing import Any

from opconform.adapters.scope import Scope
from opconform.case import Case, Number
from opconform.reference import Destination
from opconform.reference.model.call import Shape, list_name
from opconform.reference.model.records import record
from opconform.reference.model.signature import ENTRIES, Axes, Signature, Sizes, T


@record
class Recipe:
    """What a tensor holds and how it is laid out, at any shape."""

    fill: str | Number = "normal"  # for an input that is not data, a name in `domains.variants_of`
    layout: str = "contiguous"
    dtype: str = T
    scale: float = 1
    offset: float = 0
    # Under 1, a range that holds zero is cut to the values this near to it, and an end of one to this share.
    reach: float = 1
    variant: int = 0  # of the fill, for the first row
    row: tuple[Number, ...] = ()  # in place of the fill: these values, repeated along each row
    written: tuple[Any, ...] = ()  # the same, repeated over the whole tensor
    planted: tuple[tuple[int, Number], ...] = ()  # values at flat positions, which wrap around
    twin: str = ""  # another input, whose values it shares
    seed: int | None = None  # in place of one that follows from the draft's
    sliced_axis: int = -1
    unit_stride: int | None = None  # for each axis of size 1


@record
class Sparsity:
    """Where the entries of a sparse tensor lie."""

    dense: int = 0  # how many of the last dimensions are dense
    pattern: str = "any"  # a name in `domains.INDEX_PATTERNS`
    index_dtype: str = "int64"
    coalesced: bool = False
    entries: tuple[Shape, ...] = ()  # in place of the pattern: these indices, repeated


@record
class Draft:
    scope: Scope
    axes: Axes  # by input, so a list has one item here
    sizes: Sizes
    along: Collection[str]  # the dimensions that a fill treats as one row
    dtype: str
    recipes: Mapping[str, Recipe]  # by tensor; those of a list are repeated to its length
    args: Mapping[str, Any] = field(default_factory=dict)  # those that the scope pins are put right later
    out: Destination | None = None
    upstream: Recipe | None = None
    repeat: bool = False
    spread: int = 0  # as in a case
    sparsity: Sparsity | None = None
    mistake: Callable[[Case], Case] | None = None  # makes the case an invalid one
    seed: str = ""  # tensors that agree in this, and in name, fill, dtype and shape, hold the same values
    budget: float = 1  # the most that the op's `cost` may be

    @property
    def signature(self) -> Signature:
        return self.scope.declaration.signature

    @property
    def lead(self) -> str:
        """The name of the first tensor."""
        return next(iter(self.recipes))

    @functools.cached_property
    def _shapes(self) -> dict[str, Shape]:
        return {name: tuple([dim.size(self.sizes) for dim in dims]) for name, dims in self.axes.items()}

    def shape(self, tensor: str) -> Shape:
        return self._shapes[list_name(tensor)]

    @property
    def has_negative_size(self) -> bool:
        """As `length-1` is where `length` is 0."""
        return any(size < 0 for shape in self._shapes.values() for size in shape)

    def stored_shape(self, tensor: str) -> Shape:
        """That of the values, which for a sparse tensor is [entries, *dense]."""
        shape = self.shape(tensor)
        return (self.sizes[ENTRIES], *shape[len(shape) - self.sparsity.dense :]) if self.sparsity else shape

    @functools.cached_property
    def elements(self) -> int:
        if counted := self.signature.inputs[0].many:  # each costs something of its own, however small
            return self.sizes[counted] * max(math.prod(self.shape(self.lead)), 256)
        return sum([math.prod(self.stored_shape(name)) for name in self.recipes])

    def at(self, sizes: Sizes) -> "Draft":
        return replace(self, sizes={**self.sizes, **sizes})

    def changed(self, tensor: str | None = None, **changes: Any) -> "Draft":
        """With these changes to the recipe of one tensor, by default the first."""
        tensor = tensor or self.lead
        return replace(self, recipes={**self.recipes, tensor: replace(self.recipes[tensor], **changes)})

    def plain(self) -> "Draft":
        """The same call in the simplest way."""
        recipes = {name: Recipe(one.fill, dtype=one.dtype) for name, one in self.recipes.items()}
        return replace(self, recipes=recipes, out=None, upstream=None, mistake=None, spread=0)

    def with_upstream(self, **changes: Any) -> "Draft":
        return replace(self, upstream=replace(self.upstream or Recipe(), **changes))


def tensor_names(signature: Signature, sizes: Sizes, absent: Collection[str] = ()) -> list[str]:
    """As a call names its tensors."""
    first = signature.inputs[0]
    if first.many:
        return [f"{first.name}[{place}]" for place in range(max(sizes[first.many], 1))]
    return [one.name for one in signature.inputs if one.name not in absent]
