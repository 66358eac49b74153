"""Cut one dimension out of, or down in, every tensor of a case that has it. Values are written out."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opconform.case import Case, TensorSpec
from opconform.generation.outcome import outcome
from opconform.reference import InvalidCall, MalformedCall, TensorType, UndefinedCall
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.dtypes import Array, convert
from opconform.reference.model.layouts import FOUR_DIMENSIONAL, SCALAR, fits
from opconform.reference.model.signature import ENTRIES

UPSTREAM = "grad"
_RANKED = (*FOUR_DIMENSIONAL, "broadcast")  # layouts that mean something else at another rank


def values_of(spec: TensorSpec) -> Array:
    assert spec.values is not None
    return spec.values


def holding(spec: TensorSpec, values: Array) -> TensorSpec:
    """Explicit strides stay, since they still keep the elements apart in a smaller tensor."""
    if spec.layout == "broadcast" and values.ndim:
        values = np.repeat(values[:1], len(values), 0)
    shape = values.shape if spec.indices is None else (*spec.shape[: len(spec.indices)], *values.shape[1:])
    strides = spec.strides
    if strides and shape != spec.shape:
        smaller = len(shape) == len(strides) and all(map(int.__le__, shape, spec.shape))
        strides = _with_unit_strides(spec, shape) if smaller else None
    layout = spec.layout if spec.layout == SCALAR or fits(spec.layout, shape) else "contiguous"
    return replace(spec, values=np.asarray(values, order="C"), shape=shape, layout=layout, strides=strides)


def _with_unit_strides(spec: TensorSpec, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """A contiguous tensor stays contiguous, and keeps the odd strides of its axes of size 1."""
    if spec.layout != "contiguous" or spec.strides is None:
        return spec.strides
    packed = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(
        [old if size == 1 else new for size, old, new in zip(spec.shape, spec.strides, packed, strict=True)]
    )


def tensors_of(case: Case) -> dict[str, TensorSpec]:
    """Those with values of their own."""
    return {**case.inputs, **({UPSTREAM: case.grad} if case.grad and case.grad.values is not None else {})}


def with_tensors(case: Case, changed: Mapping[str, TensorSpec]) -> Case:
    inputs = {name: changed.get(name, spec) for name, spec in case.inputs.items()}
    return replace(case, inputs=inputs, grad=changed.get(UPSTREAM, case.grad))


def is_structured(case: Case, tensor: str) -> bool:
    """Whether its values are in their domain only together."""
    declared = case.declaration.signature.input(tensor) if tensor in case.inputs else None
    return bool(declared and (declared.make or declared.values == "probabilities"))


def refitted(case: Case) -> Case:
    """With an upstream of the result's shape."""
    if case.grad and case.grad.values is not None:
        result = outcome(case, {})
        if isinstance(result, TensorType) and result.shape != case.grad.shape:
            return replace(case, grad=holding(case.grad, np.resize(case.grad.values, result.shape)))
    return case


def rebound(case: Case, args: Mapping[str, Any]) -> Case | None:
    first = next(iter(case.inputs.values()))
    try:
        return refitted(replace(case, args=case.declaration.bind(args, first.dtype, first.shape)))
    except MalformedCall:
        return None


