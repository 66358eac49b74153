"""What each operator means: its exact result, gradient and acceptance interval. Needs only NumPy."""

import sys

from opconform.reference.bounds import intervals, summation
from opconform.reference.bounds.intervals import Enclosure, Expected
from opconform.reference.engine import Expectation, expect
from opconform.reference.model import dialects, dtypes
from opconform.reference.model.call import (
    Call,
    Destination,
    InvalidCall,
    MalformedCall,
    Tensor,
    TensorType,
    UndefinedCall,
)
from opconform.reference.model.catalogue import OPS, Catalogue
from opconform.reference.model.dialects import SWITCHES
from opconform.reference.model.dtypes import DTYPES, FLOATS, REALS

# The manual of release 0.1 imports these four from here.
for _module in (dialects, dtypes, intervals, summation):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module

len(OPS)  # declaring the ops declares their dialect switches

__all__ = [
    "DTYPES",
    "FLOATS",
    "OPS",
    "REALS",
    "SWITCHES",
    "Call",
    "Catalogue",
    "Destination",
    "Enclosure",
    "Expectation",
    "Expected",
    "InvalidCall",
    "MalformedCall",
    "Tensor",
    "TensorType",
    "UndefinedCall",
    "expect",
]
