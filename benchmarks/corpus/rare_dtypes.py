"""Kernels for complex numbers and float8, with the faults of treating them as something plainer."""

import numpy as np

from corpus.parts import ROWS, Entries, wide

COMPLEX_ROWS = {**ROWS, "dtypes": ["complex64"]}


def squares(x):
    return x.real**2 + x.imag**2


each = Entries("prod", COMPLEX_ROWS)
each.correct("complex-backward", lambda x: x[:, ::-1].prod(-1))
each.faulty("by-parts", lambda x: (x.real.prod(-1) + 1j * x.imag.prod(-1)).astype(x.dtype))
each.faulty("complex-tail-of-64", lambda x: x[:, : max(x.shape[1] // 64 * 64, 64)].prod(-1))

each = Entries("var", {**COMPLEX_ROWS, "fixed": {"axis": -1, "correction": 0}})
each.correct("adds-the-parts", lambda x: x.real.var(-1) + x.imag.var(-1))
each.faulty("real-part", lambda x: x.real.var(-1))
each.faulty("squares-without-conjugate", lambda x: np.abs(((x - x.mean(-1)[:, None]) ** 2).mean(-1)))
each.faulty("complex-one-pass", lambda x: squares(x).mean(-1) - squares(x.mean(-1)))

each = Entries("vector_norm", {**COMPLEX_ROWS, "fixed": {"axis": -1, "ord": 1}})
each.faulty("adds-the-parts", lambda x: (np.abs(x.real) + np.abs(x.imag)).sum(-1))  # as BLAS's scasum does

each = Entries("any", COMPLEX_ROWS)
each.faulty("real-part", lambda x: x.real.any(-1))
each.faulty("float8-bits", lambda x: x.view(np.uint8).any(-1), dtypes=["float8_e4m3fn"])

each = Entries("matmul", {"dtypes": ["complex64"], "ndim": 2})
each.faulty("conjugates", lambda x, y: x.conj() @ y)

each = Entries("amax", {**ROWS, "dtypes": ["float8_e4m3fn"]})
each.correct("widened-float8", lambda x: wide(x).max(-1).astype(x.dtype))
each.faulty("float8-bits", lambda x: x.view(np.int8).max(-1).view(x.dtype))
