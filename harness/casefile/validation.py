"""Check many files, and list all their mistakes in one go."""

from array import array
from collections.abc import Callable, Iterable

import numpy as np

from opconform.adapters.names import shown
from opconform.case import Case
from opconform.casefile.cases import Ops
from opconform.casefile.claims import check_claims
from opconform.casefile.discovery import CASES_SUFFIX, StrPath, find_files, place_of
from opconform.casefile.loading import CaseFile
from opconform.casefile.mistakes import CaseFileError, Mistake, gathering
from opconform.reference import OPS

# Checked cases are kept, so that a run need not read them again, up to this many written numbers.
_KEPT = 10_000_000
_CASE = 100  # the numbers that take as much memory as a case


def validate(
    paths: Iterable[StrPath],
    selected: Callable[[Case], bool] | None = None,
    catalogue: Ops = OPS,
    claims: bool = True,
) -> list[CaseFile]:
    """Loads files and folders, and checks every case, and unless told not to, the claims of those selected.

    Raises CaseFileError.
    """

    def check(case: Case) -> list[Mistake]:
        return check_claims(case) if (selected is None or selected(case)) and claims else []

    mistakes: list[Mistake] = []
    files = []
    for path in find_files(paths, CASES_SUFFIX, mistakes=mistakes):
        with gathering(mistakes):
            files.append(CaseFile(path, catalogue))
    hashes = array("q")  # a set of the ids would take twenty times the memory
    room = _KEPT
    for file in files:
        mistakes += file.mistakes
        kept, left = [], room - _CASE * len(file)
        for case in file.cases(mistakes, check):
            hashes.append(hash(case.id))
            if (left := left - case.written) >= 0:
                kept.append(case)
        if left >= 0:
            file.kept, room = kept, left
    ordered = np.sort(np.frombuffer(hashes, np.int64))
    if repeated := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()):
        mistakes += _clashes(files, repeated)
    if mistakes:
        raise CaseFileError(mistakes)
    return files


def _clashes(files: list[CaseFile], hashes: set[int]) -> list[Mistake]:
    first: dict[str, str] = {}
    clashes: dict[str, Mistake] = {}  # one for each case as written
    for file in files:
        for case in file.cases([]):
            if hash(case.id) in hashes:
                if case.id in first and case.origin not in clashes:
                    other, line = place_of(first[case.id])
                    cause = f"duplicate id {shown(case.id)}, first at {other}:{line}; rename one"
                    clashes[case.origin] = Mistake(str(file.path), place_of(case.origin)[1], cause)
                first.setdefault(case.id, case.origin)
    return list(clashes.values())
