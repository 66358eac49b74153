"""Standalone scripts: a failing call with its inputs written out, and a check that fails until it is mended.

The adapter gives the call. A script needs the library, NumPy and ml_dtypes, and nothing of opconform.
"""

import base64
import math
import textwrap
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.adapters.memory import Placed, decoy_values, place
from opconform.adapters.scope import Scope
from opconform.reference import Call, Expectation, Expected
from opconform.reference.bounds.intervals import ALSO_ANY, NOT_MINUS_ZERO, NOT_PLUS_ZERO, SOME_PART_NOT_FINITE
from opconform.reference.comparison import block_at
from opconform.reference.graphs import GraphCall
from opconform.reference.model.dtypes import COMPLEX, INEXACT, Array, bits_of, dtype_name
from opconform.reference.model.layouts import BLOCKS, element_strides
from opconform.reference.spreading import is_spread, sampled_rows, spread_tensors
from opconform.reports.folder import SCRIPT_MARK
from opconform.reports.results import Element, Failure, Result

_LISTED = 400  # values, beyond which a list no longer helps a reader

_IN_BUFFER = '''
def in_buffer(values, strides, offset, size, bits):
    """The values with these strides, in a buffer whose other elements hold these bits."""
    buffer = np.tile(np.frombuffer(bits.to_bytes(values.itemsize, "little"), np.uint8), size)
    strides = [stride * values.itemsize for stride in strides]
    array = np.ndarray(values.shape, values.dtype, buffer, offset * values.itemsize, strides)
    array[...] = values
    watched.append(buffer)
    return array
'''
_IN_PAGES = '''
def in_pages(values, shape, rows, strides, offset, windows, bits):
    """The values, as these rows, in virtual memory that is untouched but for windows that hold these bits."""
    size, no_reserve = max(stop for _, stop in windows) * values.itemsize, 0x4000 * (sys.platform == "linux")
    buffer = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve), f"V{values.itemsize}")
    for start, stop in windows:
        buffer[start:stop] = bits.to_bytes(values.itemsize, "little")
        watched.append(buffer[start:stop])
    strides = [stride * values.itemsize for stride in strides]
    array = np.ndarray(shape, values.dtype, buffer, offset * values.itemsize, strides)
    array[rows] = values
    return array
'''
_BUT_FOR = '''
def full_but(shape, usual, others, dtype):
    """One value throughout, but at the flat positions in `others`."""
    array = np.full(shape, usual, dtype)
    array.flat[list(others)] = np.array(list(others.values()), dtype)
    return array
'''
_UNPACK = """
def unpack(shape, dtype, packed):
    return np.frombuffer(bytearray(zlib.decompress(base64.b64decode(packed))), dtype).reshape(shape)
"""
_HELPERS = {"in_buffer(": _IN_BUFFER, "in_pages(": _IN_PAGES, "full_but(": _BUT_FOR, "unpack(": _UNPACK}
_IMPORTS = {"unpack(": ("base64", "zlib"), "in_pages(": ("mmap", "sys")}
_DAMAGE = ("input-changed", "out-of-bounds")


def written_inputs(call: Call, failure: Failure, guarded: bool, limit: float) -> str | None:
    """Source that defines `arrays`, if it fits in `limit`. `guarded` keeps the poison around each."""
    out = call.out
    if failure.kind == "layout" and not (failure.output and out and out.layout in BLOCKS):
        return None  # a script can check an output's padding, but not what layout the library reports
    if sum([tensor.values.size for tensor in call.inputs.values()]) > 256 * limit:
        return None
    memory = place(replace(call, out=None) if out and out.input else call)
    guarded = guarded or failure.kind in _DAMAGE
    memory = {name: placed for name, placed in memory.items() if name not in call.scalars}
    sources = {name: _placed(name, placed, guarded, limit) for name, placed in memory.items()}
    for name, tensor in call.inputs.items():
        if tensor.indices is not None:
            sources[f"{name}.indices"] = _array(tensor.indices, limit)
    if not all(sources.values()):
        return None
    lines = ["arrays = {", *[f"    {name!r}: {text}," for name, text in sources.items()], "}"]
    if any(str(text).startswith("in_") for text in sources.values()):
        lines.insert(0, "watched = []  # the memory in and around the arrays")
    if call.spread and call.result:
        lines.insert(0, f"rows = {sampled_rows(call).tolist()}  # the others hold zeros")
    if out and out.input:
        lines.append(f"arrays['out'] = arrays[{out.input!r}]")
    return source if len(source := "\n".join(lines)) <= limit else None


