"""Call ExecuTorch's kernels, through a program with one instruction for each.

`torch.export` would check the call first, and decompose some ops. This reaches the kernel itself, and no
tensor is memory-planned, so the kernel works on the caller's arrays.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import files
from typing import Any

import ml_dtypes
import numpy as np
import torch
from executorch.exir import schema
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from executorch.exir.tensor import scalar_type_enum
from executorch.runtime import Runtime

Array = np.ndarray[Any, Any]
Step = tuple[str, Sequence[Any], Sequence[str]]
CHANNELS_LAST = (0, 2, 3, 1)
# The libraries of kernels that the runtime does not load by itself, by namespace.
EXTENSIONS = {"quantized_decomposed": "libquantized_ops_aot_lib", "llama": "libcustom_ops_aot_lib"}


class KernelError(Exception):
    """The runtime returned an error code. It writes the reason to file descriptor 2."""


@functools.cache
def load_extension(namespace: str) -> bool:
    """Whether this build of ExecuTorch has those kernels."""
    found = [file for file in files("executorch") or [] if file.stem == EXTENSIONS[namespace]]
    for file in found:
        torch.ops.load_library(str(file.locate()))
    return bool(found)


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


def _span(array: Array) -> tuple[Array, tuple[int, ...]]:
    """The memory from a view's first element to its last, and the view's strides in it."""
    strides = tuple([stride // array.itemsize for stride in array.strides])
    length = 1 + sum([(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)])
    bits = array.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, (length,), (array.itemsize,)).view(array.dtype), strides


def _program(tensors: Mapping[str, Array], steps: Sequence[Step], dynamic: Mapping[str, str]) -> bytes:
    values: list[Any] = []

    def add(value: Any) -> int:
        values.append(schema.EValue(value))
        return len(values) - 1

    def scalar_type(dtype: str) -> Any:
        return scalar_type_enum(getattr(torch, dtype))

    def add_tensor(array: Array, dynamism: str) -> int:
        kind = schema.TensorShapeDynamism[dynamism]
        sizes, order = list(array.shape), list(_dim_order(array))
        return add(schema.Tensor(scalar_type(array.dtype.name), 0, sizes, order, False, 0, 0, None, kind))

    named = {name: add_tensor(array, dynamic.get(name, "STATIC")) for name, array in tensors.items()}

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
            case bytes():
                return add(schema.String(value.decode()))
            case tuple((bool(), *_)):
                return add(schema.BoolList(list(value)))
            case tuple((float(), *_)):
                return add(schema.DoubleList(list(value)))
            case tuple():
                return add(schema.IntList([add(schema.Int(item)) for item in value]))
            case list() if len(value) > 1 and None not in value:
                return add(schema.TensorList([named[item] for item in value]))
            case list():
                return add(schema.OptionalTensorList([named.get(item, -1) for item in value]))
        return named[value] if value in named else add(schema.Int(int(scalar_type(value))))

    operators, instructions = [], []
    for number, (kernel, arguments, outs) in enumerate(steps):
        namespace, _, name = kernel.rpartition("::")
        if namespace in EXTENSIONS:
            load_extension(namespace)
        operators.append(schema.Operator(*f"{namespace or 'aten'}::{name}".split(".")))
        # A kernel takes its schema's arguments, then its outs, then a slot for what it returns.
        slots = [named[name] for name in outs]
        returned = slots[0] if len(slots) == 1 else add(schema.TensorList(slots))
        call = schema.KernelCall(number, [*map(add_argument, arguments), *slots, returned])
        instructions.append(schema.Instruction(call))
    # The binding gives an output tensor new memory, so each output is a slot that a tensor moves into.
    outputs = [add(schema.Null()) for _ in dynamic]
    for name, output in zip(dynamic, outputs, strict=True):
        instructions.append(schema.Instruction(schema.MoveCall(named[name], output)))
    inputs = list(named.values())
    plan = schema.ExecutionPlan(
        name="forward",
        container_meta_type=schema.ContainerMetadata("", ""),
        values=values,
        inputs=inputs,
        outputs=outputs,
        chains=[schema.Chain(inputs, outputs, instructions, None)],
        operators=operators,
        delegates=[],
        non_const_buffer_sizes=[0],
    )
    program = schema.Program(0, [plan], [], [], [], schema.SubsegmentOffsets(0, [0]))
    return bytes(serialize_pte_binary(PTEFile(program)))


def execute(
    arrays: Mapping[str, Array],
    steps: Sequence[Step],
    made: Mapping[str, tuple[str, Sequence[int]]],
    results: Sequence[str] = ("out",),
    channels_last: Collection[str] = (),
    views: Mapping[str, tuple[str, Sequence[int]]] = {},
    dynamic: Mapping[str, str] = {},
) -> dict[str, Array]:
    """Run the steps, and return the tensors named in `results`, with "out" as "values".

    A step is a kernel, its arguments and its outs. Among the arguments a string names a tensor or a dtype,
    bytes are a string, a tuple is a list of numbers, and a list holds tensors or None.
    `made` gives the dtype and shape of each tensor that is not in `arrays`. `views` names the memory of a
    tensor in another shape. `dynamic` gives the `TensorShapeDynamism` of those that may be resized.

    A tensor has a dim order and no strides. So an array that is neither contiguous nor in `channels_last`
    goes through as_strided_copy first, as a view in an exported model does.
    """
    tensors = {name: _unwritten(*kind, name in channels_last) for name, kind in made.items()}
    for name, array in arrays.items():
        if array.flags.c_contiguous or name in channels_last:
            tensors[name] = array
        else:
            source, copy = f"memory of {name}", f"copy of {name}"
            tensors[source], strides = _span(array)
            tensors[name] = tensors[copy] = _unwritten(array.dtype.name, array.shape, False)
            steps = [("as_strided_copy.out", (source, array.shape, strides, None), (copy,)), *steps]
    seen = tensors | {name: tensors[of].reshape(shape) for name, (of, shape) in views.items()}
    program = Runtime.get().load_program(_program(seen, steps, dynamic))
    inputs = [_to_torch(array) for array in seen.values()]
    try:
        resized = program.load_method("forward").execute(inputs)
    except RuntimeError as error:
        raise KernelError(str(error)) from error
    tensors |= dict(zip(dynamic, map(_to_numpy, resized), strict=True))
    return {"values" if name == "out" else name: tensors[name] for name in results}
