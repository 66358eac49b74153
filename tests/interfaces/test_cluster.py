"""Runs on a Dask cluster that is started as users start one, on the loopback address only."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest
from waiting import until

distributed = pytest.importorskip("distributed")

# A worker's calls stand still while its file `.wait` exists. With `.free`, the first 600 cases pass by.
KERNEL = """
    import os, time
    import opconform
    from helper import total

    @opconform.implements("sum", dtypes=["float32"], ndim=1)
    def kernel(x):
        if log := os.environ.get("WORKER_LOG"):
            open(log + ".called", "w").close()
            while os.path.exists(log + ".wait") and not (os.path.exists(log + ".free") and x[0] < 600):
                open(log + ".held", "w").close()
                time.sleep(0.05)
        if x.size and x[0] == 500:
            os.abort()
        return total(x)
"""
HELPER = "def total(x):\n    return x.sum() + (x.size > 0 and x[0] % 250 == 7)"
CASES = f"""
    op: sum
    cases:
      - {{name: a, matrix: {{n: {list(range(1200))}}}, inputs: {{x: {{values: [$n, 1]}}}}}}
      - {{name: stored, inputs: {{x: {{file: x.npy}}}}}}
"""
RUN = "run", "a.cases.yaml", "-b", "mine.py", "--timeout", 1000
FUZZ = "fuzz", "-b", "mine.py", "--examples", 64, "--timeout", 1000
GPU = "--resources", "GPU=1"
NO_GRACE = {"OPCONFORM_WORKER_GRACE": "0"}
LONG_GRACE = {"OPCONFORM_WORKER_GRACE": "1000"}


class Cluster:
    def __init__(self, folder, project):
        self.folder, self.project, self.processes, self.workers = folder, project, [], {}

    def start(self):
        self.scheduler = self.dask("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        until(lambda: (file := self.folder / "scheduler.json").exists() and file.read_text().endswith("}"))
        self.address = json.loads((self.folder / "scheduler.json").read_text())["address"]

    def dask(self, *words, **environment):
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-m", "dask", *words, *local]
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(self.folder), **environment}
        self.processes.append(
            psutil.Popen(command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]

    def join(self, name, *more, flags=(), **environment):
        """Start a worker, and wait until the scheduler knows it."""
        for flag in flags:
            self.flag(name, flag).touch()
        environment |= {"WORKER_LOG": str(self.folder / name), "CUDA_VISIBLE_DEVICES": ""}
        words = "worker", self.address, "--name", name, "--nthreads", "1", "--no-nanny", *more
        self.workers[name] = self.dask(*words, **environment)
        with distributed.Client(self.address) as client:

            def running():
                workers = client.scheduler_info()["workers"].values()
                return [worker["name"] for worker in workers if worker["status"] == "running"]

            until(lambda: name in running())

    def flag(self, name, flag):
        return self.folder / f"{name}.{flag}"

    def opconform(self, *words, **environment):
        return self.project.opconform(*words, "--scheduler", self.address, env=os.environ | environment)

    def launch(self, *words, held_on, **environment):
        """Start opconform, and return once one of its calls stands still on that worker."""
        command = self.project.command(*words, "--scheduler", self.address)
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        self.processes.append(
            psutil.Popen(command, cwd=self.project.path, env=os.environ | environment, **pipes)
        )
        run = self.processes[-1]
        until(lambda: self.flag(held_on, "held").exists() or run.poll() is not None)
        assert run.poll() is None, run.stderr.read()
        return run

    def children(self, name):
        found = self.workers[name].children(recursive=True)
        assert len(found) >= 2  # a fork server and its worker, at least
        return found


@pytest.fixture
def cluster(tmp_path_factory, project):
    project.write("mine.py", KERNEL)
    project.write("helper.py", HELPER)
    project.write("a.cases.yaml", CASES)
    np.save(project.path / "x.npy", np.float32([257, 2, 3]))
    started = Cluster(tmp_path_factory.mktemp("cluster"), project)
    try:
        started.start()
        yield started
    finally:
        for process in started.processes:
            kill(process)


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
    process.wait()


def ended(process):
    """Its exit status, and what it said."""
    said = process.communicate(timeout=300)[1]
    assert "Traceback" not in said, said
    return process.returncode, said


def gone(processes):
    def lives(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    until(lambda: not any(map(lives, processes)))


def results(project, folder="conformance-report"):
    file = project.path / folder / "results.jsonl"
    lines = file.read_text().split("\n")[1:-1] if file.exists() else []
    return sorted(map(json.loads, lines), key=lambda result: (result["case"], result["backend"]))


def test_a_cluster_gives_local_results_though_a_worker_and_a_lane_are_killed(project, cluster):
    local = project.opconform(*RUN, "-b", "numpy", "--out", "local")
    assert sorted(set(local.verdicts.values())) == ["crash", "fail", "pass"]
    cluster.join("first", flags=["wait"])
    run = cluster.launch(*RUN, "-b", "numpy", held_on="first", **LONG_GRACE)
    (project.path / "helper.py").unlink()  # a worker that joins gets its copy from the run
    cluster.join("second", flags=["wait"])
    children = cluster.children("first")
    kill(cluster.workers["first"])
    gone(children)

    until(cluster.flag("second", "held").exists)
    [lane] = cluster.workers["second"].children()
    lane.kill()
    cluster.flag("second", "wait").unlink()
    assert ended(run) == (1, "")
    assert results(project) == results(project, "local")


def test_a_run_without_workers_stops_and_can_be_resumed(project, cluster):
    ran = cluster.opconform(*RUN, **NO_GRACE)
    assert ran.code == 2 and "has had no worker for 0 s" in ran.err

    cluster.join("only", flags=["wait", "free"])
    run = cluster.launch(*RUN, held_on="only", **NO_GRACE)
    until(lambda: results(project))
    kill(cluster.workers["only"])
    code, said = ended(run)
    assert code == 2 and "has had no worker for 0 s" in said and "--resume" in said
    assert 0 < len(results(project)) < 1201

    cluster.join("next")
    assert cluster.opconform(*RUN, "--resume").code == 1
    project.opconform(*RUN, "--out", "local")
    assert results(project) == results(project, "local")


def test_a_search_stops_without_workers_and_finds_what_a_local_one_does(project, cluster):
    cluster.join("only", flags=["wait"])
    search = cluster.launch(*FUZZ, held_on="only", **NO_GRACE)
    kill(cluster.workers["only"])
    code, said = ended(search)
    assert code == 2 and "has had no worker" in said

    cluster.join("next")
    assert cluster.opconform(*FUZZ).verdicts == project.opconform(*FUZZ, "--out", "local").verdicts


def test_no_child_outlives_a_killed_run_or_a_killed_scheduler(cluster):
    cluster.join("only", flags=["wait"])
    for words in (FUZZ, RUN):  # each needs the worker's one thread, which the last one had held
        run = cluster.launch(*words, held_on="only")
        children = cluster.children("only")
        kill(run)
        gone(children)
        until(lambda: not list(cluster.folder.glob("*/worker-*/opconform-*")))
        cluster.flag("only", "held").unlink()

    run = cluster.launch(*FUZZ, held_on="only", **LONG_GRACE)
    assert list(cluster.folder.glob("*/worker-*/opconform-*"))
    children = cluster.children("only")
    kill(cluster.scheduler)
    code, said = ended(run)
    assert code == 2 and said.startswith(f"error: lost the Dask scheduler at {cluster.address}")
    gone(children)


def test_a_silent_scheduler_stops_the_run(cluster):
    cluster.join("only", flags=["wait"])
    run = cluster.launch(*RUN, held_on="only", DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="10s")
    cluster.scheduler.send_signal(signal.SIGSTOP)
    code, said = ended(run)
    assert code == 2 and said.startswith("error: lost the Dask scheduler")


@pytest.mark.parametrize("listening", [False, True], ids=["refuses", "silent"])
def test_an_address_without_a_scheduler(project, listening):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listening:
            ours.listen()
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        environment = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.5s"}
        ran = project.opconform("run", "-b", "numpy", "--scheduler", address, env=environment)
    assert ran.code == 2 and ran.err.startswith(f"error: cannot reach a Dask scheduler at {address}")


# An adapter of a third party that takes any device, and logs its calls as the kernel does.
ANYWHERE = """
    import os, time
    from opconform.adapters.libraries.numpy_adapter import NumpyAdapter

    class Anywhere(NumpyAdapter):
        def __init__(self, device):
            open(os.environ["WORKER_LOG"] + ".started", "w").close()
            super().__init__("cpu")

        def run(self, call, memory):
            log = os.environ["WORKER_LOG"]
            while os.path.exists(log + ".wait"):
                open(log + ".held", "w").close()
                time.sleep(0.05)
            return super().run(call, memory)
