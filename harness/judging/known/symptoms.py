"""How the calls of an entry fail: the key `fails`, as it is written."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from opconform.casefile import fields
from opconform.casefile.cases import read_dialect
from opconform.casefile.fields import Fields, choice, each
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map
from opconform.judging.criteria import Observation
from opconform.judging.known.conditions import Condition, When, read_condition, read_when, unmet
from opconform.judging.known.expressions import Expression, names_of, parse_expression
from opconform.judging.known.facts import FACTS
from opconform.judging.known.instead import GARBAGE, METHODS, READINGS, Misreading
from opconform.judging.known.predictions import accepted, emulator_for, given_by
from opconform.reference import OPS, Expectation
from opconform.reference.model.dtypes import Array
from opconform.reference.op import Op
from opconform.reports.results import WRONG_VALUES, Failure, FailureKind

FAILURE_KINDS = get_args(FailureKind)
FAILS_KEYS = (
    "kind",
    "output",
    "when",
    "at",
    "instead",
    "dialect",
    "gives",
    "message",
    "got",
    "ulps",
    "error",
    "answers",
)


@dataclass(frozen=True)
class Symptom:
    """One way in which the calls of an entry fail. All of it must hold of an element that it explains."""

    kinds: tuple[str, ...]
    outputs: tuple[str, ...] = ()  # "grad" stands for every gradient
    when: tuple[When, ...] = ()  # alternatives; none stands for all the entry's calls
    instead: tuple[str, ...] = ()
    dialect: Mapping[str, str] = field(default_factory=dict)
    gives: tuple[Expression, ...] = ()  # alternatives
    message: re.Pattern[str] | None = None  # sought in the message and in the diagnosis
    got: re.Pattern[str] | None = None  # the whole of an element, as a report prints it
    ulps: Condition | None = None
    error: Condition | None = None  # on an element's distance from its exact value
    answers: frozenset[str] = frozenset()  # digests of whole answers
    at: Expression | None = None  # true of the elements that it is about

    @property
    def predicts(self) -> bool:
        """Whether it says what the answer is instead."""
        return bool(self.instead or self.dialect or self.gives)

    @property
    def rereads(self) -> bool:
        """Whether it says no more than that the library takes the call for another."""
        return self.predicts and not self.gives and not METHODS.keys() & self.instead

    @property
    def needs_reference(self) -> bool:
        """Whether the reference must answer another call than the one that was made."""
        return bool(self.dialect or READINGS.keys() & self.instead)

    @property
    def is_garbage(self) -> bool:
        return GARBAGE in self.instead

    @property
    def unchecked(self) -> str:
        """What it accepts whatever that may be, without saying so."""
        if self.predicts or self.message or self.got or self.ulps or self.error or self.answers:
            return ""
        return "wrong number" if "value" in self.kinds else "exception" * ("unexpected-error" in self.kinds)

    def concerns(self, failure: Failure, expectation: Expectation) -> bool:
        names = (failure.output, failure.output.partition("[")[0], failure.output.partition(".")[0])
        kinds = WRONG_VALUES if failure.kind in WRONG_VALUES else {failure.kind}
        return (
            not kinds.isdisjoint(self.kinds)
            and (not self.outputs or any(name in self.outputs for name in names))
            and (not self.when or any(unmet(when, expectation) is None for when in self.when))
        )

    def readings(self, seen: Observation) -> Iterator[Misreading]:
        seen = seen.in_dialect(self.dialect) if self.dialect else seen
        phrase = next((phrase for phrase in self.instead if phrase in READINGS), None)
        return READINGS[phrase](seen) if phrase else iter([Misreading(seen)])

    def predicted(self, seen: Observation) -> Iterator[Array]:
        """Masks of the elements that are as it says. They are made one by one, since the first may do."""
        method = next((METHODS[phrase] for phrase in self.instead if phrase in METHODS), None)
        for reading in self.readings(seen):
            other = reading.seen
            if method:
                masks = method(other, self.gives)
            elif self.gives:
                masks = (mask for one in self.gives for mask in given_by(other, one, emulator_for(other)))
            else:
                masks = accepted(other)
            yield from map(reading.in_answer, masks)


def read_symptom(node: Any, own: Sequence[Op]) -> Symptom:
    """`own` are the users' ops that it may be about."""
    if not isinstance(node, Map):
        return Symptom((choice(node, "kind of failure", FAILURE_KINDS),))
    fails = Fields(node, "fails", FAILS_KEYS)
    if not any(map(fails.has, ("instead", "dialect", "gives", "answers"))):
        fails.require("kind")
    kinds = FAILURE_KINDS if fails.has("answers") else tuple(sorted(WRONG_VALUES))
    ops = [*OPS.values(), *own]
    outputs = [name for op in ops for name in op.outputs] + ["grad"]
    outputs += [f"grad.{one.name}" for op in ops for one in op.inputs]
    symptom = Symptom(
        fails.read("kind", each, choice, "kind of failure", FAILURE_KINDS, default=kinds),
        fails.read("output", each, choice, "output", dict.fromkeys(outputs), default=()),
        fails.read("when", each, read_when, own, default=()),
        fails.read("instead", _phrases, default=()),
        fails.read("dialect", read_dialect, default={}),
        fails.read("gives", each, _expression, names_of(ops), default=()),
        fails.read("message", _pattern),
        fails.read("got", _pattern),
        fails.read("ulps", read_condition, FACTS["size"]),
        fails.read("error", read_condition, FACTS["size"]),
        frozenset(fails.read("answers", fields.text, default="").split()),
        fails.read("at", _expression, names_of(ops)),
    )
    if symptom.predicts and not {*WRONG_VALUES, "dtype", "shape"}.issuperset(symptom.kinds):
        fails.refuse(
            "kind", "instead, dialect and gives describe an output; list other kinds of failure apart"
        )
    fails.finish()
    return symptom


def _phrases(node: Any) -> tuple[str, ...]:
    phrases = each(node, choice, "phrase", (*READINGS, *METHODS))
    for table in (READINGS, METHODS):
        if len(alike := [phrase for phrase in phrases if phrase in table]) > 1:
            raise Wrong(f"{alike[0]!r} and {alike[1]!r} do not combine; list them as two ways to fail")
    return phrases


def _expression(value: Any, names: tuple[str, ...]) -> Expression:
    try:
        return parse_expression(str(value) if isinstance(value, int | float) else fields.text(value), names)
    except ValueError as error:
        raise Wrong(str(error)) from None


def _pattern(value: Any) -> re.Pattern[str]:
    try:
        return re.compile(fields.text(value))
    except (re.error, OverflowError, RecursionError) as error:
        raise Wrong(f"not a regular expression: {error}") from None
