"""Steps that rank their operand, such as argmax, topk and max pooling, at and near ties.

Where a kernel returns the indices, they are checked and then followed. Where it does not, the gradient may go
to any element that could have won.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from opconform.reference.steps.noise import Noise
from opconform.reference.steps.tape import Step, Tape, Value, source

_EXTREMES = ("amax", "amin", "max", "min")


class Choice(NamedTuple):
    """An output that holds the indices of a ranking, or some of them."""

    ranking: Step
    places: Any  # for each of its elements, the flat position among those indices


def link_rankings(tape: Tape, steps: Sequence[Step]) -> dict[str, Choice]:
    """Link each step that scatters by a ranking to it, and return the outputs that are indices."""
    for step in steps:
        ranking = None
        if step.name in ("scatter", "scatter_add") or (
            step.name.endswith("backward") and "max_pool" in step.name
        ):
            ranking = _ranking_of(next(one for one in reversed(step.operands) if one.dtype == torch.int64))
        elif step.name == "mul" and (forward := tape.forward_of.get(step)) and forward.name in _EXTREMES:
            ranking = forward if len(forward.operands) == 1 else None
        if ranking and step.results[0].is_float and step.results[0].shape == ranking.operands[0].shape:
            step.ranking = ranking
    found = {}
    for name, value in tape.outputs.items():
        if (
            not value.is_float
            and (ranking := _ranking_of(value))
            and "pool" not in ranking.name
            and value.size
        ):
            places = _places(value)
            if places.unique().numel() == value.size and ranking.operands[0].shape:
                found[name] = Choice(ranking, places)
    return found


def _ranking_of(value: Value) -> Step | None:
    step = source(value).step
    return step if step and step.rule.kind == "ranks" else None


def _places(value: Value) -> Any:
    assert value.step
    if value.step.rule.kind == "ranks":
        return torch.arange(value.size, device="cpu").view(value.shape)
    places = _places(value.step.operands[0])
    return places if value.step.name == "convert" else value.step.apply([places], torch.float64)[0]


def first_wins(ranking: Step) -> bool:
    """Whether torch promises to prefer the first of equal elements."""
    return ranking.name not in ("topk", "sort") or bool(ranking.argument("stable"))


def _sign(ranking: Step) -> int:
    if ranking.name in ("topk", "sort"):
        return 1 if ranking.argument("largest", ranking.argument("descending")) else -1
    return -1 if "min" in ranking.name else 1


def _axes(ranking: Step) -> list[int]:
    ndim = len(ranking.operands[0].shape)
    if "pool" in ranking.name:
        return list(range(ndim - (3 if "3d" in ranking.name else 2), ndim))
    dim = ranking.argument("dim")
    return (
        [one % max(ndim, 1) for one in ([dim] if isinstance(dim, int) else dim or range(ndim))]
        if ndim
        else []
    )


def _rows(ranking: Step, x: Any) -> Any:
    """[rows, length], of a tensor with the axes of the operand."""
    axes = _axes(ranking)
    length = math.prod([x.shape[axis] for axis in axes])
    return x.movedim(axes, list(range(-len(axes), 0))).reshape(-1, length)


def _from_rows(ranking: Step, rows: Any, shape: Sequence[int]) -> Any:
    axes = _axes(ranking)
    moved = [size for axis, size in enumerate(shape) if axis not in axes] + [shape[axis] for axis in axes]
    return rows.reshape(moved).movedim(list(range(-len(axes), 0)), axes)


def _kept_shape(ranking: Step) -> list[int]:
    """That of its results, with the axes that they may lack."""
    shape, axes = ranking.operands[0].shape, _axes(ranking)
    if ranking.name in ("topk", "sort"):
        return list(ranking.results[-1].shape)
    return [1 if axis in axes else size for axis, size in enumerate(shape)]


def _index_rows(ranking: Step, indices: Any) -> Any:
    return _rows(ranking, indices.reshape(_kept_shape(ranking)))


def _as_result(ranking: Step, rows: Any) -> Any:
    return _from_rows(ranking, rows, _kept_shape(ranking)).reshape(ranking.results[-1].shape)


def followed(ranking: Step, x: Any, indices: Any) -> list[Any]:
    """The results of a ranking that chose these indices."""
    values = _as_result(ranking, _rows(ranking, x).gather(1, _index_rows(ranking, indices)))
    return [values, indices][-len(ranking.results) :]


def _given(choice: Choice, answer: Any) -> tuple[Any, Any, Any]:
    """An answer as rows of indices; where it has them; and which rows hold distinct ones, all in range."""
    ranking, length = (
        choice.ranking,
        math.prod([choice.ranking.operands[0].shape[a] for a in _axes(choice.ranking)]),
    )
    places, flat = choice.places.flatten(), choice.places.new_zeros(ranking.results[-1].size)
    rows = _index_rows(ranking, flat.index_put((places,), answer.flatten()))
    known = _index_rows(ranking, flat.index_fill(0, places, 1)).bool()
    fits = ((rows >= 0) & (rows < length)).all(1, True)
    rows = rows * fits
    return (
        rows,
        known,
        fits & (rows.new_zeros(len(rows), length).scatter_add(1, rows, known.long()) < 2).all(1, True),
    )


def completed(choice: Choice, answer: Any, x: Any) -> Any:
    """All of the ranking's indices: the answer's, and the best of the other elements where it has none."""
    ranking = choice.ranking
    rows, known, usable = _given(choice, answer)
    known = known & usable
    order = (_rows(ranking, x) * _sign(ranking)).argsort(dim=1, descending=True, stable=True)
    taken = torch.zeros_like(order).scatter_add(1, rows, known.long()).gather(1, order)
    spare = order.gather(1, taken.argsort(dim=1, stable=True))
    return _as_result(ranking, rows.where(known, spare.gather(1, ((~known).cumsum(1) - 1).clamp(min=0))))


def valid(choice: Choice, answer: Any, x: Any, radius: Any) -> Any:
    """Whether each index could have its rank, if each element of `x` is within its radius."""
    ranking = choice.ranking
    rows, _known, usable = _given(choice, answer)
    key, radius = _rows(ranking, x) * _sign(ranking), _rows(ranking, radius)
    ranks = torch.arange(rows.shape[1], device="cpu").expand(rows.shape)
    if not ranking.argument("sorted", True):
        ranks = key.gather(1, rows).argsort(1, descending=True).argsort(1)
    low, high = key - radius, key + radius
    least, most = (one.topk(rows.shape[1]).values.gather(1, ranks) for one in (low, high))
    right = (high.gather(1, rows) >= least) & (low.gather(1, rows) <= most) & usable
    return _as_result(ranking, right | high.isnan().any(1, True)).flatten()[choice.places]


def tie_broken(ranking: Step, x: Any, noise: Noise) -> Any:
    """`x`, nudged so that of equal elements the first wins, or the last, or any."""
    x = x.double()
    rows = _rows(ranking, x)
    if noise.pattern == "independent":
        share = noise.signs(rows) + noise.signs(rows) / 2 + noise.signs(rows) / 4
    else:
        share = torch.linspace(-1, 1, rows.shape[1], dtype=x.dtype, device="cpu") * (
            1 if noise.coin() else -1
        )
    return _from_rows(ranking, rows + (rows.nan_to_num(0, 0, 0).abs() * 2**-30 + 1e-290) * share, x.shape)


def _window_table(pool: Step) -> Any:
    """[windows, places]: the flat index of each place in a row, or the row's length for padding."""
    axes = _axes(pool)
    sizes, counts = ([one.shape[axis] for axis in axes] for one in (pool.operands[0], pool.results[0]))
    table, inside = (
        torch.zeros(1, 1, dtype=torch.int64, device="cpu"),
        torch.ones(1, 1, dtype=torch.bool, device="cpu"),
    )
    for at, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        windows = torch.arange(count, device="cpu")[:, None]
        if "adaptive" in pool.name:
            start, end = windows * size // count, -(-(windows + 1) * size // count)
            places = start + torch.arange(int((end - start).max()), device="cpu")
        else:
            given = [
                pool.argument(name) or pool.argument("kernel_size")
                for name in ("kernel_size", "stride", "padding", "dilation")
            ]
            kernel, stride, padding, dilation = (one[at % len(one)] for one in given)
            places, end = windows * stride - padding + torch.arange(kernel, device="cpu") * dilation, size
        table = (table[:, None, :, None] * size + places[None, :, None, :]).flatten(2).flatten(0, 1)
        inside = (
            (inside[:, None, :, None] & ((places >= 0) & (places < end))[None, :, None, :])
            .flatten(2)
            .flatten(0, 1)
        )
    return table.where(inside, math.prod(sizes))


