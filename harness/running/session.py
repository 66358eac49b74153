"""A session: the backends of a run, started when first needed, and the runner that judges cases on them."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from opconform.adapters.contract import Declaration, NotInstalled, Unavailable
from opconform.adapters.names import unknown
from opconform.errors import UsageError
from opconform.judging.known import KnownFault, bundled_known, load_known
from opconform.reference import OPS, SWITCHES, Catalogue
from opconform.reference.op import Op
from opconform.reports.results import BackendInfo
from opconform.running.backends import Backend
from opconform.running.runner import Runner
from opconform.tolerance import parse_tolerance
from opconform.workers.gpus import NoGpu
from opconform.workers.servers import Servers
from opconform.workers.targets import Target, default_specs, find_target, find_targets
from opconform.workers.worker import Workers

if TYPE_CHECKING:
    from opconform.running.cluster import Cluster

_Read = TypeVar("_Read")


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    timeout: float = 60.0  # seconds for one call
    judged_as: str = ""  # the backend whose dialect judges all
    known_files: Sequence[Path] = ()
    bundled_known: bool = True
    scheduler: str = ""  # the address of a Dask scheduler, on whose workers the backends then run
    edges: bool = True
    against: Path | None = None  # the problem that the targets solve

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", self.device):
            raise UsageError(unknown("device", self.device, ["auto", "cpu", "cuda", "cuda:N"]))
        if not 0 < self.timeout <= 1e6:
            raise UsageError(f"the timeout must be above 0 and at most 1000000 seconds, not {self.timeout}")

    def workers(self, servers: Servers) -> Workers:
        return Workers(servers, self.device, self.timeout, loading=max(5 * self.timeout, 10))


class Session(ExitStack):
    """The named backends, or with none named all that are installed. Close it, or use `with`."""

    def __init__(self, targets: Sequence[Target], settings: Settings, servers: Servers | None = None) -> None:
        super().__init__()
        self.settings, self.named = settings, bool(targets)
        self._targets, self._servers = targets or find_targets(default_specs()), servers or Servers()
        self.runner = Runner(settings.workers(self._servers))
        self.absent: list[BackendInfo] = []  # known once the backends are
        self.without_gpu: dict[str, str] = {}  # the default backends that were left out, and why
        self.callback(self._servers.close)
        self.callback(self.runner.workers.close)

    @functools.cached_property
    def cluster(self) -> "Cluster | None":
        if not (settings := self.settings).scheduler:
            return None
        from opconform.running.cluster import Cluster

        cluster = Cluster(settings, self._targets)
        self.callback(cluster.close)
        return cluster

    @functools.cached_property
    def backends(self) -> list[Backend]:
        """Waits until each has loaded. Raises UsageError."""
        readings = self.read(functools.partial(load_known, self.settings.known_files))
        own = {name: faults for faults, names in readings for name in names}
        bundled = bundled_known(own) if self.settings.bundled_known else []
        return [_with_faults(backend, own[backend.name], bundled) for backend in self._declared]

    def catalogue(self) -> Catalogue:
        """The ops that a person may name in this run."""
        return OPS if all(target.bundled for target in self._targets) else Catalogue(_own_ops(self._declared))

    def read(self, load: Callable[[Callable[[], Catalogue]], _Read]) -> list[tuple[_Read, list[str]]]:
        """What `load` makes of some files, with the names of the backends that it holds for.

        Only a file that names a user's op waits for the backends, so other mistakes show at once.
        Where two backends give one name to different ops, the files are read for each.
        """
        catalogue = functools.cache(self.catalogue)
        readings, groups = [], dict[frozenset[Op], list[str]]()
        first = load(catalogue)
        usual = catalogue().own if catalogue.cache_info().currsize else {}
        for backend in self._declared:
            own = {op.name: op for op in _own_ops([backend]) if op.name in usual}
            groups.setdefault(frozenset((usual | own).values()), []).append(backend.name)
        for ops, names in groups.items():
            same = ops == frozenset(usual.values())
            readings.append((first if same else load(functools.partial(Catalogue, ops)), names))
        return readings

    @functools.cached_property
    def _declared(self) -> list[Backend]:
        """The backends, still without their known faults."""
        for target in self._targets:
            if not target.missing and not self.cluster:
                self._servers.of(target)  # all libraries load at once
        judged_as = self._dialect_of(self.settings.judged_as) if self.settings.judged_as else None
        backends: dict[str, Backend] = {}
        # Libraries first, so that they keep the names by which their known faults go.
        for target in sorted(self._targets, key=lambda one: one.kernels):
            declarations = self._declarations(target, self.named)
            for adapter, declaration in declarations.items():
                _check_declaration(target, declaration)
                name, spec = _naming(target, adapter, len(declarations))
                if name in backends:  # such as old/kernels.py beside new/kernels.py
                    numbered = (f"{spec}#{number}" for number in itertools.count(2))
                    name = next(one for one in itertools.chain([spec], numbered) if one not in backends)
                backends[name] = Backend(
                    name, spec, target, adapter, declaration, judged_as, edges=self.settings.edges
                )
        # The reference runs on the CPU whatever is asked, and must not make a success of a run on no GPU.
        if self.without_gpu and all(one.declaration.device.startswith("cpu") for one in backends.values()):
            reasons = "".join(f"\n  {spec}: {why}" for spec, why in self.without_gpu.items())
            raise UsageError(f"no installed backend runs on {self.settings.device}:{reasons}")
        return list(backends.values())

    def _declarations(self, target: Target, named: bool) -> Mapping[str, Declaration]:
        try:
            if self.cluster:
                return self.cluster.declarations(target)
            if target.missing:
                raise NotInstalled
            return self.runner.workers.of(target).start()
        except NotInstalled:
            if named:
                raise UsageError(f"{target.spec} is not installed: {target.install}") from None
            self.absent.append(BackendInfo(target.spec, target.spec, install=target.install))
            return {}
        except Unavailable as error:
            if isinstance(error, NoGpu) and not named:
                self.without_gpu[target.spec] = str(error)
                return {}
            advice = "" if named else "\nName the backends to run with -b, to leave this one out."
            raise UsageError(f"{target.spec}: {error}{advice}") from None

    def _dialect_of(self, spec: str) -> Mapping[str, str]:
        if spec == "torch":  # the default, so torch need not be installed
            return {}
        if self.settings.device.startswith("cuda"):  # the backend that lends its dialect need not have a GPU
            with Session([find_target(spec)], replace(self.settings, device="cpu")) as on_cpu:
                return on_cpu._dialect_of(spec)
        declaration = next(iter(self._declarations(find_target(spec), named=True).values()))
        self.runner.workers.close()
        return {name: answer for name, (answer, _) in declaration.dialect.items()}


def _own_ops(backends: Iterable[Backend]) -> list[Op]:
    return [op for backend in backends for op in backend.ops.values() if op.origin]


def _with_faults(backend: Backend, own: Sequence[KnownFault], bundled: Sequence[KnownFault]) -> Backend:
    record = backend.record()
    # A user's file that happens to be called torch.py gets no excuses, and nor does a user's op.
    excusable = not backend.target.kernels and not _own_ops([backend])
    return replace(
        backend,
        own_faults=[fault for fault in own if fault.applies_to(record)],
        bundled_faults=[fault for fault in bundled if fault.applies_to(record) and excusable],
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
