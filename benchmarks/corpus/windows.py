"""Convolution and the pools, as kernels that gather their windows, and what goes wrong in them."""

import math
from dataclasses import dataclass

import numpy as np

from corpus.parts import FLOATS, Entries, through, wide


def each(value, x):
    return tuple(value) if isinstance(value, tuple | list) else (value,) * (x.ndim - 2)


def place(window, tap, stride, padding, dilation):
    return window * stride + tap * dilation - padding


def within(at, size):
    return (at >= 0) & (at < size)


def gathered(size, counts, kernel, steps, place=place, inside=within):
    """For each tap and each window, its flat place in a plane, and whether that is to be read."""
    flat, read, rank = 0, True, len(size)
    for axis, (length, count, taps, *step) in enumerate(zip(size, counts, kernel, *steps, strict=True)):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = taps, count
        at = place(np.arange(count), np.arange(taps)[:, None], *step).reshape(shape)
        flat, read = flat * length + at, read & inside(at, length)
    shape = math.prod(kernel), math.prod(counts)
    return (flat % math.prod(size)).reshape(shape), read.reshape(shape)


def planes(x):
    return wide(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))


def in_memory_order(x):
    return planes(x.ravel("K").reshape(x.shape))


def scattered(terms, flat, read, size, dtype=np.float32):
    """`terms` is [batch, channels, taps, windows]. Each is added at its place, into a total of `dtype`."""
    total = np.zeros((*terms.shape[:2], *size), dtype)
    starts = np.arange(math.prod(terms.shape[:2]))[:, None] * math.prod(size)
    np.add.at(total.reshape(-1), (starts + flat[read]).ravel(), terms[:, :, read].astype(dtype).ravel())
    return total


