import io
import random
import shlex
import subprocess

import pytest
from msgspec.structs import replace
from report_samples import HEADER, ODD, every_verdict, result
from rich.console import Console

from opconform.reports.findings import Summary
from opconform.reports.overview import extent
from opconform.reports.terminal import print_summary
from opconform.reports.text import explain, rerun_command


def titles(results):
    return [(finding.title(HEADER), finding.count) for finding in Summary(results).findings()]


def patterns(*results):
    summary = Summary(results)
    [finding] = summary.findings()
    return summary.patterns(finding)


def test_many_failures_read_as_their_causes_in_any_order():
    results = [
        *(
            result(f"t{n}", "fail", cause=f"misses the last {n} element{'s' * (n > 1)}", length=n)
            for n in range(1, 301)
        ),
        *(
            result(f"h{n}{d}", "fail", cause=f"accumulates in {d}", dtype=d)
            for n in range(50)
            for d in ("float16", "bfloat16")
        ),
        *(
            result(f"u{n}{kind}", "fail", kind=kind, dtype="float64")
            for n in range(50)
            for kind in ("value", "nonfinite")
        ),
    ]
    for seed in range(3):
        random.Random(seed).shuffle(results)
        assert titles(results) == [
            ("misses the last 1 to 300 elements", 300),
            ("accumulates in half precision", 100),
            ("wrong values", 100),
        ]
        assert [finding.smallest.case for finding in Summary(results).findings()] == [
            "t1",
            "h0float16",
            "u0nonfinite",
        ]


def test_stray_diagnoses_of_one_bug_join_it_and_are_named():
    tail = [
        result(f"t{n}", "fail", cause=f"misses the last {n} elements", length=128 + n) for n in range(2, 31)
    ]
    tail.append(result("t1", "fail", cause="misses the last element", length=129))
    strays = [result("nan", "fail", cause="drops NaN", length=300), result("plain", "fail", length=200)]
    summary = Summary(strays + tail)
    [finding] = summary.findings()
    assert (finding.title(HEADER), finding.smallest.case) == ("misses the last 1 to 30 elements", "t1")
    assert extent(summary, finding) == '32 cases; includes 1 like "drops NaN", 1 undiagnosed'
    for second_bug in [
        [result(f"n{n}", "fail", cause="drops NaN", length=300) for n in range(4)],
        [result("short", "fail", length=128)],
        [result("dtype", "fail", length=200, dtype="int8")],
        [result("gradient", "fail", length=200, output="grad.x")],
        [result("shape", "fail", length=200, kind="shape")],
    ]:
        assert [count for _, count in titles(tail + second_bug)] == [30, len(second_bug)]
    assert len(titles([replace(r, layout="strided") for r in tail] + strays)) == 3


def test_different_bugs_stay_apart():
    results = [
        result("a", "fail"),
        result("b", "fail", output="grad.x"),
        result("c", "fail", kind="dtype"),
        result("d", "crash"),
        result("e", "fail", op="mean"),
        result("f", "fail", backend="numpy"),
    ]
    assert len(Summary(results).findings()) == len(results)


def test_a_known_fault_is_one_finding_across_ops_and_no_failure():
    results = [result("a", "known"), result("b", "known", op="mean"), result("c", "unsupported")]
    assert titles(results) == [("sums in half precision", 2)]
    assert (Summary(results).failures, Summary(results).judged) == (0, 2)


def test_a_length_is_named_only_if_shorter_cases_of_the_same_kind_passed():
    failures = [result("a", "fail", length=1025), result("b", "fail", length=4097)]
    assert patterns(*failures, result(length=1024)) == ["fails only from length 1,025 up"]
    assert patterns(*failures, result(length=2048)) == []
    assert patterns(*failures, result(length=0)) == []
    assert patterns(*failures, result(length=8, op="mean"), result(length=8, backend="numpy")) == []
    assert patterns(*failures, result(length=8, dtype="int8")) == ["fails only in float32"]
    assert patterns(failures[0], result("b", "fail", dtype="int64"), result(dtype="int8")) == []


def test_a_fault_that_needs_many_rows_is_not_put_down_to_length():
    failures = [replace(result(name, "fail", length=5), size=300_000) for name in "ab"]
    passes = [replace(result(length=length), size=10 * length) for length in (3, 16, 35, 128, 1024)]
    assert patterns(*failures, *passes) == ["fails only from 300,000 elements up"]


