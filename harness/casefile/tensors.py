"""The keys of a tensor and of a destination, and how they are read."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opconform.adapters.names import shown, unknown
from opconform.case import Element, TensorSpec, seed_for
from opconform.casefile import fields, limits
from opconform.casefile.fields import DTYPE, TEXT, WHOLES, Kind, list_of, one_of, remembered
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, Seq, complex_number, scalar
from opconform.casefile.tables import Given, Key, Table
from opconform.casefile.values import VALUES, Stored, checked_file, fitting, nested, stored_file, typed
from opconform.generation.domains import INDEX_PATTERNS, sparse_indices
from opconform.generation.fills import FILLS
from opconform.reference.model.call import SCALAR, Destination, Shape
from opconform.reference.model.dtypes import FLOATS, INEXACT, INTS, NUMPY, SCALAR_DTYPES, Array, bits_of
from opconform.reference.model.layouts import LAYOUTS, allocated_shape, layout_of
from opconform.reference.model.placement import owners, shares_elements, strides_problem

_SOURCES = ("values", "fill", "file")


@dataclass(slots=True)
class Written:
    """A tensor as a file gives it."""

    parts: dict[str, Any]  # the fields of its TensorSpec
    spec: TensorSpec | None  # None while it needs a seed from its case
    numbers: list[Element] | None  # its values before they were rounded to a float dtype
    bytes: int

    def seeded(self, text: str) -> TensorSpec:
        return self.spec or TensorSpec(**self.parts, seed=seed_for(text))


@functools.lru_cache(4096)
def too_large(shape: Shape, dtype: str) -> str | None:
    # An empty dimension counts as 1, since reducing over it leaves all the others.
    size = math.prod([size for size in shape if size > 0]) * NUMPY[dtype].itemsize
    if size <= limits.TENSOR_BYTES:
        return None
    return f"of shape {list(shape)} is larger than the limit of {limits.TENSOR_BYTES >> 30} GiB"


def _shape(node: Any) -> Shape:
    if isinstance(node, str) and node.startswith("("):
        raise Wrong("write a shape in square brackets, as in [2, 3]")
    shape = fields.each(node, fields.whole)
    if len(shape) > limits.DIMENSIONS:
        raise Wrong(f"more than the limit of {limits.DIMENSIONS} dimensions")
    return shape


def _fill(value: Any, dtype: str) -> str | Element:
    if isinstance(value, str) and isinstance(scalar(value), str) and complex_number(value) is None:
        if value not in FILLS:
            raise Wrong(unknown("fill", value, [*FILLS, "a number"]))
        return value
    return fitting(value, dtype)


def _finite(value: Any) -> float:
    found = fields.real(value)
    if not math.isfinite(found):
        raise Wrong(f"expected a finite number, not {shown(value)}")
    return found


def _along(node: Any, ndim: int) -> tuple[int, ...]:
    axes = WHOLES.read(node)
    if any(not -ndim <= axis < ndim for axis in axes) or len({axis % ndim for axis in axes}) < len(axes):
        raise Wrong(f"{list(axes)} are not distinct axes of a tensor with {ndim} dimensions")
    return tuple([axis % ndim for axis in axes])


def _element(node: Any, shape: Shape, dtype: str) -> tuple[Shape, Element]:
    entry = Given(_ELEMENT, node, "an item of set")
    index, value = entry.values["at"], entry.take("value", dtype)
    if index is not None and (
        len(index) != len(shape) or any(not -size <= at < size for at, size in zip(index, shape, strict=True))
    ):
        entry.refuse("at", f"at: {list(index)} is not an element of shape {list(shape)}")
    entry.finish()
    return tuple([at % size for at, size in zip(index, shape, strict=True)]), value


def _indices(node: Any, dtype: str, shape: Shape, count: int, folder: Path) -> Array:
    if isinstance(node, Map):
        indices = _made_indices(node, dtype, shape, folder)
    elif (written := nested(node)).shape == (0,):
        return np.zeros((0, count), dtype)
    else:
        indices = typed(node, written, dtype).reshape(written.shape)
    if indices.ndim != 2 or len(indices) > len(shape):
        raise Wrong(f"expected one list for each sparse dimension of shape {list(shape)}: [sparse_dim][nnz]")
    for axis, row in enumerate(indices):
        if (outside := row[(row < 0) | (row >= shape[axis])]).size:
            line = node.lines[axis] if isinstance(node, Seq) else node.line
            raise Wrong(f"index {outside[0]} is outside axis {axis} of shape {list(shape)}", line)
    return indices


def _made_indices(node: Map, dtype: str, space: Shape, folder: Path) -> Array:
    given = Given(_MADE_INDICES, node, "indices")
    file = given.take("file", folder, given.values["key"], "indices")
    if given.has("file") == given.has("fill"):
        given.refuse("", "indices need one of fill and file")
    if given.has("fill"):
        given.require("shape")
    given.finish()
    shape = file.array.shape if given.values["shape"] is None else given.values["shape"]
    if cause := too_large(shape, "int64"):
        raise Wrong(f"the array {cause}")
    if file:
        return np.array(checked_file(file.array, shape, dtype), dtype, order="C")
    if len(shape) != 2 or not 0 < shape[0] <= len(space) or shape[1] < 0:
        raise Wrong(f"shape is [sparse_dim, nnz], with sparse_dim from 1 to {len(space)}")
    if shape[1] and not 0 < math.prod(allocated_shape(space[: shape[0]])) < 2**63:
        raise Wrong(f"a fill needs from 1 to 2^63 places, which shape {list(space)} does not have")
    made = sparse_indices(given.values["fill"], given.values["seed"], space[: shape[0]], shape[1])
    return np.array(checked_file(made, shape, dtype), dtype, order="C")


SHAPE = WHOLES.read_by(_shape)
_FINITE = fields.REAL.read_by(_finite)
_FILLS = fields.described({name: (fill.__doc__ or "").partition("\n")[0] for name, fill in FILLS.items()})
_FILL = Kind(_fill, {"anyOf": [_FILLS, fields.ELEMENT.schema]}, waits=True)
_INDEX_DTYPE = DTYPE.read_by(lambda value: fields.choice(fields.dtype(value), "index dtype", INTS))
_STRIDES = Key(SHAPE, "How many elements apart the neighbours along each axis lie in memory.")
_ELEMENT = Table(
    {"at": Key(WHOLES, required=True), "value": Key(VALUES.read_by(fitting, waits=True), required=True)}
)
_FILE_KEYS = {
    "file": Key(
        TEXT.read_by(stored_file, waits=True), ".npy, .npz, .safetensors or .pt, beside the case file."
    ),
    "key": Key(TEXT, "Which of the file's tensors; by default its only one, or that of the input's name."),
}
_MADE_INDICES = Table(
    {
        "fill": Key(one_of("pattern of indices", INDEX_PATTERNS)),
        "shape": Key(SHAPE, "With `fill`: [sparse_dim, nnz]."),
        "seed": Key(fields.NATURAL, default=0),
        **_FILE_KEYS,
    }
)
_INDICES = Kind(_indices, {"anyOf": [VALUES.schema, _MADE_INDICES.schema]}, waits=True)
# Their keys are the fields of a TensorSpec, but for `index_dtype` and `scalar`; and of `out`.
TENSOR_TABLE = Table(
    {
        "dtype": Key(DTYPE, "float32 by default."),
        "shape": Key(SHAPE),
        "layout": Key(one_of("layout", LAYOUTS), "How the values lie in memory.", "contiguous"),
        "strides": _STRIDES,
        "indices": Key(_INDICES, "Of a sparse tensor: [sparse_dim][nnz]."),
        "index_dtype": Key(_INDEX_DTYPE, default="int64"),
        "coalesced": Key(fields.TRUTH, "Pass the sparse tensor through the library's coalesce first.", False),
        "values": Key(VALUES, "Nested lists, a scalar, or flat with `shape`."),
        "scalar": Key(fields.ELEMENT, "A Python number in place of a tensor."),
        **_FILE_KEYS,
        "fill": Key(_FILL, "A number or a seeded recipe."),
        "seed": Key(fields.NATURAL, "Of a named fill; by default it follows from the case's id."),
        "along": Key(WHOLES.read_by(_along, waits=True), "The axes that a named fill treats as one row."),
        "scale": Key(_FINITE, "Multiplies a named fill.", 1),
        "offset": Key(_FINITE, "Is added to a named fill, after `scale`.", 0),
        "set": Key(list_of(Kind(_element, _ELEMENT.schema, waits=True)), "Single elements, set last.", ()),
    }
)
_WRITABLE = [layout for layout in LAYOUTS if layout not in ("broadcast", "coo")]
DESTINATION_TABLE = Table(
    {
        "dtype": Key(DTYPE),
        "shape": Key(SHAPE),
        "layout": Key(one_of("layout of a destination", _WRITABLE), default="contiguous"),
        "strides": _STRIDES,
        "dynamic": Key(one_of("kind of dynamic shape", ("bounded", "unbounded"))),
    }
)


@remembered
def _tensor(node: Any, what: str, folder: Path, default_dtype: str = "float32") -> Written:
    if not isinstance(node, Map):
        hint = f"; a Python number is {{scalar: {node}}}" if type(node) in (int, float) else ""
        raise Wrong(f"{what} must be a mapping such as {{values: ...}}, not {shown(node)}{hint}")
    tensor = Given(TENSOR_TABLE, node, what)
    if tensor.has("scalar"):
        return _scalar(tensor, what)
    parts, written = tensor.values, tensor.values["values"]
    file: Stored | None = tensor.take("file", folder, parts["key"], what)
    stored = file.array if file else None
    is_complex = written.is_complex if written else complex_number(str(node.get("fill"))) is not None
    usual = stored.dtype.name if stored is not None else "complex64" if is_complex else default_dtype
    # After a mistake, which may be in the dtype, the widest stands in, so that values are still checked.
    dtype = parts["dtype"] = parts["dtype"] or ("float64" if tensor.found else usual)
    values: Any = tensor.read("values", typed, written, dtype) if written else stored
    sparse = parts["layout"] == "coo" or tensor.has("indices")
    _check_keys(tensor, what, sparse, tensor.take("fill", dtype))
    shape, index_dtype = parts["shape"], parts.pop("index_dtype")
    del parts["scalar"]
    if sparse and shape is not None:
        tensor.take(
            "indices", index_dtype, shape, written.shape[0] if written and written.shape else 0, folder
        )
    tensor.finish()

    if shape is None:
        shape = parts["shape"] = written.shape if written else values.shape
    held = allocated_shape(shape)
    if sparse:
        parts["layout"], held = "coo", (parts["indices"].shape[1], *held[len(parts["indices"]) :])
    if cause := too_large(held, dtype):
        raise Wrong(f"{what} {cause}", node.lines.get("shape", node.line))
    if written and written.fills(held):
        parts["values"] = values = values.reshape(held)
        values.flags.writeable = False  # the cases of a matrix share it
    elif written:
        found = (
            f"{len(written.numbers)} values"
            if len(written.shape) < 2
            else f"values of shape {list(written.shape)}"
        )
        hint = "; `fill` repeats one number" if len(written.numbers) == 1 else ""
        needs = "its indices and shape need" if sparse else "its shape is"
        raise Wrong(f"{what} has {found}, but {needs} {list(held)}{hint}", node.lines["values"])
    elif file:
        parts["file"], parts["key"] = str(file.path), file.key
        values = tensor.read("file", lambda _: checked_file(file.array, held, dtype))
    if not sparse and (parts["layout"] != "contiguous" or parts["strides"] is not None):
        _check_layout(tensor, what, held, values)
    tensor.take("along", len(held))
    tensor.take("set", held, dtype)
    tensor.finish()
    seed = parts.pop("seed")
    spec = None if seed is None and isinstance(parts["fill"], str) else TensorSpec(**parts, seed=seed or 0)
    numbers = written.numbers if written and dtype in INEXACT else None
    return Written(parts, spec, numbers, math.prod(held) * NUMPY[dtype].itemsize)


def _scalar(tensor: Given, what: str) -> Written:
    """Its dtype is that of the number as it is written, unless `dtype` names another of Python's."""
    for key in tensor.node.keys() & TENSOR_TABLE.keys.keys() - {"scalar", "dtype"}:
        tensor.refuse(key, f"{what} is a Python number, which has no {key}")
    tensor.finish()
    dtype = tensor.values["dtype"] or SCALAR_DTYPES[type(tensor.values["scalar"])]
    if dtype not in SCALAR_DTYPES.values():
        tensor.refuse("dtype", f"a Python number is {', '.join(SCALAR_DTYPES.values())}, and not {dtype}")
    number = tensor.read("scalar", fitting, dtype)
    tensor.finish()
    parts: dict[str, Any] = {
        "dtype": dtype,
        "shape": (),
        "layout": SCALAR,
        "values": np.array(number, NUMPY[dtype]),
    }
    return Written(parts, TensorSpec(**parts), None, 0)


