"""Run one oneDNN 3.x primitive, and its backward pass, through the C API.

A tensor is a NumPy array with (dtype, dims, layout). A blocked one is the array [n, blocks, h, w, block].
"""

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_void_p
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Dims = Sequence[int]
Allocate = Callable[[str, str, Dims, str], Array]  # name, dtype, dims, layout

DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6, "float64": 7}
DTYPE_NAMES = {code: name for name, code in DATA_TYPES.items()}
TAGS = {"any": "any", "nchw": "abcd", "nhwc": "acdb", "nChw8c": "aBcd8b", "nChw16c": "aBcd16b"}
BLOCKS = {"nChw8c": 8, "nChw16c": 16}
# From dnnl_types.h.
ERRORS = {1: MemoryError, 3: NotImplementedError}  # by status
SRC, DST, WEIGHTS, MEAN, VARIANCE, SCALE, SHIFT, MULTIPLE_SRC = 1, 17, 33, 49, 50, 51, 52, 1024
DIFF_SRC, DIFF_DST, DIFF_SCALE, DIFF_SHIFT = 129, 145, 255, 256
QUERY_ARGUMENT, QUERY_DATA_TYPE = 255, 258
TRAINING, INFERENCE, BACKWARD, BACKWARD_DATA = 64, 96, 128, 160
USE_SCALE, USE_SHIFT, RMS_NORM = 0x2, 0x4, 0x20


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
        c.dnnl_version.restype = ctypes.POINTER(c_int * 3)
        self.version = ".".join(map(str, c.dnnl_version().contents))
        # These enums are long lists without written values, so the library is asked for them.
        tags = {c.dnnl_fmt_tag2str(tag).decode(): tag for tag in range(1, 128)}
        self.tags = {layout: tags[name] for layout, name in TAGS.items()}
        self.algorithms = {c.dnnl_alg_kind2str(kind).decode(): kind for kind in range(0x2FFF2, 0x30002)}
        self.engine = self.create("engine_create", 1, ctypes.c_size_t(0))
        self.stream = self.create("stream_create", self.engine, 1)

    def call(self, function: str, *arguments: Any) -> None:
        if not (symbol := getattr(self.c, "dnnl_" + function, None)):
            raise NotImplementedError(f"oneDNN {self.version} has no dnnl_{function}")
        if status := symbol(*arguments):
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


