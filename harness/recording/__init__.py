"""`opconform.record`: a case for each distinct call that a PyTorch model makes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from opconform.errors import UsageError
from opconform.recording.recording import Recording
from opconform.recording.watching import watched

__all__ = ["Recording", "record"]


@contextlib.contextmanager
def record(
    folder: str | os.PathLike[str],
    *,
    name: str = "model",
    values: bool = False,
    max_elements: int = 1 << 18,
    quiet: bool = False,
) -> Iterator[Recording]:
    """Write `folder/NAME.cases.yaml` from the calls that PyTorch makes in the block, and print a summary.

    With `values`, the cases hold the model's real weights and activations. Without, they hold random values
    of the same size. A tensor is cut to `max_elements`, as far as the axes that the op works along allow.
    """
    if not name or Path(name).name != name:
        raise UsageError(f"name must be a file's name with no folder, not {name!r}")
    if not isinstance(max_elements, int) or max_elements < 1:
        raise UsageError(f"max_elements must be a whole number above 0, not {max_elements!r}")
    recording = Recording(Path(folder, f"{name}.cases.yaml"), values, max_elements)
    with watched(recording.note):
        yield recording
    recording.write()
    if not quiet:
        print(recording)