def _check_keys(tensor: Given, what: str, sparse: bool, fill: Any) -> None:
    given = {key for key, value in tensor.node.items() if value is not None}
    sources = [key for key in _SOURCES if key in given]
    if len(sources) > 1:
        tensor.refuse(sources[1], f"{what} has both {sources[0]} and {sources[1]}; keep one")
    elif not sources and not any(map(tensor.misspelt, _SOURCES)):
        tensor.refuse("", f"{what} needs one of values, fill and file")
    if "key" in given and "file" not in given:
        tensor.refuse("key", "key names a tensor in a file, so it needs `file`")
    if sparse or sources == ["fill"]:
        tensor.require("shape")
    if sparse:
        tensor.require("indices")
        if tensor.node.get("layout") in LAYOUTS and tensor.node["layout"] != "coo":
            tensor.refuse("indices", "indices need the layout coo")
        if "strides" in given:
            tensor.refuse("strides", "a sparse tensor has no strides")
    elif tensor.node.get("layout", "nchw") in LAYOUTS:
        for key in given & {"index_dtype", "coalesced"}:
            tensor.refuse(key, f"{key} needs the layout coo")
    if "fill" not in given or isinstance(fill, int | float | complex):
        for key in given & {"along", "scale", "offset"}:
            tensor.refuse(key, f"{key} applies only to a named fill, such as normal")


