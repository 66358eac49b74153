"""Call one ExecuTorch kernel, through a program of one instruction.

`torch.export` would check the call first, and decompose some ops. This reaches the kernel itself, and no
tensor is memory-planned, so the kernel works on the caller's arrays.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from executorch.exir import schema
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from executorch.exir.tensor import scalar_type_enum
from executorch.runtime import Runtime

Array = np.ndarray[Any, Any]
CHANNELS_LAST = (0, 2, 3, 1)


class KernelError(Exception):
    """The runtime returned an error code. It writes the reason to file descriptor 2."""


def _dim_order(array: Array) -> Sequence[int]:
    return range(array.ndim) if array.flags.c_contiguous else CHANNELS_LAST


def _to_torch(array: Array) -> Any:
    """The same memory with canonical strides: the binding aborts on others, even if an axis is empty."""
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    if array.flags.c_contiguous:
        return torch.frombuffer(array.reshape(-1).view(np.uint8), dtype=dtype).view(array.shape)
    return _to_torch(array.transpose(CHANNELS_LAST)).permute(0, 3, 1, 2)


def _to_numpy(tensor: Any) -> Array:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
    return np.asarray(tensor)


def _unwritten(dtype: str, shape: Sequence[int], channels_last: bool) -> Array:
    """A destination whose elements are all 0x5a bytes, so that one left unwritten shows."""
    flat = np.full(math.prod(shape) * np.dtype(dtype).itemsize, 0x5A, np.uint8).view(dtype)
    if channels_last:
        return flat.reshape([shape[axis] for axis in CHANNELS_LAST]).transpose(0, 3, 1, 2)
    return flat.reshape(shape)


def _program(
    tensors: Mapping[str, Array], kernel: str, arguments: Sequence[Any], outs: Sequence[str], dynamism: str
) -> bytes:
    values: list[Any] = []

    def add(value: Any) -> int:
        values.append(schema.EValue(value))
        return len(values) - 1

    def scalar_type(dtype: str) -> Any:
        return scalar_type_enum(getattr(torch, dtype))

    def add_tensor(array: Array, is_out: bool) -> int:
        kind = schema.TensorShapeDynamism[dynamism if is_out else "STATIC"]
        sizes, order = list(array.shape), list(_dim_order(array))
        return add(schema.Tensor(scalar_type(array.dtype.name), 0, sizes, order, False, 0, 0, None, kind))

    named = {name: add_tensor(array, name in outs) for name, array in tensors.items()}

    def add_argument(value: Any) -> int:
        match value:
            case None:
                return add(schema.Null())
            case bool():
                return add(schema.Bool(value))
            case int():
                return add(schema.Int(value))
            case float():
                return add(schema.Double(value))
            case tuple():
                return add(schema.IntList([add(schema.Int(item)) for item in value]))
            case list():
                return add(schema.OptionalTensorList([named.get(item, -1) for item in value]))
        return named[value] if value in named else add(schema.Int(int(scalar_type(value))))

    # A kernel takes its schema's arguments, then its outs, then a slot for what it returns.
    slots = [named[name] for name in outs]
    returned = slots[0] if len(slots) == 1 else add(schema.TensorList(slots))
    call = schema.KernelCall(0, [*map(add_argument, arguments), *slots, returned])
    # The binding gives an output tensor new memory, so the output is a slot that the first out moves into.
    output = add(schema.Null())
    instructions = [schema.Instruction(call), schema.Instruction(schema.MoveCall(slots[0], output))]
    inputs = list(named.values())
    plan = schema.ExecutionPlan(
        name="forward",
        container_meta_type=schema.ContainerMetadata("", ""),
        values=values,
        inputs=inputs,
        outputs=[output],
        chains=[schema.Chain(inputs, [output], instructions, None)],
        operators=[schema.Operator(*f"aten::{kernel}".split("."))],
        delegates=[],
        non_const_buffer_sizes=[0],
    )
    program = schema.Program(0, [plan], [], [], [], schema.SubsegmentOffsets(0, [0]))
    return bytes(serialize_pte_binary(PTEFile(program)))


def execute(
    arrays: Mapping[str, Array],
    kernel: str,
    arguments: Sequence[Any],
    outs: Mapping[str, tuple[str, Sequence[int], bool]],
    dynamism: str = "STATIC",
) -> dict[str, Array]:
    """Call `aten::<kernel>`, and return its first out.

    In `arguments`, a string names an array or a dtype, a tuple is a list of ints, and a list holds optional
    tensors. `outs` gives (dtype, shape, channels last) for each out; those not in `arrays` are made here.
    `dynamism` names the outs' `TensorShapeDynamism`.
    """
    tensors = {name: _unwritten(*made) for name, made in outs.items() if name not in arrays} | dict(arrays)
    program = Runtime.get().load_program(_program(tensors, kernel, arguments, list(outs), dynamism))
    inputs = [_to_torch(array) for array in tensors.values()]
    try:
        (result,) = program.load_method("forward").execute(inputs)
    except RuntimeError as error:
        raise KernelError(str(error)) from error
    return {"values": _to_numpy(result)}
