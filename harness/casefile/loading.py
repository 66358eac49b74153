"""From a file to its cases, which are made on demand."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opconform.adapters.names import nearest, shown
from opconform.case import Case
from opconform.casefile import limits
from opconform.casefile.cases import CASE, Ops, read_case, read_name, resolved
from opconform.casefile.discovery import StrPath, origin_of
from opconform.casefile.fields import ARG_ALIASES, Fields
from opconform.casefile.matrix import Choice, Substitution, Variable, read_matrix
from opconform.casefile.mistakes import CaseFileError, Mistake, Wrong
from opconform.casefile.syntax import Map, Seq, as_node, read_documents
from opconform.casefile.tensors import TENSOR_TABLE
from opconform.reference import OPS

Check = Callable[[Case], list[Mistake]]

_CHECKED_IN_FULL = 1000  # combinations; of a larger matrix, loading tries each value of each variable
_GIVE_UP = 100  # wrong combinations, after which one case has shown all that it will
# Keys that may name an unused variable: a seed applies by itself, and the others came after format 1.
_FREE_NAMES = ("seed", "formula", "strides", "spread", "steps", "constants")
_KINDS = frozenset({"op", "formula", "steps"})
_PER_LINE = 3  # mistakes that further combinations may add to one line


@dataclass(frozen=True)
class _Template:
    """A case as written, with its defaults."""

    node: Map
    name: str
    variables: list[Variable]

    @property
    def count(self) -> int:
        return math.prod([len(variable.values) for variable in self.variables])

    def every_choice(self) -> Iterator[Choice]:
        return itertools.product(*[range(len(variable.values)) for variable in self.variables])

    def sample(self) -> Iterator[Choice]:
        if self.count <= _CHECKED_IN_FULL:
            return self.every_choice()
        sizes = [len(variable.values) for variable in self.variables]
        steps = range(min(max(sizes), _CHECKED_IN_FULL))
        # The last values come first: sizes are listed in rising order, and the largest may pass a limit.
        return (tuple([(-1 - step) % size for size in sizes]) for step in steps)


class CaseFile:
    """The cases of one file. Each iteration makes them anew, unless they are `kept`."""

    def __init__(self, path: Path, catalogue: Ops = OPS) -> None:
        self.path = path
        self._catalogue = catalogue
        self._origin = origin_of(path)
        self._templates: list[_Template] = []
        self._count = 0
        self.kept: list[Case] | None = None
        entries, self.mistakes = read_entries(path, "cases", CASE.keys)
        seen: dict[tuple[str, str], int] = {}
        for line, node, own in entries:
            try:
                self._add(node, own, seen)
            except Wrong as wrong:
                self.mistakes += wrong.mistakes(str(path), line)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Case]:
        """Raises CaseFileError at the end if a combination in a large matrix turns out to be wrong."""
        mistakes: list[Mistake] = []
        yield from self.cases(mistakes) if self.kept is None else self.kept
        if mistakes:
            raise CaseFileError(mistakes)

    def cases(
        self, mistakes: list[Mistake], check: Check | None = None, *, sample: bool = False
    ) -> Iterator[Case]:
        """The cases that can be read. What is wrong with the others, or by `check`, goes to `mistakes`."""
        for template in self._templates:
            before = len(mistakes)
            if check and template.count > _CHECKED_IN_FULL:
                # A size past a limit should not have to wait for all the combinations before it.
                deque(self._expand(template, template.sample(), mistakes, None), 0)
            if len(mistakes) == before:
                choices = template.sample() if sample else template.every_choice()
                yield from self._expand(template, choices, mistakes, check)

    def _add(self, node: Any, own: Collection[str], seen: dict[tuple[str, str], int]) -> None:
        case = Fields(node, "case", CASE.keys)
        case.require("name")
        name = case.read("name", read_name, default=f"line {node.line}")
        variables = case.read("matrix", read_matrix, default=None if case.has("matrix") else [])
        if variables is None or case.misspelt("matrix"):
            case.finish()
        template, substitution = _Template(node, name, variables), Substitution(node, variables)
        case.found += substitution.found
        for position, variable in enumerate(variables):
            unused = position not in substitution.used and not substitution.found
            if unused and "matrix" in own and self._seems_to_apply(variable.name, node):
                cause = f"matrix: {variable.name} is never used; write ${variable.name} where it applies"
                case.found.append((variable.line, cause))
        key = str(node.get("op") or node.get("formula")), name
        if key in seen and not key[0].startswith("$"):
            case.refuse("name", f"duplicate name {shown(name)}, first on line {seen[key]}")
        elif template.count > limits.CASES - self._count:
            case.refuse("matrix", f"the matrix takes the file past the limit of {limits.CASES:,} cases")
        elif not substitution.found:
            self._templates.append(template)
            self._count += template.count
        seen.setdefault(key, node.lines.get("name", node.line))
        case.finish()

    def _seems_to_apply(self, variable: str, node: Map) -> bool:
        """A variable that is named like a key shows in the id as if it applied, so it must be used."""
        ops = resolved(self._catalogue) if node.get("formula") else OPS
        args = [arg.name for op in ops.values() for arg in op.args]
        return variable not in _FREE_NAMES and variable in (
            *CASE.keys,
            *TENSOR_TABLE.keys,
            *ARG_ALIASES,
            *args,
        )

    def _expand(
        self, template: _Template, choices: Iterable[Choice], mistakes: list[Mistake], check: Check | None
    ) -> Iterator[Case]:
        node, variables = template.node, template.variables
        fill = Substitution(node, variables).fill
        origin = f"{self._origin}:{node.line}"
        # The op leads the id, so the variable that holds it is not repeated.
        labelled = [
            (at, one.labels)
            for at, one in enumerate(variables)
            if f"${one.name}" not in (node.get("op"), node.get("formula"))
        ]
        first: dict[Mistake, Choice] = {}
        counts: Counter[Mistake] = Counter()
        tried = wrong_choices = 0
        for choice in choices:
            tried += 1
            values = ",".join([labels[choice[at]] for at, labels in labelled])
            name = f"{template.name}[{values}]" if values else template.name
            try:
                case = read_case(fill(choice), None, name, origin, self.path, self._catalogue)
            except Wrong as wrong:
                found = wrong.mistakes(str(self.path), node.line)
            else:
                found = check(case) if check else []
                yield case
            if found:
                counts.update(set(found))
                first = dict.fromkeys(found, choice) | first
                wrong_choices += 1
                if wrong_choices == _GIVE_UP:
                    break
        per_line: Counter[int] = Counter()
        for mistake, choice in sorted(first.items(), key=lambda item: item[1]):
            if counts[mistake] < tried:
                per_line[mistake.line] += 1
                if per_line[mistake.line] > _PER_LINE:
                    continue
                values = ", ".join(one.labels[at] for one, at in zip(variables, choice, strict=True))
                mistake = Mistake(mistake.file, mistake.line, f"{mistake.cause} (with {values})")
            mistakes.append(mistake)


def read_entries(
    path: Path, key: str, entry_keys: Collection[str]
) -> tuple[list[tuple[int, Any, Collection[str]]], list[Mistake]]:
    """What each document lists under `key`: its line, the entry with its defaults, and its own keys."""
    documents, mistakes = read_documents(path)
    entries: list[tuple[int, Any, Collection[str]]] = []
    keys = [key, *entry_keys]
    for line, node in documents:
        try:
            for holder in _anchor_holders(node, keys) if isinstance(node, Map) else ():
                del node[holder]
            document = Fields(node, "the top level", keys)
            document.require(key)
            listed = document.node.get(key)
            if isinstance(listed, Seq) and listed:
                for own_line, entry in zip(listed.lines, listed, strict=True):
                    entries.append((own_line, _with_defaults(entry, document.node, entry_keys), entry))
            elif listed is not None:
                document.refuse(key, f"{key} must be a list of at least one entry, each starting with '- '")
            document.finish()
        except Wrong as wrong:
            mistakes += wrong.mistakes(str(path), line)
    return entries, mistakes


def _anchor_holders(document: Any, keys: Collection[str]) -> Iterator[str]:
    """The top-level keys that are there only to hold anchors, and are no typo."""
    for key in document.keys() - keys:
        if key.startswith("x-") or (_holds_anchor(document[key]) and not nearest(key, keys, 0.8)):
            yield key


def _holds_anchor(value: Any) -> bool:
    if not isinstance(value, Map | Seq):
        return False
    return value.shared or any(map(_holds_anchor, value.values() if isinstance(value, Map) else value))


def _with_defaults(node: Any, document: Map, keys: Collection[str]) -> Any:
    """An entry of a document, with the document's value for each of `keys` that it leaves out."""
    if not isinstance(node, Map):
        return node
    if not _KINDS.isdisjoint(node):  # each replaces the others
        keys = set(keys) - _KINDS - ({"args"} if "steps" in node else {"constants", "dynamic"})
    defaults = {key: value for key, value in document.items() if key in keys}
    return Map(node.line, defaults | node, document.lines | node.lines)


def load_cases(path: StrPath, catalogue: Ops = OPS) -> CaseFile:
    """Raises CaseFileError. What the cases expect is not checked here: see `check_claims` and `validate`."""
    file = CaseFile(Path(path), catalogue)
    mistakes = list(file.mistakes)
    deque(file.cases(mistakes, sample=True), 0)
    if mistakes:
        raise CaseFileError(mistakes)
    return file


def case_from_document(document: Any, catalogue: Ops = OPS) -> Case:
    """The inverse of `case_document`. Raises CaseFileError."""
    try:
        node = Fields(as_node(document), "case", CASE.keys).node
        return read_case(node, None, read_name(node.get("name")), "", Path("document"), catalogue)
    except Wrong as wrong:
        raise CaseFileError(wrong.mistakes("document", 0)) from None
