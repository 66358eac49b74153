"""Which part of a failure the entries explain. Each wrong element needs one, but not all the same one."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opconform.judging.criteria import Observation
from opconform.judging.evidence import digest, number_text
from opconform.judging.failures import Defect, WrongElements
from opconform.judging.known.conditions import Condition
from opconform.judging.known.entries import KnownFault
from opconform.judging.known.predictions import picked_by
from opconform.judging.known.symptoms import Symptom
from opconform.reference.model.dtypes import Array, bits_of
from opconform.reports.causes import words
from opconform.reports.results import Failure


@dataclass(frozen=True)
class Explanation:
    entries: set[str]  # the ids of those that explain some of it
    whole: bool
    left: Array | None = None  # the wrong elements that none explains, if they explain others


def explain(defect: Defect, known: Sequence[KnownFault]) -> Explanation:
    failure, seen, elements = defect.failure, defect.seen, defect.elements
    answer = functools.cache(lambda: digest(seen.outputs))
    ways = [
        (fault, symptom)
        for fault in known
        for symptom in fault.fails
        if symptom.concerns(failure, seen.expectation)
        and fault.covers(seen.expectation)
        and (not symptom.answers or (seen.outputs and answer() in symptom.answers))
        and (not (said := symptom.message) or said.search(failure.message) or _in_diagnosis(said, defect))
    ]
    if elements is None or not ways:
        fault = next((fault for fault, symptom in ways if _explains_whole(symptom, seen)), None)
        return Explanation({fault.id} if fault else set(), fault is not None)
    left, entries = np.array(elements.mask), set()
    for sharers, fitting in _attempts(ways, failure, elements, seen, left):
        if (left & fitting).any():
            left &= ~fitting
            entries |= {fault.id for fault in sharers}
            if not left.any():
                return Explanation(entries, True)
    return Explanation(entries, False, left if entries else None)


def _in_diagnosis(pattern: re.Pattern[str], defect: Defect) -> bool:
    return bool(defect.diagnosis and pattern.search(words(defect.diagnosis)))


def _explains_whole(symptom: Symptom, seen: Observation) -> bool:
    """For a failure that is not about single elements, such as an exception or a wrong shape."""
    if symptom.got or symptom.ulps or symptom.error or symptom.at:
        return False
    if not symptom.predicts:
        return True
    if seen.name not in seen.outputs:
        return False
    fitting = np.zeros(seen.got.shape, bool)
    return not fitting.size or any(
        np.logical_or(fitting, mask, out=fitting).all() for mask in symptom.predicted(seen)
    )


def _attempts(
    ways: Sequence[tuple[KnownFault, Symptom]],
    failure: Failure,
    elements: WrongElements,
    seen: Observation,
    left: Array,
) -> Iterator[tuple[list[KnownFault], Array]]:
    """Masks of what entries explain: first each alone, then each on the call as another one misreads it."""
    allowed = [(fault, symptom, _allowed(symptom, failure, elements)) for fault, symptom in ways]

    def alone(fault: KnownFault, symptom: Symptom, within: Array) -> Iterator[tuple[list[KnownFault], Array]]:
        for mask in symptom.predicted(seen) if symptom.predicts else [within]:
            yield [fault], within & mask.reshape(left.shape)
            if not (within & left).any():
                return

    # What may be anything comes last, so that it is not credited with what another entry predicts.
    for anything in (False, True):
        chosen = [
            way
            for way in allowed
            if (way[1].is_garbage or bool(way[1].unchecked)) == anything and way[2].any()
        ]
        # Interleaved, since one entry may have a hundred guesses to make where the next needs one.
        for guesses in itertools.zip_longest(*itertools.starmap(alone, chosen)):
            yield from filter(None, guesses)
    for fault, symptom, within in allowed:
        others = [way for way in allowed if way[0] is not fault and way[1].predicts and not way[1].is_garbage]
        if others and symptom.rereads and (within & left).any():
            for reading in symptom.readings(seen):
                for other, second, also_within in others:
                    for mask in second.predicted(reading.seen):
                        yield (
                            [fault, other],
                            within & also_within & reading.in_answer(mask).reshape(left.shape),
                        )


def _allowed(symptom: Symptom, failure: Failure, elements: WrongElements) -> Array:
    """The wrong elements that are of the symptom's kinds, and meet its `at`, `got`, `ulps` and `error`."""
    kinds = symptom.kinds
    if failure.kind == "precision":
        fits = np.full(elements.nonfinite.shape, "precision" in kinds)
    else:
        fits = np.where(elements.nonfinite, "nonfinite" in kinds, "value" in kinds)
        if "precision" in kinds and not fits.all():
            fits |= elements.imprecise
    if pattern := symptom.got:
        values = elements.got[elements.mask]
        bits, where = np.unique(bits_of(values), return_inverse=True)
        matches = [bool(pattern.fullmatch(number_text(one))) for one in bits.view(values.dtype)]
        fits &= np.array(matches)[where]
    if symptom.ulps:
        fits &= _each_meets(symptom.ulps, elements.ulps)
    if symptom.error:
        fits &= _each_meets(symptom.error, elements.errors)
    allowed = np.zeros(elements.mask.shape, bool)
    allowed[elements.mask] = fits
    return allowed & picked_by(elements.seen, symptom.at) if symptom.at and fits.any() else allowed


def _each_meets(condition: Condition, values: Array) -> Array:
    distinct, where = np.unique(values.astype(np.float64), return_inverse=True)
    return np.array([condition.met([value]) for value in distinct.tolist()])[where]
