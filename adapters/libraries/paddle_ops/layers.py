"""Normalisations by channel, indexing, losses, sorting and moves."""

from opconform.adapters.libraries.paddle_ops import F, Function
from opconform.reference import Call
from opconform.reference.model.dtypes import RANGES

_LEAST, _MOST = RANGES["int32"]
# It updates the statistics in place, and its momentum is the share that they keep.
_BATCH_NORM = (
    f"({F}.batch_norm(x, mean := running_mean.clone(), var := running_var.clone(), weight, bias, training, "
    "1 - momentum, eps), mean, var)"
)


def _cross_entropy(call: Call) -> str:
    options = "axis=1, " * (call.x.ndim > 2) + "label_smoothing=label_smoothing"
    return f"{F}.cross_entropy(x, target, weight, ignore_index, reduction, {options})"


def _cross_entropy_lacks(call: Call) -> str | None:
    if call.args["label_smoothing"] and ("weight" in call.inputs or call.args["ignore_index"] >= 0):
        return "smoothed labels are soft, for which its docs weigh by another formula and ignore no index"
    return None


def _slice(call: Call) -> str:
    first, last = (0, _MOST) if call.args["step"] > 0 else (-1, _LEAST)
    start = first if call.args["start"] is None else "start"
    stop = last if call.args["stop"] is None else "stop"
    axis = "axis + x.ndim" if -call.x.ndim <= call.args["axis"] < 0 else "axis"
    return f"paddle.strided_slice(x, [{axis}], [{start}], [{stop}], [step])"


def _other_destination(call: Call) -> str | None:
    other = call.out and call.out.dtype != ("int64" if call.op == "searchsorted" else call.x.dtype)
    return "out= takes on the result's dtype, and does not set it" if other else None


ENTRIES = {
    "group_norm": Function(
        f"{F}.group_norm(x, num_groups, epsilon=eps, weight=weight, bias=bias)",
        dialect={"eps_precision": "full"},
        ndim=range(2, 6),
        reads_shapes=True,
    ),
    "batch_norm": Function(
        _BATCH_NORM, ndim=range(2, 6), needs=("running_mean", "running_var"), reads_shapes=True
    ),
    "embedding": Function(f"{F}.embedding(index, x, padding_idx)", reads_shapes=True),
    "take_along_axis": Function(
        "paddle.take_along_axis(x, y, axis, out=out)", _other_destination, reads_shapes=True
    ),
    "scatter_add": Function(
        "paddle.scatter_add(x, axis, index, source)", kernels=["put_along_axis"], reads_shapes=True
    ),
    "cross_entropy": Function(
        _cross_entropy, _cross_entropy_lacks, kernels=["cross_entropy_with_softmax"], reads_shapes=True
    ),
    "binary_cross_entropy_with_logits": Function(
        f"{F}.binary_cross_entropy_with_logits(x, y, weight, reduction, pos_weight)",
        kernels=["sigmoid_cross_entropy_with_logits"],
        gradients=("x",),
    ),
    "kl_div": Function(
        f"{F}.kl_div(x, y, reduction, log_target)",
        kernels=["kldiv_loss"],
        gradients=("x",),
        reads_shapes=True,
    ),
    "sort": Function("paddle.sort(x, axis, descending, stable)", kernels=["argsort"]),
    "argsort": Function("paddle.argsort(x, axis, descending, stable)"),
    "topk": Function(
        "paddle.topk(x, k, axis, largest)",
        lambda call: None if call.args["k"] else "topk checks that k is at least 1",
    ),
    "searchsorted": Function("paddle.searchsorted(x, y, side=side, out=out)", _other_destination),
    "reshape": Function("paddle.reshape(x, shape)"),
    "permute_dims": Function("paddle.transpose(x, axes)", kernels=["transpose"]),
    "concat": Function(
        lambda call: f"paddle.concat([{', '.join(call.inputs)}], axis, out=out)", _other_destination, out=True
    ),
    "slice": Function(_slice, kernels=["strided_slice"]),
    "broadcast_to": Function("paddle.broadcast_to(x, shape)", kernels=["expand"]),
}
# The Python function asks this kernel for no reduction, and then reduces by itself.
PHI_ENTRIES = {
    "kl_div": Function(
        "paddle._C_ops.kldiv_loss(x, y, reduction, log_target)", kernels=["kldiv_loss"], gradients=("x",)
    )
}
