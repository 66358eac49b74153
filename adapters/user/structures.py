"""Values with a structure that a kernel may rely on: recognising it in an example, and making more."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.adapters.user.inputs import shape_of
from opconform.reference import UndefinedCall
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.dtypes import Array
from opconform.reference.model.signature import Input, Sizes

_FEWEST = 4  # elements, below which a structure may be an accident


def made(one: Input, draw: Callable[..., Array], *details: Any) -> Input:
    """`draw` gets the shape, a generator and the details, with each dimension among those as its size."""
    plain = replace(one, values=None, below="", also=())
    return replace(plain, make=functools.partial(_make, plain, draw, details))


def _make(
    one: Input, draw: Callable[..., Array], details: tuple[Any, ...], sizes: Sizes, rng: "np.random.Generator"
) -> Array:
    sized = [detail.size(sizes) if isinstance(detail, Dim) else detail for detail in details]
    return np.asarray(draw(shape_of(one, sizes), rng, *sized))


def offsets(shape: Shape, rng: "np.random.Generator", total: int, none_empty: bool) -> Array:
    cuts = shape[0] - 2
    if cuts < 0 or (none_empty and cuts >= total):
        raise UndefinedCall(f"{total} elements cannot be cut into {cuts + 1} segments")
    inner = (
        rng.choice(total - 1, cuts, replace=False) + 1 if none_empty else rng.integers(total + 1, size=cuts)
    )
    return np.array([0, *np.sort(inner), total], np.int64)


def lengths(shape: Shape, rng: "np.random.Generator", most: int, least: int) -> Array:
    drawn = rng.integers(min(least, most), most + 1, shape)
    return np.where(rng.random(shape) < 0.25, most, drawn)


def distinct(shape: Shape, rng: "np.random.Generator", limit: int, whole: bool) -> Array:
    """In the whole tensor, or else in each row."""
    count = math.prod(shape) if whole else shape[-1]
    if count > limit:
        raise UndefinedCall(f"there are no {count} distinct indices below {limit}")
    rows = [rng.choice(limit, count, replace=False) for _ in range(math.prod(shape) // max(count, 1))]
    return np.array(rows, np.int64).reshape(shape)


def rotations(shape: Shape, rng: "np.random.Generator") -> Array:
    return np.exp(1j * rng.uniform(-math.pi, math.pi, shape))


def _among(shape: Shape, rng: "np.random.Generator", values: Array) -> Array:
    return np.asarray(rng.choice(values, shape))


def _triangle(shape: Shape, rng: Any, diagonal: int, below_and_above: Array) -> Array:
    return np.broadcast_to(np.where(np.tri(shape[-2], shape[-1], diagonal, bool), *below_and_above), shape)


def _projected(
    shape: Shape, rng: "np.random.Generator", project: Callable[[Array], Array], size: float
) -> Array:
    values = project(rng.standard_normal(shape) * size * rng.choice([1, 1, 1 / 16, 8]))
    if values.shape != shape:
        raise UndefinedCall(f"a tensor of shape {list(shape)} cannot have the structure of the example")
    return values


def _symmetric(values: Array) -> Array:
    is_square = values.shape[-1] == values.shape[-2]
    return np.triu(values) + np.triu(values, 1).swapaxes(-1, -2) if is_square else np.empty(0)


def _equal_halves(values: Array) -> Array:
    return np.concatenate([values[..., : values.shape[-1] // 2]] * 2, -1)


def _log_probabilities(values: Array) -> Array:
    return np.asarray(values - np.logaddexp.reduce(values, -1, keepdims=True))


def log_probabilities(one: Input) -> Input:
    return made(one, _projected, _log_probabilities, 1)


def _is_matrix(values: Array) -> bool:
    return values.ndim > 1 and min(values.shape[-2:]) > 2


def is_symmetric(values: Array) -> bool:
    return _is_matrix(values) and _keeps(values, _symmetric) and values.min() < values.max()


def _keeps(values: Array, project: Callable[[Array], Array], error: float = 0) -> bool:
    first = values[(0,) * (values.ndim - 2)]  # which settles most examples, however large
    return all(
        (found := project(part)).shape == part.shape and np.allclose(found, part, 0, error)
        for part in (first, values)
    )


def recognised(one: Input, values: Array, eps: float) -> Input | None:
    """The input with the structure that these values have, if any. `eps` is their dtype's, or 0."""
    with np.errstate(all="ignore"):
        return _mask(one, values, eps) or (_matrix(one, values, eps) if eps else None)


def _mask(one: Input, values: Array, eps: float) -> Input | None:
    low, high = ends = np.array([values.min(), values.max()])
    is_bool, is_pair = values.dtype == bool, low != high and ((values == low) | (values == high)).all()
    is_additive = eps and high == 0 and low <= -1e4
    if is_pair and _is_matrix(values) and (is_bool or is_additive or (low, high) == (0, 1)):
        for diagonal, order in ((0, ends), (0, ends[::-1]), (-1, ends), (-1, ends[::-1])):
            if np.array_equal(values, _triangle(values.shape, None, diagonal, order)):
                return made(one, _triangle, diagonal, order)
    if is_bool or (is_pair and is_additive and low == -math.inf):
        return replace(one, values="mask")
    if is_pair and eps and values.size >= _FEWEST and (is_additive or (low, high) in ((0, 1), (-1, 1))):
        return made(one, _among, ends)
    return None


def _matrix(one: Input, values: Array, eps: float) -> Input | None:
    if values.size < _FEWEST or values.shape[-1] < 2 or not np.isfinite(values).all():
        return None
    error = 4 * eps + 1e-5
    if values.min() >= 0 and np.allclose(values.sum(-1, np.float64), 1, 0, error):
        return replace(one, values="probabilities")
    if values.min() == values.max():
        return None
    if values.max() <= 0 and _keeps(values, _log_probabilities, error * math.log(values.shape[-1] + 1)):
        return log_probabilities(one)
    projections: list[Callable[[Array], Array]] = [_symmetric, np.triu, np.tril] if _is_matrix(values) else []
    for project in [*projections, _equal_halves]:
        if _keeps(values, project) and (project is not _equal_halves or np.ptp(values, -1).any()):
            return made(one, _projected, project, float(np.abs(values).mean()))
    return None


def is_discrete(one: Input) -> bool:
    """Whether it is a mask or holds labels, though its dtype may be a float."""
    return one.values == "mask" or getattr(one.make, "args", (None, None))[1] in (_among, _triangle)
