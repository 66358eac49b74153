"""A backend as the harness knows it: what it declares, and by which dialect it is judged."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opconform.adapters.contract import Declaration
from opconform.adapters.scope import Scope
from opconform.case import Case
from opconform.judging.edges import edge_of
from opconform.judging.known import KnownFault
from opconform.reference import OPS, SWITCHES, Call
from opconform.reference.model.dialects import agrees
from opconform.reference.op import Op
from opconform.reports import results
from opconform.tolerance import Tolerance, parse_tolerance
from opconform.workers.targets import Target


@dataclass(frozen=True, eq=False)
class Criteria:
    """A scope, with the dialect and the tolerance that its calls are judged by."""

    scope: Scope
    dialect: Mapping[str, str]
    tolerance: Tolerance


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
    def routes(self) -> dict[str, list[Criteria]]:
        routes: dict[str, list[Criteria]] = {}
        for scope in self.declaration.scopes:
            dialect = {**self.dialect, **scope.dialect} if self.judged_as is None else self.judged_as
            routes.setdefault(scope.op, []).append(Criteria(scope, dialect, parse_tolerance(scope.tolerance)))
        return routes

    def route(self, case: Case, call: Call) -> Criteria | str:
        """How to judge the case on this backend, or why it is unsupported."""
        if case.op not in self.ops:
            return f"has no {case.op}"
        if self.ops[case.op] != case.declaration:
            return f"its {case.op} is another op than the case's; `formula:` names a user's own"
        reason = ""
        for route in self.routes[case.op]:
            if excluded := route.scope.excludes(call):
                # That another scope is for other dtypes says least.
                reason = reason if reason and excluded.endswith(f"take {call.x.dtype}") else excluded
                continue
            if not (self.edges and route.scope.edges) and (edge := edge_of(call)):
                reason = f"is not tried on edges, such as {edge}"
                continue
            if not case.dialect or agrees(route.dialect, case.dialect):
                return route
            if self.declaration.adopts_dialect:
                return Criteria(route.scope, {**route.dialect, **case.dialect}, route.tolerance)
            differing = [
                name for name, value in case.dialect.items() if not agrees(route.dialect, {name: value})
            ]
            return f"the case assumes the dialect {differing[0]}: {case.dialect[differing[0]]}"
        return reason

    def record(self) -> results.BackendInfo:
        declared = self.declaration
        return results.BackendInfo(
            self.name,
            self.spec,
            declared.library,
            declared.version,
            declared.device,
            {name: self.dialect.get(name, switch.default) for name, switch in SWITCHES.items()},
            {name: source for name, (_, source) in declared.dialect.items()},
        )


def by_op(backends: Sequence[Backend], names: Sequence[str] = ()) -> dict[Op, list[Backend]]:
    """The backends that declare each op, or each op with one of these names."""
    found: dict[Op, list[Backend]] = {}
    for name in dict.fromkeys(names or [*OPS, *[name for backend in backends for name in backend.ops]]):
        for backend in backends:
            if name in backend.ops:
                found.setdefault(backend.ops[name], []).append(backend)
    return found
