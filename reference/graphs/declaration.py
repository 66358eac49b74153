"""A graph as an `Op`, which a case carries as it would a formula."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, SupportsIndex

from opconform.reference.graphs.calls import steps_of
from opconform.reference.graphs.estimating import estimate
from opconform.reference.graphs.graph import Graph
from opconform.reference.model.call import Call, TensorType
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import ALL_DTYPES
from opconform.reference.model.signature import Input, Output, Signature
from opconform.reference.op import Op

GRAPH = "graph"  # the name of every graph, in ids, results and `--op`
GRAPHS = "graphs"  # and of their family


@dataclass(frozen=True)
class GraphOp(Op):
    graph: Graph = field(kw_only=True, compare=False, repr=False)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return graph_op, (self.graph,)

    @functools.cached_property
    def family(self) -> str:
        return GRAPHS

    def describe(self, call: Call) -> str:
        """Such as "graph(x: float32[2, 3], two: 2): a = add(x, two); b = sum(a)"."""
        parts = []
        for name, tensor in call.inputs.items():
            alone = super().describe(replace(call, inputs={name: tensor}, grad=None))
            typed = repr(tensor.values.item()) if tensor.is_scalar else alone[len(GRAPH) + 1 : -1]
            parts.append(f"{name}: {'constant ' * (name in self.graph.constants)}{typed}")
        extras = " with gradient" * bool(call.grad) + " with dynamic shapes" * self.graph.dynamic
        return f"{GRAPH}({', '.join(parts)}){extras}: {self.graph}"


def _result(call: Call, dialect: Dialect) -> TensorType:
    return steps_of(call, dialect)[-1].result


@functools.lru_cache(1024)
def graph_op(graph: Graph) -> GraphOp:
    inputs = [
        Input(name, f"*{name}", ALL_DTYPES, constant=name not in graph.differentiable)
        for name in graph.inputs
    ]
    return GraphOp(
        GRAPH,
        "Several ops, as one graph.",
        Signature(tuple(inputs), (Output(),), dtypes=ALL_DTYPES),
        estimate=estimate,
        infer=_result,
        origin=repr(graph),
        graph=graph,
    )
