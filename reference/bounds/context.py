"""What an op's evaluation may depend on besides its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opconform.reference.bounds.allowances import Allowance
from opconform.reference.bounds.arithmetic import Arithmetic, arithmetic_for
from opconform.reference.model.call import Call, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import FLUSH_SUBNORMALS, Dialect, flushes
from opconform.reference.model.dtypes import (
    COMPLEX,
    FLOATS,
    INTS,
    NUMPY,
    RANGES,
    TYPES,
    Array,
    convert,
    dtype_name,
)


@dataclass
class Context:
    call: Call
    dialect: Dialect
    result: TensorType
    stored: str  # the dtype that is returned: the result's, unless a kernel declares another
    without: frozenset[Allowance] = frozenset()  # used only to tell which allowance an answer needs
    narrow: bool = False  # accumulate in the dtype itself: used only to label a failure as lost precision
    casts_twice: bool = False
    cast_matters: bool = False  # set by `cast` if rounding twice changes a value: both are then accepted
    may_skim: bool = False  # of outputs too large to hold, the first block is enough for now
    skimmed: bool = False
    only: str = ""  # the one output, or input's gradient, that the engine reads again
    _arithmetics: dict[str, Arithmetic] = field(default_factory=dict, init=False)

    @property
    def args(self) -> Mapping[str, Any]:
        return self.call.args

    @property
    def arrays(self) -> list[Array]:
        """The values of each input that the call has, in order."""
        return [tensor.values for tensor in self.call.inputs.values()]

    @property
    def floating(self) -> bool:
        """Whether the result is a float."""
        return TYPES[self.result.dtype].kind == "float"

    def of_block(self, call: Call, shape: Shape, only: str) -> "Context":
        """For a part of the call, whose result has `shape`."""
        result, same = TensorType(self.result.dtype, shape), (self.without, self.narrow, self.casts_twice)
        return Context(call, self.dialect, result, self.stored, *same, only=only)

    def wants(self, name: str) -> bool:
        """An op may save time by leaving out an output, or the gradient of an input, that is not wanted."""
        return self.only in ("", name)

    def flushes(self, dtype: str) -> bool:
        return dtype in FLOATS + COMPLEX and flushes(self.dialect[FLUSH_SUBNORMALS], dtype)

    def arithmetic(self, dtype: str | None = None) -> Arithmetic:
        """The arithmetic for `dtype`, by default the result's."""
        dtype = dtype or self.result.dtype
        if dtype not in self._arithmetics:
            found = arithmetic_for(dtype, narrow=self.narrow, flushes=self.flushes(dtype))
            self._arithmetics[dtype] = found.without(self.without)
        return self._arithmetics[dtype]

    def storage(self, dtype: str) -> Arithmetic:
        """The arithmetic of a step whose result is held in `dtype` on the way."""
        return arithmetic_for(dtype, narrow=True, flushes=self.flushes(dtype)).without(self.without)

    def gradient_arithmetic(self) -> Arithmetic:
        """The coarser of the input's and the result's: a gradient may be taken on either side of a cast."""
        return self.arithmetic(self.call.x.dtype if self.result.dtype == "float64" else None)

    def cast(self, values: Array, dtype: str) -> Array:
        """The cast that `dtype=` makes. Floats truncate toward zero, and integers wrap."""
        if values.dtype == NUMPY[dtype]:
            return values
        source = dtype_name(values)
        if source in FLOATS and dtype in INTS:
            whole = np.trunc(values.astype(np.float64))
            least, most = RANGES[dtype]
            if not ((whole >= least) & (whole < float(most + 1))).all():
                raise UndefinedCall(f"casting NaN or a float out of range to {dtype} is undefined")
            return whole.astype(NUMPY[dtype])
        once = convert(values, dtype)
        if TYPES[dtype].is_narrow and source != "float32" and values.dtype.itemsize >= 4:
            twice, bits = values.astype(np.float32).astype(once.dtype), f"u{once.itemsize}"
            self.cast_matters |= not np.array_equal(once.view(bits), twice.view(bits))
            return twice if self.casts_twice else once
        return once
