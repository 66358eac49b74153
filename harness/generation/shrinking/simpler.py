"""The ways in which a case can be made simpler. Its values are written out, so that they can be cut."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.case import UPSTREAM_OF_ONES, Case, TensorSpec
from opconform.generation.outcome import outcome
from opconform.reference import MalformedCall, TensorType
from opconform.reference.model.dtypes import FLOATS, NUMPY, Array, convert
from opconform.reference.model.signature import REQUIRED

# One size of a call: each input that has it, with the axis of its values.
Dimension = dict[str, int]


def values_of(spec: TensorSpec) -> Array:
    assert spec.values is not None
    return spec.values


def holding(spec: TensorSpec, values: Array) -> TensorSpec:
    if spec.layout == "broadcast" and values.ndim:
        values = np.repeat(values[:1], len(values), 0)
    shape = values.shape if spec.indices is None else (*spec.shape[: len(spec.indices)], *values.shape[1:])
    return replace(spec, values=np.asarray(values, order="C"), shape=shape)


def tensors_of(case: Case) -> dict[str, TensorSpec]:
    """Those with values of their own."""
    return {**case.inputs, **({"grad": case.grad} if case.grad and case.grad.values is not None else {})}


def with_tensors(case: Case, changed: Mapping[str, TensorSpec]) -> Case:
    inputs = {name: changed.get(name, spec) for name, spec in case.inputs.items()}
    return replace(case, inputs=inputs, grad=changed.get("grad", case.grad))


def fewer_features(case: Case) -> Iterator[Case]:
    op = case.declaration
    for feature, absent in (("repeat", False), ("out", None), ("grad", None)):
        if getattr(case, feature):
            yield replace(case, **{feature: absent})  # type: ignore[arg-type]
    if case.grad and case.grad is not UPSTREAM_OF_ONES:
        yield replace(case, grad=UPSTREAM_OF_ONES)
    if case.out and case.out.layout != "contiguous":
        yield replace(case, out=replace(case.out, layout="contiguous"))
    for name, spec in tensors_of(case).items():
        if spec.layout not in ("contiguous", "coo"):
            yield with_tensors(case, {name: replace(spec, layout="contiguous")})
        if spec.coalesced:
            yield with_tensors(case, {name: replace(spec, coalesced=False)})
        if any(one.name == name and one.optional for one in op.inputs):
            yield replace(case, inputs={other: one for other, one in case.inputs.items() if other != name})
    if op.inputs[0].many and len(case.inputs) > 1:
        specs, scales = list(case.inputs.values()), case.args[op.args[0].name]
        for at in range(len(specs)):
            inputs = dict(zip(case.inputs, specs[:at] + specs[at + 1 :], strict=False))
            yield replace(case, inputs=inputs, args={op.args[0].name: scales[:at] + scales[at + 1 :]})
    x = next(iter(case.inputs.values()))
    for arg in op.args:
        plain = (1,) * len(case.args[arg.name]) if arg.default is REQUIRED else arg.default
        args = _bound({**case.args, arg.name: plain}, case, x)
        if args and args != case.args:
            yield _refitted(replace(case, args=args))
    plainest = "float32" if x.dtype in FLOATS else "int32"
    if x.dtype != plainest:
        alike = {
            name: spec for name, spec in case.inputs.items() if spec.dtype == x.dtype and name != "index"
        }
        cast = {
            name: replace(s, dtype=plainest, values=convert(values_of(s), plainest))
            for name, s in alike.items()
        }
        yield with_tensors(case, cast)


def _bound(args: Mapping[str, Any], case: Case, x: TensorSpec) -> dict[str, Any] | None:
    try:
        return case.declaration.bind(args, x.dtype, x.shape)
    except MalformedCall:
        return None


def _refitted(case: Case) -> Case:
    """With an upstream of the result's shape."""
    if case.grad and case.grad.values is not None:
        result = outcome(case, {})
        if isinstance(result, TensorType) and result.shape != case.grad.shape:
            return replace(case, grad=holding(case.grad, np.resize(case.grad.values, result.shape)))
    return case


def dimensions(case: Case) -> list[Dimension]:
    """The longest first."""
    structure, found = case.declaration.traits.structure, dict[Any, Dimension]()
    for name, spec in case.inputs.items():
        ndim = values_of(spec).ndim
        labels: list[Any] = list(range(-ndim, 0))
        if structure == "matmul" and ndim:
            labels[-2:] = ["k"] if ndim == 1 else ["m", "k"] if name == "x" else ["k", "n"]
        elif structure == "scatter" and ndim and name != "x":
            labels[0 if name == "index" else case.args["axis"] % ndim] = "count"
        for axis, label in enumerate(labels):
            found.setdefault((label, values_of(spec).shape[axis]), {})[name] = axis
    return [found[key] for key in sorted(found, key=lambda key: -key[1])]


