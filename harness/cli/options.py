"""Options, and set-up, that several commands share."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from opconform.reference import Catalogue
    from opconform.running.session import Session


class Depth(StrEnum):
    quick = "quick"
    standard = "standard"
    deep = "deep"


def _complete_backend(incomplete: str) -> list[str]:
    from opconform.adapters.libraries.registry import BUNDLED

    files = map(str, Path().glob("*.py"))
    return [name for name in (*BUNDLED, *files) if name.startswith(incomplete)]


def _complete_op(incomplete: str) -> list[str]:
    from opconform.reference import OPS

    families = sorted({op.family for op in OPS.values()}.difference(OPS))
    return [name for name in (*families, *OPS) if name.startswith(incomplete)]


def positive(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds <= 1e6:
        raise typer.BadParameter("give a number of seconds above 0 and up to 1000000")
    return seconds


Backends = Annotated[
    list[str] | None,
    typer.Option(
        "--backend",
        "-b",
        metavar="BACKEND",
        autocompletion=_complete_backend,
        help="A library, NAME@PYTHON, array-api:MODULE or a file of kernels. Repeatable. "
        "[default: all that are installed, but torch-compile]",
    ),
]
Declaring = Annotated[
    list[str] | None,
    typer.Option("--backend", "-b", metavar="FILE", help="A file that declares formulas. Repeatable."),
]
Ops = Annotated[
    list[str] | None,
    typer.Option(
        "--op",
        metavar="OP",
        autocompletion=_complete_op,
        help="Only this op, or this family of ops. Repeatable.",
    ),
]
Out = Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the report and results go.")]
DeviceOption = Annotated[
    str,
    typer.Option(
        metavar="auto|cpu|cuda[:N]",
        autocompletion=lambda: ["auto", "cpu", "cuda"],
        help="With auto, Triton and your own torch kernels take a GPU if there is one.",
    ),
]
DepthOption = Annotated[Depth, typer.Option(help="How many probes to make.")]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs", "-j", metavar="N", min=1, help="Batches judged at once. [default: cores, up to 8]"
    ),
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", callback=positive, help="For one call.")]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Seeds the generated inputs.")]

DEFAULT_OUT = Path("conformance-report")


def _settings(
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="PROBLEM.py",
            help="A problem in KernelBench's form. Each -b FILE.py then holds its ModelNew.",
        ),
    ] = None,
    device: DeviceOption = "auto",
    timeout: Timeout = 60,
    judged_as: Annotated[
        str, typer.Option("--as", metavar="BACKEND", help="Judge every backend by this one's dialect.")
    ] = "",
    known_files: Annotated[
        list[Path] | None,
        typer.Option("--known", metavar="FILE", help="A known-faults file of your own. Repeatable."),
    ] = None,
    no_known: Annotated[bool, typer.Option("--no-known", help="Leave out the bundled known faults.")] = False,
    no_edges: Annotated[
        bool,
        typer.Option(
            "--no-edges", help="Leave out empty and 0-d tensors, NaN, infinities and values over 1,024."
        ),
    ] = False,
    scheduler: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = "",
) -> None:
    """The options that say how to judge, which `run` and `fuzz` share."""


def judging(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command those options, which it takes as `**settings` and passes to `session_of`."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    vars(command)["__signature__"] = inspect.Signature(
        [*own, *inspect.signature(_settings).parameters.values()]
    )
    command.__annotations__ |= _settings.__annotations__
    return command


@contextmanager
def session_of(
    specs: Sequence[str] | None,
    known_files: Sequence[Path] | None = None,
    no_known: bool = False,
    no_edges: bool = False,
    **others: Any,
) -> Iterator["Session"]:
    """The libraries begin to load in their own processes before this one imports NumPy and reads cases."""
    from opconform.workers.servers import Servers
    from opconform.workers.targets import default_specs, find_targets

    targets = find_targets(specs or default_specs(), others.get("against"))
    with closing(Servers()) as servers:
        for target in targets:
            if not target.missing and not others.get("scheduler"):
                servers.of(target)
        from opconform.running.session import Session, Settings

        settings = Settings(
            known_files=known_files or (), bundled_known=not no_known, edges=not no_edges, **others
        )
        with Session(targets if specs else [], settings, servers) as session:
            yield session
            for spec, why in session.without_gpu.items():
                typer.echo(f"{spec} was left out: {why}", err=True)


@contextmanager
def catalogue_of(specs: Sequence[str] | None) -> Iterator[Callable[[], "Catalogue"]]:
    """For a command that runs nothing."""
    if specs:
        with session_of(specs) as session:
            yield session.catalogue
    else:
        from opconform.reference import OPS

        yield lambda: OPS


@contextmanager
def ending_with(status: int) -> Iterator[None]:
    """Around what a command prints last. The status holds even if a reader such as `head` has left."""
    try:
        yield
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit):  # Rich makes the second of the first
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    raise typer.Exit(status)
