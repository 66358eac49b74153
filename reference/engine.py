"""From a call and a dialect to what a library must answer."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opconform.reference.blocks import combined
from opconform.reference.bounds.allowances import Allowance
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.integers import INT_ACCUMULATOR, nearest_integers
from opconform.reference.bounds.intervals import Enclosure, Expected, either_reading, flushed, hull, rounded
from opconform.reference.chunking import gradients_of, outputs_of
from opconform.reference.expectation import Expectation
from opconform.reference.model.call import Call, Destination, InvalidCall, Tensor, TensorType, UndefinedCall
from opconform.reference.model.dialects import DESTINATION_DTYPE, WRONG_DESTINATION, Dialect
from opconform.reference.model.dtypes import FLOATS, FORMATS, INTS, NUMPY, TYPES, convert, dtype_name
from opconform.reference.model.layouts import allocated_shape
from opconform.reference.model.placement import check_layouts, check_result_layouts, strides_problem
from opconform.reference.model.signature import T
from opconform.reference.op import Op
from opconform.reference.spreading import check_spread


def expect(
    call: Call,
    dialect: Mapping[str, str] | None = None,
    *,
    returns: str | None = None,
    narrow: bool = False,
    without: frozenset[Allowance] = frozenset(),
    skim: bool = False,
) -> Expectation:
    """What is acceptable for `call` in `dialect`, which lists the switches that differ from PyTorch's.

    `returns` is a result dtype other than the op's. `narrow` admits an accumulator of the result's dtype.
    `without` withholds the allowance for overflow, for underflow, or both. `skim` saves a pass over an output
    that is too large to hold, and makes the expectation provisional.
    """
    op, answers = call.declaration, Dialect(dialect or {})
    try:
        with np.errstate(all="ignore"):
            result = result_type(call, answers)
            if op.estimate:
                expectation = op.estimate(completed(call, result, result, answers), answers, returns)
            else:
                stored = returns if returns and not call.out else result.dtype
                if call.grad:
                    call = replace(call, grad=_fit_upstream(op, call.grad, call, result, stored))
                context = Context(call, answers, result, stored, without, narrow, may_skim=skim)
                outputs = _all_readings(op, context)
                if context.skimmed:  # the unread part may ask any switch
                    answers.asked |= dialect or {}
                if stored != result.dtype:
                    result = TensorType(stored, result.shape)
                done = completed(call, result, result, answers)
                expectation = Expectation(done, outputs, provisional=context.skimmed)
            if call.spread:
                check_spread(expectation, lambda other: expect(other, dialect, returns=returns))
    except InvalidCall as error:
        invalid = completed(call, _guess_result(op, call), None, answers)
        if (out := invalid.out) and (problem := strides_problem(out.shape, out.layout, out.strides)):
            return Expectation(replace(call, dialect=answers.asked), undefined=f"the destination: {problem}")
        return Expectation(invalid, error=error)
    except UndefinedCall as reason:
        return Expectation(replace(call, dialect=answers.asked), undefined=str(reason))
    return expectation


def result_type(call: Call, dialect: Dialect) -> TensorType:
    """The type of the first output, with no value computed. Raises InvalidCall or UndefinedCall."""
    op = call.declaration
    _check_inputs(op, call)
    result = op.result(call, dialect)
    if call.out or call.grad:
        check_result_layouts(call, result)
    if call.out:
        _check_destination(call.out, result, dialect, op.strict_destination)
    return result


def _check_inputs(op: Op, call: Call) -> None:
    for name, tensor in call.inputs.items():
        if tensor.shape and min(tensor.shape) < 0:
            raise InvalidCall("shape", f"{name} has a negative dimension")
        if tensor.layout == "any":
            raise InvalidCall("layout", f"{name} is an input, so its layout cannot be left open")
        if tensor.layout == "coo" and not op.signature.input(name).sparse:
            raise UndefinedCall(f"{op.name} is not defined here for sparse tensors")
    check_layouts(call)


def _check_destination(out: Destination, result: TensorType, dialect: Dialect, strict: bool) -> None:
    shape = result.shape if out.shape is None else out.shape
    if shape and min(shape) < 0:
        raise InvalidCall("shape", "the destination has a negative dimension")
    fits = shape == result.shape or out.dynamic == "unbounded"
    fits = fits or (out.dynamic == "bounded" and math.prod(shape) >= math.prod(result.shape))
    if not fits and dialect[WRONG_DESTINATION] == "error":
        message = f"the destination has shape {list(shape)}, but the result {list(result.shape)}"
        raise InvalidCall("shape", message, WRONG_DESTINATION.name)
    if out.dtype not in (None, result.dtype):
        # An op that gives a meaning to the destination's dtype returns it as the result's.
        if strict and dialect[DESTINATION_DTYPE] == "error":
            message = f"the destination is {out.dtype}, but the result {result.dtype}"
            raise InvalidCall("dtype", message, DESTINATION_DTYPE.name)
        raise UndefinedCall(f"storing a {result.dtype} result as {out.dtype} is left to each library")


def _fit_upstream(op: Op, upstream: Tensor, call: Call, result: TensorType, dtype: str) -> Tensor:
    shape = result.shape
    if op.gradient is None:
        raise UndefinedCall(f"{op.name} has no gradient")
    if not {dtype, result.dtype, call.typical.dtype} <= set(FLOATS):
        raise UndefinedCall("only floats have gradients")
    if upstream.shape not in ((), shape):
        raise UndefinedCall(f"the upstream has shape {list(upstream.shape)}, but the result {list(shape)}")
    values = np.asarray(np.broadcast_to(convert(upstream.values, dtype), shape), order="C")
    return Tensor(values, dtype, shape, upstream.layout, strides=upstream.strides)


def _all_readings(op: Op, context: Context) -> dict[str, Expected]:
    """The hull over each permitted reading of the inputs: cast once or twice, flushed or not."""
    outputs = _evaluate(op, context)
    others = [replace(context, casts_twice=True)] if context.cast_matters else []
    for call in (_flush_inputs(context), _cast_upstream(context.call)):
        if call:
            others.append(replace(context, call=call))
    for other in others:
        reading = _evaluate(op, other)
        outputs = {
            name: combined(either_reading, expected, reading[name]) for name, expected in outputs.items()
        }
    return outputs


def _evaluate(op: Op, context: Context) -> dict[str, Expected]:
    call, stored = context.call, context.stored
    # Indices and counts are int64, so this catches only integers that are values.
    may_round = (
        stored in INTS
        and NUMPY[stored].itemsize <= 4
        and op.algebra != "logic"
        and not op.signature.sparse
        and "float32" in op.signature.dtypes
        and context.dialect[INT_ACCUMULATOR] != "exact"
    )
    if may_round and (context.dialect[INT_ACCUMULATOR] == "float32" or call.x.dtype in FLOATS):
        context = replace(context, result=TensorType("float32", context.result.shape))

    def finish(name: str, found: Enclosure) -> Expected:
        if name != op.outputs[0]:
            return _stored(found, _later_dtype(op, name, found, call), context)
        if may_round:
            single = rounded(found, "float32")
            either = found.but(
                low=np.minimum(found.low, single.low), high=np.maximum(found.high, single.high)
            )
            found = nearest_integers(either, stored)
        return _stored(found, stored, context)

    outputs = outputs_of(context, finish)
    if call.grad:
        gradients = gradients_of(
            context, lambda name, found: _gradient(found, call.inputs[name].dtype, context)
        )
        outputs |= {f"grad.{name}": expected for name, expected in gradients.items()}
    return outputs


def _later_dtype(op: Op, name: str, found: Enclosure, call: Call) -> str:
    output = op.signature.outputs[op.outputs.index(name)]
    declared = call.inputs[output.updates].dtype if output.updates else output.dtype
    if (op.signature.sparse or op.algebra == "sort") and declared in INTS:  # a dialect decides their dtype
        return dtype_name(found.exact)
    return call.x.dtype if declared == T else declared


def _stored(found: Enclosure, dtype: str, context: Context) -> Expected:
    expected = rounded(found, dtype)
    return flushed(expected) if context.flushes(dtype) else expected


def _gradient(found: Enclosure, dtype: str, context: Context) -> Expected:
    """A gradient in its input's dtype. On its way back through a cast it may be rounded to the result's."""
    direct = _stored(found, dtype, context)
    if dtype == context.result.dtype:
        return direct
    before = _stored(found, context.result.dtype, context)
    return hull(direct, _stored(Enclosure(before.exact, before.low, before.high), dtype, context))


def _flush_inputs(context: Context) -> Call | None:
    """The call with subnormal inputs read as zero, if the dialect allows that and there are any."""
    call = context.call
    changed = {}
    for name, tensor in (*call.inputs.items(), ("grad", call.grad)):
        if tensor and context.flushes(tensor.dtype):
            whole, normal = tensor.values, FORMATS[TYPES[tensor.dtype].parts[0]].smallest_normal
            values = np.stack([whole.real, whole.imag], -1) if whole.dtype.kind == "c" else whole
            subnormal = (values < normal) & (values > -normal) & (values != 0)
            if subnormal.any():
                values = np.where(subnormal, values * values.dtype.type(0), values)
                changed[name] = replace(tensor, values=values.view(whole.dtype).reshape(whole.shape))
    if not changed:
        return None
    return replace(call, grad=changed.pop("grad", call.grad), inputs={**call.inputs, **changed})


def _cast_upstream(call: Call) -> Call | None:
    """The call with its upstream cast to the input's dtype first, as in PyTorch's cumsum, if it matters."""
    dtype = call.typical.dtype
    if not call.grad or dtype in (call.grad.dtype, "float64"):
        return None
    values = convert(convert(call.grad.values, "float32"), dtype)
    if np.array_equal(values.astype(np.float64), call.grad.values.astype(np.float64)):
        return None
    return replace(call, grad=replace(call.grad, values=values, dtype=dtype))


def _guess_result(op: Op, call: Call) -> TensorType:
    """A destination for a call that has no result, such that the destination is not why it is refused."""
    if call.out and all(min(tensor.shape, default=0) >= 0 for tensor in call.inputs.values()):
        axis = op.signature.axis
        for args in (call.args, {**call.args, axis.name: 0}) if axis else (call.args,):
            with contextlib.suppress(InvalidCall, UndefinedCall):
                return op.result(replace(call, out=None, args=args), Dialect({}))
    requested = next((call.args[arg.name] for arg in op.args if arg.kind == "dtype"), None)
    return TensorType(requested or call.x.dtype, allocated_shape(call.x.shape))


def completed(call: Call, like: TensorType, result: TensorType | None, dialect: Dialect) -> Call:
    """The call as an adapter gets it. What its destination leaves open is taken from `like`."""
    out = call.out
    if out:
        out = replace(
            out, dtype=out.dtype or like.dtype, shape=like.shape if out.shape is None else out.shape
        )
    grad = call.grad if result else None
    # `replace` would take a tenth of the time of a small call.
    return Call(
        call.op,
        call.inputs,
        call.args,
        out,
        grad,
        call.repeat,
        result,
        dialect.asked,
        call.declaration,
        call.later_grads,
        call.spread,
    )
