"""`opconform.Input`: what a user says about one input of a formula."""

import inspect
import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from opconform.adapters.exceptions import place_of, said
from opconform.adapters.names import unknown
from opconform.adapters.user.binding import all_parameters, fingerprint, is_required
from opconform.adapters.user.options import DeclarationError, checked, dtypes_of, listed
from opconform.reference import UndefinedCall
from opconform.reference.model import signature
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import Dim, group_of, parse
from opconform.reference.model.dtypes import FLOATS, INEXACT, Array
from opconform.reference.model.signature import Sizes
from opconform.reference.steps import Portable

LOG_PROBABILITIES = "log-probabilities"


@dataclass(frozen=True)
class Input:
    """An input of a formula.

    dims: its dimensions, such as "batch heads*group length 64". An example can stand in for them.
    dtype: its own dtype, or several, if it does not have the call's.
    values: a range `(low, high)`, with both ends; "probabilities" or "log-probabilities" along the last
        axis; or "mask".
    below: it holds indices below this dimension or number.
    also: other values that it may hold, such as -100 for a target that is ignored.
    make: a function that makes it. It may name dimensions, `sizes`, `shape`, `generator`, `rng`, `dtype`
        and `device`.
    optional: some calls pass None for it.
    """

    dims: str | None = None
    dtype: Any = None
    values: tuple[float, float] | Literal["probabilities", "log-probabilities", "mask"] | None = None
    below: str | int | None = None
    also: float | Iterable[float] = ()
    make: Callable[..., Any] | None = None
    optional: bool = False


def declared(name: str, given: Input) -> signature.Input:
    """As a signature has it, with no dtypes if none follow from what was said, and without `make`."""
    try:
        return _declared(name, given)
    except ValueError as error:
        raise DeclarationError(f"the input {name}: {error}") from None


def _declared(name: str, given: Input) -> signature.Input:
    if not isinstance(dims := "..." if given.dims is None else given.dims, str):
        raise ValueError(f'its dimensions are text, such as "rows cols", not {dims!r}')
    if any(term.argument for term in parse(dims, name)):
        raise ValueError("a formula's dimensions do not move with an argument, so leave out the @")
    below, values, also = (
        "" if given.below is None else str(given.below),
        _range(given.values),
        listed(given.also),
    )
    if sum(map(bool, (below, values, given.make))) > 1:
        raise ValueError("give just one of values, below and make")
    if below and (len(terms := parse(below, name)) != 1 or terms[0].variadic or below == "0"):
        raise ValueError(f"below is one dimension or a positive number, not {given.below!r}")
    if given.make is not None and not callable(given.make):
        raise ValueError(f"make is a function, not {given.make!r}")
    if also and not (below or isinstance(values, tuple)):
        raise ValueError("also adds to the values of `below` or of a range, so give one of those")
    if not all(isinstance(one, int | float) for one in also):
        raise ValueError(f"also is a number or a list of them, not {given.also!r}")
    dtypes = dtypes_of(given.dtype) or ()
    if below and {*INEXACT, "bool"}.intersection(dtypes):
        raise ValueError("it holds indices, so its dtype must be an integer")
    if values in ("probabilities", LOG_PROBABILITIES) and not set(dtypes) <= set(FLOATS):
        raise ValueError("it holds probabilities, so its dtype must be a float")
    return signature.Input(name, dims, dtypes, values, below, tuple(also), optional=bool(given.optional))


def _range(values: Any) -> Any:
    if isinstance(values, str):
        return checked("kind of values", values, ("probabilities", LOG_PROBABILITIES, "mask"))
    if values is None:
        return None
    ends = (min(values), max(values)) if isinstance(values, range) and values else tuple(listed(values))
    if len(ends) == 2:
        low, high = -math.inf if ends[0] is None else ends[0], math.inf if ends[1] is None else ends[1]
        if isinstance(low, int | float) and isinstance(high, int | float) and low <= high:
            return low, high
    raise ValueError(f'values is a range (low, high), "probabilities" or "mask", not {values!r}')


def axes_of(one: signature.Input, sizes: Sizes) -> list[Dim]:
    """With as many axes for `...` as `sizes` has."""
    counts = [sum(group_of(n) == term.dim.name for n in sizes) if term.variadic else 1 for term in one.terms]
    return [dim for term, count in zip(one.terms, counts, strict=True) for dim in term.expanded(count)]


