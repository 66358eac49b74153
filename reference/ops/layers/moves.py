"""Ops that only move elements. A zero must keep its sign."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opconform.reference.bounds.balls import Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, signed_zeros
from opconform.reference.model.axes import checked_axes
from opconform.reference.model.call import Call, InvalidCall, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, Array, dtype_name
from opconform.reference.model.signature import Arg, Input, Output, Signature
from opconform.reference.op import Op

Shapes = Mapping[str, Shape]
Args = Mapping[str, Any]


def _moved(values: Array) -> Enclosure:
    values = np.asarray(values)
    return signed_zeros(Enclosure(values)) if dtype_name(values) in FLOATS else Enclosure(values)


def _as_tuple(name: str) -> Callable[[dict[str, Any], str, Shape], None]:
    def complete(args: dict[str, Any], dtype: str, shape: Shape) -> None:
        args[name] = (args[name],) if isinstance(args[name], int) else args[name]

    return complete


def _reshaped(call: Call, dialect: Dialect) -> Shape:
    shape, size = call.args["shape"], call.x.size
    if min(shape, default=0) < -1:
        raise UndefinedCall("a size below -1 is left to each library")
    known = abs(math.prod(shape))
    full = tuple([size // known if one == -1 and known else one for one in shape])
    if shape.count(-1) > 1 or -1 in full or math.prod(full) != size:
        raise InvalidCall("shape", f"{size} elements do not make the shape {list(shape)}")
    return full


def _same_size(shape: Shape, shapes: Shapes, args: Args) -> Shape:
    """Each size gives way to a divisor of what is left, and the last one takes the rest unless a -1 does."""
    left, found = math.prod(shapes["x"]), []
    if -1 not in shape and math.prod(shape) == left:
        return shape
    for size in shape:
        found.append(size if size == -1 else math.gcd(size, left) or 1)
        left //= abs(found[-1])
    return tuple(found) if -1 in found else (*found[:-1], math.prod(found[-1:]) * left)


def _permuted(call: Call, dialect: Dialect) -> Shape:
    axes, ndim = call.args["axes"], call.x.ndim
    if not _is_permutation(axes, ndim):
        raise InvalidCall("axis", f"{list(axes)} does not name each of {ndim} axes once")
    return tuple([call.x.shape[axis] for axis in axes])


def _is_permutation(axes: Shape, ndim: int) -> bool:
    return sorted([axis + ndim * (axis < 0) for axis in axes]) == list(range(ndim))


def _same_rank(axes: Shape, shapes: Shapes, args: Args) -> Shape:
    """The axes that x has, in the given order and with the given signs. Those not given come first."""
    ndim = len(shapes["x"])
    kept = {axis % ndim: axis for axis in axes if -ndim <= axis < ndim}
    return (*[axis for axis in range(ndim) if axis not in kept], *kept.values())


def _axis(call: Call, dialect: Dialect) -> int:
    if not call.x.ndim:
        raise InvalidCall("axis", f"{call.op} needs an axis, and a 0-d tensor has none")
    return checked_axes(call.args["axis"], call.x.ndim, dialect)[0]


def _joined(call: Call, dialect: Dialect) -> Shape:
    shapes = list(call.shapes.values())
    if len({tensor.dtype for tensor in call.inputs.values()}) > 1:
        raise UndefinedCall("promoting the inputs of concat is left to each library")
    if (0,) in shapes and (call.args["axis"] not in (0, -1) or {len(shape) for shape in shapes} != {1}):
        raise UndefinedCall("PyTorch skips an empty vector whatever the axis is, and other libraries do not")
    axis = _axis(call, dialect)
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) > 1:
        raise InvalidCall("shape", f"{' and '.join(str(list(one)) for one in shapes)} differ beside the axis")
    return (*shapes[0][:axis], sum([shape[axis] for shape in shapes]), *shapes[0][axis + 1 :])


def _parted(upstream: Array, call: Call, context: Context) -> dict[str, Enclosure]:
    axis = call.args["axis"]
    ends = np.cumsum([shape[axis] for shape in call.shapes.values()])
    return dict(zip(call.inputs, map(Enclosure, np.split(upstream, ends[:-1], axis)), strict=True))


def _window(call: Call) -> tuple[slice, ...]:
    args = call.args
    return (*[slice(None)] * (args["axis"] % call.x.ndim), slice(args["start"], args["stop"], args["step"]))


def _sliced(call: Call, dialect: Dialect) -> Shape:
    axis, shape = _axis(call, dialect), call.x.shape
    if not call.args["step"]:
        raise InvalidCall("argument", "step must not be 0")
    return (*shape[:axis], len(range(shape[axis])[_window(call)[-1]]), *shape[axis + 1 :])


def _padded(upstream: Array, call: Call, context: Context) -> dict[str, Enclosure]:
    whole = np.zeros(call.x.shape, upstream.dtype)
    whole[_window(call)] = upstream
    return {"x": Enclosure(whole)}


def _stretched(call: Call, dialect: Dialect) -> Shape:
    shape: Shape = call.args["shape"]
    if min(shape, default=0) < 0:
        raise UndefinedCall("a negative size is left to each library")
    if _holding(shape, call.shapes, call.args) != shape:
        raise InvalidCall("shape", f"{list(call.x.shape)} does not broadcast to {list(shape)}")
    return shape


def _holding(shape: Shape, shapes: Shapes, args: Args) -> Shape:
    """With x's own size wherever that is not 1."""
    rank = max(len(shape), len(shapes["x"]))
    wanted, own = ((1,) * (rank - len(one)) + one for one in (shape, shapes["x"]))
    return tuple([size if mine == 1 else mine for size, mine in zip(wanted, own, strict=True)])


