"""Indexing, sorting and moves. The losses and the norms by channel are Optax's and Flax's, not JAX's."""

from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.dtypes import REALS


def _scatter_add(call: Call) -> str:
    """Along the other axes, each element goes to its own position."""
    axis = call.args["axis"] % max(call.x.ndim, 1)
    own = "jnp.indices(index.shape, sparse=True)"
    places = ["index" if one == axis else f"{own}[{one}]" for one in range(call.x.ndim)]
    return f"x.at[{', '.join(places)}].add(source)"


def _scatter_add_lacks(call: Call) -> str | None:
    if not (call.result and call.x.ndim):
        return "x.at[...] names no axis, and broadcasts what it is given"
    return None


def _slice(call: Call) -> str:
    axis = call.args["axis"]
    if axis < 0:
        return f"x[..., start:stop:step{', :' * (-1 - axis)}]"
    return f"x[{':, ' * axis}start:stop:step]"


ENTRIES = {
    "embedding": Entry("jnp.take(x, index, axis=0)", grad=True, defaults=("padding_idx",)),
    "take_along_axis": Entry("jnp.take_along_axis(x, y, axis=axis)", grad=True),
    "scatter_add": Entry(_scatter_add, _scatter_add_lacks, dtypes=REALS, grad=True),
    "sort": Entry("jnp.sort(x, axis=axis, descending=descending, stable=stable)", grad=True),
    "argsort": Entry("jnp.argsort(x, axis=axis, descending=descending, stable=stable)"),
    "topk": Entry(
        "jax.lax.top_k(x, k, axis=axis)",
        grad=True,
        fixed={"largest": True},
        dialect={"nan_order": "by_sign"},  # XLA's TopK compares floats in their total order
    ),
    "searchsorted": Entry("jnp.searchsorted(x, y, side=side)", returns="int32"),
    "reshape": Entry("jnp.reshape(x, shape)", grad=True),
    "permute_dims": Entry("jnp.transpose(x, axes)", grad=True),
    "concat": Entry(lambda call: f"jnp.concat([{', '.join(call.inputs)}], axis=axis)", grad=True),
    "slice": Entry(_slice, grad=True),
    "broadcast_to": Entry("jnp.broadcast_to(x, shape)", grad=True),
}
