"""A summary in Markdown, short enough for a CI job's page or a comment on a pull request."""

import re

from opconform.reports.findings import Finding, Summary
from opconform.reports.overview import caveats, count_table, extent, headline
from opconform.reports.results import Header
from opconform.reports.text import explain, printable

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536
_EXPLAINED_CHARACTERS = 40_000  # findings after these get a line each

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#@]")


def render_markdown(summary: Summary, header: Header) -> str:
    text = f"## opconform: {_inline(headline(summary, header))}\n\n"
    text += "".join(f"> **{_inline(caveat)}**\n\n" for caveat in caveats(summary, header))
    text += _table(*count_table(summary, header))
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
    return text


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).replace("\n", " "))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}\n"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    rule = ["---" if column < 3 else "--:" for column in range(len(headings))]
    lines = [headings, rule, *([_inline(cell) for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"
