"""Compilers of graphs that run on NumPy. Each rewrites the steps first: the sound ones within the rules."""

import numpy as np

from opconform.adapters.contract import Answer
from opconform.adapters.libraries.numpy_adapter import NumpyAdapter
from opconform.reference.graphs import GraphCall
from opconform.reference.model.dtypes import HALVES, NUMPY


class Compiler(NumpyAdapter):
    """Override `step`, which gets each step with its operands and the steps that gave them."""

    takes_graphs = True

    def __init__(self):
        super().__init__("cpu")

    def run(self, call, memory):
        if not isinstance(call, GraphCall):
            return super().run(call, memory)
        self.values = {name: placed.stored for name, placed in memory.items()} | call.scalars
        self.makers = {step.name: step for step in call.steps}
        for step in call.steps:
            self.values[step.name] = self.step(step, self.operands(step))
        return Answer({"values": np.asarray(self.values[step.name]).astype(NUMPY[call.result.dtype])})

    def operands(self, step):
        return {name: self.values[source] for name, source in step.sources.items()}

    def maker(self, step, operand="x"):
        return self.makers.get(step.sources.get(operand))

    def step(self, step, operands):
        return self.run_on(step.call, operands).outputs["values"]


def widened(value):
    return value.astype(np.float32) if getattr(value, "dtype", None) in map(NUMPY.get, HALVES) else value


class KeepsHalvesWide(Compiler):
    def step(self, step, operands):
        return widened(super().step(step, {name: widened(one) for name, one in operands.items()}))


class DropsCasts(KeepsHalvesWide):
    def step(self, step, operands):
        narrows = step.call.op == "astype" and step.result.dtype in HALVES
        return widened(operands["x"]) if narrows else super().step(step, operands)


class CountsInMemoryOrder(Compiler):
    def step(self, step, operands):
        if step.call.op in ("argmax", "argmin") and step.call.args["axis"] is None and self.maker(step):
            operands = {"x": operands["x"].ravel("K").reshape(operands["x"].shape)}
        return super().step(step, operands)


class FoldsTimesZero(Compiler):
    def step(self, step, operands):
        found = super().step(step, operands)
        return (
            np.zeros_like(found) if step.call.op == "multiply" and 0 in step.call.scalars.values() else found
        )


class PadsBeforeThePointwiseOp(Compiler):
    """It sums whole vectors of 8, whose zeros have been through the fused op."""

    def step(self, step, operands):
        found, maker = super().step(step, operands), self.maker(step)
        if step.call.op == "sum" and maker and maker.call.op == "exp":
            return found + -step.call.declaration.length(step.call) % 8
        return found


class LosesTheLastOfManyRows(Compiler):
    def step(self, step, operands):
        found = np.array(super().step(step, operands))
        if self.maker(step) and step.call.op == "sum" and found.size > 2**15:
            found[-1] = found[-2]
        return found


class ScalesOnlyTheProduct(Compiler):
    """(x @ w + bias) * c becomes c * (x @ w) + bias."""

    def step(self, step, operands):
        added = self.maker(step)
        if step.call.op == "multiply" and added and added.call.op == "add" and self.maker(added):
            product, bias = self.operands(added).values()
            return product * operands["y"] + bias
        return super().step(step, operands)


class SquaresInHalf(Compiler):
    """It moves a widening cast past the step after it."""

    def step(self, step, operands):
        cast = self.maker(step)
        if step.call.op == "square" and cast and cast.call.op == "astype":
            return widened(super().step(step, self.operands(cast)))
        return super().step(step, operands)
