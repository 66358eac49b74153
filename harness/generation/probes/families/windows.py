"""Probes of convolution, pooling, resampling and padding. docs/tolerances-windows.md says what they try."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from opconform.case import Case
from opconform.generation.drafts import Draft
from opconform.generation.mistakes import mistakes
from opconform.generation.probes.families import Family
from opconform.generation.probes.families.layers_parts import with_every_input
from opconform.generation.probes.hard_values import HardValues
from opconform.generation.probes.images import SMALL, Channels, Images
from opconform.generation.probes.prober import Prober
from opconform.generation.probes.sampler import NOT_FLOATS, SCATTERED
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, HALVES
from opconform.reference.model.layouts import BLOCKS

# Along one axis: size, kernel, stride, padding, dilation.
_SLIDES = (
    (2, 1, 2, 0, 1),  # with ceil_mode, a second window would start past the end
    (5, 2, 2, 1, 1),  # or in the padding
    (6, 3, 2, 1, 1),  # the last overhangs the padding
    (7, 2, 2, 0, 1),  # an element is left over
    (8, 2, 3, 0, 1),  # windows skip elements
    (5, 3, 1, 1, 1),
    (9, 3, 1, 1, 2),
    (10, 3, 2, 0, 2),  # the stride and the dilation share a factor
    (11, 2, 2, 1, 3),
    (4, 4, 1, 0, 1),  # one window
    (1, 3, 1, 1, 1),  # it reaches past both ends
    (7, 4, 3, 2, 1),
    (6, 5, 2, 2, 1),
    (4, 2, 1, 3, 1),  # some windows of a convolution hold only padding
)
# The sizes of an axis before and after. Rounded coordinates meet whole numbers at 3 to 9 and at 14 to 6.
_RESIZES = ((5, 10), (8, 4), (5, 7), (7, 3), (1, 4), (6, 1), (4, 4), (3, 9), (14, 6), (2, 11), (9, 8))
_FACTORS = (2.0, 1.7, 0.6, (1.5, 0.5, 2.5), 3.0, 0.25, 1.0)
# The size of an axis, and its margins. The widest that the modes take are the size less 1, and the size.
_MARGINS = (
    (5, 1, 2),
    (4, 3, 3),
    (6, 0, 2),
    (3, 2, 0),
    (6, -1, 2),
    (3, 3, 1),
    (7, 2, -3),
    (1, 1, 1),
    (2, 0, 0),
)


def plain(prober: Prober) -> Iterator[Draft]:
    """Small and harmless calls in each dtype and rank, which every depth keeps."""
    images = Images(prober)
    floats = prober.each_dtype(FLOATS)
    for dtype, count in itertools.product(floats, images.counts) if prober.tailored else ():
        yield images.draft(SMALL[count], theme="uniform", dtype=dtype, grad=False, kernel=2)
        yield images.usual(SMALL[count], dtype=dtype, grad=True)
    for dtype in () if prober.tailored else floats:
        yield images.usual(dtype=dtype, grad=True)
    others = prober.each_dtype(NOT_FLOATS if prober.tailored else ("int8", "uint8", "int32", "int64", "bool"))
    for dtype in others:
        for theme in prober.some("integers", ("normal", "extremes", "large", "nearly_equal")):
            yield images.usual(theme=theme, dtype=dtype, padding=1, value=1)


def _flags(prober: Prober) -> dict[str, Any]:
    return {arg.name: prober.next(arg.name, (False, True)) for arg in prober.free_args("bool")}


def _axes(images: Images, table: tuple[tuple[int, ...], ...], first: tuple[int, ...]) -> list[Any]:
    """The columns of `first` and of other rows, one row for each axis. One number may stand for all axes."""
    count, prober = images.count(), images.prober
    if prober.next("alike", (True, False, False)):
        return [(first[0],) * count, *first[1:]]
    rows = [first, *[prober.next("other axis", table) for _ in range(count - 1)]]
    turn = prober.next("place", range(count))
    return list(zip(*rows[turn:], *rows[:turn], strict=True))


def borders(prober: Prober) -> Iterator[Draft]:
    """Each way in which windows meet the ends of an axis. The axes of one call differ in it."""
    images = Images(prober)
    if not images.has("kernel"):
        return
    for slide in _SLIDES * (12 if prober.thorough else 1):
        size, kernel, stride, padding, dilation = _axes(images, _SLIDES, slide)
        wishes = _flags(prober) | {
            "kernel": kernel,
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
        }
        wishes["output_padding"] = prober.next("output padding", (0, 1, 2, (1, 0, 2)))
        wishes["divisor_override"] = prober.next("divisor", (None, None, None, None, 3))
        channels = Channels(groups=prober.next("groups", (1, 1, 2)))
        yield images.draft(size, channels, theme=prober.sensitive(), **wishes)
    for count, (size, kernel, stride, padding, _) in itertools.product(images.counts, _SLIDES[:3]):
        for counted in prober.some("counted", (True, False)) if images.has("ceil_mode") else ():
            window = {"kernel": kernel, "stride": stride, "padding": padding, "count_include_pad": counted}
            yield images.draft((size,) * count, theme=prober.sensitive(), ceil_mode=True, **window)
    # Only its padding makes the image as large as the window. Each rank may check that by itself.
    for count in images.counts:
        yield images.draft((4, 1, 2)[-count:], dtype=prober.dtype(("float32",)), kernel=3, padding=1)


def _modes(prober: Prober, count: int = 99) -> list[dict[str, Any]]:
    """Each choice of the op, or for a library `count` of them. An op without any gets one that is empty."""
    named = [{arg.name: one} for arg in prober.free_args("choice") for one in (arg.default, *arg.examples)]
    return [named[at] for at in prober.some("mode", range(len(named)), count)] or [{}]


def resizing(prober: Prober) -> Iterator[Draft]:
    """Each mode on ratios that are whole and that are not, up and down, and from and to a single element."""
    images = Images(prober)
    if not (images.has("output_size") or images.has("scale_factor")):
        return
    modes = _modes(prober)
    for mode in modes:
        for pair in prober.some("resize", _RESIZES, 2 if modes[1:] else 11) * (1 + 2 * prober.thorough):
            size, resized = _axes(images, _RESIZES, pair)
            yield images.draft(size, size=resized, output_size=resized, **mode, **_flags(prober))
        for factor in (
            prober.some("factor", _FACTORS) * (1 + prober.thorough)
            if modes[1:] or images.has("scale_factor")
            else ()
        ):
            yield images.draft(scale_factor=factor, **mode, **_flags(prober))
        # Coordinates that are held in a half dtype, or in a fixed point, drift along a long axis.
        for before, after in prober.more([], [(331, 700), (2311, 997)]):
            dtype = prober.dtype(HALVES)
            yield images.draft((before,), dtype=dtype, size=(2, 2, after), output_size=(2, 2, after), **mode)
    singles = {"bilinear": (4, 1), "bicubic": (1, 4)}
    for name, flag in itertools.product(singles, prober.free_args("bool")):
        wishes: dict[str, Any] = {"mode": name, flag.name: True}
        yield images.draft((9, 14), scale_factor=(1.7, 0.3), **wishes)
        # A pass along one axis may mistake that for the innermost, once the other has a single element.
        yield images.draft((5, 6), size=singles[name], dtype=prober.dtype(("float32",)), **wishes)


def margins(prober: Prober) -> Iterator[Draft]:
    """Each mode with margins that differ, are as wide as they may be, are zero, and cut."""
    images = Images(prober)
    if not images.has("pad"):
        return
    for mode in _modes(prober):
        for margin in prober.some("margin", _MARGINS, 5) * (1 + 3 * prober.thorough):
            rows = [margin, *[prober.next("other axis", _MARGINS) for _ in range(images.count() - 1)]]
            pad = tuple([side for _, *sides in rows for side in sides])
            value = prober.next("value", (0, 1.5, -math.inf, 0.1))
            yield images.draft([size for size, *_ in rows[::-1]], pad=pad, value=value, **mode)
        for ndim in prober.some("rank", (1, 2, 3, 6)):
            yield images.draft((4, 5), ndim=ndim, pad=(2, 1, 1, 3, 0, 1)[: 2 * ndim], **mode)


def channels(prober: Prober) -> Iterator[Draft]:
    """The paths that libraries keep for common layers, with counts of channels past their tiles."""
    images = Images(prober)
    layers: list[tuple[Channels, int, int, int]] = [
        (Channels(1, 1, 19), 3, 1, 1),  # depthwise
        (Channels(33, 17), 1, 1, 0),  # a matrix product
        (Channels(16, 32, batch=16), 3, 1, 1),  # where Winograd's method pays
        (Channels(67, 35, batch=1), 3, 2, 1),
    ]
    more = [
        (Channels(1, 2, 5), 3, 2, 1),
        (Channels(1, 1, 32), 5, 1, 2),
        (Channels(8, 16), 1, 2, 0),
        (Channels(5, 3, 2), 1, 1, 1),
        (Channels(3, 16), 7, 2, 3),  # a network's first layer
        (Channels(3, 8), 4, 4, 0),  # patches
        (Channels(4, 4, 8), 3, 1, 1),
        (Channels(17, 9, 3, batch=3), 2, 1, 0),
        (Channels(1, 1, batch=1), 3, 1, 0),
    ]
    layers += more if images.has("groups") else []
    for edge in prober.more([], [2, 7, 8, 15, 16, 31, 32, 48, 64, 65, 128, 129, 257]):
        layers += [(Channels(edge, 16), 3, 1, 1), (Channels(1, 1, edge), 3, 1, 1)]
        layers += [(Channels(16, edge), 3, 1, 1), (Channels(edge, edge), 1, 1, 0)] * images.has("groups")
    for counts, kernel, stride, padding in layers:
        for layout in prober.each_layout(prober.some("layout", ("contiguous", "nhwc"))) or ["contiguous"]:
            count = 2 if layout == "nhwc" or counts.batch > 2 else min(images.count(), 2)
            size = (8,) * count if counts.each % 8 == 0 else SMALL[count]
            yield _laid_out(images.usual(size, counts, kernel=kernel, stride=stride, padding=padding), layout)


def special_paths(prober: Prober) -> Iterator[Draft]:
    """A kernel may keep a path for 1x1, 3x3 or depthwise layers, and take it although some step is unusual.

    So each such layer gets each mix of unusual steps, and each step that is unusual along one axis only.
    """
    images = Images(prober)
    if not (prober.thorough and images.has("kernel")):
        return
    unusual = {"stride": (1, 2), "padding": (0, 1), "dilation": (1, 2)}
    unusual = {name: pair for name, pair in unusual.items() if images.has(name)}
    mixes: list[dict[str, Any]] = [
        dict(zip(unusual, steps, strict=True)) for steps in itertools.product(*unusual.values())
    ]
    kinds = [Channels(8, 8), Channels(1, 1, 8), Channels(1, 2, 3), Channels(2, 3, 2)]
    for counts, kernel in itertools.product(kinds if images.has("groups") else kinds[:1], (1, 2, 3)):
        count = 2 if 2 in images.counts else images.count()
        lopsided: list[dict[str, Any]] = [
            mixes[0] | {name: tuple([pair[axis == end] for axis in range(count)])}
            for (name, pair), end in itertools.product(unusual.items(), (0, count - 1))
        ]
        for steps in [*mixes, *lopsided]:
            draft = images.draft(
                (5, 6, 7)[-count:], counts, grad=True, kernel=kernel, **steps, **_flags(prober)
            )
            yield with_every_input(draft)


def _laid_out(draft: Draft, layout: str, *names: str, **more: Any) -> Draft:
    """By default the first input and the upstream get the layout."""
    if layout not in draft.scope.layouts:
        return draft
    for name in names or (draft.lead, "grad"):
        if name != "grad":
            draft = draft.changed(name, layout=layout, **more)
        elif draft.upstream:
            draft = draft.with_upstream(layout=layout, **more)
    return draft


def layouts(prober: Prober) -> Iterator[Draft]:
    images = Images(prober)
    for layout in prober.each_layout((*SCATTERED, "broadcast", "nhwc", "sliced", "custom", *BLOCKS)):
        for _ in range(4 if prober.thorough else 1) if layout in prober.scope.layouts else ():
            four = layout in ("nhwc", *BLOCKS)
            counts = Channels(prober.next("channels", (19, 8, 3)), 5) if four else Channels()
            draft, axis = images.usual(SMALL[2] if four else None, counts), prober.next("slice", (1, -1, -2))
            names = [*draft.recipes, "grad"]
            yield _laid_out(draft, layout, *names, sliced_axis=axis)
            for name in prober.more([], names):
                yield _laid_out(draft, layout, name, sliced_axis=axis)
    for _ in prober.each_layout(["far"]):
        yield _laid_out(images.usual((8,), Channels(2, 2)), "far")
    # With one channel or one pixel, a tensor has both memory formats at once.
    for size, each in prober.some("unit", (((5, 6), 1), ((1, 1), 4), ((1, 7), 3)), 2):
        draft = images.usual(size, Channels(each, batch=prober.next("batch", (1, 2))), padding=1)
        yield _laid_out(draft, "nhwc")
        if prober.tailored:
            yield draft.changed(unit_stride=7)


def _filled(draft: Draft, fill: str | int) -> Draft:
    for name in draft.recipes:
        draft = draft.changed(name, fill=fill)
    return draft.with_upstream(fill=fill) if draft.upstream else draft


def long_sums(prober: Prober) -> Iterator[Draft]:
    """Terms of one sign, so many that a half accumulator stalls: in each sum, forward and backward."""
    images, one = Images(prober), Channels(1, 1, batch=1)
    for dtype, length in itertools.product(
        prober.each_dtype(HALVES) or prober.dtypes[:1], prober.more([300], [3000])
    ):
        long, side = (1, 1, length), math.isqrt(length) + 1
        draft = partial(images.draft, dtype=dtype, grad=True)
        drafts = []
        if images.has("groups"):
            drafts.append(draft((2,), Channels(length, 2, batch=1), kernel=1))
            drafts.append(draft((3, 3), Channels(2, length // 3, batch=1), kernel=3, padding=1))
            drafts.append(draft((3,), Channels(2, 2, batch=length), kernel=2))
            drafts.append(draft((side, side), Channels(1, 1, 2), kernel=2))
        if images.has("kernel"):
            drafts.append(draft((length + 1,), one, kernel=long))
            drafts.append(
                draft((side + 8,) * 2, Channels(2, 1, batch=1), kernel=min(side, 18), stride=1, padding=8)
            )
        for mode in _modes(prober, 2) if not images.has("kernel") else ():
            drafts.append(draft((2,), size=long, output_size=long, pad=(length, 1), **mode))
            if not images.has("pad"):
                drafts.append(draft((side, side), size=1, output_size=1, antialias=True, **mode))
        for found in drafts:
            found = _laid_out(
                _filled(found, 1 if length > 2048 else "uniform"), prober.layout(("contiguous", "nhwc"))
            )
            yield replace(found, budget=4)


def signed_sums(prober: Prober) -> Iterator[Draft]:
    """Long sums of 1 and -1. They stay so small that one lost term shows, even in bfloat16."""
    images = Images(prober)
    if not (images.has("kernel") or images.has("output_size")):
        return
    for length in prober.more([300], [4200]):
        plane, dtype = (math.isqrt(length) + 1,) * 2, prober.dtype(HALVES)
        draft = partial(images.draft, dtype=dtype, grad=True, output_size=1)
        if images.has("groups"):  # the result adds up channels, and the gradients filters and pixels
            layers = (
                ((1, 2), Channels(length, 2)),
                ((1, 2), Channels(2, length)),
                (plane, Channels(batch=1)),
            )
            yield from (_filled(draft(*layer, kernel=1), "signs") for layer in layers)
        else:
            yield _filled(draft(plane, kernel=plane[0]), "signs")


def special_places(prober: Prober) -> Iterator[Draft]:
    """Each channel has one NaN or infinity, each at another place of a window."""
    images = Images(prober)
    for count, value in itertools.product(images.counts, (math.nan, math.inf, -math.inf)):
        if value == value and not (prober.thorough or count == 2):
            continue
        layouts = prober.each_layout(("contiguous", "nhwc")[: 1 + (count == 2 and value != value)])
        for layout, kernel in itertools.product(
            layouts or ["contiguous"], prober.more([3 - (count > 2)], [2, 4])
        ):
            size, planes = (kernel + 1,) * count, max((kernel + 1) ** count, 17)
            window = {
                "kernel": kernel,
                "stride": prober.next("stride", (1, 1, 2)),
                "padding": prober.next("padding", (0, 1)),
            }
            draft = images.usual(size, Channels(1, 1, min(planes, 64), batch=1), **window)
            pixels = math.prod(draft.shape(draft.lead)[2:])
            planted = tuple([(plane * pixels + plane % pixels, value) for plane in range(min(planes, 64))])
            yield _laid_out(draft.changed(planted=planted), layout)
    # A maximum that starts at the lowest finite number is wrong only for a window of nothing but -inf.
    for dtype in prober.some("dtype", prober.each_dtype(FLOATS), 2) if images.has("ceil_mode") else ():
        draft = images.draft(dtype=dtype, grad=False, kernel=2)
        yield draft.changed(row=(-math.inf,))
    for value in prober.more([math.inf], [math.nan]) if prober.has_gradient else ():
        yield images.usual(grad=True).with_upstream(planted=((7, value),))


def values(prober: Prober) -> Iterator[Draft]:
    images, known = Images(prober), prober.values
    inputs = len([one for one in prober.op.inputs if not one.optional])
    for theme in prober.more(known.hard, known.also):
        for dtype in prober.some("dtype", prober.main_dtypes()):
            for subject in prober.some("subject", range(inputs)):
                for mode in _modes(prober, 1) if theme in known.hard else [{}]:
                    yield images.usual(theme=theme, dtype=dtype, subject=subject, padding=1, **mode)
    # Sums that leave float16's range, though their means do not.
    for dtype in prober.each_dtype(["float16"]) if inputs == 1 else ():
        yield images.usual((12, 12), theme="towering", dtype=dtype, kernel=11, output_size=1)


def sizes(prober: Prober) -> Iterator[Draft]:
    """Tails of tiles along each axis, limits on a grid, and offsets past 16 bits."""
    images, few = Images(prober), Channels(2, 2, batch=1)
    usual = [((1035,), few), ((67, 35), few), ((9, 17, 18), few), ((3, 4), Channels(1, 1, batch=1027))]
    more: list[tuple[Shape, Channels]] = [
        ((length,), few) for length in (15, 16, 17, 31, 33, 64, 65, 127, 129, 256, 257, 513, 4099, 66003)
    ]
    more += [(size, few) for size in ((16, 16), (32, 64), (129, 5), (1027, 3), (257, 259), (130, 3, 4))]
    more += [
        ((2,), Channels(1, 1, batch=65539)),
        ((2,), Channels(1, 1, 65539, 1)),
        ((28, 28), Channels(16, 16)),
    ]
    for size, counts in prober.more(usual, more):
        yield images.usual(size, counts, theme=prober.sensitive())
    yield images.usual(None, Channels(batch=0), grad=True)
    for grad in prober.more([False], [True]):
        yield replace(images.usual(grad=grad), repeat=True)


def _with_argument(name: str, value: Any, case: Case) -> Case:
    return replace(case, args={**case.args, name: value})


def invalid(prober: Prober) -> Iterator[Draft]:
    if not prober.scope.errors:
        return
    valid = Images(prober).draft(SMALL[2], dtype=prober.dtype(("float32",)), grad=False, kernel=3)
    wrong = {"stride": 0, "dilation": 7, "kernel": 7, "groups": 2, "output_size": -1, "size": -1}
    for arg in prober.free_args():
        if arg.name in wrong:
            yield replace(valid, mistake=partial(_with_argument, arg.name, wrong[arg.name]))
    yield from (replace(valid, mistake=mistake) for mistake in mistakes(valid)[6:] if prober.thorough)


_SERIES = (
    plain,
    borders,
    resizing,
    margins,
    channels,
    special_paths,
    layouts,
    long_sums,
    signed_sums,
    special_places,
    values,
    sizes,
    invalid,
)
_PRODUCTS = HardValues(
    ("normal", "normal", ("exact", "signs")),
    "spike",
    (
        ("uniform", "uniform"),
        ("loud", "strong"),
        ("subnormal", "loud"),
        ("one_inf", "many_zeros"),
        ("absorbed", "signs"),
        "huge",
    ),
    (
        ("tiny", "tiny"),
        "wide",
        "spike",
        "many_zeros",
        "far_above",
        ("one_nan", "many_zeros"),
        "specials",
        "masked",
    ),
)
# Where all values are negative, padding that counts as zero wins a window.
_WINDOWS = HardValues(
    ("normal", "negative"),
    "peak",
    ("negative", "constant", "signs", "masked", "huge", "subnormal", "nearly_equal", "many_nans"),
    ("many_zeros", "far_below", "extremes", "wide", "absorbed", "specials", "no_numbers", "tiny", "slope"),
)

FAMILIES = {
    "convolution": Family(_SERIES, _PRODUCTS),
    "pooling": Family(_SERIES, _WINDOWS),
    "resampling": Family(_SERIES, replace(_WINDOWS, hard=("far_above", "huge", "subnormal", "specials"))),
}
