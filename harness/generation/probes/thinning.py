"""Fewer probes for a backend that compiles a program for each new shape, dtype and argument.

Other values for a program that it has compiled cost nothing. So programs are chosen, each with all its
probes, until every trait of the whole set has come up once.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from math import prod

from opconform.case import Case
from opconform.reference.model.call import SCALAR
from opconform.reference.model.dtypes import HALVES, TYPES

_SIZE_BITS = 4  # sizes are alike if they have as many hexadecimal digits


def thinned(probes: Mapping[str, tuple[str, Case]]) -> set[str]:
    """The ids to keep, of probes by id, each with the name of its series."""
    ids: defaultdict[Hashable, list[str]] = defaultdict(list)
    traits: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
    for name, (series, case) in probes.items():
        ids[program := program_of(case)].append(name)
        traits[program].update(traits_of(series, case))
    kept: set[str] = set()
    while traits:
        best = max(traits, key=lambda program: len(traits[program]))
        kept.update(ids[best])
        seen = traits[best]
        traits = defaultdict(set, {one: left for one in traits if (left := traits[one] - seen)})
    return kept


def program_of(case: Case) -> Hashable:
    """All that a compiler sees of a call."""
    tensors = [
        (name, one.dtype, one.shape, one.layout, one.strides, one.layout == SCALAR and repr(one.values))
        for name, one in case.inputs.items()
    ]
    return *tensors, repr(case.args), case.out, case.grad and case.grad.layout, case.spread


def traits_of(series: str, case: Case) -> Iterator[Hashable]:
    """What may select another path through a compiler, or show another fault on the same path."""
    first, grad = next(iter(case.inputs.values())), case.grad is not None
    kind = "half" if first.dtype in HALVES else TYPES[first.dtype].kind
    shape = (case.spread, *first.shape[1:]) if case.spread else first.shape
    size = -(-prod(shape).bit_length() // _SIZE_BITS)
    yield from (("series", series, kind), ("dtype", first.dtype, grad), ("rank", len(shape)))
    yield from (("size", size, kind), ("backward size", size, grad))
    yield "dtypes", *[(name, one.dtype == first.dtype or one.dtype) for name, one in case.inputs.items()]
    yield "destination", case.out
    for name, one in case.inputs.items():
        yield from (("fill", name, one.fill, kind), ("layout", name, one.layout, grad))
        yield "backward fill", name, one.fill, grad
        if 0 in one.shape:
            yield "empty", name, one.shape.index(0), grad
    for name, value in case.args.items():
        # A number that equals the count of elements is an edge, as for topk's k or a variance's correction.
        yield "argument", name, repr(value), value == prod(shape)
