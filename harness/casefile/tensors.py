"""Read a tensor or a destination."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opconform.adapters.names import shown, unknown
from opconform.case import Number, TensorSpec
from opconform.casefile import fields, limits
from opconform.casefile.fields import Fields, choice, each, remembered
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import scalar
from opconform.casefile.values import fitting, misfit, typed
from opconform.generation.fills import FILLS
from opconform.reference.model.call import Destination, Shape
from opconform.reference.model.dtypes import DTYPES, FLOATS, INTS, NUMPY, Array
from opconform.reference.model.layouts import FOUR_DIMENSIONAL, LAYOUTS, allocated_shape

SOURCES = ("values", "fill", "file")
FILL_KEYS = ("along", "scale", "offset")
SPARSE_KEYS = ("indices", "index_dtype", "coalesced")
TENSOR_KEYS = dict.fromkeys(
    [*SOURCES, "dtype", "shape", "layout", "strides", "set", "seed", *FILL_KEYS, *SPARSE_KEYS]
)
DESTINATION_LAYOUTS = tuple(layout for layout in LAYOUTS if layout not in ("broadcast", "coo"))
DYNAMIC = ("bounded", "unbounded")

_CHUNK = 1 << 20  # elements of a .npy file that are checked at a time


@dataclass(slots=True)
class Written:
    """A tensor as a file gives it."""

    parts: dict[str, Any]  # the fields of its TensorSpec
    spec: TensorSpec | None  # None while it needs a seed from its case
    numbers: list[Number] | None  # its values before they were rounded to a float dtype
    bytes: int


def read_tensor(node: Any, what: str, folder: Path, default_dtype: str = "float32") -> Written:
    return remembered(node, _tensor, what, folder, default_dtype)


def _tensor(node: Any, what: str, folder: Path, default_dtype: str) -> Written:
    tensor = Fields(node, what, TENSOR_KEYS)
    sparse = node.get("layout") == "coo" or tensor.has("indices")
    stored = tensor.read("file", _npy, folder)
    dtype = tensor.read("dtype", fields.dtype)
    if dtype is None:
        # After a mistake in the dtype the widest stands in, so that the values are still checked.
        dtype = "float64" if tensor.found else default_dtype if stored is None else stored.dtype.name
    shape = tensor.read("shape", read_shape)
    layout = tensor.read("layout", choice, "layout", LAYOUTS, default="coo" if sparse else _unnamed(node))
    written, values = tensor.read("values", typed, dtype, default=(None, None))
    parts = {"dtype": dtype, "layout": layout, "fill": tensor.read("fill", _fill, dtype)}
    _check_keys(tensor, what, sparse, parts["fill"])
    for key, reader in (("seed", fields.seed), ("scale", _finite), ("offset", _finite)):
        if (value := tensor.read(key, reader)) is not None:
            parts[key] = value
    if sparse:
        index_dtype = tensor.read("index_dtype", _index_dtype, default="int64")
        count = written.shape[0] if written and written.shape else 0
        parts["indices"] = shape is not None and tensor.read("indices", _indices, index_dtype, shape, count)
        parts["coalesced"] = tensor.read("coalesced", fields.truth, default=False)
    tensor.finish()

    if shape is None:
        shape = written.shape if written else stored.shape
    held = allocated_shape(shape)
    if sparse:
        held = (parts["indices"].shape[1], *held[len(parts["indices"]) :])
    if cause := too_large(held, dtype):
        raise Wrong(f"{what} {cause}", node.lines.get("shape", node.line))
    if layout in FOUR_DIMENSIONAL and len(shape) != 4:
        tensor.refuse("layout", f"the layout {layout} needs 4 dimensions, but {what} has {len(shape)}")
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
    elif stored is not None:
        parts["file"] = str(Path(stored.filename).absolute())
        values = tensor.read("file", lambda _: _checked_file(stored, held, dtype))
    if layout == "broadcast" and values is not None and not _slices_equal(values):
        tensor.refuse(
            "layout", f"the layout broadcast needs equal slices along axis 0, but those of {what} differ"
        )
    parts["strides"] = tensor.read("strides", _strides, shape)
    if "along" in node:
        parts["along"] = tensor.read("along", _along, len(held))
    if "set" in node:
        parts["set"] = tensor.read("set", each, _element, held, dtype, default=())
    tensor.finish()
    parts["shape"] = shape
    unseeded = isinstance(parts["fill"], str) and "seed" not in parts
    numbers = written.numbers if written and dtype in FLOATS else None
    return Written(
        parts, None if unseeded else TensorSpec(**parts), numbers, math.prod(held) * NUMPY[dtype].itemsize
    )


def _check_keys(tensor: Fields, what: str, sparse: bool, fill: Any) -> None:
    given = {key for key, value in tensor.node.items() if value is not None}
    sources = [key for key in SOURCES if key in given]
    if len(sources) > 1:
        tensor.refuse(sources[1], f"{what} has both {sources[0]} and {sources[1]}; keep one")
    elif not sources and not any(map(tensor.misspelt, SOURCES)):
        tensor.refuse("", f"{what} needs one of values, fill and file")
    if sparse or sources == ["fill"]:
        tensor.require("shape")
    if sparse:
        tensor.require("indices")
        if tensor.node.get("layout") in LAYOUTS and tensor.node["layout"] != "coo":
            tensor.refuse("indices", "indices need the layout coo")
    elif tensor.node.get("layout", "nchw") in LAYOUTS:
        for key in given.intersection(SPARSE_KEYS):
            tensor.refuse(key, f"{key} needs the layout coo")
    if "fill" not in given or isinstance(fill, int | float):
        for key in given.intersection(FILL_KEYS):
            tensor.refuse(key, f"{key} applies only to a named fill, such as normal")


@functools.lru_cache(4096)
def too_large(shape: Shape, dtype: str) -> str | None:
    # An empty dimension counts as 1, since reducing over it leaves all the others.
    size = math.prod([size for size in shape if size > 0]) * NUMPY[dtype].itemsize
    if size <= limits.TENSOR_BYTES:
        return None
    return f"of shape {list(shape)} is larger than the limit of {limits.TENSOR_BYTES >> 30} GiB"


def read_shape(node: Any) -> Shape:
    if isinstance(node, str) and node.startswith("("):
        raise Wrong("write a shape in square brackets, as in [2, 3]")
    shape = each(node, fields.whole)
    if len(shape) > limits.DIMENSIONS:
        raise Wrong(f"more than the limit of {limits.DIMENSIONS} dimensions")
    return shape


def _unnamed(node: Any) -> str:
    return "contiguous" if node.get("strides") is None else "strided"


def _strides(node: Any, shape: Shape | None) -> Shape:
    strides = read_shape(node)
    if shape is not None and len(strides) != len(shape):
        raise Wrong(f"expected one for each axis of shape {list(shape)}, not {len(strides)}")
    return strides


def _fill(value: Any, dtype: str) -> str | Number:
    if isinstance(value, str) and isinstance(scalar(value), str):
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
    axes = each(node, fields.whole)
    if any(not -ndim <= axis < ndim for axis in axes) or len({axis % ndim for axis in axes}) < len(axes):
        raise Wrong(f"{list(axes)} are not distinct axes of a tensor with {ndim} dimensions")
    return tuple([axis % ndim for axis in axes])


def _element(node: Any, shape: Shape, dtype: str) -> tuple[Shape, Number]:
    entry = Fields(node, "an item of set", ("at", "value"))
    entry.require("at", "value")
    index, value = entry.read("at", each, fields.whole), entry.read("value", fitting, dtype)
    if index is not None and (
        len(index) != len(shape) or any(not -size <= at < size for at, size in zip(index, shape, strict=True))
    ):
        entry.refuse("at", f"at: {list(index)} is not an element of shape {list(shape)}")
    entry.finish()
    return tuple([at % size for at, size in zip(index, shape, strict=True)]), value


def _index_dtype(value: Any) -> str:
    found: str = choice(fields.dtype(value), "index dtype", INTS)
    return found


def _indices(node: Any, dtype: str, shape: Shape, count: int) -> Array:
    written, flat = typed(node, dtype)
    if written.shape == (0,):
        return flat.reshape(0, count)
    if len(written.shape) != 2 or written.shape[0] > len(shape):
        raise Wrong(f"expected one list for each sparse dimension of shape {list(shape)}: [sparse_dim][nnz]")
    indices = flat.reshape(written.shape)
    for axis, row in enumerate(indices.tolist()):
        if outside := [index for index in row if not 0 <= index < shape[axis]]:
            raise Wrong(f"index {outside[0]} is outside axis {axis} of shape {list(shape)}", node.lines[axis])
    return indices


def _npy(name: Any, folder: Path) -> Array:
    """The file's array, mapped and not yet read."""
    from tokenize import TokenError

    path = folder / fields.text(name)
    try:
        if not path.is_file():
            raise Wrong(f"there is no file {shown(str(name))} in {folder}")
        stored: Array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise Wrong(f"{path} is not a .npy file of numbers: {error}") from None
    if stored.dtype.name not in DTYPES:
        raise Wrong(f"{path} holds {stored.dtype.name}; save bfloat16 as float32, and add `dtype: bfloat16`")
    return stored


