"""The HTML report, opened from a file in headless Chromium."""

import re
import shutil
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
import yaml
from markdown_it import MarkdownIt
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright
from report_samples import HEADER, ODD, elementwise, every_feature, every_verdict, result
from report_size import made_up_run
from shell import shell

from opconform.casefile import load_cases
from opconform.reports.html import write_html
from opconform.reports.payload import CHUNK
from opconform.reports.results import Header
from opconform.reports.store import read_results
from opconform.reports.text import rerun_command

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")

PAGES = ("changes", "accuracy", "ulps", "portability", "coverage", "")

KERNEL = """
import opconform

@opconform.implements("sum", dtypes=["float32"], ndim=1)
def total(x):
    return x[:-1].sum()
"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def tab(browser):
    expect.set_options(timeout=30_000)
    return browser.new_page(offline=True)


@pytest.fixture
def open_report(tab, tmp_path):
    """Opens a report, and afterwards checks that it raised nothing and fetched nothing."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def opened(results=None, header=HEADER, options=None, **view):
        path = tmp_path / "index.html"
        write_html(header, every_verdict() if results is None else results, path, **options or {})
        tab.goto(f"{path.as_uri()}#{urlencode(view)}")
        tab.wait_for_selector("body[data-ready]")
        return tab

    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


def go(page, /, **view):
    page.evaluate("fragment => { location.hash = fragment }", urlencode(view))


def listed(page):
    return page.locator(".cases .name")


def test_it_opens_on_the_findings_and_drills_down_to_a_case(open_report):
    page = open_report()
    expect(page.locator("h1")).to_contain_text("3 findings: 4 of 19 judged results failed")
    finding = page.locator(".finding", has_text="sum on mine: misses the last 1 element")
    expect(finding.locator("summary")).to_contain_text("fails only from length 33 up")
    page.get_by_role("button", name=re.compile(r"\bsum$")).click()
    page.get_by_label("sum in float32 on mine: 2 fail, 2 pass").click()
    expect(listed(page)).to_have_text([ODD, "sum: length 1025"])
    listed(page).first.click()
    expect(page.locator("tbody tr").last).to_contain_text(
        re.compile(r"mine.*\[3, 6.5\].*= 6.5\[3, 7\].*= 7.0")
    )
    expect(page.locator(".explanation")).to_contain_text("[6.999, 7.001]")
    expect(page.get_by_label("1 of 2 elements wrong").locator(".wrong")).to_have_count(1)
    page.go_back()
    expect(listed(page)).to_have_count(2)


def test_each_filter_narrows_the_cases_and_lives_in_the_url(open_report):
    page = open_report(view="cases")
    for view, cases in [
        ({"verdict": "failing", "op": "mean"}, ["mean: empty", "mean: long"]),
        ({"verdict": "weak"}, ["sum: halves"]),
        ({"verdict": "unsupported", "backend": "torch"}, []),
        ({"q": "LAST 1025"}, ["sum: length 1025"]),
        ({"dtype": "float16"}, ["sum: halves"]),
        ({"op": "sum", "disagree": 1}, [ODD, "sum: length 1025", "sum: halves", "sum: no axes"]),
        ({"op": "coalesce", "disagree": 1}, []),
    ]:
        go(page, view="cases", **view)
        expect(listed(page)).to_have_text(cases)
    page.get_by_role("link", name="Clear", exact=True).click()
    expect(listed(page)).to_have_count(9)
    page.get_by_label("backend", exact=True).select_option("mine")
    page.get_by_label("Backends disagree").check()
    page.get_by_label("Search").fill("$(y)")
    expect(listed(page)).to_have_text([ODD])
    page.reload()
    expect(listed(page)).to_have_text([ODD])
    expect(page.get_by_label("Search")).to_have_value("$(y)")


