"""Probes of the losses. A mean hides one wrong row among many, so most have few rows, or one that matters."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from opconform.generation.drafts import Draft
from opconform.generation.probes import arguments, memory, sizes, values
from opconform.generation.probes.families import Family
from opconform.generation.probes.families.layers_parts import (
    asking,
    each_tensor_scattered,
    packed,
    sampled,
    shaped,
    sometimes_grad,
    with_every_input,
)
from opconform.generation.probes.hard_values import SPECIAL, HardValues, Theme
from opconform.generation.probes.prober import Prober
from opconform.reference.model.dtypes import FLOATS, HALVES
from opconform.reference.model.signature import Input

_INF, _NAN = math.inf, math.nan
# Logits, and the class that is asked for: far below the other, far above it, masked, and beside a mask.
_LOGITS: tuple[tuple[tuple[float, ...], int], ...] = (
    *(((0, -100), 1), ((-1000, 0), 0), ((1000, 996), 1), ((-1000, -1004), 0), ((-_INF, 1, 2), 2)),
    *(((1, -_INF), 1), ((0, -20), 1), ((30, 0), 0), ((1, _NAN), 0), ((_INF, 0), 1), ((-60000, -60000), 0)),
)
# For the losses that compare element by element: where a sigmoid or an exponential saturates or overflows.
_SATURATING = (0, 1, -1, 6, -6, 12, -12, 20, -20, 90, -90, 110, -110, 1000, -1000, 0.001)


def _labels(prober: Prober) -> Input:
    return prober.op.inputs[:2][-1]


def _loss(
    prober: Prober, theme: Theme, dtype: str, rows: int, classes: int, grad: bool | None = None, **args: Any
) -> Draft:
    geometry, given = shaped(prober, (rows, classes), 1)
    grad = sometimes_grad(prober, dtype) if grad is None else grad and prober.has_gradient
    draft = prober.draft(theme, dtype, geometry, given, grad=grad, args=asking(prober, **args))
    if draft.args.get("log_target"):
        draft = draft.changed(_labels(prober).name, fill="normal", offset=-3)
    return packed(prober, draft)


def _unweighted(draft: Draft) -> Draft:
    optional = [
        one.name for one in draft.signature.inputs if one.optional and one.name not in draft.scope.needs
    ]
    return replace(draft, recipes={name: one for name, one in draft.recipes.items() if name not in optional})


def _labelled(prober: Prober, draft: Draft, labels: Sequence[float]) -> Draft:
    return draft.changed(_labels(prober).name, written=tuple(labels))


def _ignored(prober: Prober, draft: Draft) -> int:
    name = _labels(prober).ignored
    default = next((arg.default for arg in prober.op.args if arg.name == name), 0)
    return int(
        prober.scope.fixed.get(
            name, default if name in prober.scope.defaults else draft.args.get(name, default)
        )
    )


_PLAIN: dict[str, Any] = {"label_smoothing": 0.0, "ignore_index": -100, "log_target": False}


def options(prober: Prober) -> Iterator[Draft]:
    """The reductions, weights, smoothing and ignored targets meet in the divisor, so each meets each."""
    reductions = [one for arg in prober.free_args("choice") for one in prober.examples(arg)] or [None]
    for reduction, weighted, other in itertools.product(reductions, (True, False), (False, True)):
        for dtype in (
            prober.some("dtype", prober.main_dtypes()) if other and weighted else [prober.dtype(("float32",))]
        ):
            ignored = prober.next("ignored", (-100, 1, -1))
            args = {"label_smoothing": 0.2 * other, "log_target": other, "ignore_index": ignored}
            args["label_smoothing"] = prober.next("smoothing", (0.1, 0.5)) * other
            draft = _loss(prober, "strong", dtype, 6, 5, True, reduction=reduction, **args)
            if _labels(prober).below:
                draft = _labelled(prober, draft, (4, _ignored(prober, draft), 0, 2, 4, 3))
            yield with_every_input(draft) if weighted else _unweighted(draft)


def extremes(prober: Prober) -> Iterator[Draft]:
    """A probability that under- or overflows: the loss is then large or tiny, but not clamped or infinite."""
    single = prober.dtype(("float32",))
    if not _labels(prober).below:
        labels = (0, 1, 0.25) if isinstance(_labels(prober).values, tuple) else (0, 1, 1e-6, 1e-12)
        for dtype, label in itertools.product(prober.main_dtypes(), labels):
            if prober.thorough or dtype == single or label == labels[0]:
                draft = _loss(prober, "normal", dtype, 1, len(_SATURATING), True, reduction="none", **_PLAIN)
                yield _labelled(prober, _unweighted(draft), [label]).changed(written=_SATURATING)
        for logit, label in itertools.product(prober.more([], (*_SATURATING[3:15], _NAN)), labels[:2]):
            draft = _loss(prober, "normal", single, 1, 1, **_PLAIN)
            yield _labelled(prober, _unweighted(draft), [label]).changed(written=(logit,))
        return
    for (logits, target), dtype in itertools.product(_LOGITS, prober.more([single], prober.main_dtypes())):
        # In a long row too, since a library may have vector code only for those.
        for repeats in (1, 32) if prober.thorough or logits is _LOGITS[0][0] else (1,):
            draft = _loss(prober, "normal", dtype, 1, len(logits) * repeats, **_PLAIN)
            yield _labelled(prober, _unweighted(draft), [target]).changed(written=logits)
    for dtype in prober.each_dtype(["float16", "float64"]) if not prober.thorough else ():
        draft = _loss(prober, "normal", dtype, 1, 2, **_PLAIN)
        yield _labelled(prober, _unweighted(draft), [1]).changed(written=(0, -1000))


def ignored(prober: Prober) -> Iterator[Draft]:
    """All targets ignored, all but one, and NaN in the logits of an ignored row."""
    if not _labels(prober).ignored:
        return
    for reduction, counted in prober.some(
        "ignored", list(itertools.product(("mean", "none", "sum"), (0, 1))), 6
    ):
        draft = _loss(prober, "normal", prober.dtype(FLOATS), 3, 4, True, reduction=reduction)
        absent = _ignored(prober, draft)
        draft = _labelled(prober, draft, [absent, absent, 3 if counted else absent])
        yield draft.changed(planted=((1, _NAN), (6, _INF))) if counted and reduction != "sum" else draft


def classes(prober: Prober) -> Iterator[Draft]:
    """Long rows, with the targets and the large logits at the seams of blocks."""
    more = [
        1,
        2,
        16,
        33,
        64,
        127,
        257,
        1000,
        1024,
        2049,
        4096,
        8193,
        16400,
        32768,
        32769,
        50257,
        65537,
        131075,
    ]
    for count in prober.more([67, 1035, 4107, 33003], more):
        top = 1 << max((count - 1).bit_length() - 1, 0)
        seams = [one % count for one in (count - 1, 0, top, top - 1, count - 2, top // 2)]
        for theme in prober.some("fill", ("few_live", "peak", "normal") if count < 9000 else ("few_live",)):
            smoothing = prober.next("smoothing", (0.0, 0.0, 0.1))
            reduction = prober.next("reduction", ("none", "none", "sum", "mean"))
            rows = 6 if count < 9000 else 3 if count < 40000 and prober.thorough else 1
            args: dict[str, Any] = _PLAIN | {"label_smoothing": smoothing, "reduction": reduction}
            draft = _loss(prober, theme, prober.dtype(FLOATS), rows, count, **args)
            yield _labelled(prober, draft, seams) if _labels(prober).below else draft
    # The sum of all log-probabilities of a long row is past float16's range.
    for dtype, count in itertools.product(prober.each_dtype(HALVES), prober.more([8192], [32768])):
        yield _loss(prober, "normal", dtype, 1, count, label_smoothing=0.1, reduction="sum", log_target=False)
    for dtype, count in itertools.product(prober.main_dtypes(), prober.more([], [300, 4107, 70001])):
        if _labels(prober).below:  # whole blocks of minus infinity, before the first logit that counts
            draft = _unweighted(_loss(prober, "normal", dtype, 1, count, **_PLAIN))
            yield _labelled(prober, draft, [count - 1]).changed(fill=-_INF, planted=((-1, 1), (-3, 2)))


def many_rows(prober: Prober) -> Iterator[Draft]:
    """A total or a count that stalls or overflows in a half dtype, and a row that a total leaves out."""
    for dtype, rows in itertools.product(
        prober.each_dtype(HALVES), prober.more([65536], [600, 4107, 131072])
    ):
        for theme in prober.more([0], ["normal"] if rows < 9000 else []):
            draft = _loss(prober, "normal", dtype, rows, 2, prober.thorough, reduction="mean", **_PLAIN)
            draft = _labelled(prober, _unweighted(draft), [0, 1] if _labels(prober).below else [0.5])
            draft = draft.changed(fill=theme)
            yield draft.with_upstream(fill=1024) if draft.upstream else draft
    for rows in prober.more([131], [17, 1027, 4100, 65539]):
        for place, reduction in prober.some("place", [(-1, "mean"), (0, "sum"), (rows // 2 * 2 - 1, "none")]):
            draft = _loss(
                prober, "normal", prober.dtype(("float32",)), rows, 2, reduction=reduction, **_PLAIN
            )
            draft = _labelled(prober, draft, [1] if _labels(prober).below else [0.5])
            yield draft.changed(planted=((2 * (place % rows) + 1, -1000),))


def logits(prober: Prober) -> Iterator[Draft]:
    for theme in (*prober.values.hard, *SPECIAL[::2], *prober.more([], prober.values.also)):
        for dtype in prober.some("dtype", prober.main_dtypes()):
            for count in prober.some("classes", (7, 300)):
                yield _loss(prober, theme, dtype, 8, count, reduction="none")


FAMILIES = {
    "loss": Family(
        (
            values.plain,
            options,
            extremes,
            ignored,
            classes,
            many_rows,
            logits,
            sampled(sizes.scalars, 1, 2),
            sampled(sizes.empty, 3, 12),
            sampled(sizes.axes, 4, 15),
            sampled(sizes.broadcasts, 3, 20),
            sampled(sizes.dimensions, 0, 20),
            sampled(sizes.lengths, 0, 24),
            each_tensor_scattered,
            sampled(memory.layouts, 4, 30),
            sampled(memory.views, 1, 24),
            sampled(memory.unit_axes, 1, 8),
            sampled(arguments.arguments, 0, 16),
            sampled(arguments.own_dtypes, 1, 4),
            sampled(arguments.gradients, 2, 24),
            sampled(memory.destinations, 1, 8),
            sampled(memory.repeats, 1, 4),
            sampled(arguments.invalid, 6, 20),
        ),
        HardValues(
            ("strong", "normal"),
            "peak",
            ("shifted", "masked", "ramp", "large", "equal"),
            ("huge", "specials", "small", "ties", "far_below", "wide"),
        ),
        deep_passes=3,
    )
}
