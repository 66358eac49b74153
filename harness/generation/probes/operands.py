"""Drafts of an elementwise op's calls, from the values that its operands should hold."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.generation.drafts import Draft, Recipe
from opconform.generation.hard_points import hard_points, harmless
from opconform.generation.probes.prober import Prober
from opconform.reference import InvalidCall, MalformedCall, UndefinedCall, expect
from opconform.reference.model.call import SCALAR, Call, Shape, Tensor
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import ALL_DTYPES, FLOATS, NUMPY, RANGES, Array
from opconform.reference.model.signature import REQUIRED, T

_ROW = 256  # elements, for a kernel that takes no vector


def argument_sets(prober: Prober, kinds: Sequence[str] = ()) -> list[dict[str, Any]]:
    """The usual arguments, then each other value of each argument of these kinds, by default of any."""
    options = {
        arg.name: prober.scope.choices.get(arg.name)
        or [
            *[arg.default] * (arg.default is not REQUIRED),
            *(arg.examples or {"bool": (False, True), "dtype": ("float16", *ALL_DTYPES)}.get(arg.kind, ())),
        ]
        for arg in prober.free_args()
    }
    usual = {name: values[0] for name, values in options.items() if values}
    varied = [arg.name for arg in prober.free_args(*kinds)]
    sets = [usual, *[usual | {name: value} for name in varied for value in options[name]]]
    return list({repr(one): one for one in sets}.values())


def own_dtypes(prober: Prober, args: Mapping[str, Any], few: bool = False) -> list[str]:
    """Those that are worth a probe. Of the integers that the op first makes floats, a library gets one."""
    dtypes = prober.dtypes
    if prober.scope.thorough or any(arg.kind == "dtype" for arg in prober.op.args):
        return dtypes
    if few:
        return list(dict.fromkeys([prober.dtype(("float32",)), prober.dtype(("float16", "bfloat16"))]))
    if Operands(prober, "int32", args).result in FLOATS:
        return [
            *[one for one in dtypes if one not in RANGES],
            prober.next("whole", ("int32", "uint8", "int64")),
        ]
    return dtypes


class Operands:
    """The inputs of a call in one dtype. `others` gives some of them another."""

    def __init__(
        self,
        prober: Prober,
        dtype: str,
        args: Mapping[str, Any],
        others: Mapping[str, str] | None = None,
        without: str = "",
    ) -> None:
        self.prober, self.dtype, self.args = prober, dtype, args
        scope, self._op = prober.scope, prober.op
        inputs = [one for one in self._op.inputs if one.name not in (*scope.without, without)]
        self.names = [one.name for one in inputs]
        self.alike = [one.name for one in inputs if T in one.dtypes]
        self._dtypes = {one.name: dtype if T in one.dtypes else one.dtypes[0] for one in inputs}
        self._dtypes |= others or {}

    @functools.cached_property
    def _bound(self) -> dict[str, Any]:
        return self._op.bind({**self.args, **self.prober.scope.fixed}, self.dtype, ())

    @property
    def result(self) -> str | None:
        """The dtype of the result, if there is one."""
        ones = [np.ones((), NUMPY[one]) for one in self._dtypes.values()]
        try:
            return self._op.result(self._call(ones), Dialect({})).dtype
        except (InvalidCall, MalformedCall, UndefinedCall):
            return None

    def answers(self, columns: Sequence[Array]) -> Array:
        return expect(self._call(columns)).outputs["values"].exact

    def _call(self, arrays: Sequence[Array]) -> Call:
        inputs = {
            name: Tensor(array, dtype, array.shape)
            for (name, dtype), array in zip(self._dtypes.items(), arrays, strict=True)
        }
        return Call(self._op.name, inputs, self._bound, declaration=self._op)

    @functools.cached_property
    def points(self) -> list[Array]:
        """The hard values of each input."""
        return [hard_points(self._op, dtype, self._bound) for dtype in self._dtypes.values()]

    @property
    def may_raise(self) -> bool:
        """Whether a library may refuse the whole call for one element."""
        return bool(self._op.defined) and not self.defined(np.meshgrid(*self.points)).all()

    @np.errstate(all="ignore")
    def defined(self, arrays: Sequence[Array]) -> Array:
        given = dict(zip(self.names, arrays, strict=True))
        every: list[Any] = [given.get(one.name) for one in self._op.inputs]
        return np.broadcast_to(
            self._op.defined(*every, **self._bound) if self._op.defined else True, arrays[0].shape
        )

    def kept(self, columns: Sequence[Array]) -> list[Array]:
        """Those rows that have an answer."""
        defined = self.defined(columns)
        return [column[defined] for column in columns]

    def harmless(self, length: int) -> list[Array]:
        columns = [np.resize(harmless(one, at), 4 * length) for at, one in enumerate(self._dtypes.values())]
        return [np.resize(column, length) for column in self.kept(columns)]

    def draft(
        self, size: int | Shape, recipes: Sequence[Recipe], layout: str = "", grad: bool = False
    ) -> Draft:
        """A number is the length of a vector, or about as many elements in the scope's lowest rank."""
        prober = self.prober
        geometry = prober.simplest
        if isinstance(size, tuple):
            geometry = next(iter(prober.of_ranks((len(size),))), geometry)
            sizes = geometry.shaped(((1,) * geometry.ndim + size)[len(size) :])
        else:
            length = size if geometry.has_one_row or size < 2 * _ROW else _ROW
            sizes = geometry.sizes(-(-size // length), length)
        plain = prober.layout()
        given = {
            name: replace(recipe, layout=layout or plain, dtype=T if dtype == self.dtype else dtype)
            for (name, dtype), recipe in zip(self._dtypes.items(), recipes, strict=True)
        }
        # An upstream of normal size cannot hide a wrong derivative, nor overflow a right one.
        upstream = Recipe("signs" if prober.next("upstream", (False, False, True)) else "normal", plain)
        return Draft(
            prober.scope,
            geometry.axes,
            sizes,
            geometry.row,
            self.dtype,
            given,
            self.args,
            upstream=upstream if grad else None,
            seed=prober.seed,
        )

    def written(self, columns: Sequence[Array], size: int | Shape | None = None, **options: Any) -> Draft:
        """Each column is repeated to fill its input."""
        recipes = [Recipe(written=tuple(column.tolist())) for column in columns]
        return self.draft(len(columns[0]) if size is None else size, recipes, **options)

    def shaped(self, shape: Shape, **options: Any) -> Draft:
        return self.written(self.harmless(143), shape, **options)

    def beside(self, numbers: Mapping[str, Any], layout: str) -> Draft:
        """Some inputs are single numbers, and the others hold their hard values."""
        dtypes = {
            name: np.array(number).dtype.name if layout == SCALAR else self._dtypes[name]
            for name, number in numbers.items()
        }
        columns = self.kept(
            [
                np.full(35, numbers[name], NUMPY[dtypes[name]]) if name in numbers else np.resize(points, 35)
                for name, points in zip(self.names, self.points, strict=True)
            ]
        )
        draft = self.written(columns) if len(columns[0]) else self.shaped((35,))
        for name, number in numbers.items():
            draft = draft.changed(name, written=(number,), layout=layout, dtype=dtypes[name])
        return replace(draft, axes={**draft.axes, **dict.fromkeys(numbers, ())})