def test_an_odd_name_shows_as_itself_everywhere(open_report):
    failure = next(r for r in every_verdict() if r.case == ODD and r.failure)
    page = open_report()
    assert ODD in page.locator(".finding .name").all_text_contents()
    go(page, case=ODD)
    expect(page.locator("h1")).to_have_text(ODD)
    assert page.locator("pre.command").text_content() == rerun_command(failure, HEADER)
    assert page.locator("pre.script").text_content() == failure.script
    text = page.locator("pre.yaml").text_content()
    assert (ODD in text, yaml.safe_load(text)) == (True, {"cases": [failure.spec]})


def test_an_odd_name_survives_a_real_run_and_what_the_page_offers_works(tab, project):
    def copied(kind):
        return tab.locator(f"pre.{kind}").text_content()

    def failing(folder):
        return [one.case for one in read_results(project.path / folder)[1] if one.verdict == "fail"]

    case, kernel = f"sum/{ODD}", "it's $(mine).py"
    project.write(kernel, KERNEL)
    project.write(
        "a & b.cases.yaml", f"cases: [{{name: '{ODD}', op: sum, inputs: {{x: {{values: [1, 2]}}}}}}]"
    )
    assert project.opconform("run", "a & b.cases.yaml", "-b", kernel, "--out", "out").code == 1
    assert project.opconform("report", "out").code == 0
    out = project.path / "out"
    assert ElementTree.parse(out / "junit.xml").find(".//testcase").get("name") == case
    markdown = MarkdownIt().parse((out / "summary.md").read_text(encoding="utf-8"))
    assert any(f" {case}\n" in token.content for token in markdown if token.type == "fence")

    tab.goto((out / "index.html").as_uri())
    tab.get_by_role("link", name=case).click()
    expect(tab.locator("h1")).to_have_text(case)
    assert shell(copied("command"), project.path).returncode == 1
    assert failing("conformance-report/rerun") == [case]
    assert [one.id for one in load_cases(project.write("copy.cases.yaml", copied("yaml")))] == [case]
    project.write("repro.py", copied("script"))
    assert (
        "AssertionError: values is 1.0; the exact answer is 3.0"
        in shell("python repro.py", project.path).stdout
    )
    project.write(kernel, KERNEL.replace("x[:-1]", "x"))
    assert shell("python repro.py", project.path).returncode == 0


def test_a_phone_s_screen_holds_every_page(open_report):
    page = open_report(*every_feature())
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    for view in [{"view": name} for name in (*PAGES, "cases")] + [{"case": ODD}]:
        page.evaluate("document.querySelector('h1').remove()")
        go(page, **view)
        page.wait_for_selector("h1")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
        if view.get("view") == "cases":
            assert page.locator(".cases").evaluate("table => table.scrollWidth") <= 360
    page.set_viewport_size(size)


def test_yaml_and_commands_keep_numbers_and_awkward_text(open_report):
    tensor = {"dtype": "int64", "values": [2**63 - 1, -0.0, 1.0, "-nan", "inf"], "file": "nan"}
    spec = {"name": "no", "note": "a: 1 # \x85\n", "inputs": {"xs": [tensor, {}]}, "args": {"axis": None}}
    passed = result("it's  two\nlines", spec=spec, rerun_flags=["--as", "torch"])
    page = open_report([passed], case=passed.case)
    text = page.locator("pre.yaml").text_content()
    assert yaml.safe_load(text) == {"cases": [spec]}
    assert '[9223372036854775807, -0.0, 1.0, -nan, inf], file: "nan"' in text
    assert page.locator("pre.command").text_content() == rerun_command(passed, HEADER)


def test_the_keyboard_reaches_a_case(open_report):
    page = open_report()
    page.locator(".matrix [tabindex='0']").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#op-sum[aria-expanded=true]")).to_be_focused()
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(listed(page)).to_have_count(2)
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text(ODD)
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text("sum: length 1025")
    page.keyboard.press("Escape")
    expect(listed(page)).to_have_count(2)
    page.keyboard.press("/")
    expect(page.get_by_label("Search")).to_be_focused()


