"""The words for each diagnosis, and the way back from them for results that hold only the words."""

import functools
import re

from msgspec.structs import replace

from opconform.reports.results import Diagnosis, DiagnosisCode, Failure

_WORDS: dict[DiagnosisCode, str] = {
    "unwritten-memory": "returns memory that was never written",
    "dialect": "follows the dialect {subject}: {answer}",
    "strides": "ignores strides",
    "upstream-strides": "ignores the upstream's strides",
    "offset-wraps": "is wrong wherever an offset does not fit in 32 bits",
    "stale": "returns the result of an earlier call",
    "past-the-end": "reads past the end of a row",
    "first-rows": "is right for the first {count} rows only",
    "drops-nan": "drops NaN",
    "keeps-nan": "lets NaN through",
    "ties-away": "rounds ties away from zero on store",
    "truncates": "truncates on store instead of rounding to nearest",
    "cancels": "loses the digits of small results, as if it added 1 and took it away",
    "narrow-float": "computes in {subject}",
    "narrow-integer": "wraps around in {subject}",
    "through-float": "passes integers through {subject}",
    "accumulator": "accumulates in {subject}",
    "carry": "drops the carry after {count} elements",
    "tail": "misses the last {count} elements",
    "head": "misses the first element",
    "padding": "counts zeros that are not in the row, as padding or as a starting value",
    "divisor": "divides by one {subject} than it should",
    "argument": "ignores {subject}",
    # These three bring their own words.
    "located": "{subject}",
    "allowance": "{subject}",
    "step": "{subject}",
}


def words(diagnosis: Diagnosis, count: str = "") -> str:
    """`count` stands in place of its own, as a range does for several diagnoses."""
    count = count or f"{diagnosis.count:,}"
    text = _WORDS[diagnosis.code].format(subject=diagnosis.subject, answer=diagnosis.answer, count=count)
    return text.replace(" 1 elements", " element") if diagnosis.code == "tail" else text


def general(diagnosis: Diagnosis) -> Diagnosis:
    """What the diagnoses of one bug share. A kernel that keeps its input's dtype does so in both halves."""
    half = diagnosis.subject in ("float16", "bfloat16")
    return replace(diagnosis, count=0, subject="half precision" if half else diagnosis.subject)


def diagnosis_of(failure: Failure) -> Diagnosis | None:
    return failure.diagnosis or (_from_words(failure.cause) if failure.cause else None)


@functools.lru_cache(1024)
def _from_words(cause: str) -> Diagnosis:
    """Release 0.1 recorded no `diagnosis`."""
    parts = {"subject": r"(?P<subject>\w+)", "answer": r"(?P<answer>\w+)", "count": r"(?P<count>\d[\d,]*)"}
    plural = re.sub(r"last (1 )?element$", "last 1 elements", cause)
    for code, text in _WORDS.items():
        if match := re.fullmatch(text.format(**parts), plural):
            found = match.groupdict()
            return Diagnosis(code, count=int(found.pop("count", "0").replace(",", "")), **found)
    return Diagnosis("located", cause)
