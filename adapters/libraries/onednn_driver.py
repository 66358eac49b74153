"""Run oneDNN 3.x primitives, one after another, through the C API.

A tensor is a NumPy array with (dtype, dims, layout). A blocked one is the array [n, blocks, h, w, block].
"""

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Dims = Sequence[int]
Allocate = Callable[[str, str, Dims, str], Array]  # name, dtype, dims, layout
# A primitive, the arguments of its descriptor, and the tensor for each DNNL_ARG_. Among the arguments a
# string names a tensor, bytes name an algorithm, a tuple is a dnnl_dims_t, and a list is an array.
Step = tuple[str, Sequence[Any], Mapping[str, str]]
HINT = "the first step"

MOST_DIMENSIONS = 12
DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6, "float64": 7}
DTYPE_NAMES = {code: name for name, code in DATA_TYPES.items()}
TAGS = {"any": "any", "nchw": "abcd", "nhwc": "acdb", "nChw8c": "aBcd8b", "nChw16c": "aBcd16b"}
BLOCKS = {"nChw8c": 8, "nChw16c": 16}
# From dnnl_types.h.
ERRORS = {1: MemoryError, 3: NotImplementedError}  # by status
ROLES = {
    "SRC": 1,
    "SRC_1": 2,
    "DST": 17,
    "WEIGHTS": 33,
    "BIAS": 41,
    "MULTIPLE_SRC": 1024,
    "WORKSPACE": 64,
    "MEAN": 49,
    "VARIANCE": 50,
    "SCALE": 51,
    "SHIFT": 52,
    "DIFF_SCALE": 255,
    "DIFF_SHIFT": 256,
    "DIFF_SRC": 129,
    "DIFF_DST": 145,
    "DIFF_WEIGHTS": 161,
    "DIFF_BIAS": 169,
    "ATTR_SCALES": 4096,
    "ATTR_ZERO_POINTS": 8192,
}
QUERY_ARGUMENT, QUERY_DATA_TYPE = 255, 258
TRAINING, INFERENCE, WITH_WEIGHTS, WITHOUT_WEIGHTS = 64, 96, 128, 160


class StatusError(Exception):
    """A function of the library returned a status other than success, out of memory or unimplemented."""


class Argument(ctypes.Structure):
    _fields_ = (("index", c_int), ("memory", c_void_p))