def test_the_plot_puts_a_failure_above_its_bound_and_links_to_it(open_report):
    page = open_report(view="accuracy")
    expect(page.locator(".plot figcaption")).to_have_text(["torch", "numpy", "mine"])
    expect(page.locator(".picker [aria-current]")).to_have_text(["sum", "float32"])
    mark = page.get_by_label("fail at length 1,025: error about 1.0e6 ulps, allowed about 2,000")
    error, bound = re.match(r"M\S+ (\S+)V(\S+)", mark.locator(".stem").get_attribute("d")).groups()
    assert float(error) < float(bound)
    mark.locator(".target").click()
    expect(page.locator("h1")).to_have_text("sum: length 1025")
    expect(page.locator("p.chosen")).to_have_text("On mine✕failerror 1.0e6 ulps, allowed 2,097")


def test_a_mark_has_the_figure_of_its_case_and_covers_no_other(open_report):
    failure = result("wrong", "fail", error=46_000.0, length=23)
    failure.failure = replace(failure.failure, worst=replace(failure.failure.worst, ulps=8.0))
    page = open_report([failure, result("right", error=8.0, length=22)], view="accuracy")
    for verdict, case in ("fail", "wrong"), ("pass", "right"):
        page.get_by_label(re.compile(f"{verdict} at .* error about 8 ulps")).locator(".target").click()
        expect(page.locator("h1")).to_have_text(case)
        expect(page.locator("p.chosen")).to_contain_text(f"{verdict}error 8 ulps")
        page.go_back()


def test_portability_shows_each_answer_and_what_a_port_meets(open_report):
    page = open_report(view="portability")
    question = page.locator("section", has_text="Where they differ").locator(".question")
    expect(question.locator("li")).to_have_text(["all default3torchmine", "none[1, 2]numpy"])
    expect(question).to_contain_text("its docs")
    expect(question.locator(".assumed")).to_have_text(["mine", "numpy"])
    go(page, **{"view": "portability", "from": "torch", "to": "numpy"})
    expect(page.locator("tbody a")).to_have_text(["sums in half precision", "has no such operator"])


def test_coverage_tells_what_was_not_judged(open_report):
    page = open_report(view="coverage")
    for text in ("torch 2.11.0", "pip install 'opconform[jax]'", "has no such operator", "all-zero answer"):
        expect(page.locator("main")).to_contain_text(text)
    page.get_by_role("link", name="has no such operator").click()
    expect(listed(page)).to_have_text(["coalesce: pairs"])


# Follows each link to a list that stands for a count, and returns its count beside what the list holds.
FOLLOW_COUNTS = """async (addresses) => {
  const visit = (address) => new Promise((done) => {
    if (location.hash === address) return done();
    new MutationObserver((_, self) => { self.disconnect(); done(); }).observe(main, {childList: true});
    location.hash = address;
  });
  const digits = (node) => node?.textContent.replaceAll(",", "").match(/^\\D*(\\d+)/)?.[1];
  const counted = (link) => link.closest(".records td:not(.numeric)")
    ? digits(link.closest("tr").querySelector(".numeric"))
    : digits(link) ?? link.title.match(/^\\d+/)?.[0];
  const counts = new Map();
  for (const address of addresses) {
    await visit(address);
    for (const link of main.querySelectorAll("a[href*='view=cases']:not([href*='case='])"))
      if (counted(link)) counts.set(link.getAttribute("href"), counted(link));
  }
  const found = [];
  for (const [address, count] of counts) {
    await visit(address);
    const marks = main.querySelectorAll(".cases td [role=img]:not(.faint)").length;
    found.push([address, Number(count), Number(digits(main.querySelector("h1"))), marks]);
  }
  return found;
}"""


