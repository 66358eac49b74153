"""What runs behind `--device cuda`, against a stand-in on the CPU. None of this says anything of a card."""

import getpass
import json
import os
import signal
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opconform
from opconform.adapters.scope import Scope
from opconform.adapters.user.devices import has_gpu_driver
from opconform.case import TensorSpec
from opconform.judging.criteria import Criteria
from opconform.judging.judge import judge
from opconform.judging.known import bundled_known
from opconform.judging.prepared import PreparedCase
from opconform.reports.results import Failure, Result
from opconform.running.gpu_check import Agreement, compared
from opconform.running.gpu_file import Anonymiser
from opconform.running.session import Session, Settings
from opconform.tolerance import parse_tolerance
from opconform.workers.wire import Reply

STAND_IN = {"PYTHONPATH": str(Path(__file__).parents[1] / "support/stand_in")}
CASES = "cases: [{name: a, op: sum, matrix: {n: [%s]}, inputs: {x: {shape: [$n], fill: 1}}}]"

# A library that says it is on a GPU, with a torch that costs nothing to import.
PLUGIN = """
    import os, sys, types
    from opconform.adapters.contract import Adapter, Answer, Declaration
    from opconform.adapters.scope import Scope

    def visible():
        models, chosen = ["H100", "T4", "H100"], os.environ.get("CUDA_VISIBLE_DEVICES")
        return [models[int(index)] for index in (chosen or "0,1,2").split(",")]

    sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(
        is_available=lambda: True, is_initialized=lambda: False, current_device=lambda: 0,
        device_count=lambda: len(visible()), get_device_name=lambda index: visible()[index],
    ))

    class Library(Adapter):
        def __init__(self, device):
            lost = os.path.exists("lose") and os.path.exists("started")
            open("started", "w").close()
            self.declaration = Declaration("card", "1", [Scope("sum")], "cpu" if lost else "cuda")

        def run(self, call, memory):
            open("gpu-" + os.environ.get("CUDA_VISIBLE_DEVICES", "0"), "w").close()
            return Answer({"values": memory["x"].stored.sum()})
"""


@pytest.fixture
def on_card(project):
    """Runs two batches on the library above."""
    project.write("card.py", PLUGIN)
    project.write("card-1.dist-info/METADATA", "Name: card\nVersion: 1\n")
    project.write("card-1.dist-info/entry_points.txt", "[opconform.backends]\ncard = card:Library\n")
    project.write("a.cases.yaml", CASES % ", ".join(map(str, range(1, 131))))
    plain = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return lambda *words: project.opconform(
        "run", "a.cases.yaml", "-b", "card", *words, env=plain | {"PYTHONPATH": str(project.path)}
    )


def gpus_used(project):
    return sorted(path.name for path in project.path.glob("gpu-*"))


def test_runners_take_the_gpus_of_one_model_in_turn_and_entries_go_by_that_model(project, on_card):
    entry = "{id: %s, device: %s, title: t, why: w, backend: card, when: {op: sum}, fails: crash, case: %s}"
    case = "{op: sum, inputs: {x: {values: [1]}}}"
    project.write("a.faults.yaml", f"faults: [{entry % ('a', 'H100', case)}, {entry % ('b', 'T4', case)}]")
    ran = on_card("-j", "2", "--known", "a.faults.yaml")
    assert (ran.code, ran.header["device"]) == (0, "cuda (H100)")
    assert gpus_used(project) == ["gpu-0", "gpu-2"]
    assert [fault["id"] for fault in ran.header["known"]] == ["a"]


def test_a_named_gpu_is_the_only_one(project, on_card):
    assert on_card("-j", "2", "--device", "cuda:1").header["device"] == "cuda (T4)"
    assert gpus_used(project) == ["gpu-1"]


def test_a_runner_whose_worker_lands_on_the_cpu_stops_the_run(project, on_card):
    project.write("lose", "")
    ran = on_card("-j", "2")
    assert ran.code == 2 and "it ran on cuda (H100), and now on cpu" in ran.err
    assert gpus_used(project) == []


def test_a_library_that_starts_the_driver_as_it_loads_is_imported_after_the_fork(project, on_card):
    starting = """
    from opconform.adapters.user import devices
    driver, importer = open("driver", "w"), os.getpid()
    devices.DRIVER_FILES.append(os.path.realpath("driver"))

    class Library(Library):
        def run(self, call, memory):
            assert importer == os.getpid(), "CUDA does not survive a fork"
            return super().run(call, memory)
    """
    project.write("card.py", PLUGIN + starting)
    assert on_card("-j", "1").code == 0


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_gpu_check_on_the_stand_in(project):
    words = "gpu-check", "--quick", "--op", "coalesce", "-j", "1"
    ran = project.opconform(*words, env=os.environ | STAND_IN | {"PRIVATE": "a secret"})
    members = contents(project.path / "gpu-check.zip")
    summary = json.loads(members["summary.json"])
    assert "stand-in" in summary["gpu"]["device"] and "stand-in" in ran.out
    parts = summary["parts"]
    # The stand-in's torch is the CPU's, whose faults are not excused on a GPU.
    assert [name for name, part in parts.items() if part["status"] != "passed"] == ["torch"]
    assert ran.code == 1 and parts["torch"]["verdicts"]["pass"] > parts["torch"]["verdicts"]["fail"]
    assert [float(row["x eager"]) >= 0 for row in parts["benchmark"]["workloads"].values()] == [True, True]
    agreement = parts["comparison"]["ops"]["coalesce"]
    assert agreement["calls"] == agreement["alike"] > 10
    for private in "a secret", str(project.path), str(Path(__file__).parents[2]):
        assert private not in "".join(members.values())
    project.write("torch.jsonl", members["torch.jsonl"])
    assert "cuda (stand-in H100" in project.opconform("report", "torch.jsonl", "--out", "page").out
    assert "is there already" in project.opconform(*words).err