@dataclass(frozen=True)
class Dimensions:
    """The dimensions of one case."""

    case: Case
    axes: dict[str, tuple[Dim, ...]] = field(default_factory=dict)  # of each tensor's values
    sizes: dict[str, int] = field(default_factory=dict)
    named: bool = False  # by the signature

    @classmethod
    def of(cls, case: Case) -> "Dimensions":
        signature, tensors = case.declaration.signature, tensors_of(case)
        shapes = {name: values_of(spec).shape for name, spec in case.inputs.items()}
        found = cls(case)
        # An invalid call has no dimensions, and a sparse tensor's values have other axes than it has.
        with contextlib.suppress(InvalidCall):
            if not signature.sparse:
                found = cls(
                    case, dict(signature.axes(shapes, case.args)), signature.measure(shapes, case.args), True
                )
        for name, shape in shapes.items() if not found.named else ():
            found._add_unnamed(name, shape, sparse=tensors[name].indices is not None)
        if UPSTREAM in tensors:
            shape = values_of(tensors[UPSTREAM]).shape
            declared = (
                signature.output_axes(signature.outputs[0], found.axes, case.args) if found.named else None
            )
            options = [dims for dims in (declared, *found.axes.values()) if dims is not None]
            for dims in [dims for dims in options if found._shape(dims) == shape][:1]:
                found.axes[UPSTREAM] = dims
        return found

    def _add_unnamed(self, name: str, shape: tuple[int, ...], sparse: bool) -> None:
        """Where the signature does not say, axes go together if they agree in size and place from the end."""
        names = [ENTRIES if sparse and not axis else f"axis{axis - len(shape)}" for axis in range(len(shape))]
        names = [
            one if self.sizes.get(one, size) == size else f"{name} {one}"
            for one, size in zip(names, shape, strict=True)
        ]
        self.axes[name] = tuple([Dim((one,)) for one in names])
        self.sizes.update(zip(names, shape, strict=True))

    def _shape(self, dims: tuple[Dim, ...]) -> tuple[int, ...] | None:
        known = all(name in self.sizes for dim in dims for name in dim.names)
        return tuple([dim.size(self.sizes) for dim in dims]) if known else None

    def names(self) -> list[str]:
        """The shortest first."""
        held = {name: None for dims in self.axes.values() for dim in dims for name in dim.names}
        return sorted(held, key=self.sizes.__getitem__)

    def keeping(self, dimension: str, kept: Array) -> Case | None:
        """With only these positions of the dimension. None if an input cannot be made at that size."""
        changed = {}
        for name, spec in tensors_of(self.case).items():
            values = values_of(spec)
            for axis, dim in enumerate(self.axes.get(name, ())):
                if dimension in dim.names and values.shape[axis] == dim.size(self.sizes):
                    values = values.take(self._positions(dim, dimension, kept), axis)
            if spec.indices is not None and dimension == ENTRIES:
                spec = replace(spec, indices=np.ascontiguousarray(spec.indices[:, kept]))
            try:
                values = (
                    self._in_domain(name, values, dimension, kept) if name in self.case.inputs else values
                )
            except UndefinedCall:
                return None
            changed[name] = holding(spec, convert(values, spec.dtype))
        return refitted(self._with_arguments(with_tensors(self.case, changed), self.case.args))

    def _with_arguments(self, cut: Case, args: Mapping[str, Any]) -> Case:
        """An argument that is tied to sizes follows them, unless the case is about its not fitting."""
        signature = cut.declaration.signature
        before, after = ({name: one.shape for name, one in case.inputs.items()} for case in (self.case, cut))
        follows = self.named and signature.fitted(self.case.args, before) == self.case.args
        return replace(cut, args=signature.fitted(args, after) if follows else dict(args))

    def _positions(self, dim: Dim, dimension: str, kept: Array) -> Array:
        """Those of an axis such as `heads*group` or `batch+1` that stay."""
        factors = [dim.factor, *[self.sizes[name] for name in dim.names]]
        whole = math.prod(factors)
        places = np.arange(whole).reshape(factors).take(kept, 1 + dim.names.index(dimension)).ravel()
        return np.append(places, np.arange(whole, whole + dim.offset))[: max(places.size + dim.offset, 0)]

    def _in_domain(self, name: str, values: Array, dimension: str, kept: Array) -> Array:
        """An index follows what it points to, and what has a structure gets it back."""
        declared = self.case.declaration.signature.input(name)
        sizes = self.sizes | {dimension: len(kept)}
        if declared.make and self.named:
            return declared.make(sizes, np.random.default_rng(0))
        if declared.below and dimension in declared.limit.names:
            places = np.searchsorted(self._positions(declared.limit, dimension, kept), values)
            inside = (values >= 0) & (values < declared.limit.size(self.sizes))
            return np.where(inside, np.minimum(places, declared.limit.size(sizes) - 1), values)
        if declared.values == "probabilities" and values.ndim:
            if not (totals := values.sum(-1, np.float64, keepdims=True)).all():
                raise UndefinedCall("a row of probabilities is left with nothing but zeros")
            return values / totals
        return values

    def lower_ranks(self) -> Iterator[Case]:
        """Without a dimension of size 1, or with a sparse tensor's space cut to what it uses."""
        case = self.case
        lead, first = next(iter(case.inputs.items()))
        if first.indices is not None:
            packed = np.array(
                [np.unique(row, return_inverse=True)[1] for row in first.indices], first.indices.dtype
            )
            shape = (*(packed.max(1, initial=0) + 1).tolist(), *first.shape[len(packed) :])
            if sum(shape) < sum(first.shape):
                yield refitted(with_tensors(case, {lead: replace(first, shape=shape, indices=packed)}))
            return
        for position, gone in enumerate(self.axes[lead]):
            places = {name: dims.index(gone) for name, dims in self.axes.items() if gone in dims}
            specs = {name: tensors_of(case)[name] for name in places}
            if any(one.shape[places[name]] != 1 or one.layout in _RANKED for name, one in specs.items()):
                continue
            # The axis before would become the row, which need not sum to 1 or have the structure.
            if any(
                is_structured(case, name) and at == len(specs[name].shape) - 1 for name, at in places.items()
            ):
                continue
            changed = {
                name: holding(one, values_of(one).squeeze(places[name])) for name, one in specs.items()
            }
            args = dict(case.args)
            if (axis := case.declaration.signature.axis) and args[axis.name] is not None:
                args[axis.name] = _without_axis(args[axis.name], position, len(first.shape))
            cut = self._with_arguments(with_tensors(case, changed), args)
            if lower := rebound(cut, cut.args):
                yield lower


def _without_axis(axis: Any, gone: int, ndim: int) -> Any:
    def moved(one: int) -> int:
        return one - (one > gone) if one >= 0 else one + (one + ndim < gone)

    if isinstance(axis, tuple):
        return tuple([moved(one) for one in axis if one not in (gone, gone - ndim)])
    return moved(axis)