def test_every_count_equals_the_list_that_it_opens(open_report):
    page = open_report(*every_feature())
    filters = ["open=sum", "verdict=weak", "verdict=crash", "dtype=float64", "disagree=1&q=length"]
    addresses = [f"#{one}" for one in filters] + ["#view=coverage", "#view=coverage&verdict=unsupported"]
    addresses += ["#view=changes", "#view=ulps"]
    addresses += [f"#view=portability&from=torch&to={name}" for name in ("numpy", "mine+2")]
    found = page.evaluate(FOLLOW_COUNTS, addresses)
    assert len(found) > 70
    assert [one for one in found if len(set(one[1:])) > 1] == []


def test_the_first_screen_tells_what_was_judged_on_what_and_what_regressed(open_report):
    page = open_report(*every_feature())
    expect(page.locator(".devices span")).to_have_text(
        ["On cpu: torch 2.11.0, numpy 2.3.1", "On cpu (simulated GPU): mine 1, mine 2"]
    )
    expect(page.locator(".outcome")).to_contain_text("2 unsupported, not judged")
    headings = ["Regressions from mine 1 to mine 2", "Findings", "Findings that need an edge"]
    assert [text.rsplit(" ", 1)[0] for text in page.locator("h2").all_inner_texts()[:3]] == headings
    go(page, view="changes")
    expect(page.locator("h2")).to_contain_text(["Regressions", "No longer run", "Fixes"])


def test_back_returns_to_the_reader_s_place_and_no_link_s_filter_follows_them(open_report):
    page = open_report(*every_feature())
    page.get_by_label("dtype", exact=True).select_option("float32")
    card = page.locator("details", has_text="exp on mine 2")
    for leave in page.go_back, lambda: page.keyboard.press("Escape"):
        if card.get_attribute("open") is None:
            card.locator("summary").click()
        card.get_by_role("link", name="This case").focus()
        place = page.evaluate("scrollY")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("exp: large")
        page.locator("#theme").dispatch_event("click")
        theme = page.locator("html").get_attribute("data-theme")
        leave()
        expect(card.locator(".name")).to_be_visible()
        assert page.evaluate("scrollY") == place > 0
        assert page.locator("html").get_attribute("data-theme") == theme
    page.get_by_label("sum on mine 2:").click()
    page.get_by_role("link", name="Coverage").click()
    expect(page.get_by_role("link", name="has no such operator")).to_be_visible()
    expect(page.get_by_label("dtype", exact=True)).to_have_value("float32")


def test_a_filtered_finding_is_shown_by_a_case_that_passes_the_filter(open_report):
    page = open_report(*every_feature(), dtype="float64")
    expect(page.locator(".finding .name")).to_have_text("sum: wide")
    expect(page.locator("pre.command")).to_contain_text("--case 'sum: wide'")
    expect(page.locator(".finding summary")).to_contain_text("float64 · 3 cases without the filters")


def test_a_folded_family_shows_only_its_ops_that_fail(open_report):
    results = [result(f"c{n}", "pass" if n else "fail", op=f"op{n}") for n in range(50)]
    families = {one.op: "odd" if n % 2 else "even" for n, one in enumerate(results)}
    page = open_report(results, replace(HEADER, families=families))
    expect(page.locator(".matrix button")).to_have_text(["even 25", "op0", "odd 25"])
    page.locator("#fold-odd").click()
    expect(page.locator(".matrix button")).to_have_count(28)


def test_steps_and_a_kernel_s_source_line_show_as_text(open_report):
    results, header = every_feature()
    header.backends[-1] = replace(header.backends[-1], spec="")  # as for a kernel inside a test
    page = open_report(results, header, case="fused: rows")
    expect(page.locator("pre.command")).to_have_count(0)
    assert page.locator("pre.source").text_content() == f"tl.store(Y)  # {ODD}"
    assert page.locator("pre.steps").text_content() == f"def fused(x):\n    return x  # {ODD}"
    go(page, case="graph")
    expect(page.locator("pre.steps")).to_have_text("minus = negative(x=x) result = sum(axis=1)")
    spec = next(one.spec for one in results if one.case == "graph")
    assert yaml.safe_load(page.locator("pre.yaml").text_content()) == {"cases": [spec]}


