"""Where a user's kernels run."""

import importlib.util
import os
from pathlib import Path

from opconform.adapters.contract import Unavailable

DRIVER_FILES = ["/dev/nvidiactl", "/dev/kfd", "/dev/dxg"]  # of NVIDIA, of AMD, and under WSL


def has_gpu_driver() -> bool:
    """The driver's device files tell without loading torch, which a NumPy kernel does not need."""
    return any(map(os.path.exists, DRIVER_FILES))


def has_started_driver() -> bool:
    """Whether this process has. A fork of it can then never use a GPU."""
    return has_gpu_driver() and any(
        os.path.realpath(one) in DRIVER_FILES for one in Path("/proc/self/fd").iterdir()
    )


def choose_device(asked: str) -> str:
    """The device for users' torch kernels: "cpu" or "cuda"."""
    if (asked == "cuda" or (asked == "auto" and has_gpu_driver())) and importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if asked == "cuda":
        raise Unavailable("torch finds no CUDA device")
    return "cpu"
