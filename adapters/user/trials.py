"""Running a formula on small inputs, to learn what it takes and what it gives."""

import itertools
import math
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from opconform.adapters.torch_tensors import TORCH_DTYPES, to_numpy
from opconform.adapters.user.answers import tensors_in
from opconform.adapters.user.binding import Holding, Passed, called
from opconform.adapters.user.inputs import shape_of
from opconform.adapters.user.options import DeclarationError, dtype_of
from opconform.adapters.user.ties import primes
from opconform.reference import Tensor, UndefinedCall
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import INEXACT, TYPES, Array, dtype_name
from opconform.reference.model.signature import Input, Signature, Sizes, T
from opconform.reference.steps import Outline, outline

_MOST_ELEMENTS = 1 << 24  # of one input in a trial


@dataclass(frozen=True)
class Formula:
    """A user's function or module, as a function of inputs and arguments by name that gives a tuple."""

    function: Any
    passed: Sequence[Passed]
    objects: Mapping[str, Mapping[Any, Any]]  # as in a `Binding`
    holding: Holding | None = None
    stored: Sequence[str] = ()  # the inputs whose new values are outputs too
    optional: Collection[str] = ()  # those of them that a kernel may leave alone, which get no upstream
    later_dtypes: Sequence[str | None] = ()  # that `returns` gives the outputs after the first

    def __call__(self, /, **given: Any) -> tuple[Any, ...]:
        returned = tensors_in(self.returned(given))
        for at, dtype in enumerate(self.later_dtypes[: len(returned) - 1], 1):
            returned[at] = returned[at].to(TORCH_DTYPES[dtype]) if dtype else returned[at]
        return (*returned, *[given[n].detach() if n in self.optional else given[n] for n in self.stored])

    def returned(self, given: Mapping[str, Any]) -> Any:
        values = {**given, **{name: own.get(given[name], given[name]) for name, own in self.objects.items()}}
        tensors = {name: one for name, one in given.items() if isinstance(one, torch.Tensor)}
        with self.holding(self.function, tensors) if self.holding else nullcontext(self.function) as function:
            return called(function, self.passed, values)


def attempt(formula: Callable[..., Any], tensors: Mapping[str, Any], args: Mapping[str, Any]) -> Any:
    """Its outputs, or None if it raises. That it does is what a trial is meant to find out."""
    try:
        # The fused attention of the CPU takes shapes that disagree, and then reads out of bounds.
        with sdpa_kernel(SDPBackend.MATH):
            return formula(**tensors, **args)
    except Exception:
        return None


def explained(formula: Formula, tensors: Mapping[str, Any], args: Mapping[str, Any]) -> Outline:
    """One run under watch. Raises DeclarationError, with the line, if the formula cannot be judged."""
    inputs = {name: as_tensor(one) for name, one in tensors.items()}

    def detached(**given: Any) -> Any:  # a norm refuses a running mean that requires a gradient
        return formula(**given | {name: given[name].detach() for name in inputs})

    try:
        return outline(detached, inputs, args)
    except UndefinedCall as error:
        shown = [f"{name} {one.dtype}{list(one.shape)}" for name, one in inputs.items()][:8]
        shown += [f"{name}={value!r}" for name, value in args.items()]
        raise DeclarationError(f"{error}\nIt was tried on {', '.join(shown)}") from error


def as_tensor(tensor: Any) -> Tensor:
    return Tensor(np.array(to_numpy(tensor), order="C"), dtype_of(tensor.dtype), tuple(tensor.shape))


