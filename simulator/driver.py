"""Puts the simulator where Triton expects a GPU. The way from a call to a launch stays Triton's own."""

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from triton.backends.driver import DriverBase
from triton.compiler import compiler
from triton.runtime.driver import DriverConfig
from triton.runtime.jit import JITFunction

from opconform.simulator.compiling import MAX_THREADS, REGISTERS, TARGET, Cache, Launcher, SimulatedKernel
from opconform.simulator.errors import KernelFault
from opconform.simulator.scheduler import MULTIPROCESSORS
from opconform.simulator.values import ALLOWED, ALLOWED_EVERYWHERE

__all__ = ["DRIVER", "PROPERTIES", "TARGET", "simulated_driver", "simulating"]

# Those of an H100.
PROPERTIES = {
    "max_shared_mem": 232448,
    "max_num_regs": 65536,
    "multiprocessor_count": MULTIPROCESSORS,
    "warpSize": TARGET.warp_size,
    "sm_clock_rate": 1980000,
    "mem_clock_rate": 2619000,
    "mem_bus_width": 5120,
}


class _Utilities:
    def get_device_properties(self, device: Any = 0) -> dict[str, int]:
        return dict(PROPERTIES)

    def load_binary(self, *_: Any) -> tuple[int, int, int, int, int]:
        """For a kernel from `triton.compile`, which `Launcher` then runs from its source."""
        compiler.max_shared_mem.cache_clear()  # it has just kept our answer for device 0
        return 0, 0, REGISTERS, 0, MAX_THREADS

    def unload_module(self, module: Any) -> None:
        """Nothing was loaded."""


def _benchmark(call: Callable[[], Any], quantiles: Sequence[float] | None = None, **_: Any) -> Any:
    """A CPU's times say nothing of a GPU's, so every configuration runs once and takes as long."""
    call()
    return [1.0] * len(quantiles) if quantiles else 1.0


class _Driver(DriverBase):
    utils = _Utilities()
    launcher_cls = Launcher
    torch_device = torch.device("cpu")  # "cuda" while torch is made to pretend

    @classmethod
    def is_active(cls) -> bool:
        return simulating()

    def map_python_to_cpp_type(self, ty: str) -> str:
        from triton.backends.nvidia.driver import ty_to_cpp

        return str(ty_to_cpp(ty))

    def get_current_target(self) -> Any:
        return TARGET

    def get_device_capability(self, device: Any = 0) -> tuple[int, int]:
        return divmod(int(TARGET.arch), 10)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        """There is one."""

    def get_current_stream(self, device: Any = 0) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return self.torch_device

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return _benchmark

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        return torch.zeros(0)

    def clear_cache(self, cache: torch.Tensor) -> None:
        """There is no cache to clear."""


DRIVER = _Driver()
_REAL_DRIVER = DriverConfig.active


class _Thread(threading.local):
    depth = 0


_thread, _lock = _Thread(), threading.Lock()
_entries = 0


def simulating() -> bool:
    """Whether this thread's launches run in the simulator."""
    return bool(_thread.depth or ALLOWED_EVERYWHERE)


def _shadowed(name: str, simulated: Callable[[Any], Any]) -> property:
    """An attribute of every kernel that reads otherwise while simulating. The real one stays as it is."""
    return property(
        lambda kernel: simulated(kernel) if simulating() else vars(kernel)[name],
        lambda kernel, value: vars(kernel).__setitem__(name, value),
    )


def _caches(kernel: Any) -> Cache:
    if "simulator_caches" not in vars(kernel):
        vars(kernel).setdefault("simulator_caches", Cache(kernel.create_binder))
    return kernel.simulator_caches


_ACTIVE = property(lambda config: DRIVER if simulating() else _REAL_DRIVER.fget(config))
_COMPILE, _CACHES = _shadowed("compile", lambda _: SimulatedKernel), _shadowed("device_caches", _caches)


@contextlib.contextmanager
def simulated_driver(
    *, allow: Collection[type[KernelFault]] = (), all_threads: bool = False
) -> Iterator[None]:
    """Within this block, `kernel[grid](...)` on CPU tensors runs in the simulator.

    Faults of the classes in `allow` are not raised. Other threads keep the real driver, unless `all_threads`.
    """
    global _entries
    allowed = (*ALLOWED.get(), *allow)
    with _lock:
        if not _entries:
            DriverConfig.active, JITFunction.compile, JITFunction.device_caches = _ACTIVE, _COMPILE, _CACHES
        _entries += 1
        if all_threads:
            ALLOWED_EVERYWHERE.append(allowed)
    _thread.depth += 1
    token = ALLOWED.set(allowed)
    try:
        yield
    finally:
        ALLOWED.reset(token)
        _thread.depth -= 1
        with _lock:
            if all_threads:
                ALLOWED_EVERYWHERE.remove(allowed)
            _entries -= 1
            if not _entries:
                DriverConfig.active = _REAL_DRIVER
                del JITFunction.compile, JITFunction.device_caches


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
