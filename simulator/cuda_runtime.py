"""`torch.cuda` and `torch.accelerator` for one H100 whose work is done by the time that a call returns."""

import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import torch

from opconform.simulator.cuda_overlays import CALLERS, USERS, module_overlay
from opconform.simulator.cuda_tensors import GPU, is_gpu
from opconform.simulator.errors import Unsupported
from opconform.simulator.usage import noted


@dataclass(frozen=True)
class DeviceProperties:
    """Those of an H100 SXM with 80 GB."""

    name: str = "NVIDIA H100 80GB HBM3"
    gcnArchName: str = "NVIDIA H100 80GB HBM3"
    major: int = 9
    minor: int = 0
    total_memory: int = 80 * 2**30
    multi_processor_count: int = 132
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 * 1024
    shared_memory_per_block_optin: int = 227 * 1024
    shared_memory_per_multiprocessor: int = 228 * 1024
    L2_cache_size: int = 50 * 2**20
    warp_size: int = 32
    clock_rate: int = 1_980_000  # in kHz, as is the next
    memory_clock_rate: int = 2_619_000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    uuid: str = "00000000-0000-0000-0000-000000000000"


H100 = DeviceProperties()


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *arguments, **keywords: answer


class _Scope:
    """With one device and one stream, there is nothing to switch to."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class Event:
    cuda_event, device = 0, GPU
    query, wait, synchronize = _always(True), _always(None), _always(None)

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        """The milliseconds that the simulation took, which say nothing of a GPU."""
        return 1000 * (end._time - self._time)


class Stream(_Scope):
    cuda_stream = stream_id = device_index = priority = 0
    device = GPU
    query = _always(True)
    synchronize = wait_event = wait_stream = _always(None)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


class _Philox:
    """The GPU's generator. Kernels that draw their own numbers read its seed and offset, and advance that.

    They follow from the state of the CPU's generator, so `torch.manual_seed` repeats them.
    """

    device = GPU
    _set: tuple[int, list[int]] = (-1, [])  # the CPU's state after the last `set_state`, and what that set

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.default_generator, name)

    def _digest(self) -> int:
        return zlib.crc32(torch.get_rng_state().numpy())

    def get_state(self) -> Any:
        digest = self._digest()
        return torch.tensor(self._set[1] if digest == self._set[0] else [digest, 0]).view(torch.uint8)

    def set_state(self, state: Any) -> None:
        words = state.view(torch.int64).tolist()
        torch.default_generator.manual_seed(zlib.crc32(state.numpy()))
        self._set = self._digest(), words

    def get_offset(self) -> int:
        return int(self.get_state().view(torch.int64)[1])

    def set_offset(self, offset: int) -> None:
        state = self.get_state()
        state.view(torch.int64)[1] = offset
        self.set_state(state)


def _no_graphs(*arguments: Any, **keywords: Any) -> None:
    raise noted(Unsupported("CUDA graphs"))


class CUDAGraph:
    __init__ = _no_graphs


def _answering(names: str, answer: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), _always(answer))


_STREAM = Stream()
_EITHER = {
    **_answering("is_available", True),
    **_answering("device_count", 1),
    **_answering("current_stream", _STREAM),
    **_answering("synchronize set_stream empty_cache", None),
    **_answering("reset_peak_memory_stats reset_accumulated_memory_stats", None),
    **_answering("memory_allocated max_memory_allocated memory_reserved max_memory_reserved", 0),
    "memory_stats": lambda device=None: defaultdict(int),
}
_ACCELERATOR = {
    **_EITHER,
    **_answering("current_accelerator", torch.device("cuda")),
    **_answering("current_device_index current_device_idx", 0),
    **_answering("set_device_index set_device_idx", None),
    **_answering("get_memory_info", (H100.total_memory, H100.total_memory)),
    "device_index": _Scope,
}
_CUDA = {
    **_EITHER,
    **_answering("is_initialized is_bf16_supported is_tf32_supported", True),
    **_answering("is_current_stream_capturing can_device_access_peer", False),
    **_answering("current_device _exchange_device _maybe_exchange_device", 0),
    **_answering("default_stream", _STREAM),
    **_answering("get_device_properties", H100),
    **_answering("get_device_name", H100.name),
    **_answering("get_device_capability", (H100.major, H100.minor)),
    **_answering("get_arch_list", ["sm_90"]),
    **_answering("mem_get_info", (H100.total_memory, H100.total_memory)),
    **_answering("init _lazy_init set_device ipc_collect set_sync_debug_mode", None),
    **_answering("reset_max_memory_allocated reset_max_memory_cached set_per_process_memory_fraction", None),
    **dict.fromkeys(("device", "device_of", "_DeviceGuard", "stream", "StreamContext"), _Scope),
    "Stream": Stream,
    "ExternalStream": Stream,
    "Event": Event,
    "CUDAGraph": CUDAGraph,
    "graph": _no_graphs,
    "make_graphed_callables": _no_graphs,
    # The GPU's random numbers come from the CPU's generator.
    "default_generators": (_Philox(),),
    "manual_seed": torch.default_generator.manual_seed,
    "manual_seed_all": torch.default_generator.manual_seed,
    "seed": torch.default_generator.seed,
    "seed_all": torch.default_generator.seed,
    "initial_seed": torch.initial_seed,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
    "set_rng_state_all": lambda new_states: torch.set_rng_state(new_states[0]),
    **{
        f"{kind}Tensor": getattr(torch, f"{kind}Tensor")
        for kind in ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
    },
}
_NVTX = {**_answering("range_push range_pop range_start range_end mark", 0), "range": _always(nullcontext())}


def _device_module(device: Any = None) -> Any:
    return torch.cuda if device is None or is_gpu(device) else torch.get_device_module(device)


def _fork_rng(stock: Any) -> Callable[..., Any]:
    return lambda devices=None, *arguments, **keywords: stock([], *arguments, **keywords)


def changes() -> Iterator[AbstractContextManager[None]]:
    yield module_overlay(torch.cuda, _CUDA, USERS)
    yield module_overlay(torch.cuda.nvtx, _NVTX, USERS)
    yield module_overlay(torch.accelerator, _ACCELERATOR, USERS)
    yield module_overlay(torch.backends.cuda, _answering("is_built", True), USERS)
    yield module_overlay(torch.version, {"cuda": torch.version.cuda or "12.8", "hip": None}, USERS)
    yield module_overlay(torch._C, _answering("_cuda_getCurrentRawStream _cuda_getDevice", 0), USERS)
    yield module_overlay(torch, {"get_device_module": _device_module}, USERS)
    yield module_overlay(torch.random, {"fork_rng": _fork_rng(torch.random.fork_rng)}, CALLERS)
