"""Calls that a library may take a call for. A diagnosis guesses among them, and a known fault names one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from opconform.adapters.memory import decoy_values, place_input
from opconform.reference import Call, Tensor
from opconform.reference.model.axes import rows_shape
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import Array
from opconform.reference.model.layouts import STRIDED, element_strides
from opconform.reference.model.placement import offsets


def row_axes(call: Call) -> Shape:
    """The axes of the first input that the op works along, for the call of an expectation with outputs."""
    signature = call.declaration.signature
    # Ops ask different switches what an empty list of axes means, but the result's shape tells.
    if (
        signature.axis
        and call.args[signature.axis.name] == ()
        and (call.result or call.x).shape == call.x.shape
    ):
        return ()
    return signature.along_axes(next(iter(call.inputs)), call.x.ndim, call.args)


def is_per_column(call: Call, name: str) -> bool:
    """Whether an input has one element for each place in a row, as a norm's weight does."""
    tensor = call.inputs.get(name)
    if tensor is None or tensor is call.x or not tensor.ndim:
        return False
    along = call.declaration.signature.along_axes(name, tensor.ndim, call.args)
    return len(along) == tensor.ndim and tensor.size == rows_shape(call.x.shape, row_axes(call))[1]


def data_tensors(call: Call) -> dict[str, Tensor]:
    """The inputs that may hold any values, and the upstream. Misread indices would be out of range."""
    signature = call.declaration.signature
    inputs = {name: one for name, one in call.inputs.items() if signature.input(name).is_data}
    return inputs | ({"grad": call.grad} if call.grad else {})


def with_tensors(call: Call, changed: Mapping[str, Tensor]) -> Call:
    inputs = {name: changed.get(name, tensor) for name, tensor in call.inputs.items()}
    # A destination that is an input would follow it into its new shape.
    out = call.out and replace(call.out, input=None)
    return replace(call, inputs=inputs, grad=changed.get("grad", call.grad), out=out)


def uncast(call: Call) -> Call:
    """The call without what asks for another dtype."""
    casts = [arg.name for arg in call.declaration.args if arg.kind == "dtype" and arg.default is None]
    return replace(call, out=None, args={**call.args, **dict.fromkeys(casts)})


def read_at(tensor: Tensor, call: Call, places: Array) -> Tensor:
    """What a kernel finds at these offsets in the tensor's memory, where poison surrounds it."""
    placed = place_input(tensor, call.declaration)
    values = np.asarray(placed.buffer.take(placed.offset + places, mode="clip"))
    return Tensor(values, tensor.dtype, places.shape)


def strides_ignored(call: Call) -> Iterator[Call]:
    """The call as a kernel sees it that takes one tensor to be packed: wholly, or along some axes."""
    for name, tensor in data_tensors(call).items():
        if tensor.layout not in STRIDED or not tensor.ndim or not tensor.size:
            continue
        true = element_strides(tensor.shape, tensor.layout, tensor.strides)
        packed = element_strides(tensor.shape, "contiguous")
        for strides in dict.fromkeys((packed, (*true[:-1], 1), (*packed[:-1], true[-1]))):
            if strides != true:
                yield with_tensors(call, {name: read_at(tensor, call, offsets(tensor.shape, strides))})


def earlier_call(call: Call) -> Call:
    """The call that came before a repeated one, in the same memory."""
    decoys = decoy_values(call)
    return with_tensors(call, {name: replace(call.inputs[name], values=decoys[name]) for name in decoys})
