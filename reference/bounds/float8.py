"""What becomes of a result that float8 cannot hold."""

import numpy as np

from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOAT8, FORMATS, TYPES

FLOAT8_OVERFLOW = Switch(
    "float8_overflow",
    "What does rounding to float8 make of an infinity, or of a value past the largest?",
    "astype(1e6, float8_e4m3fn), and astype(1e6, float8_e5m2)",
    {"saturate_e4m3": "448 and inf", "nonfinite": "nan and inf", "saturate": "448 and 57344"},
)


def saturated(found: Enclosure, dtype: str, dialect: Dialect) -> Enclosure:
    """A result that is about to be rounded to `dtype`, within its range if the dialect saturates it."""
    if dtype not in FLOAT8:
        return found
    largest = FORMATS[dtype].largest
    if not ((found.low < -largest) | (found.high > largest)).any():
        return found
    answer = dialect[FLOAT8_OVERFLOW]
    if answer == "nonfinite" or (answer == "saturate_e4m3" and TYPES[dtype].has_infinities):
        return found
    return found.but(also=None).map(lambda end: np.asarray(end.clip(-largest, largest))).but(also=found.also)
