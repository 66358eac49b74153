"""Making and moving tensors on the simulated GPU, and what they say of their device."""

import functools
import sys
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.utils._device

from opconform.simulator.cuda_overlays import (
    CALLERS,
    USERS,
    module_overlay,
    standing_in,
    tensor_overlay,
    untraced,
)
from opconform.simulator.patching import wrapped
from opconform.simulator.usage import counts

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_STOCK_TO = torch._C.TensorBase.to

_FACTORIES = (
    "arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted empty_strided "
    "eye full full_like hamming_window hann_window kaiser_window linspace logspace normal ones ones_like "
    "rand rand_like randint randint_like randn randn_like randperm range scalar_tensor sparse_bsc_tensor "
    "sparse_bsr_tensor sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor "
    "tril_indices triu_indices zeros zeros_like"
)
_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
_FOLLOW_AN_INPUT = ("new_", "_like", "as_tensor", "asarray", "normal", "sparse_")

# The storages that are known to be the host's: moving one of them to the GPU copies it.
_on_host: weakref.WeakSet[Any] = weakref.WeakSet()


def is_gpu(device: Any) -> bool:
    if isinstance(device, torch.device):
        return bool(device.type == "cuda")
    return device.partition(":")[0] == "cuda" if isinstance(device, str) else type(device) is int


def real_device(device: Any) -> Any:
    """The device that serves a request for `device`."""
    if device is GPU:
        return CPU
    if not is_gpu(device):
        return device
    if device if isinstance(device, int) else torch.device(device).index:
        raise RuntimeError(f"CUDA error: invalid device ordinal ({device}): one GPU is simulated")
    counts["requests"] += 1
    return CPU


def _holds_memory(tensor: Any) -> bool:
    """Unlike a sparse or meta tensor, or the placeholder of a tracer or of `torch.func`."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and torch._C._has_storage(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def on_empty(tensor: Any) -> None:
    """Told of each tensor from `torch.empty` and its like. Once Triton is loaded, this marks it unwritten."""


@functools.cache
def _factory(stock: Any) -> Any:
    unwritten = "empty" in stock.__name__
    follows_an_input = any(part in stock.__name__ for part in _FOLLOW_AN_INPUT)

    def make(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # through a name that was bound to this
            return stock(*arguments, **keywords)
        if (device := keywords.get("device")) is not None:
            keywords["device"] = real_device(device)
        keywords.pop("pin_memory", None)
        tensor = stock(*arguments, **keywords)
        if unwritten and _holds_memory(tensor):
            on_empty(tensor)
        elif not (follows_an_input or is_gpu(device) or _has_default_device()) and _holds_memory(tensor):
            _on_host.add(tensor.untyped_storage())
        return tensor

    return standing_in(stock, make)


def _has_default_device() -> bool:
    """It may have, if any function mode is on: that is how torch applies one."""
    return bool(torch._C._len_torch_function_stack())


@untraced
def _to(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    if arguments and isinstance(arguments[0], str | int | torch.device):
        device, arguments = arguments[0], arguments[1:]
    elif (device := keywords.pop("device", None)) is None:
        return _STOCK_TO(tensor, *arguments, **keywords)
    moved = _STOCK_TO(tensor, real_device(device), *arguments, **keywords)
    if not _holds_memory(moved):
        return moved
    # A move between the host and a GPU is a copy, which a kernel's later writes do not reach.
    if is_gpu(device):
        return moved.clone() if moved.untyped_storage() in _on_host else moved
    # From torch's own code, `to(x.device)` names the CPU too, and must not copy.
    if moved is tensor and moved.untyped_storage() not in _on_host and _is_users(sys._getframe(1)):
        moved = moved.clone()
        _on_host.add(moved.untyped_storage())
    return moved


def _is_users(frame: Any) -> bool:
    return frame.f_code is _cpu.__code__ or USERS(frame.f_globals.get("__name__", ""))


@untraced
def _cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **keywords: Any) -> Any:
    return _to(tensor, "cuda" if device is None else device, **keywords)


@untraced
def _cpu(tensor: Any, **keywords: Any) -> Any:
    return _to(tensor, "cpu", **keywords)


@untraced
def _type(tensor: Any, dtype: Any = None, *arguments: Any, **keywords: Any) -> Any:
    if dtype is None:
        name = tensor.type()
        return name.replace("torch.", "torch.cuda.", 1) if tensor.is_cpu else name
    return tensor.type(
        dtype.replace(".cuda", "") if isinstance(dtype, str) else dtype, *arguments, **keywords
    )


class _GeneratorType(type(torch.Generator)):  # type: ignore[misc]
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch.Generator(real_device(device))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Generator)


class Generator(metaclass=_GeneratorType):
    """Makes a real `torch.Generator`. It is a class because annotations and `isinstance` name it."""


def _default_device(stock: Any, context: Any, device: Any) -> None:
    stock(context, real_device(device))


def _load(file: Any, map_location: Any = None, *arguments: Any, **keywords: Any) -> Any:
    """Without a location, a file that was saved on a GPU would ask for one."""
    return torch.load(file, real_device(map_location) or CPU, *arguments, **keywords)


def changes() -> Iterator[AbstractContextManager[None]]:
    factories = {name: _factory(getattr(torch, name)) for name in _FACTORIES.split()}
    yield module_overlay(torch, {**factories, "Generator": Generator, "load": _load}, CALLERS)
    frequencies = {name: _factory(getattr(torch.fft, name)) for name in ("fftfreq", "rfftfreq")}
    yield module_overlay(torch.fft, frequencies, CALLERS)
    for name in _METHODS.split():
        yield tensor_overlay(name, _factory(getattr(torch.Tensor, name)), CALLERS)
    yield tensor_overlay("to", _to, CALLERS)
    yield tensor_overlay("cuda", _cuda, CALLERS)
    yield tensor_overlay("pin_memory", lambda tensor, device=None: tensor.clone(), CALLERS)
    yield wrapped(torch.utils._device.DeviceContext, "__init__", _default_device)

    answers = {
        "device": property(lambda tensor: GPU if tensor.is_cpu else tensor.device),
        "is_cuda": property(lambda tensor: tensor.is_cpu or tensor.is_cuda),
        "is_cpu": property(lambda tensor: False),
        "get_device": lambda tensor: 0 if tensor.is_cpu else tensor.get_device(),
        "record_stream": lambda tensor, stream: None,
        "cpu": _cpu,
        "type": _type,
    }
    for name, answer in answers.items():
        yield tensor_overlay(name, answer, USERS)
