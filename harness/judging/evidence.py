"""What a result says about an answer besides its verdict: a preview, its accuracy, its worst element."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from opconform.reference import Expected
from opconform.reference.comparison import block_at
from opconform.reference.model.dtypes import ALL_FLOATS, INEXACT, NUMPY, Array, ulp
from opconform.reports.results import Element, ErrorMap, Failure, FailureKind, Result

_PREVIEW = 6  # elements
_SAMPLE = 4096  # elements, evenly spaced, on which the accuracy of a larger output is measured
_MAP = (16, 48)  # cells


def preview(values: Array) -> str:
    first = tuple(values.flat[:_PREVIEW].tolist())
    if values.dtype.kind == "c":
        text = ", ".join([f"{float(one.real):.9g}{float(one.imag):+.9g}j" for one in first])
    else:
        text = ", ".join(["%s" if values.dtype.kind in "iub" else "%.9g"] * len(first)) % first
    return f"[{text}, …]" if values.size > _PREVIEW else f"[{text}]" if values.ndim else text


class Accuracies:
    """Notes in results the largest error, in ulps of the exact value, and what the interval allows there.

    All the answers of a batch are measured in one pass, which costs little more than one small answer does.
    """

    def __init__(self) -> None:
        self._waiting: defaultdict[tuple[str, bool], list[tuple[Result, list[Array]]]] = defaultdict(list)

    def add(self, result: Result, expected: Expected, got: Array | None) -> None:
        if (
            got is None
            or expected.dtype not in ALL_FLOATS
            or (got.shape, got.dtype) != (expected.shape, NUMPY[expected.dtype])
        ):
            return
        index, block = block_at(expected)
        expected, got = block, got if block is expected else got[index]
        arrays = (got, expected.exact, expected.low, expected.high)
        if got.size > _SAMPLE:
            sample = np.linspace(0, got.size - 1, _SAMPLE).astype(np.intp)
            flat = [array.flat[sample] for array in arrays]
        else:
            flat = [array.ravel() for array in arrays]
        if got.size:
            self._waiting[expected.dtype, expected.exact.dtype.type is np.longdouble].append((result, flat))

    def measure(self) -> None:
        while self._waiting:
            (dtype, extended), waiting = self._waiting.popitem()
            wide: Any = np.longdouble if extended else np.float64
            with np.errstate(all="ignore"):
                got, exact, low, high = (
                    np.concatenate(arrays, dtype=wide, casting="unsafe")
                    for arrays in zip(*[flat for _, flat in waiting], strict=True)
                )
                spacing = ulp(exact, dtype)
                errors = np.abs(got - exact) / spacing
                at = _largest_of_each(errors, [len(flat[0]) for _, flat in waiting])
                bounds = np.maximum(exact[at] - low[at], high[at] - exact[at]) / spacing[at]
                found = brief(np.stack([errors[at], bounds], 1))
            for (result, _), pair in zip(waiting, found, strict=True):
                result.error, result.bound = pair


def _largest_of_each(values: Array, lengths: list[int]) -> Array:
    """For each run of values, where its largest finite one first stands."""
    finite, starts = np.where(np.isfinite(values), values, -1), np.cumsum(lengths) - lengths
    places = np.flatnonzero(finite == np.maximum.reduceat(finite, starts).repeat(lengths))
    return places[places.searchsorted(starts)]


def brief(numbers: Array) -> Any:
    """To three decimals, as nested lists, with None for what is not finite."""
    numbers = numbers.astype(np.float64)
    rounded = np.where(numbers < 2.0**53, numbers.round(3), numbers)  # rounding the largest would overflow
    return np.where(np.isfinite(rounded), rounded, np.array(None)).tolist()


def admits_only_weakly(expected: Expected) -> bool:
    """Whether an all-zero answer would pass too, though zero is not the answer."""
    low, high = expected.low, expected.high
    if expected.accepts or not low.size or not low.flat[-1] <= 0 <= high.flat[-1]:
        return False
    return bool(((low <= 0) & (high >= 0)).all() and (expected.nearest != 0).any())


def widest(values: Array) -> Array:
    """In a dtype that holds the values of any other."""
    return values.astype(np.clongdouble if values.dtype.kind == "c" else np.longdouble)


def about_nonfinite(got: Array, exact: Array, low: Array, high: Array) -> Array:
    """Which wrong elements are NaN or infinite, or should be."""
    return np.asarray(~np.isfinite(got) | ~np.isfinite(exact) | ~np.isfinite(low) & (low == high))


def mismatch(name: str, expected: Expected, got: Array, wrong: Array) -> Failure:
    """The failure of an output whose `wrong` elements lie outside their intervals."""
    count, total, error_map = int(np.count_nonzero(wrong)), got.size, _error_map(wrong)
    # Of an output too large to hold, the block with the first wrong element stands for all.
    index, expected = block_at(expected, tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape))))
    got, places = np.asarray(got[index]), np.flatnonzero(wrong[index])
    sample = places[:: max(1, places.size // (1 << 18))]
    answer, exact, low, high = (
        widest(array.flat[sample]) for array in (got, expected.exact, expected.low, expected.high)
    )
    spacing = ulp(exact, expected.dtype) if expected.dtype in INEXACT else np.ones(sample.size)
    nonfinite = about_nonfinite(answer, exact, low, high)
    # A wrong finite number says more than a wrong NaN.
    beyond = np.abs(answer - exact) if answer.dtype.kind == "c" else np.maximum(low - answer, answer - high)
    distance = np.where(nonfinite, -np.inf, beyond / spacing)
    at = int(distance.argmax())
    place = int(sample[at])
    kind: FailureKind = "nonfinite" if nonfinite[at] else "value"
    ulps = abs(answer[at] - exact[at]) / spacing[at]
    inner = np.unravel_index(place, got.shape)
    worst = Element(
        [int(position) + (cut.start or 0) for position, cut in zip(inner, index, strict=True)],
        number_text(got.flat[place]),
        number_text(expected.exact.flat[place]),
        number_text(expected.low.flat[place]),
        number_text(expected.high.flat[place]),
        brief(ulps) if expected.dtype in INEXACT else None,
    )
    if expected.accepts:
        message = f"{name} is not one of the valid answers"
    elif answer[at] == exact[at] or answer[at] == low[at] == high[at]:
        message = f"a zero in {name} has the wrong sign"
    elif kind == "nonfinite":
        message = f"{name} holds {worst.got} where it should hold {worst.exact}"
    else:
        message = f"an element of {name} " + (
            "is wrong" if worst.low == worst.high else "lies outside its interval"
        )
    measured = expected.dtype in INEXACT and sample.size == count and not nonfinite.any()
    most = brief((np.abs(answer - exact) / spacing).max()) if measured else None
    return Failure(kind, message, name, worst, count, total, error_map, ulps=most)


def digest(outputs: Mapping[str, Array]) -> str:
    """Ten letters, which YAML never takes for a number."""
    state = hashlib.blake2b(digest_size=10)
    for name, output in sorted(outputs.items()):
        state.update(f"{name} {output.dtype}".encode())
        state.update(np.ascontiguousarray(output).reshape(-1).view(np.uint8).data)
    return "".join([chr(ord("a") + byte % 26) for byte in state.digest()])


def number_text(value: np.generic) -> str:
    """Text that tells the value from its neighbours, with no more digits than that takes."""
    if isinstance(value, np.complexfloating):
        real, imag = number_text(value.real), number_text(value.imag)
        return f"{real}{'+' * (imag[0] != '-')}{imag}j"
    if value.dtype.kind in "iub" or value.dtype == np.float32:
        return str(value)
    return repr(float(value.item())) if value.dtype.itemsize > 2 else str(np.float32(value.item()))


def _error_map(wrong: Array) -> ErrorMap:
    folded = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    counts, sizes = folded, {}
    for axis in (0, 1) if len(folded) > folded.shape[1] else (1, 0):
        length = folded.shape[axis]
        edges = np.linspace(0, length, min(length, _MAP[axis]) + 1).astype(np.intp)
        # Not `reduceat`, which would first widen all of a large mask.
        counts = np.stack([part.sum(axis) for part in np.split(counts, edges[1:-1], axis)], axis)
        sizes[axis] = np.diff(edges)
    shares = counts / np.outer(sizes[0], sizes[1])
    digits = np.where(counts == 0, 0, 1 + np.floor(8 * shares)).astype(int)
    return ErrorMap(list(wrong.shape), ["".join(map(str, row)) for row in digits.tolist()])