def _open(path: str) -> ctypes.CDLL:
    """With glibc, in a namespace of its own: a build may need a newer libstdc++ than NumPy has loaded."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "dlmopen"):
        return ctypes.CDLL(path)
    libc.dlmopen.restype, libc.dlerror.restype = c_void_p, c_char_p
    if not (handle := libc.dlmopen(ctypes.c_long(-1), os.fsencode(path), os.RTLD_NOW)):
        raise OSError(libc.dlerror().decode())
    return ctypes.CDLL(path, handle=handle)


class Library:
    def __init__(self, path: str) -> None:
        self.c = c = _open(path)
        c.dnnl_status2str.restype = c.dnnl_fmt_tag2str.restype = c.dnnl_alg_kind2str.restype = c_char_p
        c.dnnl_primitive_desc_query_md.restype = c_void_p
        c.dnnl_memory_desc_get_size.restype = c_size_t
        c.dnnl_version.restype = ctypes.POINTER(c_int * 3)
        self.version = ".".join(map(str, c.dnnl_version().contents))
        # These enums are long lists without written values, so the library is asked for them.
        tags = {c.dnnl_fmt_tag2str(tag).decode(): tag for tag in range(1, 128)}
        self.tags = {layout: tags[name] for layout, name in TAGS.items()}
        kinds = [*range(0x40), 0x1FF, 0x2FF, 0x3FF, *range(0x1FFF0, 0x20000), *range(0x2FFF0, 0x30002)]
        self.algorithms = {c.dnnl_alg_kind2str(kind): kind for kind in kinds}
        self.engine = self.create("engine_create", 1, c_size_t(0))
        self.stream = self.create("stream_create", self.engine, 1)

    def has(self, function: str) -> bool:
        return hasattr(self.c, "dnnl_" + function)

    def call(self, function: str, *arguments: Any) -> None:
        if not self.has(function):
            raise NotImplementedError(f"oneDNN {self.version} has no dnnl_{function}")
        if status := getattr(self.c, "dnnl_" + function)(*arguments):
            raise ERRORS.get(status, StatusError)(
                f"dnnl_{function}: {self.c.dnnl_status2str(status).decode()}"
            )

    def create(self, function: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle

    @contextlib.contextmanager
    def without_cache(self) -> Iterator[None]:
        capacity = c_int()
        self.call("get_primitive_cache_capacity", byref(capacity))
        self.call("set_primitive_cache_capacity", 0)
        try:
            yield
        finally:
            self.call("set_primitive_cache_capacity", capacity)


load = functools.cache(Library)


def poisoned(name: str, dtype: str, dims: Dims, layout: str) -> Array:
    """A destination whose elements are all 0x5a bytes, so that one left unwritten shows.

    More such bytes follow it, enough to take an overrun by the widest block.
    """
    flat_order = {"nhwc": [0, 2, 3, 1], "transposed": [*reversed(range(len(dims)))]}
    if block := BLOCKS.get(layout):
        dims = (dims[0], -(-dims[1] // block), *dims[2:], block)
    order = flat_order.get(layout, range(len(dims)))
    size = math.prod(dims) * np.dtype(dtype).itemsize
    flat = np.full(size * max(BLOCKS.values()), 0x5A, np.uint8)[:size].view(dtype)
    return flat.reshape([dims[axis] for axis in order]).transpose(np.argsort(order))


def check_around(name: str, array: Array, dims: Dims, layout: str) -> None:
    """Of an array from `poisoned`, once the library has filled it."""
    assert array.base is not None
    assert (array.base[array.nbytes :] == 0x5A).all(), f"the call wrote to memory beside its {name}"
    if layout in BLOCKS and (used := dims[1] % BLOCKS[layout]):
        assert not array[:, -1, ..., used:].astype(float).any(), f"the padding of {name} is not zero"


def logical(array: Array, dims: Dims, layout: str) -> Array:
    if layout not in BLOCKS:
        return array
    padded = (dims[0], array.shape[1] * array.shape[4], *dims[2:])
    return array.transpose(0, 1, 4, 2, 3).reshape(padded)[:, : dims[1]]


def role_number(role: str) -> int:
    """Of a sum such as "ATTR_SCALES+DST" or "MULTIPLE_SRC+1"."""
    return sum([ROLES.get(part) or int(part) for part in role.split("+")])


@dataclass
class Run:
    """The handles of one call. `execute` says what the first fields are."""

    library: Library
    arrays: dict[str, Array]
    tensors: dict[str, tuple[str, Dims, str]]
    allocate: Allocate
    staged: Collection[str]
    permuted: Mapping[str, Dims]
    masks: Mapping[str, int]
    handles: list[tuple[str, c_void_p]] = field(default_factory=list)
    descriptors: dict[str, c_void_p] = field(default_factory=dict)
    layouts: dict[str, str] = field(default_factory=dict)
    plans: list[c_void_p] = field(default_factory=list)
    workspace: c_void_p | None = None

    def own(self, kind: str, function: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.library.call(function, byref(handle), *arguments)
        self.handles.append((kind, handle))
        return handle

    def close(self) -> None:
        for kind, handle in reversed(self.handles):
            self.library.call(kind + "_destroy", handle)

    def describe(self, dtype: str, dims: Dims, layout: str, array: Array | None = None) -> c_void_p:
        vector = c_int64 * MOST_DIMENSIONS
        head = (len(dims), vector(*dims), DATA_TYPES["uint8" if dtype == "bool" else dtype])
        if layout in TAGS:
            return self.own("memory_desc", "memory_desc_create_with_tag", *head, self.library.tags[layout])
        strides = None  # dense and row-major
        if array is not None and array.size:
            strides = vector(*[stride // array.itemsize for stride in array.reshape(dims).strides])
        elif array is None and layout == "transposed":
            strides = vector(*[math.prod(dims[:axis]) for axis in range(len(dims))])
        return self.own("memory_desc", "memory_desc_create_with_strides", *head, strides)

    def descriptor(self, name: str) -> c_void_p:
        if name not in self.descriptors:
            found = self.describe(*self.tensors[name], self.arrays.get(name))
            if order := self.permuted.get(name):
                places = (c_int * len(order))(*np.argsort(order))
                found = self.own("memory_desc", "memory_desc_permute_axes", found, places)
            self.descriptors[name] = found
        return self.descriptors[name]

    def argument(self, value: Any) -> Any:
        match value:
            case str() if value == HINT:
                return self.plans[0]
            case str() if value in self.staged:
                dtype, dims, _ = self.tensors[value]
                return self.describe(
                    dtype, [dims[at] for at in self.permuted.get(value, range(len(dims)))], "any"
                )
            case str():
                return self.descriptor(value)
            case bytes():
                return self.library.algorithms[value]
            case int():
                return c_int64(value)
            case float():
                return c_float(value)
            case tuple():
                return (c_int64 * MOST_DIMENSIONS)(*value)
            case list():
                items = list(map(self.argument, value))
                return (type(items[0]) * len(items))(*items)
        return value

    def attributes(self, named: Mapping[str, str]) -> c_void_p:
        attributes = self.own("primitive_attr", "primitive_attr_create")
        for role, name in named.items():
            kind, _, of = role.partition("+")
            if kind.startswith("ATTR_"):
                function = f"primitive_attr_set_{kind.removeprefix('ATTR_').lower()}_mask"
                self.library.call(function, attributes, ROLES[of], self.masks.get(name, 0))
        return attributes

    def plan(self, primitive: str, arguments: Sequence[Any], attributes: c_void_p | None = None) -> c_void_p:
        engine, (name, version, _) = self.library.engine, primitive.partition("_v2")
        arguments = (
            (arguments[0], engine, arguments[1], engine) if name == "reorder" else (engine, *arguments)
        )
        return self.own("primitive_desc", f"{name}_primitive_desc_create{version}", *arguments, attributes)

    def reported(self, plan: c_void_p, index: int) -> c_void_p:
        return c_void_p(self.library.c.dnnl_primitive_desc_query_md(plan, QUERY_ARGUMENT, index))

    def query(self, descriptor: c_void_p, what: int) -> int:
        answer = c_int()
        self.library.call("memory_desc_query", descriptor, what, byref(answer))
        return answer.value

    def layout_of(self, reported: c_void_p, dtype: str, dims: Dims) -> str:
        names = ("nchw", "nhwc", *BLOCKS, "transposed") if len(dims) == 4 else ("contiguous", "transposed")
        for name in names:
            if self.library.c.dnnl_memory_desc_equal(reported, self.describe(dtype, dims, name)):
                return name
        return "unnamed" if min(dims) else names[0]

    def settle(self, name: str, reported: c_void_p) -> None:
        """Note the layout that the primitive reports for a tensor, and allocate one that it chose."""
        dtype, dims, layout = self.tensors[name]
        if layout != "any" and self.library.c.dnnl_memory_desc_equal(reported, self.descriptor(name)):
            self.layouts[name] = layout
        else:
            dtype = dtype if dtype == "bool" else DTYPE_NAMES[self.query(reported, QUERY_DATA_TYPE)]
            self.layouts[name] = self.layout_of(reported, dtype, dims)
        if layout == "any" or name not in self.arrays:
            if self.layouts[name] == "unnamed":
                raise NotImplementedError(f"oneDNN chose a layout for {name} that this driver cannot read")
            self.tensors[name] = (dtype, dims, self.layouts[name])
            self.descriptors[name] = reported
            self.arrays[name] = self.allocate(name, *self.tensors[name])

    def memory(self, name: str) -> c_void_p:
        if name not in self.arrays:
            self.arrays[name] = self.allocate(name, *self.tensors[name])
        address = c_void_p(self.arrays[name].ctypes.data)
        return self.own("memory", "memory_create", self.descriptor(name), self.library.engine, address)

    def opaque(self, descriptor: c_void_p) -> c_void_p:
        """Memory of oneDNN's own. All its bits are set, so that a float left unwritten is a NaN."""
        memory = self.own("memory", "memory_create", descriptor, self.library.engine, c_void_p(-1))
        address = c_void_p()
        self.library.call("memory_get_data_handle", memory, byref(address))
        if address:
            ctypes.memset(address, 0xFF, self.library.c.dnnl_memory_desc_get_size(descriptor))
        return memory

    def launch(self, plan: c_void_p, memories: Mapping[str, c_void_p]) -> None:
        pairs: list[Any] = [(role_number(role), memory) for role, memory in memories.items()]
        primitive, stream = self.own("primitive", "primitive_create", plan), self.library.stream
        self.library.call("primitive_execute", primitive, stream, len(pairs), (Argument * len(pairs))(*pairs))
        self.library.call("stream_wait", stream)

    def reorder(self, descriptors: Sequence[c_void_p], source: c_void_p, destination: c_void_p) -> None:
        self.launch(self.plan("reorder", descriptors), {"SRC": source, "DST": destination})

    def step(self, primitive: str, arguments: Sequence[Any], named: Mapping[str, str]) -> None:
        plan = self.plan(primitive, list(map(self.argument, arguments)), self.attributes(named))
        self.plans.append(plan)
        memories, afterwards = {}, []
        for role, name in named.items():
            reported = self.reported(plan, role_number(role))
            # An average has no workspace. Only early versions demand the shift in a backward pass.
            if role in ("WORKSPACE", "SHIFT") and not self.query(reported, QUERY_DATA_TYPE):
                continue
            if role == "WORKSPACE":
                memories[role] = self.workspace = self.workspace or self.opaque(reported)
            elif name in self.staged:
                memories[role] = inner = self.opaque(reported)
                if name != "out" and not name.startswith("grad."):
                    self.reorder((self.descriptor(name), reported), self.memory(name), inner)
                else:
                    afterwards.append(((reported, self.descriptor(name)), inner, self.memory(name)))
            else:
                if not role.startswith("ATTR_"):
                    self.settle(name, reported)
                memories[role] = self.memory(name)
        self.launch(plan, memories)
        for reorder in afterwards:
            self.reorder(*reorder)


