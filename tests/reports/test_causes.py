from typing import get_args

import pytest

from opconform.reports.causes import diagnosis_of, words
from opconform.reports.results import Diagnosis, DiagnosisCode, Failure


def test_every_code_has_words_of_its_own():
    said = {words(Diagnosis(code, code, "b", 2)) for code in get_args(DiagnosisCode)}
    assert len(said) == len(get_args(DiagnosisCode))


@pytest.mark.parametrize(
    ("cause", "diagnosis"),
    [
        ("misses the last element", Diagnosis("tail", count=1)),
        ("misses the last 1,021 elements", Diagnosis("tail", count=1021)),
        ("drops the carry after 64 elements", Diagnosis("carry", count=64)),
        ("accumulates in bfloat16", Diagnosis("accumulator", "bfloat16")),
        ("follows the dialect empty_axis: none", Diagnosis("dialect", "empty_axis", "none")),
        ("ignores strides", Diagnosis("strides")),
        ("ignores eps", Diagnosis("argument", "eps")),
        ("raises {KeyError} at k.py:3", Diagnosis("located", "raises {KeyError} at k.py:3")),
    ],
)
def test_the_words_of_release_0_1_are_understood(cause, diagnosis):
    assert diagnosis_of(Failure("value", "", cause=cause)) == diagnosis
    assert words(diagnosis) == cause
