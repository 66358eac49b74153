"""How many noisy runs an answer gets, and how the errors of each run go together. It needs no torch.

Real rounding errors are not independent. Equal values err alike, a bias shifts a whole channel one way, and
some hardware always truncates. So the runs take turns among patterns that imitate each of those.
"""

from typing import Literal

Pattern = Literal["independent", "by value", "by line", "outward", "upward"]

STAGES = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)  # runs, after which an answer is looked at
_ENOUGH = 64  # runs, unless the answer is within `_NEARLY` times its radius
_NEARLY = 2

_FIRST: tuple[Pattern, ...] = ("independent",) * 2 + ("outward", "independent", "by value", "independent")
_LATER: tuple[Pattern, ...] = (
    "upward",
    "by line",
    "by value",
    "independent",
    "outward",
    "by line",
    "by value",
    "independent",
)


def pattern_of(run: int) -> Pattern:
    return _FIRST[run] if run < len(_FIRST) else _LATER[(run - len(_FIRST)) % len(_LATER)]


def is_last_stage(runs: int, excess: float) -> bool:
    """Whether an answer fails that is still `excess` times its radius off."""
    return runs >= STAGES[-1] or (runs >= _ENOUGH and excess > _NEARLY)
