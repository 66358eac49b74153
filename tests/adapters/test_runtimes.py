"""The adapters of ExecuTorch, oneDNN, ONNX Runtime and PaddlePaddle, on the real libraries."""

import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from opconform.reference import OPS
from opconform.reports.results import FAILING

# At least so many ops are declared, and so many gradients.
HAS = {
    "executorch": (106, 2),
    "onednn": (56, 29),
    "onnxruntime": (109, 0),
    "paddle": (144, 107),
    "paddle-static": (141, 106),
    "paddle-phi": (4, 4),
}

# The ops whose cases follow a library's own suite, and the only reasons for which it may miss a whole case.
OWN_SUITES = {
    "executorch": (("cumsum", "mean"), "has no gradient|assumes the dialect|fully dynamic shape"),
    "onednn": (("scaled_sum",), r"has no gradient|only the C\+\+ header compares"),
    "paddle": (("nansum", "coalesce", "is_coalesced"), "has no gradient|assumes the dialect"),
    "paddle-static": (("nansum",), "^$"),
    "paddle-phi": (("nansum",), "^$"),
}


def run(project, backend, *words, **environment):
    flags = ("-b", backend, "-j", "1", "--timeout", "600")
    ran = project.opconform("run", *words, *flags, env=os.environ | environment)
    if "is not installed" in ran.err:
        pytest.skip(ran.err)
    return ran


def until_judged(library, cases):
    """The results of these cases, up to the first that the library supports."""
    for case in cases:
        yield (result := library.judge([case])[0])
        if result.verdict != "unsupported":
            return


@pytest.mark.parametrize("backend", HAS)
def test_the_bundled_cases_are_judged(library, bundled_cases, backend):
    """One variant of each will do here, since `pytest cases` holds every library to them all."""
    own_ops, excuse = OWN_SUITES.get(backend, ((), ""))
    groups = defaultdict(list)
    for case in bundled_cases:
        groups[case.op, bool(case.grad), case.id.partition("[")[0] * (case.op in own_ops)].append(case)
    results = [result for cases in groups.values() for result in until_judged(library(backend), cases)]
    minimal = library(backend).judge(fault.case for fault in library(backend).backend.known)
    assert [result.case for result in results + minimal if result.verdict in FAILING] == []
    judged = [result for result in results if result.verdict != "unsupported"]
    scopes = [one for one in library(backend).backend.declaration.scopes if one.op in OPS]
    ops = {one.op for one in scopes}
    gradients = {one.op for one in scopes if one.grad and one.declaration.gradient}
    assert len(ops) >= HAS[backend][0] and len(gradients) >= HAS[backend][1]
    # Whether PaddlePaddle runs rms_norm depends on the processor.
    assert ops - {result.op for result in judged} <= {"rms_norm"}
    assert gradients - {result.op for result in judged if "gradient" in result.call} == set()

    names = {result.case.partition("[")[0] for result in judged}
    own = [r for r in results if r.op in own_ops and Path(r.origin).name.split(":")[-1].startswith(r.op)]
    missed = [r for r in own if r.case.partition("[")[0] not in names]
    assert {r.case: r.reason for r in missed if not re.search(excuse, r.reason)} == {}


# The most elements of the probes that are tried, to save time, and a fault of each op.
FAULTS = {
    "executorch": (
        5000,
        {
            "sum": "sum-of-scalar",
            "amax": "extreme-of-empty",
            "cumsum": "half-cumsum",
            "conv": "half-convolution",
            "max_pool": "max-pool-drops-nan",
        },
    ),
    "onednn": (100, {"amax": "extreme-of-infinities"}),
    "onnxruntime": (100, {"sum": "int64-through-float64", "amax": "extreme-drops-nan"}),
    "paddle": (
        100,
        {
            "coalesce": "coalesce-int32-overflow",
            "log_softmax": "log-softmax-floor",
            "prod": "prod-gradient-at-zero",
            "amax": "extreme-of-nothing",
        },
    ),
}


@pytest.mark.parametrize("backend", FAULTS)
def test_probes_find_faults_unaided(library, backend):
    """An entry makes no probes. Here it only names the fault that a probe has run into."""
    most, faults = FAULTS[backend]
    results = library(backend).judge(library(backend).probes(faults, most))
    assert [result.case for result in results if result.verdict in FAILING] == []
    found = {(result.op, result.known) for result in results if result.verdict == "known"}
    assert {(op, f"{backend}-{fault}") for op, fault in faults.items()} - found == set()


