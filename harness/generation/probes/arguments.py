"""The series of probes that vary what is asked: arguments, dtypes, gradients, and invalid calls."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform.generation.drafts import Draft
from opconform.generation.mistakes import mistakes
from opconform.generation.probes.hard_values import SPECIAL
from opconform.generation.probes.prober import Prober
from opconform.generation.probes.sampler import SCATTERED
from opconform.reference.model.dtypes import DTYPES, FLOATS, HALVES, INTS, RANGES
from opconform.reference.model.signature import T

_USUAL_CASTS = (
    *[("float32", "float64"), ("float32", "float16"), ("float64", "float32"), ("float16", "float32")],
    *[("float32", "bfloat16"), ("float32", "int32"), ("bfloat16", "int64"), ("int64", "float32")],
    *[("int32", "float64"), ("int32", "int8"), ("int8", "uint8"), ("bool", "float32"), ("float32", "bool")],
)


def arguments(prober: Prober) -> Iterator[Draft]:
    known = prober.values
    usual = ["normal", *known.hard[:2]] if prober.op.estimate else ["normal"]
    for arg in prober.free_args("number", "integer", "integers", "choice"):
        if arg.rare:
            for length, value in itertools.product((8, 300), arg.examples if prober.has_gradient else ()):
                more: dict[str, Any] = {"grad": True, "optional": True, "args": {arg.name: value}}
                yield from prober.rows(("normal", "normal"), prober.dtype(FLOATS), length, **more)
            continue
        for args in [{arg.name: value} for value in prober.examples(arg) if len(prober.examples(arg)) > 1]:
            for theme in prober.more(usual, (*known.sensitive, *known.hard, *SPECIAL)):
                length = prober.next("length", (3, 16, 35, 1024))
                yield from prober.rows(theme, prober.dtype(FLOATS), length, args=args)
            for length in prober.more([], [1, 2]):
                yield from prober.rows("normal", prober.dtype(FLOATS), length, args=args)
            # A value may select a kernel of its own, as an order of infinity does.
            for length, grad in prober.more([], [(4107, False), (33003, False), (35, True), (1035, True)]):
                if prober.has_gradient or not grad:
                    dtype = prober.dtype(FLOATS)
                    yield from prober.rows(prober.sensitive(), dtype, length, rows=4, grad=grad, args=args)
    # A moment's number is taken from the count. With a divisor of 2, a count that is off by one shows.
    corrections = (
        prober.free_args("number") if prober.op.algebra == "moment" and prober.signature.reduces else []
    )
    for arg, length in itertools.product(corrections, prober.more([66003], [4107, 8192])):
        if arg.name not in prober.scope.choices:
            yield from prober.rows("spike", prober.dtype(("float32",)), length, args={arg.name: length - 2})


def casts(prober: Prober) -> Iterator[Draft]:
    for name in [arg.name for arg in prober.free_args("dtype") if arg.name not in prober.scope.choices]:
        for source, target in prober.more(_USUAL_CASTS, itertools.product(prober.dtypes, DTYPES)):
            truncates = source in FLOATS and target in INTS
            fill = "large" if source in INTS else "many_zeros" if target == "bool" else "normal"
            for length in prober.more([6], [prober.next("length", (64, 1035))] if target in FLOATS else []):
                for draft in prober.rows(
                    "uniform" if truncates else fill, source, length, args={name: target}
                ):
                    # A cast out of range is undefined, so these stay within the narrowest integer.
                    yield (
                        draft.changed(scale=9, offset=-4.5 if RANGES[target][0] else 0)
                        if truncates
                        else draft
                    )
        # A cast must also reach the paths for long, empty and scattered rows, special values and gradients.
        meetings = [("one_nan", 16), ("normal", 0), ("huge", 35), ("normal", 16)]
        for theme, length in [(prober.values.sensitive[0], 8200), *meetings]:
            for source, target in prober.some("floats", _USUAL_CASTS[:4]):
                layout = prober.layout(("contiguous", "contiguous", *SCATTERED))
                grad = prober.has_gradient and length == 16
                yield from prober.rows(theme, source, length, layout=layout, grad=grad, args={name: target})


def own_dtypes(prober: Prober) -> Iterator[Draft]:
    """An input that may have another dtype than the call's, as a float32 weight beside half inputs."""
    others = {dtype for one in prober.op.inputs if T in one.dtypes for dtype in one.dtypes if dtype != T}
    for other, dtype in itertools.product(sorted(others), prober.each_dtype(HALVES)):
        for length, grad in itertools.product(
            prober.more([35, 1024], [16, 4107]), {False, prober.has_gradient}
        ):
            for draft in prober.rows(prober.sensitive(), dtype, length, grad=grad, optional=True):
                for name in [name for name in draft.recipes if other in prober.signature.input(name).dtypes]:
                    draft = draft.changed(name, dtype=other)
                yield draft


def gradients(prober: Prober) -> Iterator[Draft]:
    if not prober.has_gradient:
        return
    known, dtypes = prober.values, prober.each_dtype(FLOATS)
    more = [2, 3, 8, 64, 65, 129, 256, 257, 1000, 1024, 2049, 4096, 8193]
    for length in prober.more([1, 16, 35, 1035, 66003], more):
        for theme in prober.some("fill", (*known.sensitive, "normal")[: 1 if length > 9000 else 3]):
            yield from prober.rows(theme, prober.dtype(FLOATS), length, grad=True)
    for theme in (*known.hard, "one_nan", *prober.more([], [*SPECIAL[1:], known.moving])):
        for length in prober.some("length", (7, 16, 300, 2048)):
            for _ in range((len(dtypes) + 1) // 2 if prober.thorough and not prober.sparing else 1):
                yield from prober.rows(theme, prober.next(str(theme), dtypes), length, grad=True)
    for geometry in prober.some("form", prober.possible[:40], 2):
        layout = prober.layout((*SCATTERED, "broadcast"))
        yield from prober.rows(
            "normal", prober.dtype(FLOATS), 12, geometry=geometry, layout=layout, grad=True
        )
    for layout in prober.each_layout((*SCATTERED, "broadcast")):
        for length in prober.more([64] * prober.tailored, [6]):
            for draft in prober.rows("normal", prober.dtype(FLOATS), length, grad=True):
                yield draft.with_upstream(layout=layout)
    # The gradient of a weight sums over the rows.
    theme = "slope" if prober.op.algebra == "any" else "ramp"
    for geometry, rows in itertools.product(
        prober.paths_with_rows[:1], prober.more([300], [67, 1027, 65539])
    ):
        for dtype in prober.some("dtype", dtypes) if rows < 2000 else [prober.dtype(FLOATS)]:
            length, first = 16 if rows < 2000 else 4, prober.op.inputs[0]
            subject = first.name if first.is_data and not first.many else None
            for draft in prober.rows(
                theme, dtype, length, geometry=geometry, rows=rows, grad=True, subject=subject
            ):
                draft = draft.with_upstream(fill="uniform")
                # Under the size of an edge.
                yield draft.changed(scale=0.5) if prober.tailored and subject and theme == "ramp" else draft


def invalid(prober: Prober) -> Iterator[Draft]:
    if prober.scope.errors:
        geometry = prober.geometry()
        dtype = prober.dtype(FLOATS)
        valid = prober.draft("normal", dtype, geometry, geometry.sizes(4, 16), grad=False, optional=True)
        yield from (replace(valid, mistake=mistake) for mistake in mistakes(valid))
