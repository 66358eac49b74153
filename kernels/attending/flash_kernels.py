"""Flash attention: no program ever holds more than a tile of the scores.

A tensor comes as (address, strides), with the axes [batch, heads, rows, columns]. The forward pass saves each
row's largest score and the reciprocal of its total. One logarithm of both would lose the total beside -1e9.
Without an additive mask the scores are in units of log(2), so that a weight costs one `exp2`.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from opconform.kernels.numerics import convert

LOG2E = tl.constexpr(math.log2(math.e))


class Sizes(NamedTuple):
    heads: tl.tensor  # of k and v
    group: tl.tensor
    queries: tl.tensor
    keys: tl.tensor
    width: tl.tensor
    value_width: tl.tensor
    ahead: tl.tensor  # how many keys past its own place a query sees


@triton.jit
def _at(tensor: tl.tuple, head: tl.tuple, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    strides = tensor[1]
    return (
        tensor[0] + (head[0] * strides[0] + head[1] * strides[1]) + (row * strides[2] + column * strides[3])
    )


@triton.jit
def _load(tensor: tl.tuple, head: tl.tuple, row: tl.tensor, ends: tl.tuple, WIDTH: tl.constexpr) -> tl.tensor:
    column = tl.arange(0, WIDTH).to(row.dtype)[None, :]
    return tl.load(
        _at(tensor, head, row[:, None], column), (row[:, None] < ends[0]) & (column < ends[1]), other=0
    )


@triton.jit
def _store(tensor: tl.tuple, head: tl.tuple, row: tl.tensor, ends: tl.tuple, tile: tl.tensor) -> None:
    column = tl.arange(0, tile.shape[1]).to(row.dtype)[None, :]
    inside = (row[:, None] < ends[0]) & (column < ends[1])
    tl.store(_at(tensor, head, row[:, None], column), convert(tile, tensor[0].dtype.element_ty), inside)


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, WIDE: tl.constexpr) -> tl.tensor:
    return tl.dot(convert(left, right.dtype), right, total, input_precision="ieee", out_dtype=WIDE)


@triton.jit
def _is_additive(mask: tl.tuple) -> tl.constexpr:
    return tl.constexpr(len(mask) > 0 and mask[0].dtype.element_ty.is_floating())


@triton.jit
def _scores(
    products: tl.tensor,
    places: tl.tuple,
    mask: tl.tuple,
    sizes: tl.tuple,
    scale: tl.tensor,
    EDGE: tl.constexpr,
) -> tl.tensor:
    """`places` holds the head, and each product's query and key. `EDGE` hides those past the last seen."""
    head, query, key = places
    scores = products * tl.full((), scale if _is_additive(mask) else scale * LOG2E, products.dtype)
    if len(mask) > 0:
        given = tl.load(_at(mask, head, query, key), (query < sizes.queries) & (key < sizes.keys), other=0)
        scores = scores + given.to(scores.dtype) if _is_additive(mask) else tl.where(given, scores, -math.inf)
    if EDGE:
        scores = tl.where((key < sizes.keys) & (key - query <= sizes.ahead), scores, -math.inf)
    return scores


@triton.jit
def _exp(gaps: tl.tensor, mask: tl.tuple) -> tl.tensor:
    return tl.exp(gaps) if _is_additive(mask) else tl.exp2(gaps)


