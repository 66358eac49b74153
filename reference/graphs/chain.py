"""One call of a graph: its steps correctly rounded, and runs in which each gives another valid answer.

Every interval here is a named op's own, from `expect`. A run is one way in which a sound library could go.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from opconform.reference.bounds.float8 import FLOAT8_OVERFLOW
from opconform.reference.bounds.intervals import Enclosure, Expected, rounded
from opconform.reference.engine import expect
from opconform.reference.graphs.calls import StepCall, leaves_of, steps_of
from opconform.reference.graphs.leeway import Choices, Leeway, loosened
from opconform.reference.graphs.regrouping import Addends, addends_of, regrouping_error
from opconform.reference.model.call import Call, Tensor, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOAT8, FLOATS, HALVES, Array, convert
from opconform.reference.model.signature import T
from opconform.reference.op import Op

# How much further each element may err, by step and output. A gradient is under "grad.x".
Excused = Mapping[tuple[str, str], Array]
# What a library gives for the call of a step, by output. It may leave some out.
Observe = Callable[[str, Call], Mapping[str, Array]]
_ON_CODES = ("quantizing", "scaled_product")  # for these, float8 is what they are about, and not a precision
_Outputs = dict[str, Leeway]
_Value = Tensor | Leeway


def upstream_of(call: Call, step: StepCall) -> Tensor:
    """The call's own, in the result's type. Raises UndefinedCall."""
    assert call.grad
    given, result = call.grad, step.result
    if given.shape not in ((), result.shape):
        raise UndefinedCall(
            f"the upstream has shape {list(given.shape)}, but the result {list(result.shape)}"
        )
    values = np.asarray(np.broadcast_to(convert(given.values, result.dtype), result.shape), order="C")
    return Tensor(values, result.dtype, result.shape, given.layout, strides=given.strides)


def addition(first: Tensor, second: Tensor) -> Call:
    """What a library does with two gradients of one value."""
    return Call("add", {"x": first, "y": second}, {})


class Chain:
    """Raises InvalidCall or UndefinedCall."""

    def __init__(self, call: Call, dialect: Dialect, excused: Excused, casts_round: bool) -> None:
        self.call, self.dialect, self.excused, self.casts_round = call, dialect, excused, casts_round
        self.typed, self.leaves = steps_of(call, dialect), leaves_of(call)
        self.upstream = upstream_of(call, self.typed[-1]) if call.grad else None
        # What steps gave on operands that are the same in every run, and so is not computed again.
        self.settled: dict[tuple[object, ...], _Outputs] = {}
        self.usual: dict[tuple[str, str], Leeway] = {}  # what each step gives on those, by output
        # Only beside such a step may additions be regrouped.
        self.scatters = any(_scatters(one.call.declaration) for one in self.typed)
        self.outputs = (first := _Run(self, None)).outputs()
        # Whether a step gives positions, or values that follow from them.
        self.ranked = any(_gives_positions(one.call.declaration) for one in self.typed)
        self.steps = tuple([replace(one, call=first.calls[one.name]) for one in self.typed])

    def run(self, choices: Choices) -> dict[str, Expected]:
        """The outputs whose last step got other operands than it does with correct rounding."""
        return _Run(self, choices).outputs()

    def other_calls(self, choices: Choices) -> dict[str, Call]:
        """The calls of the steps that get other operands in this run, by name."""
        (run := _Run(self, choices)).outputs()
        return run.calls

    def observed(self, observe: Observe) -> dict[str, Expected]:
        """The outputs if each step hands on what a library makes of it, and not a value of our choice."""
        return _ObservedRun(self, observe).outputs()


class _Run:
    """Without `choices`, each step is correctly rounded to its dtype."""

    def __init__(self, chain: Chain, choices: Choices | None) -> None:
        self.chain, self.choices = chain, choices
        self.values: dict[str, _Value] = dict(chain.call.inputs)
        self.calls: dict[str, Call] = {}  # of the steps that this run has computed
        self._moved: set[Leeway] = set()  # those whose operands can differ from run to run
        self._unrounded: set[Leeway] = set()  # those that are exact only since they are wide
        self._usual: dict[Leeway, Array] = {}
        self._picks: dict[Leeway, Array] = {}
        # As written, all wide, or step by step. A value that is used twice may also be computed twice.
        mode = choices.run % 3 if choices else 0
        self._is_wide: Callable[[], bool] = choices.coin if choices and mode == 2 else lambda: mode == 1
        self._widest = "float64" if choices and choices.run % 12 == 10 else "float32"
        self._apart = bool(choices and choices.run % 5 == 4)

    def outputs(self) -> dict[str, Expected]:
        chain = self.chain
        for step in chain.typed:
            value = self.values[step.name] = self._perform(step, None)[step.call.declaration.outputs[0]]
            if step is not chain.typed[-1] and value.is_arbitrary and not chain.excused:
                raise UndefinedCall(
                    f"step {step.name}: {step.call.op} has no one answer for some of these values"
                )
            self._note(step, step.call.declaration.outputs[0], value)
        last = chain.typed[-1]
        found = {"values": (self.values[last.name], last.result.dtype)}
        if chain.upstream:
            found |= {
                f"grad.{name}": (one, chain.call.inputs[name].dtype) for name, one in self._backward().items()
            }
        outputs = {}
        for name, (held, dtype) in found.items():
            assert isinstance(held, Leeway)
            value = held
            if self.choices and value not in self._moved:
                continue
            one = value.expected
            outputs[name] = (
                one
                if one.dtype == dtype
                else rounded(Enclosure(one.exact, one.low, one.high, one.also), dtype)
            )
        return outputs

    def _note(self, step: StepCall, output: str, value: Leeway) -> None:
        usual = self.chain.usual.setdefault((step.name, output), value)
        if value in self._moved:
            self._usual[value] = usual.nearest

    def _backward(self) -> dict[str, _Value]:
        chain = self.chain
        assert chain.upstream
        terms: defaultdict[str, list[_Value]] = defaultdict(list, {chain.typed[-1].name: [chain.upstream]})
        for step in reversed(chain.typed):
            if step.call.grad:
                gradients = self._perform(step, self._total(terms[step.name], step.result.dtype))
                for tensor, source in step.sources.items():
                    if found := gradients.get(f"grad.{tensor}"):
                        terms[source].append(found)
                        self._note(step, f"grad.{tensor}", found)
        return {name: self._total(terms[name], chain.call.inputs[name].dtype) for name in chain.leaves}

    def _total(self, terms: list[_Value], dtype: str) -> _Value:
        """In any order."""
        if not terms:
            raise UndefinedCall("the reference has no gradient for one of its steps")
        total, *others = self.choices.random.sample(terms, len(terms)) if self.choices else terms
        for term in others:
            held = self._widened(dtype) if self._is_wide() else dtype
            added = expect(
                addition(self._read(total, held), self._read(term, held)), self.chain.dialect.values
            )
            self.chain.dialect.asked |= added.call.dialect
            moved = self._varies(total) or self._varies(term) or bool(others[1:])
            total = Leeway(added.outputs["values"], must_round=False)
            self._moved.update([total] * moved)
            self._unrounded.update([total] * (held != dtype))
        return total

    def _widened(self, dtype: str, op: Op | None = None) -> str:
        if dtype in FLOAT8 and op and op.algebra not in _ON_CODES:
            # Saturating is a part of the op, as a clip would be.
            return self._widest if self.chain.dialect[FLOAT8_OVERFLOW] == "nonfinite" else dtype
        return self._widest if dtype in (*HALVES, "float32") else dtype

    def _can_widen(self, call: Call) -> bool:
        """Whether a step has a wider float to go to, and an answer that is a function of real numbers."""
        assert call.result
        dtypes = {call.result.dtype, *[one.dtype for one in call.inputs.values()]}
        is_real = call.result.dtype not in FLOATS or bool(call.declaration.gradient)
        return is_real and any(self._widened(one, call.declaration) != one for one in dtypes)

    def _varies(self, value: _Value) -> bool:
        return isinstance(value, Leeway) and (
            value in self._moved or value in self._unrounded or not value.is_exact
        )

    def _read(self, value: _Value, dtype: str) -> Tensor:
        if isinstance(value, Tensor):
            return (
                value
                if value.dtype == dtype
                else replace(value, values=convert(value.values, dtype), dtype=dtype)
            )
        if self.choices and (self._apart or value not in self._picks):
            self._picks[value] = value.pick(self.choices, self._usual.get(value))
            # All that leads to it may be computed twice, and not just its last step.
            if self._apart and not self.choices.plain and value in self._usual and self.choices.coin():
                self._picks[value] = self._usual[value]
        values = convert(self._picks[value] if self.choices else value.nearest, dtype)
        return Tensor(np.asarray(values, order="C"), dtype, values.shape)

    def _perform(self, step: StepCall, upstream: _Value | None) -> _Outputs:
        chain, operands = self.chain, [self.values[source] for source in step.sources.values()]
        moved = any(self._varies(one) for one in (*operands, *filter(None, [upstream])))
        wide = self._is_wide() and self._can_widen(step.call)
        if moved:
            outputs = self._evaluate(step, upstream, wide)
            self._moved.update(outputs.values())
            return outputs
        if (key := (step.name, bool(upstream), wide and self._widest)) not in chain.settled:
            chain.settled[key] = self._evaluate(step, upstream, wide)
        outputs, written = chain.settled[key], chain.settled.get((*key[:2], False))
        self._unrounded.update(
            [one for name, one in outputs.items() if not (written and written[name].is_exact)]
        )
        return outputs

    def _evaluate(self, step: StepCall, upstream: _Value | None, wide: bool) -> _Outputs:
        chain, typed, op = self.chain, step.call, step.call.declaration
        # A cast to the dtype that a value has already asks for nothing.
        casts = chain.casts_round and op.algebra == "cast" and typed.x.dtype != step.result.dtype
        inputs = {
            name: self._read(
                self.values[step.sources[name]], self._widened(one.dtype, op) if wide else one.dtype
            )
            for name, one in typed.inputs.items()
        }
        args = dict(typed.args)
        if wide and not casts:
            args |= {arg.name: self._widened(args[arg.name], op) for arg in op.args if arg.kind == "dtype"}
        dtype = self._widened(step.result.dtype, op) if wide else step.result.dtype
        grad = self._read(upstream, dtype) if upstream else None
        found = expect(Call(typed.op, inputs, args, grad=grad), chain.dialect.values)
        chain.dialect.asked |= found.call.dialect
        if found.error or found.undefined:
            raise UndefinedCall(f"step {step.name}: {found.error or found.undefined}")
        outputs = {}
        for name, expected in found.outputs.items():
            if (excused := chain.excused.get((step.name, name))) is not None:
                expected = loosened(expected, excused)
            addends = None
            if chain.scatters and op.addends and not upstream and expected.dtype in FLOATS:
                expected, addends = self._regrouped(step, found.call, expected)
            outputs[name] = Leeway(expected, casts and not upstream, addends)
        self.calls[step.name] = found.call
        return outputs

    def _regrouped(self, step: StepCall, call: Call, expected: Expected) -> tuple[Expected, Addends]:
        operands = {name: self.values[step.sources[name]] for name in call.declaration.addends}
        earlier = {
            name: one.addends for name, one in operands.items() if isinstance(one, Leeway) and one.addends
        }
        addends = addends_of(call, expected, earlier)
        return loosened(expected, regrouping_error(addends, expected.dtype)) if earlier else expected, addends


class _ObservedRun(_Run):
    def __init__(self, chain: Chain, observe: Observe) -> None:
        super().__init__(chain, None)
        self._observe = observe

    def _perform(self, step: StepCall, upstream: _Value | None) -> _Outputs:
        outputs = self._evaluate(step, upstream, wide=False)
        for name, got in self._observe(step.name, self.calls[step.name]).items():
            own = outputs.get(name)
            if own and (got.shape, got.dtype) == (own.nearest.shape, own.nearest.dtype):
                outputs[name] = Leeway(Expected(own.dtype, got, got, got), must_round=True)
        return outputs


def _scatters(op: Op) -> bool:
    return bool(op.addends) and not op.elementwise


def _gives_positions(op: Op) -> bool:
    return op.algebra in ("order", "sort") and op.signature.outputs[0].dtype != T
