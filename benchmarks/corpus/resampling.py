"""interpolate and pad, as kernels that gather along one axis at a time, and what goes wrong in them."""

import numpy as np

from corpus.parts import FLOATS, Entries, through, wide
from corpus.windows import each


def gathering(tables, total=lambda dtype: np.float32):
    """For each of the last axes, `tables` gives sources and weights, both of [taps, results]."""

    def along(weights, axis):
        return weights.reshape(*weights.shape, *[1] * (-1 - axis))

    def forward(x, *args):
        values = wide(x)
        for axis, (sources, weights) in zip(range(-1, -x.ndim - 1, -1), tables(x, *args)[::-1], strict=False):
            values = (values.take(sources, axis) * along(weights, axis)).sum(axis - 1)
        return values.astype(x.dtype)

    def backward(grad, x, *args):
        values, dtype = wide(grad), total(x.dtype)
        for axis, (sources, weights) in zip(range(-1, -x.ndim - 1, -1), tables(x, *args)[::-1], strict=False):
            terms = np.expand_dims(values, axis - 1) * along(weights, axis)
            values = np.zeros((*values.shape[:axis], x.shape[axis], *x.shape[x.ndim + axis + 1 :]), dtype)
            np.add.at(values, (..., sources, *[slice(None)] * (-1 - axis)), terms.astype(dtype))
            values = wide(values)
        return values.astype(x.dtype)

    return forward, backward


def by_factor(size, count, factor):
    return np.float32(1 / factor if factor else size / count)


def linear(ratio=by_factor, held=lambda places, dtype: places, least=0, centre=0.5):
    def table(size, count, factor, corners, dtype):
        places = np.arange(count, dtype=np.float32)
        if corners:
            places *= np.float32((size - 1) / max(count - 1, 1))
        else:
            places = np.maximum((places + centre) * ratio(size, count, factor) - centre, least)
        places = held(places, dtype)
        left = places.astype(int)
        beyond = places - wide(left)
        return np.minimum([left, left + 1], size - 1), np.stack([1 - beyond, beyond])

    return table


def resizing(table, mode="bilinear", ndim=4):
    def tables(x, size, factor, corners):
        axes = zip(x.shape[2:], each(size, x), each(factor, x), strict=True)
        return [table(own, count or int(own * one), one, corners, x.dtype) for own, count, one in axes]

    there, back = gathering(tables)
    return {
        "function": lambda x, size=None, scale_factor=None, align_corners=False: there(
            x, size, scale_factor, align_corners
        ),
        "grad": lambda grad, x, size=None, scale_factor=None, align_corners=False: back(
            grad, x, size, scale_factor, align_corners
        ),
        "fixed": {"mode": mode},
        "ndim": ndim,
    }


def nearest(shift=0):
    def table(size, count, factor, corners, dtype):
        sources = ((np.arange(count, dtype=np.float32) + shift) * by_factor(size, count, factor)).astype(int)
        return np.minimum(sources, size - 1)[None], np.ones((1, count), np.float32)

    return table


def half_weights(*axis):
    sources, weights = linear()(*axis)
    return sources, through(weights, axis[-1])


def eight_bit_weights(*axis):
    sources, weights = linear()(*axis)
    return sources, np.rint(weights * 256) / 256


interpolate = Entries("interpolate", {"dtypes": FLOATS})
interpolate.correct("bilinear", **resizing(linear()))
interpolate.correct("weights-in-the-dtype", **resizing(half_weights))
interpolate.correct("nearest", **resizing(nearest(), "nearest"))
interpolate.faulty("edges-and-not-centres", **resizing(linear(centre=0)))
interpolate.faulty("extrapolates", **resizing(linear(least=-1)))
interpolate.faulty("factor-is-ignored", **resizing(linear(lambda size, count, _: by_factor(size, count, 0))))
interpolate.faulty("half-coordinates", **resizing(linear(held=through)))
interpolate.faulty("texture-unit", **resizing(eight_bit_weights))
interpolate.faulty("nearest-takes-centres", **resizing(nearest(0.5), "nearest"))

NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def padding(modes=NUMPY_MODES, sides=lambda before, after: (before, after), cut=True, **changes):
    def tables(x, pad, mode):
        pad, found = pad if isinstance(pad, tuple) else (pad,) * (2 * x.ndim - 4), []
        for size, pair in zip(x.shape[::-1], map(sides, pad[::2], pad[1::2]), strict=False):
            start, lost = max(-pair[0], 0), min(pair[0], 0) + min(pair[1], 0)
            kept = np.arange(size + lost) + start * cut
            sources = np.pad(kept, np.maximum(pair, 0), modes[mode]) if any(pair) else kept
            found.insert(0, (sources[None], np.ones((1, len(sources)), np.float32)))
        return found

    there, back = gathering(tables, **changes)
    return {
        "function": lambda x, pad, mode: there(x, pad, mode),
        "grad": lambda grad, x, pad, mode: back(grad, x, pad, mode),
    }


pad = Entries("pad", {"dtypes": FLOATS, "args": {"mode": list(NUMPY_MODES)}})
pad.correct("gathered", **padding())
pad.faulty("reflection-repeats-the-end", **padding(NUMPY_MODES | {"reflect": "symmetric"}))
pad.faulty("sides-are-swapped", **padding(sides=lambda before, after: (after, before)))
pad.faulty("always-cuts-the-end", **padding(cut=False))
pad.faulty("backward-half-atomics", **padding(total=lambda dtype: dtype))
