"""A backend as the harness knows it: what it declares, and by which dialect it is judged."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opconform.adapters.contract import Declaration
from opconform.adapters.scope import Scope
from opconform.case import Case
from opconform.judging.criteria import Criteria
from opconform.judging.edges import edge_of
from opconform.judging.judge import Judgement
from opconform.judging.known import KnownFault
from opconform.reference import OPS, SWITCHES, Call
from opconform.reference.graphs import GraphOp
from opconform.reference.model.dialects import agrees
from opconform.reference.op import Op
from opconform.reports import results
from opconform.running.graph_scopes import graph_criteria
from opconform.tolerance import parse_tolerance
from opconform.workers.targets import Target


@dataclass(frozen=True)
class Backend:
    name: str
    spec: str  # selects just this backend, where a file holds several
    target: Target
    adapter: str  # its name inside the worker
    declaration: Declaration
    judged_as: Mapping[str, str] | None = None  # a dialect in place of its own
    own_faults: Sequence[KnownFault] = ()  # from the user's files
    bundled_faults: Sequence[KnownFault] = ()
    edges: bool = True

    @functools.cached_property
    def known(self) -> list[KnownFault]:
        return [*self.own_faults, *self.bundled_faults]

    @functools.cached_property
    def minimal_cases(self) -> dict[str, KnownFault]:
        """Each entry by the id of its minimal case."""
        return {fault.case.id: fault for fault in reversed(self.known)}

    @functools.cached_property
    def overruns(self) -> list[KnownFault]:
        """A call that usually crashes may also return, and leave a damaged heap."""
        harmful = {"out-of-bounds", "crash"}
        return [fault for fault in self.known if any(harmful.intersection(way.kinds) for way in fault.fails)]

    @functools.cached_property
    def dialect(self) -> dict[str, str]:
        return {name: answer for name, (answer, _) in self.declaration.dialect.items()}

    @functools.cached_property
    def ops(self) -> dict[str, Op]:
        """By name, which tells them apart inside one backend."""
        return {scope.op: scope.declaration for scope in self.declaration.scopes}

    def scopes(self, op: Op) -> list[Scope]:
        return [scope for scope in self.declaration.scopes if scope.declaration == op]

    @functools.cached_property
    def _criteria(self) -> dict[str, list[Criteria]]:
        by_op: dict[str, list[Criteria]] = {}
        for scope in self.declaration.scopes:
            dialect = {**self.dialect, **scope.dialect} if self.judged_as is None else self.judged_as
            by_op.setdefault(scope.op, []).append(Criteria(scope, dialect, parse_tolerance(scope.tolerance)))
        return by_op

    def criteria_for(self, case: Case, call: Call) -> Criteria | Judgement:
        """How to judge the case on this backend, or else why it is unsupported."""
        if isinstance(case.declaration, GraphOp):
            return self._for_graph(case, call)
        if case.op not in self.ops:
            return Judgement("unsupported", "no-op", f"has no {case.op}")
        if self.ops[case.op] is not case.declaration and self.ops[case.op] != case.declaration:
            reason = f"its {case.op} is another op than the case's; `formula:` names a user's own"
            return Judgement("unsupported", "no-op", reason)
        left_out = None
        for criteria in self._criteria[case.op]:
            scope = criteria.scope
            if excluded := scope.excludes(call):
                # That another scope is for other dtypes says least.
                if not left_out or scope.dtypes is None or call.x.dtype in scope.dtypes:
                    left_out = Judgement("unsupported", "out-of-scope", excluded)
            elif not (self.edges and scope.edges) and (edge := edge_of(call)):
                left_out = Judgement("unsupported", "edge", f"is not tried on edges, such as {edge}")
            else:
                return self._for_case(criteria, case) if case.dialect or case.tolerance else criteria
        assert left_out
        return left_out

    def _for_graph(self, case: Case, call: Call) -> Criteria | Judgement:
        found = graph_criteria(
            call, self.dialect if self.judged_as is None else self.judged_as, self.criteria_for
        )
        if isinstance(found, Judgement):
            return found
        return self._for_case(found, case) if case.dialect or case.tolerance else found

    def _for_case(self, criteria: Criteria, case: Case) -> Criteria | Judgement:
        for name, answer in case.dialect.items():
            if not agrees(criteria.dialect, {name: answer}):
                if not self.declaration.adopts_dialect:
                    return Judgement(
                        "unsupported", "dialect", f"the case assumes the dialect {name}: {answer}"
                    )
                criteria = replace(criteria, dialect={**criteria.dialect, name: answer})
        return replace(criteria, tolerance=case.tolerance or criteria.tolerance)

    def record(self) -> results.BackendInfo:
        declared = self.declaration
        return results.BackendInfo(
            self.name,
            self.spec * self.target.selectable,
            declared.library,
            declared.version,
            declared.device,
            {name: self.dialect.get(name, switch.default) for name, switch in SWITCHES.items()},
            {name: source for name, (_, source) in declared.dialect.items()},
            op_dialects=[
                results.OpDialect(one.op, dict(one.dialect), one.kernel)
                for one in declared.scopes
                if one.dialect
            ],
        )


def by_op(backends: Sequence[Backend], names: Sequence[str] = ()) -> dict[Op, list[Backend]]:
    """The backends that declare each op, or each op with one of these names."""
    found: dict[Op, list[Backend]] = {}
    for name in dict.fromkeys(names or [*OPS, *[name for backend in backends for name in backend.ops]]):
        for backend in backends:
            if name in backend.ops:
                found.setdefault(backend.ops[name], []).append(backend)
    return found