def _contenders(key: Any, radius: Any, count: int) -> Any:
    """Along the last axis: the elements that may be among the first `count`, and whose rank is in doubt."""
    key, order = key.sort(dim=-1, descending=True, stable=True)
    radius = radius.gather(-1, order)
    low, high = key - radius, key + radius
    doubtful = torch.zeros_like(key, dtype=torch.bool)
    doubtful[..., 1:] = high[..., 1:] >= low.cummin(-1).values[..., :-1]
    doubtful[..., :-1] |= low[..., :-1] <= high.flip(-1).cummax(-1).values.flip(-1)[..., 1:]
    return doubtful.scatter(
        -1, order, doubtful & (high >= low.topk(count).values[..., -1:]) & (high > -math.inf)
    )


def rerouted(step: Step, operands: Sequence[Any], y: Any, x: Any, radius: Any, noise: Noise) -> Any:
    """The result `y` of a step that scatters by a ranking of `x`, had the ranking gone another way.

    `radius` is None if `x` has no error. A gradient is then still shared out whole.
    """
    ranking = step.ranking
    assert ranking
    if not x.numel() or not x.ndim or (radius is None and first_wins(ranking) and not step.place.backward):
        return y
    key, count = _rows(ranking, x) * _sign(ranking), _kept_shape(ranking)[_axes(ranking)[0]]
    radii = torch.zeros_like(key) if radius is None else _rows(ranking, radius)
    if "pool" in ranking.name:
        table, sent = _window_table(ranking), _rows(ranking, operands[0])[..., None]
    else:
        table = torch.arange(key.shape[1], device="cpu")[None]
        sent = _rows(ranking, y - operands[0] if step.name.startswith("scatter") else y)[:, None]
        sent = sent.sum(-1, True) if count == 1 else 2 * sent.abs().amax(-1, True)
    pad = torch.nn.functional.pad
    windows = pad(key, (0, 1), value=-math.inf)[:, table]
    tied = _contenders(windows, pad(radii, (0, 1))[:, table], count)

    def gathered(shares: Any) -> Any:
        rows = key.new_zeros(len(key), key.shape[1] + 1).index_add(1, table.flatten(), shares.flatten(1))
        return _from_rows(ranking, rows[:, :-1], x.shape)

    if radius is not None or not first_wins(ranking) or count > 1:
        return y + gathered(tied * sent.abs()) * noise.signs(y)
    if not tied.any():
        return y
    winners, way = windows == windows.amax(-1, True), noise.random.randrange(3)
    if way:
        winners = winners & (winners.cumsum(-1) == (1 if way == 1 else winners.sum(-1, True)))
    return gathered(sent * winners / winners.sum(-1, True))
