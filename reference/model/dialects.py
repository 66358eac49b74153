"""Dialects: the questions that libraries answer differently on purpose.

A switch that only one family of ops asks is declared beside those ops. Every default is PyTorch's.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

SWITCHES: dict[str, "Switch"] = {}


@dataclass(frozen=True)
class Switch:
    name: str
    question: str
    example: str
    answers: Mapping[str, str]  # each value, with what the example then gives; the first is the default

    def __post_init__(self) -> None:
        SWITCHES[self.name] = self

    @functools.cached_property
    def default(self) -> str:
        return next(iter(self.answers))


class Dialect:
    """A backend's answers. It notes which were asked for, so that backends can share an expectation.

    Ask for a switch only once it matters to the call at hand.
    """

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = values
        self.asked: dict[str, str] = {}

    def __getitem__(self, switch: Switch) -> str:
        answer = self.asked[switch.name] = self.values.get(switch.name) or switch.default
        return answer


def agrees(values: Mapping[str, str], asked: Mapping[str, str]) -> bool:
    """Whether the dialect `values` gives each of the answers in `asked`."""
    return {name: values.get(name) or SWITCHES[name].default for name in asked} == asked


EMPTY_AXIS = Switch(
    "empty_axis",
    "What does an empty list of axes reduce?",
    "sum([[1, 2], [3, 4]], axis=[])",
    {"all": "10", "none": "[[1, 2], [3, 4]]"},
)
REPEATED_AXIS = Switch(
    "repeated_axis",
    "May an axis be named twice?",
    "sum([1, 2], axis=[0, 0])",
    {"error": "an error", "accept": "3"},
)
SCALAR_AXIS = Switch(
    "scalar_axis",
    "Does a 0-d tensor have an axis 0?",
    "sum(3, axis=0)",
    {"accept": "3", "error": "an error"},
)
WRONG_DESTINATION = Switch(
    "wrong_destination",
    "What happens to a destination of the wrong shape?",
    "cumsum([1, 2], out=empty([3]))",
    {"resize": "[1, 3]", "error": "an error"},
)
DESTINATION_DTYPE = Switch(
    "destination_dtype",
    "What if a destination's dtype contradicts `dtype`, or the only dtype that the op gives?",
    "sum([1.5, 2], dtype=float32, out=float64)",
    {"error": "an error", "cast": "3.5, cast by the library's own rules, which are not judged"},
)
MIXED_DTYPES = Switch(
    "mixed_dtypes",
    "May the operands of matmul or index_add differ in dtype?",
    "matmul(float32 [2], float64 [3])",
    {"error": "an error", "promote": "6, promoted by the library's own rules, which are not judged"},
)
FLOAT32_MATMUL = Switch(
    "float32_matmul",
    "May a float32 matmul cut its inputs to the 11 significant bits of TF32?",
    "matmul([2049], [1])",
    {"full": "2049", "tf32": "2048, or anything as near"},
)
FLUSH_SUBNORMALS = Switch(
    "flush_subnormals",
    "Which dtypes may flush subnormal numbers to zero?",
    "sum([1e-40, 1e-40]) in float32, and sum([1e-7, 1e-7]) in float16",
    {"none": "2e-40 and 2e-7", "not_float16": "0 and 2e-7", "all": "0 and 0"},
)
ACCURACY = Switch(
    "accuracy",
    "May an approximate elementwise function take a GPU's fast form?",
    "exp(80), log(1.0000001) and sqrt(1e-40) in float32",
    {
        "library": "within 6, 4 and 1 ulps",
        "fast": "within 100 ulps, within 4e-7, and 0 as well",
    },
)


def flushes(answer: str, dtype: str) -> bool:
    """Whether this answer to `flush_subnormals` covers a float dtype."""
    return answer == "all" or (answer == "not_float16" and dtype != "float16")
