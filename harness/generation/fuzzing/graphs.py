"""Well-typed graphs, grown a step at a time from the signatures of a backend's ops.

Each step is a call that the fuzzer of single ops draws, with sizes moved to suit a value that the graph has.
"""

import contextlib
import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opconform.adapters.scope import Scope
from opconform.case import Case, TensorSpec
from opconform.generation.building import build
from opconform.generation.drafts import Draft
from opconform.generation.fuzzing.choices import Varied
from opconform.generation.fuzzing.generator import Generator
from opconform.generation.graph_cases import graph_in, number, with_steps
from opconform.generation.inputs import build_call, build_tensor
from opconform.reference import Call, InvalidCall, MalformedCall, Tensor, UndefinedCall, expect
from opconform.reference.graphs import Step, steps_of
from opconform.reference.graphs.calls import typed_step
from opconform.reference.model.call import Shape, list_name
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import DTYPES, FLOATS

_LENGTHS = (2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8)
_ATTEMPTS = 12  # for each step
_MOST_ELEMENTS, _LONGEST_NEW = 1 << 17, 9  # of a value, and of a dimension that a later step brings
# How often a step is of each family. One that is not listed counts 1.
_WEIGHTS = {"elementwise": 16, "reductions": 6, "moves": 6, "casts": 3, "products": 2, "normalisations": 2}
_DTYPES = (*["float32"] * 10, *["float16", "bfloat16"] * 2, "float64", "int32", "int64", "")  # "" is any
_LAYOUTS = ("contiguous", "transposed", "nhwc", "strided", "sliced", "broadcast", "offset")
_NUMBERS = {True: (2.0, 0.5, 1.0, 0.0, -1.0, 3.0, 0.1, -2.5, 1e-3, 2, 1), False: (1, 2, 0, 3, -1, 7, 4)}


class GraphGenerator:
    def __init__(self, scopes: Sequence[Scope], dialect: Mapping[str, str]) -> None:
        self.dialect = dialect
        self.scopes: defaultdict[str, list[Scope]] = defaultdict(list)
        self.families: defaultdict[str, list[Scope]] = defaultdict(list)
        for scope in scopes:
            op = scope.declaration
            self.scopes[op.name].append(scope)
            # Most of a model's elementwise steps join two values, and most elementwise ops do not.
            joins = op.elementwise and len(op.inputs) > 1 and op.gradient
            self.families[op.family] += [scope] * (6 if joins else 1)
        self._generators: dict[tuple[int, str, int | None], Generator] = {}

    def case(self, case_id: str) -> Case | None:
        """It depends on the id alone. None if no graph came of it."""
        source = random.Random(case_id)
        with np.errstate(all="ignore"):
            case = _Growing(self, source).grown(source.choice(_LENGTHS))
        return case and replace(case, id=case_id, origin="fuzz")

    def generator(self, scope: Scope, dtype: str, ndim: int | None) -> Generator:
        """Of plain, valid calls in one dtype, and of one rank if that is given."""
        if (key := (id(scope), dtype, ndim)) not in self._generators:
            plain = replace(scope, errors=False, out=False, grad=False, edges=False, dtypes=[dtype])
            layouts = [one for one in _LAYOUTS if one in scope.layouts]
            ranks = scope.ndim if ndim is None else [ndim]
            dialect = {**self.dialect, **scope.dialect}
            self._generators[key] = Generator(replace(plain, layouts=layouts, ndim=ranks, dialect=dialect))
        return self._generators[key]

    def takes(self, call: Call) -> bool:
        return any(not scope.excludes(call) for scope in self.scopes[call.op])


