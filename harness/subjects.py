"""From what `opconform.check` was given to targets that judge those very objects."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opconform.adapters.user.devices import has_gpu_driver
from opconform.adapters.user.implements import DECLARED, Implementation
from opconform.adapters.user.loading import HELD, as_bound, through
from opconform.adapters.user.reach import held_by, reach_of
from opconform.errors import UsageError
from opconform.workers.targets import USER_KERNELS, Target, find_target

# A function decorated with `implements`, or whatever `-b` takes.
Subject = Callable[..., Any] | str | os.PathLike[str]

# Each of these, once used, has threads or a device that a forked process waits on for ever.
_UNFORKABLE = frozenset({"jax", "jaxlib", "tensorflow", "numba", "taichi", "cupy", "warp"})
_POOLS = frozenset(
    {
        *("concurrent.futures.thread.ThreadPoolExecutor", "concurrent.futures.process.ProcessPoolExecutor"),
        *("multiprocessing.pool.Pool", "multiprocessing.pool.ThreadPool"),
    }
)


@contextmanager
def targets_of(subjects: Sequence[Subject], device: str, isolate: bool | None) -> Iterator[list[Target]]:
    keys = []

    def held(spec: str, declared: Sequence[Implementation], name: str, only: str = "") -> Target:
        HELD[id(declared)] = declared
        keys.append(id(declared))
        forks = _survives_fork(declared, device) if isolate is None else isolate
        arguments = (id(declared), name, only)
        factory = f"{USER_KERNELS}:from_caller"
        return Target(
            spec or name, factory, arguments, host="caller" if forks else "thread", selectable=bool(spec)
        )

    def target_of(subject: Subject) -> Target:
        if callable(subject):
            declared = _declarations(subject)
            return held(*_naming(subject, declared))
        if not isinstance(subject, str | os.PathLike):
            raise UsageError(f"{subject!r} is not a kernel, a file of kernels or a backend")
        target = find_target(os.fspath(subject))
        if target.file and not target.python and (running := _running_as(target.file)):
            declared = [as_bound(one) for one in DECLARED if one.files & running]
            return held(target.spec, declared, Path(target.file).stem, target.arguments[1])
        return target

    try:
        distinct = {id(subject): subject for subject in subjects}.values()
        yield list(dict.fromkeys(map(target_of, distinct)))
    finally:
        for key in keys:
            del HELD[key]


def _declarations(function: Callable[..., Any]) -> list[Implementation]:
    """Those of the object, or else of the first one that it wraps. It is the object that gets called."""
    for inner in filter(callable, held_by(function)):
        if found := [one for one in DECLARED if one.function is inner or _same_method(one.function, inner)]:
            return [through(function, one) for one in found]
    raise UsageError(f"{function!r} is not decorated with @opconform.implements")


def _same_method(first: Any, second: Any) -> bool:
    """Each mention of `Function.apply` makes a new object."""
    return inspect.isroutine(first) and inspect.isroutine(second) and bool(first == second)


def _naming(function: Any, declared: list[Implementation]) -> tuple[str, list[Implementation], str]:
    """What `-b` takes to select the function, if anything does, and its backend's name."""
    name, namespace = declared[0].name, declared[0].namespace
    file = namespace.get("__file__")
    if namespace.get(name) is function and file and os.path.isfile(file):
        return f"{os.path.relpath(file)}:{name}", declared, Path(file).stem
    return "", declared, name


def _running_as(file: str) -> set[str]:
    """The names under which the file is running now. To import it would be to run it a second time."""
    names = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
    names.add(getattr(sys.modules["__main__"], "__file__", None) or "")
    return {name for name in names if os.path.isfile(name) and os.path.samefile(name, file)}


def _survives_fork(declared: Sequence[Implementation], device: str) -> bool:
    torch = sys.modules.get("torch")
    on_gpu = device != "cpu" and any(one.arrays == "torch" for one in declared) and has_gpu_driver()
    # Even `torch.cuda.is_available()` starts the driver, and nothing tells whether that has happened.
    if on_gpu and torch and (torch.version.cuda or torch.version.hip):
        return False
    reach = reach_of(*[part for one in declared for part in (one.function, one.backward)])
    return not (_UNFORKABLE & reach.packages or _POOLS & reach.homes)
