"""From what `-b` was given to how a worker makes that backend's adapters. Nothing is imported for it."""

import importlib.util
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from opconform.adapters.libraries.registry import ARRAY_API, BUNDLED
from opconform.adapters.names import unknown
from opconform.errors import UsageError

ENTRY_POINTS = "opconform.backends"
_LIBRARIES = "opconform.adapters.libraries"
USER_KERNELS = "opconform.adapters.user.loading"


@dataclass(frozen=True)
class Target:
    spec: str  # as `-b` takes it
    factory: str  # "module:callable", called with the device and then `arguments`
    arguments: tuple[Any, ...] = ()
    python: str = ""  # another interpreter
    preload: tuple[str, ...] = ()  # modules that are slow to import and safe to fork
    install: str = ""  # the command that installs its library
    missing: bool = False
    file: str = ""  # of a user's kernels
    against: str = ""  # the file of the problem that they solve, in KernelBench's form
    # Its workers are forked from a new interpreter or from the caller, or are threads of the caller.
    host: Literal["interpreter", "caller", "thread"] = "interpreter"
    selectable: bool = True  # False for a function that `-b` cannot name, such as one inside a test

    @property
    def kernels(self) -> bool:
        """Whether it stands for a user's own kernels."""
        return self.factory.startswith(USER_KERNELS)

    @property
    def bundled(self) -> bool:
        """Whether its adapter is ours, and so declares no op of its own."""
        return self.factory.startswith(_LIBRARIES)

    def copied_to(self, folder: str) -> "Target":
        """On a machine that has the user's files under this folder. Scripts still name the originals."""
        if not self.file:
            return self
        against = self.against and folder + self.against
        return replace(self, arguments=(folder + self.file, self.arguments[1], self.file, against))

    @property
    def server(self) -> tuple[str, tuple[str, ...]]:
        """Targets that agree on this share a fork server."""
        return self.python, (self.factory.partition(":")[0], *self.preload)


def default_specs() -> list[str]:
    bundled = [name for name, backend in BUNDLED.items() if backend.by_default]
    return bundled + sorted(entry_points(group=ENTRY_POINTS).names - set(BUNDLED))


def find_targets(specs: Sequence[str], against: Path | None = None) -> list[Target]:
    targets = [find_target(spec) for spec in dict.fromkeys(specs)]
    return [_solution(target, against) for target in targets] if against else targets


def relative_to(folder: Path, spec: str) -> str:
    """A spec from a file in that folder, as it must be given in the current one."""
    name, at, python = spec.partition("@")
    if re.fullmatch(r".*\.py(:.+)?", name):
        name = _moved(folder, name)
    return name + at + (_moved(folder, python) if os.sep in python else python)


def _moved(folder: Path, path: str) -> str:
    if path.startswith(("~", os.sep)):
        return path
    return os.path.join(os.path.relpath(folder), path).removeprefix("./") if folder != Path.cwd() else path


def _solution(target: Target, problem: Path) -> Target:
    if not target.file or target.arguments[1]:
        raise UsageError(
            "with --against, each -b must name a file that holds a ModelNew, as in -b solution.py"
        )
    against = kernel_file_target(problem).file
    return replace(target, arguments=(target.file, "", "", against), preload=("torch",), against=against)


def find_target(spec: str) -> Target:
    name, at, python = spec.partition("@")
    if not at or os.path.isfile(spec.partition(".py:")[0].removesuffix(".py") + ".py"):
        return _local_target(spec)
    python = os.path.expanduser(python)
    if not (found := shutil.which(python)):
        raise UsageError(f"{spec}: there is no interpreter at {python}")
    # Not resolved: a virtual environment's interpreter is a link, and is known by where the link lies.
    return replace(_local_target(name), spec=spec, python=os.path.abspath(found), missing=False)


def _local_target(spec: str) -> Target:
    if bundled := BUNDLED.get(spec):
        missing = not all(map(_importable, bundled.needs))
        install = f"pip install '.[{bundled.extra}]' in a clone of opconform"
        return Target(spec, f"{_LIBRARIES}.{bundled.adapter}", install=install, missing=missing)
    if spec.startswith("array-api:"):
        module = spec.partition(":")[2].replace("-", "_")
        if not all(part.isidentifier() for part in module.split(".")):
            raise UsageError(f"{spec}: name a module, as in array-api:array_api_strict")
        top = module.partition(".")[0]
        install = f"install the package that provides the module {top}"
        return Target(
            spec, f"{_LIBRARIES}.{ARRAY_API}", (module,), install=install, missing=not _importable(top)
        )
    if match := re.fullmatch(r"(.*\.py)(?::(.+))?", spec, re.DOTALL):
        return kernel_file_target(Path(match[1]), match[2] or "")
    registered = entry_points(group=ENTRY_POINTS)
    if spec in registered.names:
        return Target(spec, f"{registered[spec].module}:{registered[spec].attr}")
    raise UsageError(
        unknown("backend", spec, [*BUNDLED, *sorted(registered.names), "array-api:MODULE", "FILE.py"])
    )


def kernel_file_target(path: Path, only: str = "") -> Target:
    """The kernels in a file; with `only`, those of that backend or that function."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    preload = ("torch",) if re.search(rb"(?m)^(import|from) torch\b", source) else ()
    spec, file = f"{path}:{only}" if only else str(path), os.path.abspath(path)
    return Target(spec, f"{USER_KERNELS}:from_file", (file, only), preload=preload, file=file)


def _importable(module: str) -> bool:
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:  # the namespace package that would hold it
        return False
    return spec is not None and spec.origin is not None  # a bare folder of that name is not the library
