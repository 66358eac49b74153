"""A summary in Markdown, short enough for a CI job's page or a comment on a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterator
from html import escape

from opconform.reports.accuracy import dtype_order
from opconform.reports.findings import Finding, Summary
from opconform.reports.overview import backends_run, caveats, count_table, extent, headline
from opconform.reports.results import Header
from opconform.reports.text import explain, printable

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536
_EXPLAINED_CHARACTERS = 40_000  # findings after these get a line each

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#@]")


def render_markdown(summary: Summary, header: Header) -> str:
    text = f"## opconform: {_inline(headline(summary, header))}\n\n"
    text += "".join(f"> **{_inline(caveat)}**\n\n" for caveat in caveats(summary, header))
    text += _table(*count_table(summary, header), 3)
    if absent := [backend.name for backend in header.backends if backend.install]:
        text += f"Not installed: {_inline(', '.join(absent))}.\n\n"

    def name(finding: Finding) -> str:
        return _inline(f"{finding.subject}: {finding.title(header)}")

    findings = summary.findings()
    section = "new"
    for shown, finding in enumerate(findings):
        line = f"- {name(finding)} ({_inline(extent(summary, finding))})\n"
        if finding.status != section:
            section = finding.status
            line = (
                f"\n### {'Known faults' if section == 'known' else 'Listed as known, but passing'}\n\n{line}"
            )
        if finding.status == "new":
            full = f"\n### {shown + 1}. {name(finding)}\n\n{_inline(extent(summary, finding))}.\n\n"
            full += _fenced(explain(finding.smallest, header))
            if len(text) + len(full) <= _EXPLAINED_CHARACTERS:
                line = full
        if len(text) + len(line) > MAX_CHARACTERS:
            return text + f"\nThe HTML report has {len(findings) - shown:,} more.\n"
        text += line
    for table in _accuracy_tables(summary, header):
        if len(text) + len(table) > MAX_CHARACTERS:
            return text + "\nThe HTML report has the largest errors in every dtype.\n"
        text += table
    return text


def _accuracy_tables(summary: Summary, header: Header) -> Iterator[str]:
    """For each dtype, the largest error of each elementwise op on each backend."""
    cells: defaultdict[str, defaultdict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for (op, dtype, backend), profile in summary.profiles.items():
        note = "fails" if profile.failing else "known fault" if profile.known else ""
        figure = f"{profile.error:.3g}" if profile.bins else ""
        cells[dtype][op][backend] = f"{figure} ({note})".strip() if note else figure
    for dtype in sorted(cells, key=dtype_order):
        present = set().union(*cells[dtype].values())
        backends = [one.name for one in backends_run(summary, header) if one.name in present]
        rows = [[op, *(own.get(name, "") for name in backends)] for op, own in sorted(cells[dtype].items())]
        title = f"Largest errors in {escape(printable(dtype))}, in ulps"
        yield f"\n<details><summary>{title}</summary>\n\n{_table(['op', *backends], rows, 1)}</details>\n"


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).replace("\n", " "))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}\n"


def _table(headings: list[str], rows: list[list[str]], labels: int) -> str:
    """The columns after the first `labels` hold numbers."""
    rule = ["---" if column < labels else "--:" for column in range(len(headings))]
    lines = [list(map(_inline, headings)), rule, *([_inline(cell) for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"
