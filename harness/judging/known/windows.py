"""What an op with a sliding window gives if it adds its terms up one by one in a half dtype."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from opconform.judging.criteria import Observation
from opconform.reference.model.call import Call
from opconform.reference.model.dtypes import Array
from opconform.reference.model.windows import pool_window, window_of


def windowed_in_half(seen: Observation) -> Iterator[Array]:
    """The results that the usual orders of the terms give."""
    call = seen.call
    if not (seen.half and seen.expected and seen.name == call.declaration.outputs[0] and seen.got.size):
        return
    if call.declaration.algebra == "convolution":
        for choices in itertools.product((False, True), repeat=3):
            yield _convolved(call, *choices)
    elif "count_include_pad" in call.args:
        yield _averaged(call)


def _convolved(call: Call, taps_outside: bool, backward: bool, bias_first: bool) -> Array:
    assert call.result
    x, weight, *bias = (one.values for one in call.inputs.values())
    transposed, groups = "output_padding" in call.args, call.args["groups"]
    x = x.reshape(len(x), groups, 1, -1, *x.shape[2:])
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    weight = weight.swapaxes(1, 2) if transposed else weight  # [groups, filters, channels, *kernel]
    size = call.result.shape[2:]
    across = (*weight.shape[:2], *[1] * len(size))
    total = np.zeros((len(x), *weight.shape[:2], *size), x.dtype)
    for one in bias * bias_first:
        total += one.reshape(across)
    taps, channels = window_of(call, transposed).taps[:: -1 if backward else 1], range(weight.shape[2])
    terms = [(c, t) for t in taps for c in channels] if taps_outside else itertools.product(channels, taps)
    for channel, (tap, elements, windows) in terms:
        read, written = (windows, elements) if transposed else (elements, windows)
        factors = np.moveaxis(weight[:, :, channel], (0, 1), (-2, -1))[tap]
        total[written] += x[:, :, :, channel][read] * factors.reshape(across)
    for one in bias * (not bias_first):
        total += one.reshape(across)
    return total.reshape(call.result.shape)


def _averaged(call: Call) -> Array:
    """The divisor is rounded too."""
    assert call.result
    x, window = call.x.values, pool_window(call)
    total = np.zeros(call.result.shape, x.dtype)
    for _, elements, windows in window.taps:
        total[windows] += x[elements]
    counts = []
    for slide in window.slides:
        starts = np.arange(slide.count) * slide.stride - slide.padding
        reach = slide.padding * call.args["count_include_pad"]
        counts.append(np.minimum(starts + slide.kernel, slide.size + reach) - np.maximum(starts, -reach))
    divisor = call.args["divisor_override"] or math.prod(np.ix_(*counts))
    return np.asarray(total / np.asarray(divisor, np.float32).astype(x.dtype))
