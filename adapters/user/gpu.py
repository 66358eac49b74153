"""Which of a user's kernels see a simulated GPU, and under which autotune configurations they run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from opconform.adapters.contract import Outcome, Unavailable, Variant
from opconform.adapters.scope import Scope
from opconform.adapters.user.implements import Implementation
from opconform.adapters.user.reach import reach_of
from opconform.reference.model.dialects import ACCURACY
from opconform.simulator import configurations, needs_gpu, simulate, usage

_COMPILED = "triton.runtime.jit.JITFunction"
_INTERPRETED = "triton.runtime.interpreter.InterpretedFunction"


@dataclass
class _Lingering:
    stack: ExitStack
    on: bool = False


_lingering: ContextVar[_Lingering | None] = ContextVar("lingering", default=None)


@contextmanager
def lingering() -> Iterator[None]:
    """Inside, the simulation stays on from one call to the next, since switching it takes milliseconds."""
    with ExitStack() as stack:
        token = _lingering.set(_Lingering(stack))
        try:
            yield
        finally:
            _lingering.reset(token)


def _switch(on: bool) -> None:
    if (state := _lingering.get()) and state.on != on:
        if on:
            state.stack.enter_context(simulate())
        else:
            state.stack.close()
        state.on = on


def with_triton_defaults(kernel: Implementation) -> Scope:
    """Triton's `tl.exp`, `tl.sqrt` and `/` are a GPU's fast forms, so its kernels need not declare that."""
    if kernel.arrays != "torch" or _COMPILED not in reach_of(kernel.function, kernel.backward).homes:
        return kernel.scope
    return replace(kernel.scope, dialect={ACCURACY.name: "fast", **kernel.scope.dialect})


class SimulatedGpu:
    """For one kernel on a machine without a GPU. Where its code does not tell, what it does decides."""

    def __init__(self, kernel: Implementation) -> None:
        reach = reach_of(kernel.function, kernel.backward)
        if _INTERPRETED in reach.homes:
            raise Unavailable(
                f"{kernel.name} would run in Triton's interpreter, which hides faults; unset TRITON_INTERPRET"
            )
        self._settled = kernel.simulate is not None
        self.has_triton = _COMPILED in reach.homes and not self._settled  # so it must launch one
        # A Triton kernel may lie behind a custom op or a registry, where `reach_of` does not see it.
        near = self.has_triton or (kernel.arrays == "torch" and needs_gpu())
        self.seen = bool(kernel.simulate) if self._settled else near
        self._uses_torch = kernel.arrays == "torch" or "torch" in reach.packages
        self._asks = reach.asks_for_gpu
        self.raised = ""  # the cause of the last valid call's exception; the adapter sets it
        self._in_vain: set[str] = set()  # causes that were not for lack of a GPU

    def each_way(self, attempt: Callable[[], Outcome]) -> list[tuple[Variant | None, Outcome]]:
        self.raised = ""
        if self.seen:
            simulated, used = self._simulated(attempt)
            if used or not self.raised or self._settled or self.has_triton:
                return simulated
            self.raised = ""  # it may be a kernel for the CPU, which merely shares its process with Triton
            plain = self._plain(attempt)
            return simulated if self.raised else [(None, plain)]
        plain = self._plain(attempt)
        cause = self.raised
        # It may allocate on "cuda", or import its Triton kernel only now.
        if not self._settled and (self._asks or (cause and cause not in self._in_vain)):
            simulated, self.seen = self._simulated(attempt)
            if self.seen:
                return simulated
            self._in_vain.add(cause)
        return [(None, plain)]

    def _plain(self, attempt: Callable[[], Outcome]) -> Outcome:
        if self._uses_torch:
            _switch(on=False)
        return attempt()

    def _simulated(self, attempt: Callable[[], Outcome]) -> tuple[list[tuple[Variant | None, Outcome]], bool]:
        before = usage()
        _switch(on=True)
        with simulate():
            return in_each_configuration(attempt), usage() != before


def in_each_configuration(attempt: Callable[[], Outcome]) -> list[tuple[Variant | None, Outcome]]:
    outcomes: list[tuple[Variant | None, Outcome]] = []
    for choice in configurations():
        with choice:
            outcome = attempt()
        variant = Variant(str(choice), "from opconform.simulator import Choice", repr(choice))
        outcomes.append((variant if variant.name else None, outcome))
    return outcomes
