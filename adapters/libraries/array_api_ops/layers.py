"""Indexing, sorting and moves."""

from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.dtypes import REALS

_ORDER = "x, axis=axis, descending=descending, stable=stable"


def _index_rank(call: Call) -> str | None:
    if call.x.ndim != 2:
        return "the standard's take has no rule that a table is a matrix"
    return None if call.inputs["index"].ndim == 1 else "the standard's take has a vector of indices"


def _slice_ends(call: Call) -> str | None:
    if not call.result:
        return "a slice has no argument for its axis, and the standard names no error for it"
    start, stop, step = (call.args[name] for name in ("start", "stop", "step"))
    size = call.x.shape[call.args["axis"]]
    least, most = (-size, size) if step > 0 else (-size - 1, max(size - 1, 0))
    inside = -size <= (start or 0) <= size and least <= (stop or 0) <= most
    return None if inside else "the standard leaves an end that is out of range unspecified"


ENTRIES = {
    "embedding": Entry("xp.take(x, index, axis=0)", _index_rank),
    "take_along_axis": Entry("xp.take_along_axis(x, y, axis=axis)"),
    "sort": Entry(f"xp.sort({_ORDER})", dtypes=REALS),
    "argsort": Entry(f"xp.argsort({_ORDER})", dtypes=REALS),
    "searchsorted": Entry("xp.searchsorted(x, y, side=side)", dtypes=REALS),
    "reshape": Entry("xp.reshape(x, shape)"),
    "permute_dims": Entry("xp.permute_dims(x, axes)"),
    "concat": Entry("xp.concat([one for one in (x, y, z) if one is not None], axis=axis)"),
    "slice": Entry("x[(*[slice(None)] * (axis % x.ndim), slice(start, stop, step), ...)]", _slice_ends),
    "broadcast_to": Entry("xp.broadcast_to(x, shape)"),
}
