"""With this folder on PYTHONPATH, opconform itself is told of GPUs that are the simulator's, on the CPU.

It shows that the code behind `--device cuda` runs. It shows nothing about a card.
`STAND_IN_GPUS` lists their models.
"""

import os
from contextlib import ExitStack, contextmanager

from opconform.simulator import simulate
from opconform.simulator.patching import once_imported


def visible():
    models = [f"stand-in {model}, on the CPU" for model in os.environ.get("STAND_IN_GPUS", "H100").split(",")]
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return models if chosen is None else [models[int(index)] for index in chosen.split(",") if index]


@contextmanager
def told_to_opconform():
    import torch

    from opconform.adapters.user import devices
    from opconform.simulator import cuda_runtime
    from opconform.simulator.cuda_overlays import USERS, module_overlay

    answers = cuda_runtime._CUDA | {
        "is_available": lambda: bool(visible()),
        "device_count": lambda: len(visible()),
        "get_device_name": lambda index=0: visible()[index],
    }
    devices.DRIVER_FILES.append(__file__)
    ours = ("opconform.adapters", "opconform.workers", "opconform.running")
    with simulate(), module_overlay(torch.cuda, answers, lambda name: USERS(name) or name.startswith(ours)):
        yield


lasting = ExitStack()
lasting.enter_context(once_imported("torch", told_to_opconform))
