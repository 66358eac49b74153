"""Every op that is not control flow, by its name in the IR."""

import numpy as np

from opconform.simulator import accesses, blocks, descriptors, dots, elementwise
from opconform.simulator.errors import FailedAssertion, OutOfBounds
from opconform.simulator.ir import Op
from opconform.simulator.scheduler import Programs
from opconform.simulator.values import (
    Array,
    Builder,
    Origins,
    Rule,
    Value,
    data_of,
    general,
    origin_of,
    report,
    spread,
    unsigned,
)

# Barriers and hints. The lanes of a program run in step here, and launches never overlap.
IGNORED = {
    "gpu.barrier",
    "ttg.barrier",
    "ttg.local_barrier",
    "llvm.intr.assume",
    "tt.grid_dependency_wait",
    "tt.grid_dependency_launch_dependents",
}


def _program_ids(programs: Programs, axis: int) -> Array:
    grid, numbers = programs.launch.grid, programs.numbers
    if grid[axis] == 1:
        return np.zeros(1, np.int32)
    if before := (0, grid[0], grid[0] * grid[1])[axis]:
        numbers = numbers // before
    return numbers % grid[axis]


def _program_id(op: Op, _: Origins) -> Rule:
    axis = "xyz".index(op.keyword)
    return general(lambda programs: _program_ids(programs, axis), contextual=True)


def _num_programs(op: Op, _: Origins) -> Rule:
    axis = "xyz".index(op.keyword)
    return general(lambda programs: np.array([programs.launch.grid[axis]], np.int32), contextual=True)


def _assert(op: Op, _: Origins) -> Rule:
    def check(condition: Value) -> None:
        if not (data_of(condition) | (origin_of(condition) != 0)).all():
            if op.string in descriptors.RULES:
                report(OutOfBounds("a misaligned tensor descriptor", op.string, *op.place))
            else:
                report(FailedAssertion("a device assertion failed", op.string, *op.place))

    return general(check)


def _print(op: Op, _: Origins) -> Rule:
    signed = [flag.strip() == "1" for flag in op.attribute("isSigned").split(",")]

    def text(element: Array, operand: int) -> str:
        if op.attribute("hex") == "true" or op.inputs[operand].pointee:
            return f"0x{unsigned(element).item():0{2 * element.itemsize}x}"
        if element.dtype.kind in "ib":
            return str(int((element if signed[operand] else unsigned(element)).item()))
        return f"{element.astype(float).item():f}"

    def show(programs: Programs, *values: Value) -> None:
        count = len(programs.numbers)
        ids = zip(
            *[spread(_program_ids(programs, axis), (count,)).tolist() for axis in range(3)], strict=True
        )
        wholes = [spread(data_of(v), (count, *kind.shape)) for v, kind in zip(values, op.inputs, strict=True)]
        for program, pid in enumerate(ids):
            if not wholes:
                print(f"pid {pid}{op.string}")
            for operand, whole in enumerate(wholes):
                label = op.string + f"(operand {operand}) " * (len(wholes) > 1)
                for at in np.ndindex(whole.shape[1:]):
                    element = whole[(program, *at, None)]
                    print(f"pid {pid} idx ({', '.join(map(str, at))}){label}{text(element, operand)}")

    return general(show, contextual=True)


BUILDERS: dict[str, Builder] = {
    **elementwise.BUILDERS,
    **blocks.BUILDERS,
    **dots.BUILDERS,
    **accesses.BUILDERS,
    "tt.get_program_id": _program_id,
    "tt.get_num_programs": _num_programs,
    "tt.assert": _assert,
    "tt.print": _print,
}
