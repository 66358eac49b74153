"""PaddlePaddle's functions, with a module for each family of ops.

Each line is one expression, so that a static graph can be built from it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from opconform.adapters.expressions import Line
from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.dtypes import COMPLEX, FLOAT8, FLOATS, SIGNED

F = "paddle.nn.functional"
# paddle.to_tensor reads uint16 as bfloat16, and refuses the wider unsigned integers.
DTYPES = (*FLOATS, *SIGNED, "uint8", "bool", *COMPLEX, *FLOAT8)


class Function(Entry):
    """The op gets those dtypes of `takes` that each of `kernels` has, by default its namesake.

    `cases` splits the scope, with further keywords for each part. A static graph is told the shapes of its
    inputs only if `reads_shapes`: the function's Python code then needs them.
    """

    def __init__(
        self,
        line: Line,
        lacks: Callable[[Call], str | None] = lambda call: None,
        *,
        kernels: Sequence[str] | None = None,
        takes: Collection[str] = DTYPES,
        cases: Sequence[Mapping[str, Any]] = ({},),
        reads_shapes: bool = False,
        **scope: Any,
    ) -> None:
        super().__init__(line, lacks, **{"out": isinstance(line, str) and "out=out" in line, **scope})
        self.kernels, self.takes, self.cases, self.reads_shapes = kernels, takes, cases, reads_shapes