def length_of(case: Case, dimension: Dimension) -> int:
    name, axis = next(iter(dimension.items()))
    return int(values_of(case.inputs[name]).shape[axis])


def keeping(case: Case, dimension: Dimension, kept: Array) -> Case:
    """With only these positions of the dimension."""
    changed = {}
    for name, axis in dimension.items():
        spec = case.inputs[name]
        if spec.indices is not None and axis == 0:
            spec = replace(spec, indices=np.ascontiguousarray(spec.indices[:, kept]))
        changed[name] = holding(spec, np.take(values_of(spec), kept, axis))
    if (index := case.inputs.get("index")) and list(dimension) == ["x"] and len(kept):
        places = np.minimum(np.searchsorted(kept, values_of(index)), len(kept) - 1)
        changed["index"] = holding(index, places.astype(NUMPY[index.dtype]))
    x = next(iter(case.inputs))
    if (
        case.grad
        and case.grad.values is not None
        and x in dimension
        and case.grad.shape == case.inputs[x].shape
    ):
        changed["grad"] = holding(case.grad, np.take(case.grad.values, kept, dimension[x]))
    return _refitted(with_tensors(case, changed))


def lower_ranks(case: Case) -> Iterator[Case]:
    """Without a dimension of size 1, or with a sparse tensor's space cut to what it uses."""
    x = next(iter(case.inputs.values()))
    if x.indices is not None:
        packed = np.array([np.unique(row, return_inverse=True)[1] for row in x.indices], x.indices.dtype)
        shape = (*(packed.max(1, initial=0) + 1).tolist(), *x.shape[len(packed) :])
        if sum(shape) < sum(x.shape):
            yield _refitted(with_tensors(case, {"x": replace(x, shape=shape, indices=packed)}))
        return
    for dimension in dimensions(case):
        if length_of(case, dimension) != 1 or (first := next(iter(case.inputs))) not in dimension:
            continue
        if any(
            case.inputs[name].layout not in ("contiguous", "transposed", "strided", "offset")
            for name in dimension
        ):
            continue
        specs = {name: case.inputs[name] for name in dimension}
        changed = {
            name: holding(spec, values_of(spec).squeeze(dimension[name])) for name, spec in specs.items()
        }
        args = dict(case.args)
        if args.get("axis") is not None:
            args["axis"] = _without_axis(args["axis"], dimension[first], len(x.shape))
        if (bound := _bound(args, case, changed[first])) is not None:
            yield _refitted(replace(with_tensors(case, changed), args=bound))


def _without_axis(axis: Any, gone: int, ndim: int) -> Any:
    def moved(one: int) -> int:
        return one - (one > gone) if one >= 0 else one + (one + ndim < gone)

    if isinstance(axis, tuple):
        return tuple([moved(one) for one in axis if one not in (gone, gone - ndim)])
    return moved(axis)


def plainer_values(dtype: str) -> list[Callable[[Array], Array]]:
    """Each gives values that are easier to read, the easiest first."""

    def to_bits(bits: int) -> Callable[[Array], Array]:
        def rounded(values: Array) -> Array:
            fraction, exponent = np.frexp(values.astype(np.float64))
            return convert(np.ldexp(np.trunc(fraction * 2**bits) / 2**bits, exponent), dtype)

        return rounded

    def signs(values: Array) -> Array:
        return ((values != 0) * np.where(values < 0, -1, 1)).astype(values.dtype)

    return [np.zeros_like, signs, *([to_bits(1), to_bits(4)] if dtype in FLOATS else [])]


def compact(spec: TensorSpec) -> TensorSpec:
    """As one value and a few exceptions, if that is shorter."""
    values = spec.values
    if values is None or values.size <= 16:
        return spec
    flat = values.reshape(-1)
    _, first, counts = np.unique(
        bits := flat.view(f"u{flat.itemsize}"), return_index=True, return_counts=True
    )
    usual = first[counts.argmax()]
    others = np.flatnonzero(bits != bits[usual])
    if others.size > flat.size // 8:
        return spec
    places = np.transpose(np.unravel_index(others, values.shape)).tolist()
    exceptions = tuple([(tuple(place), flat[at].item()) for place, at in zip(places, others, strict=True)])
    return replace(spec, values=None, fill=flat[usual].item(), set=exceptions)
