"""The script that starts a fork server, under an interpreter that need not have opconform installed.

Its arguments: the folder of each of our packages as JSON, the control socket, and modules to import.
"""

import importlib.util
import json
import sys
from importlib.machinery import ModuleSpec


class _Finder:
    """Finds our packages where the run has them, and nothing else of the run's environment."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        folder = self._folders.get(name)
        return importlib.util.spec_from_file_location(name, f"{folder}/__init__.py") if folder else None


def main() -> None:
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # this script's folder, whose modules would shadow others
    sys.meta_path.insert(0, _Finder(json.loads(sys.argv[1])))
    from opconform.workers.fork_server import serve_forks

    control, modules = int(sys.argv[2]), sys.argv[3:]
    del sys.argv[1:]
    serve_forks(control, modules)


if __name__ == "__main__":
    main()
