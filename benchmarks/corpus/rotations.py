"""Rotary embeddings."""

import numpy as np

from corpus.parts import FLOATS, Entries, through, wide


def rotating(tables=lambda table, x: table, store=lambda values, dtype: values, direction=-1, heads=None):
    def turned(x, cos, sin, interleaved, sign):
        cos, sin = (wide(tables(one, x))[..., None, :, :] for one in (cos, sin))
        halves = (
            (np.s_[..., ::2], np.s_[..., 1::2])
            if interleaved
            else (np.s_[..., : cos.shape[-1]], np.s_[..., cos.shape[-1] :])
        )
        (first, second), result = (wide(x)[half] for half in halves), np.empty_like(x, order="C")
        result[halves[0]] = store(first * cos, x.dtype) - store(second * sin, x.dtype) * sign
        result[halves[1]] = store(second * cos, x.dtype) + store(first * sin, x.dtype) * sign
        if heads:
            result[:, heads:] = x[:, heads:]
        return result

    return {
        "function": lambda x, cos, sin, interleaved=False: turned(x, cos, sin, interleaved, 1),
        "grad": lambda grad, cos, sin, interleaved=False: turned(grad, cos, sin, interleaved, direction),
    }


rope = Entries("rope", {"dtypes": FLOATS})
rope.correct("fused", **rotating())
rope.correct("in-the-dtype", **rotating(lambda table, x: table.astype(x.dtype), through))
rope.faulty("first-table-for-all", **rotating(lambda table, x: table[:1] if table.ndim == 3 else table))
rope.faulty("positions-wrap", **rotating(lambda table, x: table[..., np.arange(x.shape[2]) % 4096, :]))
rope.faulty("half-tables", **rotating(lambda table, x: table.astype(np.float16)))
rope.faulty("tables-in-memory-order", **rotating(lambda table, x: table.ravel("K").reshape(table.shape)))
rope.faulty("64-heads", **rotating(heads=64))
rope.faulty("backward-turns-forward", **rotating(direction=1))
rope.faulty("always-halves", lambda x, cos, sin, interleaved: rotating()["function"](x, cos, sin))
