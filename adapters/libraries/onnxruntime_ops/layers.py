"""Normalisations by channel, indexing, losses, sorting and moves."""

from opconform.adapters.libraries.drivers import axis_list
from opconform.adapters.libraries.onnxruntime_driver import element_type
from opconform.adapters.libraries.onnxruntime_ops import Apply, Operator, constant, one_dtype
from opconform.reference import Call
from opconform.reference.model.dtypes import DTYPES, HALVES, RANGES

_LEAST, _MOST = RANGES["int64"]
_STATISTICS = ("running_mean", "running_var")


def _group_norm(call: Call) -> Apply:
    groups, eps = call.args["num_groups"], float(call.args["eps"])
    stash = element_type("float64") if call.x.dtype == "float64" else None
    return Apply(
        "GroupNormalization", "x", "weight", "bias", num_groups=groups, epsilon=eps, stash_type=stash
    )


def _batch_norm(call: Call) -> Apply:
    """Outside training the statistics stay as they are, and are no outputs."""
    training = call.args["training"]
    return Apply(
        "BatchNormalization",
        *("x", "weight", "bias", *_STATISTICS),
        gives=call.declaration.outputs[: None if training else 1],
        training_mode=int(training),
        momentum=1.0 - call.args["momentum"],
        epsilon=float(call.args["eps"]),
    )


def _batch_norm_lacks(call: Call) -> str | None:
    undefined = call.args["training"] and call.result and not call.x.size
    return "ONNX leaves the mean of no elements undefined" if undefined else None


def _gather_lacks(call: Call) -> str | None:
    x, index = call.shapes["x"], call.shapes["y"]
    differing = [axis for axis, (a, b) in enumerate(zip(x, index, strict=False)) if a != b]
    if any((axis - call.args["axis"]) % len(x) for axis in differing):
        return "GatherElements does not broadcast, and takes a part where the indices are fewer"
    return None


def _scatter_lacks(call: Call) -> str | None:
    halves = call.x.dtype in HALVES
    return "the CPU kernel of ScatterElements does not add in float16 or bfloat16" if halves else None


def _cross_entropy(call: Call) -> Apply:
    args = {name: call.args[name] for name in ("reduction", "ignore_index")}
    return Apply("SoftmaxCrossEntropyLoss", "x", "target", "weight", **args)


def _top(call: Call, k: Apply, largest: bool, gives: tuple[str, ...]) -> Apply:
    return Apply("TopK", "x", k, gives=gives, axis=call.args["axis"], largest=int(largest))


def _sort(*gives: str) -> Operator:
    """ONNX sorts by a TopK of the whole axis, which keeps equal elements in their order."""

    def apply(call: Call) -> Apply:
        length = Apply("Gather", Apply("Shape", "x"), constant((call.args["axis"],)))
        return _top(call, length, call.args["descending"], gives)

    return Operator("TopK", apply)


def _transpose(call: Call) -> Apply:
    ndim = call.x.ndim
    order = tuple([axis + ndim if -ndim <= axis < 0 else axis for axis in call.args["axes"]])
    return Apply("Transpose", "x", perm=order or None)


def _slice(call: Call) -> Apply:
    start, stop, step = (call.args[name] for name in ("start", "stop", "step"))
    first, last = (0, _MOST) if step > 0 else (-1, _LEAST)
    limits = first if start is None else start, last if stop is None else stop, call.args["axis"], step
    return Apply("Slice", "x", *[constant((one,)) for one in limits])


ENTRIES = {
    # It has no kernel of its own: the runtime runs the nodes of ONNX's function.
    "group_norm": Operator(
        "GroupNormalization", _group_norm, one_dtype, kernels=("Sqrt",), needs=("weight", "bias")
    ),
    "batch_norm": Operator(
        "BatchNormalization",
        _batch_norm,
        _batch_norm_lacks,
        needs=("weight", "bias", *_STATISTICS),
        cases=[{"fixed": {"training": True}}, {"fixed": {"training": False}, "outputs": ("values",)}],
    ),
    "embedding": Operator("Gather"),
    "take_along_axis": Operator(
        "GatherElements",
        lambda call: Apply("GatherElements", "x", "y", axis=call.args["axis"]),
        _gather_lacks,
    ),
    "scatter_add": Operator(
        "ScatterElements",
        lambda call: Apply("ScatterElements", *call.inputs, axis=call.args["axis"], reduction="add"),
        _scatter_lacks,
        takes=DTYPES,
        dialect={"int_overflow": "wrap"},
    ),
    "cross_entropy": Operator(
        "SoftmaxCrossEntropyLoss",
        _cross_entropy,
        kernels=("LogSoftmax",),
        ndim=range(2, 10),
        defaults=("label_smoothing",),
    ),
    "sort": _sort("values", ""),
    "argsort": _sort("", "values"),
    "topk": Operator(
        "TopK",
        lambda call: _top(call, constant((call.args["k"],)), call.args["largest"], call.declaration.outputs),
    ),
    "reshape": Operator(
        "Reshape", lambda call: Apply("Reshape", "x", constant(axis_list(call.args["shape"])), allowzero=1)
    ),
    "permute_dims": Operator(
        "Transpose",
        _transpose,
        lambda call: (
            "Transpose reverses the axes if it is given none"
            if call.x.ndim and not call.args["axes"]
            else None
        ),
    ),
    "concat": Operator("Concat", lambda call: Apply("Concat", *call.inputs, axis=call.args["axis"])),
    "slice": Operator("Slice", _slice),
    "broadcast_to": Operator(
        "Expand",
        lambda call: Apply("Expand", "x", constant(axis_list(call.args["shape"]))),
        lambda call: None if call.result else "Expand also broadcasts the shape to the input",
    ),
}
