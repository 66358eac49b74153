"""What an op gives if it is computed in a half dtype: its textbook formula, rounded step by step."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opconform.judging.hypotheses import (
    has_rows,
    narrow_prefixes,
    narrow_totals,
    shared_totals,
    uncast,
    with_tensors,
)
from opconform.judging.known.formulas import Formula, Kept, Machine, parse_formula
from opconform.judging.known.scenes import Scene
from opconform.judging.known.spans import Rounding, Span, hull, widened
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FORMATS, NUMPY, Array, convert
from opconform.reference.model.layouts import STRIDED, element_strides

_KEPT = "where(isnan(x), 0, x)"
_COUNTS = ("count(not isnan(x))", "stored(count(not isnan(x)))", "sum(not isnan(x))")
_VARIANCES = [f"sum((x - {mean}) ** 2) / maximum(n - correction, 0)" for mean in ("sum(x) / n", "mean(x)")]
_TERMS = "terms = exp(x - max(x))"
_NORM = "c = x - mean(x); v = mean(c ** 2) + eps; s = 1 / sqrt(v)"

# By op and output. A gradient may start from `y`, the library's own result, which is judged too.
_TEXTBOOK: dict[tuple[str, str], Sequence[str]] = {
    ("sum", "values"): ["sum(x)"],
    ("nansum", "values"): [f"sum({_KEPT})"],
    ("mean", "values"): ["sum(x) / n", "sum(x) / stored(n)", "sum(x) * (1 / stored(n))"],
    ("mean", "grad.x"): ["grad / stored(n)"],
    ("nanmean", "values"): [f"sum({_KEPT}) / {count}" for count in _COUNTS],
    ("nanmean", "grad.x"): [f"where(isnan(x), 0, grad / {count})" for count in _COUNTS],
    ("prod", "values"): ["prod(x)"],
    ("prod", "grad.x"): ["grad * (y / x)"],
    ("cumsum", "values"): ["cumsum(x)"],
    ("cumsum", "grad.x"): ["reverse(cumsum(reverse(grad)))"],
    ("cumprod", "values"): ["cumprod(x)"],
    ("logcumsumexp", "values"): ["logcumsumexp(x)"],
    ("var", "values"): _VARIANCES,
    ("std", "values"): [f"sqrt({variance})" for variance in _VARIANCES],
    ("std", "grad.x"): ["grad / (2 * y) / (n - correction) * (2 * (x - mean(x)))"],
    ("vector_norm", "values"): ["sum(abs(x) ** ord) ** (1 / ord)", "sum(abs(x) ** ord) ** stored(1 / ord)"],
    ("vector_norm", "grad.x"): ["grad * y ** (1 - ord) * sign(x) * abs(x) ** (ord - 1)"],
    ("logsumexp", "values"): ["shift = where(isinf(max(x)), 0, max(x)); log(sum(exp(x - shift))) + shift"],
    ("logsumexp", "grad.x"): ["grad * exp(x - y)", f"{_TERMS}; grad / sum(terms) * terms"],
    ("softmax", "values"): [f"{_TERMS}; terms / sum(terms)", f"{_TERMS}; terms * (1 / sum(terms))"],
    ("softmax", "grad.x"): ["y * (grad - sum(grad * y))"],
    ("log_softmax", "values"): [f"{_TERMS}; x - max(x) - log(sum(terms))"],
    ("log_softmax", "grad.x"): [
        "grad - exp(y) * sum(grad)",
        f"{_TERMS}; grad - sum(grad) / stored(n * mean(terms)) * terms",
    ],
    ("layer_norm", "values"): [f"{_NORM}; c * s * weight + bias"],
    ("layer_norm", "grad.x"): [
        f"{_NORM}; h = grad * weight; g = h * s - 2 * c * (sum(h * c) * (s / v / 2) / n); g - sum(g) / n"
    ],
    ("layer_norm", "grad.weight"): [f"{_NORM}; sum_of_rows(grad * wide(c * s))"],
    ("layer_norm", "grad.bias"): ["sum_of_rows(grad)"],
}


def _textbook(scene: Scene) -> list[Formula]:
    return [parse_formula(text) for text in _TEXTBOOK.get((scene.call.op, scene.name), ())]


def _stepwise(
    scene: Scene, given: Sequence[Formula], machines: Callable[[Machine], Iterator[Machine]]
) -> Iterator[Array]:
    if not (half := scene.half) or not has_rows(scene.call.declaration):
        return
    x, result = scene.call.x, scene.call.result
    if result and result.dtype == half != x.dtype:
        cast = replace(x, values=convert(x.values, half), dtype=half)
        call = replace(scene.call, inputs={**scene.call.inputs, "x": cast})
        scene = replace(scene, expectation=replace(scene.expectation, call=call))
    formulas = given or _textbook(scene)
    roundings = [Rounding(half, "always"), Rounding(half, "perhaps"), Rounding(half, "unbounded")]
    roundings += [Rounding(half, "roughly")] * scene.name.startswith("grad.")
    usual = replace(scene.machine(), accumulator="float32", own=half)
    kept: Kept = {}
    for machine in machines(usual):
        for rounding, formula in itertools.product(roundings, formulas):
            yield from scene.given_by(formula, replace(machine, narrow=rounding), kept)


def rounds_every_step(scene: Scene, given: Sequence[Formula]) -> Iterator[Array]:
    """Each sum is wide, and rounded at its end."""
    return _stepwise(scene, given, lambda machine: iter([machine]))


def accumulates_in_half(scene: Scene, given: Sequence[Formula]) -> Iterator[Array]:
    """Each partial sum or product is rounded too, in one of the usual orders."""
    if _scatters(scene):
        return (_same(total, scene.got) for total in _scattered(scene))
    return _stepwise(scene, given, partial(_in_each_order, scene))


def accumulates_in_float32(scene: Scene, given: Sequence[Formula]) -> Iterator[Array]:
    """Wider terms are rounded to float32, and added in one of the usual orders."""
    usual = replace(scene.machine(), narrow=Rounding("float32", "always"))
    for machine in _in_each_order(scene, usual) if has_rows(scene.call.declaration) else ():
        for formula in given or _textbook(scene):
            yield from scene.given_by(formula, machine)


def _in_each_order(scene: Scene, machine: Machine) -> Iterator[Machine]:
    """Over several axes, a library may walk a row in the order of its memory, one inner run at a time."""
    x, axes = scene.call.x, scene.axes
    walks = [axes]
    if len(axes) > 1 and x.layout in STRIDED:
        strides = element_strides(x.shape, x.layout)
        walks = list(dict.fromkeys([tuple(sorted(axes, key=lambda axis: -strides[axis])), axes]))
    counts = [1]  # of the orders that the sums so far have had, which only evaluating them tells

    def order(walk: Shape, number: int, rows: Array, combine: np.ufunc, scan: bool) -> Array:
        runs = [math.prod(x.shape[axis] for axis in walk[start:]) for start in range(1, len(walk))]
        if walk != axes:
            moved = [0, *[1 + axes.index(axis) for axis in walk]]
            rows = rows.reshape(-1, *[x.shape[axis] for axis in axes]).transpose(moved).reshape(rows.shape)
        if scene.name in ("grad.weight", "grad.bias"):  # these add whole rows, each worth a thread
            orders = shared_totals(rows, combine, grain=1)
        else:
            orders = narrow_prefixes(rows, combine) if scan else narrow_totals(rows, combine, runs)
        counts.append(len(orders))
        return orders[number % len(orders)]().reshape(len(rows), -1)

    for number in itertools.takewhile(lambda number: number < max(counts), itertools.count()):
        for walk in walks:
            yield replace(machine, order=partial(order, walk, number))


def adds_in_any_order(scene: Scene, given: Sequence[Formula]) -> Iterator[Array]:
    """For additions into a half dtype whose order is not fixed, as with atomics or an unstable sort.

    The worst case admits anything after a few hundred terms. So the k roundings count as random, and each is
    of a partial total, which is no greater than the whole and a few times the terms' root sum of squares.
    Roundings that all point one way, as when a total stops growing, show in the given order too.
    """
    call, half, expected = scene.call, scene.half, scene.expectation.outputs.get(scene.name)
    if not half or not expected or expected.shape != scene.got.shape or scene.name != "values":
        return
    if call.declaration.traits.algebra != "add" or call.op.endswith("mean"):
        return

    def total_of(function: Callable[[Array], Array]) -> Array:
        floats = {name: one for name, one in call.inputs.items() if name != "index"}
        changed = {
            name: replace(one, values=function(one.values.astype(np.float64)), dtype="float64")
            for name, one in floats.items()
        }
        return scene.of(with_tensors(uncast(call), changed)).expectation.outputs["values"].exact

    count, squares = np.abs(total_of(np.ones_like)), np.abs(total_of(np.square))
    exact = expected.exact.astype(np.float64)
    reach = FORMATS[half].unit * np.sqrt(count) * (np.abs(exact) + 3 * np.sqrt(squares))
    for total in _scattered(scene) if _scatters(scene) else [exact]:
        yield widened(hull(Span.point(exact), Span.point(total.astype(np.float64))), reach).holds(scene.got)


def _scatters(scene: Scene) -> bool:
    traits = scene.call.declaration.traits
    return traits.structure in ("scatter", "sparse") and traits.algebra == "add"


def _scattered(scene: Scene) -> Iterator[Array]:
    """The totals, if each term is added straight into the result."""
    call, got = scene.call, scene.got
    expected = scene.expectation.outputs.get(scene.name)
    if not (half := scene.half) or scene.name != "values" or not expected or expected.shape != got.shape:
        return
    dtype, x = NUMPY[half], call.x
    if x.indices is None:
        axis, alpha = call.args["axis"], call.args["alpha"]
        source = np.moveaxis(np.atleast_1d(call.inputs["source"].values), axis, 0).astype(np.float32)
        products = [source * np.float32(factor) for factor in (alpha, dtype.type(alpha))]
        for terms in (*[product.astype(dtype) for product in products], *products):
            total = np.atleast_1d(x.values).copy()
            np.add.at(np.moveaxis(total, axis, 0), call.inputs["index"].values.reshape(-1), terms)
            yield total.reshape(got.shape)
        return
    places = tuple(x.indices)
    if "indices" in scene.expectation.outputs:
        places = (np.unique(x.indices, axis=1, return_inverse=True)[1].reshape(-1),)
    total = np.zeros(got.shape, dtype)
    np.add.at(total if places else total[None], places or np.zeros(len(x.values), int), x.values)
    yield total


def _same(first: Array, second: Array) -> Array:
    return np.asarray((first == second) | (first != first) & (second != second))
