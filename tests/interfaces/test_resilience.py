"""Runs that meet crashes, hangs, signals and a full disk."""

import resource
import signal
import subprocess

import psutil
import pytest
from waiting import until

# The first value of a case's input tells the kernel what to do.
KERNEL = """
    import os, signal, time
    import numpy as np
    import opconform

    @opconform.implements("sum", dtypes=["float32"], ndim=1)
    def total(x):
        number = int(x[0])
        if number % 100 == 37:
            troubles = os.environ.get("TROUBLE", "").split("|")
            exec(troubles[number // 100 % len(troubles)])
        while number >= 1000 and os.path.exists("wait"):
            time.sleep(0.01)
        return x.sum()
"""
RUN = "run", "a.cases.yaml", "-b", "mine.py"


@pytest.fixture
def numbered(project):
    def write(count):
        project.write("mine.py", KERNEL)
        case = (
            f"{{name: a, op: sum, matrix: {{n: {list(range(count))}}}, inputs: {{x: {{values: [$n, 1]}}}}}}"
        )
        project.write("a.cases.yaml", f"cases: [{case}]")
        return project

    return write


def blamed(ran):
    return {int(one["case"][8:-1]): one["verdict"] for one in ran.results if one["verdict"] != "pass"}


def heed_ctrl_c():
    """A shell starts a background job, as CI may be, with this signal ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def started(project, *more, **options):
    """A run that has written some results and now waits in its kernel."""
    project.write("wait", "")
    process = subprocess.Popen(
        project.command(*RUN, *more),
        cwd=project.path,
        stdout=subprocess.DEVNULL,
        preexec_fn=heed_ctrl_c,
        **options,
    )
    results = project.path / "conformance-report/results.jsonl"
    until(lambda: results.exists() and results.read_bytes().count(b"\n") > 500)
    return process


def test_a_hundred_aborts_and_hangs_in_ten_thousand_cases_cost_just_those(numbered, monkeypatch):
    deaths = ["os.abort()", "os._exit(0)", "os.kill(os.getpid(), signal.SIGKILL)", "np.empty(2**50, 'u1')"]
    troubles = [*deaths * 6, "time.sleep(999)", *deaths * 6, "while True: print('x' * 9999)"]
    monkeypatch.setenv("TROUBLE", "|".join(troubles))
    ran = numbered(10_000).opconform(*RUN, "--timeout", 2)
    assert ran.code == 1 and len(ran.results) == len(ran.verdicts) == 10_000
    assert blamed(ran) == {n: "timeout" if n // 100 % 25 == 24 else "crash" for n in range(37, 10_000, 100)}


def test_a_call_that_is_tried_again_after_a_crash_cannot_damage_others(numbered):
    project = numbered(60)
    project.write(
        "mine.py",
        """
        import os
        import opconform

        seen = []

        @opconform.implements("sum", dtypes=["float32"], ndim=1)
        def total(x):  # as an overrun does, which malloc notices only on a heap that has been used
            seen.append(int(x[0]))
            if 37 in seen and len(seen) > 1:
                os.write(2, b"free(): invalid size")
                os.abort()
            return x.sum()
        """,
    )
    assert blamed(project.opconform(*RUN)) == {37: "crash"}


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_is_resumed(numbered, stop, jobs):
    project = numbered(1500)
    process = started(project, "-j", jobs)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    assert process.wait(120) == (130 if stop == signal.SIGINT else -stop)

    def gone(member):
        try:
            return member.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(gone, family)))
    (project.path / "wait").unlink()
    ran = project.opconform(*RUN, "--resume")
    assert ran.code == 0 and len(ran.results) == len(ran.verdicts) == 1500


def test_a_killed_judging_process_ends_the_run_with_advice(numbered):
    project = numbered(1500)
    process = started(project, "-j", 2, stderr=subprocess.PIPE, text=True)
    run = psutil.Process(process.pid)
    next(child for child in run.children() if child.cmdline() == run.cmdline()).kill()
    said = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and "--resume" in said and "Traceback" not in said
    (project.path / "wait").unlink()
    assert len(project.opconform(*RUN, "--resume").verdicts) == 1500


def test_two_runs_into_one_folder_do_not_mix(numbered):
    project = numbered(1500)
    process = started(project)
    second = project.opconform("run", "a.cases.yaml", "-b", "reference")
    (project.path / "wait").unlink()
    assert process.wait(120) == 0
    assert second.code == 2 and "another run" in second.err
    assert {name for _, name in second.verdicts} == {"mine"}


def test_a_full_disk_keeps_the_results_and_resuming_refuses_a_changed_run(numbered):
    project = numbered(1000)
    project.write("helper.py", "")
    kernel = project.write("mine.py", "    import helper" + KERNEL)
    ran = project.opconform(
        *RUN, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000,) * 2)
    )
    assert ran.code == 2 and "results so far are kept" in ran.err
    assert "Unfinished" in project.opconform("report", ran.folder, "--out", "partial").out
    for file in (kernel, project.path / "helper.py", project.path / "a.cases.yaml"):
        text = file.read_text()
        file.write_text(text + "\n# changed")
        assert "have changed" in project.opconform(*RUN, "--resume").err
        file.write_text(text)
    ran = project.opconform(*RUN, "--resume")
    assert ran.code == 0 and len(ran.results) == len(ran.verdicts) == 1000


def test_results_do_not_depend_on_jobs_or_shards(project):
    words = "run", "-b", "numpy", "--op", "mean", "--depth", "quick"

    def results(*more):
        return sorted(project.opconform(*words, *more).results, key=lambda one: one["case"])

    shards = results("--shard", "1/2", "-j", 2) + results("--shard", "2/2", "-j", 2)
    assert sorted(shards, key=lambda one: one["case"]) == results("-j", 1)


def test_a_report_is_not_written_into_the_folder_of_a_run(numbered):
    project = numbered(1500)
    other = project.opconform("run", "a.cases.yaml", "-b", "reference", "--out", "other")
    process = started(project)
    refused = [
        project.opconform("report", run, "--out", "conformance-report")
        for run in (other.folder, "conformance-report")
    ]
    (project.path / "wait").unlink()
    assert process.wait(120) == 0
    assert all(ran.code == 2 and "another run" in ran.err for ran in refused)
    assert {name for _, name in refused[0].verdicts} == {"mine"} and len(refused[0].results) == 1500


HANGS = """
    import time
    import opconform

    @opconform.implements("sum", dtypes=["float32"], ndim=1)
    def total(x):
        time.sleep(999)
