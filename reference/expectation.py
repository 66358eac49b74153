"""What the reference accepts for one call."""

from collections.abc import Callable, Mapping
from dataclasses import field

from opconform.reference.bounds.intervals import Expected
from opconform.reference.model.call import Call, InvalidCall
from opconform.reference.model.dtypes import Array
from opconform.reference.model.records import record


@record
class Expectation:
    """One of three things: outputs, an error that the library must raise, or why nothing is defined."""

    call: Call  # completed for an adapter; `call.dialect` holds the switches that this depends on
    outputs: Mapping[str, Expected] = field(default_factory=dict)  # gradients are named "grad.x"
    error: InvalidCall | None = None
    undefined: str = ""
    # Enough for a pass, but to be made again for a failure. It was computed with other calls, which can move
    # the last digits of `exact`; or most of a large output is yet unread, and may raise when it is.
    provisional: bool = False
    written: Mapping[str, Array] = field(default_factory=dict)  # the values that its outputs are held to
    # For intervals that are estimated: the expectation after as many runs as this answer needs.
    refine: Callable[[Mapping[str, Array]], "Expectation"] | None = None
    weak: str = ""  # why a pass would prove little, where the reference knows that