def test_gpu_check_keeps_its_file_when_it_is_ended(project):
    command = project.command("gpu-check", "-j", "1")
    with subprocess.Popen(
        command, cwd=project.path, env=os.environ | STAND_IN, stdout=subprocess.PIPE
    ) as running:
        next(line for line in running.stdout if line == b"torch: begun\n")
        running.send_signal(signal.SIGTERM)
        assert running.wait() == 130
    parts = json.loads(contents(project.path / "gpu-check.zip")["summary.json"])["parts"]
    assert [part["status"] for part in parts.values()] == ["unfinished", *["not begun"] * 4]


@pytest.mark.skipif(has_gpu_driver(), reason="there is a card")
def test_gpu_check_without_a_card_says_so_and_writes_nothing(project):
    ran = project.opconform("gpu-check")
    assert ran.code == 2 and "needs a GPU" in ran.err and not list(project.path.iterdir())


def test_messages_lose_folders_and_names_and_ids_stay(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ada Byron")
    monkeypatch.setattr(getpass, "getuser", lambda: "max")
    message = "max: see /home/Ada Byron/.triton/a.so\n/srv/lab/k.py:3, /tmp/torchinductor_max/c.py, amax, 1/2"
    result = Result("max/a[n=1]/b", "max", "torch", "fail", failure=Failure("crash", message), script="x")
    clean = Anonymiser().result(result)
    assert clean.failure.message == "NAME: see .../a.so\n.../k.py:3, .../c.py, amax, 1/2"
    assert (Anonymiser().without_paths(clean.case), clean.op, clean.script) == (result.case, "max", "")


def test_the_comparison_lists_calls_that_fail_in_one_place():
    def results(*rows):
        return [
            Result(str(at), "sum", "triton", verdict, error=error) for at, (verdict, error) in enumerate(rows)
        ]

    card = results(("pass", 1), ("pass", 2), ("crash", None), ("fail", 9), ("fail", 50), ("pass", 70))
    cpu = results(("pass", 1), ("pass", 1), ("pass", 0), ("fail", 9), ("unsupported", None))
    ops, differing = compared(card, cpu)
    assert ops == {"sum": Agreement(calls=4, alike=2, card_ulps=9, cpu_ulps=9)}
    assert differing == [{"case": "2", "call": "", "card": "crash", "cpu": "pass"}]


def session_on_cuda(monkeypatch, defaults, **settings):
    monkeypatch.setattr("opconform.running.session.default_specs", lambda: defaults)
    return Session([], Settings("cuda", **settings))


def test_default_backends_without_a_gpu_are_left_out_unless_none_has_one(project, on_card, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.syspath_prepend(project.path)
    monkeypatch.setenv("PYTHONPATH", str(project.path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with session_on_cuda(monkeypatch, ["numpy", "card"], judged_as="numpy") as session:
        assert [(one.name, one.judged_as["empty_axis"]) for one in session.backends] == [("card", "none")]
        assert list(session.without_gpu) == ["numpy"]
    with (
        session_on_cuda(monkeypatch, ["reference", "numpy"]) as session,
        pytest.raises(opconform.UsageError, match="no installed backend runs on cuda"),
    ):
        assert session.backends


def test_the_entry_for_scans_on_cuda_explains_the_order_of_its_kernel_and_no_other_answer():
    def by_threads(row, threads=64):
        """Two terms for each thread of a block, in shared memory."""
        total, prefixes = np.float16(0), []
        for start in range(0, len(row), 2 * threads):
            shared = list(row[start : start + 2 * threads])
            shared[0] += total
            for step in (2**power for power in range(threads.bit_length())):
                for at in (at for at in range(len(shared)) if at & step):
                    shared[at] += shared[at // step * step - 1]
            total, prefixes = shared[-1], prefixes + shared
        return prefixes

    [entry] = [one for one in bundled_known(["torch"]) if one.id == "torch-cuda-half-scans"]
    case = replace(
        entry.case,
        inputs={"x": TensorSpec("float16", (2, 700), fill="normal")},
        args={**entry.case.args, "axis": 1},
    )
    prepared, criteria = PreparedCase(case), Criteria(Scope("cumsum"), {}, parse_tolerance("derived"))
    got = np.array([by_threads(row) for row in prepared.call.x.values])
    verdicts = [
        judge(prepared.owed(criteria), Reply("answer", "", {"values": one}), criteria, [entry]).verdict
        for one in (got, got + np.float16(1))
    ]
    assert verdicts == ["known", "fail"] and "not reproduced" in entry.record().why
