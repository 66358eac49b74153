"""The pytest plugin's hooks. pytest loads this in every project, so it imports nothing of ours at first."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

JUDGED = pytest.StashKey[dict[str, Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opconform", "tensor operator conformance (*.cases.yaml)")
    group.addoption(
        "--opconform-backend",
        action="append",
        default=[],
        metavar="BACKEND",
        help="run case files on this backend, as `opconform run -b` takes it. Repeatable. "
        "Default: the opconform_backends setting, or else all that are installed but torch-compile",
    )
    group.addoption("--opconform-device", default="auto", metavar="auto|cpu|cuda[:N]", help="the device")
    group.addoption(
        "--opconform-no-edges", action="store_true", help="leave out calls that no model would make"
    )
    group.addoption("--opconform-timeout", default=60.0, type=float, metavar="SECONDS", help="for one call")
    group.addoption("--opconform-as", default="", metavar="BACKEND", help="judge all by this one's dialect")
    group.addoption(
        "--opconform-known",
        action="append",
        default=[],
        metavar="FILE",
        help="a known-faults file. Repeatable",
    )
    group.addoption("--opconform-strict", action="store_true", help="fail where a known fault is fixed")
    parser.addini("opconform_backends", "the backends that case files run on", type="args")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.lower().endswith((".cases.yaml", ".cases.yml")):
        return None
    from opconform.pytest_items import CaseCollector

    return CaseCollector.from_parent(parent, path=file_path)


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # an xdist worker sees only some of the results
        config.pluginmanager.register(_Rule())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and JUDGED in item.stash:
        vars(report)["opconform"] = item.stash[JUDGED]
    return report


class _Rule:
    """Holds a session to the rule for success: a skip is no failure, but something must have been judged."""

    def __init__(self) -> None:
        self._evidence: list[dict[str, Any]] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if evidence := getattr(report, "opconform", None):
            self._evidence.append(evidence)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus or not self._evidence:
            return
        from opconform.pytest_items import session_outcome

        status, lines = session_outcome(self._evidence)
        session.exitstatus = status
        if lines and (reporter := session.config.pluginmanager.get_plugin("terminalreporter")):
            reporter.write_line("".join(f"\nopconform: {line}" for line in lines))
