"""The ops that work lane by lane."""

import operator
import re
from collections.abc import Callable

import numpy as np

from opconform.simulator import floats, libdevice
from opconform.simulator.errors import Unsupported
from opconform.simulator.floats import F32, F64, widened
from opconform.simulator.ir import Op
from opconform.simulator.memory import ADDRESS
from opconform.simulator.values import (
    ARBITRARY,
    UNSIGNED,
    Array,
    Builder,
    Function,
    Origins,
    Partial,
    Rule,
    Source,
    Value,
    data_of,
    general,
    joint_origin,
    lanewise,
    origin_of,
    unsigned,
    with_origin,
)

_UNPREDICTABLE = 4096  # lanes


def _signed(array: Array) -> Array:
    """A true i1 is -1 when it is read with a sign."""
    return -array.astype(np.int8) if array.dtype.kind == "b" else array


def _integer(function: Function, op: Op, signed: bool = True) -> Function:
    dtype, read = op.output.dtype, _signed if signed else unsigned
    if dtype.kind == "b":
        return lambda *arrays: (function(*map(read, arrays)) & 1).astype(bool)
    return function if signed else lambda *arrays: function(*map(unsigned, arrays)).view(dtype)


def _integers(function: Function, signed: bool = True) -> Builder:
    return lambda op, _: lanewise(_integer(function, op, signed))


def _floats(function: Function) -> Builder:
    def build(op: Op, _: Origins) -> Rule:
        dtype = op.output.dtype
        if dtype.itemsize >= 4:
            return lanewise(function)
        return lanewise(lambda *arrays: floats.converted(function(*map(widened, arrays)), dtype))

    return build


def _defined_and(holds: Callable[[Array], Array], value: Value) -> Array:
    return holds(value.data) & (value.origin == 0) if isinstance(value, Partial) else holds(value)


def _surviving(a: Value, b: Value, absorbs: Callable[[Array], Array]) -> Array:
    """The operands' origins, less the lanes that a defined one decides alone, as zero does a product."""
    origin = np.maximum(origin_of(a), origin_of(b))
    decided = _defined_and(absorbs, a) | _defined_and(absorbs, b)
    if data_of(a).dtype.kind not in "ib":
        decided = decided & (origin < ARBITRARY)  # NaN times zero is NaN
    return origin * ~decided


def _is_zero(array: Array) -> Array:
    return array == 0


def _absorbing(builder: Builder, absorbs: Callable[[Array], Array] = _is_zero) -> Builder:
    def build(op: Op, origins: Origins) -> Rule:
        function = builder(op, origins).defined
        return Rule(
            function, lambda a, b: with_origin(function(data_of(a), data_of(b)), _surviving(a, b, absorbs))
        )

    return build


def multiply_add(function: Function) -> Rule:
    def partial(a: Value, b: Value, c: Value) -> Value:
        product = Partial(data_of(a) * data_of(b), _surviving(a, b, _is_zero))
        return with_origin(function(data_of(a), data_of(b), data_of(c)), _surviving(product, c, np.isinf))

    return Rule(function, partial)


def _division(function: Function, signed: bool) -> Builder:
    def build(op: Op, origins: Origins) -> Rule:
        divide, by_zero = _integer(function, op, signed), origins.add(Source.DIVISION, op)

        def run(a: Value, b: Value) -> Value:
            divisor = data_of(b)
            result = divide(data_of(a), divisor)
            # Programs often agree on a quotient of their id. What follows from it is then computed once.
            if result.size == len(result) > 1 and result.flat[0] == result.flat[-1]:
                result = result if np.count_nonzero(result != result[:1]) else result[:1]
            if np.count_nonzero(divisor) < divisor.size:
                return Partial(
                    result, joint_origin((a, b, Partial(result, _defined_and(_is_zero, b) * by_zero)))
                )
            return Partial(result, joint_origin((a, b))) if Partial in (type(a), type(b)) else result

        return general(run)

    return build


def _select(condition: Value, a: Value, b: Value) -> Value:
    chosen, x, y = data_of(condition), data_of(a), data_of(b)
    origin = np.where(chosen, origin_of(a), origin_of(b))
    if isinstance(condition, Partial):
        matters = (x != y) | (origin_of(a) != origin_of(b))
        origin = np.maximum(origin, condition.origin * matters)
    return with_origin(np.where(chosen, x, y), origin)


