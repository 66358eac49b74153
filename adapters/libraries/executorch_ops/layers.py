"""Normalisations by channel, indexing, topk and moves."""

import math

from opconform.adapters.libraries.executorch_ops.programs import (
    REALS,
    Entry,
    Program,
    kernel,
    optional,
    temporary,
)
from opconform.adapters.libraries.executorch_ops.rows import of_one_dtype
from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS

_WITH_STATISTICS = ("out", "mean", "rstd")


def _statistics(call: Call, shape: Shape) -> Program:
    return temporary("mean", call.x.dtype, shape) + temporary("rstd", call.x.dtype, shape)


def _group_norm(call: Call, out: Shape) -> Program:
    (batch, channels, *space), groups = call.x.shape, call.args["num_groups"]
    sizes = (batch, channels, math.prod(space), groups)
    arguments = ("x", *optional(call, "weight", "bias"), *sizes, float(call.args["eps"]))
    made = _statistics(call, (batch, max(groups, 0)))
    return made + kernel("native_group_norm.out", *arguments, outs=_WITH_STATISTICS)


def _batch_norm(call: Call, out: Shape) -> Program:
    head = ("x", *optional(call, "weight", "bias"))
    tail = (float(call.args["momentum"]), float(call.args["eps"]))
    if call.args["training"]:
        name, arguments, kept = "_native_batch_norm_legit.no_stats_out", (*head, True, *tail), call.x.shape[1]
        return _statistics(call, (kept,)) + kernel(name, *arguments, outs=_WITH_STATISTICS)
    name, running = "_native_batch_norm_legit_no_training.out", ("running_mean", "running_var")
    return _statistics(call, (0,)) + kernel(name, *head, *running, *tail, outs=_WITH_STATISTICS)


def _batch_norm_lacks(call: Call) -> str | None:
    if call.args["training"] != call.inputs.keys().isdisjoint({"running_mean", "running_var"}):
        return "the kernels train only without running statistics, and infer only with them"
    if ("running_mean" in call.inputs) != ("running_var" in call.inputs):
        return "the kernel takes both running statistics"
    return of_one_dtype(call)


def _embedding(call: Call, out: Shape) -> Program:
    padding = call.args["padding_idx"]
    return kernel("embedding.out", "x", "index", -1 if padding is None else padding, False, False)


def _take_along_axis(call: Call, out: Shape) -> Program:
    return kernel("gather.out", "x", call.args["axis"], "y", False)


def _take_lacks(call: Call) -> str | None:
    x, y = (list(shape) for shape in call.shapes.values())
    axis = call.args["axis"]
    if axis is None:
        return "gather needs an axis"
    if len(x) == len(y) and -len(x) <= axis < len(x) and x.pop(axis) + y.pop(axis) >= 0 and x != y:
        return "gather does not broadcast"
    if (call.inputs["y"].values < 0).any():
        return "gather counts no index from the end"
    return _int64_index(call)


def _int64_index(call: Call) -> str | None:
    narrow = list(call.inputs.values())[1].dtype == "int32"
    return "the kernel takes only int64 indices" if narrow else None


def _topk(call: Call, out: Shape) -> Program:
    arguments = [call.args[name] for name in ("k", "axis", "largest")]
    return temporary("indices", "int64", out) + kernel(
        "topk.values", "x", *arguments, True, outs=("out", "indices")
    )


def _slice(call: Call, out: Shape) -> Program:
    return kernel(
        "slice_copy.Tensor_out", "x", *[call.args[name] for name in ("axis", "start", "stop", "step")]
    )


_CHANNELS = range(2, 17)

ENTRIES = {
    "group_norm": Entry(_group_norm, of_one_dtype, "default", dtypes=FLOATS, ndim=_CHANNELS),
    "batch_norm": Entry(
        _batch_norm, _batch_norm_lacks, "default", dtypes=FLOATS, ndim=_CHANNELS, outputs=("values",)
    ),
    "embedding": Entry(_embedding, orders="default"),
    "take_along_axis": Entry(_take_along_axis, _take_lacks, "unchecked"),
    "scatter_add": Entry(
        lambda call, out: kernel("scatter_add.out", "x", call.args["axis"], "index", "source"),
        _int64_index,
        "default",
    ),
    "topk": Entry(_topk, orders="unchecked", dtypes=REALS),
    "reshape": Entry(lambda call, out: kernel("view_copy.out", "x", call.args["shape"]), orders="default"),
    "permute_dims": Entry(lambda call, out: kernel("permute_copy.out", "x", call.args["axes"])),
    "concat": Entry(lambda call, out: kernel("cat.out", list(call.inputs), call.args["axis"])),
    "slice": Entry(_slice, lambda call: "it has no negative steps" if call.args["step"] < 0 else None),
    "broadcast_to": Entry(
        lambda call, out: kernel("expand_copy.out", "x", call.args["shape"], False), orders="default"
    ),
}
