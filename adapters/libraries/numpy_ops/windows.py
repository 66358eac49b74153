"""Padding."""

from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.axes import margins

_MODES = {
    "constant": "constant_values=value",
    "reflect": "'reflect'",
    "replicate": "'edge'",
    "circular": "'wrap'",
}


def _pad(call: Call) -> str:
    return f"np.pad(x, {margins(call.args['pad'], call.x.ndim)}, {_MODES[call.args['mode']]})"


def _lacks(call: Call) -> str | None:
    cuts = min(map(min, margins(call.args["pad"], call.x.ndim))) < 0
    return "np.pad takes no negative margin" if cuts else None


ENTRIES = {"pad": Entry(_pad, _lacks)}
