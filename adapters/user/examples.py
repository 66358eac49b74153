"""What an example says about a formula's inputs: their dimensions, and the values that they may hold."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opconform.adapters.user import structures
from opconform.adapters.user.answers import is_same
from opconform.adapters.user.inputs import axes_of, written
from opconform.adapters.user.options import DeclarationError
from opconform.adapters.user.ties import find_ties
from opconform.adapters.user.trials import Formula, Trials, attempt, explained
from opconform.reference.model.dimensions import Dim, place
from opconform.reference.model.dtypes import FLOATS, ON_REQUEST, Array
from opconform.reference.model.signature import Input, Signature, Sizes

_LARGE = 1 << 18  # elements, from which trials use tensors without values if the formula lets them
_WRITES_BY_INDEX = frozenset({"__setitem__", "index_put", "index_copy", "scatter", "put"})

Place = tuple[str, int]  # an input and one of its axes


def values_of(tensor: Any) -> Array:
    tensor = tensor.detach().cpu().resolve_conj()
    values: Array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    return values


def some_values(tensor: Any) -> Array:
    """Finite ones, for trials."""
    values = values_of(tensor.flatten()[:4096])
    return values[np.isfinite(values)] if np.isfinite(values).any() else np.array([0.5])


def dimensions(
    formula: Formula, args: Mapping[str, Any], example: Mapping[str, Any], fixed: Mapping[str, Any]
) -> dict[str, list[Dim]]:
    """The axes of each tensor of the example. Those in `fixed`, which are a module's, keep their shapes."""
    free = {name: one for name, one in example.items() if name not in fixed}
    slots, growing = _slots(free)
    totals = {name: total for name in free if (total := _total_of(name, example))}
    sizes = {slot: free[name].shape[at] for (name, at), slot in slots.items()}
    fillers = {name: _filler(one) for name, one in free.items()}

    def works(device: str, sizes: Sizes) -> bool:
        shapes = {name: [sizes[slots[name, at]] for at in range(one.ndim)] for name, one in free.items()}
        tensors = {
            name: torch.full(shapes[name], fillers[name], dtype=one.dtype, device=device)
            for name, one in free.items()
        }
        for name, (other, at) in totals.items():
            total = shapes.get(other, example[other].shape)[at]
            tensors[name] = torch.linspace(0, total, *shapes[name], dtype=torch.float64).to(tensors[name])
        return (
            attempt(
                formula,
                tensors | {name: one.detach().to(device, copy=True) for name, one in fixed.items()},
                args,
            )
            is not None
        )

    is_large = sum(one.numel() for one in (*free.values(), *fixed.values())) > _LARGE
    device = "meta" if is_large and works("meta", sizes) else "cpu"
    if device == "cpu" and not works(device, sizes):
        explained(formula, {**example, **fixed}, args)

    def works_plainly(sizes: Sizes) -> bool:
        with _Watching() as watching:
            return works(device, sizes) and not watching.odd

    dims = find_ties(
        sizes, works_plainly if works_plainly(sizes) else functools.partial(works, device), growing
    )
    return {
        name: [dims[slots[name, at]] if name in free else Dim((), size) for at, size in enumerate(one.shape)]
        for name, one in example.items()
    }


def _slots(example: Mapping[str, Any]) -> tuple[dict[Place, str], list[str]]:
    """The size that each axis has in the trials. Axes share one where a kernel may take that for granted."""
    slots = {(name, at): f"{name}_{at}" for name, one in example.items() for at in range(one.ndim)}
    batches: dict[tuple[int, int], str] = {}
    for name, one in example.items():
        # A query and a key share their batch, even where the formula treats each by itself.
        if one.ndim > 2 and len(one) > 1:
            slots[name, 0] = batches.setdefault((one.ndim, len(one)), slots[name, 0])
        if one.is_floating_point() and structures.is_symmetric(values_of(one)):
            slots[name, one.ndim - 1] = slots[name, one.ndim - 2]
    # A size of 1 may be broadcast on purpose. It is a batch of one only if no other shape begins so.
    single = [name for name, one in example.items() if one.ndim > 1 and len(one) == 1]
    if single[:1] != list(example)[:1] or len({example[name].shape for name in single}) != 1:
        return slots, []
    return slots | {(name, 0): f"{single[0]}_0" for name in single}, [f"{single[0]}_0"]