def shape_of(one: signature.Input, sizes: Sizes) -> Shape:
    return tuple([dim.size(sizes) for dim in axes_of(one, sizes)])


def written(dims: Iterable[Dim]) -> str:
    """The text that stands for these axes."""
    return " ".join(
        "*".join([*[str(dim.factor)] * (dim.factor != 1 or not dim.names), *dim.names])
        + f"{dim.offset:+}" * bool(dim.offset)
        for dim in dims
    )


@dataclass(frozen=True)
class Maker:
    """A user's `make`, in the form that a signature has."""

    function: Portable
    parameters: Mapping[str, str]  # what each gets
    declared: signature.Input
    constants: Sizes  # those of `sizes` that may be no input's dimension
    origin: Any  # the function's fingerprint

    def __call__(self, sizes: Sizes, rng: "np.random.Generator") -> Array:
        import torch

        from opconform.adapters.torch_tensors import TORCH_DTYPES, to_numpy

        sizes, seed = {**self.constants, **sizes}, int(rng.integers(2**31))
        shape, states = shape_of(self.declared, sizes), (random.getstate(), np.random.get_state())
        known = {"sizes": sizes, "shape": shape, "generator": torch.Generator().manual_seed(seed), "rng": rng}
        own = next((one for one in self.declared.dtypes if one != signature.T), "float32")
        known |= {"dtype": TORCH_DTYPES[own], "device": "cpu"}
        for term in self.declared.terms:
            if term.variadic:
                known[term.dim.names[0]] = shape_of(replace(self.declared, dims=f"*{term.dim.name}"), sizes)
        try:
            with torch.random.fork_rng([]):
                for set_seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
                    set_seed(seed + 1)
                made = self.function(
                    **{name: (known | sizes)[what] for name, what in self.parameters.items()}
                )
        except Exception as error:
            where = f" ({place_of(error)})" * bool(place_of(error))
            raise UndefinedCall(
                f"making {self.declared.name} for {sizes} raises {said(error)}{where}{self._guesses()}"
            ) from error
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
        values = np.array(to_numpy(made))
        if values.shape != shape:
            raise UndefinedCall(
                f"for {sizes}, make gives {self.declared.name} the shape {list(values.shape)}, "
                f"but [{self.declared.dims}] is {list(shape)}{self._guesses()}"
            )
        return values

    def _guesses(self) -> str:
        meant = {"sizes": "the dict of sizes", "rng": "NumPy's generator"}
        given = [
            f"{name} got {meant[what]}"
            for name, what in self.parameters.items()
            if what in meant and name != "sizes"
        ]
        valid = "make may name a dimension, sizes, shape, generator (torch's), rng, dtype and device"
        return f". Its parameter {', and '.join(given)}; {valid}" * bool(given)


def maker(
    function: Callable[..., Any], one: signature.Input, dimensions: Collection[str], constants: Sizes
) -> Maker:
    """One or two parameters of other names get the sizes and NumPy's generator."""
    valid = [*dimensions, *constants, "sizes", "shape", "generator", "rng", "dtype", "device"]
    meanings = {"size": "shape", "gen": "generator"} | {name: name for name in valid}
    own = [part for part in all_parameters(function) if part.kind is not part.VAR_POSITIONAL]
    parameters = {
        part.name: meanings[part.name]
        for part in own
        if part.name in meanings
        and part.kind is not part.VAR_KEYWORD
        and (is_required(part) or part.name not in ("size", "dtype", "device"))
    }
    spare = (
        []
        if {*parameters.values()} & {*dimensions, "shape"}
        else [n for n in ("sizes", "rng") if n not in parameters]
    )
    for part in own:
        if part.kind is inspect.Parameter.VAR_KEYWORD:
            parameters |= {name: name for name in (*dimensions, *constants)}
        elif part.name not in parameters and is_required(part):
            if not spare:
                raise DeclarationError(f"make for {one.name} has an {unknown('parameter', part.name, valid)}")
            parameters[part.name] = spare.pop(0)
    if not all_parameters(function) and inspect.isbuiltin(function):  # such as `torch.rand`
        parameters = {"size": "shape"}
    return Maker(Portable.of(function), parameters, one, constants, fingerprint(function))
