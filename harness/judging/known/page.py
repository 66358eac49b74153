"""The page that describes each known fault."""

import re
from collections import defaultdict
from collections.abc import Sequence

from opconform.generation.inputs import build_call
from opconform.judging.known.entries import CATEGORIES, KnownFault

_INTRODUCTION = """\
# Faults in libraries

opconform comes with {count} [known-faults entries](known-faults.md). Each is about answers that fail by our
[tolerances](tolerances.md), in the library's own dialect. Not all of them are the library's mistake, so each
has a category. The categories are model-labelled, from the libraries' docs and docstrings.

| Category | Entries | Meaning |
|---|--:|---|
| Fault | {fault} | It crashes, touches stray memory, refuses a valid call, or contradicts what the op means |
| Documented | {documented} | The library's docs say that it works this way |
| Policy | {policy} | It falls short only of our own rules, such as a float32 accumulator for float16 |

Each was seen on a CPU, unless it says that it was found by reading. Each has a script that needs only the
library, NumPy and ml_dtypes, and exits with an error for as long as the behaviour is there.
`opconform faults` prints this page.

```console
opconform faults -b torch --scripts faults/
python faults/torch-all-into-uint8.py
```
"""
_GARBAGE = """\
## Entries that accept any value

An entry says what the library gives instead, and another wrong answer on its calls still fails. These are the
exceptions. Their answers come from uninitialised or misread memory, so on their calls any value is accepted.
"""


def faults_page(faults: Sequence[KnownFault]) -> str:
    """A Markdown page, with a section for each backend that an entry names first."""
    sections: defaultdict[str, list[KnownFault]] = defaultdict(list)
    for fault in sorted(faults, key=lambda fault: (fault.backends[0], CATEGORIES.index(fault.category))):
        sections[fault.backends[0]].append(fault)
    lines = [_INTRODUCTION.format(count=len(faults), **_counts(faults))]
    lines += ["| Backend | Faults | Documented | Policy |", "|---|--:|--:|--:|"]
    for backend, own in sections.items():
        anchor = re.sub(r"[^\w-]", "", backend)
        lines.append(f"| [{backend}](#{anchor}) | {' | '.join(map(str, _counts(own).values()))} |")
    if garbage := [fault.id for fault in faults if any(way.is_garbage for way in fault.fails)]:
        lines += ["", _GARBAGE, *[f"- `{name}`" for name in garbage]]
    for backend, own in sections.items():
        lines += ["", f"## {backend}", "", "| Entry | What happens | Category |", "|---|---|---|"]
        lines += map(_row, own)
    return "\n".join(lines) + "\n"


def _counts(faults: Sequence[KnownFault]) -> dict[str, int]:
    return {category: sum(fault.category == category for fault in faults) for category in CATEGORIES}


def _row(fault: KnownFault) -> str:
    call = fault.case.declaration.describe(build_call(fault.case))
    about = [f"**{_text(fault.title)}**", f"`{fault.id}`"]
    about += [f"Versions `{fault.versions}`"] * bool(fault.versions)
    about += [f"Last reproduced with {_text(fault.checked)}"] * bool(fault.checked)
    about += [f"Found by reading {_text(fault.read_in)}, and not reproduced"] * bool(fault.read_in)
    about += [f"Also on {_text(', '.join(fault.backends[1:]))}"] * (len(fault.backends) > 1)
    happens = [_text(fault.why), f"Minimal call: `{call}`"]
    happens += [f"Shows only with {_text(fault.depends_on)}."] * bool(fault.depends_on)
    category = fault.category.capitalize()
    category += f", against the docs. {_text(fault.against_docs)}" * bool(fault.against_docs)
    category += f". {_text(fault.documented_in)}" * bool(fault.documented_in)
    return f"| {'<br>'.join(about)} | {'<br>'.join(happens)} | {category} |"


def _text(words: str) -> str:
    return re.sub(r"[\\`*|<~$]|(?<!\w)_|(?<=\])\(", r"\\\g<0>", " ".join(words.split()))
