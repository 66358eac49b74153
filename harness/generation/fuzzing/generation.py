"""From choices to a case of one op, within what a backend declares. It follows from the op's traits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.adapters.scope import Scope
from opconform.case import Case, TensorSpec
from opconform.generation.fuzzing.choices import Choices
from opconform.generation.fuzzing.tensors import layout, sizes, tensor
from opconform.generation.outcome import outcome
from opconform.reference import Destination, MalformedCall, TensorType
from opconform.reference.model.axes import named_axes
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import DTYPES, FLOATS
from opconform.reference.model.layouts import LAYOUTS

Inputs = dict[str, TensorSpec]

_RANKS = (1, 2, 2, 3, 1, 2, 3, 4, 2, 4, 5, 0)
_USUAL_DTYPES = ("float32", *FLOATS, *FLOATS, *FLOATS, "int32", "int64", *DTYPES)


class Generator:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.op = scope, scope.declaration
        taken = [dtype for dtype in _USUAL_DTYPES if scope.dtypes is None or dtype in scope.dtypes]
        self._dtypes = [dtype for dtype in taken if dtype in self.op.traits.dtypes] or taken
        self._layouts = [one for one in LAYOUTS if one in scope.layouts and one not in ("any", "coo")]
        self._out_layouts = [
            one for one in LAYOUTS if one in scope.layouts and one not in ("broadcast", "coo")
        ]
        self._free = {
            arg.name: arg for arg in self.op.args if arg.name not in {*scope.fixed, *scope.defaults}
        }
        structure = "list" if self.op.inputs[0].many else self.op.traits.structure
        makers = {
            "list": self._list,
            "matmul": self._matmul,
            "scatter": self._scatter,
            "sparse": self._sparse,
        }
        self._inputs = makers.get(structure, self._rows)
        self._ranks = self._usable_ranks(1 if structure in ("matmul", "scatter", "sparse", "weighted") else 0)

    def _usable_ranks(self, least: int) -> list[int]:
        scope = self.scope
        axis = scope.fixed.get("axis")
        named = axis if isinstance(axis, tuple) else () if axis is None else (axis,)
        least = max([least, *[one + 1 if one >= 0 else -one for one in named]])
        declared = sorted(scope.ndim or ())
        ranks = [
            n
            for n in (*_RANKS, *declared[:1], *declared[-1:], least)
            if n >= least and (not declared or n in declared)
        ]
        if "axis" in scope.defaults:  # a scan without an axis takes only one dimension
            ranks = [ndim for ndim in ranks if self._binds(ndim)]
        return ranks or declared or [1]

    def _binds(self, ndim: int) -> bool:
        try:
            self.op.bind({}, "float32", (1,) * ndim)
        except MalformedCall:
            return False
        return True

    def case(self, choices: Choices, case_id: str) -> Case | None:
        """None if the choices make no call at all. A call may still be undefined, or outside the scope."""
        dtype, ndim = choices.pick("dtype", self._dtypes), choices.pick("rank", self._ranks)
        args = self._arguments(choices, ndim)
        inputs = self._inputs(choices, dtype, ndim, args)
        if self.scope.errors and choices.one_in("mistake", 16):
            self._spoil(choices, inputs, args)
        x = next(iter(inputs.values()))
        try:
            args = self.op.bind(args, x.dtype, x.shape)
        except MalformedCall:
            return None
        case = Case(case_id, self.op.name, inputs, args, origin="fuzz")
        extra = choices.pick("extra", ("", "grad", "", "out", "", "grad", "", "out", "", "", "", "repeat"))
        if extra == "repeat":
            return replace(case, repeat=True)
        if (extra == "out" and self.scope.out) or (extra == "grad" and self.scope.grad and dtype in FLOATS):
            result = outcome(case, self.scope.dialect)
            if isinstance(result, TensorType) and extra == "out":
                return replace(case, out=self._destination(choices, result))
            if isinstance(result, TensorType) and result.dtype in FLOATS:
                return replace(case, grad=self._tensor(choices, "grad", result.dtype, result.shape))
        return case

    def _tensor(
        self, choices: Choices, name: str, dtype: str, shape: Shape, along: tuple[int, ...] | None = None
    ) -> TensorSpec:
        return tensor(choices, name, dtype, shape, layout(choices, name, self._layouts, len(shape)), along)

    def _arguments(self, choices: Choices, ndim: int) -> dict[str, Any]:
        args = dict(self.scope.fixed)
        for name, arg in self._free.items():
            if arg.kind in ("axis", "axes"):
                args[name] = _axis(choices, ndim, arg.kind == "axes", self.op.traits.structure == "reduction")
            elif arg.kind == "bool":
                args[name] = choices.one_in(name, 3)
            elif arg.kind == "dtype" and choices.one_in("cast", 6):
                args[name] = choices.pick(f"{name} argument", _USUAL_DTYPES)
            elif arg.kind == "number":
                args[name] = choices.pick(name, (arg.default, arg.default, *arg.examples))
        return args

    def _rows(self, choices: Choices, dtype: str, ndim: int, args: dict[str, Any]) -> Inputs:
        default = next((arg.default for arg in self.op.args if arg.name == "axis"), -1)
        along = named_axes(args.get("axis", default), ndim)
        shape = tuple(sizes(choices, ndim, along))
        inputs = {"x": self._tensor(choices, "x", dtype, shape, along)}
        for name in [one.name for one in self.op.inputs[1:] if one.name not in self.scope.without]:
            if name in self.scope.needs or choices.one_in(name, 2):
                inputs[name] = self._tensor(choices, name, dtype, shape[-1:])
        return inputs

    def _list(self, choices: Choices, dtype: str, ndim: int, args: dict[str, Any]) -> Inputs:
        scales, shape = self.op.args[0], tuple(sizes(choices, ndim))
        if scales.name not in args:
            count = choices.pick("count", (1, 2, 2, 3, 2, 3, 4, 5, 9))
            args[scales.name] = tuple([choices.pick(f"scale {at}", scales.examples) for at in range(count)])
        names = [f"{self.op.inputs[0].name}[{at}]" for at in range(len(args[scales.name]))]
        return {name: self._tensor(choices, name, dtype, shape) for name in names}

    def _matmul(self, choices: Choices, dtype: str, ndim: int, args: dict[str, Any]) -> Inputs:
        other = choices.pick("second rank", self._ranks) if choices.one_in("ranks differ", 4) else ndim
        m, k, n, *batch = sizes(choices, max(ndim, other, 2) + 1, [1])
        shapes = []
        for name, rank, matrix in (("x", ndim, (m, k)), ("y", other, (k, n))):
            own = [1 if choices.one_in(f"{name} broadcast {at}", 6) else batch[at] for at in range(rank - 2)]
            shapes.append((*own[::-1], *matrix) if rank > 1 else (k,) * rank)
        return {
            "x": self._tensor(choices, "x", dtype, shapes[0], named_axes(-1, ndim)),
            "y": self._tensor(choices, "y", dtype, shapes[1], named_axes(max(other - 2, 0), other)),
        }

    def _scatter(self, choices: Choices, dtype: str, ndim: int, args: dict[str, Any]) -> Inputs:
        along = named_axes(args.get("axis", 0), ndim)
        *shape, count = sizes(choices, ndim + 1, [ndim])
        places = math.prod([shape[axis] for axis in along])
        count *= places > 0
        stored = layout(choices, "index", self._layouts, 1)
        index = _places(choices, "index", places, count)
        index = np.repeat(index[:1], count) if stored == "broadcast" else index
        source = tuple([count if axis in along else size for axis, size in enumerate(shape)])
        index_dtype = choices.pick("index dtype", ("int64", "int64", "int32"))
        return {
            "x": self._tensor(choices, "x", dtype, tuple(shape), along),
            "index": TensorSpec(index_dtype, (count,), stored, index.astype(index_dtype)),
            "source": self._tensor(choices, "source", dtype, source, along),
        }

    def _sparse(self, choices: Choices, dtype: str, ndim: int, args: dict[str, Any]) -> Inputs:
        *shape, count = sizes(choices, ndim + 1, [ndim])
        sparse = ndim - choices.below("dense dimensions", ndim)
        count *= 0 not in shape[:sparse]
        rows = [_places(choices, f"indices {axis}", shape[axis], count) for axis in range(sparse)]
        indices = np.array(rows, choices.pick("index dtype", ("int64", "int64", "int32")))
        x = tensor(choices, "x", dtype, tuple(shape), "coo", (0,), indices)
        return {"x": replace(x, coalesced=True) if choices.one_in("coalesced", 8) else x}

    def _destination(self, choices: Choices, result: TensorType) -> Destination:
        stored = layout(choices, "out", self._out_layouts, len(result.shape))
        oddity = choices.pick("out oddity", ("", "", "", "", "", "dtype", "", "shape"))
        if oddity == "dtype":
            return Destination(choices.pick("out dtype", _USUAL_DTYPES), layout=stored)
        if oddity == "shape" and self.scope.errors:
            return Destination(shape=_other_shape(choices, result.shape))
        return Destination(layout=stored)

    def _spoil(self, choices: Choices, inputs: Inputs, args: dict[str, Any]) -> None:
        """Make one of the mistakes that the op has room for."""
        (name, last), ndim = list(inputs.items())[-1], len(next(iter(inputs.values())).shape)
        axis = self._free.get("axis")
        mistakes = ["dtype", *["axis"] * bool(axis), *["repeated"] * bool(axis and axis.kind == "axes")]
        mistakes += ["shape"] * (len(inputs) > 1) + ["dense"] * (last.layout == "coo")
        mistakes += [one.name for one in self._free.values() if one.kind == "numbers"]
        mistake = choices.pick("which mistake", mistakes)
        if mistake == "axis":
            args["axis"] = choices.pick("wrong axis", (max(ndim, 1), -max(ndim, 1) - 1, 64))
        elif mistake == "repeated":
            args["axis"] = choices.pick("repeated axis", ((0, 0), (-1, ndim - 1), (0, -max(ndim, 1))))
        elif mistake == "dtype" and last.layout != "coo":
            dtype = choices.pick("wrong dtype", DTYPES)
            inputs[name] = TensorSpec(dtype, last.shape, last.layout, fill=1)
        elif mistake in ("shape", "dense"):
            inputs[name] = TensorSpec(last.dtype, _other_shape(choices, last.shape), fill=1)
        elif mistake in args and mistake != "dtype":
            args[mistake] = choices.pick("wrong count", ((*args[mistake], 1), args[mistake][1:]))


def _axis(choices: Choices, ndim: int, several: bool, optional: bool) -> Any:
    form = choices.pick("axis form", ("one", "one", "one", "all", "some", "one", "some"))
    if (form == "all" or not ndim) and optional:
        return choices.pick(
            "all axes", (None, None, None, None, () if several else None, None if ndim else 0)
        )
    if form == "some" and several:
        axes = [axis for axis in range(ndim) if not choices.one_in(f"keeps {axis}", 3)] or [0]
        return tuple([axis - ndim * choices.one_in(f"negative {axis}", 3) for axis in axes])[
            :: choices.pick("axis order", (1, 1, -1))
        ]
    return choices.pick("axis", (-1, *range(-max(ndim, 1), max(ndim, 1))))


def _places(choices: Choices, name: str, places: int, count: int) -> np.ndarray[Any, Any]:
    """`count` indices below `places`: anywhere, in order, or crowded onto one or two."""
    pattern = choices.pick(f"{name} pattern", ("any", "sorted", "few", "any", "distinct"))
    random = np.random.default_rng(choices.below(f"{name} seed", 1 << 20))
    if not count:
        return np.zeros(0, np.int64)
    if pattern == "distinct":
        return np.resize(random.permutation(places), count)
    if pattern == "few":
        return random.choice(random.integers(0, places, 2), count)
    found = random.integers(0, places, count)
    return np.sort(found) if pattern == "sorted" else found


def _other_shape(choices: Choices, shape: Shape) -> Shape:
    longer = (*shape[:-1], (shape or (1,))[-1] + 1)
    return choices.pick("wrong shape", (longer, (*shape, 2), (2, *shape)))
