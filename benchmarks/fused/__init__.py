"""Faulty and correct fused kernels, each with a PyTorch formula. They are model-written and model-labelled.

They were written without sight of opconform's probes. `fused_labels.py` checks the labels without
opconform's judge, and `fused_score.py` scores opconform and other rules on them.
"""

import importlib
from collections.abc import Iterator

from .records import Problem

# Triton comes last: once a process has defined a Triton kernel, opconform simulates a GPU for every kernel.
FAMILIES = (
    *("activations", "norms", "losses", "divergences", "attention", "linear", "convolutions"),
    *("routing", "updates", "triton_kernels"),
)


def load(families=FAMILIES) -> Iterator[Problem]:
    """Each family is imported only when its problems are reached."""
    for family in families:
        module = importlib.import_module(f"{__name__}.{family}")
        yield from (one for one in vars(module).values() if isinstance(one, Problem))
