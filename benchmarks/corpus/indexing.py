"""embedding, take_along_axis and scatter_add, and the ops that only move elements."""

import numpy as np

from corpus import parts
from corpus.parts import FLOATS, HALVES, MATRICES, ROWS, Entries, wide


def added(start, places, terms):
    np.add.at(start, places, terms.astype(start.dtype))
    return start


def assigned(start, places, terms):
    """A load, an addition and a store: of several updates to one place, the last wins."""
    start[places] += terms
    return start


def lookup(x, index, padding_idx):
    return x[index]


def table_gradient(add=added, dtype=lambda x: np.float32, padding=lambda row, rows: row % rows):
    def backward(grad, x, index, padding_idx):
        kept = index != (-1 if padding_idx is None else padding(padding_idx, len(x)))
        return add(np.zeros(x.shape, dtype(x)), index[kept], grad[kept]).astype(x.dtype)

    return backward


def zero_for_padding(x, index, padding_idx):
    return (
        x[index] if padding_idx is None else np.where((index == padding_idx % len(x))[..., None], 0, x[index])
    )


embedding = Entries("embedding", {"dtypes": FLOATS})
embedding.correct("float32-sums", lookup, grad=table_gradient())
embedding.faulty("lost-updates", lookup, grad=table_gradient(assigned))
embedding.faulty("half-atomics", lookup, grad=table_gradient(dtype=lambda x: x.dtype), dtypes=HALVES)
embedding.faulty("negative-padding-row", lookup, grad=table_gradient(padding=lambda row, rows: row))
embedding.faulty("zero-for-padding", zero_for_padding)
embedding.faulty("uint16-indices", lambda x, index: x[index.astype(np.uint16)])
embedding.faulty("packed-table", lambda x, index: parts.packed_rows(x).astype(x.dtype)[index])
embedding.faulty(
    "one-hot-product",
    lambda x, index: (wide(index[..., None] == np.arange(len(x))) @ wide(x)).astype(x.dtype),
    supports=lambda call: call.x.shape[0] <= 512,
)


def take(x, y):
    return np.take_along_axis(x, y, -1)


def take_gradient(add):
    def backward(grad, x, y):
        rows = np.arange(len(grad))[:, None] % max(len(x), 1)
        return add(np.zeros(x.shape, np.float32), (rows, y), wide(grad)).astype(x.dtype)

    return backward


take_along_axis = Entries("take_along_axis", ROWS)
take_along_axis.correct("float32-sums", take, grad=take_gradient(added))
take_along_axis.faulty("lost-updates", take, grad=take_gradient(assigned))
take_along_axis.faulty("clamps-negative-indices", lambda x, y: take(x, np.maximum(y, 0)))
take_along_axis.faulty("through-float32", lambda x, y: take(wide(x), y).astype(x.dtype), dtypes=["int32"])


def scatter_with(add=added, load=wide):
    def scatter_add(x, index, source):
        return add(load(x), (np.arange(len(x))[:, None], index), source).astype(x.dtype)

    return scatter_add


def updates_first(x, index, source):
    return (wide(x) + scatter_with()(np.zeros(x.shape, np.float32), index, source)).astype(x.dtype)


scatter_add = Entries("scatter_add", ROWS)
scatter_add.correct("in-order", scatter_with())
scatter_add.correct("updates-first", updates_first)
scatter_add.faulty("lost-updates", scatter_with(assigned))
scatter_add.faulty("half-atomics", scatter_with(load=np.copy), dtypes=HALVES)
scatter_add.faulty(
    "whole-blocks-only", lambda x, index, source: scatter_with()(x, *whole_blocks(index, source))
)


def whole_blocks(index, source, block=1024):
    length = index.shape[1] // block * block or None
    return index[:, :length], source[:, :length]


def copied(move):
    return lambda x, shape: move(x, shape).copy()


reshape = Entries("reshape", MATRICES)
reshape.correct("copy", copied(np.reshape))
reshape.faulty("in-memory-order", copied(lambda x, shape: x.ravel("K").reshape(shape)))
reshape.faulty("adds-to-zeros", lambda x, shape: np.asarray((0 + wide(x)).astype(x.dtype)).reshape(shape))
reshape.faulty("packed-rows", lambda x, shape: parts.packed_rows(x).astype(x.dtype).reshape(shape))