def _filler(tensor: Any) -> float:
    """A value that suits most functions, and is an index into anything."""
    if tensor.is_floating_point() or tensor.is_complex():
        return 0.5
    return int(tensor.dtype is torch.bool or values_of(tensor).min() > 0)


def _total_of(name: str, example: Mapping[str, Any]) -> Place | None:
    """The axis that the input cuts into segments, if it holds offsets."""
    if (
        (tensor := example[name]).ndim != 1
        or len(tensor) < 2
        or tensor.dtype not in (torch.int32, torch.int64)
    ):
        return None
    if tensor[0] or (tensor.diff() < 0).any():
        return None
    counts = bool((tensor.diff() == 1).all())  # as positions do, of which there is one for each row
    places = [
        (at, other)
        for other, one in example.items()
        for at, size in enumerate(one.shape)
        if size == int(tensor[-1]) > 1 and other != name and not (counts and len(tensor) in one.shape[:at])
    ]
    return min(places)[::-1] if places else None


def merged(found: Mapping[str, list[Dim]], declared: Mapping[str, Input]) -> dict[str, str]:
    """The dimensions of the other inputs, in the words that the user chose for the `declared` ones."""
    words: dict[str, Dim] = {}
    for name, one in declared.items():
        for ours, theirs in zip(found[name], place(one.terms, len(found[name])) or (), strict=False):
            words |= {ours.name: theirs} if ours.name else {}

    def translated(dim: Dim) -> Dim:
        parts = [words.get(name, Dim((name,))) for name in dim.names]
        names, factor = sum([part.names for part in parts], ()), math.prod([part.factor for part in parts])
        if any("." in name for name in names):
            raise DeclarationError(
                "an input with `...` shares those axes with others; describe them in `inputs` too"
            )
        return Dim(names, dim.factor * factor, dim.offset + sum(part.offset for part in parts))

    return {name: written(map(translated, dims)) for name, dims in found.items() if name not in declared}


def axis_dims(signature: Signature, example: Mapping[str, Any], name: str) -> tuple[Dim, ...]:
    return place(signature.input(name).terms, example[name].ndim) or ()


def first_guess(one: Input, signature: Signature, example: Mapping[str, Any]) -> Input:
    """What the values alone show. An integer input that shows nothing gets one harmless value for now."""
    tensor, values = example[one.name], values_of(example[one.name])
    if tensor.is_complex():
        return structures.made(one, structures.rotations) if np.allclose(abs(values), 1) else one
    if total := _total_of(one.name, example):
        limit = axis_dims(signature, example, total[0])[total[1]]
        return structures.made(one, structures.offsets, limit, bool(np.diff(values).all()))
    eps = torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0
    found = structures.recognised(one, values, eps)
    # What requires a gradient is no mask or label, though it may begin as one, as an identity matrix does.
    if found and not (tensor.requires_grad and structures.is_discrete(found)):
        return found
    return one if tensor.is_floating_point() else replace(one, values=(_filler(tensor),) * 2)


def refined(one: Input, trials: Trials, point: Sizes, example: Mapping[str, Any], sizes: Sizes) -> Input:
    """With what trials show. `sizes` are the example's."""
    if one.make or isinstance(one.values, str) or trials.dtype_of(one) in ON_REQUEST:
        return one
    values = values_of(example[one.name])

    def filled(value: float) -> Any:
        tensors = trials.tensors(point)
        if (
            tensors[one.name].dtype not in (torch.int32, torch.int64)
            and not tensors[one.name].is_floating_point()
        ):
            value = min(value, torch.iinfo(tensors[one.name].dtype).max)
        tensors[one.name].fill_(value)
        return trials.run(tensors)

    if trials.dtype_of(one) in FLOATS:
        return replace(one, values=_domain(values, trials.run(trials.tensors(point)), filled))
    return _whole_numbers(one, values, trials, point, sizes, filled)


