"""The reference engine as a backend: it answers with the correctly rounded exact result."""

from dataclasses import replace

import numpy as np

from opconform.adapters.contract import Adapter, Answer, Declaration, Refusal
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import OPS, Call, expect
from opconform.reference.model.dtypes import ALL_DTYPES
from opconform.reference.model.layouts import LAYOUTS
from opconform.reference.op import Op


def _scope(op: Op) -> Scope:
    scalars = [one.name for one in op.inputs if op.elementwise]
    return Scope(op.name, ALL_DTYPES, layouts=LAYOUTS, grad=op.differentiable, out=True, scalars=scalars)


class ReferenceAdapter(Adapter):
    def __init__(self, device: str) -> None:
        scopes = [_scope(op) for op in OPS.values()]
        self.declaration = Declaration("numpy", np.__version__, scopes, adopts_dialect=True)

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        inputs = {name: replace(tensor, values=memory[name].read()) for name, tensor in call.inputs.items()}
        expectation = expect(replace(call, inputs=inputs), call.dialect)
        if expectation.error:
            raise Refusal(str(expectation.error))
        outputs = {name: expected.nearest for name, expected in expectation.outputs.items()}
        first = call.declaration.outputs[0]
        if (out := memory.get("out")) and out.shape == outputs[first].shape:
            out.write(outputs[first])
            outputs[first] = out.read()
        return Answer(outputs)
