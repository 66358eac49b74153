"""A report's folder may be the user's own, and names and messages may hold any bytes."""

import os
import resource

import pytest

KERNEL = """
    import opconform

    @opconform.implements("sum", dtypes=["float32"], ndim=1)
    def total(x):
        return x.sum() + 1
"""
CASES = "cases: [{name: a, op: sum, inputs: {x: {values: [1, 2]}}}]"
RUN = "run", "a.cases.yaml", "-b", "mine.py"


@pytest.fixture
def failing(project):
    project.write("mine.py", KERNEL)
    project.write("a.cases.yaml", CASES)
    return project


@pytest.mark.parametrize("name", ["results.jsonl", "index.html", "scripts/finding-1.py", "scripts"])
def test_a_run_does_not_replace_a_file_of_the_users(failing, name):
    own = failing.write(name, '{"format": 1, "loss": 0.5}\n')
    for words in RUN, ("fuzz", "-b", "mine.py", "--examples", 1):
        ran = failing.opconform(*words, "--out", ".")
        assert ran.code == 2 and name in ran.err and "loss" in own.read_text()


def test_other_files_of_the_users_outlive_runs_and_reports(failing):
    names = "junit.xml", "summary.md", ".lock", "scripts/notes.py"
    own = [failing.write(name, "mine") for name in names]
    assert failing.opconform(*RUN, "--out", ".").code == 1
    script = failing.path / "scripts/finding-1.py"
    own.append(failing.write("scripts/finding-2-my-notes.py", script.read_text() + "# mine"))
    for name in "junit.xml", "summary.md":
        ran = failing.opconform("report", ".")
        assert ran.code == 2 and name in ran.err and own.pop(0).read_text() == "mine"
        (failing.path / name).unlink()
    assert failing.opconform("report", ".").code == 0
    assert failing.opconform("run", "a.cases.yaml", "-b", "reference", "--out", ".").code == 0
    assert all("mine" in file.read_text() for file in own)
    assert not script.exists() and not (failing.path / "junit.xml").exists()


def test_a_script_that_the_user_has_edited_is_kept(failing):
    script = failing.opconform(*RUN).folder / "scripts/finding-1.py"
    edited = script.read_text() + "print('debugging')"
    script.write_text(edited)
    assert failing.opconform(*RUN).code == failing.opconform(*RUN).code == 1
    assert sorted(file.read_text() == edited for file in script.parent.glob("*.py")) == [False, True]


def test_a_saved_finding_that_the_user_has_edited_stays(failing):
    words = "fuzz", "-b", "mine.py", "--examples", 16, "-j", 1
    saved = sorted(failing.opconform(*words).folder.glob("mine-*"))
    for file in saved:
        file.write_text(file.read_text() + "# my note\n")
    folder = failing.opconform(*words).folder
    assert saved and all("my note" in file.read_text() for file in saved)
    assert len(list(folder.glob("mine-*"))) == 2 * len(saved)


def test_bytes_that_are_not_utf8_cost_no_result(project):
    kernels, cases = os.fsdecode(b"caf\xe9.py"), os.fsdecode(b"caf\xe9.cases.yaml")
    project.write(kernels, KERNEL.replace("return x.sum() + 1", r"raise ValueError('no \udce9')"))
    project.write(cases, CASES)
    for words in ("run", cases), ("fuzz", "--examples", 16):
        ran = project.opconform(*words, "-b", kernels, "--out", os.fsdecode(b"\xff"))
        assert ran.code == 1 and r"no \udce9" in ran.results[-1]["failure"]["message"]
        assert project.opconform("report", ran.folder).code == 0


def test_a_terminal_that_lacks_a_character_still_gets_the_summary(failing):
    failing.write("a.cases.yaml", CASES.replace("name: a", "name: 合計"))
    latin = {"env": os.environ | {"PYTHONIOENCODING": "latin-1"}, "encoding": "latin-1"}
    ran = failing.opconform(*RUN, **latin)
    assert ran.code == 1 and r"sum/\u5408\u8a08" in ran.out and "1 finding" in ran.out
    assert failing.opconform("list", "cases", "a.cases.yaml", **latin).code == 0


@pytest.mark.parametrize("more", ["", ", expect: {values: 1500000000}"])
def test_a_case_that_does_not_fit_in_memory_is_no_failure_of_the_kernel(failing, more):
    failing.write(
        "a.cases.yaml",
        f"cases: [{{name: a, op: sum, inputs: {{x: {{shape: [1500000000], fill: 1}}}}{more}}}]",
    )
    ran = failing.opconform(*RUN, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30,) * 2))
    assert ran.code == 2 and "memory" in ran.err
