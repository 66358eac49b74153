"""Every op on tiles of a few elements, where a small tensor takes every path that a huge one does."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from kernel_judge import adapter, fault

from opconform.case import Case, TensorSpec
from opconform.generation.fills import FILLS
from opconform.generation.probes import probe_cases
from opconform.kernels.machine import Machine, tracing
from opconform.reference import OPS, Destination
from opconform.reference.model.dtypes import DTYPES, FLOATS
from opconform.simulator import simulate

TINY = Machine(tile=8, length=4, across=2, whole_row=8, busy=16, walk=1, matrix=(16, 16, 16))
SCOPES = {scope.op: scope for scope in adapter("cpu").declaration.scopes}
ROW_OPS = [op for op in SCOPES if OPS[op].signature.axis and len(OPS[op].inputs) == 1 and op != "topk"]
LAYOUTS = ("contiguous", "transposed", "strided", "offset", "broadcast")
# One long row, split twice and with a ragged end; rows enough to scan in one pass; an outer axis; short rows.
GEOMETRIES = [((21,), 0), ((4, 10), 1), ((9, 3), 0), ((2, 3, 3), 1)]


@pytest.fixture(autouse=True)
def unwritten_allocations():
    """`torch.empty` then gives memory that it is a fault to read."""
    with simulate():
        yield


def tensor(draw, dtype, shape, along=None, fill=None):
    fill = fill or draw.choice([name for name in sorted(FILLS) if name != "indices"])
    return TensorSpec(dtype, shape, draw.choice(LAYOUTS), fill=fill, seed=draw.randrange(2**20), along=along)


def case(draw, op, inputs, result_shape=None, out=None, **arguments):
    x = next(iter(inputs.values()))
    for argument in OPS[op].args:
        if argument.kind == "number" and argument.name not in arguments:
            arguments[argument.name] = draw.choice([argument.default, *argument.examples])
    differentiable = SCOPES[op].grad and x.dtype in FLOATS and result_shape is not None and out is None
    upstream = tensor(draw, x.dtype, result_shape, fill="normal") if differentiable else None
    return Case(op, op, inputs, OPS[op].bind(arguments, x.dtype, x.shape), out, upstream)


def row_cases(op, draw):
    reduces = OPS[op].signature.reduces
    several = [((3, 2, 5), (0, 2))] if reduces and not op.startswith("arg") else []
    for at, (shape, axis) in enumerate([*GEOMETRIES, *several, *[((5, 3), None)] * reduces]):
        axes = tuple(range(len(shape))) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        result = tuple(size for one, size in enumerate(shape) if not reduces or one not in axes)
        dtype = draw.choice([one for one in OPS[op].signature.dtypes if one in DTYPES] if at % 2 else FLOATS)
        x = tensor(draw, dtype, shape, axes)
        yield case(draw, op, {"x": replace(x, layout="contiguous") if at < 3 else x}, result, axis=axis)


def norm_cases(op, draw):
    for shape, names in [
        ((21,), ["bias"]),
        ((5, 9), ["weight", "bias"]),
        ((2, 3, 4), ["weight"]),
        ((3, 7), []),
    ]:
        dtype = draw.choice(FLOATS)
        inputs = {name: tensor(draw, dtype, shape[-1:], fill="normal") for name in names}
        yield case(draw, op, {"x": tensor(draw, dtype, shape, (len(shape) - 1,)), **inputs}, shape)


def matmul_cases(op, draw):
    pairs = [
        ((17, 33), (33, 18)),
        ((2, 1, 3, 5), (3, 5, 6)),
        ((3, 9), (9,)),
        ((9,), (2, 9, 3)),
        ((21,), (21,)),
        ((2, 2, 9), (9, 3)),
    ]
    for x, y in pairs:
        for dtype in (draw.choice(FLOATS), draw.choice(["int8", "int32", "uint64"])):
            inputs = {"x": tensor(draw, dtype, x, fill="normal"), "y": tensor(draw, dtype, y, fill="normal")}
            yield case(draw, op, inputs, (np.zeros(x) @ np.zeros(y)).shape)


def runs(draw, count):
    """Unsorted, with one run that spans several tiles and others that end inside them."""
    return np.array([draw.choice([0, 1, 2, 2, 2, 2, 2, 4]) for _ in range(count)])


def index_add_cases(op, draw):
    for shape, axis in [((5,), 0), ((5, 3), 0), ((3, 5), 1), ((2, 5, 2), 1)]:
        dtype, count = draw.choice([*FLOATS, "int16", "int64"]), 19 if len(shape) == 1 else 9
        inputs = {
            "x": tensor(draw, dtype, shape),
            "index": TensorSpec("int64", (count,), "strided", values=runs(draw, count)),
            "source": tensor(draw, dtype, (*shape[:axis], count, *shape[axis + 1 :]), (axis,)),
        }
        yield case(draw, op, inputs, shape, axis=axis, alpha=draw.choice([1, 3]))


def sparse_cases(op, draw):
    for sparse, dense, count in [(1, (), 23), (2, (), 17), (1, (3,), 11), (2, (2, 2), 6)]:
        values = tensor(draw, draw.choice([*FLOATS, "int8", "bool"]), (5,) * sparse + dense, (0,))
        indices = np.stack([runs(draw, count) for _ in range(sparse)])
        summed = (np.unique(indices, axis=1).shape[1], *dense)
        inputs = {"x": replace(values, layout="coo", indices=indices)}
        yield case(draw, op, inputs, summed if op == "coalesce" else values.shape)


def scaled_sum_cases(op, draw):
    layouts = ("nchw", "nhwc", "nChw8c", "nChw16c")
    for count, destination in zip((2, 3, 4, 11), layouts, strict=True):
        dtype = draw.choice([*FLOATS, "int8", "int32"])
        xs = [replace(tensor(draw, dtype, (1, 9, 2, 2)), layout=layouts[at % 4]) for at in range(count)]
        scales = [draw.choice([1, -2, 0.5, 0.1]) for _ in xs]
        inputs = {f"xs[{at}]": x for at, x in enumerate(xs)}
        yield case(draw, op, inputs, out=Destination(layout=destination), scales=scales)
    yield case(draw, op, dict(list(inputs.items())[:3]), (1, 9, 2, 2), scales=scales[:3])


MAKERS = {
    **dict.fromkeys(ROW_OPS, row_cases),
    **dict.fromkeys(["layer_norm", "rms_norm"], norm_cases),
    **dict.fromkeys(["coalesce", "to_dense", "is_coalesced"], sparse_cases),
    "matmul": matmul_cases,
    "index_add": index_add_cases,
    "scaled_sum": scaled_sum_cases,
}


WITHOUT_A_KERNEL = (
    "median nanmedian real imag conj interpolate pad batch_norm binary_cross_entropy_with_logits kl_div sort "
    "argsort searchsorted take_along_axis scatter_add reshape permute_dims concat slice broadcast_to"
)


def test_all_other_ops_have_a_kernel():
    assert set(OPS) - set(SCOPES) <= set(WITHOUT_A_KERNEL.split())


@pytest.mark.parametrize("op", [op for op in SCOPES if op not in MAKERS and not OPS[op].elementwise])
def test_some_small_probes_conform_on_tiny_tiles(op):
    probes = probe_cases({"triton": [SCOPES[op]]}, op, "quick", 0)
    small = [one for one in probes if 20 < sum(math.prod(x.shape) for x in one.inputs.values()) < 2000]
    for one in random.Random(op).sample([one for one in small if not one.spread], 4):
        with tracing(TINY):
            assert not fault(one)


@pytest.mark.parametrize("op", MAKERS)
def test_tiny_tiles_conform_within_bounds_and_without_races(op):
    for one in MAKERS[op](op, random.Random(op)):
        with tracing(TINY):
            assert not fault(one)


@pytest.mark.parametrize("order", [0, 1, 2, 3, 0.5, -1.5, np.inf, -np.inf])
def test_each_kind_of_norm_conforms_when_split(order):
    draw = random.Random(0)
    x = tensor(draw, "float32", (2, 11), (1,), "ties")
    with tracing(TINY):
        assert fault(case(draw, "vector_norm", {"x": x}, (2,), axis=1, ord=order)) is None


@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_the_position_of_a_bool_conforms_when_split(op):
    x = TensorSpec("bool", (2, 11), values=np.arange(22).reshape(2, 11) % 12 >= 9)
    with tracing(TINY):
        assert fault(case(random.Random(0), op, {"x": x}, axis=1)) is None


@pytest.mark.parametrize("op", ["coalesce", "is_coalesced", "to_dense"])
def test_an_input_is_coalesced_first_by_the_kernels_and_not_by_torch(op):
    """PyTorch has no coalesce for uint32."""
    indices, values = np.array([[1, 0, 1]]), np.array([1, 2, 4], "uint32")
    x = TensorSpec("uint32", (2,), "coo", values=values, indices=indices, coalesced=True)
    assert fault(case(random.Random(0), op, {"x": x})) is None


@pytest.mark.parametrize("length", [3, 21])
def test_the_gradient_of_softmax_survives_an_upstream_whose_sum_overflows(length):
    x = TensorSpec("float32", (length,), fill=0)
    upstream = TensorSpec("float32", (length,), values=np.resize(np.float32([2e38, 2e38, 0]), length))
    with tracing(TINY):
        assert fault(replace(case(random.Random(0), "softmax", {"x": x}, axis=0), grad=upstream)) is None


def algorithms(launches):
    for launch in launches:
        given = launch.arguments
        if launch.kernel.__name__ == "fold_kernel" and given["MERGE"] and given["LIFT"]:
            split = given["columns"].extent > given["COLUMNS"]
            _, row_strides, column_strides = given["inputs"][0]
            is_outer = any(0 < stride < column_strides[0] for stride in row_strides)
            yield "split " * split + ("outer" if is_outer else "inner")
        if given.get("states"):
            yield "two passes"
        if given.get("chunks", 1) > 1:
            yield "serial scan" if given["steps"] > 1 else "reduce then scan"
        if given.get("open_keys") is not None:
            yield "runs across tiles"


@pytest.mark.parametrize(
    ("op", "wanted"),
    [
        ("sum", {"inner", "outer", "split inner", "split outer"}),
        ("softmax", {"inner", "outer", "two passes"}),
        ("cumsum", {"serial scan", "reduce then scan"}),
        ("coalesce", {"runs across tiles"}),
    ],
)
def test_the_default_probes_reach_every_algorithm(op, wanted):
    missing = set(wanted)
    for probe in probe_cases({"triton": [SCOPES[op]]}, op, "standard", 0):
        with tracing() as launches:
            assert not fault(probe)
        missing -= set(algorithms(launches))
        if not missing:
            break
    assert not missing
