"""`opconform report` and `opconform diff`, on runs saved for the purpose."""

import io
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from report_samples import ODD, every_verdict, result, save_run

from opconform.cli import dispatch
from opconform.reports.folder import SCRIPT_MARK, remove_reports
from opconform.reports.markdown import MAX_CHARACTERS
from opconform.reports.results import BackendInfo
from opconform.reports.store import read_results
from opconform.reports.text import rerun_command


def opconform(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        dispatch(list(map(str, arguments)))
    return SimpleNamespace(
        exit_code=ended.value.code, output=out.getvalue() + err.getvalue(), stderr=err.getvalue()
    )


@pytest.fixture
def run(tmp_path):
    return lambda name, *results, **header: save_run(tmp_path / name, results, **header)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def merged(out):
    header, results = read_results(out)
    return header, list(results)


def test_shards_merge_and_a_missing_one_is_told(run, out):
    first, second, third = (run(f"s{n}", result(f"case {n}"), shard=f"{n}/3") for n in (1, 2, 3))
    partial = opconform("report", first, third, "--out", out, "--check")
    assert partial.exit_code == 1
    assert "only shards 1/3, 3/3" in partial.output
    assert "only shards 1/3, 3/3" in (out / "summary.md").read_text()
    # A merge can be merged again, in its own folder.
    assert opconform("report", out, second, "--out", out, "--check").exit_code == 0
    assert sorted(r.case for r in merged(out)[1]) == ["case 1", "case 2", "case 3"]


def test_shards_of_different_backends_do_not_complete_each_other(run, out):
    first = run("a", result(), shard="1/2", backends=[BackendInfo("torch")])
    second = run("b", result(backend="numpy"), shard="2/2", backends=[BackendInfo("numpy")])
    assert "only shard 1/2 for torch" in opconform("report", first, second, "--out", out).output


def test_an_unfinished_run_is_told_after_a_merge(run, out):
    done = opconform("report", run("a", result(), planned=5), run("b", result("b")), "--out", out, "--check")
    assert (done.exit_code, "1 of 5 planned results are in" in done.output) == (1, True)


def test_two_versions_stand_side_by_side_with_their_own_rerun_commands(run, out):
    old = run("old", result(), backends=[BackendInfo("torch", "torch@old/python", version="2.10")])
    new = run(
        "new",
        result(verdict="fail"),
        backends=[BackendInfo("torch", version="2.11"), BackendInfo("jax", install="pip install jax")],
        rerun_flags=["--depth", "deep"],
    )
    assert opconform("report", old, new, "--out", out).exit_code == 0
    header, results = merged(out)
    assert [backend.name for backend in header.backends] == ["torch 2.10", "torch 2.11", "jax"]
    assert [(r.backend, r.verdict, rerun_command(r, header)) for r in results] == [
        ("torch 2.10", "pass", "opconform run --case a -b torch@old/python --out conformance-report/rerun"),
        ("torch 2.11", "fail", "opconform run --case a -b torch --depth deep --out conformance-report/rerun"),
    ]


@pytest.mark.parametrize(
    ("paths", "shards", "names"),
    [
        (["v1/k.py", "v2/k.py"], ["", ""], ["k from v1/k.py", "k from v2/k.py"]),
        (["k.py", "./k.py"], ["", ""], ["k"]),
        (["/a/k.py", "/b/k.py"], ["1/2", "2/2"], ["k"]),
    ],
)
def test_two_copies_of_a_file_of_kernels_stand_side_by_side(run, out, paths, shards, names):
    runs = [
        run(f"run{n}", result(backend="k"), backends=[BackendInfo("k", paths[n])], shard=shards[n])
        for n in (0, 1)
    ]
    opconform("report", *runs, "--out", out)
    assert [backend.name for backend in merged(out)[0].backends] == names


def test_conflicting_results_are_all_kept_and_repeats_count_once(run, out):
    first, second = run("a", result(), result("same")), run("b", result(verdict="fail"), result("same"))
    done = opconform("report", first, second, first, "--out", out)
    assert "disagree on 1 result, such as a on torch" in done.output
    assert "1 repeated result" in done.output
    assert [(r.case, r.verdict, r.run) for r in merged(out)[1]] == [
        ("a", "pass", str(first / "results.jsonl")),
        ("same", "pass", ""),
        ("a", "fail", str(second / "results.jsonl")),
    ]


def test_a_run_rendered_in_place_keeps_its_results_file(run):
    folder = run("a", result(verdict="fail"), fingerprint="f00d")
    before = (folder / "results.jsonl").read_bytes()
    assert opconform("report", folder).exit_code == 0
    assert opconform("report", folder, "--check").exit_code == 1
    assert (folder / "results.jsonl").read_bytes() == before
    assert {path.name for path in folder.iterdir()} == {
        ".opconform.lock",
        "results.jsonl",
        "index.html",
        "junit.xml",
        "summary.md",
    }


def test_bad_input_exits_2_and_leaves_the_previous_report(run, out, tmp_path):
    good, damaged = run("good", result()), run("damaged", result())
    with (damaged / "results.jsonl").open("a") as file:
        file.write("oops\n")
    opconform("report", good, "--out", out)
    before = {path: path.read_bytes() for path in out.iterdir()}
    for arguments, message in [
        (["report", good, damaged, "--out", out], "results.jsonl:3: not a result"),
        (["report", tmp_path / "absent", "--out", out], "absent: No such file"),
        (["report", good, good], "--out DIR"),
        (["report", good, "--out", out / "index.html"], "index.html: File exists"),
        (["diff", good, damaged], "results.jsonl:3: not a result"),
        (["diff", good, good, "--pair", "torch"], "--pair takes two backends"),
        (["diff", good, good, "--pair", "torch=jax"], "no backend 'jax'"),
        (["diff", good, run("other", result("b"))], "no case and backend in common"),
    ]:
        done = opconform(*arguments)
        assert (done.exit_code, message in done.stderr) == (2, True), done.output
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_junit_holds_every_result_with_its_exact_name(run, out):
    results = [*every_verdict(), result("nul", "fail", cause="a \0 and ]]> \x1b")]
    opconform("report", run("a", *results), "--out", out)
    root = ElementTree.parse(out / "junit.xml").getroot()
    assert root.attrib == {"name": "opconform", "tests": "21", "failures": "3", "errors": "2", "skipped": "2"}
    names = [(test.get("classname"), test.get("name")) for test in root.iter("testcase")]
    assert sorted(names) == sorted((f"{r.backend}.{r.op}", r.case) for r in results)
    failure = root.find("testsuite[@name='mine']/testcase/failure")
    assert failure.get("message") == "misses the last 1 element"
    assert f"--case '{ODD}'" in failure.text


def test_markdown_shows_users_text_as_text(run, out):
    fence = "```\n# *x* | y"
    results = [*every_verdict(), result(fence, "fail", op="var", cause=ODD + " *a* `b` [c](d)")]
    opconform("report", run("a", *results), "--out", out)
    tokens = MarkdownIt().enable("table").parse((out / "summary.md").read_text(encoding="utf-8"))
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text"}
    assert any(child.content.endswith(ODD + " *a* `b` [c](d)") for child in inline)
    blocks = [token.content for token in tokens if token.type == "fence"]
    assert len(blocks) == 4
    assert any(f"case     {ODD}\n" in block for block in blocks)
    assert any(f"--case '{fence}'" in block for block in blocks)


def test_markdown_stays_short_enough_for_a_comment(run, out):
    opconform("report", run("a", *(result(f"c{n}", "fail", op=f"op{n}") for n in range(900))), "--out", out)
    text = (out / "summary.md").read_text()
    assert len(text) < MAX_CHARACTERS + 100
    assert text.endswith(" more.\n")


@pytest.mark.parametrize(
    ("before", "after", "heading"),
    [
        ("pass", "fail", "Regressions"),
        ("pass", "known", "Regressions"),
        ("known", "crash", "Regressions"),
        ("unsupported", "timeout", "Regressions"),
        (None, "fail", "Regressions"),
        ("fail", "pass", "Fixes"),
        ("known", "fixed", "Fixes"),
        ("pass", "unsupported", "Lost coverage"),
        ("fail", None, "Lost coverage"),
        ("fail", "crash", "Still failing"),
        ("fail", "known", "Still failing"),
        ("fail", "fail", None),
        ("unsupported", None, None),
        (None, "pass", None),
    ],
)
def test_diff_sorts_each_change(run, before, after, heading):
    old, new = (
        run(name, result("steady"), *([result(ODD, verdict)] if verdict else []))
        for name, verdict in (("old", before), ("new", after))
    )
    done = opconform("diff", old, new)
    assert done.exit_code == (heading == "Regressions")
    assert done.output.startswith(heading or "0 regressions, 0 fixes, 0 no longer judged")
    assert (f"    {ODD}\n" in done.output) == bool(heading)
    assert opconform("diff", old, new, "--strict").exit_code == (heading in ("Regressions", "Lost coverage"))


def test_diff_explains_a_regression_once_and_lists_every_case_on_request(run):
    old = run("old", *(result(f"c{n}", length=n) for n in range(1, 9)))
    new = run("new", *(result(f"c{n}", "fail" if n > 2 else "pass", length=n) for n in range(1, 9)))
    text = opconform("diff", old, new).output
    assert "(6 cases; fails only from length 3 up)" in text
    assert (text.count("opconform run --case"), "c8" in text) == (1, False)
    assert "c8" in opconform("diff", old, new, "--all").output


def test_diff_pairs_backends_across_environments_and_misses_none(run):
    old = run("old", result(backend="torch@a/python"), result(backend="numpy"), result(backend="jax"))
    new = run("new", result(verdict="fail", backend="torch@b/python"), result(backend="numpy"))
    text = opconform("diff", old, new).output
    assert "sum on torch@b/python: pass -> fail" in text
    assert "sum on jax: pass -> not run" in text


def test_diff_tells_lost_coverage_once_for_each_reason_and_warns_of_other_probes(run):
    old = run("old", result("a"), result("b", op="mean"))
    new = run("new", result("a", "unsupported"), result("b", "unsupported", op="mean"), depth="quick")
    lines = opconform("diff", old, new).output.splitlines()
    assert "  mean, sum on torch: pass -> unsupported, 2 cases (has no such operator)" in lines
    assert "--depth was standard and is quick, so the runs have different probes." in lines


def test_a_finding_s_script_is_a_file_until_the_finding_is_gone(run, out):
    source = f"# {SCRIPT_MARK}\nprint('é')\n"
    ran = opconform("report", run("bad", result(verdict="fail", script=source)), "--out", out)
    script = out / "scripts/finding-1.py"
    assert script.read_text(encoding="utf-8") == source
    assert f"  script   {script}" in ran.output.splitlines()
    opconform("report", run("good", result()), "--out", out)
    assert not script.exists()


def test_stale_reports_are_removed_but_not_a_user_s_files_of_the_same_name(run, out):
    opconform("report", run("good", result()), "--out", out)
    (out / "summary.md").write_text("# My notes")
    remove_reports(out)
    assert sorted(file.name for file in out.glob("[!.]*")) == ["results.jsonl", "summary.md"]


@pytest.mark.parametrize(("no_color", "styled"), [("", True), ("1", False)])
def test_no_color_leaves_no_escape_on_a_terminal(run, monkeypatch, no_color, styled):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": no_color}.items():
        monkeypatch.setenv(name, value)
    assert ("\x1b" in opconform("report", run("bad", result(verdict="fail"))).output) == styled


def test_diff_compares_two_backends_of_one_run(run):
    both = run(
        "both", result(), result(verdict="fail", backend="numpy"), result(verdict="crash", backend="mine")
    )
    done = opconform("diff", both, both, "--pair", "torch=numpy")
    assert (done.exit_code, "1 regression," in done.output, "mine" in done.output) == (1, True, False)


@pytest.mark.parametrize("verdicts", [("pass", "fail"), ("fail", "pass")])
def test_diff_takes_the_worst_of_conflicting_results(run, verdicts):
    new = run("new", *(result(verdict=verdict) for verdict in verdicts))
    assert opconform("diff", run("old", result()), new).exit_code == 1


def test_diff_leads_with_the_regressions_and_their_causes(run):
    old = run("old", result("a", "fail"), result("b"), result("c"))
    new = run("new", result("a"), result("b", "unsupported"), result("c", "fail"))
    text = opconform("diff", old, new).output
    places = [
        text.index(part) for part in ("Regressions", "opconform run --case c", "Lost coverage", "Fixes")
    ]
    assert places == sorted(places)
