"""Normalisations by channel, indexing, losses, sorting and moves."""

from opconform.adapters.tables import Entry
from opconform.reference import Call

_F = "torch.nn.functional"
_INDICES = "out.new_empty(out.shape, dtype=torch.int64)"


def _batch_norm(call: Call) -> str:
    rest = "weight, bias, training, momentum, eps"
    if not {"running_mean", "running_var"} <= call.inputs.keys():
        return f"{_F}.batch_norm(x, running_mean, running_var, {rest}), x.new_empty(0), x.new_empty(0)"
    copies = "mean, var = running_mean.clone(), running_var.clone()"
    return f"{copies}; {_F}.batch_norm(x, mean, var, {rest}), mean, var"


def _sort(call: Call) -> str:
    out = f", out=(out, {_INDICES})" if call.out else ""
    return f"torch.sort(x, dim=axis, descending=descending, stable=stable{out}).values"


def _topk(call: Call) -> str:
    return f"torch.topk(x, k, dim=axis, largest=largest{f', out=(out, {_INDICES})' if call.out else ''})"


def _one_value(call: Call) -> str | None:
    single = call.result and call.x.size == call.args["num_groups"]
    return "F.group_norm needs more than one value for each group" if single else None


def _int64_index(call: Call) -> str | None:
    narrow = any(tensor.dtype == "int32" for tensor in list(call.inputs.values())[1:])
    return f"torch's {call.op} takes only int64 indices" if narrow else None


ENTRIES = {
    "group_norm": Entry(f"{_F}.group_norm(x, num_groups, weight, bias, eps)", _one_value, grad=True),
    "batch_norm": Entry(_batch_norm, grad=True),
    "embedding": Entry(f"{_F}.embedding(index, x, padding_idx)", grad=True),
    "take_along_axis": Entry(
        "torch.take_along_dim(x, y, dim=axis, out=out)", _int64_index, grad=True, out=True
    ),
    "scatter_add": Entry("torch.scatter_add(x, axis, index, source, out=out)", grad=True, out=True),
    "cross_entropy": Entry(
        f"{_F}.cross_entropy(x, target, weight, ignore_index=ignore_index, reduction=reduction, "
        "label_smoothing=label_smoothing)",
        _int64_index,
        grad=True,
    ),
    "binary_cross_entropy_with_logits": Entry(
        f"{_F}.binary_cross_entropy_with_logits(x, y, weight, reduction=reduction, pos_weight=pos_weight)",
        grad=True,
    ),
    "kl_div": Entry(f"{_F}.kl_div(x, y, reduction=reduction, log_target=log_target)", grad=True),
    "sort": Entry(_sort, grad=True, out=True),
    "argsort": Entry("torch.argsort(x, dim=axis, descending=descending, stable=stable)"),
    "topk": Entry(_topk, grad=True, out=True),
    "searchsorted": Entry("torch.searchsorted(x, y, side=side, out=out)", out=True),
    "reshape": Entry("torch.reshape(x, shape)", grad=True),
    "permute_dims": Entry("torch.permute(x, axes)", grad=True),
    "concat": Entry(
        lambda call: f"torch.cat([{', '.join(call.inputs)}], dim=axis, out=out)", grad=True, out=True
    ),
    "slice": Entry(
        "torch.ops.aten.slice(x, axis, start, stop, step)",
        lambda call: "torch has no negative steps" if call.args["step"] < 0 else None,
        grad=True,
    ),
    "broadcast_to": Entry("torch.broadcast_to(x, shape)", grad=True),
}
