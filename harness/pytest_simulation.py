"""pytest's `--simulate-gpu`. pytest loads this in every project, so it imports nothing unless asked."""

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest

_Call = Generator[None, Any, Any]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("simulate-gpu", "GPU tests on a CPU (opconform)")
    group.addoption(
        "--simulate-gpu",
        action="store_true",
        help="run PyTorch and Triton code that was written for a GPU on the CPU, as an H100 would",
    )
    group.addoption(
        "--simulate-gpu-allow",
        action="append",
        default=[],
        choices=["MaskedLaneUsed", "UndefinedValue", "Race"],
        help="do not fail a test for this kind of fault. Repeatable",
    )
    group.addoption(
        "--each-autotune-config",
        action="store_true",
        help="run a test again for each configuration of the Triton autotuners that it meets",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest.py, which may well import a library that asks for a GPU as it loads."""
    options = early_config.known_args_namespace
    if options.simulate_gpu:
        from opconform import simulator

        allow = [getattr(simulator, name) for name in options.simulate_gpu_allow]
        simulation = ExitStack()
        simulation.enter_context(simulator.simulate(allow=allow))
        early_config.add_cleanup(simulation.close)
        early_config.pluginmanager.register(_Simulation())
    if options.each_autotune_config:
        early_config.pluginmanager.register(_EachConfiguration())


class _Simulation:
    def pytest_report_header(self) -> str:
        return "GPU: an H100, simulated on the CPU by opconform"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Call:
        """What the simulator lacks is no failure of the test."""
        from opconform.simulator import Unsupported, watched

        try:
            with watched():
                return (yield)
        except Unsupported as lack:
            # At the test's own line, and not at this one.
            raise pytest.skip.Exception(str(lack), _use_item_location=True) from None

    pytest_runtest_setup = pytest_runtest_call


class _EachConfiguration:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Each run has fresh fixtures. The first that does not pass is reported, or else the last."""
        from _pytest.runner import runtestprotocol

        from opconform.simulator import configurations

        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for choice in configurations():
            with choice:
                # With the parent as the next item, only the test's own fixtures are torn down.
                reports = runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
            if not all(report.passed for report in reports):
                break
        ending = pytest.CallInfo.from_call(
            lambda: item.session._setupstate.teardown_exact(nextitem), "teardown"
        )
        if ending.excinfo:
            reports[-1] = item.ihook.pytest_runtest_makereport(item=item, call=ending)
        for report in reports:
            if (
                report.failed
                and str(choice)
                and (add_section := getattr(report.longrepr, "addsection", None))
            ):
                add_section("autotune configuration", f"{choice}\nwith {choice!r}: ...")
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True
