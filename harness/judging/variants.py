"""A call that a backend can run in several ways, as under each configuration of an autotuner."""

from collections.abc import Sequence

from opconform.judging.judge import decide
from opconform.judging.known import KnownFault
from opconform.judging.prepared import PreparedCase
from opconform.reference import Expectation
from opconform.reports.results import FAILING
from opconform.running.backends import Criteria
from opconform.workers.wire import Reply


def worst_variant(
    trial: PreparedCase, expectation: Expectation, reply: Reply, route: Criteria, known: Sequence[KnownFault]
) -> tuple[Reply, bool]:
    """The reply that stands for the call, and whether it fails where another variant does not."""
    if not reply.others:
        return reply, False

    def badness(one: Reply) -> tuple[bool, bool, bool, bool]:
        if one.kind == "not-run":
            return False, False, True, False
        decide(trial, result := trial.blank(""), expectation, one, route, known, False)
        return result.verdict in FAILING, bool(result.failure), False, result.weak

    replies = [reply, *reply.others]
    ranks = list(map(badness, replies))
    return replies[ranks.index(max(ranks))], min(ranks)[:2] != max(ranks)[:2]
