"""The series of probes that an op gets. A module here gives its own to some algebras, in its `FAMILIES`."""

import functools
import importlib
import pkgutil
from dataclasses import dataclass

from opconform.generation.probes import arguments, corners, memory, rare_dtypes, roles, sizes, values
from opconform.generation.probes.hard_values import HardValues, hard_values
from opconform.generation.probes.prober import Series
from opconform.reference.op import Op

GENERAL: tuple[Series, ...] = (
    *(values.plain, sizes.example, values.readable, sizes.scalars, sizes.empty, sizes.axes, sizes.broadcasts),
    *(sizes.lengths, sizes.dimensions, sizes.tiles, roles.indices, roles.lists, roles.sparse),
    *(values.values, values.inputs, values.limits, values.far_means, values.masks, values.saved_statistics),
    *(values.range_ends, corners.zeros, corners.one_end, corners.both_ends),
    *(rare_dtypes.complex_numbers, rare_dtypes.float8),
    *(values.integers, memory.layouts, memory.blocked, memory.views, memory.unit_axes, memory.side_paths),
    *(arguments.arguments, arguments.casts, arguments.own_dtypes, arguments.gradients),
    *(memory.destinations, memory.in_place, memory.repeats, arguments.invalid),
    *(values.mixed, values.positions, values.long_rows, sizes.many_rows, sizes.thresholds),
)


@dataclass(frozen=True)
class Family:
    series: tuple[Series, ...]  # `quick` keeps all of the first, and a sample of the others
    values: HardValues
    deep_passes: int = 7  # the most that `deep` adds


@functools.cache
def _families() -> dict[str, Family]:
    modules = [importlib.import_module(f"{__name__}.{one.name}") for one in pkgutil.iter_modules(__path__)]
    return {name: one for module in modules for name, one in getattr(module, "FAMILIES", {}).items()}


def family_of(op: Op) -> Family:
    return _families().get(op.algebra) or Family(GENERAL, hard_values(op))
