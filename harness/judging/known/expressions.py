"""The expressions with which an entry says what a library gives. They are parsed, and never run as Python."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opconform.adapters.names import unknown
from opconform.judging.known.spans import (
    Rounding,
    Span,
    corners,
    hull,
    magnitude,
    rounded,
    stretched,
    widened,
)
from opconform.judging.orders import carried
from opconform.reference import OPS
from opconform.reference.bounds.balls import DIVISION, FUNCTION
from opconform.reference.model.dtypes import ALL_FLOATS, FORMATS, INTS, NUMPY, Array, convert
from opconform.reference.op import Op
from opconform.reports.text import plural

# The total, or the total of each prefix, of rows in a half dtype.
Order = Callable[[Array, np.ufunc, bool], Array]

_CHAIN = 64  # roundings of a wide sum that count in full; any more count as random
_EXTENDED = float(np.finfo(np.longdouble).eps)
_LONGEST = 1000  # characters, which keeps the recursion shallow


def names_of(ops: Iterable[Op]) -> tuple[str, ...]:
    """What an expression about these ops may name."""
    inputs = [one.name for op in ops for one in op.inputs if not one.many]
    numbers = [arg.name for op in ops for arg in op.args if arg.kind in ("number", "integer", "choice")]
    return tuple(dict.fromkeys([*_USUAL_NAMES, *inputs, *numbers]))


_USUAL_NAMES = ("grad", "exact", "y", "n", "position", "u", "largest", "nan", "inf")
NAMES = names_of(OPS.values())


@dataclass(frozen=True)
class Emulator:
    """How the steps of an expression are rounded. Each value broadcasts to the shape [rows, length]."""

    accumulator: str  # float32 or float64
    own: str  # the dtype that `stored` rounds to
    input: str  # and the one that `like_x` casts to
    length: int
    flushes: bool = False
    narrow: Rounding | None = None  # what each step is rounded to besides
    order: Order | None = None  # None: sums and products are kept in the accumulator

    def step(self, span: Span, roundings: int = 0) -> Span:
        form = FORMATS[self.accumulator]
        # A long double is rounded too, which can tip the rounding to float64 that follows.
        if error := roundings * form.unit + _EXTENDED * (self.input == "float64"):
            span = stretched(span, error)
        span = Rounding(self.accumulator, "perhaps")(span)
        if self.flushes or roundings >= FUNCTION:
            span = flushed(span, form.smallest_normal)
        return self.narrow(span) if self.narrow else span

    def whole_rows(self, span: Span) -> Span:
        return span.map(lambda end: np.broadcast_to(end, np.broadcast_shapes(end.shape, (1, self.length))))

    def gather(self, span: Span, combine: np.ufunc = np.add, scan: bool = False) -> Span:
        span = self.whole_rows(span)
        if (order := self.order) and self.narrow:
            dtype = self.narrow.dtype

            def total(end: Array) -> Array:
                return order(convert(end, dtype), combine, scan).astype(end.dtype)

            ends = corners(total, Span(span.low, span.high))
            nan = np.any(span.nan, -1 if np.ndim(span.nan) else None, keepdims=True)
            return self.narrow(Span(ends.low, ends.high, nan))
        along = combine.accumulate if scan else functools.partial(combine.reduce, keepdims=True)
        found = span.map(lambda end: along(end, -1))
        found = Span(np.fmin(found.low, found.high), np.fmax(found.low, found.high), found.nan)
        size = along(magnitude(span).high, -1) if combine is np.add else magnitude(found).high
        size = size + (combine is np.logaddexp)  # whose error near zero is absolute
        chain = min(self.length - 1, _CHAIN + 4 * math.sqrt(self.length)) * FORMATS[self.accumulator].unit
        if combine is np.add and span.low is span.high:  # where no partial total rounds, ties must stay ties
            partial = np.cumsum(np.abs(span.low), -1)
            size = size * (partial != partial.astype(NUMPY[self.accumulator])).any(-1, keepdims=True)
        return self.step(widened(found, chain * size))


def flushed(span: Span, normal: float) -> Span:
    low = np.where((span.low > 0) & (span.low < normal), 0, span.low)
    return Span(low, np.where((span.high < 0) & (span.high > -normal), 0, span.high), span.nan)


def _approximate(function: Callable[..., Array], roundings: int = FUNCTION) -> Callable[..., Span]:
    return lambda emulator, *spans: emulator.step(corners(function, *spans), roundings)


def _exactly(function: Callable[..., Any]) -> Callable[..., Span]:
    return lambda emulator, *spans: corners(lambda *ends: function(*ends) * np.float64(1), *spans)


def _along(function: Callable[..., Array], **options: Any) -> Callable[..., Span]:
    return lambda emulator, span: emulator.whole_rows(span).map(
        lambda end: function(end, -1, **options) + 0.0
    )


def _truth(function: Callable[..., Array], **options: Any) -> Callable[..., Span]:
    return lambda emulator, span: Span.point(
        function(emulator.whole_rows(span).high != 0, -1, **options) + 0.0
    )


def _root(emulator: Emulator, span: Span) -> Span:
    crosses = (span.low < 0) & (span.high >= 0)
    clamped = Span(np.where(crosses, 0, span.low), span.high, span.nan | crosses)
    return emulator.step(corners(np.sqrt, clamped), FUNCTION)


def _divide(emulator: Emulator, top: Span, bottom: Span) -> Span:
    # Before a rounding to a half dtype, a product with a reciprocal can decide a tie.
    inexact = emulator.narrow and not np.all(np.frexp(bottom.low)[0] == 0.5)
    return emulator.step(corners(np.divide, top, bottom), DIVISION if inexact else 0)


def _mean(emulator: Emulator, span: Span) -> Span:
    wide = replace(emulator, narrow=None, order=None)
    if emulator.narrow and emulator.narrow.how == "roughly":  # no bracketing rounds a mean otherwise
        emulator = replace(emulator, narrow=replace(emulator.narrow, how="perhaps"))
    return _divide(emulator, wide.gather(span), Span.point(float(emulator.length)))


def _float32_sum(emulator: Emulator, span: Span) -> Span:
    return emulator.whole_rows(span).map(
        lambda end: carried(end, NUMPY["float32"])[:, None].astype(end.dtype)
    )


def _power(emulator: Emulator, base: Span, exponent: Span) -> Span:
    if np.all(exponent.low == 2) and np.all(exponent.high == 2):
        return emulator.step(corners(np.square, magnitude(base)))
    found = corners(np.power, base, exponent)
    size = magnitude(found).high
    # As for exp2(p * log2(x)), whose error grows with the logarithm of the result.
    return emulator.step(
        widened(found, size * np.abs(np.log(size)) * 4 * FORMATS[emulator.accumulator].unit), FUNCTION
    )


def _where(emulator: Emulator, test: Span, yes: Span, no: Span) -> Span:
    def chosen(truth: Array) -> Span:
        return Span(
            *[
                np.where(truth != 0, a, b)
                for a, b in ((yes.low, no.low), (yes.high, no.high), (yes.nan, no.nan))
            ]
        )

    return functools.reduce(hull, map(chosen, test.ends))


def _cast(dtype: str) -> Callable[..., Span]:
    if dtype in ALL_FLOATS:
        return lambda emulator, span: rounded(span, dtype)
    if dtype == "bool":
        return _exactly(lambda end: end != 0)

    def wrapped(end: Array) -> Array:
        whole = np.where(np.isfinite(end), np.trunc(end), 0).astype(np.longdouble)
        bits = (whole % np.longdouble(2.0**64)).astype(np.uint64)
        return bits.astype(NUMPY[dtype]).astype(np.longdouble)

    return lambda emulator, span: corners(wrapped, span)


def _reverse(emulator: Emulator, span: Span) -> Span:
    return emulator.whole_rows(span).map(lambda end: end[:, ::-1])


def _down_columns(emulator: Emulator, span: Span) -> Span:
    columns = replace(emulator, length=len(span.low))
    return columns.gather(span.map(np.transpose)).map(np.transpose)


_FUNCTIONS = (np.expm1, np.log1p, np.exp2, np.log2, np.sin, np.cos, np.tanh)
# Each function, with its number of arguments.
FUNCTIONS: dict[str, tuple[int, Callable[..., Span]]] = {
    "abs": (1, lambda emulator, span: magnitude(span)),
    "sign": (1, _exactly(np.sign)),
    "exp": (1, _approximate(np.exp)),
    "log": (1, _approximate(np.log)),
    "sqrt": (1, _root),
    **{one.__name__: (1, _approximate(one)) for one in _FUNCTIONS},
    "erf": (1, _approximate(lambda end: np.vectorize(math.erf, "d")(end).astype(end.dtype))),
    **{one.__name__: (1, _exactly(one)) for one in (np.floor, np.ceil, np.trunc, np.rint, np.signbit)},
    **{one.__name__: (2, _exactly(one)) for one in (np.copysign, np.fmod)},
    "isfinite": (1, _exactly(np.isfinite)),
    "maximum": (2, _exactly(np.maximum)),
    "minimum": (2, _exactly(np.minimum)),
    "isnan": (1, _exactly(np.isnan)),
    "isinf": (1, _exactly(np.isinf)),
    "where": (3, _where),
    "between": (2, lambda emulator, first, second: hull(first, second)),
    "wide": (1, lambda emulator, span: span),  # `evaluate` gives its argument another emulator
    "stored": (1, lambda emulator, span: _cast(emulator.own)(emulator, span)),
    "like_x": (1, lambda emulator, span: _cast(emulator.input)(emulator, span)),
    **{dtype: (1, _cast(dtype)) for dtype in (*ALL_FLOATS, *INTS)},
    "sum": (1, Emulator.gather),
    "mean": (1, _mean),
    "float32_sum": (1, _float32_sum),
    "prod": (1, functools.partial(Emulator.gather, combine=np.multiply)),
    "cumsum": (1, functools.partial(Emulator.gather, scan=True)),
    "cumprod": (1, functools.partial(Emulator.gather, combine=np.multiply, scan=True)),
    "logcumsumexp": (1, functools.partial(Emulator.gather, combine=np.logaddexp, scan=True)),
    "max": (1, _along(np.max, keepdims=True)),
    "min": (1, _along(np.min, keepdims=True)),
    "cummax": (1, _along(np.maximum.accumulate)),
    "any": (1, _truth(np.any, keepdims=True)),
    "all": (1, _truth(np.all, keepdims=True)),
    "count": (1, _truth(np.sum, keepdims=True)),
    "first": (1, lambda emulator, span: emulator.whole_rows(span).map(lambda end: end[:, :1])),
    "reverse": (1, _reverse),
    "sum_of_rows": (1, _down_columns),
}
_ORDERED = {"sum()", "prod()", "cumsum()", "cumprod()", "logcumsumexp()", "sum_of_rows()"}
_OPERATORS: dict[type, Callable[..., Span]] = {
    ast.Add: _approximate(np.add, 0),
    ast.Sub: _approximate(np.subtract, 0),
    ast.Mult: _approximate(np.multiply, 0),
    ast.Div: _divide,
    ast.Pow: _power,
    ast.USub: _exactly(np.negative),
    ast.Not: _exactly(np.logical_not),
    ast.And: _exactly(np.logical_and),
    ast.Or: _exactly(np.logical_or),
    ast.Eq: _exactly(operator.eq),
    ast.NotEq: _exactly(operator.ne),
    ast.Lt: _exactly(operator.lt),
    ast.LtE: _exactly(operator.le),
    ast.Gt: _exactly(operator.gt),
    ast.GtE: _exactly(operator.ge),
}


@dataclass(frozen=True, eq=False)  # by identity, so that a named part is visited once
class Expression:
    """A number, a name, or a function or operator with its operands."""

    head: float | str | type
    operands: tuple["Expression", ...] = ()

    @functools.cached_property
    def words(self) -> set[str]:
        """The names in it, and its functions, each with "()" after it."""
        own = {self.head + "()" * bool(self.operands)} if isinstance(self.head, str) else set()
        return own.union(*[operand.words for operand in self.operands])

    def evaluate(self, emulator: Emulator, names: Mapping[str, Callable[[], Span]], kept: "Kept") -> Span:
        """`kept` holds the parts that no order of additions bears on, for the next order."""
        ordered: Kept = {}

        def value(part: Expression, emulator: Emulator) -> Span:
            memory = ordered if emulator.order and not _ORDERED.isdisjoint(part.words) else kept
            if (key := (part, emulator.narrow)) not in memory:
                memory[key] = computed(part, emulator)
            return memory[key]

        def computed(part: Expression, emulator: Emulator) -> Span:
            head = part.head
            if isinstance(head, float):
                return Span.point(np.full((1, 1), head))
            if isinstance(head, str) and not part.operands:
                return names[head]()
            inner = replace(emulator, narrow=None, order=None) if head == "wide" else emulator
            function = FUNCTIONS[head][1] if isinstance(head, str) else _OPERATORS[head]
            return function(emulator, *[value(operand, inner) for operand in part.operands])

        return value(self, emulator)


Kept = dict[tuple[Expression, Rounding | None], Span]


@functools.cache
def parse_expression(text: str, names: tuple[str, ...] = NAMES) -> Expression:
    """An expression, after any number of `name = expression;`. Raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError(f"an expression has at most {_LONGEST:,} characters")
    named = {name: Expression(name) for name in names}
    try:
        match ast.parse(" ".join(text.split())).body:
            case [*definitions, ast.Expr(last)]:
                for definition in definitions:
                    match definition:
                        case ast.Assign([ast.Name(name)], value):
                            named[name] = _expression(value, named)
                        case _:
                            raise ValueError(f"expected NAME = ..., not {ast.unparse(definition)!r}")
                return _expression(last, named)
    except (SyntaxError, RecursionError, OverflowError, MemoryError) as error:
        raise ValueError(f"not an expression: {getattr(error, 'msg', error)}") from None
    raise ValueError("an expression must end in an expression")


