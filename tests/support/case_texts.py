"""Helpers for tests of case files."""

import textwrap

import numpy as np
import pytest

from opconform.casefile import CaseFileError, validate
from opconform.generation.inputs import build_call


def write(folder, text, name="a.cases.yaml"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return path


def one_case(body):
    """A file whose one case starts on line 2, with `body` from line 3."""
    return "cases:\n  - name: a\n" + textwrap.indent(textwrap.dedent(body).lstrip("\n"), "    ")


def cases_of(folder, text):
    (file,) = validate([write(folder, text)])
    return list(file)


def mistakes_of(folder, text):
    """Each as "line: cause"."""
    with pytest.raises(CaseFileError) as raised:
        validate([write(folder, text)])
    return [f"{mistake.line}: {mistake.cause}" for mistake in raised.value.mistakes]


def meaning(case):
    """All that decides a case's verdict, with its tensors as bytes."""

    def bits(array):
        return None if array is None else (array.dtype.name, array.shape, np.asarray(array).tobytes())

    def tensor(one):
        place = one and (one.shape, one.layout, one.strides)
        return one and (one.dtype, place, one.coalesced, bits(one.values), bits(one.indices))

    call = build_call(case)
    inputs = {name: tensor(one) for name, one in call.inputs.items()}
    args = {name: value if value == value else "nan" for name, value in case.args.items()}
    return (
        case.id,
        case.op,
        inputs,
        args,
        case.out,
        tensor(call.grad),
        case.repeat,
        case.spread,
        case.tolerance,
        case.dialect,
    )