def _where(condition: Array, a: Array, b: Array) -> Array:
    count = np.count_nonzero(condition)
    if count in (0, condition.size):
        return a if count else b
    if condition.size < _UNPREDICTABLE:
        return np.where(condition, a, b)
    # `np.where` branches on each lane, and that takes five times as long if the condition follows the data.
    return ((unsigned(a) ^ unsigned(b)) * condition ^ unsigned(b)).view(a.dtype)


def _build_select(op: Op, _: Origins) -> Rule:
    if op.inputs[0].shape == op.output.shape:
        return Rule(_where, _select)
    at = (slice(None), *[None] * len(op.output.shape))
    return Rule(
        lambda condition, a, b: np.where(condition[at], a, b),
        lambda condition, a, b: _select(condition[at], a, b),
    )


_RELATIONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "no": "rd"}


def _compare_integers(op: Op, _: Origins) -> Rule:
    relation = _RELATIONS[op.keyword[-2:]]
    if op.keyword[0] == "u":
        return lanewise(lambda a, b: relation(unsigned(a), unsigned(b)))
    if op.inputs[0].dtype.kind == "b":
        return lanewise(lambda a, b: relation(_signed(a), _signed(b)))
    return lanewise(relation)


def _compare_floats(op: Op, _: Origins) -> Rule:
    ordered: dict[str, Function] = _RELATIONS | {
        "ne": lambda a, b: (a < b) | (a > b),
        "rd": lambda a, b: (a == a) & (b == b),
    }
    if op.keyword[0] == "o":
        return lanewise(ordered[op.keyword[1:]])
    opposite = ordered[_OPPOSITES[op.keyword[1:]]]
    return lanewise(lambda a, b: ~opposite(a, b))


def _cast(read: Function) -> Builder:
    def build(op: Op, _: Origins) -> Rule:
        dtype = op.output.dtype
        if dtype.kind == "b":
            return lanewise(lambda array: (array & 1).astype(bool))
        if dtype.kind == "i":
            return lanewise(lambda array: read(array).astype(dtype))
        toward_zero = op.attribute("rounding") == "rtz"
        return lanewise(lambda array: floats.converted(read(array), dtype, toward_zero))

    return build


def _to_integer(signed: bool) -> Builder:
    def build(op: Op, _: Origins) -> Rule:
        dtype = op.output.dtype
        through = dtype if signed or dtype.kind == "b" else UNSIGNED[dtype.itemsize]
        return lanewise(lambda array: floats.to_integer(array, through).view(dtype))

    return build


def _add_pointer(op: Op, _: Origins) -> Rule:
    assert op.output.pointee is not None
    width = np.array(op.output.pointee.itemsize, np.int64)

    def add(pointer: Array, offset: Array) -> Array:
        scaled = offset * width
        return np.add(pointer, scaled, scaled if pointer.size == 1 else None)

    return lanewise(add)


def _sign_bit(function: np.ufunc, keep: bool) -> Builder:
    """Negation and the absolute value touch one bit, whatever the float's format."""

    def build(op: Op, _: Origins) -> Rule:
        dtype = op.output.dtype
        bits = (1 << 8 * dtype.itemsize - 1) - keep
        return lanewise(lambda array: function(unsigned(array), bits).view(dtype))

    return build


def _clamp(op: Op, origins: Origins) -> Rule:
    propagates = op.attribute("propagateNan") == "all"
    low, high = (floats.maximum, floats.minimum) if propagates else (floats.maxnum, floats.minnum)
    return _floats(lambda x, least, most: high(low(x, least), most))(op, origins)


def _remainder(a: Array, b: Array) -> Array:
    return np.where(np.isinf(b), a, floats.fma(-np.trunc(a / b), b, a))


def constant(op: Op) -> Array:
    literal = re.sub(r"\{.*\}|dense<|>", "", op.text.rpartition(" : ")[0] or op.text).strip()
    dtype = op.output.dtype
    if literal[0] in '["':
        raise Unsupported("a constant block of several values", *op.place)
    if literal in ("true", "false"):
        value = np.array(literal == "true")
    elif literal.startswith("0x") or dtype.kind in "ib":
        value = np.array(int(literal, 0) % (1 << 8 * dtype.itemsize), UNSIGNED[dtype.itemsize]).view(dtype)
    else:
        value = np.array(float(literal)).astype(dtype)
    return value.reshape((1,) * (1 + len(op.output.shape)))


def _poison(op: Op, origins: Origins) -> Rule:
    shape = (1,) * (1 + len(op.output.shape))
    value = Partial(np.zeros(shape, op.output.dtype), np.full(shape, origins.add(Source.UNSET, op)))
    return general(lambda: value)


