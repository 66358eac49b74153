"""Layer, batch and group normalization."""

from typing import Any

from opconform.adapters.libraries.onednn_driver import DATA_TYPES, HINT, WITH_WEIGHTS, WITHOUT_WEIGHTS, Step
from opconform.adapters.libraries.onednn_ops.plans import (
    BACKWARD,
    FORWARD,
    Entry,
    Plan,
    is_dense,
    propagation,
)
from opconform.reference import Call
from opconform.reference.model.call import Shape

# From dnnl_types.h.
_USE_GLOBAL_STATS, _USE_SCALE, _USE_SHIFT, _RMS_NORM = 0x1, 0x2, 0x4, 0x20
_LAYER = "layer_normalization"
_OWN = {"MEAN": "mean", "VARIANCE": "variance"}
_RUNNING = {"MEAN": "running_mean", "VARIANCE": "running_var"}


def _steps(
    call: Call, name: str, middle: tuple[Any, ...], statistics: dict[str, str], flags: int
) -> list[Step]:
    """`middle` are the arguments between the tensors and eps."""
    affine = {role: one for role, one in (("SCALE", "weight"), ("SHIFT", "bias")) if one in call.inputs}
    tail = (
        float(call.args["eps"]),
        flags | _USE_SCALE * ("SCALE" in affine) | _USE_SHIFT * ("SHIFT" in affine),
    )
    # The second version takes the parameters' dtype, and for the backward pass that of their gradients too.
    dtypes = [DATA_TYPES[call.inputs[one].dtype] for one in affine.values()][:1]
    dtypes = [one for one in dtypes if one != DATA_TYPES["float32"] and name == _LAYER]
    version = "_v2" * bool(dtypes)
    named = {**FORWARD, **affine, **(statistics if call.grad or flags & _USE_GLOBAL_STATS else {})}
    steps: list[Step] = [
        (f"{name}_forward{version}", (propagation(call), "x", "out", *middle, *dtypes, *tail), named)
    ]
    if call.grad:
        kind = WITH_WEIGHTS if affine else WITHOUT_WEIGHTS
        arguments = (kind, "grad.x", "grad", "x", *middle, *dtypes * 2, *tail, HINT)
        gradients = {f"DIFF_{role}": f"grad.{one}" for role, one in affine.items()}
        read = {role: one for role, one in affine.items() if role == "SCALE" or name == _LAYER}
        named = {"SRC": "x", **BACKWARD, **statistics, **read, **gradients}
        steps.append((f"{name}_backward{version}", arguments, named))
    return steps


def _layer_norm(call: Call) -> Plan:
    return Plan(_steps(call, _LAYER, ("variance",), _OWN, 0), statistics=call.x.shape[:-1])


def _rms_norm(call: Call) -> Plan:
    steps = _steps(call, _LAYER, ("variance",), {"VARIANCE": "variance"}, _RMS_NORM)
    return Plan(steps, statistics=call.x.shape[:-1])


def _row_lacks(call: Call) -> str | None:
    if any(one.shape != call.x.shape[-1:] or not is_dense(one) for one in list(call.inputs.values())[1:]):
        return "scale and shift have no descriptor: they are dense, and as long as a row"
    return None


def _by_channel(call: Call, steps: list[Step], statistics: Shape) -> Plan:
    """These primitives take dense float32 parameters. Any others are reordered, as frameworks do it."""
    parameters = list(call.inputs.items())[1:]
    staged = [name for name, one in parameters if one.dtype != "float32" or not is_dense(one)]
    return Plan(
        steps, statistics=statistics, options={"staged": staged + [f"grad.{name}" for name in staged]}
    )


def _batch_norm(call: Call) -> Plan:
    statistics, flags = (_OWN, 0) if call.args["training"] else (_RUNNING, _USE_GLOBAL_STATS)
    return _by_channel(call, _steps(call, "batch_normalization", (), statistics, flags), call.x.shape[1:2])


def _group_norm(call: Call) -> Plan:
    groups = call.args["num_groups"]
    return _by_channel(
        call, _steps(call, "group_normalization", (groups,), _OWN, 0), (call.x.shape[0], groups)
    )


_NORMS: dict[str, Any] = {"in_place": True, "grad": True, "ndim": range(2, 6)}

ROWS = {
    "layer_norm": Entry(_layer_norm, _row_lacks, **_NORMS),
    "rms_norm": Entry(_rms_norm, _row_lacks, **_NORMS),
}
# The primitive gives the batch's statistics, and leaves the running ones to the caller.
ENTRIES = {"batch_norm": Entry(_batch_norm, outputs=("values",), errors=False, **_NORMS)}
GROUPS = {"group_norm": Entry(_group_norm, errors=False, **_NORMS)}
