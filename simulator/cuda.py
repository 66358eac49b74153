"""Makes torch look as if it had one GPU, which shares the CPU's memory.

Every tensor stays a CPU tensor. A request for "cuda" is turned into one for "cpu", and code outside torch
that asks where a tensor is hears "cuda". No other call is touched, so no other call is slowed.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from opconform.simulator import (
    cuda_autocast,
    cuda_bindings,
    cuda_dynamo,
    cuda_operators,
    cuda_runtime,
    cuda_tensors,
)


@contextmanager
def simulated_cuda() -> Iterator[None]:
    with ExitStack() as made:
        for part in cuda_tensors, cuda_runtime, cuda_autocast, cuda_operators, cuda_dynamo, cuda_bindings:
            for change in part.changes():
                made.enter_context(change)
        yield
