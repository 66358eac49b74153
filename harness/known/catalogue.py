"""The catalogue of known faults: a page that describes each, and a standalone script that shows each."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from opconform.inputs import build_call
from opconform.known import KnownFault
from opconform.reference import OPS
from opconform.reports.results import Result
from opconform.running.backends import Backend
from opconform.running.lane import Effort, Lane

_INTRODUCTION = """\
# Faults in libraries

opconform comes with {count} [known faults](known-faults.md). A fault is an answer that no sound method gives,
by the [tolerances](tolerances.md) and in the library's own dialect. Of these, {against} contradict the
library's docs. The rest are marked undocumented: the docs do not promise the right answer there. Each was
seen on a CPU, in the version that its file in `cases/known/` names. `opconform faults` prints this page.

Each has a script that needs only the library, NumPy and ml_dtypes, and exits with an error for as long as the
fault is there.

```console
opconform faults -b torch --scripts faults/
python faults/torch-all-into-uint8.py
```
"""


def catalogue(faults: Sequence[KnownFault]) -> str:
    """A Markdown page, with a section for each backend that an entry names first."""
    sections: defaultdict[str, list[KnownFault]] = defaultdict(list)
    for fault in sorted(faults, key=lambda fault: fault.backends[0]):
        sections[fault.backends[0]].append(fault)
    lines = [_INTRODUCTION.format(count=len(faults), against=_against(faults))]
    lines += ["| Backend | Faults | Against its docs |", "|---|---|---|"]
    for backend, own in sections.items():
        anchor = re.sub(r"[^\w-]", "", backend)
        lines.append(f"| [{backend}](#{anchor}) | {len(own)} | {_against(own)} |")
    for backend, own in sections.items():
        lines += ["", f"## {backend}", "", "| Fault | What happens | Docs |", "|---|---|---|"]
        lines += map(_row, own)
    return "\n".join(lines) + "\n"


def _against(faults: Sequence[KnownFault]) -> int:
    return sum(bool(fault.against_docs) for fault in faults)


def _row(fault: KnownFault) -> str:
    call = OPS[fault.case.op].describe(build_call(fault.case))
    about = [f"**{_text(fault.title)}**", f"`{fault.id}`"]
    about += [f"Versions `{fault.versions}`"] * bool(fault.versions)
    about += [f"Also on {_text(', '.join(fault.backends[1:]))}"] * (len(fault.backends) > 1)
    happens = [_text(fault.why), f"Minimal call: `{call}`"]
    happens += [f"Shows only with {_text(fault.depends_on)}."] * bool(fault.depends_on)
    docs = f"Against them. {_text(fault.against_docs)}" if fault.against_docs else "Undocumented"
    return f"| {'<br>'.join(about)} | {'<br>'.join(happens)} | {docs} |"


def _text(words: str) -> str:
    return re.sub(r"[\\`*|<~$]|(?<!\w)_|(?<=\])\(", r"\\\g<0>", " ".join(words.split()))


def minimal_results(lane: Lane, backend: Backend, faults: Sequence[KnownFault]) -> dict[str, Result]:
    """The result of each fault's minimal case, by the fault's id. One that fails holds the script."""
    results = lane.judge([fault.case for fault in faults], [backend], Effort(script_limit=math.inf))
    return {fault.id: result for fault, result in zip(faults, results, strict=True)}
