"""`--against`: a solution's `ModelNew` as the kernel, and a problem's `Model` as the formula."""

import functools
import itertools
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from opconform.adapters.contract import Unavailable
from opconform.adapters.names import unknown
from opconform.adapters.user import examining, modules, pairing, reading
from opconform.adapters.user.answers import tensors_in
from opconform.adapters.user.binding import Binding
from opconform.adapters.user.implements import DECLARED, Implementation, implements
from opconform.adapters.user.inputs import Input, written
from opconform.adapters.user.options import DeclarationError, mapping, sizes_of
from opconform.adapters.user.problems import Problem
from opconform.adapters.user.reach import reach_of
from opconform.adapters.user.ties import find_ties, fit
from opconform.reference.model import signature
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.signature import Sizes
from opconform.simulator import simulate

# KernelBench calls a solution on contiguous tensors of ordinary values, and no more is asked by default.
_DEFAULTS = {"layouts": ["contiguous"], "edges": False}
_OPTIONS = ("sizes", "dtypes", "grad", "layouts", "edges", "supports", "overwrites", "simulate", "backend")
_SMALL = 1 << 15  # elements, to which the example is shrunk
_LARGEST = 1 << 27  # elements that it may have if it cannot be shrunk
_LEAST_WIDTH = 16  # a smaller number that goes to the constructor is a window or a count of colours


@dataclass(frozen=True)
class Rebuilder:
    """Builds a module for the sizes of each call, and lends it the call's parameters."""

    problem: Problem
    numbers: Mapping[str, Dim]
    axes: Mapping[str, tuple[str, int, Dim]]  # for each dimension, an input's axis that tells its size
    inputs: Mapping[str, str]  # by path
    device: str = "cpu"

    @contextmanager
    def __call__(self, solution: Any, tensors: Mapping[str, Any]) -> Iterator[Any]:
        sizes = {
            n: (tensors[one].shape[at] - dim.offset) // dim.factor for n, (one, at, dim) in self.axes.items()
        }
        numbers = {name: int(dim.size(sizes)) for name, dim in self.numbers.items()}
        if solution is None:
            module = _model(self.problem, tuple(numbers.items()))
        else:  # anew, since a solution may keep what it makes of its weights
            with modules.starting_from(solution, {path: tensors[n] for path, n in self.inputs.items()}):
                module = self.problem.made(numbers, "cpu", solution).to(self.device)
        with modules.Lender([module], self.inputs)(module, tensors):
            yield module


@functools.lru_cache(8)
def _model(problem: Problem, numbers: tuple[tuple[str, int], ...]) -> Any:
    with _disable_current_modes(), torch._C._DisableTorchDispatch():  # building it is no step of the formula
        return problem.made(dict(numbers), "cpu", "Model")


def declared(solution: Mapping[str, Any], file: str, device: str = "cpu") -> Implementation:
    """From the globals of the solution, and the file of the problem."""
    if not callable(kernel := solution.get("ModelNew")):
        raise Unavailable("with --against, the file must define ModelNew")
    sys.path.insert(1, str(Path(file).parent))
    problem = Problem(Path(file).read_bytes(), file)
    try:
        options = dict(mapping("OPCONFORM", solution.get("OPCONFORM"), '{"grad": True}'))
        for name in options.keys() - set(_OPTIONS):
            raise DeclarationError(f"OPCONFORM has an {unknown('option', name, _OPTIONS)}")
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
            one, binding = _bound(problem, kernel, _DEFAULTS | options, device)
    except DeclarationError as error:
        raise Unavailable(str(error)) from None
    loader = f"kernelbench.declared(solution, {file!r}, {device!r})"
    return replace(one, function=kernel, bind=lambda: binding, loader=loader)