def execute(
    arrays: Mapping[str, Array],
    library: str,
    steps: Sequence[Step],
    tensors: Mapping[str, tuple[str, Dims, str]],
    shapes: Mapping[str, Dims],
    staged: Collection[str] = (),
    permuted: Mapping[str, Dims] = {},
    masks: Mapping[str, int] = {},
    allocate: Allocate = poisoned,
    layouts: dict[str, str] | None = None,
) -> dict[str, Array]:
    """Run the steps, and return the tensors named in `shapes`, in those shapes.

    A `staged` tensor is reordered to or from whichever layout a primitive chooses. `permuted` gives the order
    in which the primitives see a tensor's axes, and `masks` the axes along which a scale varies.
    `allocate` makes each tensor that is not in `arrays`. `layouts` is filled with what the library reports.
    """
    run = Run(load(library), dict(arrays), dict(tensors), allocate, staged, permuted, masks)
    # The cache of primitives ignores the stride of an axis of size 1, but a primitive may keep it.
    odd = any(
        1 in one.shape and one.strides != np.empty_like(one, order="C").strides for one in arrays.values()
    )
    try:
        with run.library.without_cache() if odd else contextlib.nullcontext():
            for step in steps:
                run.step(*step)
    finally:
        run.close()
    if allocate is poisoned:
        for name in sorted(run.arrays.keys() - arrays.keys()):
            check_around(name, run.arrays[name], *run.tensors[name][1:])
    if layouts is not None:
        layouts.update(run.layouts)
    return {
        "values" if name == "out" else name: logical(run.arrays[name], *run.tensors[name][1:]).reshape(shape)
        for name, shape in shapes.items()
    }
