"""The one rule for success, which every command, `check`, pytest and every report ask.

A run succeeds if nothing failed, the work is whole, and all that it set out to judge was really judged.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from opconform.reports.coverage import Coverage, Tally, commonest
from opconform.reports.findings import Summary
from opconform.reports.results import BackendInfo, Header, KernelInfo
from opconform.reports.text import plural

_MANY = 20  # calls, which are then no longer a few that somebody chose
_FEWEST_PROBES = {"quick": 8}  # by depth, where it is not `_MANY`


@dataclass(frozen=True)
class Shortfall:
    """Why a run is no success even if nothing failed."""

    kind: Literal["unfinished", "partial", "conflict", "unjudged"]
    text: str
    subject: str = ""  # what was not judged; empty for everything


def succeeded(summary: Summary, header: Header, *, whole: bool = False, strict: bool = False) -> bool:
    """With `strict`, a known fault that is fixed counts as a failure."""
    failed = summary.failures or (strict and summary.totals["fixed"])
    return not failed and not shortfalls(summary, header, whole=whole)


def shortfalls(summary: Summary, header: Header, *, whole: bool = False) -> list[Shortfall]:
    """A shard answers only for its own cases, unless it is taken for the `whole` run."""
    found = list(_unfinished(summary, header))
    if whole or not header.shard:
        found += _missing_shards(header)
        # What is missing may lie in the part that is not here.
        found += [] if found and summary.judged else _unjudged(summary, header)
    return found


def unfinished_note(header: Header, held: int, where: str = " here") -> str:
    """What to say of a run with `held` results, if it did not come to its end. A merge has its own notes."""
    if held < header.planned:
        return f"Unfinished: {held:,} of {header.planned:,} planned results are{where}."
    return f"Unfinished: the search{where} was stopped before its end." * (
        header.unfinished and not header.notes
    )


def _unfinished(summary: Summary, header: Header) -> Iterator[Shortfall]:
    if note := unfinished_note(header, summary.totals.total()):
        yield Shortfall("unfinished", note)
    for note in header.notes:
        yield Shortfall("unfinished" if header.unfinished else "conflict", note)


def _missing_shards(header: Header) -> Iterator[Shortfall]:
    gaps = defaultdict(list)
    for backend in header.backends:
        plans = [] if backend.install else list(backend.plans.values()) or [backend.shards or [header.shard]]
        if partial := [_listed(shards) for shards in plans if not _complete(shards)]:
            apart = " (of runs that differ in their cases, kernels, seed or options)" * (len(plans) > 1)
            gaps["only " + "; ".join(sorted(partial)) + apart].append(backend.name)
    for gap, names in gaps.items():
        yield Shortfall("partial", f"Partial: {gap} for {', '.join(names)}.")


def _complete(shards: Sequence[str]) -> bool:
    parts = defaultdict(set)
    for shard in shards:
        index, _, count = shard.partition("/")
        parts[count].add(index)
    return any(not count.isdecimal() or len(indices) >= int(count) for count, indices in parts.items())


def _listed(shards: Sequence[str]) -> str:
    here = sorted(set(shards), key=lambda shard: (len(shard), shard))
    return f"{'shard' if len(here) == 1 else 'shards'} {', '.join(here)}"


def _unjudged(summary: Summary, header: Header) -> list[Shortfall]:
    coverage, gaps = summary.coverage, {}
    thin: list[Shortfall] = []
    for backend in header.backends:
        for kernel in backend.kernels:
            tallies = list(coverage.kernels[backend.name, kernel.name].values())
            shares_op = sum(other.op == kernel.op for other in backend.kernels) > 1
            whole = f" in {', '.join(kernel.dtypes)}" if shares_op and kernel.dtypes else ""
            for part, reason in _kernel_gaps(kernel, tallies, header.by_id):
                gaps[f"{kernel.op}{part or whole} on {backend.name} ({kernel.name})"] = reason
            wide = list(_mostly_too_wide(kernel, tallies, backend.name))
            thin += wide or _few_probes(kernel, tallies, backend.name, header.depth)
        gaps |= _unlisted_kernel_gaps(backend, coverage)
    if not gaps:
        gaps = _idle(header, coverage)
    found = [
        Shortfall("unjudged", f"Nothing was judged of {what}: {why}", what) for what, why in gaps.items()
    ]
    found += thin
    return found if summary.judged else [*found, Shortfall("unjudged", "Nothing was judged.")]


def _mostly_too_wide(kernel: KernelInfo, tallies: Sequence[Tally], backend: str) -> Iterator[Shortfall]:
    """The few calls that still tell make no success in a dtype in which a formula mostly loses its answer."""
    for dtype in sorted({tally.dtype for tally in tallies}):
        own = [tally for tally in tallies if tally.dtype == dtype]
        proven, too_wide = sum([one.proven for one in own]), sum([one.too_wide for one in own])
        if proven and too_wide > 2 * proven and (kernel.probed or too_wide >= _MANY):
            what = f"{kernel.op} in {dtype} on {backend} ({kernel.name})"
            text = (
                f"Too little was judged of {what}: {too_wide:,} of {proven + too_wide:,} calls are too wide. "
                "Keep the formula's steps in float32 with `.float()`, narrow the `values` of its inputs, "
                "or leave that dtype out."
            )
            yield Shortfall("unjudged", text, what)


def _few_probes(
    kernel: KernelInfo, tallies: Sequence[Tally], backend: str, depth: str
) -> Iterator[Shortfall]:
    """A probe that `make` or the formula refuses leaves no result, so this goes by those that are left."""
    least = _FEWEST_PROBES.get(depth, _MANY)
    dtypes = sorted({tally.dtype for tally in tallies})
    for dtype in ["", *dtypes] if kernel.probed else ():
        own = [tally for tally in tallies if dtype in ("", tally.dtype)]
        proven, left_out = sum([one.proven for one in own]), sum([one.left_out.total() for one in own])
        few = proven < least if not dtype else proven < least / 4 and left_out > 4 * proven
        if few and any(one.probes for one in own):
            what = f"{kernel.op}{f' in {dtype}' * bool(dtype)} on {backend} ({kernel.name})"
            why = commonest(one.left_out + one.reasons for one in own) or "the others could not be made"
            text = (
                f"Too little was judged of {what}: only {plural(proven, 'call')}, since {why}. "
                "State its sizes in `sizes`, so that `supports`, `make` and the formula refuse fewer."
            )
            yield Shortfall("unjudged", text, what)
            return


def _kernel_gaps(kernel: KernelInfo, tallies: Sequence[Tally], by_id: bool) -> Iterator[tuple[str, str]]:
    """Probes must reach all that a kernel declares. Chosen cases must be judged wherever they reach.

    A rerun `by_id` asks only whether its case still fails, so there a weak pass is an answer.
    """

    def gap(part: str, own: Sequence[Tally], owed: bool) -> list[tuple[str, str]]:
        proven = any(tally.proven or (tally.weak and by_id) for tally in own)
        if proven or not (owed or any(tally.not_run for tally in own)):
            return []
        reason = commonest(one.reasons for one in own) or commonest(one.left_out for one in own)
        return [(part, reason or "no valid call with a non-empty input reached it")]

    if everything := gap("", tallies, kernel.probed or bool(tallies)):
        yield from everything
        return
    if not by_id and tallies and not any(tally.launched for tally in tallies):
        yield "", "it never launched its Triton kernel; to judge its other path, declare simulate=False"
    gradients = [tally for tally in tallies if tally.gradient]
    yield from (no_gradient := gap("'s gradient", gradients, kernel.probed and kernel.gradient))
    for dtype in dict.fromkeys([*kernel.dtypes, *sorted(tally.dtype for tally in tallies)]):
        own = [tally for tally in tallies if tally.dtype == dtype]
        if missing := gap(f" in {dtype}", own, dtype in kernel.dtypes and (kernel.probed or bool(own))):
            yield from missing
        elif not no_gradient:
            yield from gap(f"'s gradient in {dtype}", [tally for tally in own if tally.gradient], False)


def _unlisted_kernel_gaps(backend: BackendInfo, coverage: Coverage) -> dict[str, str]:
    """Results of release 0.1.0 list no kernels, so there each op of a user's file stands for one."""
    if backend.digest or backend.kernels or not re.search(r"\.py($|[:@])", backend.spec):
        return {}
    return {
        f"{op} on {name}": commonest([reasons])
        for (name, op), reasons in sorted(coverage.unsupported.items())
        if name == backend.name and (name, op) not in coverage.judged and set(reasons) != {f"has no {op}"}
    }


def _idle(header: Header, coverage: Coverage) -> dict[str, str]:
    """The backends and ops that were asked for by name in vain."""
    asked, idle = {backend.name: backend.asked_as for backend in header.backends}, {}
    for spec in dict.fromkeys(filter(None, asked.values())):
        if not any(asked.get(name) == spec for name, _ in coverage.judged):
            reasons = [why for (name, _), why in coverage.unsupported.items() if asked.get(name) == spec]
            idle[f"the backend {spec}"] = reasons
    for wanted in header.ops:
        if not any(op == wanted for _, op in coverage.judged):
            idle[wanted] = [why for (_, op), why in coverage.unsupported.items() if op == wanted]
    return {what: commonest(reasons) or "it has none of the selected cases" for what, reasons in idle.items()}
