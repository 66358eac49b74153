"""Declare an op that works element by element.

The builder handles broadcasting, type promotion, rounding, special values and gradients.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.reference.bounds.accuracy import Accuracy, approximate, beside, either
from opconform.reference.bounds.balls import Steps, Value
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.float8 import saturated
from opconform.reference.bounds.integers import overflowed
from opconform.reference.bounds.intervals import OPEN, Enclosure, signed_zeros
from opconform.reference.bounds.slopes import Slope, Slopes, terms
from opconform.reference.model.call import Call, TensorType, UndefinedCall, signature_shape
from opconform.reference.model.dialects import ACCURACY, Dialect
from opconform.reference.model.dtypes import (
    ALL_FLOATS,
    COMPLEX,
    FLOATS,
    FORMATS,
    INEXACT,
    NUMPY,
    TYPES,
    Array,
    convert,
)
from opconform.reference.model.promotion import common_dtype, float_for
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Algebra, Op

PART = "part"  # as a result's dtype: the operands', or that of their parts if they are complex

Operands = dict[str, Array]  # the inputs that a call has, each in the dtype in which it is read
Points = Sequence[float] | Callable[..., Sequence[float]]


@dataclass(frozen=True)
class Elementwise:
    """What an op does with its elements. Each function gets the inputs in order, then `**args`.

    An input that a call leaves out is None. `accuracy` is an `Accuracy`, and `steps` are `Slopes`.
    """

    # The exact value. It gets floats widened, and integers as they are.
    function: Callable[..., Array]
    inputs: tuple[Input, ...]
    dtypes: tuple[str, ...]
    dtype: str
    # How far off an answer may be in the accumulator's dtype: a number, or `ulps(accuracy)`. With 0 and no
    # `error` it must be correctly rounded, and so must `function` be in float64, as NumPy's arithmetic is.
    ulps: float | Callable[[Accuracy], float] = 0
    error: Callable[..., Any] | None = None  # `error(accuracy, ...)`: an absolute error on top of those
    rounds: bool = True  # if not, its result is always a value of the dtype, and `function` gets that dtype
    # Whether it has the special values of IEEE 754: a zero keeps its sign, and a whole result at zero or at
    # an infinity is exact. With several inputs, `pinned` says where the result is exact.
    special_values: bool = False
    pinned: Callable[..., Array] | None = None
    # `amend(found, context, ...)` adds to the enclosure the other answers that a convention allows.
    amend: Callable[..., Enclosure] | None = None
    defined: Callable[..., Array] | None = None  # a library may raise on a call with any other element
    on_complex: Callable[..., Enclosure] | None = None  # `on_complex(accuracy_of, ...)`, for complex operands
    promotes: bool = False  # it takes mixed dtypes and Python numbers; and integers, if it is one of floats
    divides: bool = False  # it promotes integers as a quotient does
    wraps: bool = False  # an integer result can overflow
    # `derivative(steps, ...)` gives the `Slope`, or with several inputs a list of them.
    derivative: Callable[..., Slope | list[Slope]] | None = None
    # In its place, `gradient(steps, upstream, ...)` gives each input's gradient, as if none were broadcast.
    gradient: Callable[..., Sequence[Value]] | None = None
    points: Points = ()  # the floats at which it is hard, or `points(format, **args)`
    integer_points: Points = ()  # the same for integers, or `integer_points(bits)`

    def infer(self, call: Call, dialect: Dialect) -> TensorType:
        shape, dtype = signature_shape(call), self._operand_dtype(call, dialect)
        return TensorType({T: dtype, PART: TYPES[dtype].parts[0]}.get(self.dtype, self.dtype), shape)

    def evaluate(self, call: Call, context: Context) -> Mapping[str, Enclosure]:
        dtype = self._operand_dtype(call, context.dialect)
        if dtype not in INEXACT and context.floating and context.result.dtype in self.dtypes:
            dtype = context.result.dtype  # in this dialect, integers pass through a float
        readings = [self._enclose(context, dtype, one) for one in self._readings(context, dtype)]
        found = functools.reduce(either, readings)
        return {"values": found if context.result.shape else found.map(np.squeeze)}

    def differentiate(self, call: Call, context: Context) -> Mapping[str, Enclosure]:
        assert call.grad
        steps, tensors = Steps.backward(context), call.inputs
        wanted = [
            name
            for name, one in tensors.items()
            if one.dtype in FLOATS and not one.is_scalar and context.wants(name)
        ]
        if self.gradient:
            given = self.gradient(steps, call.grad.values, *context.arrays, **call.args)
            found = dict(zip(tensors, given, strict=True))
            return {name: steps.summed_to(tensors[name].shape, found[name]) for name in wanted}
        assert self.derivative
        dtype = self._operand_dtype(call, context.dialect)
        operands = next(self._readings(context, dtype))
        forward, wide = self._enclose(context, dtype, operands), self._spread(operands, steps.wide.widen)
        steps = Slopes(steps.wide, steps.stored, Accuracy(context, dtype, forward.exact), forward)
        slopes = self.derivative(steps, *wide, **call.args)
        by_name = dict(zip(self._names, slopes if isinstance(slopes, list) else [slopes], strict=False))
        upstream = np.atleast_1d(steps.wide.widen(call.grad.values))
        gradients = {}
        for name in wanted:
            each, shape = terms(steps, upstream, by_name[name], _present(wide)), tensors[name].shape
            if shape == each.shape or not context.result.shape:
                gradients[name] = each if shape else each.map(np.squeeze)
            else:
                addends = each.exact if each.is_exact else each
                gradients[name] = steps.summed_to(shape, addends, undefined=_undefined(each))
        return gradients

    def hard_points(self, dtype: str, args: Mapping[str, Any]) -> Sequence[float]:
        if dtype not in INEXACT:
            whole = self.integer_points
            return whole(8 * NUMPY[dtype].itemsize) if callable(whole) else whole
        form = FORMATS[dtype]
        points = self.points(form, **args) if callable(self.points) else self.points
        return [float(one) for one in points if abs(one) <= form.largest]

    @functools.cached_property
    def _names(self) -> list[str]:
        return [one.name for one in self.inputs]

    @functools.cached_property
    def _own_dtypes(self) -> dict[str, tuple[str, ...]]:
        """Of the inputs that take no part in promotion, such as a mask."""
        return {one.name: one.dtypes for one in self.inputs if one.dtypes != (T,)}

    def _operand_dtype(self, call: Call, dialect: Dialect) -> str:
        if not self.promotes:
            return call.x.dtype
        for name, dtypes in self._own_dtypes.items():
            if name in call.inputs and call.inputs[name].dtype not in dtypes:
                raise UndefinedCall(f"{name} of {call.inputs[name].dtype} is left to each library")
        operands = [one for name, one in call.inputs.items() if name not in self._own_dtypes]
        dtype = common_dtype(operands, dialect)
        if self.rounds and set(self.dtypes) <= set(INEXACT):
            dtype = float_for(dtype, operands, dialect, self.divides)
        if dtype not in self.dtypes:
            raise UndefinedCall(f"{call.op} of {dtype} is left to each library")
        return dtype

    def _readings(self, context: Context, dtype: str) -> Iterator[Operands]:
        """The operands in `dtype`, and then in each other way in which a sound method may read them."""
        given = {name: np.atleast_1d(one.values) for name, one in context.call.inputs.items()}

        def read(cast: Callable[[Array], Array]) -> Operands:
            return {name: one if name in self._own_dtypes else cast(one) for name, one in given.items()}

        yield (operands := read(lambda one: convert(one, dtype)))
        if dtype not in ALL_FLOATS or not self.rounds:
            return
        # An operand of another dtype may go straight to the accumulator, or into an approximate function.
        if any(operands[name] is not one for name, one in given.items()):
            wider = ["float32"] * TYPES[dtype].is_narrow + ["float64"] * bool(
                self.ulps and dtype != "float64"
            )
            yield from [read(functools.partial(convert, dtype=one)) for one in wider]
        if self.ulps and dtype in ("float32", "bfloat16") and context.dialect[ACCURACY] == "fast":
            normal = FORMATS[dtype].smallest_normal
            if any(((np.abs(one) < normal) & (one != 0)).any() for one in operands.values()):
                yield {name: np.where(np.abs(one) < normal, one * 0, one) for name, one in operands.items()}

    def _spread(self, operands: Operands, cast: Callable[[Array], Array] = np.asarray) -> list[Any]:
        """Each input in order, in the result's shape."""
        arrays = [one if name in self._own_dtypes else cast(one) for name, one in operands.items()]
        spread = dict(zip(operands, np.broadcast_arrays(*arrays) if arrays[1:] else arrays, strict=True))
        return [spread.get(name) for name in self._names]

    def _check_defined(self, call: Call, given: list[Any]) -> None:
        """The first call of a repeated one has zeros among its values, and so has a tensor that is spread."""
        if not self.defined:
            return
        seen = [given]
        if call.repeat or call.spread:
            seen.append([None if one is None else np.zeros(1, one.dtype) for one in given])
        if not all(np.all(self.defined(*one, **call.args)) for one in seen):
            raise UndefinedCall(f"a library may refuse {call.op} of some of these values")

    def _enclose(self, context: Context, dtype: str, operands: Operands) -> Enclosure:
        args, given = context.args, self._spread(operands)
        self._check_defined(context.call, given)
        if dtype in COMPLEX and self.on_complex:
            wide = self._spread(operands, context.arithmetic(dtype).widen)
            return self.on_complex(functools.partial(Accuracy, context, TYPES[dtype].parts[0]), *wide, **args)
        if dtype not in INEXACT or not self.rounds:
            exact = np.asarray(self.function(*given, **args))
            if self.wraps and dtype not in INEXACT:
                estimate = self.function(*self._spread(operands, lambda one: one.astype(np.float64)), **args)
                found = overflowed(exact, estimate, context)
            else:
                found = self._exactly(exact, context)
        else:
            wide = self._spread(operands, context.arithmetic(dtype).widen)
            found, given = self._rounded(context, dtype, given, wide), wide
            found = saturated(found, context.result.dtype, context.dialect)
        return self.amend(found, context, *given, **args) if self.amend else found

    def _rounded(self, context: Context, dtype: str, given: list[Any], wide: list[Any]) -> Enclosure:
        args = context.args
        exact = np.asarray(self.function(*wide, **args))
        if exact.dtype.kind != "f":
            return Enclosure(exact)
        accuracy = Accuracy(context, dtype, exact)
        ulps = self.ulps(accuracy) if callable(self.ulps) else self.ulps
        if not ulps and not self.error:
            if dtype == "float64":
                exact = beside(exact, self.function(*given, **args))
            return self._exactly(exact, context)
        error = self.error(accuracy, *wide, **args) if self.error else 0
        pinned = self.pinned(*given, **args) if self.pinned else None
        if self.special_values and not given[1:] and (limits := (given[0] == 0) | np.isinf(given[0])).any():
            pinned = limits & (exact == np.rint(exact))
        return approximate(accuracy, ulps, error, pinned, self.special_values)

    def _exactly(self, exact: Array, context: Context) -> Enclosure:
        if context.result.dtype not in INEXACT:
            return Enclosure(exact)
        found = Enclosure(exact.astype(np.float32) if exact.itemsize < 4 else exact)
        if not self.special_values:
            return found
        if exact.dtype.kind == "c":
            return signed_zeros(found)
        small = np.abs(found.exact) < FORMATS.get(context.stored, FORMATS["float16"]).smallest_normal
        return signed_zeros(found, small) if small.any() else found


