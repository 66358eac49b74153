"""Spread calls: a few rows of a huge tensor, whose other rows are zero, are judged by themselves."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from opconform.reference.expectation import Expectation
from opconform.reference.model.call import Call, InvalidCall, Tensor, TensorType, UndefinedCall
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import NUMPY, Array

_MOST_ROWS = 64
_MOST_ELEMENTS = 2**36
# Counts at which something overflows: a launch grid's second axis, a float32's integers, 32-bit offsets.
_ROW_LIMITS = (2**31, 2**24, 2**23, 2**16)
_OFFSET_LIMITS = (2**31, 2**32)


def spread_inputs(call: Call) -> list[str]:
    """The inputs whose first axis is that of the first input."""
    axes = call.declaration.signature.axes(call.shapes, call.args)
    first = next(iter(axes.values()))[0]
    return [
        name
        for name, dims in axes.items()
        if dims and dims[0].names == first.names and call.inputs[name].shape[0] == call.x.shape[0]
    ]


def spread_tensors(call: Call) -> list[str]:
    """Those of `call.tensors` that are spread. Every upstream is."""
    return [*spread_inputs(call), *[name for name in call.tensors if name not in call.inputs]]


def is_spread(call: Call, output: str) -> bool:
    """Every output is, but for the gradient of an input that is not, such as a weight."""
    return not output.startswith("grad.") or output.removeprefix("grad.") in spread_inputs(call)


def sampled_rows(call: Call) -> Array:
    """Where the call's rows lie: last, first, on both sides of each limit, and the rest evenly."""
    count, total = call.x.shape[0], call.spread
    length, width = math.prod(call.x.shape[1:]), NUMPY[call.x.dtype].itemsize
    limits = [limit // (length * unit) for unit in (1, width) for limit in _OFFSET_LIMITS]
    wanted = [total - 1, 0, *[row + step for row in (*limits, *_ROW_LIMITS) for step in (0, -1)]]
    wanted += [total * part // count for part in range(count)]
    return np.array(sorted([row for row in dict.fromkeys(wanted) if 0 <= row < total][:count]))


def widened(call: Call, values: Mapping[str, Array] | None = None) -> Call:
    """The call that the library gets. Without `values`, the tensors that are spread hold placeholders."""
    if not (call.spread and call.result):
        return call
    tensors = call.tensors
    for name in spread_tensors(call):
        small, shape = tensors[name], (call.spread, *tensors[name].shape[1:])
        held = values[name] if values else np.broadcast_to(small.values[:1], shape)
        tensors[name] = Tensor(held, small.dtype, shape, small.layout)
    return replace(
        call,
        inputs={name: tensors[name] for name in call.inputs},
        grad=tensors.get("grad") if call.grad else None,
        later_grads={name: tensors[f"upstream.{name}"] for name in call.later_grads},
        result=TensorType(call.result.dtype, (call.spread, *call.result.shape[1:])),
        spread=0,
    )


def spread_problem(call: Call) -> str | None:
    """Why the call cannot be spread over `call.spread` rows, as far as its signature says."""
    signature, x = call.declaration.signature, call.x
    if call.out or call.repeat:
        return "a spread call has no destination, and is not repeated"
    if not (x.ndim and x.size and 2 <= x.shape[0] <= min(_MOST_ROWS, call.spread)):
        return f"a spread call has 2 to {_MOST_ROWS} rows that are not empty, and at least as many to lie in"
    try:
        axes, names = signature.axes(call.shapes, call.args), spread_tensors(call)
    except InvalidCall as error:
        return str(error)
    dimension = next(iter(axes.values()))[0].name
    inner = [name for dims in axes.values() for dim in dims[1:] for name in dim.names]
    inner += [name for dims in axes.values() if dims and not dims[0].name for name in dims[0].names]
    inner += [name for one in signature.inputs if one.below for name in one.limit.names]
    if not dimension or group_of(dimension) in signature.along or dimension in inner:
        return f"{call.op} does not treat each row of its first axis by itself"
    if call.spread not in signature.sizes.get(dimension, (call.spread,)):
        return f"{dimension} cannot be {call.spread}"
    for name in names:
        tensor = call.tensors[name]
        if tensor.layout != "contiguous" or tensor.strides is not None:
            return f"{name} must be contiguous to be spread"
        if call.spread * math.prod(tensor.shape[1:]) > _MOST_ELEMENTS:
            return f"{name} would have more than 2^36 elements"
    for name in call.inputs:
        declared = signature.input(name)
        least, most = declared.values if isinstance(declared.values, tuple) else (0, 0)
        if declared.make or (name in names and (isinstance(declared.values, str) or not least <= 0 <= most)):
            return f"the values of {name} do not allow for rows of zeros"
    return None


def check_spread(expectation: Expectation, expect: Callable[[Call], Expectation]) -> None:
    """Raises UndefinedCall unless rows of zeros among the call's own leave its exact outputs as they are.

    A signature cannot say that of a formula, nor of a weight's gradient, which a row of zeros may make NaN.
    """
    call = expectation.call
    if problem := spread_problem(call):
        raise UndefinedCall(problem)
    count = call.x.shape[0]
    rows, total = np.cumsum(np.resize([2, 1, 3], count)) - 1, 2 * count + 3
    padded = {}
    for name in spread_tensors(call):
        small = call.tensors[name]
        if small.shape[:1] != (count,):
            raise UndefinedCall(f"not every output of {call.op} has the rows of its first input")
        padded[name] = np.zeros((total, *small.shape[1:]), small.values.dtype)
        padded[name][rows] = small.values
    wide = expect(widened(replace(call, spread=total), padded)).outputs
    for name, expected in expectation.outputs.items():
        shape = (total, *expected.shape[1:]) if is_spread(call, name) else expected.shape
        if name in wide and wide[name].shape == shape:
            found = wide[name].exact[rows] if is_spread(call, name) else wide[name].exact
            if found.shape == expected.shape and _same(found, expected.exact):
                continue
        raise UndefinedCall(f"{name} depends on more than the rows that the case holds")


def _same(first: Array, second: Array) -> bool:
    """But for the reference's own rounding, which varies with the shape."""
    first, second = (
        one.astype(np.complex128 if one.dtype.kind == "c" else np.float64) for one in (first, second)
    )
    scale = np.abs(second[np.isfinite(second)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=1e-12 * scale, equal_nan=True))
