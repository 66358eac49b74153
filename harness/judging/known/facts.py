"""The facts of a call that a known-faults entry can ask about. A new fact is one line in a table here.

A fact has any number of values: none where it does not apply, and several for `holds` or `axes`.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from opconform.generation.outcome import lazy_tensor
from opconform.reference import OPS, SWITCHES, Call, Expectation, InvalidCall, Tensor
from opconform.reference.graphs import GRAPH, GraphCall
from opconform.reference.graphs.calls import leaves_of
from opconform.reference.model.axes import checked_axes
from opconform.reference.model.call import SCALAR, ErrorKind, list_name
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import FORMATS, INEXACT, NUMPY, TYPES, Array
from opconform.reference.model.layouts import LAYOUTS, STRIDED, element_strides
from opconform.reference.op import Op


@dataclass(frozen=True)
class Fact:
    kind: Literal["bool", "number", "dtype", "name", "shape", "argument", "choice", "steps", "step"]
    values: Callable[[Any], Iterable[Any]]  # of an Expectation or, in TENSOR_FACTS, of a Tensor
    names: Collection[str] = ()
    reads_values: bool = False  # such facts are asked last


def _wide(tensor: Tensor) -> Array:
    """The parts of complex values count as values."""
    values = tensor.values
    if values.dtype.kind == "c":
        return np.stack([values.real, values.imag])
    return values.astype(np.float32) if TYPES[tensor.dtype].is_narrow else values


def _finite(tensor: Tensor) -> Array:
    values = _wide(tensor).ravel()
    return values[np.isfinite(values)]


def _subnormal(values: Array, dtype: str) -> Array:
    return np.asarray(
        (values != 0) & (np.abs(values) < (FORMATS[dtype].smallest_normal if dtype in INEXACT else 0))
    )


_CLASSES: dict[str, Callable[[Array, str], Any]] = {
    "nan": lambda values, dtype: values != values,
    "-nan": lambda values, dtype: (values != values) & np.signbit(values),
    "infinite": lambda values, dtype: np.isinf(values),
    "inf": lambda values, dtype: values == math.inf,
    "-inf": lambda values, dtype: values == -math.inf,
    "nonfinite": lambda values, dtype: ~np.isfinite(values),
    "finite": lambda values, dtype: np.isfinite(values),
    "zero": lambda values, dtype: values == 0,
    "negative_zero": lambda values, dtype: (values == 0) & np.signbit(values),
    "negative": lambda values, dtype: values < 0,
    "positive": lambda values, dtype: values > 0,
    "subnormal": _subnormal,
    "fraction": lambda values, dtype: dtype in INEXACT and np.isfinite(values) & (values != np.trunc(values)),
}


def _holds(tensor: Tensor) -> list[str]:
    values = _wide(tensor)
    return [name for name, test in _CLASSES.items() if np.any(test(values, tensor.dtype))]


def _of_extremes(combine: Callable[[Any, Any], Any]) -> Fact:
    """A fact of the least and the greatest finite value, as Python numbers, which do not overflow."""

    def values(tensor: Tensor) -> list[Any]:
        finite = _finite(tensor)
        return [combine(finite.min().item(), finite.max().item())] if finite.size else []

    return Fact("number", values, reads_values=True)


def _smallest(tensor: Tensor) -> list[float]:
    finite = _finite(tensor)
    sizes = np.abs(finite[finite != 0].astype(np.float64))
    return [float(sizes.min())] if sizes.size else []


def _duplicates(tensor: Tensor) -> list[int]:
    """The most entries of a sparse tensor at one index, or the most equal elements of a dense one."""
    rows = _wide(tensor).reshape(-1, 1) if tensor.indices is None else tensor.indices.T
    return [int(np.unique(rows, axis=0, return_counts=True)[1].max()) if rows.size else len(rows)]


def _odd_unit_stride(tensor: Tensor) -> list[bool]:
    """Whether an axis of size 1 has another stride than its layout gives it."""
    if tensor.strides is None:
        return [False]
    usual = element_strides(tensor.shape, tensor.layout)
    return [any(size == 1 and a != b for size, a, b in zip(tensor.shape, tensor.strides, usual, strict=True))]


def _of_indices(kind: Any, value: Callable[[Array], Any]) -> Fact:
    return Fact(kind, lambda tensor: [] if tensor.indices is None else [value(tensor.indices)])


TENSOR_FACTS = {
    "dtype": Fact("dtype", lambda tensor: [tensor.dtype]),
    "layout": Fact("name", lambda tensor: [tensor.layout], (*LAYOUTS, SCALAR)),
    "odd_unit_stride": Fact("bool", _odd_unit_stride),
    "ndim": Fact("number", lambda tensor: [tensor.ndim]),
    "shape": Fact("shape", lambda tensor: [tensor.shape]),
    "dimensions": Fact("number", lambda tensor: tensor.shape),
    "first_dimension": Fact("number", lambda tensor: tensor.shape[:1]),
    "last_dimension": Fact("number", lambda tensor: tensor.shape[-1:]),
    "size": Fact("number", lambda tensor: [tensor.size]),
    "empty": Fact("bool", lambda tensor: [tensor.size == 0]),
    "index_dtype": _of_indices("dtype", lambda indices: indices.dtype.name),
    "sparse_dim": _of_indices("number", lambda indices: indices.shape[0]),
    "nnz": _of_indices("number", lambda indices: indices.shape[1]),
    "dense_dim": Fact("number", lambda tensor: [] if tensor.indices is None else [tensor.values.ndim - 1]),
    "coalesced": Fact("bool", lambda tensor: [tensor.coalesced]),
    "duplicates": Fact("number", _duplicates, reads_values=True),
    "holds": Fact("name", _holds, _CLASSES, reads_values=True),
    "least": _of_extremes(lambda least, most: least),
    "greatest": _of_extremes(lambda least, most: most),
    "magnitude": _of_extremes(lambda least, most: max(abs(least), abs(most))),
    "spread": _of_extremes(lambda least, most: most - least),
    "smallest_magnitude": Fact("number", _smallest, reads_values=True),
}


def _axes(call: Call) -> tuple[int, ...] | None:
    """The axes that the op works along; None if it has none, or they are invalid."""
    signature = call.declaration.signature
    if not signature.axis:
        return (
            signature.along_axes(next(iter(call.inputs)), call.x.ndim, call.args)
            if signature.has_rows
            else None
        )
    try:
        return checked_axes(call.args[signature.axis.name], call.x.ndim, Dialect(call.dialect))
    except InvalidCall:
        return None


def _of_axes(kind: Any, values: Callable[[tuple[int, ...], Tensor], Iterable[Any]]) -> Fact:
    return Fact(kind, lambda e: [] if (axes := _axes(e.call)) is None else values(axes, e.call.x))


def _along_innermost(axes: tuple[int, ...], x: Tensor) -> list[bool]:
    """Whether the axis whose elements lie closest in memory, among those longer than 1, is one of `axes`."""
    if x.layout not in STRIDED:
        return []
    strides = element_strides(x.shape, x.layout, x.strides)
    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    return [not long or min(long, key=lambda axis: strides[axis] or math.inf) in axes]


def _written_axis(call: Call) -> list[Any]:
    return [call.args[arg.name]] if (arg := call.declaration.signature.axis) else []


def _axis_form(axis: Any) -> str:
    return "all" if axis is None else "one" if isinstance(axis, int) else "list" if axis else "empty"


def _repeated_axis(call: Call) -> bool:
    lists = [axis for axis in _written_axis(call) if isinstance(axis, tuple)]
    return any(len({one % max(call.x.ndim, 1) for one in axis}) < len(axis) for axis in lists)


def _output(expectation: Expectation, name: str) -> list[Tensor]:
    """Lazy, since a large output is computed only when it is read."""
    if (expected := expectation.outputs.get(name)) is None:
        return []
    return [lazy_tensor(lambda: expected.nearest, dtype=expected.dtype, shape=expected.shape)]


def _result(expectation: Expectation) -> list[Tensor]:
    return _output(expectation, expectation.call.declaration.outputs[0])


def _destination(expectation: Expectation) -> list[Tensor]:
    out = expectation.call.out
    if not out or not out.dtype or out.shape is None:
        return []
    return [Tensor(np.empty(0, NUMPY[out.dtype]), out.dtype, out.shape, out.layout, strides=out.strides)]


def _out_fits(call: Call) -> list[bool]:
    return [call.result is not None and call.out.shape == call.result.shape] if call.out else []


def _differ(expectation: Expectation, field: str) -> list[bool]:
    return [len({getattr(tensor, field) for tensor in expectation.call.inputs.values()}) > 1]


def _of_operands(which: Callable[[GraphCall], Collection[str]]) -> Fact:
    """The operands of a graph's steps, such as "layer_norm.weight", that are one of these values."""

    def values(expectation: Expectation) -> list[str]:
        if not isinstance(call := expectation.call, GraphCall):
            return []
        chosen = which(call)
        return [
            f"{step.call.op}.{list_name(tensor)}"
            for step in call.steps
            for tensor, source in step.sources.items()
            if source in chosen
        ]

    return Fact("name", values, [f"{op.name}.{one.name}" for op in OPS.values() for one in op.inputs])


