"""The bundled known faults: each is real without the harness, and the catalogue is current."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
from known_mutants import absorbed, covered

from opconform.casefile.discovery import BUNDLED
from opconform.judging.known import load_known
from opconform.running.runner import BatchOptions

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/known-faults.md").read_text(encoding="utf-8")
FAULTS = load_known([BUNDLED / "known"])

# Their minimal cases read memory that the harness cannot fill beforehand.
UNINITIALISED = {
    "paddle-extreme-gradient-of-high-rank",
    "paddle-to-dense-gradient-dense-dimensions",
    "paddle-norm-of-scalar",
    "torch-compile-avg-pool-gradient-of-tail",
    "torch-compile-positions-in-bytes",
}

COMPILERS = ("jax", "torch-compile")
HARMLESS = ("value", "precision", "nonfinite", "dtype", "unexpected-error")

# What the first call would otherwise import anew in each script's process.
LAZY_IMPORTS = {"torch-compile": "torch._inductor.compile_fx"}


def shows(failure, ending, printed):
    """Whether a script that ended so has shown this failure, and is not merely broken itself."""
    if failure.kind == "unexpected-error":  # some libraries print their reason, and raise only a code
        return ending != "finished" and failure.message[:30] in ending + printed
    usual = {"crash": "died", "missing-error": "SystemExit"}
    return ending.startswith(usual.get(failure.kind, "AssertionError"))


@pytest.fixture(params=sorted({fault.backends[0] for fault in FAULTS}))
def session(request, library):
    return library(request.param).session


def test_no_entry_absorbs_a_wrong_answer(session, bundled_cases):
    (backend,) = session.backends
    # These compile each call, and the last two share their entries with `paddle`.
    more = {"jax": 1, "torch-compile": 0, "paddle-static": 0, "paddle-phi": 0}.get(backend.name, 6)
    small = [one for one in bundled_cases if all(math.prod(x.shape) <= 1000 for x in one.inputs.values())]
    cases = [*small, *[fault.case for fault in backend.known if more or fault.backends[0] == backend.name]]
    count, lines = absorbed(covered(session, cases, more), backend.known)
    assert count or backend.name.startswith("array-api")  # whose one entry is about an invalid call
    listed = MANUAL.partition("### What the bundled entries still accept")[2]
    assert [line for line in lines if f"`{line.partition(':')[0]}`" not in listed] == []


def test_each_fault_shows_in_its_script(session, tmp_path):
    (installed,) = session.backends
    backend = installed.name
    faults = [fault for fault in installed.known if fault.backends[0] == backend]
    judged = session.runner.judge(
        [one.case for one in faults], [installed], BatchOptions(script_limit=math.inf)
    )
    results = {fault.id: result for fault, result in zip(faults, judged, strict=True)}
    if not faults:
        pytest.skip("no entry applies to the installed version")

    # What a library finds in memory that it never wrote may be right, or differ in the script's process.
    by_chance = [f for f in faults if f.id in UNINITIALISED]
    assert {results[f.id].verdict for f in by_chance} <= {"known", "fixed", "pass"}
    sure = [f for f in faults if f not in by_chance and (not f.depends_on or results[f.id].failure)]
    shown = {f.id: results[f.id] for f in sure}
    assert {name: (result.verdict, result.known) for name, result in shown.items()} == {
        name: ("known", name) for name in shown
    }
    assert [name for name, result in shown.items() if not result.script] == []
    for name, result in shown.items():
        (tmp_path / f"{name}.py").write_text(result.script)
    runner = [sys.executable, "-P", ROOT / "tests/support/run_scripts.py", LAZY_IMPORTS.get(backend, "numpy")]
    # Scripts share a compiler that has warmed up, unless they may end their process or damage memory.
    harmless = [name for name in shown if backend in COMPILERS and shown[name].failure.kind in HARMLESS]
    groups = [[name] for name in shown if name not in harmless] + [harmless] * bool(harmless)
    listed = [",".join(f"{name}.py" for name in group) for group in groups]
    ran = subprocess.run([*runner, *listed], capture_output=True, text=True, cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    endings = {name: (tmp_path / f"{name}.ending").read_text() for name in shown}
    assert {
        name: end for name, end in endings.items() if not shows(shown[name].failure, end, ran.stderr)
    } == {}


def test_the_catalogue_is_current(project):
    printed = project.opconform("faults").out
    assert printed == (ROOT / "docs/faults.md").read_text(), "run: opconform faults > docs/faults.md"
    assert [fault.id for fault in FAULTS if f"`{fault.id}`" not in printed] == []


def test_the_catalogue_of_one_backend(project):
    printed = project.opconform("faults", "-b", "numpy").out
    assert "`numpy-half-scans`" in printed and "torch-half" not in printed
    assert project.opconform("faults", "-b", "nunpy").code == 2


def test_a_written_script_fails_only_while_the_fault_is_there(project):
    assert project.opconform("faults", "-b", "numpy", "--scripts", "scripts").code == 0
    script = (project.path / "scripts/numpy-half-scans.py").read_text()
    mended = script.replace("dtype=None, out=None)", "dtype=np.float32).astype(np.float16)")
    as_it_is, once_mended = (
        subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
        for source in (script, mended)
    )
    assert as_it_is.returncode == 1 and "is 2048.0; the exact answer is" in as_it_is.stderr
    assert once_mended.returncode == 0 and "did not show" in once_mended.stdout


def test_an_entry_can_bound_the_absolute_error_or_depend_on_the_machine(project):
    project.write(
        "mine.py",
        """
        import opconform

        @opconform.implements("sum", dtypes=["float32"], ndim=[1])
        def total(x):
            return x.sum() + x.dtype.type(1e-6 if len(x) == 2 else 1e-3)
        """,
    )
    project.write(
        "mine.faults.yaml",
        """
        faults:
          - {id: a, title: t, why: w, backend: mine, when: {op: sum},
             fails: {kind: value, error: {max: 1e-5}}, case: {op: sum, inputs: {x: {values: [1, -1]}}}}
          - {id: b, title: t, why: w, backend: mine, when: {op: sum}, depends_on: another CPU,
             fails: crash, case: {op: sum, inputs: {x: {values: [1000, 1000]}}}}
        """,
    )
    project.write("a.cases.yaml", "cases: [{name: far, op: sum, inputs: {x: {values: [1, -1, 0]}}}]")
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py", "--known", "mine.faults.yaml")
    assert ran.verdicts == {
        ("known/a", "mine"): "known",
        ("known/b", "mine"): "pass",
        ("sum/far", "mine"): "fail",
    }
