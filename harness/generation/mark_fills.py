"""A fill that keeps a sum sharp at any length, although the bound on it is wide."""

import numpy as np

from opconform.generation.grid import Grid
from opconform.reference.model.dtypes import Array

_ROUND, _MOST_MARKS = 16, 8  # rows that share the first places, and marks in a row


def _marks(grid: Grid) -> Array:
    """Zeros, but for up to 8 values of size 1 to 2 a row. The rows share the seams, then the rest."""
    count = min(-(-grid.length // _ROUND), _MOST_MARKS)
    rows = np.arange(grid.rows)[:, None]
    turns = rows % _ROUND + _ROUND * (np.arange(count) + count * (rows // _ROUND))
    places = grid.positions(int(turns.max()) + 1)
    values = np.zeros(grid.shape, grid.work)
    sizes = (
        grid.significands(turns.shape)
        if grid.is_float
        else grid.clipped(grid.random.integers(1, 128, turns.shape))
    )
    values[rows, places[turns % len(places)]] = sizes * grid.signs(turns.shape)
    return values


MARK_FILLS = {"marks": _marks}
