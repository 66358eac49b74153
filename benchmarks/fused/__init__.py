"""Faulty and correct fused kernels, each with a PyTorch formula. They are model-written and model-labelled.

They were written without sight of opconform's probes. `fused_labels.py` checks the labels without
opconform's judge, and `fused_score.py` scores opconform and other rules on them.
"""

import importlib
from collections.abc import Iterator

from .records import Problem

FIRST = (
    *("activations", "norms", "losses", "divergences", "attention", "linear", "convolutions"),
    *("routing", "updates", "triton_kernels"),
)
SECOND = (
    *("vision", "objectives", "sequences", "optimisers", "geometry", "sampling"),
    *("triton_layers", "triton_serving", "triton_sums", "triton_decoding"),
)
THIRD = ("attention", "layers", "products", "recurrences", "signals", "science", "triton_losses")
CORPORA = {
    "first": FIRST,
    "second": tuple(f"second.{family}" for family in SECOND),
    "third": tuple(f"third.{family}" for family in THIRD),
}
FAMILIES = (*CORPORA["first"], *CORPORA["second"], *CORPORA["third"])


def load(families=FAMILIES) -> Iterator[Problem]:
    """Each family is imported only when its problems are reached."""
    # Triton comes last: once a process has defined a Triton kernel, opconform simulates a GPU for all.
    for family in sorted(families, key=lambda family: "triton" in family):
        module = importlib.import_module(f"{__name__}.{family}")
        yield from (one for one in vars(module).values() if isinstance(one, Problem))
