"""Case files as pytest collectors, with one test for each case and backend."""

import functools
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import msgspec
import pytest

from opconform.case import Case
from opconform.casefile import validate
from opconform.casefile.discovery import CASES_SUFFIX
from opconform.errors import UsageError
from opconform.judging.prepared import PreparedCase
from opconform.pytest_plugin import JUDGED
from opconform.reports.findings import Summary
from opconform.reports.overview import caveats
from opconform.reports.results import FAILING, Header, Result
from opconform.reports.success import succeeded
from opconform.reports.text import explain, printable
from opconform.running.backends import Backend
from opconform.running.header import make_header
from opconform.running.runner import BatchOptions
from opconform.running.session import Session, Settings
from opconform.running.suite import Selection, batches
from opconform.workers.targets import find_targets, relative_to

_QUICK = 0.1  # seconds for a batch
_FARTHEST = 128  # tests
# What the rule for success needs of a result.
_EVIDENCE = (
    "op",
    "backend",
    "verdict",
    "dtype",
    "code",
    "reason",
    "weak",
    "not_run",
    "kernel",
    "gradient",
    "trivial",
    "bypassed",
)
_OPTIONS = BatchOptions(accuracy=False, patient=False, seconds=_QUICK)


class _Shared:
    """The session that all case files of a pytest session share."""

    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        specs = option.opconform_backend or [
            relative_to(config.inipath.parent if config.inipath else Path.cwd(), spec)
            for spec in config.getini("opconform_backends")
        ]
        known = tuple(map(Path, option.opconform_known))
        settings = Settings(
            option.opconform_device,
            option.opconform_timeout,
            option.opconform_as,
            known,
            edges=not option.opconform_no_edges,
        )
        self.session = Session(find_targets(specs), settings)
        config.add_cleanup(self.session.close)
        by_id = bool(config.getoption("lf", False)) or all("::" in argument for argument in config.args)
        self.header = msgspec.structs.replace(make_header(self.session, Selection(only="cases")), by_id=by_id)
        self._told = False
        self._prepared: dict[int, PreparedCase] = {}  # of the last batch, by the identity of the case
        self._judged: dict[CaseItem, Result] = {}
        self._places: dict[pytest.Item, int] = {}
        # An xdist worker does not know its next tests, and pytest-timeout would blame one for another's hang.
        alone = hasattr(config, "workerinput") or config.pluginmanager.hasplugin("timeout")
        self._looks_ahead = not alone
        self._reach = 1

    def result(self, item: "CaseItem") -> Result:
        """Quick tests are judged along with those that follow, in batches that grow while they stay quick."""
        if item not in self._judged:
            began = time.monotonic()
            self._judge(self._batch_from(item))
            quick = self._looks_ahead and time.monotonic() - began < _QUICK
            self._reach = min(2 * self._reach, _FARTHEST) if quick else 1
        return self._judged.pop(item)

    def evidence(self, result: Result) -> dict[str, Any]:
        """What the rule for success needs of a result, as plain data that xdist can carry."""
        told, self._told = self._told, True
        fields = {name: getattr(result, name) for name in _EVIDENCE}
        return fields if told else {**fields, "header": msgspec.json.encode(self.header).decode()}

    def _batch_from(self, item: "CaseItem") -> list["CaseItem"]:
        # A user's hook may skip a test, to keep its case away from a device.
        if any(
            hook.plugin_name.endswith("conftest.py")
            for hook in item.ihook.pytest_runtest_setup.get_hookimpls()
        ):
            return [item]
        items = item.session.items
        self._places = self._places or {one: place for place, one in enumerate(items)}
        start = self._places.get(item, len(items)) + 1
        # A marker may skip a test, and another kind of test may change what a kernel finds.
        following = itertools.takewhile(
            lambda one: isinstance(one, CaseItem) and one.parent is item.parent and not one.own_markers,
            items[start : start + self._reach - 1],
        )
        batch = [item, *cast(Iterator[CaseItem], following)]
        return batch[: len(next(batches(one.case for one in batch)))]

    def _judge(self, batch: list["CaseItem"]) -> None:
        # A case's tests follow one another, so its inputs and its reference are made once.
        cases = {id(item.case): item.case for item in batch}
        self._prepared = {key: self._prepared.get(key) or PreparedCase(case) for key, case in cases.items()}
        for backend in self.session.backends:
            items = {
                self._prepared[id(one.case)]: one
                for one in batch
                if one.backend is backend and one not in self._judged
            }
            results = self.session.runner.judge_on(backend, list(items), _OPTIONS)
            self._judged |= {items[case]: result for case, result in results.items()}


_SHARED = pytest.StashKey[_Shared | UsageError]()


def _shared(config: pytest.Config) -> _Shared:
    if _SHARED not in config.stash:
        try:
            config.stash[_SHARED] = _Shared(config)
        except UsageError as error:
            config.stash[_SHARED] = error
    found = config.stash[_SHARED]
    if isinstance(found, UsageError):
        raise found
    return found


class CaseCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        if not self.path.name.endswith(CASES_SUFFIX):
            raise self.CollectError(f"{self.path}: rename the file to end in {CASES_SUFFIX}")
        try:
            session = _shared(self.config).session
            tests = [
                (case, backend)
                for files, names in session.read(functools.partial(validate, [self.path], None))
                for case in itertools.chain(*files)
                for backend in session.backends
                if backend.name in names
            ]
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        for case, backend in tests:
            name = f"{case.id}[{backend.name}]"
            # As text, the id is parsed as `--lf` parses it; built from the name, its brackets would not be.
            yield CaseItem.from_parent(
                self, name=name, nodeid=f"{self.nodeid}::{name}", case=case, backend=backend
            )


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, backend: Backend, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.case, self.backend = case, backend

    def runtest(self) -> None:
        shared = _shared(self.config)
        result = shared.result(self)
        self.stash[JUDGED] = shared.evidence(result)
        if result.counts_as == "unsupported":
            pytest.skip(printable(f"{self.backend.name}: {result.reason}"))
        if result.verdict == "known":
            title = next(fault.title for fault in self.backend.known if fault.id == result.known)
            pytest.xfail(f"{result.known}: {title}")
        if result.verdict in FAILING or (result.verdict == "fixed" and self.config.option.opconform_strict):
            pytest.fail(explain(result, shared.header), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        # For an xfail, pytest would parse the source of each frame, which costs as much as a hundred cases.
        if excinfo.errisinstance(pytest.xfail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, int(self.case.origin.rpartition(":")[2]) - 1, self.name


def session_outcome(evidence: list[dict[str, Any]]) -> tuple[pytest.ExitCode, list[str]]:
    """For a session in which no test failed: its status, and what to say of unjudged cases."""
    written = next(one["header"] for one in evidence if "header" in one)
    summary = Summary(Result("", **{name: one[name] for name in _EVIDENCE}) for one in evidence)
    header = msgspec.json.decode(written, type=Header)
    # pytest's own selection, such as `-k`, may leave a backend out.
    header = msgspec.structs.replace(
        header, backends=[b for b in header.backends if b.name in summary.counts]
    )
    lines = list(map(printable, caveats(summary, header)))
    if succeeded(summary, header):
        return pytest.ExitCode.OK, lines
    return pytest.ExitCode.TESTS_FAILED if summary.judged else pytest.ExitCode.NO_TESTS_COLLECTED, lines