@dataclass
class _Growing:
    ops: GraphGenerator
    source: random.Random
    inputs: dict[str, TensorSpec] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    values: dict[str, Tensor] = field(default_factory=dict)  # of each input and step, correctly rounded

    def grown(self, length: int) -> Case | None:
        case, count = None, 0
        for _ in range(_ATTEMPTS * length):
            with contextlib.suppress(InvalidCall, MalformedCall, UndefinedCall):
                if self._add(is_last=count == length - 1):
                    longer = with_steps(None, self.inputs, self.steps)
                    if count < (reached := len(graph_in(longer).steps)) <= length:
                        case, count = longer, reached
            if count == length:
                break
        return self._with_options(case) if case and count > 1 else None

    def _one_in(self, count: float) -> bool:
        return self.source.random() * count < 1

    def _add(self, is_last: bool) -> bool:
        families = list(self.ops.families)
        [family] = self.source.choices(families, [_WEIGHTS.get(one, 1) for one in families])
        scope = self.source.choice(self.ops.families[family])
        op, names = scope.declaration, [step.name for step in self.steps]
        given = (self.source.choice(names) if self._one_in(6) else names[-1]) if names else None
        dtype = (
            self.values[given].dtype if given else self.source.choice(_DTYPES) or self.source.choice(DTYPES)
        )
        if dtype not in op.signature.dtypes or dtype not in (scope.dtypes or DTYPES):
            return False
        generator = self.ops.generator(scope, dtype, self.values[given].ndim if given else None)
        if not (draft := generator.draft(Varied({}, 1, self.source))):
            return False
        slot = self._slot(draft, given) if given else None
        draft = _sized(draft, slot, self.values[given].shape if given else ())
        if draft.has_negative_size or draft.elements > _MOST_ELEMENTS:
            return False
        case, _ = build(draft)
        sources, inputs = {}, dict(self.inputs)
        for tensor, spec in case.inputs.items():
            if known := given if tensor == slot else self._reused(scope, tensor, spec):
                sources[tensor] = known
            else:
                inputs[sources.setdefault(tensor, f"x{len(inputs)}")] = self._new(scope, tensor, spec, draft)
        values = self.values | {
            name: build_tensor(inputs[name]) for name in inputs.keys() - self.inputs.keys()
        }
        step = Step.of(f"t{len(self.steps)}", op.name, sources, case.args)
        typed = typed_step(step, values, Dialect(generator.scope.dialect))
        if scope.excludes(typed.call) or not 0 < math.prod(typed.result.shape) <= _MOST_ELEMENTS:
            return False
        if op.cost and (op.cost(typed.call) or 0) > 0.05:
            return False
        if not (outputs := expect(typed.call, generator.scope.dialect).outputs):
            return False
        result = np.asarray(outputs[op.outputs[0]].nearest, order="C")
        if _is_dull(result, is_last) and not self._one_in(12):
            return False
        self.inputs, self.values = (
            inputs,
            values | {step.name: Tensor(result, typed.result.dtype, result.shape)},
        )
        self.steps.append(step)
        return True

    def _slot(self, draft: Draft, given: str) -> str:
        """The tensor of the call that the graph's value becomes."""
        alike = [
            name
            for name, recipe in draft.recipes.items()
            if draft.signature.input(name).is_data
            and len(draft.shape(name)) == self.values[given].ndim
            and recipe.dtype == draft.recipes[draft.lead].dtype
        ]
        return self.source.choice(alike) if alike and self._one_in(2) else draft.lead

    def _reused(self, scope: Scope, tensor: str, spec: TensorSpec) -> str | None:
        """An earlier value that can stand for this tensor."""
        op = scope.declaration
        if self._one_in(2) or not (op.signature.input(tensor).is_data or spec.dtype == "bool"):
            return None
        mixes = op.elementwise and spec.dtype != "bool" and self._one_in(6)
        fitting = [
            name
            for name, one in self.values.items()
            if (mixes or one.dtype == spec.dtype)
            and not one.is_scalar
            and (one.shape == spec.shape or (op.elementwise and _broadcasts(one.shape, spec.shape)))
        ]
        return self.source.choice(fitting) if fitting else None

    def _new(self, scope: Scope, tensor: str, spec: TensorSpec, draft: Draft) -> TensorSpec:
        if tensor in scope.scalars and tensor != draft.lead and spec.dtype != "bool" and self._one_in(2):
            return number(self.source.choice(_NUMBERS[spec.dtype in FLOATS]))
        return spec

    def _with_options(self, case: Case) -> Case:
        tensors = [name for name, spec in list(case.inputs.items())[1:] if not build_tensor(spec).is_scalar]
        constants = tuple([name for name in tensors if not self._one_in(3)]) if self._one_in(4) else ()
        case = with_steps(case, constants=constants, dynamic=self._one_in(8))
        if self._one_in(2):
            with contextlib.suppress(InvalidCall, UndefinedCall):
                steps = steps_of(
                    build_call(replace(case, grad=TensorSpec("float32", (), fill=1))),
                    Dialect(self.ops.dialect),
                )
                if all(self.ops.takes(step.call) for step in steps):
                    result = steps[-1].result
                    return replace(
                        case,
                        grad=TensorSpec(
                            result.dtype, result.shape, fill="normal", seed=self.source.getrandbits(31)
                        ),
                    )
        return case


def _sized(draft: Draft, slot: str | None, shape: Shape) -> Draft:
    """With nothing empty, and so that the tensor `slot` has this shape if it can."""
    longest = _LONGEST_NEW if slot else math.inf
    sizes = {name: size if 0 < size <= longest else 2 + size % 7 for name, size in draft.sizes.items()}
    for dim, size in zip(draft.axes[list_name(slot)] if slot else (), shape, strict=False):
        if dim.names:
            *others, last = dim.names
            if (size - dim.offset) % (dim.factor * math.prod([sizes[one] for one in others])):
                sizes |= dict.fromkeys(others, 1)
            sizes[last] = (size - dim.offset) // (dim.factor * math.prod([sizes[one] for one in others]))
    fit = draft.signature.fit
    return draft.at(
        fit(sizes, draft.scope.declaration.bind(draft.args, draft.dtype, draft.shape(draft.lead)))
        if fit and not slot
        else sizes
    )


def _broadcasts(shape: Shape, into: Shape) -> bool:
    return len(shape) <= len(into) and all(a in (1, b) for a, b in zip(shape[::-1], into[::-1], strict=False))


def _is_dull(values: np.ndarray, is_last: bool) -> bool:
    """Mostly not finite, or all one value: whatever follows would show little."""
    if values.size == 1:
        return not is_last or not np.isfinite(values).all()
    return bool(np.isfinite(values).mean() < 0.6 or (values == values.flat[0]).all())
