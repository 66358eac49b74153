"""The reorder and concat primitives. A reorder also casts and quantizes."""

from typing import Any

from opconform.adapters.libraries.onednn_driver import DATA_TYPES, MOST_DIMENSIONS
from opconform.adapters.libraries.onednn_ops.plans import (
    FLUSHES,
    FORWARD,
    INTEGERS,
    Entry,
    Plan,
    chooses,
    from_front,
    is_dense,
)
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOATS, RANGES


def _reorder(call: Call, more: dict[str, str], **options: Any) -> Plan:
    dims = {name: (call.inputs[name].size,) for name in more.values()}
    dims |= {} if call.x.shape else {"x": (1,), "out": (1,)}
    return Plan([("reorder", ("x", "out"), FORWARD | more)], dims, options=options)


def _astype_lacks(call: Call) -> str | None:
    source, target = (RANGES.get(one) for one in (call.x.dtype, call.args["dtype"]))
    if target and not (source and target[0] <= source[0] and source[1] <= target[1]):
        return "Data Types: a conversion to integers rounds and saturates, which is quantize"
    return None


def _quantizing(call: Call) -> Plan:
    side, axis = "DST" if call.x.dtype in FLOATS else "SRC", call.args["axis"]
    roles = {f"ATTR_SCALES+{side}": "scale", f"ATTR_ZERO_POINTS+{side}": "zero_point"}
    given = {role: name for role, name in roles.items() if name in call.inputs}
    masks = {} if axis is None else dict.fromkeys(given.values(), 1 << from_front(axis, call.x.ndim))
    return _reorder(call, given, masks=masks)


def _quantizing_lacks(call: Call) -> str | None:
    parameters = list(call.inputs.values())[1:]
    if any(one.dtype not in ("float32", "int32") or not is_dense(one) for one in parameters):
        return "scales are dense float32, and zero points dense int32"
    if "zero_point" in call.inputs and call.args["axis"] is not None:
        return "a reorder of early versions takes one zero point for a whole tensor"
    return None


def _permute_dims(call: Call) -> Plan:
    return _reorder(call, {}, permuted={"x": tuple([axis % call.x.ndim for axis in call.args["axes"]])})


def _concat(call: Call) -> Plan:
    names, axis = list(call.inputs), from_front(call.args["axis"], call.x.ndim)
    named = {f"MULTIPLE_SRC+{at}": name for at, name in enumerate(names)} | {"DST": "out"}
    return Plan([("concat", (None if chooses(call) else "out", len(names), axis, names), named)])


_VALID: dict[str, Any] = {"ndim": range(MOST_DIMENSIONS + 1), "errors": False}

ENTRIES = {
    "astype": Entry(
        lambda call: _reorder(call, {}),
        _astype_lacks,
        INTEGERS,
        choices={"dtype": tuple(DATA_TYPES)},
        dialect=FLUSHES,
        **_VALID,
    ),
    "quantize": Entry(
        _quantizing,
        _quantizing_lacks,
        defaults=("block_size", "quant_min", "quant_max"),
        choices={"dtype": INTEGERS},
        **_VALID,
    ),
    "dequantize": Entry(_quantizing, _quantizing_lacks, dtypes=INTEGERS, defaults=("block_size",), **_VALID),
    "permute_dims": Entry(_permute_dims, ints=INTEGERS, errors=False),
    "concat": Entry(_concat, ints=INTEGERS, errors=False),
}
