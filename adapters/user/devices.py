"""Where a user's kernels run."""

import importlib.util
import os

from opconform.adapters.contract import Unavailable


def has_gpu_driver() -> bool:
    """The driver's device files tell without loading torch, which a NumPy kernel does not need."""
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")))


def choose_device(asked: str) -> str:
    """The device for users' torch kernels: "cpu" or "cuda"."""
    if (asked == "cuda" or (asked == "auto" and has_gpu_driver())) and importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if asked == "cuda":
        raise Unavailable("torch finds no CUDA device")
    return "cpu"
