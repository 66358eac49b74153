"""Probes: generated cases on which the acceptance interval is narrow and a faulty kernel leaves it."""

import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from opconform.adapters.scope import Scope
from opconform.case import Case
from opconform.generation import DEPTHS
from opconform.generation.building import build
from opconform.generation.drafts import Draft
from opconform.generation.ids import probe_id
from opconform.generation.limits import within_limits
from opconform.generation.probes import sizes
from opconform.generation.probes.families import family_of
from opconform.generation.probes.fitting import Fitter, Supports
from opconform.generation.probes.prober import Prober, Series
from opconform.generation.probes.sampler import is_kernel
from opconform.generation.probes.thinning import thinned
from opconform.reference import MalformedCall, UndefinedCall
from opconform.reference.op import Op
from opconform.reference.spreading import spread_problem

_QUICK_STRIDE, _QUICK_ELEMENTS = 6, 300_000
_RESAMPLES = 6
_LARGEST_RESULT = 1 << 22  # elements; a dense result of a huge sparse tensor is past it

# One pass of one series. Each whole number samples its dtypes, axes, layouts and arguments anew.
_Samples = Callable[[int], list[Draft]]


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
    found: dict[tuple[Op, str], tuple[Case, set[str]]] = {}
    shared: list[tuple[Scope, list[Case]]] = []
    for backend, declared in scopes.items():
        for scope in (scope for scope in declared if scope.op == op):
            own = ask(backend, scope) if ask else None
            if own is None and (own := next((made for one, made in shared if one == scope), None)) is None:
                shared.append((scope, own := scope_probes(scope, depth, seed)))
            for case in own:
                found.setdefault((case.declaration, case.id), (case, set()))[1].add(backend)
    for case, takers in found.values():
        yield replace(case, backends=frozenset(takers))


def scope_probes(scope: Scope, depth: str, seed: int, supports: Supports | None = None) -> list[Case]:
    """The probes of one scope. Those that `supports` leaves out are replaced by the like that it takes."""
    probes = _by_id(scope, depth, seed, supports)
    # The probes of an elementwise op have few shapes already, and each of its dtypes is other code.
    if scope.compiled and depth != "deep" and not scope.declaration.elementwise:
        kept = thinned(probes if depth == "standard" else _by_id(scope, "standard", seed, supports))
        probes = {name: one for name, one in probes.items() if name in kept}
    return [case for _, case in probes.values()]


def probe_named(scope: Scope, name: str, supports: Supports | None = None) -> Case | None:
    """The default probe with this id, if the scope has one. It is quicker than making them all."""
    _, case = _by_id(scope, "standard", 0, supports, name.partition("/")[2]).get(name, ("", None))
    return case


def _by_id(
    scope: Scope, depth: str, seed: int, supports: Supports | None, wanted: str = ""
) -> dict[str, tuple[str, Case]]:
    """Each probe, with the name of its series. `wanted` is an id without its op, whose series is enough."""
    fitter = Fitter(supports) if supports or scope.declaration.estimate else None
    cases: dict[str, tuple[str, Case]] = {}
    family = family_of(scope.declaration)
    # What a fitter learns from one series moves the probes of the others.
    chosen = [one for one in family.series if fitter or not wanted or wanted.startswith(_name(one))]
    for number, thorough in enumerate(_passes(scope, depth)[: 1 + family.deep_passes]):
        samples = [
            functools.cache(functools.partial(_drafts, scope, series, depth, thorough, number, seed))
            for series in chosen
        ]
        drafted = _supported(samples, fitter) if fitter else [sample(0) for sample in samples]
        for series, drafts in zip(chosen, drafted, strict=True):
            affordable = [one for one in drafts if number or not sizes.needs_deep(one)]
            for case in filter(None, map(_wanted, affordable)):
                name = probe_id(_name(series), case)
                cases[name] = _name(series), replace(case, id=name, origin="probe")
    return cases