def _frozen(call: GraphCall) -> set[str]:
    tracked = {*leaves_of(call), *[step.name for step in call.steps if step.call.grad]}
    return {source for step in call.steps for source in step.sources.values()} - tracked


def _shared(call: GraphCall) -> set[str]:
    reads = [source for step in call.steps for source in step.sources.values()]
    return {source for source in reads if reads.count(source) > 1}


CALL_FACTS = {
    # As in a case file, a user's op goes by `op` only if no bundled op has its name.
    "op": Fact(
        "name", lambda e: [e.call.op] * (not e.call.declaration.origin or e.call.op not in OPS), [*OPS, GRAPH]
    ),
    "formula": Fact("name", lambda e: [e.call.op] * bool(e.call.declaration.origin)),
    "steps": Fact("steps", lambda e: [e.call] * isinstance(e.call, GraphCall)),
    "step": Fact("step", lambda e: e.call.steps if isinstance(e.call, GraphCall) else [], reads_values=True),
    "frozen": _of_operands(_frozen),
    "shared": _of_operands(_shared),
    "dynamic": Fact("bool", lambda e: [e.call.graph.dynamic] if isinstance(e.call, GraphCall) else []),
    "constants": Fact(
        "number", lambda e: [len(e.call.graph.constants)] if isinstance(e.call, GraphCall) else []
    ),
    "invalid": Fact("bool", lambda e: [e.error is not None]),
    "error": Fact("name", lambda e: [e.error.kind] if e.error else [], get_args(ErrorKind)),
    "switch": Fact("name", lambda e: [e.error.switch] if e.error else [], SWITCHES),
    "inputs": Fact("number", lambda e: [len(e.call.inputs)]),
    "mixed_dtypes": Fact("bool", lambda e: _differ(e, "dtype")),
    "mixed_layouts": Fact("bool", lambda e: _differ(e, "layout")),
    "mixed_shapes": Fact("bool", lambda e: _differ(e, "shape")),
    "casts": Fact("bool", lambda e: [e.call.result.dtype != e.call.x.dtype] if e.call.result else []),
    "repeat": Fact("bool", lambda e: [e.call.repeat]),
    "in_place": Fact("bool", lambda e: [bool(e.call.out and e.call.out.input)]),
    "spread_rows": Fact("number", lambda e: [e.call.spread]),
    "out.dynamic": Fact(
        "name", lambda e: [e.call.out.dynamic] if e.call.out else [], ("bounded", "unbounded")
    ),
    "out.fits": Fact("bool", lambda e: _out_fits(e.call)),
    "length": Fact("number", lambda e: [e.call.declaration.length(e.call)] if e.call.result else []),
    "axis_form": Fact(
        "name", lambda e: list(map(_axis_form, _written_axis(e.call))), ("all", "one", "list", "empty")
    ),
    "repeated_axis": Fact("bool", lambda e: [_repeated_axis(e.call)]),
    "axes": _of_axes("number", lambda axes, x: axes),
    "axis_count": _of_axes("number", lambda axes, x: [len(axes)]),
    "axis_sizes": _of_axes("number", lambda axes, x: [x.shape[axis] for axis in axes]),
    "rows": _of_axes(
        "number", lambda axes, x: [math.prod(n for at, n in enumerate(x.shape) if at not in axes)]
    ),
    "along_last": _of_axes("bool", lambda axes, x: [x.ndim - 1 in axes]),
    "along_all": _of_axes("bool", lambda axes, x: [len(axes) == x.ndim]),
    "along_innermost": _of_axes("bool", _along_innermost),
    "adjacent_axes": _of_axes("bool", lambda axes, x: [not axes or axes[-1] - axes[0] < len(axes)]),
}


