"""Inside a worker: tell the runner while a compiler is at work, so that its time counts against no call."""

import mmap
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from opconform.workers.wire import BUILT, PROGRESS

_PERIOD = 0.1  # seconds
_COMPILERS = (
    *("torch._dynamo.convert_frame", "torch._inductor.compile_fx", "torch._inductor.codecache"),
    *("torch.utils.cpp_extension", "triton.compiler.", "triton.runtime.build", "jax._src.compiler"),
    *("numba.core.compiler", "cupy.cuda.compiler", "cffi.", "pyximport.", "setuptools."),
    # These time candidates against each other. Triton's own autotuner is given a configuration instead.
    *(
        "torch._inductor.async_compile",
        "torch._inductor.runtime.benchmarking",
        "torch._inductor.autotune_process",
    ),
    *("torch._inductor.select_algorithm", "triton.testing"),
)
_PROGRAMS = re.compile(
    r"(?<![\w.-])(g?cc|[cg]\+\+|clang(\+\+)?|nvcc|hipcc|c?make|ninja|cargo|rustc)(?![\w./])"
)


def _is_building(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    if module == "subprocess":
        return bool(_PROGRAMS.search(str(getattr(frame.f_locals.get("self"), "args", ""))))
    return module.startswith(_COMPILERS)


@contextmanager
def builds_reported(progress: mmap.mmap) -> Iterator[None]:
    """A thread looks at this one's stack now and then, since compilers have no hook in common."""
    serving, ended = threading.get_ident(), threading.Event()

    def watch() -> None:
        while not ended.wait(_PERIOD) and (top := sys._current_frames().get(serving)):
            if any(_is_building(frame) for frame, _ in traceback.walk_stack(top)):
                progress[PROGRESS.size :] = BUILT.pack(time.monotonic())
            del top  # or the call's tensors would live on in it

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