def floor_count(size, taps, stride, padding, dilation, ceil_mode=False):
    count = (size + 2 * padding - dilation * (taps - 1) - 1 + (stride - 1) * ceil_mode) // stride + 1
    return min(count, (size + padding - 1) // stride + 1) if ceil_mode else count


def adjacent(values, groups):
    """[batch, groups, channels, ...]."""
    return values.reshape(len(values), groups, values.shape[1] // groups, *values.shape[2:])


def dealt(values, groups):
    return adjacent(values, values.shape[1] // groups).swapaxes(1, 2)


def by_steps(left, right, dtype):
    """The total is stored after every 32 products."""
    total = 0
    for start in range(0, left.shape[-1], 32):
        total = through(total + left[..., start : start + 32] @ right[..., start : start + 32, :], dtype)
    return total


@dataclass(frozen=True)
class Convolution:
    """A sound kernel for a convolution and for its transpose. A fault replaces one of its parts."""

    transposed: bool = False
    load: object = planes
    filters: object = wide
    place: object = place
    back_place: object = place
    inside: object = within
    grouped: object = adjacent
    multiply: object = lambda left, right, dtype: left @ right
    total: object = lambda dtype: np.float32
    biased: object = lambda sums, bias, dtype: sums + bias
    images: object = lambda batch: slice(None)  # those that count in the weight's gradient
    pixels: object = lambda count: slice(None)
    extra: object = lambda padding, extra: padding  # what is cut from the start of a transposed result

    def patches(self, image, counts, weight, steps, groups):
        flat, read = gathered(image.shape[2:], counts, weight.shape[2:], steps, self.place, self.inside)
        patches = self.grouped(np.where(read, self.load(image)[:, :, flat], 0), groups)
        return patches.reshape(len(image), groups, weight[0].size, flat.shape[1])

    def matrices(self, weight, groups):
        return self.filters(weight).reshape(groups, -1, weight[0].size)

    def responses(self, image, counts, weight, steps, groups):
        patches = self.patches(image, counts, weight, steps, groups)
        sums = self.multiply(self.matrices(weight, groups), patches, image.dtype)
        return sums.reshape(len(image), len(weight), *counts)

    def image(self, responses, size, weight, steps, groups):
        flat, read = gathered(size, responses.shape[2:], weight.shape[2:], steps, self.back_place)
        terms = self.matrices(weight, groups).mT @ self.grouped(self.load(responses), groups)
        terms = terms.reshape(len(responses), groups * weight.shape[1], *flat.shape)
        return wide(scattered(terms, flat, read, size, self.total(responses.dtype)))

    def forward(self, x, weight, bias, stride, padding, dilation, groups, output_padding=0):
        steps, extras = [each(one, x) for one in (stride, padding, dilation)], each(output_padding, x)
        axes = list(zip(x.shape[2:], weight.shape[2:], *steps, strict=True))
        if self.transposed:
            size = [
                (count - 1) * step - 2 * cut + gap * (taps - 1) + 1 + extra
                for (count, taps, step, cut, gap), extra in zip(axes, extras, strict=True)
            ]
            steps[1] = list(map(self.extra, steps[1], extras))
            sums = self.image(x, size, weight, steps, groups)
        else:
            sums = self.responses(x, [floor_count(*axis) for axis in axes], weight, steps, groups)
        if bias is not None:
            sums = self.biased(sums, wide(bias).reshape(-1, *[1] * (x.ndim - 2)), x.dtype)
        return sums.astype(x.dtype)

    def backward(self, grad, x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
        steps = [each(one, x) for one in (stride, padding, dilation)]
        of_x = (self.responses if self.transposed else self.image)(grad, x.shape[2:], weight, steps, groups)
        image, responses = (grad, x) if self.transposed else (x, grad)
        patches = self.patches(image, responses.shape[2:], weight, steps, groups)
        used = (self.images(len(x)), ..., self.pixels(patches.shape[-1]))
        of_weight = (adjacent(self.load(responses), groups)[used] @ patches[used].mT).sum(0)
        found = {"x": of_x, "weight": of_weight.reshape(weight.shape)}
        found |= {} if bias is None else {"bias": self.load(grad).sum((0, 2))}
        return {name: one.astype(x.dtype) for name, one in found.items()}


def convolving(**changes):
    kernel = Convolution(**changes)

    def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
        return kernel.forward(x, weight, bias, stride, padding, dilation, groups)

    return {"function": conv, "grad": kernel.backward}


def spreading(**changes):
    kernel = Convolution(transposed=True, **changes)

    def conv_transpose(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
        return kernel.forward(x, weight, bias, stride, padding, dilation, groups, output_padding)

    return {"function": conv_transpose, "grad": kernel.backward}


def by_fourier(x, weight):
    axes, size = tuple(range(2, x.ndim)), x.shape[2:]
    image, filters = (np.fft.rfftn(one, size, axes) for one in (x, weight))
    whole = np.fft.irfftn(np.einsum("bc...,fc...->bf...", image, filters.conj()), size, axes)
    return whole[..., *[slice(one - taps + 1) for one, taps in zip(size, weight.shape[2:], strict=True)]]


def has_taps(call):
    return max(call.inputs["weight"].shape[2:]) > 1


def first_channels(count):
    return lambda weight: (
        wide(weight)
        * (np.arange(weight.shape[1]) < count(weight.shape[1])).reshape(-1, *[1] * (weight.ndim - 2))
    )


def as_tensor_float(weight):
    return (wide(weight).view(np.uint32) & 0xFFFFE000).view(np.float32)


def wrapped_to_16_bits(*where):
    return place(*where).astype(np.uint16).astype(int) - (place(*where) < 0) * 2**16


def with_a_shortcut(applies, shortcut):
    """`shortcut` gets the sound result and the call, whose steps are tuples."""

    def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
        call = (x, weight, bias, *[each(one, x) for one in (stride, padding, dilation)], groups)
        result = Convolution().forward(*call)
        return shortcut(result, *call) if applies(*call) else result

    return conv


def padded_afterwards(result, x, weight, bias, stride, padding, *_):
    ones = [np.ones((1, 1, *one.shape[2:]), x.dtype) for one in (x, weight)]
    return np.where(
        Convolution().forward(*ones, None, stride, padding, 1, 1) != 0, result, np.zeros_like(result)
    )


def undilated(result, x, weight, bias, stride, padding, dilation, groups):
    return Convolution().forward(x, weight, bias, stride, padding, 1, groups)[*map(slice, result.shape)]


ANY_RANK, COARSE = {"dtypes": FLOATS}, {"dtypes": ["bfloat16"]}
conv = Entries("conv", ANY_RANK)
conv.correct("gathered", **convolving())
conv.correct("bias-added-later", **convolving(biased=lambda sums, bias, dtype: through(sums, dtype) + bias))
conv.correct(
    "fourier",
    by_fourier,
    dtypes=["float32"],
    supports=has_taps,
    dialect={"convolution_method": "transformed"},
)
conv.faulty("rows-wrap-around", **convolving(inside=lambda at, size: (at >= -1) & (at < size)))
conv.faulty(
    "dilated-padding",
    **convolving(place=lambda window, tap, stride, cut, gap: place(window, tap, stride, cut * gap, gap)),
)
conv.faulty(
    "1x1-path-pads-after-the-bias",
    with_a_shortcut(lambda x, weight, *rest: weight.shape[2:] == (1, 1) and rest[-1] == 1, padded_afterwards),
)
conv.faulty(
    "depthwise-path-checks-one-dilation",
    with_a_shortcut(lambda x, weight, *rest: weight.shape[1:] == (1, 3, 3) and rest[-2][0] == 1, undilated),
)
conv.faulty("groups-take-turns", **convolving(grouped=dealt))
conv.faulty(
    "tail-of-64-channels", **convolving(filters=first_channels(lambda count: count // 64 * 64 or count))
)
conv.faulty(
    "long-sum-lacks-a-channel",
    **convolving(filters=first_channels(lambda count: count - (count > 2048))),
    **COARSE,
)
conv.faulty(
    "long-backward-lacks-a-pixel", **convolving(pixels=lambda count: slice(count - (count > 4096))), **COARSE
)
conv.faulty("half-accumulator", **convolving(multiply=by_steps))
conv.faulty("tensor-float-weights", **convolving(filters=as_tensor_float))
conv.faulty("channels-last-is-ignored", **convolving(load=in_memory_order))
conv.faulty("16-bit-coordinates", **convolving(place=wrapped_to_16_bits))
conv.faulty("backward-of-1024-images", **convolving(images=lambda batch: slice(1024)))
conv.faulty("backward-half-atomics", **convolving(total=lambda dtype: dtype))
conv.faulty(
    "backward-without-dilation",
    **convolving(back_place=lambda window, tap, stride, cut, gap: place(window, tap, stride, cut, 1)),
)

conv_transpose = Entries("conv_transpose", ANY_RANK)
conv_transpose.correct("scattered", **spreading())
conv_transpose.faulty("half-atomics", **spreading(total=lambda dtype: dtype))
conv_transpose.faulty("output-padding-comes-first", **spreading(extra=lambda cut, extra: cut - extra))
conv_transpose.faulty(
    "bias-only-where-a-tap-lands", **spreading(biased=lambda sums, bias, dtype: sums + bias * (sums != 0))
)
conv_transpose.faulty("last-axis-is-flipped", **spreading(filters=lambda weight: wide(weight)[..., ::-1]))


def pool_windows(x, kernel, stride, padding, dilation, ceil_mode, count=floor_count, **changes):
    steps = [each(one, x) for one in (stride or kernel, padding, dilation)]
    counts = [count(*axis, ceil_mode) for axis in zip(x.shape[2:], each(kernel, x), *steps, strict=True)]
    return counts, *gathered(x.shape[2:], counts, each(kernel, x), steps, **changes)


def first_winner(wins):
    return wins & (wins.cumsum(2) == 1)


def maximum(
    padded=-np.inf,
    first=-np.inf,
    reduce=np.maximum,
    shares=first_winner,
    total=lambda dtype: np.float32,
    **changes,
):
    def peaks(x, *window):
        counts, flat, read = pool_windows(x, *window, **changes)
        values = np.where(read, planes(x)[:, :, flat], np.float32(padded))
        return reduce.reduce(values, 2, keepdims=True, initial=first), values, counts, flat, read

    def forward(x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
        peak, _, counts, *_ = peaks(x, kernel, stride, padding, dilation, ceil_mode)
        return peak.reshape(*x.shape[:2], *counts).astype(x.dtype)

    def backward(grad, x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
        peak, values, _, flat, read = peaks(x, kernel, stride, padding, dilation, ceil_mode)
        share = wide(shares(read & (values == peak)))
        terms = np.where(share > 0, share * planes(grad)[:, :, None], 0)
        return scattered(terms, flat, read, x.shape[2:], total(x.dtype)).astype(x.dtype)

    return {"function": forward, "grad": backward}


def ceil_count(size, taps, stride, padding, dilation, ceil_mode):
    return (size + 2 * padding - dilation * (taps - 1) - 1 + (stride - 1) * ceil_mode) // stride + 1


max_pool = Entries("max_pool", ANY_RANK)
max_pool.correct("first-of-ties", **maximum())
max_pool.correct(
    "ties-share", **maximum(shares=lambda wins: wins / np.maximum(wins.sum(2, keepdims=True), 1))
)
max_pool.faulty("padding-is-zero", **maximum(padded=0))
max_pool.faulty("padding-is-minus-65504", **maximum(padded=-65504))
max_pool.faulty("starts-at-the-lowest-float", **maximum(first=np.finfo(np.float32).min))
max_pool.faulty("nan-is-dropped", **maximum(reduce=np.fmax))
max_pool.faulty("window-past-the-end", **maximum(count=ceil_count))
max_pool.faulty("backward-every-tie", **maximum(shares=lambda wins: wins))
max_pool.faulty(
    "backward-8-bit-winners",
    **maximum(shares=lambda wins: first_winner(wins) & (np.arange(wins.shape[2]) < 256)[:, None]),
)
max_pool.faulty("backward-half-atomics", **maximum(total=lambda dtype: dtype))


def divided_last(values, divisors, dtype):
    return values.sum(2) / divisors


def averaging(boxes, mean=divided_last, back=None):
    """`boxes` gives the result's size, the places and which of them to read, and the divisors."""

    def forward(x, *args):
        counts, flat, read, divisors = boxes(x, *args)
        means = mean(np.where(read, planes(x)[:, :, flat], 0), wide(divisors), x.dtype)
        return means.reshape(*x.shape[:2], *counts).astype(x.dtype)

    def backward(grad, x, *args):
        _, flat, read, divisors = (back or boxes)(x, *args)
        terms = np.broadcast_to((planes(grad) / wide(divisors))[:, :, None], (*x.shape[:2], *flat.shape))
        return scattered(terms, flat, read, x.shape[2:]).astype(x.dtype)

    return forward, backward


def sliding(divisor=lambda inside, padded, whole, with_padding: padded if with_padding else inside):
    def boxes(x, kernel, stride, padding, ceil_mode, with_padding):
        counts, flat, read = pool_windows(x, kernel, stride, padding, 1, ceil_mode)
        size = [one + 2 * margin for one, margin in zip(x.shape[2:], each(padding, x), strict=True)]
        steps = [each(one, x) for one in (stride or kernel, 0, 1)]
        padded = gathered(size, counts, each(kernel, x), steps)[1].sum(0)
        return counts, flat, read, divisor(read.sum(0), padded, np.full_like(padded, len(read)), with_padding)

    return boxes


def sliding_means(boxes=None, **changes):
    there, back = averaging(boxes or sliding(), **changes)

    def forward(x, kernel, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
        return there(x, kernel, stride, padding, ceil_mode, count_include_pad)

    def backward(grad, x, kernel, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
        return back(grad, x, kernel, stride, padding, ceil_mode, count_include_pad)

    return {"function": forward, "grad": backward}


def stored_first(values, divisors, dtype):
    return through(values.sum(2), dtype) / divisors


def without_tap(tap):
    return lambda values, divisors, dtype: (
        (values[:, :, :tap].sum(2) + values[:, :, tap + 1 :].sum(2)) / divisors
    )


avg_pool = Entries("avg_pool", ANY_RANK)
avg_pool.correct("divided-last", **sliding_means())
avg_pool.correct(
    "terms-times-a-reciprocal",
    **sliding_means(mean=lambda values, count, dtype: (values * (1 / count)).sum(2)),
)
avg_pool.faulty(
    "overhang-counts",
    **sliding_means(sliding(lambda inside, padded, whole, counts: whole if counts else inside)),
)
avg_pool.faulty("sum-is-stored", **sliding_means(mean=stored_first))
avg_pool.faulty(
    "half-reciprocal",
    **sliding_means(mean=lambda values, count, dtype: values.sum(2) * through(1 / count, dtype)),
)
avg_pool.faulty("long-window-lacks-a-tap", **sliding_means(mean=without_tap(256)), **COARSE)
avg_pool.faulty("backward-counts-padding", **sliding_means(back=sliding(lambda inside, padded, *_: padded)))


def rounded_up(at, size, count):
    return -(-(at + 1) * size // count)


def adaptive(stop=rounded_up, longest=None):
    def boxes(x, output_size):
        counts, size = each(output_size, x), x.shape[2:]
        kernel = [
            min(-(-one // count) + 1, longest or one + 1) for one, count in zip(size, counts, strict=True)
        ]

        def place(box, tap, length, count):
            at = box * length // count + tap
            return np.where((at < stop(box, length, count)) | (tap == 0), at, -1)

        flat, read = gathered(size, counts, kernel, (size, counts), place)
        return counts, flat, read, read.sum(0)

    return boxes


def adaptive_means(boxes=None, **changes):
    there, back = averaging(boxes or adaptive(), **changes)
    return {
        "function": lambda x, output_size: there(x, output_size),
        "grad": lambda grad, x, output_size: back(grad, x, output_size),
    }


DISJOINT = adaptive(lambda at, size, count: (at + 1) * size // count)
adaptive_avg_pool = Entries("adaptive_avg_pool", ANY_RANK)
adaptive_avg_pool.correct("gathered", **adaptive_means())
adaptive_avg_pool.faulty("boxes-never-overlap", **adaptive_means(DISJOINT))
adaptive_avg_pool.faulty("boxes-of-1024", **adaptive_means(adaptive(longest=1024)))
adaptive_avg_pool.faulty("long-box-lacks-an-element", **adaptive_means(mean=without_tap(2048)), **COARSE)
adaptive_avg_pool.faulty("sum-is-stored", **adaptive_means(mean=stored_first))
adaptive_avg_pool.faulty("backward-boxes-never-overlap", **adaptive_means(back=DISJOINT))