def _move(
    name: str,
    summary: str,
    signature: Signature,
    shape: Callable[[Call, Dialect], Shape],
    forward: Callable[[Call, Context], Array],
    backward: Callable[[Array, Call, Context], Mapping[str, Enclosure]],
) -> Op:
    def gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
        assert call.grad
        return backward(call.grad.values, call, context)

    listed = [arg.name for arg in signature.args if arg.kind == "integers"]
    return Op(
        name,
        summary,
        signature,
        lambda call, context: {"values": _moved(forward(call, context))},
        gradient,
        algebra="move",
        infer=lambda call, dialect: TensorType(call.x.dtype, shape(call, dialect)),
        terms=lambda call: 1,
        complete=_as_tuple(listed[0]) if listed else None,
    )


_SHAPES = ((-1,), (2, -1), (-1, 3), (4, 6), (1, -1, 1), (3, 2, 4), (2, -1, 4, 1), (16, 5, 3), ())
_PERMUTATIONS = (
    (4, 3, 2, 1, 0),
    (1, 2, 3, 4, 0),
    (4, 3, 2, 0, 1),
    (0, 2, 1, 3, 4),
    (-1, -2),
    (0, -1, 1, 2),
    (),
)
_STRETCHED = ((3, 4), (2, 3, 5), (7,), (2, 1, 3, 2), (16, 1), (1, 1, 1), (3, 0), ())
_AXIS = Arg("axis", "axis", 0, meaning="The axis along which it works.")

OPS = (
    _move(
        "reshape",
        "The elements of x, in row-major order, in another shape.",
        Signature(
            (Input("x"),),
            args=(Arg("shape", "integers", ..., _SHAPES, "One size may be -1, for the rest.", _same_size),),
        ),
        _reshaped,
        lambda call, context: call.x.values.reshape(context.result.shape),
        lambda upstream, call, context: {"x": Enclosure(upstream.reshape(call.x.shape))},
    ),
    _move(
        "permute_dims",
        "x with its axes in another order.",
        Signature(
            (Input("x"),),
            args=(
                Arg("axes", "integers", ..., _PERMUTATIONS, "The axis of x for each new one.", _same_rank),
            ),
        ),
        _permuted,
        lambda call, context: call.x.values.transpose(call.args["axes"]),
        lambda upstream, call, context: {
            "x": Enclosure(upstream.transpose(np.argsort([axis % call.x.ndim for axis in call.args["axes"]])))
        },
    ),
    _move(
        "concat",
        "Two or three tensors, one after the other along an axis.",
        Signature(
            (
                Input("x", "*rest first@axis"),
                Input("y", "*rest second@axis"),
                Input("z", "*rest third@axis", optional=True),
            ),
            (Output(),),
            (_AXIS,),
            along=("first", "second"),
        ),
        _joined,
        lambda call, context: np.concatenate(context.arrays, call.args["axis"]),
        _parted,
    ),
    _move(
        "slice",
        "x[start:stop:step] along an axis, as Python slices: an end that is out of range is clamped.",
        Signature(
            (Input("x", "*rest length@axis"),),
            args=(
                _AXIS,
                Arg("start", "integer", None, (0, 1, 2, -1, -3, 17, -1000), "None is the first end."),
                Arg(
                    "stop", "integer", None, (3, -1, 16, -2, 1000, 0), "It is left out. None is past the end."
                ),
                Arg("step", "integer", 1, (1, 2, 3, 7), "It is not 0. A negative one runs backward."),
            ),
            along=("length",),
        ),
        _sliced,
        lambda call, context: call.x.values[_window(call)],
        _padded,
    ),
    _move(
        "broadcast_to",
        "x repeated along new leading axes, and along its axes of size 1.",
        Signature(
            (Input("x", "*#dims"),),
            args=(Arg("shape", "integers", ..., _STRETCHED, "The result's.", _holding),),
        ),
        _stretched,
        lambda call, context: np.broadcast_to(call.x.values, context.result.shape),
        lambda upstream, call, context: {"x": Steps.backward(context).summed_to(call.x.shape, upstream)},
    ),
)
