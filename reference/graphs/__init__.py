"""Graphs of named ops: what one is, its steps, and its intervals. docs/graphs.md has the method."""

from opconform.reference.graphs.calls import GraphCall, StepCall, steps_of
from opconform.reference.graphs.declaration import GRAPH, GRAPHS, GraphOp, graph_op
from opconform.reference.graphs.graph import Graph, Step, can_be_a_step

__all__ = [
    "GRAPH",
    "GRAPHS",
    "Graph",
    "GraphCall",
    "GraphOp",
    "Step",
    "StepCall",
    "can_be_a_step",
    "graph_op",
    "steps_of",
]
