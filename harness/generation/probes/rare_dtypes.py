"""The probes in complex and float8 dtypes, for a scope that names them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform.generation.drafts import Draft
from opconform.generation.probes.prober import Prober
from opconform.generation.probes.sampler import SCATTERED
from opconform.reference.model.dtypes import COMPLEX, FLOAT8, FORMATS

_LENGTHS = (3, 35, 256, 1035)
# Their moduli are within a rounding of 1, so that no product of any length leaves the range.
_TURNS = (0.6 + 0.8j, 1j, -0.28 + 0.96j, 0.8 - 0.6j, -1 + 0j, 0.96 + 0.28j, -0.6 - 0.8j)
# A kernel that looks at only one part, or takes the parts for elements, gets one of these wrong.
_ROWS: tuple[Any, ...] = (
    (0j, 2j, 0j),
    (1j, 2 + 0j, -3j),
    (1 + 2j, complex(3, math.nan), 4 - 1j),
    (1 + 2j, complex(math.inf, 3), 4 - 1j),
    (100 + 1e-3j, 101 - 1e-3j, 102 + 4e-3j),
)


def complex_numbers(prober: Prober) -> Iterator[Draft]:
    for dtype in [one for one in prober.dtypes if one in COMPLEX]:
        yield from (prober.written_out(row, dtype) for row in prober.some("row", _ROWS, 3))
        for geometry in prober.paths:
            for length in prober.some("length", _LENGTHS):
                layout = prober.layout(("contiguous", "contiguous", *SCATTERED))
                sizes = geometry.sizes(5, length)
                draft = prober.draft(("normal", "normal"), dtype, geometry, sizes, layout=layout, grad=False)
                multiplies = prober.op.algebra == "multiply"
                yield draft.changed(draft.lead, written=_TURNS) if multiplies else draft
                if not multiplies:
                    yield prober.draft(prober.sensitive(), dtype, geometry, sizes, grad=False)


def float8(prober: Prober) -> Iterator[Draft]:
    """Its bits order negative numbers backward, and it has two zeros. A total soon passes its range."""
    for dtype in [one for one in prober.dtypes if one in FLOAT8]:
        largest, least = FORMATS[dtype].largest, FORMATS[dtype].smallest_subnormal
        rows = ((-1, -3, -2), (0, -0.0, 0), (1, math.nan, 2), (0, least, 0), (largest, largest, 1))
        drafts = [prober.written_out(row, dtype) for row in prober.some("row", rows, 3)]
        for geometry in prober.paths:
            for length in prober.some("length", _LENGTHS):
                drafts.append(prober.draft("normal", dtype, geometry, geometry.sizes(5, length), grad=False))
        for draft in drafts:
            wider = {arg.name: prober.next("wider", (None, "float32")) for arg in prober.free_args("dtype")}
            yield replace(draft, args={**draft.args, **wider})