class Run:
    """The handles of one call."""

    def __init__(
        self,
        library: Library,
        arrays: Mapping[str, Array],
        tensors: Mapping[str, tuple[str, Dims, str]],
        allocate: Allocate,
    ) -> None:
        self.library, self.arrays, self.tensors, self.allocate = (
            library,
            dict(arrays),
            dict(tensors),
            allocate,
        )
        self.handles: list[tuple[str, c_void_p]] = []
        self.descriptors: dict[str, c_void_p] = {}
        self.layouts: dict[str, str] = {}

    def own(self, kind: str, function: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.library.call(function, byref(handle), *arguments)
        self.handles.append((kind, handle))
        return handle

    def close(self) -> None:
        for kind, handle in reversed(self.handles):
            self.library.call(kind + "_destroy", handle)

    def describe(self, dtype: str, dims: Dims, layout: str, array: Array | None = None) -> c_void_p:
        vector = c_int64 * 12
        head = (len(dims), vector(*dims), DATA_TYPES[dtype])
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
            self.descriptors[name] = self.describe(*self.tensors[name], self.arrays.get(name))
        return self.descriptors[name]

    def plan(self, function: str, *arguments: Any) -> c_void_p:
        return self.own("primitive_desc", function, self.library.engine, *arguments, None)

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
            dtype = DTYPE_NAMES[self.query(reported, QUERY_DATA_TYPE)]
            self.layouts[name] = self.layout_of(reported, dtype, dims)
        if layout == "any" or name not in self.arrays:
            if self.layouts[name] == "unnamed":
                raise NotImplementedError(f"oneDNN chose a layout for {name} that this driver cannot read")
            self.tensors[name] = (dtype, dims, self.layouts[name])
            self.descriptors[name] = reported
            self.arrays[name] = self.allocate(name, *self.tensors[name])

    def launch(self, plan: c_void_p, named: Mapping[int, str]) -> None:
        library = self.library
        pairs: list[Any] = []
        for index, name in named.items():
            self.settle(name, self.reported(plan, index))
            address = c_void_p(self.arrays[name].ctypes.data)
            memory = self.own("memory", "memory_create", self.descriptors[name], library.engine, address)
            pairs.append((index, memory))
        arguments = (Argument * len(pairs))(*pairs)
        primitive = self.own("primitive", "primitive_create", plan)
        library.call("primitive_execute", primitive, library.stream, len(named), arguments)
        library.call("stream_wait", library.stream)

    def sum(self, scales: Sequence[float], supplied: bool) -> None:
        names = [name for name in self.tensors if name != "out"]
        sources = (c_void_p * len(names))(*map(self.descriptor, names))
        destination = self.descriptor("out") if supplied else None
        weights = (c_float * len(names))(*scales)
        plan = self.plan("sum_primitive_desc_create", destination, len(names), weights, sources)
        self.launch(plan, {**dict(enumerate(names, MULTIPLE_SRC)), DST: "out"})

    def reduction(self, algorithm: str, p: float = 0) -> None:
        kind, pair = self.library.algorithms[algorithm], map(self.descriptor, ("x", "out"))
        plan = self.plan("reduction_primitive_desc_create", kind, *pair, c_float(p), c_float(0))
        self.launch(plan, {SRC: "x", DST: "out"})

    def matmul(self) -> None:
        x, y, out = map(self.descriptor, ("x", "y", "out"))
        self.launch(
            self.plan("matmul_primitive_desc_create", x, y, None, out), {SRC: "x", WEIGHTS: "y", DST: "out"}
        )

    def softmax(self, algorithm: str, axis: int) -> None:
        kind, training = self.library.algorithms[algorithm], "grad" in self.arrays
        head = (TRAINING if training else INFERENCE, kind, *map(self.descriptor, ("x", "out")))
        forward = self.plan("softmax_forward_primitive_desc_create", *head, axis)
        self.launch(forward, {SRC: "x", DST: "out"})
        if training:
            described = map(self.descriptor, ("grad.x", "grad", "out"))
            backward = self.plan("softmax_backward_primitive_desc_create", kind, *described, axis, forward)
            self.launch(backward, {DST: "out", DIFF_DST: "grad", DIFF_SRC: "grad.x"})

    def layer_normalization(self, eps: float, rms: bool = False) -> None:
        training = "grad" in self.arrays
        affine = {index: name for index, name in ((SCALE, "weight"), (SHIFT, "bias")) if name in self.arrays}
        flags = USE_SCALE * (SCALE in affine) | USE_SHIFT * (SHIFT in affine) | RMS_NORM * rms
        tail: tuple[Any, ...] = (c_float(eps), flags)
        suffix = "primitive_desc_create"
        if affine and (dtype := self.tensors[next(iter(affine.values()))][0]) != "float32":
            suffix, tail = "primitive_desc_create_v2", (DATA_TYPES[dtype], *tail)
        statistics = {}
        if training:
            statistics = {VARIANCE: "variance"} if rms else {MEAN: "mean", VARIANCE: "variance"}
        self.tensors["mean"] = self.tensors["variance"] = ("float32", self.tensors["x"][1][:-1], "contiguous")
        described = map(self.descriptor, ("x", "out", "variance"))
        kind = TRAINING if training else INFERENCE
        forward = self.plan(f"layer_normalization_forward_{suffix}", kind, *described, *tail)
        self.launch(forward, {SRC: "x", DST: "out", **affine, **statistics})
        if training:
            described = map(self.descriptor, ("grad.x", "grad", "x", "variance"))
            # The second version takes the dtypes of the parameters' gradients and of the parameters.
            tail = (*tail[:-2], *tail, forward)
            kind = BACKWARD if affine else BACKWARD_DATA
            backward = self.plan(f"layer_normalization_backward_{suffix}", kind, *described, *tail)
            named = {SRC: "x", DIFF_DST: "grad", DIFF_SRC: "grad.x", **statistics}
            if SCALE in affine:
                named |= {SCALE: "weight", DIFF_SCALE: "grad.weight"}
            if SHIFT in affine:
                named[DIFF_SHIFT] = "grad.bias"
                # Early versions demand the shift too, and later ones have no descriptor for it.
                if self.query(self.reported(backward, SHIFT), QUERY_DATA_TYPE):
                    named[SHIFT] = "bias"
            self.launch(backward, named)


def execute(
    arrays: Mapping[str, Array],
    library: str,
    primitive: str,
    options: Mapping[str, Any],
    tensors: Mapping[str, tuple[str, Dims, str]],
    shapes: Mapping[str, Dims],
    allocate: Allocate = poisoned,
    layouts: dict[str, str] | None = None,
) -> dict[str, Array]:
    """Run the method `primitive` of `Run`, and return the tensors named in `shapes`, in those shapes.

    `allocate` makes each tensor that is not in `arrays`. `layouts` is filled with what the library reports.
    """
    run = Run(load(library), arrays, tensors, allocate)
    # The cache of primitives ignores the stride of an axis of size 1, but a primitive may keep it.
    odd = any(
        1 in one.shape and one.strides != np.empty_like(one, order="C").strides for one in arrays.values()
    )
    try:
        with run.library.without_cache() if odd else contextlib.nullcontext():
            getattr(run, primitive)(**options)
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
