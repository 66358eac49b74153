"""The calls that were seen, and the case file that is made of them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from opconform.adapters.torch_tensors import to_numpy
from opconform.case import Case, TensorSpec, seed_for
from opconform.casefile.writing import case_document, dump_yaml
from opconform.errors import UsageError
from opconform.generation.outcome import outcome
from opconform.generation.shrinking.cutting import Dimensions, values_of
from opconform.recording import aten
from opconform.recording.cutting import cut, laid_out_like, without_values
from opconform.reference import OPS, MalformedCall, TensorType
from opconform.reference.model.call import SCALAR
from opconform.reference.model.dtypes import NUMPY, TYPES, Array
from opconform.reports.text import plural

_MARK = "# Written by opconform.record, which replaces this file when it runs again."
_INLINE = 32  # real values, up to which the case file holds them itself
_LISTED = 6  # modules


@dataclass
class _Distinct:
    case: Case
    modules: Counter[str] = field(default_factory=Counter)


class Recording:
    """`calls` counts the calls that compute. `missed` holds those with no case, by operator and by module."""

    def __init__(self, path: Path, values: bool, max_elements: int) -> None:
        self.path, self._values, self._most = path.absolute(), values, max_elements
        self._folder = self.path.with_name(self.path.name.removesuffix(".cases.yaml") + ".values")
        self._check_ours()
        self.calls = 0
        self.missed: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._distinct: dict[str, _Distinct | None] = {}

    @property
    def share(self) -> float:
        """Of the calls that compute, those that have a case."""
        return 1 - sum([one.total() for one in self.missed.values()]) / max(self.calls, 1)

    def note(self, function: Any, given: dict[str, Any], module: str) -> None:
        if not aten.computes(function, given):
            return
        self.calls += 1
        found = [self._seen(made) for made in aten.translated(function, given)]
        if not (found and all(found)):
            self.missed[str(function)][module] += 1
        for one in filter(None, found):
            one.modules[module] += 1

    def _seen(self, made: aten.Made) -> _Distinct | None:
        inputs = {name: one for name, one in made.inputs.items() if one is not None}
        if not all(map(_is_plain, inputs.values())):
            return None
        key = repr((made.op, made.args, {name: _described(one) for name, one in inputs.items()}))
        if key not in self._distinct:
            case = self._case(made._replace(inputs=inputs))
            self._distinct[key] = _Distinct(case) if case else None
        return self._distinct[key]

    def _case(self, made: aten.Made) -> Case | None:
        op = OPS[made.op]
        specs = {one.name: _spec(made.inputs[one.name]) for one in op.inputs if one.name in made.inputs}
        first = next(iter(specs.values()))
        try:
            case = Case("", op.name, specs, op.bind(made.args, first.dtype, first.shape))
        except MalformedCall:
            return None
        if not isinstance(outcome(case, {}), TensorType):
            return None
        case = cut(case, self._most)
        sizes, inputs = Dimensions.of(case).sizes, dict(case.inputs)
        for name, spec in inputs.items():
            if specs[name].layout == SCALAR:
                inputs[name] = specs[name]
                continue
            spec = laid_out_like(spec, specs[name].shape, made.inputs[name].stride())
            # A copy, since the model may yet write to that memory.
            kept = replace(spec, values=np.array(values_of(spec), order="C"))
            inputs[name] = kept if self._values else without_values(spec, op.signature.input(name), sizes)
        return replace(case, inputs=inputs)

    def __str__(self) -> str:
        count = sum(map(bool, self._distinct.values()))
        lines = [
            f"Recorded {self.share:.1%} of {plural(self.calls, 'call')} that compute, "
            f"as {plural(count, 'distinct call')} in {self.path.name}"
        ]
        for name, modules in sorted(self.missed.items(), key=lambda pair: -pair[1].total()):
            share = f"{plural(modules.total(), 'call')}, {modules.total() / self.calls:.1%}"
            lines.append(f"  no case for {name} ({share}) in {_listed(modules)}")
        return "\n".join(lines)

    def _check_ours(self) -> None:
        if self.path.exists():
            with self.path.open(errors="replace") as file:
                taken = None if file.readline().strip() == _MARK else self.path
        else:
            taken = self._folder if self._values and self._folder.exists() else None
        if taken:
            raise UsageError(f"{taken} is there already, and was not recorded: give another folder or name")

    def write(self) -> None:
        if not (found := list(filter(None, self._distinct.values()))):
            raise UsageError(f"no call was recorded, so {self.path.name} is not written\n{self}")
        self._check_ours()
        arrays: dict[str, Array] = {}
        documents: list[dict[str, Any]] = []
        taken = Counter[str]()
        for one in found:
            name = f"{one.case.op}/{next(iter(one.modules))}"
            taken[name] += 1
            name += f" #{taken[name]}" * (taken[name] > 1)
            inputs = {
                key: self._stored(spec, f"{name} {key}", arrays) for key, spec in one.case.inputs.items()
            }
            note = f"{plural(one.modules.total(), 'call')} in {_listed(one.modules)}"
            documents += map(case_document, _with_twin(replace(one.case, id=name, inputs=inputs, note=note)))
        summary = "".join([f"# {ascii(line)[1:-1]}\n" for line in str(self).split("\n")])
        (self._folder if arrays else self.path.parent).mkdir(parents=True, exist_ok=True)
        for file, array in arrays.items():
            np.save(self.path.parent / file, array)
        self.path.write_text(f"{_MARK}\n{summary}{dump_yaml({'cases': documents})}", encoding="utf-8")

    def _stored(self, spec: TensorSpec, name: str, arrays: dict[str, Array]) -> TensorSpec:
        if spec.values is None:
            return replace(spec, seed=seed_for(name))
        if spec.values.size <= _INLINE:
            return spec
        file = f"{self._folder.name}/{len(arrays)}.npy"
        arrays[file] = spec.values.astype(np.float32) if TYPES[spec.dtype].is_narrow else spec.values
        return replace(spec, values=None, file=file)


def _with_twin(case: Case) -> list[Case]:
    """Many libraries have no strides, so a call that has some is also made on contiguous tensors."""
    plain = {
        name: spec if spec.layout == SCALAR else replace(spec, layout="contiguous", strides=None)
        for name, spec in case.inputs.items()
    }
    strided = any(spec.layout != case.inputs[name].layout for name, spec in plain.items())
    return [case, *[replace(case, id=f"{case.id} contiguous", inputs=plain)] * strided]


def _is_plain(value: Any) -> bool:
    """Whether it is a number, or a dense tensor of one of our dtypes that has values."""
    if isinstance(value, int | float | complex):
        return not isinstance(value, int) or -(2**63) <= value < 2**63
    dense = value.layout == torch.strided and not (value.is_meta or value.is_nested)
    return dense and type(value) in (torch.Tensor, torch.nn.Parameter) and aten.dtype_of(value.dtype) in NUMPY


def _described(value: Any) -> Any:
    return (value.dtype, value.shape, value.stride()) if torch.is_tensor(value) else value


def _spec(value: Any) -> TensorSpec:
    if torch.is_tensor(value):
        return TensorSpec(aten.dtype_of(value.dtype), tuple(value.shape), values=to_numpy(value))
    return TensorSpec(np.array(value).dtype.name, (), SCALAR, np.array(value))


def _listed(modules: Counter[str]) -> str:
    more = f" and {len(modules) - _LISTED} more" * (len(modules) > _LISTED)
    return ", ".join(list(modules)[:_LISTED]) + more
