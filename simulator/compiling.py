"""Stands in for `triton.compile`: it stops at Triton's IR, and gives a kernel that runs in the simulator."""

import dataclasses
import functools
import hashlib
import os
import threading
from collections import defaultdict, namedtuple
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import triton
from triton._C import libtriton
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import CompiledKernel, filter_traceback, make_backend
from triton.runtime.cache import get_cache_manager
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from opconform.simulator import descriptors, frontend, linking
from opconform.simulator.errors import KernelFault, TooLarge, Unsupported
from opconform.simulator.launching import Translation, flattened, launch, pointer_names
from opconform.simulator.usage import counts, noted

TARGET = GPUTarget("cuda", 90, 32)
MAX_THREADS = 1024
# Only the rest of the compiler knows these. They are small and not zero, since callers divide by them.
REGISTERS, SHARED_BYTES = 32, 1024

_BEFORE_TMA = 80  # for such a card, the compiler itself turns descriptors into masked loads and stores
_THREAD = threading.local()
_CACHED = "simulated.ttir"


def _context(backend: Any) -> Any:
    """Making one takes a third as long as the IR of a small kernel, so each thread keeps its own."""
    if not hasattr(_THREAD, "context"):
        _THREAD.context, _THREAD.helpers = ir.context(), defaultdict(dict)
        ir.load_dialects(_THREAD.context)
        backend.load_dialects(_THREAD.context)
    return _THREAD.context


def ir_text(source: Any, backend: Any, options: Any) -> str:
    context, functions = _context(backend), backend.get_codegen_implementation(options)
    try:
        module = linking.linked(
            lambda: source.make_ir(TARGET, options, functions, backend.get_module_map(), context),
            context,
            _THREAD.helpers[str(options), os.environ.get("TRITON_F32_DEFAULT")],
        )
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, TooLarge):  # Triton wraps what a helper's generator raises
            cause = cause.__cause__
        if cause:
            raise cause from None
        filter_traceback(error)
        raise
    try:
        backend.make_ttir(module, {}, options, _BEFORE_TMA)
    except RuntimeError as error:
        if "tt.descriptor_reduce" in str(module):  # only an H100's copy unit has these
            raise Unsupported("a descriptor's atomic_min and atomic_max on floats") from error
        raise
    manager = ir.pass_manager(context)
    passes.common.add_licm(manager)
    manager.run(module, "hoist")
    return str(module)


@functools.cache
def _compiler() -> object:
    """What changes with the code that makes the IR. Triton's own key takes a second to compute."""
    files = [libtriton.__file__, __file__, frontend.__file__, linking.__file__, descriptors.__file__]
    return triton.__version__, [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)]


def _cached_text(source: Any, backend: Any, options: Any, key: object) -> str:
    """Kept between processes in Triton's cache, as a GPU's kernels are."""
    cache = get_cache_manager(hashlib.sha256(repr((_compiler(), key)).encode()).hexdigest())
    if not triton.knobs.compilation.always_compile and (path := cache.get_file(_CACHED)):
        return Path(path).read_text()
    text = ir_text(source, backend, options)
    cache.put(text, _CACHED, binary=False)
    return text


@functools.lru_cache(1024)
def _reads_warps(function: Any) -> bool:
    """Whether the kernel, or a helper of its, may ask how many warps or threads it has."""
    names = set(function.fn.__code__.co_names)
    scope = function.get_capture_scope()
    found = [scope[name] for name in names & scope.keys()]
    found += [
        vars(one)[name] for one in found if isinstance(one, ModuleType) for name in names & vars(one).keys()
    ]
    helpers = {one for one in found if isinstance(one, JITFunction) and one is not function}
    return bool(names & {"num_warps", "num_threads"}) or any(map(_reads_warps, helpers))


