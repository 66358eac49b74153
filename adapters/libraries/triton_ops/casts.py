"""Casts, quantize and dequantize."""

from opconform.adapters.tables import Entry
from opconform.reference.model.dtypes import DTYPES, FLOAT8

_IMPORT = "from opconform.kernels.pointwise import casts"
_DTYPES = (*DTYPES, *FLOAT8)
_ARGUMENTS = "x, scale, zero_point, axis=axis, block_size=block_size, dtype=dtype"

ENTRIES = {
    # PTX converts to float8 only with .satfinite.
    "astype": Entry(
        f"{_IMPORT}; casts.astype(x, dtype)",
        dtypes=_DTYPES,
        grad=True,
        dialect={"float8_overflow": "saturate"},
    ),
    "quantize": Entry(
        f"{_IMPORT}; casts.quantize({_ARGUMENTS}, quant_min=quant_min, quant_max=quant_max)",
        dtypes=_DTYPES,
        dialect={"quantize_division": "divide"},
    ),
    "dequantize": Entry(f"{_IMPORT}; casts.dequantize({_ARGUMENTS})", dtypes=_DTYPES),
}
