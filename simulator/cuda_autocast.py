"""Autocast for "cuda" is the CPU's autocast, with the GPU's default dtype."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from opconform.simulator.cuda_overlays import CALLERS, module_overlay
from opconform.simulator.patching import wrapped


def _real(device_type: str) -> str:
    return "cpu" if device_type in ("cuda", "cuda:0") else device_type


def _is_enabled(device_type: str = "cuda") -> Any:
    return torch.is_autocast_enabled(_real(device_type))


def _dtype(device_type: str = "cuda") -> Any:
    return torch.get_autocast_dtype(_real(device_type) if _is_enabled(device_type) else device_type)


def _autocast(
    stock: Any, self: Any, device_type: str, dtype: Any = None, *more: Any, **keywords: Any
) -> None:
    if dtype is None and _real(device_type) != device_type:
        dtype = _dtype()
    stock(self, _real(device_type), dtype, *more, **keywords)


def _cast(stock: Any, value: Any, device_type: str, dtype: Any) -> Any:
    return stock(value, _real(device_type), dtype)


def _scaler(stock: Any, self: Any, device: str = "cuda", *arguments: Any, **keywords: Any) -> None:
    stock(self, _real(device), *arguments, **keywords)


def changes() -> Iterator[AbstractContextManager[None]]:
    state = {
        "is_autocast_enabled": _is_enabled,
        "get_autocast_dtype": _dtype,
        "get_autocast_gpu_dtype": _dtype,
    }
    yield module_overlay(torch, state, CALLERS)
    yield wrapped(torch.autocast, "__init__", _autocast)
    yield wrapped(torch.amp.autocast_mode, "_cast", _cast)  # for `custom_fwd(cast_inputs=...)`
    yield wrapped(torch.amp.GradScaler, "__init__", _scaler)
