"""Errors by input, and the ranges of inputs that fail."""

import random
from itertools import pairwise

from markdown_it import MarkdownIt
from report_samples import HEADER, ONE, elementwise

from opconform.reports.findings import Summary
from opconform.reports.markdown import render_markdown
from opconform.reports.overview import extent
from opconform.reports.ranges import united
from opconform.reports.store import encode_lines, read_results
from opconform.reports.text import explain


def test_united_ranges_are_few_apart_and_hold_every_range():
    rng = random.Random(0)
    for _ in range(100):
        ends = [sorted(rng.choice((-1, 1)) * 10 ** rng.uniform(-40, 40) for _ in "ab") for _ in range(3)]
        ends += [[value, value] for value in (rng.gauss(0, 1e3) for _ in range(6))]
        found = [tuple(map(float, one)) for one in united([(repr(a), repr(b)) for a, b in ends], 3)]
        assert len(found) <= 3
        assert all(any(low <= a and b <= high for low, high in found) for a, b in ends)
        assert all(first[1] < second[0] for first, second in pairwise(found))


def test_the_widest_gaps_the_sign_of_zero_and_what_is_no_number_stay():
    ranges = [("nan", "nan"), ("90", "inf"), ("88", "89"), ("-0.0", "-0.0"), ("True", "True"), ("nan", "nan")]
    assert united(ranges, 2) == [("-0.0", "-0.0"), ("88", "inf"), ("True", "True"), ("nan", "nan")]


def test_a_finding_gives_its_range_only_if_every_case_has_one():
    def told(*results):
        summary = Summary([*results, *[elementwise("small", size=1)] * 50])
        return extent(summary, *summary.findings())

    first = elementwise("a", "fail", ranges=[("88.5", "100.0")], size=999)
    second = elementwise("b", "fail", ranges=[("-0.0", "-0.0"), ("90.0", "3e38")], size=999)
    assert told(first, second) == "2 cases; wrong at inputs -0.0, 88.5 to 3e38"
    assert "wrong at" not in told(first, elementwise("c", "fail"))
    assert "\nrange    -0.0, 90.0 to 3e38\n" in explain(second, HEADER)


def test_the_summary_has_each_backend_s_largest_error_by_dtype(tmp_path):
    results = [
        elementwise("a"),
        elementwise("b", errors={ONE: 0.875}),
        elementwise("b", "fail", "numpy", errors={ONE: 12.0}, ranges=[("1", "2")]),
        elementwise("c", op="a|b", dtype="float8_e5m2"),
    ]
    (tmp_path / "results.jsonl").write_bytes(encode_lines([HEADER, *results]))
    text = render_markdown(Summary(read_results(tmp_path)[1]), HEADER)
    tokens = MarkdownIt().enable("table").parse(text[text.index("<details>") :])
    cells = [token.content for token in tokens if token.type == "inline"]
    assert cells == ["op", "torch", "a|b", "0.5", "op", "torch", "numpy", "exp", "0.875", "12 (fails)"]
