"""The generated graphs of a run, and the backends that get them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from opconform.case import Case
from opconform.reference.graphs import GRAPH
from opconform.running.backends import Backend

if TYPE_CHECKING:
    from opconform.running.suite import Selection


def graph_cases(selection: "Selection", backends: Sequence[Backend]) -> Iterator[Case]:
    """A file of kernels has no compiler, so it gets them only if `--op` asks."""
    asked = GRAPH in selection.ops and GRAPH not in selection.implied
    ids = [one for one in selection.ids if one.startswith(f"{GRAPH}/")]
    names = frozenset(one.name for one in backends if asked or ids or not one.target.kernels)
    if any("/fuzz-" in one for one in ids):
        from opconform.generation.fuzzing.rounds import graphs_by_id

        yield from graphs_by_id(ids, {one.name: one.declaration for one in backends})
    if names and not selection.paths and selection.only != "cases" and (ids or not selection.ids):
        from opconform.generation.probes.graphs import graph_probes

        yield from (replace(case, backends=names) for case in graph_probes(selection.depth, selection.seed))
