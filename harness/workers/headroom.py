"""A limit on memory, for calls whose tensors span far more of it than the machine has."""

import contextlib
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from opconform.adapters.contract import CannotRun, Fault

_SHARE = 0.5  # of the available memory, since other workers run beside this one


def _bytes(path: str, key: str) -> int:
    found = re.search(rf"^{key}:\s*(\d+) kB", Path(path).read_text(), re.MULTILINE)
    assert found
    return int(found[1]) * 1024


def available_memory() -> int:
    """In bytes, on Linux. A container may allow less than its machine has."""
    available, group = _bytes("/proc/meminfo", "MemAvailable"), Path("/sys/fs/cgroup")
    if (group / "memory.max").exists() and (most := (group / "memory.max").read_text().strip()).isdigit():
        return min(available, int(most) - int((group / "memory.current").read_text()))
    return available


@contextlib.contextmanager
def within_available_memory() -> Iterator[None]:
    """A kernel that asks for too much, as by copying a tensor's whole storage, is refused it: `CannotRun`.

    Linux would grant the request, and kill some process once the pages were written.
    """
    if sys.platform != "linux":
        yield
        return
    before = resource.getrlimit(resource.RLIMIT_DATA)
    limit = _bytes("/proc/self/status", "VmData") + int(_SHARE * available_memory())
    if before[0] == resource.RLIM_INFINITY or limit < before[0]:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        yield
    except (MemoryError, Fault) as error:
        # PyTorch's allocator for the CPU raises a plain RuntimeError.
        if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
            raise CannotRun("there is not enough memory for so large a tensor") from error
        raise
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
