"""What a formula gives: its outputs, their dimensions, and the inputs that it writes."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import torch

from opconform.adapters.user.answers import is_same
from opconform.adapters.user.inputs import axes_of, written
from opconform.adapters.user.options import DeclarationError, Options
from opconform.adapters.user.ties import fit
from opconform.adapters.user.trials import Formula, Trials, points
from opconform.reference.model.dimensions import Dim, group_of
from opconform.reference.model.signature import Output, Signature, Sizes, T

_MOST_COMBINATIONS = 64  # of arguments


def variants(trials: Trials, point: Sizes, options: Options) -> Iterator[tuple[Trials, Sizes]]:
    """Trials with each value of each argument, and sizes at which they run. No value may go unjudged."""
    yield trials, point
    args = trials.signature.args
    for arg in args:
        for value in arg.examples[1:]:
            combinations = itertools.product(*[[value] if one is arg else one.examples for one in args])
            each = [
                replace(trials, args=dict(zip(trials.args, one, strict=True)))
                for one in itertools.islice(combinations, _MOST_COMBINATIONS)
            ]
            others = itertools.islice(points(trials.signature, options.ndim, (), True), 100)
            tried = itertools.chain(((one, point) for one in each), ((each[0], sizes) for sizes in others))
            found = next(((one, sizes) for one, sizes in tried if one.shapes_at(sizes) is not None), None)
            yield found or (each[0], point)


def writes(trials: Trials, point: Sizes) -> list[str]:
    tensors, before = trials.tensors(point), trials.tensors(point)
    versions = {name: one._version for name, one in tensors.items()}
    trials.run(tensors)
    # A norm changes its running statistics without counting that as a version.
    return [n for n, one in tensors.items() if one._version != versions[n] or not is_same(one, before[n])]


def storing(trials: Trials, point: Sizes, changed: list[str], meant: Collection[str]) -> Formula:
    """With the changed inputs as outputs, unless they are the result.

    A formula that returns its result may write by the way, as `x.float().mul_(2)` does in float32. So of the
    inputs that are not `meant`, a kernel owes only those that it changes too.
    """
    tensors = trials.tensors(point)
    returned = trials.run(tensors) or ()
    stored = [name for name in changed if not any(one is tensors[name] for one in returned)]
    optional = [name for name in stored if returned and name not in meant]
    return replace(trials.formula, stored=stored, optional=optional)


def returning(trials: Trials, point: Sizes, dtypes: Sequence[str | None]) -> Formula:
    """With these dtypes for the outputs after the first."""
    count = len(trials.shapes_at(point) or ()) - len(trials.formula.stored) if dtypes else 1
    if len(dtypes) >= count:
        raise DeclarationError(
            f"returns has {len(dtypes) + 1} dtypes, but the formula returns {count} tensors"
        )
    return replace(trials.formula, later_dtypes=dtypes)


def with_outputs(tried: Sequence[tuple[Trials, Sizes]]) -> Signature:
    """From each of the `variants`."""
    trials, point = tried[0]
    if not trials.shapes_at(point):
        raise DeclarationError(
            "the formula returns no tensor, and changes no input. Return a tensor, or a tuple of tensors."
        )
    types, dims = trials.explained(point).outputs, _dims(trials, point)
    for variant, sizes in tried[1:]:
        if len(others := variant.explained(sizes).outputs) != len(types):
            raise DeclarationError(
                f"the formula returns {len(types)} tensors with {trials.args}, but {len(others)} "
                f"with {variant.args}. Declare the kernel once for each."
            )
        for at, own in enumerate(dims):
            if sizes.keys() != point.keys() or others[at].shape != tuple(
                [dim.size(sizes) for dim in own or ()]
            ):
                dims[at] = None
    kept = trials.formula.stored
    names = [f"values_{at + 1}" if at else "values" for at in range(len(types) - len(kept))]
    names += [f"new_{name}" for name in kept]
    asked = dict(enumerate(trials.formula.later_dtypes, 1))
    outputs = [
        Output(name, _text(own, point), asked.get(at) or (T if one.dtype == trials.dtype else one.dtype))
        for at, (name, own, one) in enumerate(zip(names, dims, types, strict=True))
    ]
    known = [own for own in dims if own is not None]
    alike = [variant for variant, sizes in tried if sizes == point and known == dims]
    along = {name for variant in alike for name in _combined_along(variant, point, known)}
    # Where it works along several dimensions, the probes try each as the row.
    return replace(trials.signature, outputs=tuple(outputs), along=tuple(along) if len(along) == 1 else ())


def _dims(trials: Trials, point: Sizes) -> list[list[Dim] | None]:
    """The axes of each output, where they can all be written."""
    # No trial moves a dimension that has one size, so it is known by that size and by its place from the end.
    first = axes_of(trials.signature.inputs[0], point)[::-1]
    fixed = {
        (at, Dim((), dim.size(point))): dim
        for at, dim in enumerate(first)
        if len(trials.signature.sizes.get(dim.name or "", ())) == 1
    }
    found: list[list[Dim] | None] = []
    for axes in fit(point, trials.signature.sizes, trials.shapes_at):
        dims = [fixed.get((at, dim), dim) for at, (dim, _) in enumerate((axes or [])[::-1]) if dim]
        found.append(dims[::-1] if axes is not None and len(dims) == len(axes) else None)
    return found


def _text(dims: Sequence[Dim] | None, point: Sizes) -> str | None:
    """With the axes of each `...` folded into one term, if they are all there and in order."""
    if dims is None:
        return None
    text = f" {written(dims)} "
    for group in {group_of(name) for name in point if "." in name}:
        members = [name for name in point if group_of(name) == group]
        text = text.replace(f" {' '.join(members)} ", f" *{group} ", 1)
    return None if "." in text or text.count(" *") > 1 else text.strip()


def _combined_along(trials: Trials, point: Sizes, outputs: Sequence[Sequence[Dim]]) -> list[str]:
    """The dimensions that the outputs lack, or along which one element of an input reaches others."""
    before, others = trials.run(trials.tensors(point)), trials.tensors(point, seed=1)
    along = []
    for name in [name for name, size in point.items() if size > 1]:
        tensors, middle = trials.tensors(point), point[name] // 2
        for one in trials.signature.inputs:
            for at, dim in enumerate(axes_of(one, point)):
                if dim.name == name and not one.make:
                    tensors[one.name].select(at, middle).copy_(others[one.name].select(at, middle))
        after = trials.run(tensors) or before
        spreads = [
            moved.shape != kept.shape
            or bool((moved != kept).movedim(at, 0)[torch.arange(moved.shape[at]) != middle].any())
            for kept, moved, dims in zip(before, after, outputs, strict=True)
            for at, dim in enumerate(dims)
            if dim.names == (name,) and dim.factor == 1
        ]
        if any(spreads) or not any(name in dim.names for dims in outputs for dim in dims):
            along.append(name)
    return list(dict.fromkeys(map(group_of, along)))