def _domain(values: Array, usual: Any, filled: Callable[[float], Any]) -> tuple[float, float] | None:
    """A bound counts if the example keeps it, and the formula is undefined just beyond it."""

    def undefined(value: float) -> bool:
        outputs = filled(value)
        return outputs is None or any(
            new.isnan().sum() > old.isnan().sum() for new, old in zip(outputs, usual, strict=True)
        )

    least, most = np.nanmin(values), np.nanmax(values)
    if undefined(float(np.nanmedian(values.flat[:4096]))):  # it is equal values that it does not take
        return None
    low = next((end for end in (1, 0, -1) if end <= least and undefined(end - 0.5)), -math.inf)
    high = next((end for end in (-1, 0, 1) if end >= most and undefined(end + 0.5)), math.inf)
    return None if math.isinf(low) and math.isinf(high) else (low, high)


def _whole_numbers(
    one: Input, values: Array, trials: Trials, point: Sizes, sizes: Sizes, filled: Callable[[float], Any]
) -> Input:
    """Indices or lengths, if the formula's behaviour changes at the end of some axis; or else a range."""
    least, most = int(values.min()), int(values.max())
    also = tuple(np.unique(values[values < 0]).tolist())
    axes = dict.fromkeys(
        dim._replace(broadcasts=False) for other in trials.signature.inputs for dim in axes_of(other, point)
    )
    limits = [
        dim
        for dim in axes
        if set(dim.names) <= set(sizes) and dim.size(sizes) >= most and "." not in written([dim])
    ]
    limits = sorted(
        [dim for dim in limits if dim.size(point) > 1 and len(also) <= 2], key=lambda dim: dim.size(point)
    )
    for limit in limits:
        if (
            most < limit.size(sizes)
            and filled(limit.size(point) - 1) is not None
            and filled(limit.size(point)) is None
        ):
            index = replace(one, values=None, below=written([limit]), also=also)
            return _without_repeats(index, values, trials, point)
    for limit in limits:
        inside, at, beyond = (filled(limit.size(point) + step) for step in (-1, 0, 1))
        if inside and at and not all(map(is_same, inside, at)) and all(map(is_same, at, beyond or at)):
            if least > 0 or most == limit.size(sizes):
                return structures.made(one, structures.lengths, limit, min(max(least, 0), 1))
            return replace(one, values=None, below=written([limit]), also=also)
    if least == most and least in (0, 1):  # a mask of ones, or an offset of zero, would hide a dropped step
        other = 1 - least if values.size > 1 else least + 1
        if filled(other) is not None:
            least, most = sorted((least, other))
    return replace(one, values=(least, most))


class _Watching(torch.overrides.TorchFunctionMode):
    """Notes the functions that a formula calls, and whether it makes unequal halves or an empty tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.odd = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        name, found = getattr(function, "__name__", ""), function(*args, **keywords or {})
        self.names |= {name, name.rstrip("_")}
        self.odd |= isinstance(found, torch.Tensor) and 0 in found.shape
        if name == "chunk":
            self.odd |= found[0].shape != found[-1].shape
        if name == "__getitem__" and found.ndim == args[0].ndim and found._is_view():
            halves = zip(args[0].shape, found.shape, strict=True)
            self.odd |= any(whole > 3 and whole == 2 * part + 1 for whole, part in halves)
        return found


def _without_repeats(one: Input, values: Array, trials: Trials, point: Sizes) -> Input:
    """Two writes to one place have no defined order. So the example's lack of them may be no accident."""
    tensors = trials.tensors(point)
    with _Watching() as watching:
        trials.run(tensors)
    if values.ndim and watching.names & _WRITES_BY_INDEX:
        for whole, rows in ((True, values.reshape(1, -1)), (False, values)):
            ordered = np.sort(rows)
            if ((np.diff(ordered) != 0) | (ordered[..., 1:] < 0)).all():
                return structures.made(one, structures.distinct, one.limit, whole)
    return one


def weight_range(tensor: Any) -> tuple[float, float] | None:
    """A layer's weights stay near the size that it gave them, or a chain of layers would overflow."""
    values = values_of(tensor).reshape(-1)[:65536].astype(np.float64)
    if tensor.ndim < 2 or not values.std() or not np.isfinite(values).all():
        return None
    bound = 2.0 ** round(math.log2(4 * math.sqrt(np.square(values).mean())))
    return -bound, bound
