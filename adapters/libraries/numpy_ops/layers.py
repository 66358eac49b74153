"""Indexing, sorting and moves."""

from opconform.adapters.tables import Entry
from opconform.reference import Call

_SCATTER = (
    "x = x.copy(); places = list(np.indices(index.shape, sparse=True)); places[axis] = index; "
    "np.add.at(x, tuple(places), source); x"
)
_ASCENDING = {"descending": False}


def _table_rank(call: Call) -> str | None:
    return None if call.x.ndim == 2 else "np.take has no rule that a table is a matrix"


ENTRIES = {
    "embedding": Entry("np.take(x, index, axis=0, out=out)", _table_rank, out=True),
    "take_along_axis": Entry("np.take_along_axis(x, y, axis)"),
    "scatter_add": Entry(_SCATTER),
    "sort": Entry("np.sort(x, axis=axis, stable=stable)", fixed=_ASCENDING),
    "argsort": Entry("np.argsort(x, axis=axis, stable=stable)", fixed=_ASCENDING),
    "searchsorted": Entry("np.searchsorted(x, y, side=side)"),
    "reshape": Entry("np.reshape(x, shape)"),
    "permute_dims": Entry("np.permute_dims(x, axes)"),
    "concat": Entry(lambda call: f"np.concat([{', '.join(call.inputs)}], axis=axis, out=out)", out=True),
    "slice": Entry("x.swapaxes(0, axis)[start:stop:step].swapaxes(0, axis)"),
    "broadcast_to": Entry("np.broadcast_to(x, shape)"),
}