def _undefined(found: Enclosure) -> Array | bool:
    """The elements that have no defined value."""
    return found.also is not None and (found.also & OPEN != 0) & (found.high - found.low == np.inf)


def _present(arrays: list[Any]) -> list[Array]:
    return [one for one in arrays if one is not None]


def elementwise_op(
    name: str,
    summary: str,
    function: Callable[..., Array],
    *,
    inputs: tuple[str | Input, ...] = ("x",),
    order: tuple[str, ...] = (),
    args: tuple[Arg, ...] = (),
    dtypes: tuple[str, ...] = FLOATS,
    dtype: str = T,
    algebra: Algebra = "pointwise",
    logarithmic: bool = False,
    addends: tuple[str, ...] = (),
    **rules: Any,
) -> Op:
    """An op whose inputs broadcast against each other. `rules` are the other fields of `Elementwise`.

    `function(*inputs, **args)` gives the exact value, and `dtype` is the result's. With `on_complex`,
    the complex dtypes are added to `dtypes`.
    """
    dims = "*#dims" if len(inputs) > 1 else "*dims"
    declared = tuple([Input(one, dims) if isinstance(one, str) else one for one in inputs])
    dtypes += COMPLEX if rules.get("on_complex") else ()
    op = Elementwise(function, declared, dtypes, dtype, **rules)
    output = Output(dims="*dims", dtype=T if dtype == PART else dtype)
    return Op(
        name,
        summary,
        Signature(declared, (output,), args, dtypes, order=order),
        op.evaluate,
        op.differentiate if op.gradient or op.derivative else None,
        algebra=algebra,
        infer=op.infer if op.promotes else None,
        addends=addends,
        logarithmic=logarithmic,
        points=op.hard_points,
        defined=op.defined,
    )
