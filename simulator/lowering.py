"""From the IR's nested regions and calls to one flat graph of basic blocks."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from opconform.simulator import accesses, atomics, elementwise, idioms, reductions, scheduler
from opconform.simulator.errors import Unsupported
from opconform.simulator.flowgraph import Instruction, Node, Variable, assemble
from opconform.simulator.ir import DTYPES, Block, Module, Op, Type, symbol
from opconform.simulator.memory import Use
from opconform.simulator.operations import BUILDERS, IGNORED
from opconform.simulator.scheduler import Loop, Routine
from opconform.simulator.values import Function, Origins, Rule, data_of, general, lanewise, unsigned
from opconform.simulator.wrapping import Twins

_FOLDED = 4096  # the largest block that is computed ahead and kept with the kernel
_PATIENCE = 1024  # rounds of a loop that polls nothing, between looks at whether it can end
_BOOL = Type((), DTYPES["i1"])
_COPY = general(lambda *values: values[0] if len(values) == 1 else values)
_RETURNS = ("tt.return", "tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return")

Scope = dict[str, tuple[Variable, Type]]  # a broadcast changes the type alone


@dataclass(frozen=True)
class Kernel:
    module: Module
    routine: Routine
    parameters: Sequence[Type]
    uses: Sequence[int]  # of each parameter
    unnamed_uses: int  # through pointers that were made from integers
    largest_block: int


@dataclass
class _Facts:
    """What is learnt about a kernel on the way."""

    contracts: bool
    origins: Origins = field(default_factory=Origins)
    sources: dict[Variable, list[Variable]] = field(default_factory=lambda: defaultdict(list))  # of pointers
    uses: list[tuple[Variable, Use]] = field(default_factory=list)
    unnamed: Variable = field(default_factory=lambda: Variable(_BOOL))
    largest_block: int = 1
    twins: Twins | None = None


def _ops(blocks: Sequence[Block]) -> Iterator[Op]:
    for block in blocks:
        for op in block.ops:
            yield op
            for region in op.regions:
                yield from _ops(region)


def _successors(op: Op) -> list[tuple[str, list[str]]]:
    """The blocks that a branch names, each with its arguments."""
    found = re.findall(r"(\^\w+)(?:\(([^:]*) :)?", op.text) if op.name.startswith("cf.") else []
    return [(label, names.split(", ") if names else []) for label, names in found]


def _in_order(region: Sequence[Block]) -> list[Block]:
    """Each block after all that lead to it."""
    unseen, order = {block.label: block for block in region[1:]}, []

    def visit(block: Block) -> None:
        for label, _ in reversed(_successors(block.ops[-1])):
            if label in unseen:
                visit(unseen.pop(label))
        order.append(block)

    visit(region[0])
    return order[::-1]


class _Lowering:
    def __init__(self, facts: _Facts, combiner: bool = False) -> None:
        self.facts, self.combiner, self.twins = facts, combiner, None if combiner else facts.twins
        self.nodes = [Node()]
        self.definitions: dict[Variable, idioms.Definition] = {}
        self.read: set[str] = set()  # the names that the current function uses

    def routine(self, region: Sequence[Block], scope: Scope) -> tuple[Routine, list[Variable]]:
        parameters = [Variable(kind) for _, kind in region[0].parameters]
        results = self.inline(region, parameters, scope)
        return assemble(self.nodes, parameters, results, self.facts.origins), parameters

    def emit(self, rule: Rule, inputs: Sequence[Variable], types: Sequence[Type]) -> list[Variable]:
        outputs = [Variable(kind) for kind in types]
        size = max([kind.size for kind in types], default=1)
        self.facts.largest_block = max(self.facts.largest_block, size)
        pure = bool(outputs) and not rule.contextual
        if (
            pure
            and len(outputs) == 1
            and size <= _FOLDED
            and all(type(v.constant) is np.ndarray for v in inputs)
        ):
            outputs[0].constant = rule.defined(*[variable.constant for variable in inputs])
        else:
            self.nodes[-1].instructions.append(Instruction(rule, inputs, outputs, pure, size))
        for output in outputs:
            if output.type.pointee is not None:
                self.facts.sources[output] += [v for v in inputs if v.type.pointee] or [self.facts.unnamed]
        return outputs

    def jump(self, target: Node, to: Sequence[Variable] = (), values: Sequence[Variable] = ()) -> None:
        if self.twins:
            to, values = self.twins.carried(to, values)
        if to:
            self.nodes[-1].instructions.append(Instruction(_COPY, values, to))
        for variable, value in zip(to, values, strict=True):
            self.facts.sources[variable].append(value)
        self.nodes[-1].successors = [target]

    def branch(self, op: Op, condition: Variable) -> tuple[Node, Node]:
        node, sides = self.nodes[-1], (Node(), Node())
        node.condition, node.successors, node.block.branch = condition, sides, op
        return sides

    def start(self, node: Node) -> Node:
        self.nodes.append(node)
        self.definitions.clear()
        return node

    def inline(self, region: Sequence[Block], arguments: Sequence[Variable], scope: Scope) -> list[Variable]:
        """The body of a function or a combiner. It may have several blocks, and return from any."""
        outer, self.read = self.read, {name for op in _ops(region) for name in op.operands}
        for (name, kind), argument in zip(region[0].parameters, arguments, strict=True):
            scope[name] = argument, kind
        results = self.body(region[0], scope) if len(region) == 1 else self.blocks(region, scope)
        self.read = outer
        return results

    def blocks(self, region: Sequence[Block], scope: Scope) -> list[Variable]:
        places = {
            block.label: (Node(), [Variable(kind) for _, kind in block.parameters]) for block in region[1:]
        }
        end, results = Node(), None
        for block in _in_order(region):
            if block is not region[0]:
                node, variables = places[block.label]
                self.start(node)
                _bind(scope, [name for name, _ in block.parameters], variables)
            values, last = self.body(block, scope), block.ops[-1]
            if last.name in _RETURNS:
                results = results or _like(last.operands, scope)
                self.jump(end, results, values)
            elif last.name == "cf.br":
                self.jump(*places[_successors(last)[0][0]], values)
            elif last.name == "cf.cond_br":
                for side, (label, names) in zip(self.branch(last, values[0]), _successors(last), strict=True):
                    self.start(side)
                    self.jump(*places[label], [scope[name][0] for name in names])
            else:
                raise Unsupported(f"the op {last.name}", *last.place)
        self.start(end)
        return results or []

    def body(self, block: Block, scope: Scope) -> list[Variable]:
        """Lowers a block, and gives the operands of the op that ends it."""
        for op in block.ops:
            if op.name not in ("scf.for", "scf.while"):  # whose operands include names of their own
                if not scope.keys() >= set(op.operands):
                    raise Unsupported("a combining function that uses a value from outside", *op.place)
                inputs = [scope[name][0] for name in op.operands]
            if op.name in _RETURNS or op.name in ("scf.yield", "scf.condition") or op.name.startswith("cf."):
                return inputs
            if op.name == "scf.for":
                _bind(scope, op.results, self.for_loop(op, scope))
            elif op.name == "scf.while":
                _bind(scope, op.results, self.while_loop(op, scope))
            elif op.name == "scf.if":
                _bind(scope, op.results, self.conditional(op, inputs[0], scope))
            elif op.name not in IGNORED:
                op.inputs = tuple([scope[name][1] for name in op.operands])
                op.outputs = op.result_types()
                results = self.operation(op, inputs, scope)
                for position, name in enumerate(op.results):
                    scope[name] = results[position], op.outputs[position]
        return []

    def conditional(self, op: Op, condition: Variable, scope: Scope) -> list[Variable]:
        end, results = Node(), None
        for side, region in zip(self.branch(op, condition), [*op.regions, [Block()]], strict=False):
            self.start(side)
            values = self.body(region[0], scope)
            results = results or (_like(region[0].ops[-1].operands, scope) if values else [])
            self.jump(end, results, values)
        self.start(end)
        return results or []

    def loop_head(
        self, names: Sequence[str], initial: Sequence[str], scope: Scope
    ) -> tuple[Node, list[Variable]]:
        head, carried = Node(), _like(initial, scope)
        self.jump(head, carried, [scope[name][0] for name in initial])
        _bind(scope, names, carried)
        return self.start(head), carried

    def repeat(
        self, op: Op, head: Node, polls: bool, to: Sequence[Variable], values: Sequence[Variable]
    ) -> None:
        self.jump(head, to, values)
        self.nodes[-1].block.loop = Loop(op, 1 if polls else _PATIENCE)

    def polls_since(self, count: int) -> bool:
        return any(use & Use.POLL for _, use in self.facts.uses[count:])

    def for_loop(self, op: Op, scope: Scope) -> list[Variable]:
        counter, start, end, step, *pairs = op.operands
        head, carried = self.loop_head([counter, *pairs[::2]], [start, *pairs[1::2]], scope)
        less: Function = (lambda a, b: unsigned(a) < unsigned(b)) if op.keyword == "unsigned" else np.less
        inside, after = self.branch(op, *self.emit(lanewise(less), [carried[0], scope[end][0]], [_BOOL]))
        self.start(inside)
        values = self.body(op.regions[0][0], scope)
        following = self.emit(lanewise(np.add), [carried[0], scope[step][0]], [carried[0].type])
        self.repeat(op, head, False, carried, following + values)
        self.start(after)
        return carried[1:]

    def while_loop(self, op: Op, scope: Scope) -> list[Variable]:
        (test,), (body,) = op.regions
        uses = len(self.facts.uses)
        head, carried = self.loop_head(op.operands[::2], op.operands[1::2], scope)
        condition, *passed = self.body(test, scope)
        results = _like(test.ops[-1].operands[1:], scope)
        inside, after = self.branch(op, condition)
        self.start(inside)
        for (name, kind), value in zip(body.parameters, passed, strict=True):
            scope[name] = value, kind
        values = self.body(body, scope)
        self.repeat(op, head, self.polls_since(uses), carried, values)
        self.start(after)
        self.jump(end := Node(), results, passed)
        self.start(end)
        return results

    def poll(self, op: Op, inputs: list[Variable]) -> list[Variable]:
        """`tl.atomic_poll` is a loop around an atomic load. With a timeout, it gives up after one look."""
        pointer, expected, *timeout = inputs
        self.jump(head := Node())
        self.start(head)
        load = dataclasses.replace(op, name="tt.atomic_load", inputs=op.inputs[:1], outputs=op.inputs[1:2])
        found = self.operation(load, [pointer], {})
        matches = self.emit(lanewise(np.equal), [*found, expected], op.outputs)
        if not timeout:
            every = general(lambda value: data_of(value).all(tuple(range(1, 1 + len(op.output.shape)))))
            after, again = self.branch(op, *self.emit(every, matches, [_BOOL]))
            self.start(again)
            self.repeat(op, head, True, (), ())
            self.start(after)
        return matches

    def operation(self, op: Op, inputs: list[Variable], scope: Scope) -> list[Variable]:
        name, facts = op.name, self.facts
        if name == "arith.constant":
            return [Variable(op.output, elementwise.constant(op))]
        if name == "tt.broadcast":
            facts.largest_block = max(facts.largest_block, op.output.size)
            return inputs
        if name == "tt.call":
            return self.inline(op.module.functions[symbol(op)], inputs, {})
        if name == "tt.atomic_poll":
            return self.poll(op, inputs)
        if idiom := idioms.find(op, inputs, self.definitions, facts.contracts):
            return self.emit(idiom[0], idiom[1], op.outputs)
        if name in ("tt.atomic_rmw", "tt.atomic_cas"):
            used = op.results[0] in self.read
            rule = atomics.atomic(op, facts.origins, used)
            facts.uses.append((inputs[0], Use.UPDATE | Use.POLL if used else Use.UPDATE))
        elif name in reductions.BUILDERS:
            rule = reductions.BUILDERS[name](op, self.combiner_of(op, scope))
        elif name in BUILDERS:
            rule = BUILDERS[name](op, facts.origins)
        else:
            raise Unsupported(f"the op {name}", *op.place)
        if name in ("tt.load", "tt.atomic_load"):
            facts.uses.append((inputs[0], Use.POLL if accesses.is_volatile(op) else Use.LOAD))
        elif name in ("tt.store", "tt.atomic_store"):
            facts.uses.append((inputs[0], Use.STORE))
        if rule.contextual and self.combiner:
            raise Unsupported(f"{name} in the function of a reduction, scan or map", *op.place)
        outputs = self.emit(rule, inputs, op.outputs)
        if len(outputs) == 1:
            if self.twins:
                outputs = [self.twins.follow(op, rule, inputs, outputs[0], self.emit)]
            self.definitions[outputs[0]] = idioms.Definition(op, inputs)
        return outputs

    def combiner_of(self, op: Op, scope: Scope) -> reductions.Combiner:
        (region,) = op.regions
        captured = {name: scope[name] for inner in _ops(region) for name in inner.operands if name in scope}
        constants = {name: entry for name, entry in captured.items() if entry[0].constant is not None}
        return functools.partial(scheduler.call, _Lowering(self.facts, True).routine(region, constants)[0])


def _like(names: Sequence[str], scope: Scope) -> list[Variable]:
    return [Variable(scope[name][1]) for name in names]


def _bind(scope: Scope, names: Sequence[str], variables: Sequence[Variable]) -> None:
    for name, variable in zip(names, variables, strict=True):
        scope[name] = variable, variable.type


def lower(module: Module, contracts: bool, finds_wraps: bool = False) -> Kernel:
    """`contracts` is the option `enable_fp_fusion`."""
    facts = _Facts(contracts)
    facts.twins = Twins(facts.origins) if finds_wraps else None
    with np.errstate(all="ignore"):
        routine, parameters = _Lowering(facts).routine(module.functions[module.name], {})
    module.functions.clear()  # thousands of kernels may be kept, and the collector would walk all their ops
    uses: dict[Variable, int] = defaultdict(int)
    while facts.uses:
        pointer, use = facts.uses.pop()
        if use & ~uses[pointer]:
            uses[pointer] |= int(use)
            facts.uses += [(source, use) for source in facts.sources[pointer]]
    types = [parameter.type for parameter in parameters]
    return Kernel(
        module, routine, types, [uses[p] for p in parameters], uses[facts.unnamed], facts.largest_block
    )
