"""What a worker is asked to do besides running calls. It may have only NumPy, so this imports little."""

import textwrap
from dataclasses import replace
from typing import Any

from opconform.adapters.contract import Adapter, Variant
from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.graphs import GraphCall
from opconform.reference.spreading import widened
from opconform.workers.execution import account
from opconform.workers.headroom import Timeout
from opconform.workers.stepping import script_of_steps
from opconform.workers.wire import Reply


def script(adapter: Adapter, request: tuple[Call, Variant | None], timeout: Timeout) -> Reply:
    call, variant = request
    if isinstance(call, GraphCall) and not adapter.takes_graphs:
        return Reply("answer", script_of_steps(adapter, call))
    source = adapter.script(widened(call)) or ""
    if source and variant:
        setup, _, body = source.rpartition("\n\n\n")
        source = f"{setup}\n{variant.setup}\n\n\nwith {variant.context}:\n{textwrap.indent(body, '    ')}"
    return Reply("answer", source)


def probes(adapter: Any, request: tuple[Scope, str, int], timeout: Timeout) -> Reply:
    """Those of a user's kernel. Its example and its `supports` exist only here, and torch is loaded here."""
    from opconform.generation.inputs import case_of
    from opconform.generation.probes import scope_probes

    scope, depth, seed = request
    try:
        given = [
            replace(case_of(call, f"{scope.op}/example"), origin="probe") for call in adapter.examples(scope)
        ]
        return Reply("answer", cases=given + scope_probes(scope, depth, seed, adapter.predicate(scope)))
    except Exception as error:
        return Reply("adapter-error", account(error))
