"""From a user's file, or from functions that the caller holds, to adapters. These run in a worker."""

import ast
import builtins
import functools
import hashlib
import importlib
import importlib.util
import inspect
import itertools
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from opconform.adapters.contract import Adapter, Unavailable
from opconform.adapters.exceptions import FRAMEWORKS
from opconform.adapters.scope import Scope, same_argument
from opconform.adapters.user.binding import Binding, Passed
from opconform.adapters.user.devices import choose_device
from opconform.adapters.user.dynamo import start_afresh
from opconform.adapters.user.implements import DECLARED, Implementation
from opconform.adapters.user.kernels import UserKernels
from opconform.adapters.user.options import DeclarationError
from opconform.adapters.user.reach import held_by, wrapped_by
from opconform.adapters.user.scripts import module_of
from opconform.reference.model.dtypes import NUMPY
from opconform.simulator import simulate

# What `opconform.check` was given, by a key. Its worker shares the caller's memory, or has a copy of it.
HELD: dict[int, Sequence[Implementation]] = {}

_CHECKS = ("check", "assert_conforms", "assert_matches")
_HARMLESS = frozenset({*_CHECKS, *(f"opconform.{name}" for name in _CHECKS), "print", "exit", "sys.exit"})


def from_file(device: str, file: str, only: str, original: str = "", against: str = "") -> dict[str, Adapter]:
    """The backends in a file. If it is a copy, scripts name the `original`.

    `against` is a problem in KernelBench's form, of which the file is a solution.
    """
    path, chosen = Path(file), choose_device(device)
    start_afresh()
    loaded = set(sys.modules)
    with ExitStack() as stack:
        if chosen == "cpu":
            own = re.search(rb"(?m)^\s*(import|from) .*\btriton\b", path.read_bytes())
            stack.enter_context(simulate() if own else _gpu_once_triton_is_imported())
        names = import_file(path)
    digest = _digest_modules(sys.modules.keys() - loaded)
    if against:
        from opconform.adapters.user import kernelbench

        declared = [kernelbench.declared(names, against, chosen)]
        digest = hashlib.sha256(digest.encode() + Path(against).read_bytes()).hexdigest()
    else:
        declared = list(map(as_bound, DECLARED))
    groups = chosen_backends(declared, path.stem, only)
    return {
        name: UserKernels(device, group, path.name, path, original, digest) for name, group in groups.items()
    }


def _digest_modules(names: Iterable[str]) -> str:
    """Of the versions of installed packages, and the contents of all other files."""
    parts = set()
    for name in names:
        module = getattr(sys.modules[name], "__dict__", {})
        file = module.get("__file__")
        if name.partition(".")[0] in FRAMEWORKS or not isinstance(file, str) or not Path(file).is_file():
            continue
        if not {"site-packages", "dist-packages"} & set(Path(file).parts):
            parts.add(hashlib.sha256(Path(file).read_bytes()).hexdigest())
        elif "." not in name:
            parts.add(f"{name} {module.get('__version__')}")
    return hashlib.sha256(ascii(sorted(parts)).encode()).hexdigest()


def from_caller(device: str, key: int, name: str, only: str = "") -> dict[str, Adapter]:
    """The backends of the very objects that `opconform.check` was given. Nothing is imported."""
    if any(one.arrays == "torch" for one in HELD[key]):
        start_afresh()
    groups = chosen_backends(HELD[key], name, only)
    return {backend: UserKernels(device, group, name) for backend, group in groups.items()}


def as_bound(declared: Implementation) -> Implementation:
    """With the decorators that stand above `implements`, since the function's callers get those too."""
    function, namespace = declared.function, declared.namespace
    bound = namespace.get(declared.name)
    if bound is function:
        return declared
    # A name that it has lost stands for whatever holds it. Any other, as of a factory's result, must say so.
    outers = [bound] if callable(bound) and any(one is function for one in held_by(bound)) else []
    for other in filter(callable, list(namespace.values())):
        if any(one is function for one in wrapped_by(other)):
            outers.append(other)
    if not outers or any(one.function is outer for one in DECLARED for outer in outers):
        return declared  # each is then judged as it was declared
    return through(outers[0], declared)


def through(outer: Callable[..., Any], declared: Implementation) -> Implementation:
    """The declaration, for a callable that wraps the function and may have other names for its parameters."""

    def bind() -> Binding:
        binding = declared.bind()
        if outer is declared.function or not inspect.isfunction(outer):
            return binding
        own = inspect.signature(outer, follow_wrapped=False).parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in own.values())
        if takes_any or all(keyword in own for keyword, _ in binding.passed if keyword):
            return binding
        return replace(binding, passed=[Passed(None, names) for _, names in binding.passed])

    return replace(declared, function=outer, bind=bind)


