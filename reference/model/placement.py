"""What follows from a tensor's strides: which elements share memory, and whether a call can be laid out."""

import functools
import math

import numpy as np

from opconform.reference.model.call import SCALAR, Call, Destination, Shape, Tensor, TensorType, UndefinedCall
from opconform.reference.model.dtypes import SCALAR_DTYPES, Array
from opconform.reference.model.layouts import FOUR_DIMENSIONAL, element_strides, has_layout, layout_of

_MOST_FAR_ROWS = 4096  # each takes a page or two of real memory
_MOST_EXTENT = 2**36  # elements, which in float64 are 512 GiB of address space


def extent(shape: Shape, strides: Shape) -> int:
    """How many elements lie from a tensor's first to its last, both included."""
    steps = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return 1 + sum(steps) if math.prod(shape) else 0


def offsets(shape: Shape, strides: Shape) -> Array:
    """Where each element lies in memory, counted in elements from the first."""
    steps = [np.arange(size) * stride for size, stride in zip(shape, strides, strict=True)]
    return np.asarray(sum(np.ix_(*steps)))


def far_axes(shape: Shape, strides: Shape) -> tuple[int, ...]:
    """The axes whose gaps are too wide to fill with poison. Those are left as untouched virtual memory."""
    if extent(shape, strides) <= 2**24:
        return ()
    near, found = list(shape), list[int]()
    for axis in sorted(range(len(shape)), key=lambda axis: -strides[axis]):
        if extent(tuple(near), strides) <= 2**16 + 16 * math.prod(near):
            break
        near[axis] = 1
        found.append(axis)
    return tuple(found)


def owners(shape: Shape, strides: Shape) -> Array:
    """For each element, the flat index of the first one that lies at the same place."""
    if _nests(shape, strides):
        return np.arange(math.prod(shape)).reshape(shape)
    _, first, which = np.unique(offsets(shape, strides).ravel(), return_index=True, return_inverse=True)
    return first[which].reshape(shape)


def _nests(shape: Shape, strides: Shape) -> bool:
    """Whether each axis steps over all those of smaller strides, so that no two elements can meet."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += (size - 1) * stride
    return True


def shares_elements(shape: Shape, layout: str, strides: Shape | None = None) -> bool:
    """Whether two elements lie at one place. Nothing may write to such a tensor."""
    if strides is None:
        return layout == "broadcast" and math.prod(shape) > 0 and len(shape) > 0 and shape[0] > 1
    if _nests(shape, strides):
        return False
    size = math.prod(shape)
    return extent(shape, strides) < size or np.unique(offsets(shape, strides)).size < size


@functools.lru_cache(1024)
def strides_problem(shape: Shape, layout: str, strides: Shape | None = None) -> str | None:
    """Why no tensor of this shape can have the layout and the explicit strides, if none can."""
    if layout in FOUR_DIMENSIONAL and len(shape) != 4:
        return f"the layout {layout} needs 4 dimensions, not {len(shape)}"
    if layout == SCALAR and shape:
        return "a Python number has no dimensions"
    if strides is not None:
        if len(strides) != len(shape):
            return f"{len(strides)} strides do not fit a shape of {len(shape)} dimensions"
        if not all(0 <= stride <= _MOST_EXTENT for stride in strides):
            return "a stride lies between 0 and 2^36"
        if not has_layout(shape, strides, layout):
            return f"the strides {list(strides)} are of the layout {layout_of(shape, strides)}, not {layout}"
    strides = element_strides(shape, layout, strides)
    if extent(shape, strides) > _MOST_EXTENT:
        return "the first and the last element lie more than 2^36 elements apart"
    if math.prod([shape[axis] for axis in far_axes(shape, strides)]) > _MOST_FAR_ROWS:
        return f"at most {_MOST_FAR_ROWS:,} rows may lie far apart"
    return None


def lines_up(call: Call, name: str) -> bool:
    """Whether the first output has just the axes of this input, as in softmax, and unlike in matmul.

    Only then can a kernel work in place without a copy.
    """
    signature = call.declaration.signature
    axes = signature.axes(call.shapes, call.args)
    made = signature.output_axes(signature.outputs[0], axes, call.args)
    return made is not None and [dim.names for dim in made] == [dim.names for dim in axes[name]]


def check_layouts(call: Call) -> None:
    """Raises UndefinedCall if an input cannot be laid out as it says."""
    for name, tensor in call.inputs.items():
        if tensor.layout == SCALAR and tensor.dtype not in SCALAR_DTYPES.values():
            raise UndefinedCall(f"{name}: no Python number is a {tensor.dtype}")
        if tensor.layout not in ("contiguous", "coo") or tensor.strides is not None:
            _check(name, tensor, tensor.shape)


def check_result_layouts(call: Call, result: TensorType) -> None:
    """The same for the destination and the upstream, which may take their shapes from the result."""
    if call.grad:
        _check("the upstream", call.grad, result.shape)
    if not (out := call.out):
        return
    shape = result.shape if out.shape is None else out.shape
    _check("the destination", out, shape)
    if out.layout in ("broadcast", "coo", SCALAR) or shares_elements(shape, out.layout, out.strides):
        raise UndefinedCall(f"a destination in layout {out.layout} has no place for each element")
    if out.input and (out.input not in call.inputs or TensorType(out.dtype or "", shape) != result):
        wanted = f"{result.dtype}{list(result.shape)}"
        raise UndefinedCall(f"{out.input} cannot be the destination, since the result is {wanted}")
    if out.input and call.grad:
        raise UndefinedCall(f"the gradient may need the values of {out.input}, which the result replaces")


def _check(name: str, tensor: Tensor | Destination, shape: Shape) -> None:
    if problem := strides_problem(shape, tensor.layout, tensor.strides):
        raise UndefinedCall(f"{name}: {problem}")
