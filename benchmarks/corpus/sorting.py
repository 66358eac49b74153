"""sort, argsort, topk and searchsorted."""

import numpy as np

from corpus.parts import FLOATS, Entries, blocks, wide


def ordinal(x, merges_zeros=True, merges_nans=True):
    """The key of a radix sort: the bits of a float, as an integer in the same order."""
    values = wide(x) + np.float32(0) if merges_zeros else wide(x)
    bits = (np.where(np.isnan(values), np.float32("nan"), values) if merges_nans else values).view(np.int32)
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


def argsort_with(key=ordinal, flip=np.invert):
    return lambda x, descending: (flip(key(x)) if descending else key(x)).argsort(-1, stable=True)


def taken(x, order):
    return np.take_along_axis(x, order, -1)


def sort_with(key=ordinal):
    return lambda x, descending: taken(x, argsort_with(key)(x, descending))


def padded_with(padding):
    """A bitonic network takes a power of two, and the padding should sort to the end."""

    def sort(x, descending):
        whole = blocks(x, 1 << max(x.shape[1] - 1, 0).bit_length(), padding(x.dtype, descending))[:, 0]
        return sort_with()(whole, descending)[:, : x.shape[1]]

    return sort


def sort_gradient(back):
    return lambda grad, x, descending: taken(grad, back(argsort_with()(x, descending)))


sort = Entries("sort")
sort.correct("radix", sort_with(), grad=sort_gradient(np.argsort))
sort.correct("padded-with-nan", padded_with(lambda dtype, descending: -np.inf if descending else np.nan))
sort.faulty("padded-with-infinity", padded_with(lambda dtype, descending: -np.inf if descending else np.inf))
sort.faulty("nan-by-its-sign", sort_with(lambda x: ordinal(x, merges_nans=False)))
sort.faulty("gradient-gathers", sort_with(), grad=sort_gradient(lambda order: order))


def reversed_order(x, descending):
    return argsort_with()(x, False)[:, :: -1 if descending else 1].copy()


def merged_backward(x, descending, size=1024):
    """Each block is sorted stably, but a merge takes from the later block on a tie."""
    keys, places = ~ordinal(x) if descending else ordinal(x), np.broadcast_to(np.arange(x.shape[1]), x.shape)
    return np.lexsort((-(places // size), keys), -1)


argsort = Entries("argsort")
argsort.correct("radix", argsort_with())
argsort.correct("integers", argsort_with(np.asarray), dtypes=["int8", "uint8", "int64"])
argsort.faulty("reverses-ties", reversed_order)
argsort.faulty("orders-the-zeros", argsort_with(lambda x: ordinal(x, merges_zeros=False)))
argsort.faulty("negates-integers", argsort_with(np.asarray, np.negative), dtypes=["int32"])
argsort.faulty("unstable-merge", merged_backward)
argsort.faulty("uint16-indices", lambda x, descending: argsort_with()(x, descending) % 2**16)


def topk_with(choose):
    def topk(x, k):
        chosen = choose(x, k)
        return taken(x, chosen), chosen

    return topk


def greatest(x, k):
    return argsort_with()(x, True)[:, :k]


def struck_out(x, k):
    """It takes the maximum k times, and overwrites each with minus infinity."""
    left, chosen = wide(x), np.zeros((len(x), k), np.int64)
    for rank in range(k):
        chosen[:, rank] = left.argmax(-1)
        left[np.arange(len(x)), chosen[:, rank]] = -np.inf
    return chosen


def best_of_blocks(x, k, size=1024, most=None):
    starts = range(0, max(x.shape[1], 1), size)
    kept = np.concatenate(
        [start + greatest(x[:, start : start + size], min(k, most or k)) for start in starts], 1
    )
    return taken(kept, greatest(taken(x, kept), k)) if kept.shape[1] >= k else greatest(x, k)


def zero_padded(x, k):
    values = sort_with()(blocks(x, -(-max(x.shape[1], 1) // 16) * 16)[:, 0], True)[:, :k]
    return values, greatest(x, k)


topk = Entries("topk")
topk.correct("two-levels", topk_with(best_of_blocks))
topk.correct("last-of-a-tie", topk_with(lambda x, k: reversed_order(x, True)[:, :k]))
topk.faulty(
    "strikes-out-with-minus-infinity", topk_with(struck_out), supports=lambda call: call.args["k"] <= 64
)
topk.faulty("in-order-of-position", topk_with(lambda x, k: np.sort(greatest(x, k))))
topk.faulty("few-from-each-block", topk_with(lambda x, k: best_of_blocks(x, k, most=4)), fixed={"k": 8})
topk.faulty("pads-with-zeros", zero_padded)


def search_with(
    load=wide, steps=int.bit_length, before=lambda entry, y, right: ~(entry > y if right else entry >= y)
):
    def searchsorted(x, y, side):
        entries, low, high = load(x), np.zeros(y.shape, np.int64), np.full(y.shape, len(x))
        for _ in range(steps(len(x))):
            middle = (low + high) // 2
            goes_up = before(entries[middle.clip(max=len(x) - 1)], load(y), side == "right") & (low < high)
            low, high = np.where(goes_up, middle + 1, low), np.where(goes_up, high, middle)
        return low

    return searchsorted


searchsorted = Entries("searchsorted", {"dtypes": FLOATS})
searchsorted.correct("bisection", search_with())
searchsorted.faulty(
    "one-step-short", search_with(steps=lambda length: max(length - 1, min(length, 1)).bit_length())
)
searchsorted.faulty("always-left", search_with(before=lambda entry, y, right: ~(entry >= y)))
searchsorted.faulty(
    "nan-goes-first", search_with(before=lambda entry, y, right: entry <= y if right else entry < y)
)
searchsorted.faulty("through-float32", search_with(), dtypes=["int64"])
