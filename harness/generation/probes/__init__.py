"""Probes: generated cases on which the acceptance interval is narrow and a faulty kernel leaves it."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from opconform.adapters.scope import Scope
from opconform.case import Case
from opconform.generation.probes import lists, matmul, rows, scatter, sparse
from opconform.generation.probes.finish import finish
from opconform.generation.probes.fitting import Fitter, Supports
from opconform.generation.probes.plan import Plan, Probe, Series, is_narrow
from opconform.reference.op import Op

DEPTHS = ("quick", "standard", "deep")

_QUICK_STRIDE, _QUICK_ELEMENTS = 6, 300_000
_REDEALS = 6

_Draft = tuple[Plan, Probe]
# One pass of one series. Each whole number deals its dtypes, axes, layouts and arguments anew.
_Deal = Callable[[int], list[_Draft]]


def probe_cases(
    scopes: Mapping[str, Sequence[Scope]],
    op: str,
    depth: str,
    seed: int,
    ask: Callable[[str, Scope], list[Case] | None] | None = None,
) -> Iterator[Case]:
    """The probes of `op` for each backend's scopes. A probe that suits several backends comes once.

    Each depth holds the one before it, and what a backend gets does not depend on the others.
    `ask` may give a backend's probes for a scope, made by `scope_probes` where its `supports` lives.
    """
    if depth not in DEPTHS:
        raise ValueError(f"depth must be one of {', '.join(DEPTHS)}, not {depth!r}")
    cases: dict[str, Case] = {}
    takers: dict[str, set[str]] = {}
    shared: list[tuple[Scope, list[Case]]] = []
    for backend, declared in scopes.items():
        for scope in (scope for scope in declared if scope.op == op):
            own = ask(backend, scope) if ask else None
            if own is None and (own := next((made for one, made in shared if one == scope), None)) is None:
                shared.append((scope, own := scope_probes(scope, depth, seed)))
            for case in own:
                cases.setdefault(case.id, case)
                takers.setdefault(case.id, set()).add(backend)
    for case in cases.values():
        yield replace(case, backends=frozenset(takers[case.id]))


def scope_probes(scope: Scope, depth: str, seed: int, supports: Supports | None = None) -> list[Case]:
    """The probes of one scope. Those that `supports` leaves out are replaced by the like that it takes."""
    fitter = Fitter(supports) if supports else None
    cases: list[Case] = []
    for number, thorough in enumerate(_passes(scope, depth)):
        deals = [
            functools.cache(functools.partial(_drafts, scope, series, thorough, number, seed))
            for series in _series(scope.declaration)
        ]
        for drafts in _supported(deals, fitter) if fitter else [deal(0) for deal in deals]:
            if depth == "quick" and drafts and drafts[0][0].series != "plain":
                drafts = [draft for draft in drafts if draft[1].elements <= _QUICK_ELEMENTS][::_QUICK_STRIDE]
            cases += filter(None, itertools.starmap(finish, drafts))
    return cases


def _series(op: Op) -> Sequence[Series]:
    if op.inputs[0].many:
        return lists.SERIES
    by_structure = {"matmul": matmul.SERIES, "scatter": scatter.SERIES, "sparse": sparse.SERIES}
    return by_structure.get(op.traits.structure, rows.SERIES)


def _passes(scope: Scope, depth: str) -> list[bool]:
    """For each pass over the series, whether it is thorough."""
    narrow = is_narrow(scope)
    return [narrow] if depth != "deep" else [True] * 8 if narrow else [False, True]


def _drafts(scope: Scope, series: Series, thorough: bool, number: int, seed: int, deal: int) -> list[_Draft]:
    name = series.__name__.strip("_").replace("_", "-")
    plan = Plan(scope.declaration, scope, name, thorough, number, seed, deal)
    return [(plan, probe) for probe in series(plan)]


def _supported(deals: Sequence[_Deal], fitter: Fitter) -> list[list[_Draft]]:
    """Each series, with a stand-in for each probe that is left out. One that has no stand-in stays."""
    series = [list(deal(0)) for deal in deals]
    left_out = []
    for deal, drafts in zip(deals, series, strict=True):
        for slot, draft in enumerate(drafts):
            if finish(*draft) is None:
                continue
            if fitter.takes(*draft):
                fitter.learn(*draft)
            else:
                left_out.append((deal, drafts, slot))
    stand_ins = [(drafts, slot, _stand_in(deal, slot, fitter)) for deal, drafts, slot in left_out]
    found = [(drafts, slot, draft) for drafts, slot, draft in stand_ins if draft]
    # A kernel that takes only long rows must not cost many times what another does, but gets each length.
    budget = sum(probe.elements for drafts in series for _, probe in drafts)
    limit = _affordable([draft[1].elements for *_, draft in found], budget)
    chance, seen = random.Random(0), set()
    for drafts, slot, (plan, probe) in found:
        lengths = tuple([max(spec.shape, default=0) for spec in probe.inputs.values()])
        if probe.elements * chance.random() <= limit or lengths not in seen:
            drafts[slot] = plan, probe
            seen.add(lengths)
    return series


def _stand_in(deal: _Deal, slot: int, fitter: Fitter) -> _Draft | None:
    """The probe at other sizes, or else what other deals put in its place."""
    for number in range(1 + _REDEALS):
        for plan, probe in deal(number)[slot : slot + 1]:
            fitted = probe if number and fitter.takes(plan, probe) else fitter.fitted(plan, probe)
            if fitted and fitter.takes(plan, fitted) and finish(plan, fitted):
                return plan, fitted
    return None


def _affordable(costs: Sequence[int], budget: int) -> float:
    """The cap at which the costs meet the budget. A probe that costs twice as much has an even chance."""
    limit = float(max(costs, default=0))
    while sum(min(cost, limit) for cost in costs) > budget:
        limit *= 0.9
    return limit