def _external(op: Op, _: Origins) -> Rule:
    function = libdevice.function(op.attribute("symbol"), op.output.dtype, op.module.flushes)
    if function is None:
        raise Unsupported(f"the external function {op.attribute('symbol')}", *op.place)
    return lanewise(function)


def _from_library(op: Op, origins: Origins) -> Rule:
    """The compiler turns these ops into calls of libdevice."""
    suffix, dtype = ("", F64) if op.output.dtype == F64 else ("f", F32)
    function = libdevice.function(op.name.replace("math.", "__nv_") + suffix, dtype, op.module.flushes)
    assert function is not None
    return _floats(function)(op, origins)


def _inline_assembly(op: Op, _: Origins) -> Rule:
    if op.string.startswith("griddepcontrol."):  # launches never overlap here, so there is no wait
        return general(lambda: np.zeros(1, np.int32))
    raise Unsupported("inline assembly", *op.place)


def _same(array: Array) -> Array:
    return array


def _plain(function: Function) -> Builder:
    return lambda op, _: lanewise(function)


BUILDERS: dict[str, Builder] = {
    "arith.addi": _integers(np.add),
    "arith.subi": _integers(np.subtract),
    "arith.muli": _absorbing(_integers(np.multiply)),
    "arith.divsi": _division(lambda a, b: (a - np.fmod(a, b)) // b, signed=True),
    "arith.divui": _division(np.floor_divide, signed=False),
    "arith.remsi": _division(np.fmod, signed=True),
    "arith.remui": _division(np.fmod, signed=False),
    "arith.andi": _absorbing(_plain(np.bitwise_and)),
    "arith.ori": _absorbing(_plain(np.bitwise_or), lambda array: ~array == 0),
    "arith.xori": _plain(np.bitwise_xor),
    "arith.shli": _integers(np.left_shift),
    "arith.shrsi": _integers(np.right_shift),
    "arith.shrui": _integers(np.right_shift, signed=False),
    "arith.maxsi": _integers(np.maximum),
    "arith.minsi": _integers(np.minimum),
    "arith.maxui": _integers(np.maximum, signed=False),
    "arith.minui": _integers(np.minimum, signed=False),
    "math.absi": _integers(np.abs),
    "tt.mulhiui": _integers(libdevice.high_product, signed=False),
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "arith.select": _build_select,
    "arith.addf": _absorbing(_floats(np.add), np.isinf),
    "arith.subf": _absorbing(_floats(np.subtract), np.isinf),
    "arith.mulf": _absorbing(_floats(np.multiply)),
    "arith.divf": _floats(np.divide),
    "arith.remf": _floats(_remainder),
    "arith.negf": _sign_bit(np.bitwise_xor, keep=False),
    "math.absf": _sign_bit(np.bitwise_and, keep=True),
    "arith.maxnumf": _floats(floats.maxnum),
    "arith.minnumf": _floats(floats.minnum),
    "arith.maximumf": _floats(floats.maximum),
    "arith.minimumf": _floats(floats.minimum),
    "tt.clampf": _clamp,
    "tt.precise_divf": _floats(np.divide),
    "tt.approx_divf": _floats(libdevice.fast_divide),
    "tt.precise_sqrt": _floats(np.sqrt),
    "math.fma": lambda op, _: multiply_add(floats.fma),
    "math.exp": _floats(lambda x: np.exp2(x * libdevice.LOG2_E) if x.dtype == F32 else np.exp(x)),
    **{
        f"math.{name}": _from_library
        for name in ("exp2", "log", "log2", "sin", "cos", "erf", "sqrt", "rsqrt", "floor", "ceil")
    },
    "arith.extsi": _cast(_signed),
    "arith.extui": _cast(unsigned),
    "arith.trunci": _cast(_same),
    "arith.sitofp": _cast(_signed),
    "arith.uitofp": _cast(unsigned),
    "arith.extf": _cast(_same),
    "arith.truncf": _cast(_same),
    "tt.fp_to_fp": _cast(_same),
    "arith.fptosi": _to_integer(signed=True),
    "arith.fptoui": _to_integer(signed=False),
    "tt.bitcast": lambda op, _: lanewise(operator.methodcaller("view", op.output.dtype)),
    "arith.bitcast": lambda op, _: lanewise(operator.methodcaller("view", op.output.dtype)),
    "tt.addptr": _add_pointer,
    "tt.ptr_to_int": _plain(lambda pointer: pointer & ADDRESS),
    "tt.int_to_ptr": _plain(_same),
    "ub.poison": _poison,
    "tt.extern_elementwise": _external,
    "tt.elementwise_inline_asm": _inline_assembly,
}
