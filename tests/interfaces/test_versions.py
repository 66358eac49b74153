"""A library below the declared range is not blamed without a word."""

from importlib.metadata import version

import pytest

from opconform.workers.versions import age_warning


@pytest.mark.parametrize(
    ("library", "old"),
    [("numpy", "1.26.4"), ("onnxruntime", "1.9.0"), ("torch", "2.4.1+cu121"), ("array_api_strict", "2.0")],
)
def test_a_library_below_its_bound_is_named(library, old):
    assert age_warning(library, old).startswith(f"{library} {old} is older than ")


@pytest.mark.parametrize(
    ("library", "given"),
    [
        ("numpy", version("numpy")),
        ("numpy", "2.1.0rc1"),
        ("paddlepaddle", "0.0.0"),
        ("cupy", "1.0"),
        ("mine.py", ""),
    ],
)
def test_others_get_no_warning(library, given):
    assert age_warning(library, given) == ""
