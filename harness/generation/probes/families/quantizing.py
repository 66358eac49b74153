"""The probes of quantize and dequantize: ties, the ends of the range, and which scale an element gets."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from opconform.generation.drafts import Draft, Recipe
from opconform.generation.probes.families import Family
from opconform.generation.probes.hard_values import HardValues
from opconform.generation.probes.prober import Prober
from opconform.reference import InvalidCall
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.dtypes import DTYPES, FLOAT8, FLOATS, FORMATS, ON_REQUEST, RANGES
from opconform.reference.model.quantization import scale_shape
from opconform.reference.model.signature import T

_GRANULARITIES = ((None, 0), (0, 0), (-1, 0), (None, 32), (0, 4), (None, (4, 8)))
_HALVES = (0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49, 0.51, -0.75, 0.0, -0.0, 6.5, 7.5)
_FAR = (300, -300, 40000, -40000, 3e9, -3e9, 1e20, -1e20, math.inf, -math.inf)


def _options(prober: Prober, name: str, usual: Sequence[Any]) -> list[Any]:
    """The values of an argument that the scope takes."""
    scope, arg = prober.scope, next(arg for arg in prober.op.args if arg.name == name)
    if name in scope.pinned and name not in scope.choices:
        return [scope.fixed.get(name, arg.default)]
    asked = scope.choices.get(name)
    return list(asked or [one for one in usual if one not in ON_REQUEST or one in (scope.dtypes or DTYPES)])


def _granularities(prober: Prober) -> list[dict[str, Any]]:
    pairs = [
        pair
        for axis, block in _GRANULARITIES
        for pair in itertools.product(
            _options(prober, "axis", [axis]), _options(prober, "block_size", [block])
        )
    ]
    return [{"axis": axis, "block_size": block} for axis, block in dict.fromkeys(pairs)]


def _dtype_pairs(prober: Prober) -> list[tuple[str, str]]:
    """Of x and of the result."""
    usual = next(arg.examples for arg in prober.op.args if arg.name == "dtype")
    sources = [one for one in prober.dtypes if one in (prober.scope.dtypes or DTYPES)]
    return list(itertools.product(sources, _options(prober, "dtype", usual)))


def _draft(
    prober: Prober, pair: tuple[str, str], shape: Shape, args: dict[str, Any], x: Recipe, scale: Recipe
) -> Iterator[Draft]:
    """At the nearest rank that the scope takes."""
    scope, quantized = prober.scope, pair[pair[0] in FLOATS]
    ndim = min(scope.ndim or [len(shape)], key=lambda rank: abs(rank - len(shape)))
    shape = ((1,) * ndim + shape)[len(shape) :]
    try:
        shapes = {"dims": shape, "scales": scale_shape(shape, args)}
    except InvalidCall:
        return
    names = {group: [f"{group}.{at}" for at in range(len(one), 0, -1)] for group, one in shapes.items()}
    sizes = {name: size for group in names for name, size in zip(names[group], shapes[group], strict=True)}
    dims, scales = (tuple([Dim((name,)) for name in group]) for group in names.values())
    plain = prober.layout()
    recipes = {
        "x": replace(x, layout=plain if x.layout == "contiguous" else x.layout, dtype=T),
        "scale": replace(scale, layout=plain, dtype="float32"),
    }
    wanted = quantized not in FLOAT8 and prober.next("zero point", (True, True, False))
    if "zero_point" in scope.needs or (wanted and "zero_point" not in scope.without):
        least, most = RANGES.get(quantized, (0, 0))
        middle = 0 if least else (most + 1) // 2
        points = [middle + step * (most > 0) for step in (3, -5, 0, 12, -1, 8, -20)]
        recipes["zero_point"] = Recipe("uniform", plain, dtype="int32", written=tuple(points))
    axes = {"x": dims, "scale": scales, "zero_point": scales}
    yield Draft(
        scope, axes, sizes, names["dims"][-1:], pair[0], recipes, {**args, "dtype": pair[1]}, seed=prober.seed
    )


def _scales(*values: float) -> Recipe:
    return Recipe("uniform", written=values)


# No two near ones are alike, and their count is prime, so that taking a wrong one shows.
_DISTINCT = _scales(*[0.02 * 1.13 ** (place * 7 % 17) for place in range(17)])


def _spread(pair: tuple[str, str], layout: str = "contiguous") -> Recipe:
    return Recipe(
        "normal" if pair[0] in FLOATS else "binades" if pair[0] == "int32" else "paired_bits", layout
    )


def granularities(prober: Prober) -> Iterator[Draft]:
    """Square shapes hide a swapped axis from the checks of shapes. The last block may be short."""
    shapes = [(2, 4), (8, 64), (32, 32), (9, 70), (4, 3, 128)]
    shapes += [(131,), (3, 1030), (257, 256), (2, 3, 4, 32), (1, 1), (0, 32), (2, 16416)] * prober.thorough
    for args, shape in itertools.product(_granularities(prober), shapes):
        for pair in prober.some("pair", _dtype_pairs(prober))[:: 1 + len(_dtype_pairs(prober)) // 4]:
            yield from _draft(prober, pair, shape, args, _spread(pair), _DISTINCT)


def _hard(dtype: str) -> list[float]:
    """Multiples of the scale: ties, and the ends of the range."""
    if dtype in FLOAT8:
        form = FORMATS[dtype]
        ties = [1 + form.unit, 1 + 3 * form.unit, form.smallest_subnormal / 2, 1.5 * form.smallest_subnormal]
        return [*ties, form.largest, -form.largest, 1.1 * form.largest, 0.3, math.nan, *_HALVES]
    ends = [end + step for end in RANGES[dtype] for step in (-1, -0.5, 0, 0.5, 1)]
    return [*_HALVES, *ends]


def hard_values(prober: Prober) -> Iterator[Draft]:
    """A scale that is a power of two leaves one right answer at a tie. Narrow inputs take every value."""
    for pair in _dtype_pairs(prober):
        args = prober.next("granularity", range(len(_granularities(prober))))
        given = _granularities(prober)[args]
        if pair[0] not in FLOATS:
            yield from _draft(prober, pair, (4, 256), given, _spread(pair), _DISTINCT)
            continue
        for values in (_hard(pair[1]), _FAR) if prober.tailored else ([*_hard(pair[1]), *_FAR],):
            x = Recipe(written=tuple([value / 4 for value in values]))
            yield from _draft(prober, pair, (4, 64), given, x, _scales(0.25))
        if prober.thorough or pair[1] == "int8":
            yield from _draft(prober, pair, (64, 256), given, Recipe("normal", scale=4), _DISTINCT)


def ranges(prober: Prober) -> Iterator[Draft]:
    """Those of int4, and of a symmetric int8."""
    if not {"quant_min", "quant_max"} <= {arg.name for arg in prober.free_args()}:
        return
    for dtype, least, most in (("int8", -8, 7), ("int8", -127, 127), ("uint8", 0, 15)):
        for pair in [one for one in _dtype_pairs(prober) if one[1] == dtype][:1]:
            args = _granularities(prober)[0] | {"quant_min": least, "quant_max": most}
            yield from _draft(prober, pair, (4, 64), args, Recipe("wide"), _scales(0.25))


def layouts(prober: Prober) -> Iterator[Draft]:
    for layout in prober.each_layout(("transposed", "strided", "offset", "sliced", "broadcast")):
        for at in prober.some("granularity", range(len(_granularities(prober)))):
            for pair in prober.some("pair", _dtype_pairs(prober))[:1]:
                yield from _draft(
                    prober, pair, (8, 64), _granularities(prober)[at], _spread(pair, layout), _DISTINCT
                )


_VALUES = HardValues((("normal", "normal"),), "wide", ("wide",), ())
FAMILIES = {"quantizing": Family((hard_values, granularities, ranges, layouts), _VALUES)}