def _expression(node: ast.expr, named: Mapping[str, Expression]) -> Expression:
    def applied(head: str | type, *operands: ast.expr) -> Expression:
        return Expression(head, tuple([_expression(operand, named) for operand in operands]))

    match node:
        case ast.Constant(int() | float() as number):
            return Expression(float(number))
        case ast.Name(name):
            if name not in named:
                raise ValueError(unknown("name", name, named))
            return named[name]
        case ast.Attribute(ast.Name(name), "real" | "imag" as part) if (
            name in named and not named[name].operands
        ):
            return Expression(f"{named[name].head}.{part}")
        case ast.Call(ast.Name(name), operands, []):
            if name not in FUNCTIONS:
                raise ValueError(unknown("function", name, FUNCTIONS))
            if len(operands) != FUNCTIONS[name][0]:
                raise ValueError(
                    f"{name} takes {plural(FUNCTIONS[name][0], 'argument')}, not {len(operands)}"
                )
            return applied(name, *operands)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return applied(type(sign), left, right)
        case ast.Compare(left, [relation], [right]) if type(relation) in _OPERATORS:
            return applied(type(relation), left, right)
        case ast.UnaryOp(prefix, operand) if type(prefix) in _OPERATORS:
            return applied(type(prefix), operand)
        case ast.BoolOp(word, [first, *others]):
            return applied(type(word), first, ast.BoolOp(word, others) if others[1:] else others[0])
    raise ValueError(f"an expression cannot hold {ast.unparse(node)!r}")
