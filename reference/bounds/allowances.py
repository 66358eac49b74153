"""The reasons for which an answer far from the exact value can still be inside its interval."""

from enum import Enum


class Allowance(Enum):
    """Each value is what a weak pass says of itself."""

    OVERFLOW = "needs the allowance for overflow on the way"
    UNDERFLOW = "needs the allowance for underflow on the way"
    CANCELLATION = "needs the allowance for cancellation on the way"
    LONG_ROW = "needs the allowance for the roundings of a very long row"
    NO_VALUE = "is not judged where it has no defined value"
    CONVENTION = "is a valid answer, but not the written one"


# Those that come from the accumulator's range, so that `expect` can withhold them.
RANGE = frozenset({Allowance.OVERFLOW, Allowance.UNDERFLOW})
