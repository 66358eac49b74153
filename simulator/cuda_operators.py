"""Kernels that only "cuda" has.

A custom op's Python kernel for "cuda" serves CPU tensors too, ahead of any kernel for "cpu".
"""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from opconform.simulator import cuda_tensors
from opconform.simulator.patching import wrapped
from opconform.simulator.usage import counts

# An op's qualified name -> the registration that lends its CUDA kernel to the CPU.
_loans: dict[str, Any] = {}


def _ops_for_cuda(keys: set[str]) -> list[str]:
    """`torch.library` records each kernel as "namespace/name/dispatch key"."""
    return ["::".join(key.split("/")[:2]) for key in keys if key.endswith("/CUDA")]


def _lend(op: str) -> None:
    _recall(op)
    kernel = torch._C._dispatch_get_computed_kernel_for_dispatch_key(op, "CUDA")
    # Not a `torch.library.Library`, whose records would refuse a later kernel for the CPU.
    _loans[op] = library = torch._C._dispatch_library("IMPL", op.partition("::")[0], "")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
        library.impl(op, "CPU", kernel.call_boxed, True)


def _recall(op: str) -> None:
    if op in _loans:
        _loans.pop(op).reset()


def _is_defined(op: str) -> bool:
    """A library may register a kernel for an op that this version of torch does not have."""
    name, _, overload = op.partition(".")
    return any(schema.overload_name == overload for schema in torch._C._jit_get_schemas_for_operator(name))


def _register(stock: Any, library: Any, op_name: Any, *arguments: Any, **keywords: Any) -> None:
    name = op_name if isinstance(op_name, str) else op_name.name()
    op = f"{library.ns}::{name.rpartition('::')[2]}"
    lent = op in _loans
    _recall(op)
    try:
        stock(library, op_name, *arguments, **keywords)
    finally:
        if (lent or op in _ops_for_cuda(library._op_impls)) and _is_defined(op):
            _lend(op)


def _destroy(stock: Any, library: Any) -> None:
    for op in _ops_for_cuda(library._op_impls):
        _recall(op)
    stock(library)


@contextmanager
def _earlier_ops() -> Iterator[None]:
    try:
        # torch's own Python kernels for its ATen ops need a real GPU.
        for op in _ops_for_cuda(torch.library._impls):
            if not op.startswith("aten::") and _is_defined(op):
                _lend(op)
        yield
    finally:
        for op in list(_loans):
            _recall(op)


def _widened(name: str, tensors: int) -> Any:
    def product(*arguments: Any, out: Any = None, **scales: Any) -> Any:
        dtype = arguments[tensors]
        operands = [one.to(torch.promote_types(dtype, torch.float32)) for one in arguments[:tensors]]
        result = getattr(torch, name)(*operands, **scales).to(dtype)
        return result if out is None else out.resize_as_(result).copy_(result)

    return product


def _accumulating(name: str) -> Any:
    """The CPU's convolutions accumulate halves in their own dtype, and a GPU's in float32."""
    kernel = torch._C._dispatch_get_computed_kernel_for_dispatch_key(name, "CPU")

    def convolve(keys: Any, *arguments: Any) -> Any:
        dtypes = {one.dtype for one in arguments if isinstance(one, torch.Tensor)}
        if dtypes not in ({torch.float16}, {torch.bfloat16}):
            return kernel.call_boxed(keys, *arguments)
        found = kernel.call_boxed(keys, *tree_map_only(torch.Tensor, torch.Tensor.float, arguments))
        return tree_map_only(torch.Tensor, lambda one: one.to(*dtypes), found)

    return convolve


def _allocation(op: Any) -> Any:
    def allocate(*arguments: Any, **keywords: Any) -> Any:
        counts["requests"] += 1
        tensor = op(*arguments, **keywords | {"device": cuda_tensors.CPU})
        if "empty" in op.name():
            cuda_tensors.on_empty(tensor)
        return tensor

    return allocate


@contextmanager
def _aten_kernels() -> Iterator[None]:
    library, aten = torch._C._dispatch_library("IMPL", "aten", ""), torch.ops.aten
    try:
        # `torch.mm(a, b, out_dtype=torch.float32)` and its like have no kernel for the CPU.
        for name, tensors in {"mm": 2, "bmm": 2, "addmm": 3, "baddbmm": 3}.items():
            for op in f"aten::{name}.dtype", f"aten::{name}.dtype_out":
                if not torch._C._dispatch_has_kernel_for_dispatch_key(op, "CPU"):
                    library.impl(op, "CPU", _widened(name, tensors), False)
        for op in "aten::convolution", "aten::convolution_backward":
            library.impl(op, "CPU", _accumulating(op), True)
        # A request for "cuda" that met no stand-in, such as one through `torch.ops`, ends in one of these.
        with warnings.catch_warnings(action="ignore"):  # that a CUDA build's kernel is overridden
            for factory in (
                aten.empty.memory_format,
                aten.empty_strided.default,
                aten.tril_indices.default,
                aten.triu_indices.default,
            ):
                library.impl(factory.name(), "CUDA", _allocation(factory), False)
        yield
    finally:
        library.reset()


def changes() -> Iterator[AbstractContextManager[None]]:
    yield _aten_kernels()
    yield _earlier_ops()
    yield wrapped(torch.library.Library, "impl", _register)
    yield wrapped(torch.library.Library, "_destroy", _destroy)
