"""An op's signature: its inputs, outputs and arguments, and the named dimensions that relate them.

Probes, fitting, fuzzing, shrinking and validation all follow from it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from opconform.reference.model.call import InvalidCall, Shape, UndefinedCall, list_name
from opconform.reference.model.dimensions import Dim, Term, group_of, parse, place
from opconform.reference.model.dtypes import DTYPES, Array

REQUIRED: Any = ...
T = "T"  # the dtype variable of a call: that of its first input
INDEX_DTYPES = ("int64", "int32")
ENTRIES = "entries"  # the dimension that counts a sparse tensor's stored entries
_MOST_FACTORS = 64  # sizes of a dimension that are tried, where the shapes give only a product of it

Sizes = Mapping[str, int]
Axes = Mapping[str, tuple[Dim, ...]]  # for each tensor of a call, the dimension of each axis


@dataclass(frozen=True)
class Input:
    name: str
    dims: str = "..."  # see `dimensions`
    # The dtypes that it may have. Inputs with the same list share the choice. The first is the usual one.
    dtypes: tuple[str, ...] = (T,)
    values: tuple[float, float] | Literal["probabilities", "mask", "sorted"] | None = None  # None is any
    below: str = ""  # it holds indices below this size, written as an axis is in `dims`
    also: tuple[float, ...] = ()  # other values that it may hold, such as an index that is ignored
    make: Callable[[Sizes, "np.random.Generator"], Array] | None = None  # for values with a structure
    optional: bool = False
    many: str = ""  # it is a list of tensors, and this dimension counts them
    sparse: bool = False
    ignored: str = ""  # an argument, such as "ignore_index", whose value it may hold too
    beside: str = ""  # an earlier optional input, with which it comes and goes
    constant: bool = False  # it has no gradient, though it holds floats

    @property
    def terms(self) -> tuple[Term, ...]:
        return parse(self.dims, self.name)

    @property
    def limit(self) -> Dim:
        """The size that its indices are below."""
        return parse(self.below, self.name)[0].dim

    @property
    def is_data(self) -> bool:
        """Whether it may hold any values."""
        return not (self.below or self.values or self.make)


@dataclass(frozen=True)
class Output:
    name: str = "values"
    dims: str | None = None  # None if its shape does not follow from the inputs' dimensions
    dtype: str = T
    keeps: str = ""  # a bool argument that keeps, with size 1, the axes of the first input that it lacks
    updates: str = ""  # the input whose new values it is. It has that one's dtype, and is absent if that is


@dataclass(frozen=True)
class Arg:
    """An argument.

    "axes" is an int, a tuple of ints or None; "axis" an int, or None if `default` is. "numbers" holds one
    for each tensor of a list. A "choice" is one of `examples`, or the default. "integers" and "reals" are
    one number or a tuple of them.
    """

    name: str
    kind: Literal[
        "axes", "axis", "bool", "choice", "dtype", "integer", "integers", "number", "numbers", "reals"
    ]
    default: Any = REQUIRED
    examples: tuple[Any, ...] = ()  # values worth trying
    meaning: str = ""
    # For one that is tied to sizes, as k is to a length: the nearest value that suits the inputs' shapes and
    # the other arguments. Generated calls get that. A value that suits them must come back as it is.
    fit: Callable[[Any, Mapping[str, Shape], Mapping[str, Any]], Any] | None = None
    rare: bool = False  # probes leave it at its default, but for two with a gradient for each example


@dataclass(frozen=True, eq=False)
class Signature:
    inputs: tuple[Input, ...]  # the first has the dtype `T`, and is never optional
    outputs: tuple[Output, ...] = (Output(),)
    args: tuple[Arg, ...] = ()
    dtypes: tuple[str, ...] = DTYPES  # those that `T` may be
    along: tuple[str, ...] = ()  # the dimensions along which elements are combined
    scans: bool = False  # an output element depends only on the elements up to it
    sizes: Mapping[str, Collection[int]] = field(default_factory=dict)  # the only ones that a dimension takes
    spatial: tuple[str, ...] = ()  # the `*name` groups that have one to three axes, and all the same number
    # The nearest sizes that suit the arguments, as an image must hold its window. Generated calls get those.
    fit: Callable[[Sizes, Mapping[str, Any]], Sizes] | None = None
    order: tuple[str, ...] = ()  # in which a function takes the inputs, where that is not theirs here

    def __post_init__(self) -> None:
        for one in self.inputs:
            if one.below and not set(one.limit.names) <= {*self.dimensions, *self.sizes}:
                raise ValueError(f"{one.name} is below {one.below}, which is no input's dimension")
            if one.name == "grad":
                raise ValueError("an input cannot be named grad, since that is the upstream's name")
            if (one.many or one.sparse) and self.inputs[1:]:
                raise ValueError(f"{one.name} is a list or is sparse, so it must be the only input")
        named = {term.argument for one in self.inputs for term in one.terms} - {""}
        if len(named) > 1 or not named <= {arg.name for arg in self.args}:
            raise ValueError(f"`@` may name one of the op's arguments, not {' and '.join(sorted(named))}")
        used = [term.dim for one in self.outputs for term in parse(one.dims or "", "") if not term.variadic]
        known = {*self.dimensions, *self.sizes, ENTRIES, self.inputs[0].many}
        for name in [*self.along, *[name for dim in used for name in dim.names]]:
            if group_of(name) not in known:
                raise ValueError(f"`along` or an output names {name}, which is no input's dimension")

    def __str__(self) -> str:
        """Such as "(x, [weight], eps=1e-05)", where brackets mark an optional input."""
        inputs = [f"[{one.name}]" if one.optional else one.name for one in self.positional]
        args = [arg.name if arg.default is REQUIRED else f"{arg.name}={arg.default}" for arg in self.args]
        return f"({', '.join(inputs + args)})"

    @property
    def positional(self) -> tuple[Input, ...]:
        """The inputs as a function takes them. `where` takes its condition first, which is not of dtype T."""
        return tuple(map(self.input, self.order)) or self.inputs

    @functools.cached_property
    def _by_name(self) -> dict[str, Input]:
        return {one.name: one for one in self.inputs}

    def input(self, tensor: str) -> Input:
        """The input that a call's tensor, such as "x" or "xs[1]", is given for."""
        return self._by_name[list_name(tensor)]

    @functools.cached_property
    def dimensions(self) -> tuple[str, ...]:
        """As they are written, so "batch" stands for all of `*batch`."""
        return tuple({name: None for one in self.inputs for term in one.terms for name in term.dim.names})

    @functools.cached_property
    def _constants(self) -> dict[str, int]:
        """The dimensions that take one size only. The name of a `*batch` is not itself a dimension."""
        groups = {term.dim.name for one in self.inputs for term in one.terms if term.variadic}
        return {name: min(only) for name, only in self.sizes.items() if len(only) == 1 and name not in groups}

    @functools.cached_property
    def axis(self) -> Arg | None:
        """The argument that says where some dimensions lie, if there is one."""
        named = {term.argument for one in self.inputs for term in one.terms}
        return next((arg for arg in self.args if arg.name in named), None)

    @property
    def sparse(self) -> bool:
        return self.inputs[0].sparse

    @functools.cached_property
    def reduces(self) -> bool:
        """Whether the first output lacks the dimensions that the op works along."""
        if (dims := self.outputs[0].dims) is None or not self.along:
            return False
        return all(set(self.along).isdisjoint(term.dim.names) for term in parse(dims, ""))

    @functools.cached_property
    def has_rows(self) -> bool:
        """Whether it works on the rows of its first input, each by itself, with no other input needed."""
        first, *others = self.inputs
        return bool(self.along) and not (first.many or first.sparse) and all(one.optional for one in others)

    def fitted(
        self, args: Mapping[str, Any], shapes: Mapping[str, Shape], pinned: Collection[str] = ()
    ) -> dict[str, Any]:
        """The arguments, with each that is tied to sizes and not `pinned` moved to suit these shapes."""
        found = dict(args)
        for arg in self.args:
            if arg.fit and arg.name not in pinned:
                found[arg.name] = arg.fit(found[arg.name], shapes, found)
        return found

    def axes_of(self, tensor: str, ndim: int, args: Mapping[str, Any]) -> tuple[Dim, ...] | None:
        """The dimension of each axis of an input, or None if it cannot have that many."""
        return place(self.input(tensor).terms, ndim, args[self.axis.name] if self.axis else None)

    def along_axes(self, tensor: str, ndim: int, args: Mapping[str, Any]) -> tuple[int, ...]:
        """The axes of an input along which its elements are combined."""
        dims = self.axes_of(tensor, ndim, args) or ()
        return tuple([at for at, dim in enumerate(dims) if any(group_of(n) in self.along for n in dim.names)])

    def axes(self, shapes: Mapping[str, Shape], args: Mapping[str, Any]) -> Axes:
        """Raises InvalidCall for an input of the wrong rank."""
        found = {}
        for name, shape in shapes.items():
            if (dims := self.axes_of(name, len(shape), args)) is None:
                wanted = self.input(name).dims
                raise InvalidCall("shape", f"{name} has shape {list(shape)}, which is not [{wanted}]")
            found[name] = dims
        return found

    def measure(self, shapes: Mapping[str, Shape], args: Mapping[str, Any]) -> dict[str, int]:
        """The size of each dimension. Raises InvalidCall if the shapes contradict one another."""
        axes = self.axes(shapes, args)
        sizes = dict(self._constants)
        seen = [pair for name, dims in axes.items() for pair in zip(dims, shapes[name], strict=True)]
        # A product is solved last, and a size of 1 that may be broadcast counts only if nothing else does.
        seen.sort(key=lambda pair: (pair[0].broadcasts and pair[1] == 1, len(pair[0].names)))
        for at, (dim, size) in enumerate(seen):
            unknown = [name for name in dim.names if name not in sizes]
            if unknown[1:] and any(len({*other.names} - sizes.keys()) == 1 for other, _ in seen[at + 1 :]):
                seen.append((dim, size))  # another axis may yet give one of its factors
            elif unknown:
                known = dim._replace(offset=0).size(sizes | dict.fromkeys(unknown, 1))
                sizes |= self._factors(unknown, (size - dim.offset) // max(known, 1))
        for name, dims in axes.items():
            if not self._agrees(name, dims, shapes[name], sizes):
                described = " and ".join(f"{one} {list(shape)}" for one, shape in shapes.items())
                wanted = self.input(name).dims
                raise InvalidCall("shape", f"the shapes of {described} do not agree: {name} is [{wanted}]")
        if counted := self.inputs[0].many:
            sizes[counted] = len(shapes)
        return sizes

    def _factors(self, names: list[str], product: int) -> dict[str, int]:
        """Sizes with this product, among those that the dimensions take if there are such."""
        if len(names) > 1:
            *others, last = sorted(names, key=lambda name: name not in self.sizes)
            tried = [itertools.islice(self.sizes.get(name, (1,)), _MOST_FACTORS) for name in others]
            for chosen in filter(all, itertools.product(*tried)):
                size, rest = divmod(product, math.prod(chosen))
                if not rest and size in self.sizes.get(last, (size,)):
                    return dict(zip([*others, last], [*chosen, size], strict=True))
        return dict.fromkeys(names, 1) | {names[-1]: product}

    def _agrees(self, tensor: str, dims: tuple[Dim, ...], shape: Shape, sizes: Sizes) -> bool:
        own = {name for dim in dims for name in dim.names}
        whole = {t.dim.name for t in self.input(tensor).terms if t.variadic and not t.dim.broadcasts}
        return all(name in own for name in sizes if group_of(name) in whole) and all(
            size == dim.size(sizes) or (dim.broadcasts and size == 1)
            for dim, size in zip(dims, shape, strict=True)
        )

    def output_axes(self, output: Output, axes: Axes, args: Mapping[str, Any]) -> tuple[Dim, ...] | None:
        """The dimension of each axis of an output, given those of the inputs, if they say."""
        if output.dims is None:
            return None
        terms, first = parse(output.dims, output.name), next(iter(axes.values()))
        present = {name for dims in axes.values() for dim in dims for name in dim.names}
        found: list[Dim] = []
        for term in terms:
            members = sum([group_of(name) == term.dim.name for name in present])
            found += term.expanded(members if term.variadic or term.optional else 1)
        if output.keeps and args[output.keeps]:
            return tuple([dim if dim in found else Dim(()) for dim in first])
        if self.axis and any(term.argument for term in terms):
            return place(terms, len(found), args[self.axis.name])
        return tuple(found)

    def output_shape(self, shapes: Mapping[str, Shape], args: Mapping[str, Any]) -> Shape:
        """That of the first output. Raises InvalidCall or UndefinedCall."""
        sizes = self.measure(shapes, args)
        dims = self.output_axes(self.outputs[0], self.axes(shapes, args), args)
        assert dims is not None, "an op whose first output has no dimensions needs `infer`"
        if any(dim.offset and dim.size(sizes) < 0 for dim in dims):
            raise UndefinedCall(f"the inputs are too short for a result of [{self.outputs[0].dims}]")
        return tuple([dim.size(sizes) for dim in dims])
