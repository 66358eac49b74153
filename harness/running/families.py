"""`--op` takes the name of a family too."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from opconform.adapters.names import nearest, unknown
from opconform.errors import UsageError
from opconform.reference import OPS, Catalogue
from opconform.reference.graphs import GRAPH, GRAPHS
from opconform.reference.op import Op
from opconform.running.backends import by_op
from opconform.running.session import Session
from opconform.running.suite import Selection

PREFIX = "family:"  # for a family that shares its name with an op
NOT = "not:"  # before an op or a family that is left out


def by_family(ops: Iterable[Op]) -> dict[str, list[Op]]:
    families = defaultdict(list)
    for op in sorted(ops, key=lambda op: (op.family, op.name)):
        families[op.family].append(op)
    return dict(families)


def named_ops(
    names: Sequence[str],
    catalogue: Callable[[], Catalogue],
    declared: Callable[[], Collection[Op]] | None = None,
) -> tuple[list[str], frozenset[str]]:
    """The names of the ops that `names` stand for, and those of them that only a family brought in.

    A family stands for those of its ops that are `declared`. Bundled ops alone wait for no backend.
    """
    if left_out := [name.removeprefix(NOT) for name in names if name.startswith(NOT)]:
        chosen, derived = named_ops([name for name in names if not name.startswith(NOT)], catalogue, declared)
        if not chosen:
            chosen = [*[op.name for op in (declared() if declared else catalogue().values())], GRAPH]
            derived = frozenset(chosen)
        unwanted = named_ops(left_out, catalogue)[0]
        if not (kept := [name for name in dict.fromkeys(chosen) if name not in unwanted]):
            raise UsageError(f"--op {NOT}{left_out[0]} leaves no op")
        return kept, derived.intersection(kept)
    names = [GRAPH if name.removeprefix(PREFIX) == GRAPHS else name for name in names]
    own = [name for name in names if name in OPS or name == GRAPH or name in catalogue()]
    implied: list[str] = []
    for name in [name for name in names if name not in own]:
        families = by_family([*OPS.values(), *catalogue().values()])
        if (family := name.removeprefix(PREFIX)) not in families:
            if family == name and nearest(name, [*catalogue(), *families]):
                raise UsageError(unknown("op", name, [*catalogue(), *families]))
            raise UsageError(f"{unknown('op or family', name, families)}. `opconform list ops` shows the ops")
        members = by_family(declared()).get(family) if declared else families[family]
        if not members:
            raise UsageError(f"none of these backends has an op of the family {family}")
        implied += [op.name for op in members]
    return list(dict.fromkeys(own + implied)), frozenset(implied) - set(own)


def select_ops(selection: Selection, session: Session) -> Selection:
    """With each family replaced by those of its ops that the session's backends have."""
    ops, implied = named_ops(selection.ops, session.catalogue, lambda: by_op(session.backends))
    return replace(selection, ops=ops, implied=implied)
