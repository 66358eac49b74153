"""`simulate()`: a GPU for Triton and for torch, each from the moment that it is imported."""

import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager

from opconform.simulator.autotuning import untimed
from opconform.simulator.errors import KernelFault
from opconform.simulator.patching import once_imported, replaced, shared

_INTERPRET = "TRITON_INTERPRET"


@contextmanager
def simulate(*, allow: Collection[type[KernelFault]] = ()) -> Iterator[None]:
    """Inside this block, code written for a GPU runs on the CPU, and sees one H100.

    It holds for the whole process, and may be nested. Enter it before importing the code's library, which
    may ask for a GPU as it loads. Faults of the classes in `allow` are not raised.
    """
    with _simulation(), once_imported("triton", lambda: _driver(allow)):
        yield


def _driver(allow: Collection[type[KernelFault]]) -> AbstractContextManager[None]:
    from opconform.simulator.driver import simulated_driver

    return simulated_driver(allow=allow, all_threads=True)


@shared
@contextmanager
def _simulation() -> Iterator[None]:
    removed: dict[str, str] = {}

    def no_interpreter() -> None:
        """With this variable set, `triton.jit` would make functions that never reach a driver."""
        if _INTERPRET in os.environ:
            removed[_INTERPRET] = os.environ.pop(_INTERPRET)

    no_interpreter()
    try:
        with (
            once_imported("torch", _for_torch),
            once_imported("triton", _for_triton, before=no_interpreter),
            untimed(),
        ):
            yield
    finally:
        os.environ.update(removed)


def _for_torch() -> AbstractContextManager[None]:
    from opconform.simulator.cuda import simulated_cuda

    return simulated_cuda()


@contextmanager
def _for_triton() -> Iterator[None]:
    import triton

    from opconform.simulator import cuda_tensors
    from opconform.simulator.driver import DRIVER
    from opconform.simulator.memory import mark_unwritten

    if not isinstance(triton.language.sum, triton.JITFunction):
        raise RuntimeError(f"Triton was imported with {_INTERPRET} set, so it cannot compile: unset that")

    with (
        replaced(DRIVER, "torch_device", cuda_tensors.GPU),
        replaced(cuda_tensors, "on_empty", mark_unwritten),
        replaced(type(triton.knobs.runtime), "interpret", False),
    ):
        yield
