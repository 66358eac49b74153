"""A case: the recipe for one call, and how to judge it. Case files, probes and the fuzzer all make these.

A case is small and picklable, since it travels to whichever process makes its inputs.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opconform.reference import Destination
from opconform.reference.model.call import BY_NAME, ErrorKind, Shape
from opconform.reference.model.catalogue import declaration_of
from opconform.reference.model.dtypes import Array
from opconform.reference.model.records import record
from opconform.reference.op import Op
from opconform.tolerance import Tolerance

Number = bool | int | float
Element = Number | complex


@record
class TensorSpec:
    """Exactly one of `values`, `fill` and `file` says what the tensor holds."""

    dtype: str
    shape: Shape
    layout: str = "contiguous"
    values: Array | None = None  # in `dtype`; for `coo` of shape [nnz, *dense]
    fill: str | Element | None = None  # a name in `fills.FILLS`, or a constant
    file: str | None = None  # the absolute path of a file of tensors
    loaded: Array | None = None  # that file's array, for another machine
    seed: int = 0
    along: tuple[int, ...] | None = None  # the axes that a fill treats as one row; None is all
    scale: float = 1  # a named fill is multiplied by this, then `offset` is added
    offset: float = 0
    set: tuple[tuple[Shape, Element], ...] = ()  # (index, value), applied last
    indices: Array | None = None  # for `coo`: [sparse_dim, nnz], in the index dtype
    coalesced: bool = False
    strides: Shape | None = None  # in elements, where they are not those that `layout` implies
    key: str | None = None  # of the tensor, in a `file` that names them

    @property
    def written(self) -> int:
        """How many numbers it spells out."""
        values = 0 if self.values is None else self.values.size
        return values + len(self.set) + (0 if self.indices is None else self.indices.size)


@dataclass(frozen=True)
class Claims:
    """What a case file says to expect. It is checked against the reference, never against a backend."""

    error: ErrorKind | None = None
    dtype: str | None = None
    shape: Shape | None = None
    outputs: Mapping[str, Any] = field(default_factory=dict)  # `Nested`, by name, as "values" or "grad.x"
    file: str = field(default="", compare=False)
    lines: Mapping[str, int] = field(default_factory=dict, compare=False)  # by output or key of `expect`
    # The values of float inputs before they were rounded to their dtypes, flat.
    written: Mapping[str, list[Element]] = field(default_factory=dict, compare=False)


@record
class Case:
    id: str
    op: str
    inputs: Mapping[str, TensorSpec]  # named and ordered as in a `Call`
    args: Mapping[str, Any]  # as `Op.bind` gives them
    out: Destination | None = None
    grad: TensorSpec | None = None  # the upstream; the engine fits its dtype, and a 0-d shape
    repeat: bool = False
    tolerance: Tolerance | None = None  # None leaves it to the backend's scope, and so mostly to "derived"
    dialect: Mapping[str, str] = field(default_factory=dict)
    claims: Claims | None = None
    origin: str = ""  # "file:line", "bundled:name:line", "known", "probe" or "fuzz"
    note: str = ""
    backends: frozenset[str] | None = None  # the backends it is meant for; None is all
    declaration: Op = field(default=BY_NAME, repr=False)
    spread: int = 0  # as in a `Call`

    def __post_init__(self) -> None:
        new: Any = self
        new.declaration = declaration_of(self.op, self.declaration)

    @property
    def written(self) -> int:
        """How many numbers its inputs and its upstream spell out."""
        return sum([spec.written for spec in self.inputs.values()], self.grad.written if self.grad else 0)


UPSTREAM_OF_ONES = TensorSpec("float32", (), fill=1)


def seed_for(text: str) -> int:
    """A seed that depends on nothing but the text, such as a case's id and an input's name."""
    return zlib.crc32(text.encode(errors="backslashreplace"))