def _placed(name: str, placed: Placed, guarded: bool, limit: float) -> str | None:
    stored, strides = placed.stored, placed.strides
    bits = int.from_bytes((poison := placed.watched()[0][:1].tobytes()), "little")
    if name == "out":
        one = f"{bits:#x}, 'u{stored.itemsize}'" if stored.itemsize <= 8 else f"np.void({poison!r})"
        values: str | None = f"np.full({stored.shape}, {one}).view({_dtype(stored)})"
    else:
        values = _array(stored[placed.rows], limit)
    if values and placed.windows:
        rows, windows = (
            "..." if placed.rows is ... else "rows",
            [(one.start, one.stop) for one in placed.windows],
        )
        return f"in_pages({values}, {stored.shape}, {rows}, {strides}, {placed.offset}, {windows}, {bits:#x})"
    plain = (
        stored.size and placed.layout != "offset" and strides == element_strides(stored.shape, "contiguous")
    )
    if not values or (plain and not guarded):
        return values
    return f"in_buffer({values}, {strides}, {placed.offset}, {placed.buffer.size}, {bits:#x})"


def _dtype(array: Array) -> str:
    name = dtype_name(array)
    return "np.bool_" if name == "bool" else f"{'np' if hasattr(np, name) else 'ml_dtypes'}.{name}"


