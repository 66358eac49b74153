"""The kinds of value in a file, with the spellings that people use. Their readers raise `Wrong`."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from opconform.adapters.names import shown, unknown
from opconform.case import Element, Number
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, Seq, complex_number, scalar
from opconform.reference.model.dtypes import ALL_DTYPES, COMPLEX, FLOAT8, FLOATS, INTS, REALS

_Value = TypeVar("_Value")
Schema = dict[str, Any]

DTYPE_GROUPS = {"floats": FLOATS, "ints": INTS, "reals": REALS, "float8s": FLOAT8, "complexes": COMPLEX}
# A bare `float` or `int` is left out: NumPy and PyTorch mean different widths by them.
_DTYPE_ALIASES = {
    **{name: name for name in ALL_DTYPES},
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{short}{bits}": f"int{bits}" for short in ("i", "s") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(["e4m3", "e4m3fn", "fp8_e4m3", "f8_e4m3", "float8e4nv"], "float8_e4m3fn"),
    **dict.fromkeys(["e5m2", "fp8_e5m2", "f8_e5m2", "float8e5"], "float8_e5m2"),
    **dict.fromkeys(["c64", "cfloat"], "complex64"),
    **dict.fromkeys(["c128", "cdouble"], "complex128"),
    "bf16": "bfloat16",
    "half": "float16",
    "double": "float64",
    "long": "int64",
    "bool_": "bool",
    "boolean": "bool",
}
_WIDTHS = {
    "float": "float32 in PyTorch, but float64 in NumPy",
    "int": "int32 in PyTorch, but int64 in NumPy",
    "complex": "complex64 or complex128",
    "float8": "float8_e4m3fn or float8_e5m2",
    "fp8": "float8_e4m3fn or float8_e5m2",
}
ARG_ALIASES = {"dim": "axis", "dims": "axis", "axes": "axis", "keepdim": "keepdims"}
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_DTYPE_SPELLINGS = {
    prefix + spelling: dtype
    for spelling, dtype in _DTYPE_ALIASES.items()
    for prefix in ("", "torch.", "np.", "numpy.", "jnp.", "paddle.", "tl.", "ml_dtypes.")
} | {"torch.float": "float32", "torch.int": "int32"}


class Fields:
    """Reads the keys of one mapping, and goes on past mistakes. A key set to null counts as left out."""

    __slots__ = ("found", "node")

    def __init__(self, node: Any, what: str, keys: Collection[str], kind: str = "key") -> None:
        if not isinstance(node, Map):
            raise Wrong(
                f"{what} must be a mapping such as {{{next(iter(keys), 'key')}: ...}}, not {shown(node)}"
            )
        self.node = node
        self.found: list[tuple[int, str]] = []
        for key in node:
            if key not in keys:
                self.refuse(key, f"{what}: {_unknown_key(kind, key, keys)}")

    def has(self, key: str) -> bool:
        return self.node.get(key) is not None

    def read(self, key: str, reader: Callable[..., Any], *more: Any, default: Any = None) -> Any:
        """`reader(value, *more)`, or `default` if the key is left out or wrong."""
        value = self.node.get(key)
        if value is None:
            return default
        try:
            return reader(value, *more)
        except Wrong as wrong:
            self.blame(key, wrong)
            return default

    def blame(self, key: str, wrong: Wrong) -> None:
        line = self.node.lines[key]
        self.found += [(own, cause) if own else (line, f"{key}: {cause}") for own, cause in wrong.found]

    def require(self, *keys: str) -> None:
        for key in keys:
            # A misspelt key has been reported already, with the right spelling.
            if self.node.get(key) is None and (key in self.node or not self.misspelt(key)):
                self.refuse(key, f"{key!r} is missing")

    def misspelt(self, key: str) -> bool:
        return bool(self.found) and any(cause.endswith(f"did you mean {key!r}?") for _, cause in self.found)

    def refuse(self, key: str, cause: str) -> None:
        self.found.append((self.node.lines.get(key, self.node.line), cause))

    def finish(self) -> None:
        if self.found:
            raise Wrong(found=self.found)


def _unknown_key(kind: str, key: str, keys: Collection[str]) -> str:
    if key.partition(":")[0] in keys:
        return f"unknown {kind} {shown(key)}; put a space after the colon"
    return unknown(kind, key, keys)


def remembered(reader: Callable[..., _Value]) -> Callable[..., _Value]:
    """A reader of mappings that reads each only once, however many cases share it."""

    def read(node: Any, *more: Any) -> _Value:
        if not isinstance(node, Map):
            return reader(node, *more)
        found: _Value | None = node.memo.get(key := (reader, more))
        if found is None:
            found = node.memo[key] = reader(node, *more)
        return found

    return read


def each(value: Any, reader: Callable[..., _Value], *more: Any) -> tuple[_Value, ...]:
    """Every item of a list, where one item alone stands for a list of it."""
    if not isinstance(value, Seq):
        return (reader(value, *more),)
    items, found = [], []
    for at, item in enumerate(value):
        try:
            items.append(reader(item, *more))
        except Wrong as wrong:
            found += wrong.found if value.lines[at] == value.line else wrong.at(value.lines[at])
    if found:
        raise Wrong(found=found)
    return tuple(items)


def text(value: Any) -> str:
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise Wrong(f"expected text, not {shown(value)}")
    return str(value)


def number(value: Any) -> Number:
    """Quoted numbers count too, since JSON has no other way to hold NaN."""
    found = scalar(value.strip()) if isinstance(value, str) else value
    if isinstance(found, int | float):
        return found
    hint = "; separate numbers with commas" if isinstance(value, str) and " " in value.strip() else ""
    raise Wrong(f"expected a number, not {shown(value)}{hint}")


def element(value: Any) -> Element:
    """A number that a tensor may hold."""
    found = complex_number(value.strip()) if isinstance(value, str) else None
    return number(value) if found is None else found


def real(value: Any) -> int | float:
    found = number(value)
    if isinstance(found, bool):
        raise Wrong(f"expected a number, not {shown(value)}")
    return found if -(2**63) <= found < 2**64 else float(found)


def whole(value: Any) -> int:
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    found = real(value)
    if not (abs(found) < 2**63 and found % 1 == 0):
        raise Wrong(f"expected a whole number of at most 64 bits, not {shown(value)}")
    return int(found)


def natural(value: Any) -> int:
    found = real(value)
    if not (0 <= found < 2**64 and found % 1 == 0):
        raise Wrong(f"expected a whole number from 0 to 2^64 - 1, not {shown(value)}")
    return int(found)


def truth(value: Any) -> bool:
    if isinstance(value, str) and value.lower() in TRUTHS:
        return TRUTHS[value.lower()]
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    raise Wrong(f"expected true or false, not {shown(value)}")


def choice(value: Any, what: str, valid: Collection[str]) -> Any:
    if isinstance(value, str) and value in valid:
        return value
    raise Wrong(unknown(what, value, valid))


def spelt_dtype(value: Any) -> str | None:
    return _DTYPE_SPELLINGS.get(value.lower()) if isinstance(value, str) else None


def dtype(value: Any) -> str:
    if found := spelt_dtype(value):
        return found
    if isinstance(value, list) or value in tuple(DTYPE_GROUPS):
        raise Wrong("several dtypes need a matrix, as in `matrix: {dtype: floats}` with `dtype: $dtype`")
    if value in tuple(_WIDTHS):
        raise Wrong(f"unknown dtype {value!r}: it is {_WIDTHS[value]}, so write the one that you mean")
    raise Wrong(unknown("dtype", value, ALL_DTYPES))


def renamed(node: Any, aliases: Mapping[str, str]) -> Any:
    """A mapping with each key in its proper spelling."""
    if not isinstance(node, Map) or aliases.keys().isdisjoint(node):
        return node
    proper = Map(node.line)
    for key, value in node.items():
        name = aliases.get(key, key)
        if name in proper:
            raise Wrong(f"{name!r} is given twice, under two of its spellings", node.lines[key])
        proper[name], proper.lines[name] = value, node.lines[key]
    return proper


class Kind(NamedTuple):
    """A kind of value. `read` raises Wrong."""

    read: Callable[..., Any]
    schema: Schema
    waits: bool = False  # `read` needs more than the value, and so is called by `Given.take`

    def read_by(self, read: Callable[..., Any], *, waits: bool = False) -> "Kind":
        return Kind(read, self.schema, waits)


DEFINITIONS: dict[str, Schema] = {}


def defined(name: str, *spellings: Schema) -> Schema:
    """A reference to a schema that is used in many places."""
    DEFINITIONS[name] = {"anyOf": list(spellings)}
    return {"$ref": f"#/definitions/{name}"}


def either(*spellings: Schema) -> Schema:
    """One of `spellings`, or what may stand for any value: a matrix variable, or null."""
    return {"anyOf": [*spellings, _ANYWHERE]}


def one_of(what: str, names: Collection[str]) -> Kind:
    return Kind(lambda value: choice(value, what, names), {"enum": list(names)})


def described(names: Mapping[str, str]) -> Schema:
    return {"anyOf": [{"const": name, "description": about} for name, about in names.items()]}


def list_of(item: Kind) -> Kind:
    """One item alone stands for a list of it."""
    schema = {"anyOf": [{"type": "array", "items": either(item.schema)}, item.schema]}
    return Kind(lambda value, *more: each(value, item.read, *more), schema, item.waits)


def _text_like(*patterns: str) -> Schema:
    return {"type": "string", "pattern": f"^({'|'.join(patterns)})$"}


_ANYWHERE = defined("variable", _text_like(r".*\$[{A-Za-z_].*", "None"), {"type": "null"})
# YAML's own rules, by which an editor goes, may see text where `syntax.scalar` sees a number.
_NUMBER_AS_TEXT = _text_like(
    r"[-+]?(\.?[0-9][0-9_.]*([eE][-+]?[0-9]+)?|\.?([nN]a[nN]|NAN|[iI]nf(inity)?|INF)|0[xX][-+.0-9a-fA-FpP]+)"
)
ANYTHING = Kind(lambda value: value, {})
TEXT = Kind(text, {"type": ["string", "number", "boolean"]})
TRUTH = Kind(truth, defined("truth", {"type": "boolean"}, _text_like(*TRUTHS)))
REAL = Kind(real, defined("number", {"type": "number"}, _NUMBER_AS_TEXT))
ELEMENT = Kind(
    element,
    defined(
        "element", REAL.schema, {"type": "boolean"}, _text_like(r"\(?[-+. 0-9eEnNaAiIfFty*]*[ijIJ] *\)?")
    ),
)
WHOLE = Kind(whole, defined("whole", {"type": "integer"}, _NUMBER_AS_TEXT))
WHOLES = list_of(WHOLE)
NATURAL = WHOLE.read_by(natural)
DTYPE = Kind(
    dtype, defined("dtype", {"enum": list(ALL_DTYPES)}, _text_like(*map(re.escape, _DTYPE_SPELLINGS)))
)