def _translated(source: Any, backend: Any, options: Any) -> Translation:
    """Specialisations share their IR if they differ only in what cannot change a result.

    That is which arguments are divisible by 16, the number of stages and, mostly, the number of warps.
    """
    if source.ext != "ttir":
        raise Unsupported("Gluon kernels")
    plain = type(source)(source.fn, source.signature, source.constants)
    functions = [source.fn, *[one for one in source.constants.values() if isinstance(one, JITFunction)]]
    options = dataclasses.replace(
        options,
        num_stages=1,
        num_warps=options.num_warps if any(map(_reads_warps, functions)) else 4,
        # Without assertions, the checks for overflow would be made only to be thrown away.
        sanitize_overflow=options.sanitize_overflow and options.debug,
    )
    known = vars(source.fn).setdefault("simulator_kernels", Cache(None))
    key = (plain.hash(), str(source.constants.keys()), str(options), os.environ.get("TRITON_F32_DEFAULT"))
    if key not in known:
        text = _cached_text(
            plain, backend, options, (key, [one.fn.__code__.co_filename for one in functions])
        )
        known[key] = Translation(text, options.enable_reflect_ftz, options.enable_fp_fusion)
    return known[key]


class Cache(defaultdict[Any, Any]):
    """Kept on a kernel, and left behind when that is copied or pickled."""

    def __reduce__(self) -> Any:
        return type(self), (self.default_factory,)


class Runnable:
    """One specialisation of a kernel, ready to run."""

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        backend = make_backend(TARGET)
        try:
            parsed = backend.parse_options({**options, "arch": f"sm{TARGET.arch}"})
            self._translation = _translated(source, backend, parsed)
        except Unsupported as error:
            noted(error)
            raise
        self.text, self.name = self._translation.text, self._translation.kernel.module.name
        self._names = pointer_names(source.signature)

    def run(self, grid: Sequence[int], parameters: Sequence[Any]) -> None:
        """`parameters` are those of the IR: tuples are flattened, and constants left out."""
        counts["launches"] += 1
        try:
            launch(self._translation, grid, self._names, parameters)
        except (KernelFault, Unsupported) as error:
            noted(error)
            raise


class Launcher(Runnable):
    """Called as Triton calls the launcher of a GPU."""

    def __init__(self, source: Any, metadata: Any) -> None:
        super().__init__(source, metadata._asdict())
        self._kinds = tuple(source.signature.values())

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        _stream, _function, _packed, metadata, on_entry, on_exit, *arguments = rest
        if len(arguments) != len(self._kinds):
            raise TypeError(f"{self.name} takes {len(self._kinds)} arguments, and was given {len(arguments)}")
        if on_entry is not None:
            on_entry(metadata)
        self.run((x, y, z), flattened(self._kinds, arguments))
        if on_exit is not None:
            on_exit(metadata)


@functools.cache
def _metadata_type(fields: tuple[str, ...]) -> Any:
    return namedtuple("KernelMetadata", fields)


class _Stages(dict[str, Any]):
    """`kernel.asm`. The later stages are really compiled, when one is asked for."""

    def __init__(self, text: str, source: Any, options: dict[str, Any]) -> None:
        super().__init__(ttir=text)
        self._source, self._options = source, options

    def __missing__(self, stage: str) -> Any:
        return triton.compile(self._source, TARGET, self._options).asm[stage]


class SimulatedKernel(CompiledKernel):
    def __init__(self, source: Any, target: Any = None, options: Any = None, _env_vars: Any = None) -> None:
        self.src, self.name, self.hash = source, source.name, source.hash()
        fields = {**options, "name": self.name, "hash": self.hash, "target": TARGET, "shared": SHARED_BYTES}
        self.metadata = _metadata_type(tuple(fields))(**fields)
        self.packed_metadata = (self.metadata.num_warps, self.metadata.num_ctas, SHARED_BYTES)
        self.n_regs, self.n_spills, self.n_max_threads = REGISTERS, 0, MAX_THREADS
        self.module = self.function = 0
        self._run = Launcher(source, self.metadata)
        self.name = self._run.name  # which follows `triton.jit(repr=...)`
        self.metadata = self.metadata._replace(name=self.name)
        self.asm = _Stages(self._run.text, source, options)

    def _init_handles(self) -> None:
        if (threads := self.metadata.num_warps * TARGET.warp_size) > MAX_THREADS:
            raise OutOfResources(threads, MAX_THREADS, "threads")

    def __del__(self) -> None:
        """There is no module to unload."""
