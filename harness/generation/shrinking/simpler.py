"""The ways in which a case can be made simpler, other than by cutting it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from opconform.case import UPSTREAM_OF_ONES, Case, TensorSpec
from opconform.generation.shrinking.cutting import is_structured, rebound, tensors_of, values_of, with_tensors
from opconform.reference.model.call import SCALAR
from opconform.reference.model.dtypes import ALL_FLOATS, COMPLEX, HALVES, Array, bits_of, convert
from opconform.reference.model.signature import REQUIRED, T


def fewer_features(case: Case) -> Iterator[Case]:
    signature = case.declaration.signature
    for feature, absent in (("spread", 0), ("repeat", False), ("out", None), ("grad", None)):
        if getattr(case, feature):
            yield replace(case, **{feature: absent})  # type: ignore[arg-type]
    if case.grad and case.grad is not UPSTREAM_OF_ONES:
        yield replace(case, grad=UPSTREAM_OF_ONES)
    if case.out and case.out.layout != "contiguous":
        yield replace(case, out=replace(case.out, layout="contiguous", strides=None))
    yield from plainer_layouts(case)
    for name, spec in tensors_of(case).items():
        if spec.coalesced:
            yield with_tensors(case, {name: replace(spec, coalesced=False)})
        if name in case.inputs and signature.input(name).optional and not (case.out and case.out.input):
            gone = {name, *[one.name for one in signature.inputs if one.beside == name]}
            yield replace(
                case, inputs={other: one for other, one in case.inputs.items() if other not in gone}
            )
    if signature.inputs[0].many and len(case.inputs) > 1:
        specs = list(case.inputs.values())
        numbers = [arg.name for arg in signature.args if arg.kind == "numbers"]
        for at in range(len(specs)):
            inputs = dict(zip(case.inputs, specs[:at] + specs[at + 1 :], strict=False))
            args = {name: case.args[name][:at] + case.args[name][at + 1 :] for name in numbers}
            yield replace(case, inputs=inputs, args={**case.args, **args})
    for arg in signature.args:
        plain = (1,) * len(case.args[arg.name]) if arg.kind == "numbers" else arg.default
        plain = (*arg.examples, case.args[arg.name])[0] if plain is REQUIRED else plain
        simpler = rebound(case, {**case.args, arg.name: plain})
        if simpler and simpler.args != case.args:
            yield simpler
    dtype = next(iter(case.inputs.values())).dtype
    if dtype != (
        plainest := "complex64" if dtype in COMPLEX else "float32" if dtype in ALL_FLOATS else "int32"
    ):
        alike = {
            n: one
            for n, one in case.inputs.items()
            if one.dtype == dtype and one.layout != SCALAR and T in signature.input(n).dtypes
        }
        cast = {
            n: replace(one, dtype=plainest, values=convert(values_of(one), plainest))
            for n, one in alike.items()
        }
        # Halves that sum to 1, or have some structure, do not as exactly as a kernel may expect of float32.
        if not (dtype in HALVES and any(is_structured(case, name) for name in alike)):
            yield with_tensors(case, cast)


def plainer_layouts(case: Case) -> Iterator[Case]:
    for name, spec in tensors_of(case).items():
        if spec.layout not in ("contiguous", "coo", SCALAR) or spec.strides:
            yield with_tensors(case, {name: replace(spec, layout="contiguous", strides=None)})


def plainer_values(dtype: str) -> list[Callable[[Array], Array]]:
    """Each gives values that are easier to read, the easiest first."""

    def to_bits(bits: int) -> Callable[[Array], Array]:
        def rounded(values: Array) -> Array:
            fraction, exponent = np.frexp(values.astype(np.float64))
            return convert(np.ldexp(np.trunc(fraction * 2**bits) / 2**bits, exponent), dtype)

        return rounded

    def signs(values: Array) -> Array:
        return ((values != 0) * np.where(values < 0, -1, 1)).astype(values.dtype)

    if dtype in COMPLEX:
        return [np.zeros_like, lambda values: values.real.astype(values.dtype), np.round]
    return [np.zeros_like, signs, *([to_bits(1), to_bits(4)] if dtype in ALL_FLOATS else [])]


def compact(spec: TensorSpec) -> TensorSpec:
    """As one value and a few exceptions, if that is shorter."""
    values = spec.values
    if values is None or values.size <= 16:
        return spec
    flat = values.reshape(-1)
    _, first, counts = np.unique(bits := bits_of(flat), return_index=True, return_counts=True)
    usual = first[counts.argmax()]
    others = np.flatnonzero(bits != bits[usual])
    if others.size > flat.size // 8:
        return spec
    places = np.transpose(np.unravel_index(others, values.shape)).tolist()
    exceptions = tuple([(tuple(place), flat[at].item()) for place, at in zip(places, others, strict=True)])
    return replace(spec, values=None, fill=flat[usual].item(), set=exceptions)
