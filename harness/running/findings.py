"""From many failing calls of one op on one backend to a few distinct, shrunk findings."""

import re
import time
from dataclasses import dataclass, replace

import numpy as np

from opconform.case import Case
from opconform.generation.inputs import build_call
from opconform.generation.shrinking import Exhausted, shrink
from opconform.reference.graphs import GraphOp
from opconform.reference.model.dtypes import FLOATS, HALVES
from opconform.reports.results import FAILING, LOCATED, WRONG_VALUES, Result
from opconform.running.backends import Backend
from opconform.running.runner import BatchOptions, Runner

_MOST_SHRUNK = 8  # for one op on one backend
_MOST_SHRUNK_GRAPHS = 32  # which all count as one op
_MOST_CALLS = 1500  # to shrink one finding
_MOST_HANGS = 12
_HANG = 2.0  # seconds, after which a candidate for a hang counts as one


@dataclass(frozen=True)
class Failed:
    case: Case
    result: Result


def symptom(result: Result) -> tuple[str, ...]:
    """How a call fails, apart from the numbers."""
    failure = result.failure
    assert failure
    words = re.sub(r"[\d\W]+", " ", failure.message)[:40] if failure.kind == "unexpected-error" else ""
    place = failure.cause if failure.kind in LOCATED else ""
    return failure.kind, failure.output.partition(".")[0], place or words


def distinct_findings(
    runner: Runner, backend: Backend, failures: list[Failed], seconds: float
) -> list[Failed]:
    """Shrink the smallest. A failure that lacks something which that one needs is another fault: go on.

    After `seconds`, findings stay as large as they are.
    """
    deadline = time.monotonic() + seconds
    waiting = [(failed, _features(failed)) for failed in sorted(failures, key=smallness)]
    found: list[tuple[Failed, set[object]]] = []
    for _ in range(
        _MOST_SHRUNK_GRAPHS if isinstance(failures[0].case.declaration, GraphOp) else _MOST_SHRUNK
    ):
        if not waiting:
            break
        smallest = shrunk(runner, backend, waiting.pop(0)[0], deadline)
        needs = _features(smallest)
        if not any(earlier <= needs for _, earlier in found):
            found = [*[(other, own) for other, own in found if not needs <= own], (smallest, needs)]
        waiting = [(failed, features) for failed, features in waiting if not needs <= features]
    return [failed for failed, _ in found]


def smallness(failed: Failed) -> tuple[bool, int, str]:
    return bool(failed.result.edge), failed.result.size, failed.result.case


def _features(failed: Failed) -> set[object]:
    """What could be why a call fails. Those that survive shrinking are."""
    call, result = build_call(failed.case), failed.result
    kind, *detail = symptom(result)
    tensors = [*call.inputs.values(), *filter(None, [call.grad])]
    floats = [tensor.values.astype(np.float64) for tensor in tensors if tensor.dtype in FLOATS]
    x, op = call.x, call.declaration
    defaults = {arg.name: arg.default for arg in op.args if arg.kind not in ("axis", "axes", "numbers")}
    flags = {
        "layout": bool(result.layout),
        "half": x.dtype in HALVES,
        "float64": x.dtype == "float64",
        "integers": x.dtype not in FLOATS,
        "empty": any(not tensor.values.size for tensor in tensors),
        "0-d": not x.ndim,
        "nan": any(np.isnan(values).any() for values in floats),
        "infinity": any(np.isinf(values).any() for values in floats),
        "long": result.length > 64,
        "many rows": result.size > 64 * max(result.length, 1),
        "out": bool(call.out),
        "repeat": call.repeat,
        **{name: call.args[name] != default for name, default in defaults.items()},
    }
    if isinstance(op, GraphOp):
        flags |= {"dynamic": op.graph.dynamic, "constants": bool(op.graph.constants), "many rows": False}
        flags |= {f"step {step.op}": True for step in op.graph.steps}
    return {
        ("value" if kind in WRONG_VALUES else kind, *detail),
        *[name for name, held in flags.items() if held],
    }


def shrunk(runner: Runner, backend: Backend, failed: Failed, deadline: float) -> Failed:
    """The case as it was, if the smallest one does not fail when it is tried again."""
    wanted, calls, hangs = symptom(failed.result), 0, 0
    hanging = wanted[0] == "timeout"
    timeout = min(_HANG, runner.workers.timeout)
    trying = Runner(replace(runner.workers, timeout=timeout, started={})) if hanging else runner

    def fails(case: Case) -> bool:
        nonlocal calls, hangs
        if calls == _MOST_CALLS or hangs == (_MOST_HANGS if hanging else 1) or time.monotonic() > deadline:
            raise Exhausted
        [result] = trying.judge([case], [backend], BatchOptions(diagnosis=False))
        calls, hangs = calls + 1, hangs + (result.verdict == "timeout")
        as_ordinary = bool(failed.result.edge) or not result.edge
        return result.verdict in FAILING and symptom(result) == wanted and as_ordinary

    try:
        smallest = replace(shrink(failed.case, fails), origin="fuzz")
    finally:
        if hanging:
            trying.workers.close()
    # It may have failed only on what earlier calls left in the worker, which a saved case must leave itself.
    for case in (smallest, replace(smallest, repeat=True)):
        runner.workers.of(backend.target).stop()
        [result] = runner.judge([case], [backend])
        if result.verdict in FAILING:
            return Failed(case, result)
    return failed