def test_a_diagnosis_that_explains_few_failures_gives_no_title():
    results = [result(f"u{n}", "fail") for n in range(6)] + [result("a", "fail", cause="drops NaN")]
    assert titles(results) == [("wrong values", 7)]


def test_the_usual_dtype_is_named_only_on_enough_failures():
    passes = [result(), result(dtype="int8")]
    assert patterns(*[result("a", "fail")] * 4, *passes) == []
    assert patterns(*[result("a", "fail")] * 5, *passes) == ["fails only in float32"]


def test_a_layout_is_named_only_if_another_passed():
    failure = result("a", "fail", layout="strided")
    assert patterns(failure, failure) == []
    assert patterns(failure, result()) == []  # one case is no pattern
    assert patterns(failure, failure, result()) == ["fails only with layout strided"]
    assert patterns(failure, result("b", "fail"), result(layout="offset")) == []
    others = [result(layout, "fail", layout=layout) for layout in ("offset", "transposed", "nhwc")]
    assert patterns(failure, *others, result()) == ["fails only with layouts other than contiguous"]


@pytest.mark.parametrize(
    ("origin", "paths"),
    [
        ("probe", []),
        ("known", []),
        ("bundled:sum.cases.yaml:12", []),
        ("my cases/a:b.cases.yaml:12", ["my cases/a:b.cases.yaml"]),
        ("-a.cases.yaml:1", ["./-a.cases.yaml"]),
    ],
)
def test_a_shell_reads_the_rerun_command_as_meant(origin, paths):
    header = replace(HEADER, rerun_flags=["--depth", "deep"])
    command = rerun_command(result(ODD + "'`z`", backend="mine", origin=origin), header)
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], encoding="utf-8").splitlines()
    assert words == [
        "opconform",
        "run",
        *paths,
        "--case",
        ODD + "'`z`",
        "-b",
        "my kernels.py",
        "--depth",
        "deep",
        "--out",
        "conformance-report/rerun",
    ]


def test_a_failure_explains_itself():
    assert explain(result("a", "fail", cause="drops NaN"), HEADER).splitlines() == [
        "case     a",
        "call     sum(float32[2, 4], axis=1)",
        "problem  values lies outside its interval",
        "cause    drops NaN",
        "worst    values[1]",
        "got      6.5",
        "exact    7.0",
        "interval [6.999, 7.001]",
        "error    1,048,576 ulps",
        "wrong    1 of 2 elements",
        "rerun    opconform run --case a -b torch --out conformance-report/rerun",
    ]


def printed(results, header=HEADER):
    output = io.StringIO()
    print_summary(Summary(results), header, Console(file=output, width=60, force_terminal=False))
    return output.getvalue()


def test_the_terminal_gets_users_text_as_text_and_commands_unwrapped():
    name = "[bold]x[/red] :smile: " + "long " * 20
    text = printed([*every_verdict(), result(name, "fail", op="var", cause="\x1b[2J")])
    assert f"opconform run --case {shlex.quote(name)} -b torch --out conformance-report/rerun\n" in text
    assert ODD in text
    assert "\x1b" not in text
    assert "jax is not installed: pip install 'opconform[jax]'" in text
    assert text.endswith("4 findings: 5 of 20 judged results failed\n")


def test_a_kernel_that_was_never_judged_is_told_but_not_an_op_that_is_absent():
    def skipped(op, reason, backend="mine"):
        return result(verdict="unsupported", backend=backend, op=op, reason=reason)

    results = [
        *[skipped("var", "needs a GPU"), skipped("var", "needs a GPU"), skipped("var", "does not take int8")],
        *[result(backend="mine"), skipped("sum", "needs a GPU")],
        *[skipped("mean", "has no mean"), skipped("var", "needs a GPU", "numpy")],
    ]
    told = [line for line in printed(results).splitlines() if "Nothing was judged" in line]
    assert told == ["Nothing was judged of var on mine: needs a GPU", "Nothing was judged of var on mine"]


def test_a_run_that_proves_little_says_so():
    assert "Nothing was judged" in printed([result(verdict="unsupported")])
    assert "Unfinished: 1 of 9 planned" in printed([result()], replace(HEADER, planned=9))
    assert "only shard 2/4" in printed([result()], replace(HEADER, shard="2/4"))
