"""Mistakes in a file, and how they are gathered so that all are listed in one go."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from opconform.errors import UsageError


@dataclass(frozen=True, order=True)
class Mistake:
    file: str
    line: int  # 0 if there is none, as for a missing file
    cause: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.cause}" if self.line else f"{self.file}: {self.cause}"


class CaseFileError(UsageError):
    """Case files or known-faults files cannot be used. It prints one mistake on each line."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))
        super().__init__(self.mistakes)

    def __str__(self) -> str:
        return "\n".join(map(str, self.mistakes))


class Wrong(Exception):
    """Raised by the reader of one value. A line of 0 is filled in by whatever holds that value."""

    def __init__(self, cause: str = "", line: int = 0, found: Iterable[tuple[int, str]] = ()) -> None:
        self.found = [(line, cause)] if cause else list(found)

    def at(self, line: int) -> list[tuple[int, str]]:
        return [(own or line, cause) for own, cause in self.found]

    def mistakes(self, file: str, line: int) -> list[Mistake]:
        return [Mistake(file, *found) for found in self.at(line)]


@contextmanager
def gathering(mistakes: list[Mistake]) -> Iterator[None]:
    """Adds the mistakes of a CaseFileError to `mistakes`, and goes on after the block."""
    try:
        yield
    except CaseFileError as error:
        mistakes += error.mistakes