def _checked_file(stored: Array, shape: Shape, dtype: str) -> Array:
    if stored.shape != shape and (stored.ndim > 1 or stored.size != math.prod(shape)):
        raise Wrong(f"it holds shape {list(stored.shape)}, not {list(shape)}")
    if stored.dtype.name != dtype:
        flat = stored.ravel("K")
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            if stored.dtype.kind == "f" and dtype in FLOATS:
                part = part[np.isfinite(part)]
            elif stored.dtype.kind == "f" and (broken := part[part != np.trunc(part)]).size:
                part = broken
            for value in (part.min().item(), part.max().item()) if part.size else ():
                if cause := misfit(value, dtype):
                    raise Wrong(cause)
    return stored.reshape(shape)


def _slices_equal(values: Array) -> bool:
    if not values.ndim or not values.size:
        return True
    bits = values.view(f"u{values.itemsize}")
    return bool((bits == bits[0]).all())


def read_destination(node: Any) -> Destination | None:
    if isinstance(node, bool):
        return Destination() if node else None
    if isinstance(node, str):
        return Destination(input=node)
    out = Fields(node, "out", ("dtype", "shape", "layout", "strides", "dynamic"))
    destination = Destination(
        out.read("dtype", fields.dtype),
        shape := out.read("shape", read_shape),
        out.read("layout", choice, "layout of a destination", DESTINATION_LAYOUTS, default=_unnamed(node)),
        out.read("dynamic", choice, "kind of dynamic shape", DYNAMIC),
        out.read("strides", _strides, shape),
    )
    if destination.shape and (cause := too_large(destination.shape, destination.dtype or "float32")):
        out.refuse("shape", f"the destination {cause}")
    out.finish()
    return destination