"""


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_kernel_that_always_hangs_is_given_up(numbered, jobs):
    project = numbered(300)
    project.write("mine.py", HANGS)
    ran = project.opconform(*RUN, "--timeout", 0.3, "-j", jobs)
    hangs = list(ran.verdicts.values()).count("timeout")
    assert ran.code == 1 and hangs == ran.err.count("mine hung on") == 3 * jobs
    assert ran.out.endswith(f"; {300 - hangs} calls could not be run\n")


def test_a_hang_is_kept_before_the_rest_of_its_batch_is_done(numbered):
    project = numbered(3)
    project.write("mine.py", HANGS)
    process = subprocess.Popen(
        project.command(*RUN, "--timeout", 2),
        cwd=project.path,
        stderr=subprocess.PIPE,
        preexec_fn=heed_ctrl_c,
    )
    assert b"hung on sum/a[n=0]" in process.stderr.readline()
    assert b'"timeout"' in (project.path / "conformance-report/results.jsonl").read_bytes()
    process.kill()
    process.communicate()


def test_a_hang_at_import_ends_with_the_timeout(numbered):
    project = numbered(1)
    project.write("mine.py", "import time; time.sleep(999)")
    ran = project.opconform(*RUN, "--timeout", 1)
    assert ran.code == 2 and "did not load within 10 s" in ran.err


def test_a_search_stops_at_its_time_even_inside_a_batch(project):
    project.write("mine.py", HANGS.replace("time.sleep(999)", "return time.sleep(1) or x.sum()"))
    ran = project.opconform("fuzz", "-b", "mine.py", "--time", 3, "-j", 1)
    assert len([result for result in ran.results if "/fuzz-" in result["case"]]) <= 12


def test_a_build_does_not_count_against_the_timeout(numbered):
    project = numbered(1)
    project.write("cc", "#!/bin/sh\nsleep 3").chmod(0o755)
    builds = "return __import__('subprocess').check_call(['./cc', 'kernel.c']) or x.sum()"
    project.write("mine.py", HANGS.replace("time.sleep(999)", builds))
    assert set(project.opconform(*RUN, "--timeout", 2).verdicts.values()) == {"pass"}


def test_a_worker_that_dies_while_it_makes_probes_stops_the_run(project):
    dying = "opconform.implements('sum', supports=lambda call: os._exit(3))(lambda x: x)"
    project.write("mine.py", f"import os, opconform\n{dying}")
    ran = project.opconform("run", "-b", "mine.py", "--only", "probes", "--depth", "quick")
    assert ran.code == 2 and "could not be made: the worker exited with status 3" in ran.err
