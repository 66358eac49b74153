"""The probes of a product of 8-bit matrices with scales.

A unit may keep only 14 bits of such a sum, so its bound is wide on dense random values. These sums are
exact in 14 bits, or have few terms, and no two scales are alike.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from opconform.generation.drafts import Draft, Recipe
from opconform.generation.probes.families import Family
from opconform.generation.probes.hard_values import HardValues
from opconform.generation.probes.prober import Prober
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOAT8, FORMATS, HALVES, RANGES

_Theme = tuple[Recipe, Recipe]
_SIGNS, _SPIKE = Recipe("signs"), Recipe("spike", scale=1 / 32)
_DENSE, _MARKED = (_SIGNS, _SIGNS), (Recipe("marks"), _SIGNS)
_LONGEST_DENSE = 1100  # beyond which the roundings of scaled terms could hide one of them
_HARD: tuple[_Theme, ...] = (
    (Recipe("signs", offset=4), Recipe("signs", scale=2, offset=5)),  # too much for a half accumulator
    (Recipe("marks"), Recipe("normal")),
    (Recipe("normal"), Recipe("marks")),
    (Recipe("marks"), Recipe("extremes")),
    (Recipe("extremes"), Recipe("extremes")),
    (Recipe("normal"), Recipe("normal")),
)
_HARD_FLOATS: tuple[_Theme, ...] = (
    *[(_SPIKE, Recipe(fill)) for fill in ("subnormal", "wide")],
    *[(Recipe(fill), _SPIKE) for fill in ("subnormal", "wide")],
    (Recipe("one_nan"), Recipe("many_zeros")),
    (_SPIKE, Recipe("one_inf")),
)
# The sides of the blocks that share a scale, along m, k and n. 0 is the whole axis.
_TENSOR, _LINES = (0, 0, 0), (1, 0, 1)
_BLOCKS = (_TENSOR, _LINES, (1, 128, 128), (1, 32, 1))
_MORE_BLOCKS = ((1, 0, 0), (0, 0, 1), (128, 128, 128), (1, 128, 1), (1, 64, 64), (16, 16, 16))
_SHAPES = (
    *[(1, 1, 1), (2, 3, 5), (16, 32, 16), (1, 256, 48), (17, 33, 65), (33, 130, 7), (5, 300, 200)],
    *[(130, 64, 129), (128, 256, 256), (3, 1025, 2), (16, 4128, 16), (515, 16, 3), (4, 16, 1100)],
)
_MORE_SHAPES = (
    *[(16, depth, 16) for depth in (15, 16, 48, 65, 127, 128, 144, 257, 384, 528, 1024, 2049, 8192, 33003)],
    *[
        (31, 160, 272),
        (64, 128, 64),
        (257, 48, 300),
        (1153, 16, 259),
        (272, 384, 144),
        (65539, 2, 1),
        (1, 2, 65539),
    ],
)


def _draft(
    prober: Prober,
    shape: Shape,
    theme: _Theme | None = None,
    block: Shape | None = None,
    dtype: str | None = None,
) -> Draft:
    block = block or prober.next("block", prober.more(_BLOCKS, ()))
    sizes = dict(zip("mkn", shape, strict=True))
    sizes |= {
        f"{name}_blocks": -(-sizes[name] // side) if side else 1
        for name, side in zip("mkn", block, strict=True)
    }
    x, y = theme or (_DENSE if shape[1] <= _LONGEST_DENSE else _MARKED)
    plain = prober.layout()
    recipes = {
        "x": replace(x, layout=plain),
        # Matrix units want both operands contiguous along k.
        "y": replace(y, layout=prober.layout(("transposed", "transposed", "contiguous"), "y")),
        **dict.fromkeys(("x_scale", "y_scale"), Recipe("uniform", plain, "float32")),
    }
    result = prober.next("result", ("float32", "float32", *HALVES))
    args = prober.arguments() if "dtype" in prober.scope.choices else {"dtype": result}
    if "bias" not in prober.scope.without and (
        "bias" in prober.scope.needs or prober.next("bias", (0, 0, 1))
    ):
        recipes["bias"] = Recipe("normal", plain, prober.scope.fixed.get("dtype", args["dtype"]), 2.0**-3)
    dtype = dtype or prober.dtype((*FLOAT8, FLOAT8[0], "int8"))
    return Draft(prober.scope, prober.simplest.axes, sizes, ("k",), dtype, recipes, args, seed=prober.seed)


def plain(prober: Prober) -> Iterator[Draft]:
    for dtype, block in itertools.product(prober.each_dtype(prober.signature.dtypes), _BLOCKS):
        yield _draft(prober, (16, 256, 256) if block[1] else (16, 32, 16), None, block, dtype)


def shapes(prober: Prober) -> Iterator[Draft]:
    """Tails of tiles, and last blocks that are shorter than the others."""
    for shape in prober.more(_SHAPES, _MORE_SHAPES):
        for block in prober.some("block", _BLOCKS, 1 + (shape[1] < 300)):
            yield _draft(prober, shape, None, block)
    for block, shape in itertools.product(
        prober.more(_MORE_BLOCKS[:3], _MORE_BLOCKS), prober.more([(130, 272, 144)], [(256, 256, 256)])
    ):
        yield _draft(prober, shape, None, block)
    for shape in prober.some("empty", ((0, 16, 16), (16, 0, 16), (16, 16, 0)), 2):
        yield _draft(prober, shape, None, _TENSOR)


def values(prober: Prober) -> Iterator[Draft]:
    """Each kind of value is read rightly, and a sum is neither held nor stored too narrowly."""
    dtypes = prober.each_dtype(prober.signature.dtypes)
    for theme in (*_HARD, *_HARD_FLOATS):
        able = [dtype for dtype in dtypes if dtype in FLOAT8 or theme in _HARD]
        for dtype, _ in itertools.product(prober.some("dtype", able), range(1 + 3 * prober.thorough)):
            yield _draft(prober, (16, 320, 32), theme, None, dtype)
    for dtype in dtypes:
        # Pairs of such products saturate 16 bits, and a sum of them overflows float16 until it is scaled.
        most = FORMATS[dtype].largest if dtype in FLOAT8 else RANGES[dtype][1]
        for row in prober.more([(most, most, -most, -most, most)], [(most,)]):
            yield _draft(prober, (16, 32, 16), (Recipe(row=(most,)), Recipe(row=row)), None, dtype)
    for first, second in itertools.permutations(prober.each_dtype(FLOAT8), 2):
        yield _draft(prober, (16, 64, 16), _HARD[1], None, first).changed("y", dtype=second)


def layouts(prober: Prober) -> Iterator[Draft]:
    for layout in prober.each_layout(("transposed", "sliced", "strided", "offset", "broadcast", "far")):
        for name in prober.some("tensor", ("x", "y", "x_scale", "y_scale")):
            for block in prober.more([_LINES], [(1, 32, 1), (1, 128, 128)]):
                yield _draft(prober, (16, 256, 144) if block[1] else (16, 32, 16), None, block).changed(
                    name, layout=layout
                )
    yield replace(_draft(prober, (16, 32, 16)), repeat=True)


FAMILIES = {
    "scaled_product": Family(
        (plain, shapes, values, layouts), HardValues(("signs",), "spike", ("normal",), ())
    )
}
