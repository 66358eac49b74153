"""The session: the backends of a run, started and ready, with the runner that judges cases on them."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from opconform.adapters.contract import Declaration, NotInstalled, Unavailable
from opconform.adapters.names import unknown
from opconform.errors import UsageError
from opconform.judging.known import KnownFault, bundled_known, load_known
from opconform.reference import SWITCHES, Catalogue
from opconform.reference.op import Op
from opconform.reports import results
from opconform.running.backends import Backend
from opconform.running.runner import Runner
from opconform.tolerance import parse_tolerance
from opconform.workers.servers import Servers
from opconform.workers.targets import Target, default_specs, find_target, find_targets

if TYPE_CHECKING:
    from opconform.running.cluster import Cluster


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    timeout: float = 60.0  # seconds for one call
    judged_as: str = ""  # the backend whose dialect judges all
    known_files: tuple[Path, ...] = ()
    bundled_known: bool = True
    scheduler: str = ""  # the address of a Dask scheduler, on whose workers the backends then run
    edges: bool = True

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", self.device):
            raise UsageError(unknown("device", self.device, ["auto", "cpu", "cuda", "cuda:N"]))
        if not 0 < self.timeout <= 1e6:
            raise UsageError(f"the timeout must be above 0 and at most 1000000 seconds, not {self.timeout}")


class Session:
    """Starts the named backends, or with none named all that are installed. Close it, or use `with`."""

    def __init__(self, targets: Sequence[Target], settings: Settings, servers: Servers | None = None) -> None:
        self.settings, self.servers = settings, servers or Servers()
        self.runner = Runner(self.servers, settings.device, settings.timeout)
        self.absent: list[results.BackendInfo] = []
        self.cluster: Cluster | None = None
        self.named = bool(targets)
        wanted = targets or find_targets(default_specs())
        try:
            if settings.scheduler:
                from opconform.running import cluster

                self.cluster = cluster.Cluster(settings.scheduler, wanted, settings.device, settings.timeout)
            self.backends = self._start(wanted, named=self.named)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        if self.cluster:
            self.cluster.close()
        self.runner.close()
        self.servers.close()

    @property
    def catalogue(self) -> Catalogue:
        """The ops that a person may name in this run."""
        return _catalogue(self.backends)

    def by_catalogue(self) -> list[tuple[Catalogue, list[Backend]]]:
        """The backends, grouped by what the names of ops mean to them. Mostly there is one group."""
        return _by_catalogue(self.backends)

    def _start(self, targets: Sequence[Target], named: bool) -> list[Backend]:
        for target in targets:
            if not target.missing and not self.cluster:
                self.servers.of(target)  # all libraries load at once
        if all(target.bundled for target in targets):
            load_known(self.settings.known_files)  # so that a mistake shows without a wait
        judged_as = self._dialect_of(self.settings.judged_as) if self.settings.judged_as else None
        backends: dict[str, Backend] = {}
        # Libraries first, so that they keep the names by which their known faults go.
        for target in sorted(targets, key=lambda one: one.kernels):
            declarations = self._declarations(target, named)
            for adapter, declaration in declarations.items():
                _check_declaration(target, declaration)
                name, spec = _naming(target, adapter, len(declarations))
                if name in backends:  # such as old/kernels.py beside new/kernels.py
                    numbered = (f"{spec}#{number}" for number in itertools.count(2))
                    name = next(one for one in itertools.chain([spec], numbered) if one not in backends)
                backends[name] = Backend(
                    name, spec, target, adapter, declaration, judged_as, edges=self.settings.edges
                )
        names = [name.partition("@")[0] for name in backends]
        bundled = bundled_known(names) if self.settings.bundled_known else []
        for _catalogue, group in _by_catalogue(list(backends.values())):
            own = load_known(self.settings.known_files)
            backends |= {backend.name: _with_faults(backend, own, bundled) for backend in group}
        return list(backends.values())

    def _declarations(self, target: Target, named: bool) -> Mapping[str, Declaration]:
        try:
            if self.cluster:
                return self.cluster.declarations(target)
            if target.missing:
                raise NotInstalled
            return self.runner.worker(target).start()
        except NotInstalled:
            if named:
                raise UsageError(f"{target.spec} is not installed: {target.install}") from None
            self.absent.append(results.BackendInfo(target.spec, target.spec, install=target.install))
            return {}
        except Unavailable as error:
            advice = "" if named else "\nName the backends to run with -b, to leave this one out."
            raise UsageError(f"{target.spec}: {error}{advice}") from None

    def _dialect_of(self, spec: str) -> Mapping[str, str]:
        if spec == "torch":  # the default, so torch need not be installed
            return {}
        target = find_target(spec)
        declaration = next(iter(self._declarations(target, named=True).values()))
        self.runner.close()
        return {name: answer for name, (answer, _) in declaration.dialect.items()}


def _catalogue(backends: Sequence[Backend]) -> Catalogue:
    return Catalogue(op for backend in backends for op in backend.ops.values())


def _by_catalogue(backends: Sequence[Backend]) -> list[tuple[Catalogue, list[Backend]]]:
    groups: dict[frozenset[Op], list[Backend]] = {}
    everyone = _catalogue(backends).own
    for backend in backends:
        own = Catalogue((everyone | backend.ops).values()).own
        groups.setdefault(frozenset(own.values()), []).append(backend)
    return [(Catalogue(own), group) for own, group in groups.items()]


def _with_faults(backend: Backend, own: Sequence[KnownFault], bundled: Sequence[KnownFault]) -> Backend:
    record = backend.record()
    # A user's file that happens to be called torch.py gets no excuses, and nor does a user's op.
    excusable = not backend.target.kernels and not _catalogue([backend]).own
    return replace(
        backend,
        own_faults=[fault for fault in own if fault.applies_to(record)],
        bundled_faults=[
            fault for fault in bundled if fault.applies_to(record) and excusable
        ],
    )


def _naming(target: Target, adapter: str, siblings: int) -> tuple[str, str]:
    """A backend's name, and what `-b` takes to select it."""
    if not adapter:
        return target.spec, target.spec
    own, at, python = target.spec.rpartition("@") if target.python else (target.spec, "", "")
    spec = own if siblings == 1 else f"{own.partition('.py:')[0].removesuffix('.py')}.py:{adapter}"
    return adapter + at + python, spec + at + python


def _check_declaration(target: Target, declaration: Declaration) -> None:
    for name, (answer, _) in declaration.dialect.items():
        if name not in SWITCHES or answer not in SWITCHES[name].answers:
            raise UsageError(f"{target.spec} declares {name}: {answer}, and there is no such dialect")
    ops: dict[str, Op] = {}
    for scope in declaration.scopes:
        if ops.setdefault(scope.op, scope.declaration) != scope.declaration:
            raise UsageError(f"{target.spec} has two ops named {scope.op}; give one its own `backend`")
        try:
            parse_tolerance(scope.tolerance)
        except ValueError as error:
            raise UsageError(
                f"{target.spec}: the tolerance of {scope.op} is {scope.tolerance!r}, but {error}"
            ) from None
