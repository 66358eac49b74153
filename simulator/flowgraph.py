"""A kernel as instructions in basic blocks, and the step from there to closures over a list of registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opconform.simulator.ir import Type
from opconform.simulator.scheduler import BasicBlock, Registers, Routine
from opconform.simulator.values import Origins, Partial, Rule, Value


@dataclass(eq=False, slots=True)
class Variable:
    type: Type
    constant: Value | None = None


@dataclass(eq=False, slots=True)
class Instruction:
    rule: Rule
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    pure: bool = False  # may be left out if nothing uses its results
    lanes: int = 1


@dataclass(eq=False)
class Node:
    """A basic block while it is being built."""

    block: BasicBlock = field(default_factory=BasicBlock)
    instructions: list[Instruction] = field(default_factory=list)
    successors: Sequence["Node"] = ()
    condition: Variable | None = None
    live: set[Variable] = field(default_factory=set)


def _live_after(node: Node, results: Sequence[Variable]) -> set[Variable]:
    live = (
        set().union(*[successor.live for successor in node.successors]) if node.successors else set(results)
    )
    return live | {node.condition} if node.condition else live


def _needed(instruction: Instruction, live: set[Variable]) -> bool:
    return not instruction.pure or not live.isdisjoint(instruction.outputs)


def _find_live(nodes: Sequence[Node], results: Sequence[Variable]) -> None:
    changed = True
    while changed:
        changed = False
        for node in reversed(nodes):
            live = _live_after(node, results)
            for instruction in reversed(node.instructions):
                if _needed(instruction, live):
                    live.difference_update(instruction.outputs)
                    live.update(instruction.inputs)
            changed |= len(nodes) > 1 and live != node.live
            node.live = live


def _step(rule: Rule, inputs: list[int], outputs: list[int]) -> Callable[[Registers], None]:
    """Most ops have one result and one or two operands, and much of a small launch is spent here."""
    defined, partial = rule.defined, rule.partial
    if len(outputs) == 1 and len(inputs) == 1:
        (out,), (first,) = outputs, inputs

        def unary(registers: Registers) -> None:
            a = registers[first]
            registers[out] = partial(a) if type(a) is Partial else defined(a)

        return unary
    if len(outputs) == 1 and len(inputs) == 2:
        (out,), (first, second) = outputs, inputs

        def binary(registers: Registers) -> None:
            a, b = registers[first], registers[second]
            registers[out] = partial(a, b) if type(a) is Partial or type(b) is Partial else defined(a, b)

        return binary

    def step(registers: Registers) -> None:
        values = [registers[register] for register in inputs]
        results = (partial if Partial in map(type, values) else defined)(*values)
        if len(outputs) == 1:
            registers[outputs[0]] = results
        elif outputs:
            for register, result in zip(outputs, results, strict=True):
                registers[register] = result

    return step


def assemble(
    nodes: Sequence[Node], parameters: Sequence[Variable], results: Sequence[Variable], origins: Origins
) -> Routine:
    """Values that live within one block take turns in a few registers, which frees each soon after use."""
    _find_live(nodes, results)
    registers: list[Any] = [None] * (1 + len(parameters))
    numbers = {parameter: 1 + position for position, parameter in enumerate(parameters)}
    lasting = set(parameters).union(results, *[node.live for node in nodes])
    free: list[int] = []

    def number(variable: Variable) -> int:
        if variable not in numbers:
            if free and variable.constant is None and variable not in lasting:
                numbers[variable] = free.pop()
            else:
                numbers[variable] = len(registers)
                registers.append(variable.constant)
        return numbers[variable]

    for position, node in enumerate(nodes):
        block, live = node.block, _live_after(node, results)
        block.number = position
        block.live = [number(variable) for variable in node.live if variable.constant is None]
        block.target, block.otherwise, *_ = [*[successor.block for successor in node.successors], None, None]
        block.condition = number(node.condition) if node.condition else 0
        for instruction in reversed(node.instructions):
            if _needed(instruction, live):
                outputs = [number(variable) for variable in instruction.outputs]
                # Each of several jumps may set a variable that nothing reads, so its number is forgotten.
                free += [numbers.pop(variable) for variable in instruction.outputs if variable not in lasting]
                inputs = [0] * instruction.rule.contextual + [number(v) for v in instruction.inputs]
                live.difference_update(instruction.outputs)
                live.update(instruction.inputs)
                block.lanes += instruction.lanes
                block.steps.append(_step(instruction.rule, inputs, outputs))
        block.steps.reverse()
    return Routine(nodes[0].block, registers, [*map(number, results)], origins)
