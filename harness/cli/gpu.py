"""`opconform gpu-check`."""

import signal
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from opconform.cli import options
from opconform.errors import UsageError


def gpu_check(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = Path("gpu-check.zip"),
    ops: options.Ops = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="A rehearsal: few probes, and shapes too small to time.")
    ] = False,
    device: Annotated[str, typer.Option(metavar="cuda[:N]", help="All visible GPUs, or this one.")] = "cuda",
    jobs: options.Jobs = None,
    timeout: options.Timeout = 60,
) -> None:
    """Check on a GPU all that opconform cannot check without one, and write one file to send back.

    It judges the torch and triton backends on the card, times our kernels, and compares the card's results
    with the simulator's. The file holds no folder's name and nothing of your environment.

    \b
    Examples:
      opconform gpu-check
      opconform gpu-check --quick --op softmax --out rehearsal.zip
    """
    from opconform.reports.text import printable
    from opconform.running.gpu_check import GpuCheck, Request
    from opconform.workers.servers import Servers

    if not device.startswith("cuda"):
        raise typer.BadParameter("give cuda or cuda:N", param_hint="--device")
    if out.exists():
        raise UsageError(f"{out} is there already; remove it, or name another file with --out")
    if not out.parent.is_dir():
        raise UsageError(f"there is no folder {out.parent}")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # as when a job's time is up, or a connection drops
        if signal.getsignal(ending) is signal.SIG_DFL:  # not under nohup
            signal.signal(ending, signal.default_int_handler)
    request = Request(device, ops or (), quick, jobs, timeout)
    with tempfile.TemporaryDirectory(prefix="opconform-") as work, closing(Servers()) as servers:
        check = GpuCheck(request, out, Path(work), servers, lambda line: typer.echo(printable(line)))
        try:
            check.run()
            status = int(any(part["status"] != "passed" for part in check.parts.values()))
        except KeyboardInterrupt:
            status = 130
    with options.ending_with(status):
        typer.echo("Interrupted. " * (status == 130) + printable(f"The results are in {out}"))
