"""How each backend answers each dialect question, op by op."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from opconform.reports.findings import Summary
from opconform.reports.overview import backends_run
from opconform.reports.results import BackendInfo, Header, Question


@dataclass(frozen=True)
class Answer:
    backend: str
    value: str
    declared: bool
    only: list[str]  # the ops that give it, or none if it is the backend's own
    save: list[str]  # the ops that do not


def answers(summary: Summary, header: Header) -> dict[str, list[Answer]]:
    """For each question, the answers of the backends that declare one, or whose calls raised it."""
    backends = backends_run(summary, header)
    return {
        question.name: [one for backend in backends for one in _answers(question, backend, summary, header)]
        for question in header.questions
    }


def _answers(question: Question, backend: BackendInfo, summary: Summary, header: Header) -> Iterator[Answer]:
    def listed(ops: set[str]) -> list[str]:
        """The example's own op first, since a long list is cut short."""
        return sorted(ops, key=lambda op: (not question.example.startswith(f"{op}("), op))

    by_value = defaultdict(set)
    for own in backend.op_dialects:
        if question.name in own.dialect:
            by_value[own.dialect[question.name]].add(own.op)
    excepted = set().union(*by_value.values())
    asked = summary.asked.get((backend.name, question.name), set())
    declared = question.name in backend.sources
    recorded = header.families or summary.asked  # earlier releases did not note what a call asked
    if declared or asked - excepted or not (recorded or excepted):
        value = backend.dialect.get(question.name, question.default)
        agreeing = by_value.pop(value, set())
        yield Answer(backend.name, value, declared or bool(agreeing), [], listed(excepted - agreeing))
    for value, ops in by_value.items():
        yield Answer(backend.name, value, True, listed(ops), [])
