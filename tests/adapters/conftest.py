"""Each library is loaded once for all these tests, since importing one takes up to six seconds."""

import functools
import math
from contextlib import ExitStack
from dataclasses import replace

import pytest

from opconform import UsageError
from opconform.casefile import bundled_files, load_cases
from opconform.running.session import Session, Settings
from opconform.running.suite import Selection, Suite
from opconform.workers.servers import Servers
from opconform.workers.targets import find_target


class Library:
    def __init__(self, session):
        self.session = session
        (self.backend,) = session.backends

    def judge(self, cases, known=True):
        backend = self.backend if known else replace(self.backend, bundled_faults=[])
        return self.session.runner.judge(list(cases), [backend])

    def judge_file(self, path, known=True):
        return self.judge(load_cases(path), known)

    def probes(self, ops, most):
        """Those of a standard run whose inputs have at most so many elements."""
        for case in Suite(Selection(ops=list(ops), only="probes"), self.session):
            sizes = [x.written if x.layout == "coo" else math.prod(x.shape) for x in case.inputs.values()]
            if not case.spread and max(sizes) <= most:
                yield case


@pytest.fixture(scope="session")
def library():
    """Gives the `Library` of a backend's name, or skips the test if that is not installed."""
    with ExitStack() as stack:
        # Else Inductor compiles and runs a test program for each instruction set that the CPU has.
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")
        servers = Servers()

        @functools.cache
        def load(name):
            session = Session([find_target(name)], Settings("cpu", timeout=600), servers)
            try:
                return Library(stack.enter_context(session))
            except UsageError as error:
                if "is not installed" not in str(error):
                    raise
                pytest.skip(str(error))

        yield load


@pytest.fixture(scope="session")
def bundled_cases():
    return [case for path in bundled_files() for case in load_cases(path)]