def _bound(
    problem: Problem, kernel: Any, given: dict[str, Any], device: str
) -> tuple[Implementation, Binding]:
    stated = _sizes_among(problem)
    counts = _counts(problem, stated)
    many = {one[0]: one for one in reversed(counts) if problem.numbers[one[0]] >= _LEAST_WIDTH}
    problem = replace(problem, counts=tuple(many.values()))
    # Groups of one or two would make a norm trivial.
    floors = {size: stated[size] // each * min(each, 4) for count, size, each in counts if count not in many}
    small = _shrunk(problem, stated, floors | {size: 2 * each for _, size, each in problem.counts})
    numbers = find_ties(small, lambda numbers: _shapes(problem, numbers, "cpu") is not None)
    whole = signature.Signature((signature.Input("numbers", written(numbers.values())),))
    point = whole.measure({"numbers": tuple(small.values())}, {})

    def at(sizes: Sizes) -> dict[str, int]:
        return {name: dim.size(sizes) for name, dim in numbers.items()}

    def shapes_at(sizes: Sizes) -> list[Shape] | None:
        return _shapes(problem, at(sizes), "cpu")

    asked = sizes_of(given.pop("sizes", None))
    for name, allowed in asked.items():
        if name not in point:
            raise DeclarationError(f"OPCONFORM's sizes has an {unknown('dimension', name, point)}")
        point[name] = min(allowed, key=lambda size: abs(size - point[name]))
    model, example = (problem.made(at(point), "cpu", what) for what in ("Model", "get_inputs"))
    with simulate() if device == "cpu" and reach_of(kernel).asks_for_gpu else nullcontext():
        instance = problem.made(at(point), "cpu", kernel)
    implements(model, example=example, **given)(instance)
    one = DECLARED.pop()
    read = reading.read(model, one.options)
    names = [*read.example, *[read.paths[path] for path in modules.state_of(model)]]
    axes = dict(zip(names, _axes(point, shapes_at), strict=False)) if shapes_at(point) else {}
    read.inputs |= {name: Input(written(dims)) for name, dims in axes.items()}
    pair = pairing.paired(read, instance)
    telling = {
        dim.names[0]: (n, i, dim)
        for n in axes
        if n in read.inputs
        for i, dim in enumerate(axes[n])
        if len(dim.names) == 1
    }
    pinned = {name: size for name, size in point.items() if name not in telling}
    rebuilder = Rebuilder(
        problem, {name: _with(dim, pinned) for name, dim in numbers.items()}, telling, read.paths
    )
    formula = replace(pair.formula, function=None, holding=rebuilder)
    pair = replace(pair, formula=formula, lender=replace(rebuilder, device=device), judges_buffers=False)
    sizes = {name: asked.get(name) or _range(name, point, numbers, stated, shapes_at) for name in telling}
    origin = reading.origin_of(model, problem.file, 0)
    return one, examining.examined(one.op, origin, pair, replace(one.options, sizes=sizes))


def _shapes(problem: Problem, numbers: Sizes, device: str, runs: bool = True) -> list[Shape] | None:
    """Of the inputs and the module's own tensors, then any whole numbers among the inputs. None if the
    problem raises, which is what a trial is meant to find out."""
    with suppress(Exception):
        model, inputs = (problem.made(numbers, device, what) for what in ("Model", "get_inputs"))
        shapes = [tuple(one.shape) for one in (*tensors_in(inputs), *modules.state_of(model).values())]
        if runs:
            with torch.no_grad(), torch.device(device):
                model(*inputs)
        return [*shapes, tuple([one for one in inputs if type(one) is int])]
    return None


def _elements(shapes: list[Shape]) -> int:
    return sum(map(math.prod, shapes[:-1]))


def _sizes_among(problem: Problem) -> dict[str, int]:
    """The numbers that make some tensor larger, unlike a stride or a count of groups."""
    given = repr(problem.made({}, "meta", "get_init_inputs"))
    for what in ("Model", "get_inputs"):  # for their errors
        problem.made({}, "meta", what)
    usual = list(itertools.chain(*(_shapes(problem, {}, "meta", runs=False) or ())[:-1]))
    sizes = {}
    for name, size in problem.numbers.items():
        doubled = list(itertools.chain(*(_shapes(problem, {name: 2 * size}, "meta", runs=False) or ())[:-1]))
        grows = len(doubled) == len(usual) and doubled != usual and all(map(int.__ge__, doubled, usual))
        if grows and (
            size >= _LEAST_WIDTH or repr(problem.made({name: 2 * size}, "meta", "get_init_inputs")) == given
        ):
            sizes[name] = size
    return sizes


def _counts(problem: Problem, sizes: Sizes) -> list[tuple[str, str, int]]:
    """The other numbers that must divide a size, with each such size and the quotient."""

    def is_bound(name: str) -> bool:
        return _shapes(problem, {name: problem.numbers[name] + 1}, "meta") is None

    if _shapes(problem, {}, "meta") is None:
        return []
    bound = list(filter(is_bound, sizes))
    others = {
        name: count
        for name, count in problem.numbers.items()
        if bound and name not in sizes and is_bound(name)
    }
    divided = {name: [size for size in bound if not sizes[size] % count] for name, count in others.items()}
    return [(name, size, sizes[size] // others[name]) for name, found in divided.items() for size in found]


def _shrunk(problem: Problem, sizes: dict[str, int], floors: Sizes) -> dict[str, int]:
    """Halves the largest that can be. Tensors on the meta device have shapes, and take no memory."""
    runs = _shapes(problem, sizes, "meta") is not None  # it may need values
    shapes, stuck = _shapes(problem, sizes, "meta", runs=False) or [], set()
    while _elements(shapes) > _SMALL:
        large = sorted(
            [name for name in sizes if sizes[name] >= 2 * floors.get(name, 4)], key=lambda name: -sizes[name]
        )
        equal = [tuple([name for name in large if sizes[name] == sizes[one]]) for one in large]
        moves = [
            move
            for name, alike in zip(large, equal, strict=True)
            for move in (alike, (name,), *[alike + other for other in equal if other != alike])
        ]
        for move in [move for move in dict.fromkeys([*moves, tuple(large)]) if move and move not in stuck]:
            smaller = sizes | {name: sizes[name] // 2 for name in move}
            if not (found := _shapes(problem, smaller, "meta", runs)):
                stuck.add(move)
            elif _elements(found) < 0.85 * _elements(shapes):  # or an image would shrink beside fixed weights
                sizes, shapes = smaller, found
                break
        else:
            break
    if _elements(shapes) > _LARGEST:
        raise DeclarationError(
            f"{problem.file} cannot be shrunk below {_elements(shapes):,} elements. "
            "State its sizes in variables at the top level, and pass them to Model with get_init_inputs."
        )
    return sizes


def _with(dim: Dim, sizes: Sizes) -> Dim:
    factor = dim.factor * math.prod([sizes[name] for name in dim.names if name in sizes])
    names = tuple([name for name in dim.names if name not in sizes])
    return Dim(names, factor, dim.offset) if names else Dim((), factor + dim.offset)


def _axes(point: Sizes, shapes_at: Callable[[Sizes], list[Shape] | None]) -> list[list[Dim]]:
    """Those of each tensor. A dimension keeps its size if an axis follows it in a way that cannot be
    written, or if no axis tells it."""
    *tensors, numbers = [axes or [] for axes in fit(point, {}, shapes_at)]
    pinned = {name for axes in tensors for dim, names in axes if dim is None for name in names}
    pinned |= {name for _, names in numbers for name in names}
    while True:
        kept = {name: point[name] for name in pinned}
        found = [
            [_with(dim, kept) if dim else Dim((), size) for (dim, _), size in zip(axes, shape, strict=True)]
            for axes, shape in zip(tensors, shapes_at(point) or (), strict=False)
        ]
        untold = (
            point.keys() - pinned - {dim.names[0] for dims in found for dim in dims if len(dim.names) == 1}
        )
        if not untold:
            return found
        pinned.add(min(untold))


def _range(
    name: str, point: Sizes, numbers: Mapping[str, Dim], stated: Sizes, shapes_at: Callable[[Sizes], Any]
) -> range:
    """From the least that the problem takes to what it states. A solution need not take more."""
    others = {other: 1 for other in point if other != name}
    own = {number: _with(dim, others) for number, dim in numbers.items() if name in dim.names}
    most = min((stated[number] - dim.offset) // dim.factor for number, dim in own.items())
    least = next(
        (size for size in range(1, min(point[name], 64)) if shapes_at({**point, name: size})), point[name]
    )
    return range(least, max(most, point[name]) + 1)