def _layout(given: Given, shape: Shape | None) -> str:
    """Strides that come without a layout get the name that describes them."""
    layout: str = given.values["layout"]
    if given.has("layout") or (strides := given.values["strides"]) is None:
        return layout
    return layout_of(shape, strides) if shape is not None and len(shape) == len(strides) else "custom"


def _check_layout(tensor: Given, what: str, shape: Shape, values: Array | None) -> None:
    layout = tensor.values["layout"] = _layout(tensor, shape)
    strides = tensor.values["strides"]
    key = "layout" if strides is None else "strides"
    if cause := strides_problem(shape, layout, strides):
        tensor.refuse(key, f"{what}: {cause}")
    elif values is not None and shares_elements(shape, layout, strides):
        bits = bits_of(values)
        if strides is None and (bits != bits[0]).any():
            tensor.refuse(key, f"broadcast needs equal slices along axis 0, but those of {what} differ")
        elif strides is not None and (bits != bits.flat[owners(shape, strides)]).any():
            tensor.refuse(key, f"the strides put different values of {what} at one place in memory")


def _upstream(node: Any, folder: Path, input_dtype: str | None) -> Written | bool:
    if not isinstance(node, Map | Seq):
        return fields.truth(node)
    if isinstance(node, Map) and "scalar" in node:
        raise Wrong("the upstream is a tensor; write {values: ...}")
    # The engine rounds the upstream to the result's dtype, so written numbers must not be rounded before.
    named = isinstance(node, Map) and isinstance(node.get("fill"), str) and node["fill"] in FILLS
    return _tensor(node, "grad", folder, input_dtype if named and input_dtype in FLOATS else "float64")


@remembered
def _destination(node: Any) -> Destination | None:
    if isinstance(node, bool):
        return Destination() if node else None
    if isinstance(node, str) and node:
        return Destination(input=node)
    out = Given(DESTINATION_TABLE, node, "out")
    shape = out.values["shape"]
    if shape and (cause := too_large(shape, out.values["dtype"] or "float32")):
        out.refuse("shape", f"the destination {cause}")
    out.finish()
    out.values["layout"] = _layout(out, shape)
    return Destination(**out.values)


TENSOR = Kind(_tensor, fields.defined("tensor", TENSOR_TABLE.schema), waits=True)
UPSTREAM = Kind(_upstream, {"anyOf": [fields.TRUTH.schema, TENSOR.schema]}, waits=True)
DESTINATION = Kind(_destination, {"anyOf": [DESTINATION_TABLE.schema, {"type": ["boolean", "string"]}]})
