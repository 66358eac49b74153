"""The judge: a pure function from what the reference accepts and what a worker replied, to a verdict."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from msgspec import structs

from opconform.judging.criteria import Criteria
from opconform.judging.evidence import admits_only_weakly, digest
from opconform.judging.failures import Defect, defects
from opconform.judging.known import KnownFault
from opconform.judging.known.explaining import explain
from opconform.judging.terms import terms
from opconform.reference import Expectation
from opconform.reference.bounds.allowances import Allowance
from opconform.reference.closeness import bind_written
from opconform.reference.comparison import block_at
from opconform.reference.model.call import InvalidCall, UndefinedCall
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.records import record
from opconform.reference.weakness import needed_allowance
from opconform.reports.causes import words
from opconform.reports.results import FAILING, NOT_RUN, WEAK, Failure, ReasonCode, Verdict
from opconform.tolerance import apply_tolerance
from opconform.workers.wire import Reply


@record
class Judgement:
    verdict: Verdict
    code: ReasonCode = ""
    reason: str = ""  # the same in words
    expectation: Expectation | None = None  # as far as the reply made it necessary to refine it
    reply: Reply | None = None  # of several variants, the worst
    failure: Failure | None = None
    known: Sequence[str] = ()  # the ids of the entries that explain the failure


@np.errstate(all="ignore")
def judge(
    expectation: Expectation,
    reply: Reply,
    criteria: Criteria,
    known: Sequence[KnownFault] = (),
    diagnosis: bool = True,
) -> Judgement:
    """A reply that fails is `known` only if entries explain every one of its failures, in every element.

    Of a reply with several variants, as under each configuration of an autotuner, the worst counts.
    """
    if not reply.others:
        return _judge_variant(expectation, reply, criteria, known, diagnosis)
    variants = [reply, *reply.others]
    each = [_judge_variant(expectation, one, criteria, known, False) for one in variants]
    ranks = [
        (one.verdict in FAILING, bool(one.failure), one.code in NOT_RUN, one.code in WEAK) for one in each
    ]
    worst, variant = each[at := ranks.index(max(ranks))], variants[at]
    if worst.failure and diagnosis:
        worst = _judge_variant(expectation, variant, criteria, known, diagnosis)
    if worst.failure and variant.variant and min(ranks)[:2] != max(ranks)[:2]:
        return replace(worst, failure=structs.replace(worst.failure, configuration=variant.variant.name))
    return worst


def unasked(expectation: Expectation, criteria: Criteria) -> Judgement | None:
    """The judgement of a call on which no reply would count."""
    if expectation.undefined:
        return Judgement("unsupported", "undefined", expectation.undefined, expectation)
    if expectation.error and not criteria.scope.errors:
        return Judgement("unsupported", "invalid", "is not tried on invalid calls", expectation)
    return None


def _judge_variant(
    expectation: Expectation, reply: Reply, criteria: Criteria, known: Sequence[KnownFault], diagnosis: bool
) -> Judgement:
    if reply.kind in ("unsupported", "not-run"):
        code: ReasonCode = "not-run" if reply.kind == "not-run" else "declined"
        return Judgement("unsupported", code, reply.message, expectation)
    if expectation.refine and reply.outputs:
        expectation = replace(expectation.refine(reply.outputs), call=expectation.call)
    found = defects(expectation, reply, criteria)
    # If a part that was skimmed has no answer, the final expectation says so.
    with suppress(*[InvalidCall, UndefinedCall] * expectation.provisional):
        if (first := next(found, None)) is None:
            return Judgement("pass", *_worth(expectation, reply, criteria), expectation, reply)
    if expectation.provisional:
        final = bind_written(criteria.expect(expectation.call), expectation.written)
        final = replace(final, call=replace(expectation.call, dialect=final.call.dialect))
        return unasked(final, criteria) or _judge_variant(final, reply, criteria, known, diagnosis)
    assert first
    shown, entries = _account(itertools.chain([first], found), known)
    cause = shown.diagnosis if diagnosis else shown.failure.diagnosis
    failure = structs.replace(
        shown.failure,
        cause=words(cause) if cause else "",
        diagnosis=cause,
        input=terms(expectation.call, shown.failure),
        answer=digest(reply.outputs) if reply.outputs and not entries and not expectation.error else "",
    )
    verdict: Verdict = (
        "known" if entries else failure.kind if failure.kind in ("crash", "timeout") else "fail"
    )
    return Judgement(
        verdict, "", "", expectation, reply, failure, [one.id for one in known if one.id in entries]
    )


def _account(found: Iterable[Defect], known: Sequence[KnownFault]) -> tuple[Defect, set[str]]:
    """The first failure that is not explained; or else the very first, with the entries that explain all."""
    explained: list[Defect] = []
    entries: set[str] = set()
    for one in found:
        explanation = explain(one, known)
        if not explanation.whole:
            return one if explanation.left is None else one.narrowed(explanation.left), set()
        explained.append(one)
        entries |= explanation.entries
    return explained[0], entries


def _worth(expectation: Expectation, reply: Reply, criteria: Criteria) -> tuple[ReasonCode, str]:
    """What there is to say of a pass, such as why it proves little."""
    if expectation.error:
        return "refused", reply.message[:300]
    if expectation.weak:
        return "too-wide", expectation.weak
    for name, expected in expectation.outputs.items():
        if (got := reply.outputs.get(name)) is None:
            continue
        if criteria.tolerance.policy != "derived" and expected.dtype in FLOATS and not expected.accepts:
            chosen = block_at(apply_tolerance(expected, criteria.tolerance))[1]
            if chosen.also is not None and chosen.also.any():
                return "allowance", f"{name} {Allowance.NO_VALUE.value}"
            if admits_only_weakly(chosen):
                return "lax-tolerance", f"{name} would pass with all zeros too"
        elif not expectation.call.declaration.estimate and (
            allowance := needed_allowance(expectation, name, got, criteria.dialect, criteria.scope.returns)
        ):
            return "allowance", f"{name} {allowance.value}"
    return "", ""