def _array(array: Array, limit: float) -> str | None:
    dtype, flat = _dtype(array), np.ascontiguousarray(array).reshape(-1)
    if not flat.size:
        return f"np.empty({array.shape}, {dtype})"
    bits = bits_of(flat)
    # A NaN that is written out loses its payload.
    parts = flat.view(flat.real.dtype)
    nans = parts[parts != parts]
    if not nans.size or np.abs(nans).tobytes() == np.full(nans.size, math.nan, parts.dtype).tobytes():
        usual = int(np.argsort(bits[:_LISTED], kind="stable")[min(flat.size, _LISTED) // 2])
        others = np.flatnonzero(bits != bits[usual])
        if flat.size > 16 and not others.size:
            return f"np.full({array.shape}, {_number(flat[usual])}, {dtype})"
        if flat.size > 16 and others.size <= min(flat.size // 4, _LISTED):
            listed = ", ".join(f"{at}: {_number(flat[at])}" for at in others)
            return f"full_but({array.shape}, {_number(flat[usual])}, {{{listed}}}, {dtype})"
        if flat.size <= _LISTED:
            return f"np.array({_nested(array)}, {dtype})"
    if flat.nbytes > 4 * limit:
        return None
    return f"unpack({array.shape}, {dtype}, {base64.b64encode(zlib.compress(flat.tobytes())).decode()!r})"


def _nested(array: Array) -> str:
    if not array.ndim:
        return _number(array[()])
    return f"[{', '.join(map(_nested if array.ndim > 1 else _number, array))}]"


def _number(value: Any) -> str:
    if value.dtype.kind in "iub":
        return str(value)
    if value.dtype.kind == "c":
        return f"complex({_number(value.real)}, {_number(value.imag)})"
    if not math.isfinite(value):
        return "-" * bool(np.signbit(value)) + ("np.nan" if value != value else "np.inf")
    # Short digits can round twice, through float64, to a neighbour.
    short = str(value)
    return repr(float(short if value.dtype.type(float(short)) == value else value))


def assemble(
    result: Result, expectation: Expectation, library: str, inputs: str, body: str, scope: Scope
) -> str:
    """`inputs` is from `written_inputs`, and `body` from the adapter."""
    failure, call = result.failure, expectation.call
    assert failure
    about = [f"{result.call} on {library}:", failure.message.strip().partition("\n")[0]]
    if isinstance(call, GraphCall):
        about = [f"{result.call.removesuffix(f': {call.graph}')} on {library}:", about[1]]
        about += [failure.cause] * bool(failure.cause) + [f"    {step}" for step in failure.steps]
    about += [SCRIPT_MARK]
    comment = "\n".join(f"# {line if line.isprintable() else ascii(line)}" for line in about)
    modules = sorted(module for name, needed in _IMPORTS.items() if name in inputs for module in needed)
    imports = "".join(f"import {module}\n" for module in modules) + "\n" * bool(modules)
    imports += "import ml_dtypes\nimport numpy as np"
    helpers = [source.rstrip() for name, source in _HELPERS.items() if name in inputs]
    setup, _, body = body.strip().rpartition("\n\n\n")
    if call.repeat:
        body = _after_other_values(call, body)
    checked = _checked(body, failure, expectation, scope)
    return "\n\n".join(
        [
            comment,
            imports,
            *helpers,
            "\n" + inputs,
            *filter(None, [setup]),
            checked,
            'print("The fault did not show.")\n',
        ]
    )


def _after_other_values(call: Call, body: str) -> str:
    names = list(decoy_values(call))
    return (
        "# The same memory is used twice: first with other values.\n"
        f"real = {{name: arrays[name].copy() for name in {names}}}\n"
        "for given in ({name: array != 1 for name, array in real.items()}, real):\n"
        "    for name in given:\n"
        "        arrays[name][...] = given[name]\n" + textwrap.indent(body, "    ")
    )


def _checked(body: str, failure: Failure, expectation: Expectation, scope: Scope) -> str:
    kind, name, call = failure.kind, failure.output, expectation.call
    if kind == "missing-error":
        return (
            f"try:\n{textwrap.indent(body, '    ')}\n"
            "except ImportError:\n    raise\n"
            "except Exception as error:\n    print('Refused:', error)\n"
            f"else:\n    raise SystemExit({failure.message!r})"
        )
    if kind in _DAMAGE:
        memory = "[part.tobytes() for part in watched]"
        written = [*filter(scope.may_write, call.tensors), *["out"] * bool(call.out)]
        before, after = f"before = {memory}", f"assert before == {memory}, {failure.message!r}"
        if written:
            at = {name: "rows" if call.spread and name in spread_tensors(call) else "..." for name in written}
            kept = "".join(f"{name!r}: arrays[{name!r}][{at[name]}].copy(), " for name in written)
            before = f"kept = {{{kept}}}  # what the call may write\n{before}"
            after = "".join(f"arrays[{name!r}][{at[name]}] = kept[{name!r}]\n" for name in written) + after
        return f"{before}\n\n{body}\n\n{after}"
    if kind == "layout" and (out := call.out) and out.shape:
        padding = f"arrays['out'][:, -1, ..., {out.shape[1] % BLOCKS[out.layout]}:]"
        return f"{body}\n\nassert not {padding}.astype(bool).any(), {failure.message!r}"
    if kind == "unwritten":
        check = "got = arrays['out']\nassert not (got.view(poison.dtype) == poison).any(), "
        bits = "poison = arrays['out'].view(f\"V{arrays['out'].itemsize}\").flat[0]"
        return f"{bits}\n\n{body}\n\n{check}{failure.message!r}"
    if name not in expectation.outputs:  # the call itself raises, dies or hangs
        return body
    expected = expectation.outputs[name]
    index = list(failure.worst.index) if failure.worst else []
    sample = "[rows]" * bool(call.spread and is_spread(call, name))
    lines = [f"got = np.asarray(outputs[{name!r}]){sample}{index or '[()]' * bool(failure.worst)}"]
    if kind == "shape":
        lines += [
            f'assert got.shape == {expected.shape}, f"the shape is {{got.shape}}, not {expected.shape}"'
        ]
    elif kind == "dtype":
        lines += [f'assert got.dtype.name == "{expected.dtype}", f"got {{got.dtype}}, not {expected.dtype}"']
    elif worst := failure.worst:
        condition = _is_right(worst, expected)
        where = f"{name}{sample}{worst.index or ''}"
        lines += [f'assert {condition}, f"{where} is {{got}}; the exact answer is {worst.exact}"']
    return "\n".join([body, "", *lines])


def _is_right(worst: Element, expected: Expected) -> str:
    """A condition on `got`, the element at the place of the worst one."""
    if expected.dtype not in INEXACT:
        return f"got != {worst.got}" if expected.accepts else f"{worst.low} <= got <= {worst.high}"
    if expected.accepts:
        return "got == got" if worst.got == "nan" else f"got != {_typed('got', worst.got)}"
    index, block = block_at(expected, tuple(worst.index))
    at = tuple([place - (cut.start or 0) for place, cut in zip(worst.index, index, strict=True)])
    flags = 0 if block.also is None else int(np.broadcast_to(block.also, block.shape)[at])
    if expected.dtype not in COMPLEX:
        return _is_between("got", worst.low, worst.high, flags)
    if flags & SOME_PART_NOT_FINITE:
        return "not np.isfinite(got)"
    low, high = complex(worst.low), complex(worst.high)
    real = _is_between("got.real", str(low.real), str(high.real), flags & 0xFF)
    return f"({real}) and ({_is_between('got.imag', str(low.imag), str(high.imag), flags >> 8)})"


def _is_between(got: str, low: str, high: str, flags: int) -> str:
    if low == "nan":
        return f"{got} != {got}"
    if (low, high, flags & ALSO_ANY) == ("-inf", "inf", ALSO_ANY):
        return "True"
    condition = f"{_typed(got, low)} <= {got} <= {_typed(got, high)}"
    if flags & (NOT_PLUS_ZERO | NOT_MINUS_ZERO):
        condition += f" and ({got} != 0 or {'not ' * bool(flags & NOT_MINUS_ZERO)}np.signbit({got}))"
    return condition


def _typed(got: str, text: str) -> str:
    return f"{got}.dtype.type({text.replace('inf', 'np.inf')})"
