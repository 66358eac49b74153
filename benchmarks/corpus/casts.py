"""Casts and quantisers, with the faults that hand-written ones have."""

import ml_dtypes
import numpy as np

from corpus.parts import Entries, truncated, wide

BFLOAT16, E4M3 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)


def by_bits(x, keeps_nan=True):
    bits = np.asarray(x).view(np.uint32)
    rounded = ((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return np.asarray(np.where(np.isnan(x) & keeps_nan, np.uint16(0x7FC0), rounded)).view(BFLOAT16)


each = Entries("astype", {"dtypes": ["float32"], "fixed": {"dtype": "bfloat16"}})
each.correct("by-bits", lambda x: by_bits(x))
each.faulty("rounds-nan-by-bits", lambda x: by_bits(x, keeps_nan=False))
each.faulty("truncates", lambda x: truncated(x, BFLOAT16))
each.faulty("loses-minus-zero", lambda x: np.asarray(x + np.float32(0)).astype(BFLOAT16))
each.faulty(
    "rounds-twice", lambda x: wide(x).astype(np.float16), dtypes=["float64"], fixed={"dtype": "float16"}
)

each = Entries("astype", {"dtypes": ["float32"], "fixed": {"dtype": "float8_e4m3fn"}})
each.correct("clamps-first", lambda x: np.asarray(np.clip(x, -448, 448)).astype(E4M3))
each.faulty("clamps-nan", lambda x: np.asarray(np.fmax(np.fmin(x, 448), -448)).astype(E4M3))
each.faulty("through-float16", lambda x: np.asarray(np.clip(x, -448, 448)).astype(np.float16).astype(E4M3))


def quantiser(rounds=np.rint, least=-128, late=True, spread=lambda one, x: one[:, None]):
    def kernel(x, scale, zero_point):
        ratio, point = wide(x) * (1 / spread(wide(scale), x)), spread(zero_point, x)
        return np.clip(rounds(ratio) + point if late else rounds(ratio + point), least, 127).astype(np.int8)

    return kernel


each = Entries("quantize", {"dtypes": ["float32", "bfloat16"], "ndim": 2, "fixed": {"axis": 0}})
each.correct("reciprocal", quantiser())
each.faulty("ties-away", quantiser(rounds=lambda x: np.trunc(x + np.copysign(0.5, x))))
each.faulty("symmetric-range", quantiser(least=-127))
each.faulty("adds-zero-point-first", quantiser(late=False))
each.faulty(
    "guesses-the-axis",
    quantiser(spread=lambda one, x: one if len(one) == x.shape[1] else one[:, None]),
)


def dequantiser(width=lambda length, count: 32, work=np.int32, scales=np.float32):
    def kernel(x, scale, zero_point):
        block = np.arange(x.shape[1]) // width(x.shape[1], scale.shape[1])
        return wide(x.astype(work) - zero_point.astype(work)[:, block]) * scale.astype(scales)[:, block]

    return kernel


each = Entries("dequantize", {"dtypes": ["int8", "uint8"], "ndim": 2, "fixed": {"block_size": 32}})
each.correct("by-block", dequantiser())
each.faulty("subtracts-in-bytes", dequantiser(work=np.int8), dtypes=["int8"])
each.faulty("equal-blocks", dequantiser(width=lambda length, count: -(-length // count)))
each.faulty("half-scales", dequantiser(scales=np.float16))
