"""Recording a formula's steps, forward and backward, as torch dispatches them.

A tensor is known by its memory. Each view is read from the latest value of that memory, and each write makes
a new value of it, so the tape has no aliasing and no op that works in place.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from opconform.reference.steps import rules
from opconform.reference.steps.decompositions import decomposition_of
from opconform.reference.steps.problems import FormulaError
from opconform.reference.steps.running import Facts, Runner, current_line, facts_of, revealed, tensors_in
from opconform.reference.steps.tape import (
    Geometry,
    Place,
    Step,
    Tape,
    Value,
    laid_out,
    same,
    viewed,
    written,
)

aten = torch.ops.aten

_RETYPING_VIEWS = (aten.view.dtype, aten.view_as_real.default, aten.view_as_complex.default)
_CONDITIONS = {"where": 0, "masked_fill": 1}


@dataclass
class _Memory:
    value: Value
    geometry: Geometry
    views: dict[tuple[Geometry, bool], Value] = field(default_factory=dict)


class _Upstreams(torch.autograd.Function):
    """A scalar whose gradients are the upstreams. Handing them to autograd directly would import SymPy."""

    @staticmethod
    def forward(context: Any, upstreams: list[Any], *outputs: Any) -> Any:
        context.upstreams = upstreams
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(context: Any, _: Any) -> Any:
        return None, *context.upstreams


class Recorder(Runner):
    def __init__(self, dry: bool) -> None:
        super().__init__(dry)
        self.tape = Tape({}, {}, [], {})
        self._memories: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()
        self._count, self._place = 0, Place()
        self._within: list[Any] = []  # the ops that are being decomposed
        self._nodes: dict[int, Step] = {}  # a forward step for each of autograd's nodes
        self._forward: Step | None = None

    def declare(self, name: str, tensor: Any) -> Any:
        self.tape.inputs[name] = value = Value(tensor.dtype, tuple(tensor.shape))
        self._memories[tensor.untyped_storage()] = _Memory(value, Geometry.of(tensor))
        return tensor

    def gradients(
        self, outputs: Sequence[Any], upstreams: Sequence[Any], leaves: Sequence[Any]
    ) -> Sequence[Any]:
        """None for a leaf on which no output depends."""
        if not (leaves and any(one.requires_grad for one in outputs)):
            return [None] * len(leaves)
        total = _Upstreams.apply(list(upstreams), *outputs)
        self._place = Place(backward=True)
        return list(torch.autograd.grad(total, leaves, allow_unused=True))

    def value_of(self, tensor: Any) -> Value:
        memory, geometry = self._memory_of(tensor), Geometry.of(tensor)
        value, key = memory.value, (geometry, self._place.backward)
        if geometry != memory.geometry:
            if key not in memory.views:
                memory.views[key] = self._add("view", viewed, (value, memory.geometry, geometry), tensor)
            value = memory.views[key]
        return self._add("conj", torch.conj_physical, (value,), tensor) if tensor.is_conj() else value

    def read(self, tensor: Any, leaves_torch: bool = False) -> None:
        with torch._C._DisableTorchDispatch():
            if (value := self.value_of(tensor)).varies:
                if leaves_torch and value.is_float:
                    raise FormulaError("opaque", "passes a float tensor to NumPy", current_line())
                self.has_read = True
                self.tape.readings.append((value, tensor.detach().clone()))

    def may_skip(self, operands: Sequence[Any]) -> bool:
        """A constant must be real, since the formula may read it, or keep it for later calls."""
        return any(self._memory_of(one).value.varies for one in operands)

    def _memory_of(self, tensor: Any) -> _Memory:
        storage = tensor.untyped_storage()
        if (memory := self._memories.get(storage)) is None:
            with torch._C._DisableTorchDispatch():
                whole = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(storage.cpu()).clone()
            memory = self._memories[storage] = _Memory(self._constant(whole), Geometry.of(whole))
        return memory

    def _constant(self, tensor: Any) -> Value:
        typed = tensor.is_floating_point() or tensor.is_complex()
        return self._add("constant", tensor.to, (), tensor, typed=typed)

    def _add(self, name: str, op: Callable[..., Any], args: Sequence[Any], like: Any, **fields: Any) -> Value:
        return self._step(Step(name, op, args, **fields), [like]).results[0]

    def _step(self, step: Step, results: Sequence[Any]) -> Step:
        varies = any(one.varies for one in step.operands)
        step.results = tuple([Value(one.dtype, tuple(one.shape), step, varies) for one in results])
        self._count += 1
        step.order, step.place = self._count, self._place
        if self._forward:
            self.tape.forward_of[step] = self._forward
        return step

    def _bind(self, tensor: Any, value: Value) -> Any:
        self._memories[tensor.untyped_storage()] = _Memory(value, Geometry.of(tensor))
        return tensor

    def _write(self, tensor: Any, value: Value) -> None:
        memory, geometry = self._memory_of(tensor), Geometry.of(tensor)
        if geometry != memory.geometry:
            value = self._add(
                "write", written, (memory.value, value, memory.geometry, geometry), memory.value
            )
        memory.value, memory.views = value, {}

    def _values(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [self._values(one) for one in item]
        return self.value_of(item) if isinstance(item, torch.Tensor) else item

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        facts, keywords = facts_of(op), keywords or {}
        if facts.is_composite:
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **keywords)
        if facts.is_view and op not in _RETYPING_VIEWS:
            return op(*args, **keywords)
        if not self._within:
            self._locate()
        if facts.writes and not facts.may_draw:
            return self._in_place(op, facts, args, keywords)
        if facts.name in ("_to_copy", "clone", "convert_element_type"):
            value = self.value_of(args[0])
            found = self.perform(op, facts, args, keywords)
            if value.dtype == found.dtype:
                return self._bind(found, self._add("copy", laid_out, (value, found.stride()), found))
            return self._bind(found, self._cast(value, found))
        if op in _RETYPING_VIEWS:
            found, value = op(*args, **keywords).clone(), self.value_of(args[0])
            if op is not aten.view.dtype:
                return self._bind(found, self._add("retype", lambda x: op(x.contiguous()), (value,), found))
            return self._bind(found, self._bitcast(value, found))
        if op not in self._within and (decomposition := decomposition_of(op)):
            found = self._expand(op, lambda: decomposition(*args, **keywords), facts.name)
            if found is not NotImplemented:
                return found
        return self._record(op, facts, args, keywords)

    def _locate(self) -> None:
        if not self._place.backward:
            self._place = Place(current_line())
        elif node := torch._C._current_autograd_node():
            self._forward = self._nodes.get(node._sequence_nr())
            self._place = Place(self._forward.place.line if self._forward else None, backward=True)

    def _expand(self, op: Any, steps: Callable[[], Any], whole: str = "") -> Any:
        before = self._place
        self._place = before._replace(whole=before.whole or whole.removeprefix("native").strip("_"))
        self._within.append(op)
        try:
            with self:
                return steps()
        finally:
            self._within.pop()
            self._place = before

    def _in_place(self, op: Any, facts: Facts, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if facts.name == "copy_":
            target = args[0]
            value = self._cast(self.value_of(args[1].expand(target.shape)), target)
            self._write(target, value)
            return op(*args, **keywords)
        targets = [args[at] if at < len(args) else keywords[name] for at, name in facts.writes]
        outs = {name for at, name in facts.writes if at >= len(args)}
        plain = getattr(aten, facts.name.removesuffix("_"), None) if op.namespace == "aten" else None
        if plain is None or not (outs or facts.name.endswith("_")) or not tensors_in(targets[:1]):
            return self._on_copies(op, facts, args, keywords, tensors_in(targets))

        def assign() -> Any:
            found = plain(*args, **{name: one for name, one in keywords.items() if name not in outs})
            for target, one in zip(tensors_in(targets), tensors_in([found]), strict=True):
                if outs and target.shape != one.shape:
                    self._bind(target.resize_(one.shape), self.value_of(one))
                target.copy_(one)
            return targets[0] if len(targets) == 1 else tuple(targets)

        return self._expand(None, assign)

    def _on_copies(
        self, op: Any, facts: Facts, args: Sequence[Any], keywords: Any, targets: list[Any]
    ) -> Any:
        """An op that has no form but the one that writes, as a user's custom op may."""
        operands = tensors_in([*args, *keywords.values()])
        changed = [at for at, one in enumerate(operands) if any(one is target for target in targets)]
        inner = Step(
            facts.name, op, self._values(args), {k: self._values(one) for k, one in keywords.items()}
        )

        def copying(*given: Any) -> list[Any]:
            copies = [
                one.to(value.dtype, copy=True) for one, value in zip(given, inner.operands, strict=True)
            ]
            args, keywords = inner.filled(copies)
            return [*tensors_in([op(*args, **keywords)]), *[copies[at] for at in changed]]

        found = op(*args, **keywords)
        results = [*tensors_in([found]), *[operands[at] for at in changed]]
        picks = tuple(range(len(results)))
        step = self._step(Step(facts.name, copying, inner.operands, rule=rules.UNKNOWN, picks=picks), results)
        for tensor, value in zip(results, step.results, strict=True):
            known = tensor.untyped_storage() in self._memories
            self._write(tensor, value) if known else self._bind(tensor, value)
        return found

    def _cast(self, value: Value, like: Any) -> Value:
        source, target = value.dtype, like.dtype
        if source == target:
            return value
        if not (target.is_floating_point or target.is_complex):
            name, rule = ("truncate", rules.QUANTIZE) if value.is_float else ("convert", rules.MOVE)
            return self._add(name, torch.Tensor.to, (value, target), like, rule=rule)
        if target.itemsize == 1:  # no kernel may leave out a rounding to eight bits
            return self._add("quantize", _quantized, (value, target), like, rule=rules.QUANTIZE, typed=True)
        if not value.is_float or source.is_complex != target.is_complex:
            return self._add("float", torch.Tensor.to, (value,), like, rule=rules.ROUND, typed=True)
        if source.itemsize < target.itemsize:
            return self._add("convert", same, (value,), like)
        return self._add("narrow", same, (value,), like, rule=rules.ROUND)

    def _bitcast(self, value: Value, found: Any) -> Value:
        source, target = value.dtype, found.dtype

        def bitcast(x: Any, dtype: Any = target) -> Any:
            return x.to(source).contiguous().view(target).to(dtype)

        return self._add("bitcast", bitcast, (value,), found, typed=found.is_floating_point())

    def _record(self, op: Any, facts: Facts, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        for tensor in revealed(facts, args) if facts.reads else ():
            self.read(tensor)
            if not tensor.is_floating_point() and tensor.numel() > 1 and 0 not in tensor.stride():
                self._write(
                    tensor, self._constant(tensor.clone())
                )  # later shapes hold for these values alone
        step = Step(
            facts.name, op, self._values(args), {name: self._values(one) for name, one in keywords.items()}
        )
        found = self.perform(op, facts, args, keywords)
        if isinstance(found, list | tuple):
            wanted = step.argument("output_mask") or [True] * len(found)
            step.picks = tuple(
                [at for at, one in enumerate(found) if isinstance(one, torch.Tensor) and wanted[at]]
            )
            results = [found[at] for at in step.picks]
        elif isinstance(found, torch.Tensor):
            results = [found]
        else:
            return found
        if "empty" in facts.name:
            step.name, step.op = "zeros", lambda *args, **keywords: op(*args, **keywords).zero_()
        if results and results[0].is_floating_point():
            self._promote(step, facts, results[0])
        self._step(step, results)
        step.rule = rules.rule_of(step)
        step.typed = bool(results) and step.results[0].is_float and _takes_dtype(op)
        if not self._place.backward:
            self._nodes.setdefault(torch.autograd._get_sequence_nr() - 1, step)
        for tensor, value in zip(results, step.results, strict=True):
            if tensor.untyped_storage() not in self._memories:  # or else it is a view after all
                self._bind(tensor, value)
        return found

    def _promote(self, step: Step, facts: Facts, result: Any) -> None:
        """Write out the casts that an op makes of integers, and of a wider 0-d tensor."""
        if facts.is_pointwise or facts.name in ("sum", "cumsum", "prod"):
            operands = list(step.operands)
            for at, one in enumerate(operands):
                narrowed = not one.is_float or one.dtype.itemsize > result.dtype.itemsize
                if narrowed and at != _CONDITIONS.get(facts.name) and not one.dtype.is_complex:
                    operands[at] = self._cast(one, Value(result.dtype, one.shape))
            step.read(operands)


def _quantized(x: Any, narrow: torch.dtype, dtype: torch.dtype) -> Any:
    return x.to(narrow).to(dtype)


def _takes_dtype(op: Any) -> bool:
    return any(one.name == "dtype" and one.kwarg_only for one in op._schema.arguments)
