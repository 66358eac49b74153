"""From choices to a case of one op, within what a backend declares. It follows from the op's signature."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opconform.adapters.scope import Scope
from opconform.case import Case
from opconform.generation.bit_fills import BIT_FILLS
from opconform.generation.building import build
from opconform.generation.domains import INDEX_PATTERNS, variants_of
from opconform.generation.drafts import Draft, Recipe, Sparsity, tensor_names
from opconform.generation.fills import DOMAIN_FILLS, FILLS, FLOAT_FILLS
from opconform.generation.fuzzing.choices import Choices
from opconform.generation.geometry import (
    Axis,
    Geometry,
    broadcast_axes,
    geometries,
    is_valid_axis,
    pinned_axes,
    ranks,
)
from opconform.generation.grid import VARIANTS
from opconform.generation.hard_points import in_dtype
from opconform.generation.limits import within_limits
from opconform.generation.mistakes import mistakes
from opconform.reference import Destination, MalformedCall, UndefinedCall
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import (
    COMPLEX,
    DTYPES,
    FLOATS,
    FORMATS,
    HALVES,
    INEXACT,
    ON_REQUEST,
    RANGES,
    TYPES,
)
from opconform.reference.model.layouts import LAYOUTS, fits
from opconform.reference.model.signature import ENTRIES, INDEX_DTYPES, REQUIRED, Input, T

_RANKS = (1, 2, 2, 3, 1, 2, 3, 4, 2, 4, 5, 0)
_USUAL_DTYPES = ("float32", *FLOATS, *FLOATS, *FLOATS, "int32", "int64", *DTYPES)
_MOST_ELEMENTS = 1 << 17
_WRITTEN_OUT = 12  # elements up to which each value may be chosen by itself

_SHORT = (1, 2, 3, 4, 5, 2, 3, 4, 8, 7, 1, 6, 2, 3, 16, 9, 1, 2, 3, 4, 5, 8, 2, 0)
# For the one long dimension, the power of two above it. 0 is for none.
_BITS = (*[0] * 36, 5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8, 8, 9, 9, 10, 10, 11, 11, 11, 12, 12, 13, 14, 17)

_ANY_FILLS = tuple(name for name in FILLS if name not in (*DOMAIN_FILLS, *BIT_FILLS))
_FILLS = {
    True: ("normal", *_ANY_FILLS, "normal", "normal", "cancelling", "one_nan"),
    False: ("normal", *[name for name in _ANY_FILLS if name not in FLOAT_FILLS]),
}
_BY_VALUE = ("binades", "paired_binades") * 12  # so that they are an elementwise op's usual fills
# A formula is judged only where it stays in range, so most of its inputs are plain ones at some scale.
_PLAIN_FILLS = ("normal", "normal", "uniform", "wide", "many_zeros", "seams", "spike", "signs", "positive")
_SCALES = ((1, 0), (1, 0), (1, 0), (8, 0), (2.0**-9, 0), (1, -4), (1, 100))


class Generator:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.op, self.signature = scope, scope.declaration, scope.declaration.signature
        taken = [dtype for dtype in _USUAL_DTYPES if scope.dtypes is None or dtype in scope.dtypes]
        taken += [dtype for dtype in ON_REQUEST if dtype in (scope.dtypes or ())]
        self._dtypes = [dtype for dtype in taken if dtype in self.signature.dtypes] or taken
        layouts = [one for one in LAYOUTS if one in scope.layouts and one != "coo"]
        self._layouts = tuple([one for one in layouts if one != "any"])
        self._out_layouts = tuple([one for one in layouts if one != "broadcast"])
        self._free = [arg for arg in self.op.args if arg.name not in {*scope.fixed, *scope.defaults}]
        self._pinned = pinned_axes(scope)
        declared = sorted(scope.ndim or ())
        usual = [*_RANKS, *declared[:1], *declared[-1:]]
        self._ranks = ranks(scope, [ndim for ndim in usual if ndim or not self.signature.sparse])

    def case(self, choices: Choices, case_id: str) -> Case | None:
        """None if the choices make no defined call. A call may still be outside the scope."""
        try:
            draft = self.draft(choices)
            return build(within_limits(draft), case_id, "fuzz")[0] if draft else None
        except (MalformedCall, UndefinedCall):
            return None

    def draft(self, choices: Choices) -> Draft | None:
        dtype, ndim = choices.pick("dtype", self._dtypes), choices.pick("rank", self._ranks or [1])
        if not (options := geometries(self.signature, ndim, self._axis(choices, ndim))):
            return None
        geometry = choices.pick("geometry", options)
        sizes = _sizes(choices, geometry)
        # A kernel may take only some sizes, and it takes those of its example.
        example = self.scope.example_sizes if self.scope.conditional else {}
        sizes |= {
            name: example[name] for name in sizes if name in example and choices.one_in(f"own {name}", 2)
        }
        if counted := self.op.inputs[0].many:
            sizes[counted] = choices.pick("count", (1, 2, 2, 3, 2, 3, 4, 5, 9))
        axes = dict(geometry.axes)
        for name, dims in axes.items():
            if len(ways := broadcast_axes(self.signature, name, dims)) > 1 and choices.one_in(
                f"{name} less", 3
            ):
                axes[name] = choices.pick(f"{name} axes", ways)
        absent = [one.name for one in self.op.inputs if not (one.beside or self._has(choices, one))]
        absent += [one.name for one in self.op.inputs if one.beside in absent]
        names = tensor_names(self.signature, sizes, absent)
        args = self._arguments(choices, geometry, len(names))
        recipes: dict[str, Recipe] = {}  # filled once the shapes are known
        seed = str(choices.below("seed", 1 << 20))
        draft = Draft(self.scope, axes, sizes, geometry.row, dtype, recipes, args, seed=seed)
        if draft.has_negative_size:
            return None
        if self.signature.sparse:
            draft = replace(draft, sparsity=_sparsity(choices, geometry))
            draft = draft.at({ENTRIES: 0}) if 0 in draft.shape(names[0])[: ndim - geometry.dense] else draft
        recipes |= {name: self._input(choices, draft, name) for name in names}
        if self.scope.errors and choices.one_in("mistake", 16):
            return replace(draft, mistake=choices.pick("which mistake", mistakes(draft)))
        extra = choices.pick("extra", ("", "grad", "", "out", "", "grad", "", "out", "", "", "", "repeat"))
        if extra == "out" and self.scope.out:
            return replace(draft, out=self._destination(choices, draft))
        if self.scope.grad and extra in ("grad", "out")[: 1 + bool(self.op.estimate)] and dtype in FLOATS:
            # Its shape is known only later, and a layout that does not fit it is then left out.
            return replace(draft, upstream=self._recipe(choices, "grad", dtype, draft.stored_shape(names[0])))
        return replace(draft, repeat=True) if extra == "repeat" else draft

    def _axis(self, choices: Choices, ndim: int) -> Axis:
        if self._pinned:
            return choices.pick("axis", self._pinned)
        assert self.signature.axis
        several = self.signature.axis.kind == "axes"
        extent = choices.pick("axis form", ("one", "one", "one", "all", "some", "one", "some"))
        takes_none = self.signature.reduces and is_valid_axis(self.signature, ndim, None)
        if takes_none and (extent == "all" or not ndim):
            return choices.pick(
                "all axes", (None, None, None, None, () if several else None, None if ndim else 0)
            )
        if extent == "some" and several:
            axes = [axis for axis in range(ndim) if not choices.one_in(f"keeps {axis}", 3)] or [0]
            named = tuple([axis - ndim * choices.one_in(f"negative {axis}", 3) for axis in axes])
            return named[:: choices.pick("axis order", (1, 1, -1))]
        return choices.pick("axis", (-1, *range(-max(ndim, 1), max(ndim, 1))))

    def _has(self, choices: Choices, declared: Input) -> bool:
        name = declared.name
        if not declared.optional or name in self.scope.needs:
            return True
        return name not in self.scope.without and choices.one_in(name, 2)

    def _arguments(self, choices: Choices, geometry: Geometry, count: int) -> dict[str, Any]:
        args: dict[str, Any] = {}
        for arg in self._free:
            name, defaults = arg.name, () if arg.default is REQUIRED else (arg.default, arg.default)
            if arg is self.signature.axis:
                args[name] = geometry.axis
            elif name in self.scope.choices:
                args[name] = choices.pick(name, self.scope.choices[name])
            elif arg.kind == "bool":
                args[name] = choices.one_in(name, 3)
            elif arg.kind == "dtype" and (arg.default is REQUIRED or choices.one_in("cast", 6)):
                args[name] = choices.pick(f"{name} argument", arg.examples or _USUAL_DTYPES)
            elif arg.kind == "numbers":
                args[name] = tuple([choices.pick(f"{name} {at}", arg.examples) for at in range(count)])
            elif arg.examples:
                args[name] = choices.pick(name, (*defaults, *arg.examples))
        return args

    def _input(self, choices: Choices, draft: Draft, name: str) -> Recipe:
        declared, shape = self.signature.input(name), draft.stored_shape(name)
        plain = T in declared.dtypes and draft.dtype in FLOATS and draft.dtype not in HALVES
        options = tuple([one for one in declared.dtypes if not (plain and one in FLOATS)])
        own = (
            choices.pick(f"dtype of {declared.dtypes}", (options[0], *options)) if options[1:] else options[0]
        )
        if declared.is_data:
            dtype = draft.dtype if own == T else own
            return self._recipe(choices, name, dtype, shape, self._points(draft, dtype), own)
        fill = choices.pick(f"{name} fill", list(INDEX_PATTERNS) if declared.below else variants_of(declared))
        return Recipe(fill, _layout(choices, name, self._layouts, shape), own)

    def _points(self, draft: Draft, dtype: str) -> list[Any]:
        if not self.op.points:
            return []
        args = self.op.bind({**draft.args, **self.scope.fixed}, draft.dtype, ())
        return list(in_dtype(self.op.points(dtype, args), dtype).tolist())

    def _recipe(
        self, choices: Choices, name: str, dtype: str, shape: Shape, points: Sequence[Any] = (), own: str = T
    ) -> Recipe:
        """Values by one of the probes' fills, with a few notable ones put in; or, if few, one by one."""
        layout = _layout(choices, name, self._layouts, shape)
        size, notable = math.prod(shape), (*_notable(dtype), *points)
        odd = choices.pick(f"{name} unit stride", (None, None, 7, 1)) if 1 in shape else None
        sliced = -1 - choices.below(f"{name} slice", 4) if layout == "sliced" else -1
        recipe = functools.partial(Recipe, layout=layout, dtype=own, sliced_axis=sliced, unit_stride=odd)
        if (
            (self.op.estimate or not self.scope.edges)
            and dtype in FLOATS
            and not choices.one_in(f"{name} odd", 6)
        ):
            scale, offset = choices.pick(f"{name} scale", _SCALES)
            return recipe(choices.pick(f"{name} fill", _PLAIN_FILLS), scale=scale, offset=offset)
        if 0 < size <= _WRITTEN_OUT and not choices.one_in(f"{name} filled", 2):
            values = tuple([choices.pick(f"{name} {at}", notable) for at in range(size)])
            return recipe(written=values)
        planted = []
        for number in range(choices.pick(f"{name} planted", (0, 0, 0, 1, 1, 2)) if size else 0):
            anywhere = choices.below(f"{name} at {number}", size)
            place = choices.pick(f"{name} end {number}", (anywhere, -1, anywhere, 0))
            planted.append((place, choices.pick(f"{name} value {number}", notable)))
        fill = choices.pick(f"{name} fill", _FILLS[dtype in INEXACT] + _BY_VALUE * self.op.elementwise)
        variant = choices.below(f"{name} variant", VARIANTS)
        return recipe(fill, variant=variant, planted=tuple(planted))

    def _destination(self, choices: Choices, draft: Draft) -> Destination:
        layout = _layout(choices, "out", self._out_layouts, draft.shape(draft.lead))
        oddity = choices.pick("out oddity", ("", "", "", "input", "", "dtype", "", "shape"))
        if oddity == "dtype":
            return Destination(choices.pick("out dtype", _USUAL_DTYPES), layout=layout)
        if oddity == "shape" and self.scope.errors:
            return Destination(shape=choices.pick("wrong shape", ((2, 11), (1,), (1, 1, 3))))
        if oddity == "input" and not self.signature.reduces:
            return Destination(input=draft.lead)
        return Destination(layout=layout)