def _input(name: str, expectation: Expectation) -> list[Tensor]:
    """`x` also stands for the first input of an op that has none of that name."""
    call = expectation.call
    found = [tensor for key, tensor in call.inputs.items() if list_name(key) == name]
    return found or [call.x] * (name == "x")


# What may stand before the dot of a tensor's fact, besides an input. Alone, each says if the call has it.
_SUBJECTS: dict[str, Callable[[Expectation], list[Tensor]]] = {
    "any": lambda e: list(e.call.inputs.values()),
    "out": _destination,
    "grad": lambda e: [e.call.grad] if e.call.grad else [],
    "result": _result,
    "gradient": lambda e: [one for name in e.outputs if name.startswith("grad.") for one in _output(e, name)],
}


def _argument(name: str, expectation: Expectation) -> Iterable[Any]:
    value = expectation.call.args.get(name, ())
    return value if isinstance(value, tuple) else [value]


def _sizes(name: str, expectation: Expectation) -> list[int]:
    sizes = expectation.call.sizes if expectation.call.result else {}
    return [size for dimension, size in sizes.items() if group_of(dimension) == name]


@functools.cache
def fact_named(name: str) -> Fact:
    """Its values follow from the name alone, whatever the op."""
    subject, _, part = name.partition(".")
    if name in CALL_FACTS:
        return CALL_FACTS[name]
    if subject in ("args", "sizes") and part:
        return Fact("number", functools.partial(_argument if subject == "args" else _sizes, part))
    tensors = _SUBJECTS.get(subject) or functools.partial(_input, subject)
    if name in TENSOR_FACTS:
        tensors, part = lambda e: [e.call.x], name
    if not part:
        return Fact("bool", lambda expectation: [bool(tensors(expectation))])

    @np.errstate(all="ignore")
    def values(expectation: Expectation) -> list[Any]:
        return [value for tensor in tensors(expectation) for value in TENSOR_FACTS[part].values(tensor)]

    return replace(TENSOR_FACTS[part], values=values)


def _facts_of(ops: Collection[Op]) -> dict[str, Fact]:
    subjects = dict.fromkeys([*[one.name for op in ops for one in op.inputs], *_SUBJECTS])
    names = [
        *CALL_FACTS,
        *TENSOR_FACTS,
        *subjects,
        *[f"{one}.{fact}" for one in subjects for fact in TENSOR_FACTS],
    ]
    names += [f"sizes.{name}" for op in ops for name in op.signature.dimensions]
    facts = {name: fact_named(name) for name in names}
    for arg in (arg for op in ops for arg in op.args):
        kind: Any = arg.kind if arg.kind in ("dtype", "bool", "choice") else "argument"
        facts[f"args.{arg.name}"] = replace(fact_named(f"args.{arg.name}"), kind=kind)
    return facts


FACTS = _facts_of(OPS.values())


def facts_with(own: Sequence[Op]) -> dict[str, Fact]:
    """The facts that an entry may ask about, if it may name these ops of a user's."""
    if not own:
        return FACTS
    names = [op.name for op in own]
    ops = {
        "op": replace(FACTS["op"], names=[*OPS, GRAPH, *names]),
        "formula": replace(FACTS["formula"], names=names),
    }
    return FACTS | _facts_of(own) | ops
