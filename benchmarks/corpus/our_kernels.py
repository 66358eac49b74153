"""Mutants of our own Triton kernels: each is a copy of the package with one piece of its source replaced."""

import functools
import importlib.util
import sys
import tempfile
from pathlib import Path

import opconform
from corpus.parts import Entries

SOURCE = Path(importlib.util.find_spec(f"{opconform.__name__}.kernels").origin).parent
_FOLDER = tempfile.TemporaryDirectory()

# The op, the fault, the file, what it says, and what it says in the mutant.
MUTATIONS = (
    (
        "sum",
        "mask-of-whole-pairs",
        "tiles",
        "column < columns.extent",
        "column < (columns.extent + 1) // 2 * 2",
    ),
    (
        "sum",
        "unit-stride",
        "tiles",
        "sizes, operand.column_strides)",
        "sizes, (tl.minimum(operand.column_strides[0], 1),))",
    ),
    (
        "sum",
        "bfloat16-ties-up",
        "numerics",
        "x.to(tl.float32).to(dtype)",
        "((x.to(tl.float32).to(tl.uint32, bitcast=True) + 0x8000) >> 16).to(tl.uint16)"
        ".to(dtype, bitcast=True)",
    ),
    ("sum", "half-partials", "templates", "part or wide for part", "part or first for part"),
    ("nansum", "drops-infinity", "sums", "accumulable(tl.where(x == x,", "accumulable(tl.where(x - x == 0,"),
    ("mean", "divides-in-half", "sums", "divide(state[0], count)", "divide(state[0], count.to(tl.float16))"),
    (
        "cumsum",
        "no-carry-into-second-tile",
        "templates",
        "state, chunk > 0, COMBINE",
        "state, chunk > 1, COMBINE",
    ),
    ("amax", "finite-padding", "numerics", 'constant(float("-inf"), like)', "constant(-3e38, like)"),
)


@functools.cache
def mutated(file, old, new):
    name = f"mutant_kernels_{mutated.cache_info().currsize}"
    folder = Path(_FOLDER.name, name)
    for path in SOURCE.rglob("*.py"):
        copy, source = folder / path.relative_to(SOURCE), path.read_text().replace("opconform.kernels", name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(source.replace(old, new) if path == SOURCE / f"{file}.py" else source)
    if _FOLDER.name not in sys.path:
        sys.path.append(_FOLDER.name)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def _along_rows(op, *mutation):
    return lambda x: getattr(mutated(*mutation), op)(x, -1)


for op, fault, file, old, new in MUTATIONS:
    if old not in (SOURCE / f"{file}.py").read_text():
        raise LookupError(f"kernels/{file}.py no longer holds {old!r}: bring the mutant {fault} up to date")
    Entries(op).faulty(f"triton-{fault}", _along_rows(op, file, old, new), arrays="torch")
