"""The source files that belong to a user's file of kernels, found without running it."""

import modulefinder
from contextlib import suppress
from pathlib import Path

from opconform.adapters.user.scripts import module_of
from opconform.workers.targets import Target


def source_files(target: Target) -> set[Path]:
    return {file for path in (target.file, target.against) if path for file in _imported_files(Path(path))}


def _imported_files(path: Path) -> set[Path]:
    """The file, and what it imports from its own folder or package, directly or not."""
    root, name = module_of(path)
    finder = modulefinder.ModuleFinder([str(root)], excludes=["opconform"])
    # The worker that loads the file reports what is wrong with it.
    with suppress(ImportError, SyntaxError, ValueError, AttributeError):
        finder.run_script(str(path)) if root == path.parent else finder.import_hook(name)
    found = [getattr(module, "__file__", None) for module in finder.modules.values()]
    return {path, *map(Path, filter(None, found))}