"""


def test_gpu_work_follows_the_workers_that_have_a_gpu(project, cluster, monkeypatch):
    project.write("site/anywhere.py", ANYWHERE)
    project.write("site/anywhere-1.dist-info/METADATA", "Name: anywhere\nVersion: 1")
    project.write(
        "site/anywhere-1.dist-info/entry_points.txt", "[opconform.backends]\nanywhere = anywhere:Anywhere"
    )
    monkeypatch.setenv("PYTHONPATH", str(project.path / "site"), prepend=os.pathsep)
    options = "-b", "anywhere", "--op", "sum", "--device", "cuda", "--timeout", 1000

    cluster.join("plain")
    ran = cluster.opconform("run", *options)
    assert ran.code == 2 and "has a GPU" in ran.err

    cluster.join("gpu", *GPU)
    for old, new, words in [("gpu", "second", ("fuzz", "--examples", 8)), ("second", "third", RUN[:2])]:
        cluster.flag(old, "wait").touch()
        run = cluster.launch(*words, *options, held_on=old, **LONG_GRACE)
        kill(cluster.workers[old])
        cluster.join(new, *GPU)
        assert ended(run) in [(0, ""), (1, "")] and results(project)
        assert cluster.flag(new, "started").exists()
    assert {result["verdict"] for result in results(project)} == {"pass"} and len(results(project)) == 1201
    assert sorted(file.stem for file in cluster.folder.glob("*.started")) == ["gpu", "second", "third"]