def permute(x, axes):
    return x.transpose(axes).copy()


def inverse(axes):
    return np.argsort(np.mod(axes, len(axes)))


def square_tiles(x, axes, size=32):
    """Of a ragged edge, the corner tile is never written."""
    result = permute(x, axes)
    if min(result.shape[-2:]) > size:
        result[..., result.shape[-2] // size * size :, result.shape[-1] // size * size :] = 0
    return result


permute_dims = Entries("permute_dims", {"dtypes": FLOATS, "ndim": 3})
permute_dims.correct("copy", permute, grad=lambda grad, x, axes: permute(grad, inverse(axes)))
permute_dims.faulty(
    "inverse-order", lambda x, axes: permute(x, inverse(axes)).reshape(permute(x, axes).shape)
)
permute_dims.faulty(
    "gradient-in-the-same-order", permute, grad=lambda grad, x, axes: permute(grad, axes).reshape(x.shape)
)
permute_dims.faulty("corner-tile", square_tiles)


def concat_with(second=lambda x, y: y, third=lambda x, y: x.shape[1] + y.shape[1]):
    def concat(x, y, z):
        result = np.concatenate([x, second(x, y), np.zeros_like(z)], 1)
        result[:, (start := third(x, y)) : start + z.shape[1]] = z
        return result

    return concat


concat = Entries("concat", ROWS)
concat.correct("copy", concat_with())
concat.faulty("offset-of-the-last-part-alone", concat_with(third=lambda x, y: y.shape[1]))
concat.faulty(
    "strides-of-the-first",
    concat_with(lambda x, y: parts.addressed(y, parts.steps(y)[0], parts.steps(x)[1]).astype(y.dtype)),
)
concat.faulty("aligned-offset", concat_with(third=lambda x, y: (x.shape[1] + y.shape[1]) // 4 * 4))


def slice_with(places=lambda length, *window: np.arange(length)[slice(*window)]):
    return lambda x, start, stop, step: x[:, places(x.shape[1], start, stop, step)]


def rounded_down(length, *window):
    start, stop, step = slice(*window).indices(length)
    return start + step * np.arange((stop - start) // step)


def wrapped(length, start, stop, step):
    return np.arange(length)[start and start % max(length, 1) : stop : step]


def slice_gradient(strided):
    def backward(grad, x, start, stop, step):
        places, found = np.arange(x.shape[1])[start:stop:step], np.zeros(x.shape, x.dtype)
        found[:, places if strided else places[:1].sum() + np.arange(len(places))] = grad
        return found

    return backward


slices = Entries("slice", ROWS)
slices.correct("copy", slice_with(), grad=slice_gradient(strided=True))
slices.faulty("length-rounded-down", slice_with(rounded_down))
slices.faulty("start-wraps-around", slice_with(wrapped))
slices.faulty("gradient-without-step", slice_with(), grad=slice_gradient(strided=False))


def stretch_gradient(total):
    def backward(grad, x):
        sizes = (1,) * (grad.ndim - x.ndim) + x.shape
        axes = [axis for axis, size in enumerate(sizes) if size == 1]
        copies = np.moveaxis(grad, axes, range(len(axes)))
        return (
            total(copies.reshape(np.prod(copies.shape[: len(axes)], dtype=int), x.size))
            .astype(x.dtype)
            .reshape(x.shape)
        )

    return backward


def half_total(copies):
    return np.concatenate([np.zeros((1, copies.shape[1]), copies.dtype), copies]).cumsum(0)[-1]


stretch = copied(np.broadcast_to)
broadcast_to = Entries("broadcast_to", MATRICES)
broadcast_to.correct("float32-sums", stretch, grad=stretch_gradient(lambda copies: wide(copies).sum(0)))
broadcast_to.faulty("tiles-the-memory", copied(np.resize))
broadcast_to.faulty(
    "gradient-of-one-copy", stretch, grad=stretch_gradient(lambda copies: wide(copies[:1]).sum(0))
)
broadcast_to.faulty("half-sums", stretch, grad=stretch_gradient(half_total), dtypes=HALVES)
