"""The adapter contract: all that a new backend has to implement.

An adapter translates a call into its library's terms, and the answer back. It never computes, casts or
tidies, and it knows no tolerance. It runs in a worker process, where it may crash, hang and print.
Its module is imported once, and the class is made in a forked child: start no threads on import.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from opconform.adapters.exceptions import is_refusal, said
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.model.dtypes import Array
from opconform.reference.model.records import record
from opconform.simulator import errors as simulator

Outcome = TypeVar("Outcome")


class Fault(Exception):
    """The library raised, and that is a failure even on an invalid call. Findings are grouped by `cause`."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class Refusal(Fault):
    """The library refused the call. Nothing else meets an expected error."""


class Unsupported(Exception):
    """As `Adapter.lacks`, for what shows only once the call is under way. Never for a wrong answer."""


class CannotRun(Unsupported):
    """The backend declares the call, but it cannot be run here. The last line of a run counts these."""


class NotInstalled(Exception):
    """The library is absent. Raise it from `__init__` for a library that is not a Python module."""


class Unavailable(Exception):
    """The backend cannot run as asked, such as on a device that the library or the machine lacks."""


# What the harness makes its own verdict of, and so passes through an adapter.
NOT_THE_LIBRARYS = (MemoryError, Unsupported, Fault, simulator.Unsupported, simulator.KernelFault)


@contextmanager
def refusals(kinds: type[Exception] | tuple[type[Exception], ...] = Exception) -> Iterator[None]:
    """Put this around the library's own call, and nothing else: its exceptions become a `Refusal`."""
    try:
        yield
    except NOT_THE_LIBRARYS:
        raise
    except kinds as error:
        raise (Refusal if is_refusal(error) else Fault)(said(error)) from error


@dataclass(frozen=True)
class Variant:
    """One of several ways in which a backend may run a call, such as a configuration of an autotuner."""

    name: str
    setup: str  # for a script: a statement, and the context manager that it makes available
    context: str


@dataclass(frozen=True)
class Declaration:
    library: str
    version: str
    scopes: Sequence[Scope]  # an op without one is unsupported
    device: str = "cpu"
    # The switches on which the library differs from PyTorch: name -> (answer, where that is documented).
    dialect: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    adopts_dialect: bool = False  # it follows `call.dialect`, whatever that is
    digest: str = ""  # of code that has no version, so that `--resume` and a merge notice a change

    def __post_init__(self) -> None:
        # A library's own subclass of str would import that library wherever this is unpickled.
        object.__setattr__(self, "version", str(self.version))


@record
class Answer:
    """Each output in logical order, with gradients named "grad.x".

    If the call has a destination, the first output is what the destination holds afterwards.
    """

    outputs: Mapping[str, Array]
    layouts: Mapping[str, str] = field(default_factory=dict)  # as the library reports them, by tensor
    overwritten: Collection[str] = ()  # the inputs, and "grad", that the backend declares it may write
    bypassed: bool = False  # the wrapper of a Triton kernel answered without launching one


class Adapter:
    declaration: Declaration
    lookahead = 0  # how many calls are rehearsed before the first of them is run
    # Whether `run` and `script` also take a `GraphCall`, whole. If not, a graph comes one step at a time.
    takes_graphs = False

    def __init__(self, device: str) -> None:
        """`device` is "cpu", "cuda", or "auto" if the user named none. Sets `declaration`."""
        raise NotImplementedError

    def lacks(self, call: Call) -> str | None:
        """Why the library does not support a call that is inside a scope, if it does not."""
        return None

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        """Make the call on `memory`, which holds each input by name, "out" and "grad".

        The harness checks that memory afterwards. If the library works on a copy, as on a GPU, copy it
        back. If the library chooses the destination's layout, replace `memory["out"]`.
        """
        raise NotImplementedError

    def rehearse(self, call: Call, memory: dict[str, Placed]) -> None:
        """See a call that will soon be run, so that one run of a compiler can serve many. Set `lookahead`.

        `memory` is thrown away. So is an exception, which `run` should meet again. Not every call is seen.
        """

    def each_way(self, call: Call, attempt: Callable[[], Outcome]) -> list[tuple[Variant | None, Outcome]]:
        """Call `attempt`, which calls `run` on new memory, once for each variant. All are judged."""
        return [(None, attempt())]

    def healthy(self) -> bool:
        """Asked after an exception. False gets the next call a new process, as after a CUDA error."""
        return True

    def script(self, call: Call) -> str | None:
        """Python source that makes the same call with the library alone, for a bug report.

        It starts from NumPy arrays: `arrays[name]` for each input, "out" and "grad", strided as in
        `Placed.stored`, and `arrays["x.indices"]` for a sparse input. It leaves NumPy arrays in a
        dict `outputs`. `np` and `ml_dtypes` are imported. Two blank lines part its imports and
        definitions from the call itself, which may be repeated.
        """
        return None