def test_an_abort_costs_one_case_and_executorch_speaks_for_itself(project, library):
    cases = project.write(
        "a.cases.yaml",
        """
        op: sum
        inputs: {x: {values: [1, 2]}}
        cases:
          - {name: before}
          - {name: aborts, inputs: {x: {values: 3}}, args: {axis: 0}}
          - {name: after}
          - {name: refused, args: {axis: 1}, expect: {error: axis}}
        """,
    )
    before, aborts, after, refused = library("executorch").judge_file(cases, known=False)
    assert [r.verdict for r in (before, aborts, after, refused)] == ["pass", "crash", "pass", "pass"]
    assert "assert failed" in aborts.failure.message
    assert "Check failed" in refused.reason


def test_onednn_declares_what_a_lesser_processor_has(project):
    ran = run(project, "onednn", "--only", "cases", "--op=softmax", "--op=matmul", ONEDNN_MAX_CPU_ISA="AVX2")
    verdicts = {(result["dtype"], result["verdict"]) for result in ran.results}
    assert ran.code == 0, ran.out
    assert ("float32", "pass") in verdicts
    assert {verdict for dtype, verdict in verdicts if dtype == "bfloat16"} == {"unsupported"}


def test_the_memory_around_a_onednn_gradient_is_checked(project, library):
    """The overrun here is far longer than the usual guard."""
    cases = project.write(
        "a.cases.yaml",
        """
        op: softmax
        args: {axis: 1}
        cases:
          - name: overruns
            inputs: {x: {shape: [4, 2, 9, 9], fill: 1}}
            grad: {shape: [4, 2, 9, 9], fill: 1, layout: nChw16c}
            out: {}
          - name: chosen
            inputs: {x: {shape: [1, 2, 1, 1], values: [1, 2]}}
            grad: {shape: [1, 2, 1, 1], values: [1, 0], layout: nChw16c}
          - name: padding
            inputs: {x: {shape: [1, 2, 1, 1], values: [1, 2], layout: nChw8c}}
            grad: {shape: [1, 2, 1, 1], values: [1, 0]}
            out: {}
        """,
    )
    overruns, chosen, padding = library("onednn").judge_file(cases, known=False)
    assert overruns.failure.message == "the call wrote to memory beside its grad.x"
    assert chosen.verdict == "pass"
    assert padding.failure.message == "the padding of the blocked grad.x is not zero"


def test_onednn_is_judged_where_a_cast_of_the_input_changes_nothing(project, library):
    cases = project.write(
        "a.cases.yaml",
        """
        op: sum
        args: {dtype: int8}
        cases:
          - {name: whole, inputs: {x: {values: [1, 2, 4]}}}
          - {name: fractions, inputs: {x: {values: [1.75, 2.75, 4]}}}
        """,
    )
    assert [result.verdict for result in library("onednn").judge_file(cases, known=False)] == [
        "pass",
        "unsupported",
    ]


def test_odd_strides_leave_nothing_in_onednns_cache(project, library):
    cases = project.write(
        "a.cases.yaml",
        """
        op: matmul
        inputs: {x: {shape: [1, 5], fill: 1}, y: {shape: [5, 9], fill: 1}}
        cases: [{name: odd, out: {shape: [1, 9], strides: [2, 1]}}, {name: plain, out: {}}]
        """,
    )
    odd, plain = library("onednn").judge_file(cases)
    assert odd.verdict in ("known", "pass") and plain.verdict == "pass"


@pytest.mark.parametrize(("name", "words"), [("missing.so", "OPCONFORM_DNNL"), ("text.so", "failed to load")])
def test_a_onednn_that_does_not_load_is_an_error(project, name, words):
    project.write("text.so", "not a library")
    ran = project.opconform("run", "-b", "onednn", "--op=sum", env=os.environ | {"OPCONFORM_DNNL": name})
    assert ran.code == 2 and words in ran.err


ONE_GRAPH = """
import numpy as np
from opconform.adapters.libraries.paddle_adapter import PaddleStaticAdapter
from opconform.reference import Call, Tensor, expect
from opconform.workers.execution import execute

adapter = PaddleStaticAdapter("cpu")
for shape in [(1, 2), (2, 3), (3, 0)]:
    x = Tensor(np.ones(shape, np.float32), "float32", shape)
    call = Call("nansum", {"x": x}, {"axis": 1, "dtype": None, "keepdims": False})
    reply = execute(adapter, expect(call, {}).call)
    print(reply.outputs["values"].tolist(), len(adapter.namespace["graphs"]))
"""


def test_one_static_graph_serves_every_shape():
    ran = subprocess.run([sys.executable, "-P", "-c", ONE_GRAPH], capture_output=True, text=True)
    if "No module named 'paddle'" in ran.stderr:
        pytest.skip("paddle is not installed")
    assert ran.stdout.splitlines() == ["[2.0] 1", "[3.0, 3.0] 1", "[0.0, 0.0, 0.0] 1"], ran.stderr
