"""Make the call that a case describes."""

import functools
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np

from opconform.case import Case, TensorSpec
from opconform.generation.fills import FILLS, STREAM_FILLS
from opconform.generation.grid import VARIANTS, Grid
from opconform.generation.stored import read_tensor
from opconform.reference import Call, Tensor
from opconform.reference.bounds.pieces import BLOCK
from opconform.reference.model.axes import from_rows, rows_shape
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import COMPLEX, NUMPY, Array, convert
from opconform.reference.model.layouts import allocated_shape
from opconform.reference.model.placement import owners, strides_problem
from opconform.reference.rows import SMALL

_local = threading.local()


def _generator(seed: int) -> "np.random.Generator":
    """Resetting one generator is several times quicker than making one, which shows on small cases."""
    if not hasattr(_local, "generator"):
        _local.generator = np.random.Generator(np.random.PCG64(0))
    state = (seed + 1) * 0x2360ED051FC65DA44385DF649FCCF645 % 2**128
    generator: np.random.Generator = _local.generator
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": state, "inc": 0x5851F42D4C957F2D14057B7EF767814F},
        "has_uint32": 0,
        "uinteger": 0,
    }
    return generator


def _filled(spec: TensorSpec, shape: Shape) -> Array:
    if not isinstance(spec.fill, str):
        return np.full(shape, convert(np.array(spec.fill), spec.dtype))
    axes = tuple(range(len(shape))) if spec.along is None else spec.along
    rows, length = rows_shape(shape, axes)
    if not rows * length:
        return np.empty(shape, NUMPY[spec.dtype])
    if rows * length <= SMALL and spec.scale == 1 and not spec.offset:
        return from_rows(_small_rows(spec.fill, spec.dtype, spec.seed, rows, length), shape, axes)
    grid = _grid(spec.dtype, spec.seed, rows, length)
    if rows * length <= BLOCK or spec.fill not in STREAM_FILLS or spec.dtype in COMPLEX:
        return from_rows(_stored(FILLS[spec.fill](grid), spec), shape, axes)
    flat = np.empty(rows * length, NUMPY[spec.dtype])
    for part in np.split(flat, range(BLOCK, flat.size, BLOCK)):
        part[:] = _stored(FILLS[spec.fill](replace(grid, rows=1, length=part.size)), spec)
    return from_rows(flat.reshape(rows, length), shape, axes)


def _grid(dtype: str, seed: int, rows: int, length: int) -> Grid:
    return Grid(_generator(seed), rows, length, dtype, seed % VARIANTS, seed)


@functools.lru_cache(4096)
def _small_rows(fill: str, dtype: str, seed: int, rows: int, length: int) -> Array:
    """A matrix with a seed gives the same tensor to each of its ops and arguments."""
    values = convert(FILLS[fill](_grid(dtype, seed, rows, length)), dtype)
    values.flags.writeable = False
    return values


def _stored(values: Array, spec: TensorSpec) -> Array:
    if spec.scale != 1 or spec.offset:
        wide = values.astype(np.int64 if values.dtype.kind in "iub" else np.promote_types(values.dtype, "f8"))
        with np.errstate(over="ignore", invalid="ignore"):
            values = wide * spec.scale + spec.offset
    return convert(values, spec.dtype)


def _shared(values: Array, spec: TensorSpec, strides: Shape) -> Array:
    """Elements that share memory hold the value of the first of them, and setting one sets all."""
    first, flat = owners(values.shape, strides), values.flatten()
    for index, value in spec.set:
        flat[first[index]] = convert(np.array(value), spec.dtype)
    return np.asarray(flat[first])


def load_file(spec: TensorSpec) -> Array:
    """What a tensor's `file` holds."""
    if spec.loaded is not None:
        return spec.loaded
    assert spec.file
    stored = read_tensor(Path(spec.file), spec.key)[1]
    return np.array(stored, stored.dtype.newbyteorder("=") if stored.dtype.byteorder == ">" else None)


def build_tensor(spec: TensorSpec) -> Tensor:
    shape = allocated_shape(spec.shape)
    if spec.indices is not None:
        shape = (spec.indices.shape[1], *shape[spec.indices.shape[0] :])
    repeats = spec.layout == "broadcast" and len(shape) > 0 and shape[0] > 0
    if spec.values is not None:
        values = spec.values
    elif spec.file is not None:
        values = convert(load_file(spec), spec.dtype).reshape(shape)
    else:
        values = _filled(spec, (1, *shape[1:]) if repeats else shape)
    if spec.strides is not None and not strides_problem(shape, spec.layout, spec.strides):
        values, repeats = _shared(np.broadcast_to(values, shape), spec, spec.strides), False
    elif spec.set:
        values = values.copy()
        for index, value in spec.set:
            # The slices of a broadcast tensor are one piece of memory, so setting one sets all.
            place: tuple[int | slice, ...] = (slice(None), *index[1:]) if repeats else index
            values[place] = convert(np.array(value), spec.dtype)
    if repeats:
        values = np.broadcast_to(values, shape)
    return Tensor(
        np.asarray(values, order="C"),
        spec.dtype,
        spec.shape,
        spec.layout,
        spec.indices,
        spec.coalesced,
        spec.strides,
    )


def build_call(case: Case) -> Call:
    inputs = {name: build_tensor(spec) for name, spec in case.inputs.items()}
    grad = build_tensor(case.grad) if case.grad else None
    declaration, spread = case.declaration, case.spread
    return Call(
        case.op, inputs, case.args, case.out, grad, case.repeat, declaration=declaration, spread=spread
    )


def _written_out(tensor: Tensor) -> TensorSpec:
    return TensorSpec(
        tensor.dtype,
        tensor.shape,
        tensor.layout,
        tensor.values,
        indices=tensor.indices,
        coalesced=tensor.coalesced,
        strides=tensor.strides,
    )


def case_of(call: Call, case_id: str) -> Case:
    """The case that makes this call, with every value written out."""
    inputs = {name: _written_out(tensor) for name, tensor in call.inputs.items()}
    return Case(
        case_id,
        call.op,
        inputs,
        call.args,
        call.out,
        _written_out(call.grad) if call.grad else None,
        call.repeat,
        declaration=call.declaration,
        spread=call.spread,
    )