def _passes(scope: Scope, depth: str) -> list[bool]:
    """For each pass over the series, whether it is thorough. Each call of a formula costs more."""
    kernel, formula = is_kernel(scope), bool(scope.declaration.estimate)
    first = kernel and not formula
    return [first] if depth != "deep" else [first, *[True] * (7 if first else 1 + formula)]


def _name(series: Series) -> str:
    return series.__name__.replace("_", "-")


def _drafts(
    scope: Scope, series: Series, depth: str, thorough: bool, number: int, seed: int, sample: int
) -> list[Draft]:
    # The first pass varies only its values with the seed, so that no seed weakens the default run.
    key = f"{_name(series)} {f'{seed} {number}' if number else ''}{'+' * sample}"
    family = family_of(scope.declaration)
    prober = Prober(scope, family.values, key, f"{seed} {number}", thorough=thorough, extra=number > 0)
    drafts = list(series(prober)) if prober.dtypes and (prober.possible or series is sizes.scalars) else []
    if depth == "quick" and series is not family.series[0]:
        drafts = [one for one in drafts if one.elements <= _QUICK_ELEMENTS and not one.spread][
            ::_QUICK_STRIDE
        ]
    return list(map(within_limits, drafts))


def _wanted(draft: Draft) -> Case | None:
    """The case, unless it is outside the scope or has no defined answer."""
    try:
        case, call = build(draft)
    except (MalformedCall, UndefinedCall):
        return None
    if draft.scope.excludes(call):
        return None
    if call.result is None:
        # A call that is invalid in the default dialect may be valid in the backend's, so most are kept.
        return case if draft.scope.errors or not (draft.mistake or (draft.out and draft.out.input)) else None
    if draft.mistake or (call.spread and spread_problem(call)):
        return None
    return case if math.prod(call.result.shape) <= _LARGEST_RESULT or draft.budget > 1 else None


def _supported(samples: Sequence[_Samples], fitter: Fitter) -> list[list[Draft]]:
    """Each series, with a stand-in for each probe that is left out. One that has no stand-in stays."""
    series = [list(sample(0)) for sample in samples]
    left_out = []
    for sample, drafts in zip(samples, series, strict=True):
        for slot, draft in enumerate(drafts):
            if fitter.takes(draft):
                fitter.learn(draft)
            elif _wanted(draft) or (draft.scope.declaration.estimate and all(draft.sizes.values())):
                left_out.append((sample, drafts, slot))
    stand_ins = [(drafts, slot, _stand_in(sample, slot, fitter)) for sample, drafts, slot in left_out]
    found = [(drafts, slot, draft) for drafts, slot, draft in stand_ins if draft]
    # A kernel that takes only long rows must not cost many times what another does, but gets each length,
    # and each fill of each series.
    budget = sum(draft.elements for drafts in series for draft in drafts)
    limit = _affordable([draft.elements for *_, draft in found], budget)
    chance, seen = random.Random(0), set[object]()
    for drafts, slot, draft in found:
        lengths = tuple([max(draft.shape(name), default=0) for name in draft.recipes])
        new = {lengths, (id(drafts), draft.recipes[draft.lead].fill)} - seen
        if draft.elements * chance.random() <= limit or new:
            drafts[slot] = draft
            seen |= new
    return series


def _stand_in(sample: _Samples, slot: int, fitter: Fitter) -> Draft | None:
    """The probe at other sizes, or else what other samples put in its place."""
    for number in range(1 + _RESAMPLES):
        for draft in sample(number)[slot : slot + 1]:
            fitted = draft if number and fitter.takes(draft) else fitter.fitted(draft)
            if fitted and fitter.takes(fitted) and _wanted(fitted):
                return fitted
    return None


def _affordable(costs: Sequence[int], budget: int) -> float:
    """The cap at which the costs meet the budget. A probe that costs twice as much has an even chance."""
    limit = float(max(costs, default=0))
    while sum(min(cost, limit) for cost in costs) > budget:
        limit *= 0.9
    return limit
