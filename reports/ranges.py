"""Ranges of an elementwise op's input. Their ends stay text, since a float would round an int64."""

import math
from collections.abc import Iterable
from itertools import pairwise

Range = tuple[str, str]

# A union that is still growing keeps this many, so that the order of the results seldom changes the last few.
KEPT = 32


def united(ranges: Iterable[Range], most: int = KEPT) -> list[Range]:
    """At most `most` ranges that hold all of these, then any that are no numbers. The widest gaps stay."""
    placed = sorted([(_place(low), _place(high), low, high) for low, high in set(ranges)], key=_order)
    numbers = [one for one in placed if not math.isnan(one[0] + one[1])]
    apart: list[tuple[float, float, str, str]] = []
    for start, end, low, high in numbers:
        if not apart or start > apart[-1][1]:
            apart.append((start, end, low, high))
        elif end > apart[-1][1]:
            apart[-1] = (apart[-1][0], end, apart[-1][2], high)
    widest = sorted(range(1, len(apart)), key=lambda at: apart[at - 1][1] - apart[at][0])[: most - 1]
    cuts = [0, *sorted(widest), len(apart)] if apart else []
    others = [(low, high) for start, end, low, high in placed if math.isnan(start + end)]
    return [(apart[first][2], apart[after - 1][3]) for first, after in pairwise(cuts)] + others


def in_words(ranges: Iterable[Range]) -> str:
    return ", ".join(low if low == high else f"{low} to {high}" for low, high in ranges)


def _order(placed: tuple[float, float, str, str]) -> tuple[float, str, str]:
    return math.inf if math.isnan(placed[0]) else placed[0], placed[2], placed[3]


def _place(text: str) -> float:
    """Where a value lies on a line on which all binades are equally long, and the two zeros are apart."""
    try:
        value = float(text)
    except ValueError:  # such as True
        return math.nan
    return math.copysign(min(math.log2(abs(value)), 1025) + 1076 if value else 1, value)
