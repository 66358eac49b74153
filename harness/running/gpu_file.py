"""The one file that `opconform gpu-check` writes, with nothing in it about the person or their machine."""

import getpass
import json
import os
import re
import socket
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from opconform.reports.results import Result
from opconform.reports.store import encode_lines, read_results, replacing

SUMMARY_NAME = "summary.json"
# The folders of an absolute path, in text or in JSON. The file's own name tells where an error arose.
_FOLDERS = re.compile(r"""(?:(?<=\\[nt])|(?<![\w.)\]}/-]))/(?:[^\s/"'\\:,]+/)+""")


class Anonymiser:
    """Libraries and compilers put paths in their messages, and some put the host's or the user's name."""

    def __init__(self) -> None:
        roots = {os.path.expanduser("~"), os.getcwd(), sys.prefix, tempfile.gettempdir(), *sys.path}
        roots |= set(map(os.path.realpath, roots))
        # These may hold spaces, at which the pattern for any other path stops.
        known = sorted((root for root in roots if root.count(os.sep) > 1), key=len, reverse=True)
        self._roots = re.compile("|".join(map(re.escape, known)) or "(?!)")
        names = {socket.gethostname(), socket.gethostname().partition(".")[0]}
        with suppress(KeyError, OSError):  # a container's user may have no name
            names.add(getpass.getuser())
        words = sorted(filter(None, names), key=len, reverse=True)
        self._names = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, words))})(?![^\W_])")

    def without_paths(self, text: str) -> str:
        return _FOLDERS.sub(".../", self._roots.sub("/folder", text))

    def message(self, text: str) -> str:
        """Names go only from free text, since a user may be called "max"."""
        return self._names.sub("NAME", self.without_paths(text))

    def result(self, result: Result) -> Result:
        """Without its script, which its rerun command makes again."""
        failure = result.failure and replace(result.failure, message=self.message(result.failure.message))
        return replace(
            result, reason=result.reason and self.message(result.reason), failure=failure, script=""
        )


class GpuFile:
    """A zip file that is whole at every moment: a summary, and the results of each run so far."""

    def __init__(self, path: Path) -> None:
        self._path, self.anonymiser = path, Anonymiser()
        self._runs: dict[str, str] = {}

    def take_results(self, name: str, folder: Path) -> None:
        header, results = read_results(folder)
        lines = encode_lines([header, *map(self.anonymiser.result, results)]).decode()
        self._runs[f"{name}.jsonl"] = self.anonymiser.without_paths(lines)

    def save(self, summary: Mapping[str, Any]) -> None:
        members: Iterable[tuple[str, str]] = [
            (SUMMARY_NAME, self.anonymiser.without_paths(json.dumps(summary, indent=1))),
            *self._runs.items(),
        ]
        with replacing(self._path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in members:
                archive.writestr(name, text)
