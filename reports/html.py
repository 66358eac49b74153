"""The HTML report: one file that works offline."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from jinja2 import StrictUndefined, Template

from opconform.reports.findings import Summary
from opconform.reports.overview import VERDICTS, backends_run, caveats, count_table, extent, headline
from opconform.reports.payload import BUDGET, Payload
from opconform.reports.results import Header, Result
from opconform.reports.store import replacing
from opconform.reports.text import explain

# They are joined into one module, in this order.
_SCRIPTS = (
    "data",
    "view",
    "widgets",
    "yaml",
    "findings",
    "matrix",
    "changes",
    "overview",
    "cases",
    "accuracy",
    "ulps",
    "portability",
    "coverage",
    "main",
)
_PLAIN_CHARACTERS = 200_000  # of findings, in what the page shows where scripts are blocked


def write_html(header: Header, results: Iterable[Result], path: Path, budget: int = BUDGET) -> Summary:
    """Writes the page in one pass over `results`, and returns their summary.

    Details of single cases are left out, those of passes first, to keep the data within `budget` bytes.
    """
    payload = Payload(header, results, budget)
    summary = payload.summary
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    page = Template(_asset("report.html.jinja"), autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    pieces = page.generate(
        style=_asset("report.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        payload=payload,
        headline=headline(summary, header),
        caveats=caveats(summary, header),
        table=count_table(summary, header),
        backends=[backend.name for backend in backends_run(summary, header)],
        ops=sorted({op for op, _, _ in payload.cells}),
        verdicts=VERDICTS,
        findings=_plain_findings(summary, header),
    )
    with replacing(path) as file:
        file.writelines(piece.encode() for piece in pieces)
    return summary


def _asset(name: str) -> str:
    return files("opconform.reports.assets").joinpath(name).read_text(encoding="utf-8")


def _plain_findings(summary: Summary, header: Header) -> Iterable[tuple[str, str]]:
    room = _PLAIN_CHARACTERS
    for finding in summary.findings("new"):
        title = f"{finding.subject}: {finding.title(header)} ({extent(summary, finding)})"
        details = explain(finding.smallest, header)
        room -= len(title) + len(details)
        if room < 0:
            return
        yield title, details