@dataclass(frozen=True)
class Trials:
    formula: Formula
    signature: Signature
    dtype: str
    args: Mapping[str, Any]
    seen: Mapping[str, Array] = field(default_factory=dict)  # values that are known to suit an input
    _made: dict[Any, Any] = field(default_factory=dict, init=False)  # a module's weights may be large

    def tensors(self, sizes: Sizes, seed: int = 0) -> dict[str, Any]:
        """New ones each time, with the same values. Raises UndefinedCall if one cannot be made."""
        found = {}
        for one in self.signature.inputs:
            shape = shape_of(one, sizes)
            key = one.name, shape, seed, bool(one.make or one.below) and tuple(sizes.items())
            if key not in self._made:
                values = self._values(
                    one, shape, sizes, np.random.default_rng([seed, zlib.crc32(one.name.encode())])
                )
                values = np.array(values, np.float32 if TYPES[dtype_name(values)].is_narrow else None)
                self._made[key] = torch.from_numpy(values).to(TORCH_DTYPES[self.dtype_of(one)])
            found[one.name] = self._made[key].clone()
        return found

    def dtype_of(self, one: Input) -> str:
        return self.dtype if one.dtypes[0] == T else one.dtypes[0]

    def _values(self, one: Input, shape: Shape, sizes: Sizes, rng: "np.random.Generator") -> Array:
        """Fractions, unless they are ruled out, since few functions are undefined on those."""
        if one.make:
            return one.make(sizes, rng)
        if one.below:
            return np.asarray(rng.integers(max(one.limit.size(sizes), 1), size=shape))
        is_float, fractions = self.dtype_of(one) in INEXACT, np.asarray(rng.uniform(0.1, 0.9, shape))
        if one.values == "probabilities":
            return np.asarray(fractions / fractions.sum(-1 if shape else None, keepdims=True))
        if one.values == "mask":
            return np.full(shape, not is_float)
        if is_float and one.name in self.seen:
            return np.asarray(rng.choice(self.seen[one.name], shape))
        low, high = one.values if isinstance(one.values, tuple) else (0, 1 if is_float else 2)
        low = min(high - 1, 0) if math.isinf(low) else low
        values = low + fractions * (1 if math.isinf(high) else high - low)
        return np.asarray(values if is_float else np.ceil(values))

    def run(self, tensors: Mapping[str, Any]) -> Any:
        return attempt(self.formula, tensors, self.args)

    def shapes_at(self, sizes: Sizes) -> list[Shape] | None:
        """Of the outputs, if the formula runs at these sizes."""
        shapes = [
            shape_of(one, sizes) for one in self.signature.inputs if any(t.dim.names for t in one.terms)
        ]
        if any(min(shape, default=1) < 1 or math.prod(shape) > _MOST_ELEMENTS for shape in shapes):
            return None
        try:
            outputs = self.run(self.tensors(sizes))
        except UndefinedCall:
            return None
        return None if outputs is None else [tuple(one.shape) for one in outputs]

    def explained(self, sizes: Sizes) -> Outline:
        try:
            return explained(self.formula, self.tensors(sizes), self.args)
        except UndefinedCall as error:
            raise DeclarationError(str(error)) from error

    def with_inputs(self, *changed: Input) -> "Trials":
        new = {one.name: one for one in changed}
        inputs = tuple([new.get(one.name, one) for one in self.signature.inputs])
        return replace(self, signature=replace(self.signature, inputs=inputs))


def points(
    signature: Signature, ranks: Collection[int] | None, hints: Collection[int], alike: bool
) -> Iterator[dict[str, int]]:
    """Sizes at which the formula may run, the plainest first. Free dimensions differ, unless `alike`.

    `hints` are sizes that a dimension may have to take, such as those of a module's parameters.
    """
    groups = {term.dim.names[0] for one in signature.inputs for term in one.terms if term.variadic}
    fixed = sum(not term.variadic for term in signature.inputs[0].terms)
    counts = (
        [n - fixed for n in ranks if n >= fixed] if ranks and len(signature.inputs[0].terms) > fixed else []
    )
    for scales in ((1,), (2, 4, 8, 3, 16, 32, 64)):
        for count in (counts or (2, 1, 3, 4)) if groups else (0,):
            names = [
                n
                for name in signature.dimensions
                for n in ([f"{name}.{at}" for at in range(count, 0, -1)] if name in groups else [name])
            ]
            for sizes in _points(names, scales, hints, alike):
                yield _allowed(signature, sizes)


def _points(
    names: Sequence[str], scales: Sequence[int], hints: Collection[int], alike: bool
) -> Iterator[dict[str, int]]:
    few = list(itertools.islice(primes(3), len(names)))
    some = [chosen for count in (1, 2) for chosen in itertools.combinations(names[::-1], count)]
    for scale, values in itertools.product(scales, (few, few[::-1])):
        plain = dict(zip(names, values, strict=True))
        for chosen in [*some, names] if scale > 1 else [()]:
            yield plain | {name: plain[name] * scale for name in chosen}
        for chosen in some if scale in (1, 4) and values is few else ():
            for taken in itertools.product(hints, repeat=len(chosen)):
                yield {name: size * scale for name, size in plain.items()} | dict(
                    zip(chosen, taken, strict=True)
                )
        if alike:
            yield dict.fromkeys(names, 2 * scale)


def _allowed(signature: Signature, wanted: Sizes) -> dict[str, int]:
    sizes = {
        name: next(iter(only)) for name, only in signature.sizes.items() if name not in signature.dimensions
    }
    for name, size in wanted.items():
        allowed: Any = signature.sizes.get(group_of(name), (size,))
        sizes[name] = next((one for one in allowed if one >= size), allowed[-1])
    return sizes
