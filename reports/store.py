"""Reading and writing `results.jsonl`."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from opconform.reports import ResultsError
from opconform.reports.results import FORMAT, Header, Result

RESULTS_NAME = "results.jsonl"

_SURROGATE = re.compile("[\ud800-\udfff]")
_encoder = msgspec.json.Encoder()


class _Format(msgspec.Struct):
    """The one field that every release's header has."""

    format: int


class _Packed(Result):
    spec: msgspec.Raw = None  # type: ignore[assignment]


_decoders: dict[bool, msgspec.json.Decoder[Any]] = {
    False: msgspec.json.Decoder(Result),
    True: msgspec.json.Decoder(_Packed),
}


def encode_lines(items: Sequence[Header | Result]) -> bytes:
    try:
        return _encoder.encode_lines(items)
    except UnicodeEncodeError:  # Python holds a byte that is not UTF-8, as in a file's name, as a surrogate
        lines = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in msgspec.to_builtins(items))
        return _SURROGATE.sub(lambda match: "\\" + ascii(match[0])[1:-1], lines).encode()


def results_file(path: Path) -> Path:
    """The results file that `path`, a file or a run's folder, stands for."""
    return path / RESULTS_NAME if path.is_dir() else path


def script_file(folder: Path, finding: int | str) -> Path:
    """Where a report's folder holds the standalone script of the finding with this number."""
    return folder / "scripts" / f"finding-{finding}.py"


def read_results(path: Path, packed: bool = False) -> tuple[Header, Iterator[Result]]:
    """The header of a results file or a run's folder, and its results, which are read on demand.

    A last line that was cut off, as by `kill -9` or a full disk, is ignored. Anything else wrong
    raises `ResultsError`: here for the header, and from the iterator for a result.

    With `packed`, each `spec` stays unchecked JSON text, which is quicker where it is only passed on.
    """
    records = _records(results_file(path), _decoders[packed])
    return next(records), records


def _records(path: Path, decoder: msgspec.json.Decoder[Any]) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield _header(file.readline(), path)
            for number, line in enumerate(file, start=2):
                try:
                    yield decoder.decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                    cut_off = not line.endswith(b"\n") and not isinstance(error, msgspec.ValidationError)
                    if not cut_off and not line.isspace():
                        raise ResultsError(f"{path}:{number}: not a result: {error}") from None
    except OSError as error:
        raise ResultsError(f"{path}: {error.strerror}") from None


def _header(line: bytes, path: Path) -> Header:
    if not line:
        raise ResultsError(f"{path}:1: the file is empty")
    try:
        found = msgspec.json.decode(line, type=_Format).format
        if found > FORMAT:
            raise ResultsError(
                f"{path}:1: results format {found} is newer than format {FORMAT}, "
                "which this release reads; upgrade opconform"
            )
        return msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ResultsError(f"{path}:1: not the header of a results file: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole; after an error, `path` is as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
