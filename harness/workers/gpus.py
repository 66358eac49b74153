"""Inside a worker: which GPU it takes, what that is called, and giving its memory back."""

import ctypes
import importlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace

from opconform.adapters.contract import Declaration, Unavailable

_KEPT = 1 << 30  # bytes that torch may hold on to between calls


class NoGpu(Unavailable):
    """A GPU was asked for, and the backend's adapter turned that down."""


@dataclass(frozen=True)
class Started:
    """What a worker says once its adapters are made."""

    declarations: Mapping[str, Declaration]
    gpus: tuple[int, ...] = ()  # if it is on a GPU, the indices of all visible ones of that model

    @property
    def devices(self) -> list[str]:
        return [one.device for one in self.declarations.values()]


def started(declarations: Mapping[str, Declaration]) -> Started:
    """An adapter says "cuda", and this adds the model, by which reports and known faults go."""
    if all(one.device != "cuda" for one in declarations.values()):
        return Started(declarations)
    models, own = _models()
    if not models:
        return Started(declarations)
    named = {
        name: replace(one, device=f"cuda ({models[own]})") if one.device == "cuda" else one
        for name, one in declarations.items()
    }
    return Started(named, tuple(index for index, model in enumerate(models) if model == models[own]))


def _models() -> tuple[list[str], int]:
    """The name of each visible GPU, and the index of the one in use. Torch knows AMD's too."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_available():
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        return list(names), torch.cuda.current_device()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:  # a library's "cuda" need not be NVIDIA's
        return [], 0
    count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return [], 0
    models = []
    for index in range(count.value):
        if driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetName(name, len(name), device):
            return [], 0
        models.append(name.value.decode())
    return models, 0


def hide_other_gpus(index: int) -> None:
    """Make this one the GPU that "cuda" means, in a process that has not started the driver."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = str(index) if visible is None else "".join(visible.split(",")[index : index + 1])
    os.environ["CUDA_VISIBLE_DEVICES"] = chosen


def select_gpu(index: int) -> None:
    """The same for a thread of the caller, whose driver may be running."""
    torch = importlib.import_module("torch")
    if index >= torch.cuda.device_count():
        raise Unavailable(f"torch finds no CUDA device {index}")
    torch.cuda.set_device(index)


def release_memory() -> None:
    """Torch keeps what it has freed, and one huge call in each of several workers would fill the card."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.cuda.memory_reserved() > _KEPT:
        torch.cuda.empty_cache()