def test_errors_are_plotted_against_the_input_and_tabled_by_dtype(open_report):
    results, header = every_feature()
    lost = elementwise("exp: NaN", "known", "numpy", ranges=[("-inf", "-1.5"), ("nan", "nan")])
    page = open_report([*results, replace(lost, errors={})], header, view="ulps")
    expect(page.locator(".plot .wrong")).to_have_text(
        ["◆ Wrong at -inf to -1.5, nan", "✕ Wrong at 88.5 to 100.0"]
    )
    expect(page.locator(".band")).to_have_count(2)
    rows = page.locator(".errors").first.locator("tbody tr")
    expect(rows).to_have_text(
        ["float8_e4m3fn0.5", "float160.5", "float320.75◆ 0.50.5✕ 9.0e9", "complex640.5"]
    )
    plot = page.locator(".plot", has_text="torch at most 0.75 ulps, at x = 1.5")
    plot.get_by_label("0.5 ulps at inputs from 64 to 128").click()
    expect(page.locator("h1")).to_have_text("exp: large")
    expect(page.locator("p.chosen")).to_contain_text("pass0.5 ulps at inputs from 64 to 128")


def test_an_op_s_own_dialect_counts_and_a_backend_is_listed_only_where_it_is_asked(open_report):
    page = open_report(*every_feature(), view="portability")
    badges = ["torch", "numpy in sum", "numpy, but not in sum", "mine 2 in mean", "numpy"]
    expect(page.locator(".question .badge")).to_have_text(badges)
    go(page, **{"view": "portability", "from": "torch", "to": "numpy"})
    expect(page.locator(".question h3 code")).to_have_text(["empty_axis"])


def test_the_theme_follows_the_system_until_it_is_switched(open_report):
    page = open_report()
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_every_page_stands_an_empty_run_and_a_stale_address(open_report):
    page = open_report([], Header())
    expect(page.locator("h1")).to_contain_text("Nothing was judged")
    for view, title in (
        ("cases", "Cases"),
        ("accuracy", "Error"),
        ("portability", "Port"),
        ("coverage", "Cov"),
    ):
        go(page, view=view, op="gone", finding="x", page="-3")
        expect(page.locator("h1")).to_contain_text(title)
    go(page, view="constructor", case="gone")
    expect(page.locator("main")).to_contain_text("no case gone")


def test_over_its_budget_the_page_keeps_every_verdict_and_the_failures_details(open_report, tmp_path):
    header, stream = made_up_run(2 * CHUNK + 10, backends=3, failing=0.01)
    results = list(stream)
    failures = [r for r in results if r.failure]
    page = open_report(results, header, {"budget": 200_000}, view="cases")
    assert (tmp_path / "index.html").stat().st_size < 320_000
    expect(page.locator("h1")).to_contain_text(f"{len(results) // 3:,} cases")
    go(page, case=failures[-1].case)
    expect(page.locator("pre.script").last).to_have_text(failures[-1].script)
    # This case lies in two chunks.
    go(page, case=results[CHUNK].case)
    expect(page.locator(".caveat")).to_contain_text("left out")
    expect(page.locator("tbody .badge")).to_have_text(["✓pass"] * 3)


def test_without_scripts_the_findings_and_the_matrix_still_show(browser, tmp_path):
    write_html(HEADER, every_verdict(), tmp_path / "index.html")
    page = browser.new_page(java_script_enabled=False)
    page.goto((tmp_path / "index.html").as_uri())
    text = page.locator("main").inner_text()
    assert f"case     {ODD}\n" in text
    assert "2 pass, 2 fail" in text
