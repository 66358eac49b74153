"""`torch.compile` reads the user's code and does not run it, so it meets none of the stand-ins.

It compiles for the CPU. Only a request for "cuda" must be replaced, in the graph that it builds.
"""

import functools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch._guards

from opconform.simulator.cuda_overlays import is_overlaid
from opconform.simulator.cuda_tensors import real_device
from opconform.simulator.patching import once_imported, replaced, wrapped

_GRAPHS = "torch._dynamo.output_graph"


def _node(
    stock: Any, tracer: Any, kind: str, target: Any, given: Any, named: Any, *more: Any, **rest: Any
) -> Any:
    if kind == "call_method" and target == "cuda":
        target, given, named = "cpu", given[:1], {}
    elif kind == "call_method" and target == "to" and len(given) > 1:
        given = (given[0], real_device(given[1]), *given[2:])
    if "device" in named:
        named = {**named, "device": real_device(named["device"])}
    return stock(tracer, kind, target, given, named, *more, **rest)


def _guard(stock: Any, guard: Any, builder: Any) -> Any:
    """A guard on an overlaid attribute would hold or fail by which module calls the compiled function."""
    source = guard.originating_source
    while hasattr(source, "base"):
        if hasattr(source, "member") and is_overlaid(builder.get(source.base), source.member):
            return None
        source = source.base
    return stock(guard, builder)


def _launches_outside_graphs() -> AbstractContextManager[None]:
    """Seeing no GPU, Dynamo takes a launch for plain Python, and would trace the simulator itself."""
    from triton.runtime.jit import KernelInterface

    stock = KernelInterface.__getitem__

    @torch.compiler.disable
    def launch(kernel: Any, grid: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return stock(kernel, grid)(*arguments, **keywords)

    return replaced(
        KernelInterface, "__getitem__", lambda kernel, grid: functools.partial(launch, kernel, grid)
    )


def changes() -> Iterator[AbstractContextManager[None]]:
    yield once_imported(_GRAPHS, lambda: wrapped(sys.modules[_GRAPHS].SubgraphTracer, "create_proxy", _node))
    yield once_imported("torch._dynamo", lambda: once_imported("triton", _launches_outside_graphs))
    yield wrapped(torch._guards.Guard, "create", _guard)
