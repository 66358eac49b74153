"""Where a kernel runs, and the tile sizes that suit that place."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import triton

from opconform.simulator import unspecialised
from opconform.simulator.driver import simulated_driver

if triton.knobs.runtime.interpret:
    raise ImportError("opconform.kernels needs no interpreter for CPU tensors: unset TRITON_INTERPRET")


@dataclass(frozen=True)
class Machine:
    """Tile sizes, in elements. All are powers of two but `busy` and `walk`."""

    tile: int  # what one program takes at a time
    length: int  # the most columns in a tile, at least 4; longer rows are split over programs
    across: int  # the rows in a tile where rows, not columns, are adjacent in memory
    whole_row: int  # the longest row that softmax and its like keep in registers
    busy: int  # so many elements in flight keep the whole machine busy
    walk: int  # a scan of so few tiles a row is quicker in one launch, however idle the machine
    matrix: tuple[int, int, int]  # the rows, columns and depth of a step of matmul
    # If `narrow` is given, a tile is one row of `length` columns. Where that would come to more than `waste`
    # lanes, and a row fits in `narrow` columns, it has only those.
    narrow: int = 0
    waste: int = 0


GPU = Machine(4096, 4096, 32, 16384, busy=4 * 132 * 4096, walk=8, matrix=(128, 128, 32))
# The simulator runs programs side by side, so many small ones cost no more than a few large ones. What costs
# is each new tile, for which Triton's front end runs again.
SIMULATOR = Machine(512, 512, 1, 512, busy=2**14, walk=1, matrix=(32, 32, 512), narrow=8, waste=2**18)


@dataclass(frozen=True)
class Launch:
    kernel: Any
    programs: int
    warps: int
    arguments: dict[str, Any]
    all_registers: bool = False  # else NVIDIA's assembler may spill a few, to fit one more program

    def options(self, nvidia: bool) -> dict[str, int]:
        return {"num_warps": self.warps} | ({"maxnreg": 255} if self.all_registers and nvidia else {})

    def run(self, device: torch.device) -> None:
        if not self.programs:
            return
        if (launches := _recorded.get()) is not None:
            launches.append(self)
        if device.type == "meta":
            return
        on_cpu = device.type == "cpu"
        options = self.options(nvidia=on_cpu or not torch.version.hip)
        if on_cpu and _chosen.get() is None:
            unspecialised.launch(self.kernel, self.programs, self.arguments, options)
            return
        # With tiles that were asked for, the simulator specialises a kernel just as a GPU does.
        with simulated_driver() if on_cpu else torch.cuda.device(device):
            self.kernel[(self.programs,)](**self.arguments, **options)


_chosen: ContextVar[Machine | None] = ContextVar("machine", default=None)
_recorded: ContextVar[list[Launch] | None] = ContextVar("launches", default=None)


@contextmanager
def tracing(machine: Machine | None = None) -> Iterator[list[Launch]]:
    """List the launches made inside the block, and plan them for `machine` if one is given.

    Tensors on the `meta` device are planned for a GPU and launch nothing, so they can have any size.
    """
    launches: list[Launch] = []
    chosen, recorded = _chosen.set(machine), _recorded.set(launches)
    try:
        yield launches
    finally:
        _chosen.reset(chosen)
        _recorded.reset(recorded)


def machine_for(device: torch.device) -> Machine:
    return _chosen.get() or (SIMULATOR if device.type == "cpu" else GPU)