def import_file(path: Path) -> dict[str, Any]:
    """Import it as Python would: its siblings can be imported, and so can the package that holds it."""
    root, name = module_of(path)
    sys.path.insert(0, str(root))
    if root != path.parent:
        return vars(importlib.import_module(name))
    # Under its own name, a file called torch.py or random.py would replace that module.
    taken = name in sys.modules or name in sys.stdlib_module_names or "." in name
    name = f"opconform_kernels_{name}" if taken else name
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From source: cached bytecode can miss an edit made within the same second.
    tree = ast.parse(path.read_bytes(), path)
    own = {one.name for one in tree.body if isinstance(one, ast.FunctionDef)}
    while tree.body and _only_checks(tree.body[-1], _HARMLESS - own):
        tree.body.pop()
    try:
        exec(compile(tree, path, "exec", dont_inherit=True), module.__dict__)
    except SystemExit as ending:  # a script may end with the status of its own check
        line = next(
            at for frame, at in traceback.walk_tb(ending.__traceback__) if frame.f_globals is vars(module)
        )
        if ending.code or line < tree.body[-1].lineno:  # or else later kernels would go unjudged
            raise
    return vars(module)


def _only_checks(statement: ast.stmt, harmless: frozenset[str]) -> bool:
    """A script may end by checking its own kernels and printing. That is the work of the run itself."""
    called = {ast.unparse(one.func) for one in ast.walk(statement) if isinstance(one, ast.Call)}
    if isinstance(statement, ast.Assign) and not isinstance(statement.targets[0], ast.Name):
        return False
    verdict = isinstance(statement, ast.Assert) and ast.unparse(statement.test).endswith(".ok")
    return (
        isinstance(statement, ast.Assert | ast.Expr | ast.Assign)
        and bool(called or verdict)
        and called <= harmless
    )


@contextmanager
def _gpu_once_triton_is_imported() -> Iterator[None]:
    """A library of Triton kernels may ask about the GPU as it loads. Other code must find none."""
    stock: Callable[..., Any] = builtins.__import__

    def watching(name: str, globals: Any = None, *more: Any, **named: Any) -> Any:
        importer = str((globals or {}).get("__name__")).partition(".")[0]
        if name.partition(".")[0] == "triton" and importer not in ("torch", "triton", "opconform", "None"):
            builtins.__import__ = stock
            stack.enter_context(simulate())
        return stock(name, globals, *more, **named)

    with ExitStack() as stack:
        builtins.__import__ = watching
        try:
            yield
        finally:
            if builtins.__import__ is watching:
                builtins.__import__ = stock


def chosen_backends(
    declared: Sequence[Implementation], default: str, only: str = ""
) -> dict[str, list[Implementation]]:
    """With `only`, just the backend and the functions of that name."""
    if not declared:
        raise Unavailable("the file has no function decorated with @opconform.implements")
    backends = _into_backends([replace(one, bind=functools.cache(_bound(one))) for one in declared], default)
    chosen = {
        name: [one for one in group if only in ("", name, one.name)] for name, group in backends.items()
    }
    if not any(chosen.values()):
        raise Unavailable(f"the file has no backend or kernel {only!r}; it has {', '.join(backends)}")
    return {name: group for name, group in chosen.items() if group}


def _bound(declared: Implementation) -> Callable[[], Binding]:
    def bind() -> Binding:
        try:
            return declared.bind()
        except DeclarationError as error:
            raise Unavailable(f"{error}\n{declared.name} is declared at {declared.place}") from None

    return bind


def _into_backends(declared: Sequence[Implementation], default: str) -> dict[str, list[Implementation]]:
    """Two functions that could both take a call must both be judged, so the second gets its own backend."""
    backends: dict[str, list[Implementation]] = {}
    for one in declared:
        first = one.backend or default
        numbered = (f"{first}.{one.name}.{number}" for number in itertools.count(2))
        for name in itertools.chain([first, f"{first}.{one.name}"], numbered):
            if not any(
                one.op == other.op and _overlap(one.scope, other.scope) for other in backends.get(name, ())
            ):
                break
        group = backends.setdefault(name, [])
        namesakes = sum(other.name == one.name for other in group)
        group.append(replace(one, label=f"{one.name} #{namesakes + 1}" if namesakes else one.name))
    return backends


def _overlap(first: Scope, second: Scope) -> bool:
    def shared(one: Any, other: Any, everything: Any) -> set[Any]:
        return set(everything if one is None else one) & set(everything if other is None else other)

    if first.declaration != second.declaration:
        return True  # within a backend, a name means one op
    if not shared(first.dtypes, second.dtypes, NUMPY):
        return False
    ours, theirs = ({**one.choices, **{n: (v,) for n, v in one.fixed.items()}} for one in (first, second))

    def agree(name: str, ndim: int) -> bool:
        pairs = itertools.product(ours[name], theirs[name])
        return any(same_argument(first.declaration.signature, name, *pair, ndim) for pair in pairs)

    ranks = shared(first.ndim, second.ndim, range(65))
    return any(all(agree(name, ndim) for name in ours.keys() & theirs.keys()) for ndim in ranks)