@triton.jit
def _claim_queries(sizes: tl.tuple, ROWS: tl.constexpr, KEYS: tl.constexpr, INDEX: tl.constexpr) -> tl.tuple:
    """This program's head of q, its head of k, its queries, and where their whole tiles and their keys end.

    The last queries come first, since under a causal mask they take the longest.
    """
    program, blocks = tl.program_id(0).to(INDEX), (tl.cast(sizes.queries, INDEX) + (ROWS - 1)) // ROWS
    first, number = (blocks - 1 - program % blocks) * ROWS, program // blocks
    batch, head = number // (sizes.heads * sizes.group), number % (sizes.heads * sizes.group)
    whole = tl.minimum(first + sizes.ahead + 1, sizes.keys) // KEYS * KEYS
    ends = (0, whole, tl.minimum(first + sizes.ahead + ROWS, sizes.keys))
    return (batch, head), (batch, head // sizes.group), first + tl.arange(0, ROWS), ends


@triton.jit
def _statistics(rows: tl.tensor, head: tl.tuple, query: tl.tensor, sizes: tl.tuple) -> tl.tensor:
    """Addresses in a contiguous tensor of [batch, heads, queries]."""
    return rows + (head[0] * (sizes.heads * sizes.group) + head[1]) * sizes.queries + query


@triton.jit
def attention_kernel(
    q: tl.tuple,
    k: tl.tuple,
    v: tl.tuple,
    mask: tl.tuple,
    result: tl.tuple,
    peaks: tl.tensor,
    shares: tl.tensor,
    sizes: tl.tuple,
    scale: tl.float64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    WIDE: tl.constexpr = peaks.dtype.element_ty
    head, shared, query, ends = _claim_queries(sizes, ROWS, COLUMNS, INDEX)
    queries = _load(q, head, query, (sizes.queries, sizes.width), WIDTH)
    peak, total = tl.full((ROWS,), -math.inf, WIDE), tl.full((ROWS,), 0, WIDE)
    sums = tl.full((ROWS, WIDTH), 0, WIDE)
    for EDGE in tl.static_range(2):
        for start in range(ends[EDGE], ends[EDGE + 1], COLUMNS):
            key = start + tl.arange(0, COLUMNS).to(INDEX)
            keys = _load(k, shared, key, (sizes.keys, sizes.width), WIDTH)
            products = _dot(queries, tl.trans(keys), None, WIDE)
            scores = _scores(products, (head, query[:, None], key[None, :]), mask, sizes, scale, EDGE)
            higher = tl.maximum(peak, tl.max(scores, 1))
            shift = tl.where(higher == -math.inf, 0, higher)  # until a row has seen a key
            weights, rescaling = _exp(scores - shift[:, None], mask), _exp(peak - shift, mask)
            total = total * rescaling + tl.sum(weights, 1)
            values = _load(v, shared, key, (sizes.keys, sizes.value_width), WIDTH)
            sums, peak = _dot(weights, values, sums * rescaling[:, None], WIDE), higher
    share = 1 / tl.where(total == 0, 1, total)
    _store(result, head, query, (sizes.queries, sizes.value_width), sums * share[:, None])
    inside = query < sizes.queries
    tl.store(_statistics(peaks, head, query, sizes), tl.where(peak == -math.inf, 0, peak), inside)
    tl.store(_statistics(shares, head, query, sizes), share, inside)


@triton.jit
def attention_queries_kernel(
    q: tl.tuple,
    k: tl.tuple,
    v: tl.tuple,
    mask: tl.tuple,
    result: tl.tuple,
    upstream: tl.tuple,
    of_q: tl.tuple,
    peaks: tl.tensor,
    shares: tl.tensor,
    means: tl.tensor,
    sizes: tl.tuple,
    scale: tl.float64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The gradient of q. It leaves in `means` each row's weighted mean of the gradient of its weights."""
    WIDE: tl.constexpr = peaks.dtype.element_ty
    head, shared, query, ends = _claim_queries(sizes, ROWS, COLUMNS, INDEX)
    inside, of_result = query < sizes.queries, (sizes.queries, sizes.value_width)
    above = _load(upstream, head, query, of_result, WIDTH)
    mean = tl.sum(above.to(WIDE) * _load(result, head, query, of_result, WIDTH).to(WIDE), 1)
    tl.store(_statistics(means, head, query, sizes), mean, inside)
    peak = tl.load(_statistics(peaks, head, query, sizes), inside, other=0)
    share = tl.load(_statistics(shares, head, query, sizes), inside, other=0)
    queries = _load(q, head, query, (sizes.queries, sizes.width), WIDTH)
    sums = tl.full((ROWS, WIDTH), 0, WIDE)
    for EDGE in tl.static_range(2):
        for start in range(ends[EDGE], ends[EDGE + 1], COLUMNS):
            key = start + tl.arange(0, COLUMNS).to(INDEX)
            keys = _load(k, shared, key, (sizes.keys, sizes.width), WIDTH)
            values = _load(v, shared, key, (sizes.keys, sizes.value_width), WIDTH)
            products = _dot(queries, tl.trans(keys), None, WIDE)
            scores = _scores(products, (head, query[:, None], key[None, :]), mask, sizes, scale, EDGE)
            weights = _exp(scores - peak[:, None], mask) * share[:, None]
            sums = _dot(
                weights * (_dot(above, tl.trans(values), None, WIDE) - mean[:, None]), keys, sums, WIDE
            )
    _store(of_q, head, query, (sizes.queries, sizes.width), sums * tl.full((), scale, WIDE))


@triton.jit
def attention_keys_kernel(
    q: tl.tuple,
    k: tl.tuple,
    v: tl.tuple,
    mask: tl.tuple,
    upstream: tl.tuple,
    of_k: tl.tuple,
    of_v: tl.tuple,
    peaks: tl.tensor,
    shares: tl.tensor,
    means: tl.tensor,
    sizes: tl.tuple,
    scale: tl.float64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The gradients of k and v. A program has some keys as its rows, and walks their group's queries."""
    WIDE: tl.constexpr = peaks.dtype.element_ty
    program, blocks = tl.program_id(0).to(INDEX), (tl.cast(sizes.keys, INDEX) + (ROWS - 1)) // ROWS
    first, shared = (
        program % blocks * ROWS,
        (program // blocks // sizes.heads, program // blocks % sizes.heads),
    )
    key = first + tl.arange(0, ROWS)
    keys = _load(k, shared, key, (sizes.keys, sizes.width), WIDTH)
    values = _load(v, shared, key, (sizes.keys, sizes.value_width), WIDTH)
    key_sums, value_sums = tl.full((ROWS, WIDTH), 0, WIDE), tl.full((ROWS, WIDTH), 0, WIDE)
    for member in range(sizes.group):
        head = (shared[0], shared[1] * sizes.group + member)
        for start in range(tl.maximum(first - sizes.ahead, 0) // COLUMNS * COLUMNS, sizes.queries, COLUMNS):
            query = start + tl.arange(0, COLUMNS).to(INDEX)
            inside = query < sizes.queries
            queries = _load(q, head, query, (sizes.queries, sizes.width), WIDTH)
            above = _load(upstream, head, query, (sizes.queries, sizes.value_width), WIDTH)
            products = _dot(keys, tl.trans(queries), None, WIDE)
            scores = _scores(products, (head, query[None, :], key[:, None]), mask, sizes, scale, True)
            peak = tl.load(_statistics(peaks, head, query, sizes), inside, other=0)
            share = tl.load(_statistics(shares, head, query, sizes), inside, other=0)
            mean = tl.load(_statistics(means, head, query, sizes), inside, other=0)
            weights = _exp(scores - peak[None, :], mask) * share[None, :]
            value_sums = _dot(weights, above, value_sums, WIDE)
            slopes = weights * (_dot(values, tl.trans(above), None, WIDE) - mean[None, :])
            key_sums = _dot(slopes, queries, key_sums, WIDE)
    _store(of_k, shared, key, (sizes.keys, sizes.width), key_sums * tl.full((), scale, WIDE))
    _store(of_v, shared, key, (sizes.keys, sizes.value_width), value_sums)
