"""Runs Triton kernels, and the PyTorch code around them, on a CPU as a GPU would.

Importing this loads neither torch nor triton.
"""

from opconform.simulator.autotuning import Choice, configurations
from opconform.simulator.budget import limited
from opconform.simulator.errors import (
    Deadlock,
    FailedAssertion,
    InvalidLaunch,
    KernelFault,
    MaskedLaneUsed,
    OutOfBounds,
    Race,
    TooLarge,
    UndefinedValue,
    Unsupported,
    WrappedOffset,
)
from opconform.simulator.simulation import simulate
from opconform.simulator.usage import Usage, needs_gpu, usage, watched

__all__ = [
    "Choice",
    "Deadlock",
    "FailedAssertion",
    "InvalidLaunch",
    "KernelFault",
    "MaskedLaneUsed",
    "OutOfBounds",
    "Race",
    "TooLarge",
    "UndefinedValue",
    "Unsupported",
    "Usage",
    "WrappedOffset",
    "configurations",
    "limited",
    "needs_gpu",
    "simulate",
    "usage",
    "watched",
]
