"""A report's folder may be the user's own. It has one writer at a time, who touches only our files."""

import errno
import fcntl
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from opconform.reports.store import RESULTS_NAME, script_file

REPORT_NAME = "index.html"
JUNIT_NAME = "junit.xml"
MARKDOWN_NAME = "summary.md"
SCRIPT_MARK = "This script exits with an error for as long as that is so."

# What stands near the start of each file, if we wrote it.
_MARKS = {
    RESULTS_NAME: rb'\A\{ ?"format": ?\d+, ?"version": ?"[^"]*", ?"started":',
    REPORT_NAME: rb"<title>opconform: ",
    JUNIT_NAME: rb'\A[^\n]*\n<testsuites name="opconform"',
    MARKDOWN_NAME: rb"\A## opconform: ",
}
_SCRIPT = rb"\A(# [^\n]*\n)*# " + re.escape(SCRIPT_MARK.encode())
_DIGESTS = "scripts/.opconform.sha256"  # of the scripts as they were written
_START = 1 << 16  # bytes


@contextmanager
def claimed(folder: Path, names: Sequence[str] = (RESULTS_NAME, REPORT_NAME)) -> Iterator[None]:
    """Locks the folder for writing the files of these names, and scripts.

    Raises OSError if another process holds it, or if one of those would replace a file of the user's.
    """
    scripts = script_file(folder, 1).parent
    if scripts.exists() and not scripts.is_dir():
        raise _taken(scripts)
    for file in [*(folder / name for name in names), *_scripts(folder)]:
        if file.exists() and not _is_ours(file):
            raise _taken(file)
    folder.mkdir(parents=True, exist_ok=True)
    # A record lock, since forked processes do not inherit one.
    with open(folder / ".opconform.lock", "ab") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            message = "another run is writing here; wait for it, or choose another --out"
            raise BlockingIOError(errno.EAGAIN, message, str(folder)) from None
        yield


def remove_reports(folder: Path) -> None:
    """Removes what was made from earlier results, so that CI cannot take it for a report of new ones."""
    for file in filter(_is_ours, [folder / name for name in (REPORT_NAME, JUNIT_NAME, MARKDOWN_NAME)]):
        file.unlink()
    _remove_scripts(folder)


def write_scripts(folder: Path, scripts: Mapping[int, str]) -> None:
    """In place of the earlier ones, by the numbers of their findings."""
    _remove_scripts(folder)
    for number, script in scripts.items():
        file = script_file(folder, number)
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(script.encode())
    if scripts:
        (folder / _DIGESTS).write_text("".join(f"{_digest(file)}\n" for file in _scripts(folder)))


def _remove_scripts(folder: Path) -> None:
    """One that the user has edited is kept under another name."""
    listing = folder / _DIGESTS
    for file in filter(_is_ours, _scripts(folder)):
        if listing.exists() and (digest := _digest(file)) not in listing.read_text():
            file.rename(file.with_stem(f"{file.stem}-edited-{digest[:8]}"))
        else:
            file.unlink()
    listing.unlink(missing_ok=True)


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _scripts(folder: Path) -> list[Path]:
    """The files that have the name of a finding's script."""
    pattern = script_file(folder, "*")
    return [file for file in pattern.parent.glob(pattern.name) if re.fullmatch(r"\w+-[1-9]\d*", file.stem)]


def _is_ours(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return bool(re.search(_MARKS.get(file.name, _SCRIPT), opened.read(_START)))


def _taken(file: Path) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "this is not a report of ours; choose another --out", str(file))
