"""Reductions that ask only whether each element is zero. NaN is not."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.model.call import Call
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import ALL_DTYPES, Array
from opconform.reference.op import Op, Traits
from opconform.reference.rows import row_op

ANY_OF_UINT8 = Switch(
    "any_of_uint8",
    "What is the dtype of `any` and `all` of uint8?",
    "any(uint8 [0, 7])",
    {"uint8": "uint8 1", "bool": "true"},
)
ANY_EMPTY_AXIS = Switch(
    "any_empty_axis",
    "What does an empty list of axes reduce in `any` and `all`?",
    "any([0, 7], axis=[])",
    {"none": "[false, true]", "all": "true"},
)


def _truth_dtype(call: Call, dialect: Dialect) -> str:
    if call.out and call.out.dtype in ("bool", "uint8"):
        return call.out.dtype
    return dialect[ANY_OF_UINT8] if call.x.dtype == "uint8" else "bool"


def _truth_op(name: str, summary: str, reduce: Callable[..., Array], stray: Literal["large", "zero"]) -> Op:
    return row_op(
        name,
        summary,
        Traits("reduction", "logic", ALL_DTYPES, stray=stray),
        lambda rows, context: Enclosure(reduce(rows != 0, -1)),
        dtype=_truth_dtype,
        outputs={"values": "bool"},
        strict_destination=True,
        empty_axis=ANY_EMPTY_AXIS,
    )


OPS = (
    _truth_op("any", "Whether some element along the given axes is not zero.", np.logical_or.reduce, "large"),
    _truth_op("all", "Whether no element along the given axes is zero.", np.logical_and.reduce, "zero"),
    row_op(
        "count_nonzero",
        "How many elements along the given axes are not zero.",
        Traits("reduction", "logic", ALL_DTYPES),
        lambda rows, context: Enclosure((rows != 0).sum(-1, dtype=np.int64)),
        outputs={"values": "int64"},
        strict_destination=True,
    ),
)
