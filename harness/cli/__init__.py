"""The `opconform` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
import traceback

import typer

from opconform import __version__
from opconform.cli import casefiles, faults, fuzzing, gpu, listing, reporting, running
from opconform.errors import UsageError
from opconform.reports import ResultsError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"opconform {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version and exit."
    ),
) -> None:
    """Write a case once, run it on every tensor library and on your own kernels, and get a verdict.

    \b
    Examples:
      opconform run                     bundled cases and probes, on every installed library
      opconform run -b my_kernels.py    probes on your own kernels
      opconform run cases/ -b torch     your case files, on PyTorch

    Exit status: 0 clean, 1 failures or work left unjudged, 2 bad usage or a mistake in a case file.
    """


app.command()(running.run)
app.command()(fuzzing.fuzz)
app.command()(reporting.report)
app.command()(reporting.diff)
app.command()(casefiles.validate)
app.command("list")(listing.list_things)
app.command()(casefiles.schema)
app.command()(casefiles.draft)
app.command()(faults.faults)
app.command()(gpu.gpu_check)


def main() -> None:
    # Imports make many objects and no garbage, and nothing is gained by collecting at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Runners already share the cores. On the small products of the reference and the simulator, BLAS
    # threads mostly wait for each other, and spin meanwhile.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # a name may hold what the terminal's encoding lacks
            stream.reconfigure(errors="backslashreplace")
    dispatch(sys.argv[1:])


def dispatch(arguments: list[str]) -> None:
    """Run a command. It ends in SystemExit, whatever happens."""
    try:
        app(arguments)
    except (UsageError, ResultsError) as error:
        _stop(str(error) if hasattr(error, "mistakes") else f"error: {error}")
    except OSError as error:
        _stop(f"error: {os.fspath(error.filename) + ': ' if error.filename else ''}{error.strerror or error}")
    except MemoryError:
        _stop("error: there is not enough memory; try smaller cases, or a smaller -j")
    except Exception:  # Python's own status for this is 1, which here means that a kernel failed
        _stop(f"{traceback.format_exc()}error: that is a bug in opconform")


def _stop(message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(2)
