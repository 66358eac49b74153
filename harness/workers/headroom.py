"""Limits on memory and time, for calls whose tensors span more memory than the machine may have."""

import contextlib
import fcntl
import math
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opconform.adapters.contract import CannotRun, Fault
from opconform.reference import Call
from opconform.reference.spreading import widened
from opconform.simulator import limited

_USUAL_BYTES = 3 << 30  # less than the smallest storage of a `far` tensor, which a kernel must not copy
_HUGE = 2**25  # elements, beyond which a call waits for its turn, and may take longer and more memory
_SECONDS = 5.0  # for a spread call that is not huge
_SECONDS_A_LINE = 5e-7
_REHEARSED = 2**20  # elements, from which a spread call is first tried on fewer rows
_INHERITED = resource.getrlimit(resource.RLIMIT_DATA)  # read once, since workers may be threads


@dataclass(frozen=True)
class Timeout:
    seconds: float = 60.0
    restart: Callable[[], None] = lambda: None  # the time so far does not count against the call


def is_huge(call: Call) -> bool:
    return bool(call.spread) and sum([one.size for one in widened(call).inputs.values()]) > _HUGE


def too_slow(call: Call, run: Callable[[int], object], timeout: Timeout) -> bool:
    """Whether a spread call would take too long, going by `run` on 1/4096 and 1/256 of its rows."""
    count, total = call.x.shape[0], call.spread
    if total * math.prod(call.x.shape[1:]) < _REHEARSED or total < 4 * count:
        return False
    # With the same remainder where there is room, since a kernel may choose its path by that.
    few, more = (max(total // share, times * count) for share, times in ((4096, 1), (256, 2)))
    few, more = (rows - (rows - total) % 64 * (rows > 256) for rows in (few, more))
    limit = timeout.seconds / 2 if is_huge(call) else min(_SECONDS, timeout.seconds / 2)

    def seconds(rows: int) -> float:
        run(rows)  # the first call of a size may compile
        timeout.restart()
        found = _nominal_seconds(lambda: run(rows))
        timeout.restart()
        return found

    base = seconds(few)
    return base > limit / 16 or base + (seconds(more) - base) * total / (more - few) > limit


def _nominal_seconds(run: Callable[[], object]) -> float:
    """From the lines of Python and the simulated lanes that it takes, which are the same on any machine."""
    lines, tracer = 0, sys.gettrace()

    def count(*_: object) -> Any:
        nonlocal lines
        lines += 1
        return count

    with limited(math.inf) as budget:
        sys.settrace(count)
        try:
            run()
        finally:
            sys.settrace(tracer)
    return lines * _SECONDS_A_LINE + budget.seconds


@contextlib.contextmanager
def one_at_a_time(timeout: Timeout) -> Iterator[None]:
    """Huge calls take turns across the whole machine, so that each sees the memory that is truly free."""
    if sys.platform != "linux":
        raise CannotRun("the memory of so large a call can be limited only on Linux")
    with open("/proc/meminfo", "rb") as lock:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.1)
            timeout.restart()
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a process that the call forked has the file open too


def _bytes(path: str, key: str) -> int:
    found = re.search(rf"^{key}:?\s+(\d+)( kB)?", Path(path).read_text(), re.MULTILINE)
    assert found
    return int(found[1]) * (1024 if found[2] else 1)


def _available_bytes() -> int:
    """A container may allow less than its machine has. Its cache of files gives way."""
    available, group = _bytes("/proc/meminfo", "MemAvailable"), Path("/sys/fs/cgroup")
    if (group / "memory.max").exists() and (most := (group / "memory.max").read_text().strip()).isdigit():
        used = int((group / "memory.current").read_text()) - _bytes(f"{group}/memory.stat", "inactive_file")
        return min(available, int(most) - used)
    return available


@contextlib.contextmanager
def within_available_memory(call: Call) -> Iterator[None]:
    """A kernel that asks for over half of the free memory is refused it, and that is `CannotRun`.

    Linux would grant the request, and kill some process once the pages were written.
    """
    if sys.platform == "linux":
        room = min(_available_bytes() // 2, sys.maxsize if is_huge(call) else _USUAL_BYTES)
        limit = _bytes("/proc/self/status", "VmData") + room
        if _INHERITED[0] == resource.RLIM_INFINITY or limit < _INHERITED[0]:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, _INHERITED[1]))
    try:
        yield
    except (MemoryError, Fault) as error:
        # PyTorch's allocator for the CPU raises a plain RuntimeError.
        if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
            raise CannotRun("there is not enough memory for so large a tensor") from error
        raise
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, _INHERITED)