def _sizes(choices: Choices, geometry: Geometry) -> dict[str, int]:
    """Short dimensions, of which one, most often one of the row's, may be long."""
    names = geometry.dimensions
    sizes = {name: choices.pick(f"size {place}", _SHORT) for place, name in enumerate(names)}
    long, room = "", 2048
    if names and (bits := choices.pick("long", _BITS)):
        bits = choices.between("longest", 15, 17) if bits == 17 else bits
        half = 1 << (bits - 1)
        anywhere = half + choices.below("length", half)
        length = choices.pick("edge", (anywhere, half, half + 1, anywhere, 2 * half - 1, anywhere // 16 * 16))
        long = choices.pick("long place", [*geometry.row * 3, *names])
        room = min(_MOST_ELEMENTS, max(4 * length, 4096))
        sizes[long] = length
        if choices.one_in("second long", 8) and bits < 9:
            sizes[choices.pick("second place", names)] = choices.between("second length", 15, 130)
            room = 16384
    # Where the dimensions are many, no one tensor has them all.
    room <<= max(len(names) - geometry.ndim - 1, 0)
    # An empty dimension counts as 1, since another tensor of the call may lack it.
    while math.prod([size for size in sizes.values() if size]) > room:
        sizes[max((name for name in names if name != long), key=sizes.__getitem__)] //= 2
    return sizes


def _sparsity(choices: Choices, geometry: Geometry) -> Sparsity:
    pattern, dtype = choices.pick("pattern", list(INDEX_PATTERNS)), choices.pick("index dtype", INDEX_DTYPES)
    return Sparsity(geometry.dense, pattern, dtype, choices.one_in("coalesced", 8))


@functools.cache
def _notable(dtype: str) -> tuple[Any, ...]:
    if dtype in COMPLEX:
        parts = _notable(TYPES[dtype].parts[0])
        return tuple([complex(real, imag) for real in parts for imag in parts])
    if dtype in RANGES:
        least, most = RANGES[dtype]
        near = [0, 1, 2, -1, 3, -7, 100, most, least, most - 1, 256, 2**24 + 1, 2**31, 2**32, 2**53 + 1]
        return tuple(value for value in near if least <= value <= most)
    form, whole = FORMATS[dtype], 2.0 ** FORMATS[dtype].precision
    edges = (form.largest, -form.largest, form.smallest_normal, form.smallest_subnormal, whole, -whole)
    usual = (0.0, 1.0, -1.0, 2.0, 0.5, 3.0, -0.0, 0.1, -100.0, 1000.0, 1 + 2 / whole)
    return (*usual, math.nan, math.inf, -math.inf, -math.nan, math.nan, *edges)


def _layout(choices: Choices, name: str, allowed: tuple[str, ...], shape: Shape) -> str:
    return choices.pick(f"{name} layout", _weighted_layouts(allowed, shape))


@functools.lru_cache(4096)
def _weighted_layouts(allowed: tuple[str, ...], shape: Shape) -> list[str]:
    """Mostly the first that is allowed."""
    fitting = [one for one in allowed if fits(one, shape)] or ["contiguous"]
    return [*fitting[:1] * (len(fitting) + 1), *fitting[1:]]
