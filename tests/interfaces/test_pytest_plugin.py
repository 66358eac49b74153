import pytest

CASES = """
op: sum
args: {axis: -1}
cases:
  - {name: short, inputs: {x: {values: [[1, 2]]}}}
  - {name: long, inputs: {x: {shape: [1, 100], fill: 1}}}
  - {name: longer, inputs: {x: {shape: [1, 200], fill: 1}}}
  - {name: integers, inputs: {x: {dtype: int8, values: [[1, 2]]}}}
"""
KERNEL = """
import opconform

@opconform.implements("sum", dtypes=["float32"], ndim=2, fixed={"axis": -1})
def row_sum(x):
    return x[:, :64].sum(-1)
"""
BOTH = "--opconform-backend=reference", "--opconform-backend=mine.py"


@pytest.fixture
def folder(pytester):
    pytester.makefile(".cases.yaml", a=CASES)
    pytester.makefile(".yaml", other="not: [cases")
    pytester.makepyfile(mine=KERNEL)
    return pytester


def write_numbered_cases(folder, count):
    case = f"{{name: a, op: sum, matrix: {{n: {list(range(count))}}}, inputs: {{x: {{values: [$n]}}}}}}"
    folder.makefile(".cases.yaml", a=f"cases: [{case}]")


def test_one_test_for_each_case_and_backend_then_last_failed(folder):
    ran = folder.runpytest_subprocess(*BOTH)
    ran.assert_outcomes(passed=5, failed=2, skipped=1)
    ran.stdout.fnmatch_lines(
        ["got * 64.0", "exact * 100.0", "rerun * opconform run *a.cases.yaml --case sum/long *"]
    )
    assert folder.runpytest_subprocess(*BOTH, "--lf").parseoutcomes().get("passed") is None


def test_keyword_and_exit_first(folder):
    folder.runpytest_subprocess(*BOTH, "-k", "long and mine", "-x").assert_outcomes(failed=1, deselected=6)


def test_a_crash_fails_its_own_test_and_a_skipped_test_is_never_run(folder):
    write_numbered_cases(folder, 200)
    folder.makepyfile(
        mine="""
        import os, pathlib, opconform

        @opconform.implements("sum", dtypes=["float32"], ndim=1)
        def total(x):
            pathlib.Path(f"ran-{x[0]:.0f}").touch()
            return os.abort() if x[0] == 90 else x.sum() + (x[0] == 150)
        """
    )
    folder.makeconftest("def pytest_collection_modifyitems(items):\n    items[120].add_marker('skip')")
    ran = folder.runpytest_subprocess(BOTH[1], "-rf")
    ran.assert_outcomes(passed=197, failed=2, skipped=1)
    ran.stdout.fnmatch_lines(["FAILED *n=90]*", "FAILED *n=150]*"])
    assert (folder.path / "ran-121").exists() and not (folder.path / "ran-120").exists()


def test_exit_first_stops_at_the_first_hang_and_a_hook_can_keep_a_case_from_running(folder):
    write_numbered_cases(folder, 100)
    folder.makepyfile(
        mine="""
        import pathlib, time, opconform

        @opconform.implements("sum", dtypes=["float32"], ndim=1)
        def total(x):
            if x[0] >= 70:
                pathlib.Path(f"hung-{x[0]:.0f}").touch()
                time.sleep(999)
            return x.sum()
        """
    )
    ran = folder.runpytest_subprocess(BOTH[1], "-x", "--opconform-timeout=2")
    ran.assert_outcomes(passed=70, failed=1)
    [hung] = folder.path.glob("hung-*")
    hung.unlink()
    folder.makeconftest(
        """
        import pytest

        def pytest_runtest_setup(item):
            if int(item.name.split("=")[1].split("]")[0]) >= 70:
                pytest.skip()
        """
    )
    folder.runpytest_subprocess(BOTH[1]).assert_outcomes(passed=70, skipped=30)
    assert not list(folder.path.glob("hung-*"))


def test_xdist(folder):
    folder.runpytest_subprocess(*BOTH, "-n", "2").assert_outcomes(passed=5, failed=2, skipped=1)


def test_known_faults_are_xfails(folder):
    folder.makefile(
        ".faults.yaml",
        mine="""
        faults:
          - {id: one-block, title: Only one block is read, backend: mine, why: There is no loop.,
             when: {op: sum}, fails: {kind: value}, case: {op: sum, inputs: {x: {shape: [1, 65], fill: 1}}}}
        """,
    )
    ran = folder.runpytest_subprocess(BOTH[1], "--opconform-known=mine.faults.yaml")
    ran.assert_outcomes(passed=1, xfailed=2, skipped=1)


def test_a_mistake_in_a_case_file_is_a_collection_error(folder):
    folder.makefile(".cases.yaml", a=CASES.replace("fill", "fil", 1))
    ran = folder.runpytest_subprocess(BOTH[0])
    assert ran.ret == 2
    ran.stdout.fnmatch_lines(["*a.cases.yaml:5: *did you mean 'fill'?"])


def test_a_run_that_judges_nothing_does_not_pass(folder):
    assert folder.runpytest_subprocess(BOTH[1], "-k", "integers").ret != 0
