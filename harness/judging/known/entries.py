"""The entries of known-faults files: how they are read, and to which backends and calls they apply."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from opconform.adapters.names import shown
from opconform.case import Case
from opconform.casefile import fields
from opconform.casefile.cases import Ops, read_case
from opconform.casefile.claims import check_claims
from opconform.casefile.discovery import BUNDLED, FAULTS_SUFFIX, StrPath, find_files
from opconform.casefile.fields import Fields, choice, each
from opconform.casefile.loading import read_entries
from opconform.casefile.mistakes import CaseFileError, Mistake, Wrong, gathering
from opconform.casefile.syntax import Map, read_documents
from opconform.generation.inputs import build_call
from opconform.judging.known.conditions import When, read_when, unmet
from opconform.judging.known.facts import fact_named
from opconform.judging.known.symptoms import Symptom, read_symptom
from opconform.reference import OPS, SWITCHES, Expectation, expect
from opconform.reports import results
from opconform.reports.results import BackendInfo

ENTRY_KEYS = (
    *("id", "title", "backend", "versions", "checked", "read_in", "device", "depends_on"),
    *("when", "fails", "why", "category", "against_docs", "documented_in", "case"),
)
CATEGORIES = ("fault", "documented", "policy")


@dataclass(frozen=True)
class KnownFault:
    id: str
    title: str
    backends: tuple[str, ...]  # names, which may hold `*`
    versions: str  # specifiers; empty for every version
    checked: str  # the latest version on which it was reproduced
    read_in: str  # the source code in which it was found, if it has never been reproduced
    device: str
    depends_on: str  # what else a machine needs to show the fault; empty if every one shows it
    when: tuple[When, ...]  # alternatives
    fails: tuple[Symptom, ...]  # alternatives
    why: str
    category: str  # one of CATEGORIES
    against_docs: str  # the source that the behaviour contradicts, if any
    documented_in: str  # the source that announces it, if any
    case: Case
    file: str
    line: int

    def record(self) -> results.KnownFaultInfo:
        checked = f" Last reproduced with version {self.checked}." * bool(self.checked)
        checked += f" Found by reading {self.read_in}, and not reproduced." * bool(self.read_in)
        return results.KnownFaultInfo(self.id, self.title, self.why + checked, self.category, self.warning)

    @property
    def warning(self) -> str:
        """What its author should be told, if anything."""
        accepted = next(filter(None, [symptom.unchecked for symptom in self.fails]), "")
        if not accepted:
            return ""
        keys = "`message`" if accepted == "exception" else "`instead`, `gives`, `ulps` or `error`"
        return (
            f"{self.file}:{self.line}: {self.id} accepts any {accepted}, so it can hide a new fault."
            f" Narrow its `fails` with {keys}."
        )

    def names(self, backend: str) -> bool:
        name = backend.partition("@")[0]
        return any(name == own or fnmatchcase(name, own) for own in self.backends)

    def applies_to(self, backend: BackendInfo) -> bool:
        return (
            self.names(backend.name)
            and _on(self.device, backend.device)
            and _within(self.versions, backend.version)
        )

    def covers(self, expectation: Expectation) -> bool:
        return any(unmet(when, expectation) is None for when in self.when)


def _on(wanted: str, device: str) -> bool:
    """A backend on a GPU reports "cuda (MODEL)", and every other one something that starts with "cpu"."""
    wanted, device = wanted.lower(), device.lower() or "cpu"
    if wanted in ("cpu", "cuda"):
        return device.startswith("cpu") == (wanted == "cpu")
    return wanted == "any" or wanted in device


def _within(versions: str, text: str) -> bool:
    if not versions:
        return True
    try:
        version = Version(text)
    except InvalidVersion:
        return False

    def admits(specifier: Any) -> bool:
        # A nightly build or a release candidate counts as its release, unless the bound is one too.
        plain = re.fullmatch(r"[\d.*]+", specifier.version)
        return bool(specifier.contains(version.base_version if plain else version, prereleases=True))

    return all(map(admits, SpecifierSet(versions)))


def load_known(paths: Iterable[StrPath], catalogue: Ops = OPS) -> list[KnownFault]:
    """The entries of files, and of the `*.faults.yaml` in folders, checked in full. Raises CaseFileError."""
    mistakes: list[Mistake] = []
    return _load(find_files(paths, FAULTS_SUFFIX, mistakes=mistakes), mistakes, catalogue, checked=True)


def bundled_known(backend_names: Iterable[str]) -> list[KnownFault]:
    """The bundled entries that name one of these backends, whatever its version.

    A file is read only if the first word of its name is a word in a backend's name.
    """
    names = [name.partition("@")[0] for name in backend_names]
    words = {word for name in names for word in re.split(r"\W", name)}
    files = sorted((BUNDLED / "known").glob(f"*{FAULTS_SUFFIX}"))
    entries = _load(
        [file for file in files if re.split(r"\W", file.name)[0] in words], [], OPS, checked=False
    )
    return [entry for entry in entries if any(map(entry.names, names))]


def _load(files: list[Path], mistakes: list[Mistake], catalogue: Ops, *, checked: bool) -> list[KnownFault]:
    entries: dict[str, KnownFault] = {}
    for path in files:
        nodes: list[Any] = []
        with gathering(mistakes):
            nodes, found = read_entries(path, "faults", ENTRY_KEYS)
            mistakes += found if found and not _lists_none(path) else []
        for line, node, _ in nodes:
            try:
                entry = _entry(node, path, catalogue)
            except Wrong as wrong:
                mistakes += wrong.mistakes(str(path), line)
                continue
            first = entries.setdefault(entry.id, entry)
            if first is not entry:
                cause = f"duplicate id {shown(entry.id)}, first at {first.file}:{first.line}"
                mistakes.append(Mistake(entry.file, entry.line, cause))
            if checked:
                mistakes += _check_case(entry, node.lines["case"])
    if mistakes:
        raise CaseFileError(mistakes)
    return list(entries.values())


def _lists_none(path: Path) -> bool:
    """As the draft of a run without failures does."""
    documents, mistakes = read_documents(path)
    return not mistakes and [node for _, node in documents] == [{"faults": []}]


def _entry(node: Any, path: Path, catalogue: Ops) -> KnownFault:
    entry = Fields(node, "entry", ENTRY_KEYS)
    entry.require("id", "title", "backend", "when", "fails", "why", "case")
    for key in ("backend", "when", "fails"):
        if node.get(key) == []:
            entry.refuse(key, f"{key} cannot be an empty list")
    identifier = entry.read("id", _id)
    case = entry.read("case", _case, identifier, path, catalogue)
    about_own = case and case.declaration.origin
    own = list((catalogue() if callable(catalogue) else catalogue).own.values()) if about_own else []
    fault = KnownFault(
        identifier,
        entry.read("title", fields.text, default="").strip(),
        entry.read("backend", each, _backend),
        entry.read("versions", _versions, default=""),
        entry.read("checked", fields.text, default=""),
        entry.read("read_in", fields.text, default="").strip(),
        entry.read("device", fields.text, default=""),
        entry.read("depends_on", fields.text, default="").strip(),
        entry.read("when", each, read_when, own),
        entry.read("fails", each, read_symptom, own),
        entry.read("why", fields.text, default="").strip(),
        entry.read("category", choice, "category", CATEGORIES, default="fault"),
        entry.read("against_docs", _source, default=""),
        entry.read("documented_in", fields.text, default="").strip(),
        case,
        str(path),
        node.line,
    )
    if fault.checked and fault.read_in:
        entry.refuse("read_in", "a fault that has been reproduced has `checked`, and no `read_in`")
    if fault.category == "documented":
        entry.require("documented_in")
    if fault.category != "fault" and fault.against_docs:
        entry.refuse("against_docs", "what contradicts the docs has the category fault")
    if case and case.declaration.estimate and any(way.needs_reference for way in fault.fails or ()):
        entry.refuse(
            "fails", "a formula is not judged again as another call; use gives, ulps, error or answers"
        )
    entry.finish()
    return fault


def _id(value: Any) -> str:
    if not re.fullmatch(r"[\w.+-]+", text := fields.text(value)):
        raise Wrong(f"use letters, digits, '-', '_' and '.', not {shown(value)}")
    return text


def _backend(value: Any) -> str:
    if "@" in (name := fields.text(value)):
        raise Wrong("leave out the part from '@' on; `versions` tells installations apart")
    return name


def _source(value: Any) -> str:
    if not isinstance(value, str):
        raise Wrong("name the page that the behaviour contradicts, or leave the key out if there is none")
    return value.strip()


def _versions(value: Any) -> str:
    text = fields.text(value).strip()
    if re.fullmatch(r"\d+(\.\d+)*(\.\*)?", text):
        text = f"=={text.removesuffix('.*')}.*"
    try:
        return ",".join(str(Specifier(part)) for part in text.split(","))
    except InvalidSpecifier:
        raise Wrong(f'expected specifiers such as ">=2.11,<2.14", not {shown(value)}') from None


def _case(node: Any, identifier: str, path: Path, catalogue: Ops) -> Case:
    if isinstance(node, Map) and "matrix" in node:
        raise Wrong("a minimal case is one call, so it has no matrix", node.lines["matrix"])
    return read_case(node, "known", str(identifier), "known", path, catalogue)


def _check_case(entry: KnownFault, line: int) -> list[Mistake]:
    """The minimal case must be valid, and be one of the entry's calls in some dialect."""
    if mistakes := check_claims(entry.case):
        return [Mistake(entry.file, mistake.line or line, mistake.cause) for mistake in mistakes]
    call, dialect = build_call(entry.case), entry.case.dialect
    usual = expect(call, dialect)
    if entry.covers(usual):
        return []
    asked = [name for name in usual.call.dialect if name not in dialect]
    for answers in itertools.product(*[SWITCHES[name].answers for name in asked]):
        if entry.covers(expect(call, {**dict(zip(asked, answers, strict=True)), **dialect})):
            return []
    facts = [str(unmet(when, usual)) for when in entry.when]
    found = "; ".join(
        f"its {name} is {list(fact_named(name).values(usual))}" for name in dict.fromkeys(facts)
    )
    return [Mistake(entry.file, line, f"the case is not one of the calls that `when` describes: {found}")]
