"""Layouts, explicit strides, calls in place and spread calls: what a kernel gets, and what is found."""

import itertools
import os
import random
import resource
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from opconform.adapters.contract import Adapter, Answer, CannotRun, Refusal, Variant
from opconform.adapters.memory import place, place_input
from opconform.case import Case, TensorSpec
from opconform.generation.inputs import build_call, build_tensor
from opconform.reference import OPS, Destination, expect
from opconform.reference.model import layouts
from opconform.reference.model.placement import offsets, shares_elements, strides_problem
from opconform.reference.spreading import sampled_rows
from opconform.workers import headroom
from opconform.workers.execution import execute

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these limits")


def normal(shape, layout="contiguous", dtype="float32", **more):
    return TensorSpec(dtype, shape, layout, fill="normal", **more)


def expected(op, x, args=(), others=(), **more):
    bound = OPS[op].bind(dict(args), x.dtype, x.shape)
    return expect(build_call(Case("a", op, {"x": x, **dict(others)}, bound, **more)))


class Kernel(Adapter):
    """A function of the call's memory, which returns the first output."""

    def __init__(self, function):
        self.function = function

    def run(self, call, memory):
        return Answer({"values": self.function(**memory)})


def random_shape(draw):
    return tuple(draw.choice([1, 1, 2, 3, 5]) for _ in range(draw.randrange(5)))


def test_each_layout_holds_its_values_and_is_named_by_its_strides():
    draw = random.Random(0)
    for layout, _ in itertools.product(layouts.STRIDED, range(30)):
        if layouts.fits(layout, shape := random_shape(draw)):
            tensor = build_tensor(normal(shape, layout))
            placed = place_input(tensor, OPS["sum"])
            assert np.array_equal(placed.read(), tensor.values)
            assert strides_problem(shape, layout, placed.strides) is None
            assert layouts.has_layout(shape, placed.strides, layouts.layout_of(shape, placed.strides))
            watched = np.concatenate(placed.watched())
            assert np.count_nonzero(~np.isnan(watched)) == np.unique(offsets(shape, placed.strides)).size


def test_a_huge_input_is_guarded_like_any_other(project):
    project.write(
        "mine.py",
        """
        import numpy as np
        import opconform
        from numpy.lib.stride_tricks import as_strided

        @opconform.implements("amax", dtypes=["float64"], ndim=1)
        def greatest(x):
            longer = as_strided(x, (x.size + 1,))
            if x[0] == 1:
                x[-1] = -5
            if x[0] == 2:
                longer[-1] = 0
            return (longer if x[0] == 3 else x).max()
        """,
    )
    x = f"{{dtype: float64, shape: [{2**23}], fill: $n}}"
    project.write(
        "a.cases.yaml", f"cases: [{{name: a, op: amax, matrix: {{n: [0, 1, 2, 3]}}, inputs: {{x: {x}}}}}]"
    )
    results = project.opconform("run", "a.cases.yaml", "-b", "mine.py", "-j", 1).results
    kinds = [one.get("failure", {}).get("kind") for one in results]
    assert kinds == [None, "input-changed", "out-of-bounds", "nonfinite"]

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, 2**24))

    command = project.command("run", "a.cases.yaml", "-b", "mine.py", "-k", "n=0")
    assert subprocess.run(command, cwd=project.path, preexec_fn=limit_files).returncode == 0


def test_any_strides_arrive_as_given_and_shared_elements_agree():
    draw = random.Random(1)
    for _ in range(300):
        shape = random_shape(draw)
        strides = tuple(draw.choice([0, 1, 1, 2, 3, 5, 15, 2**31]) for _ in shape)
        planted = ((tuple(size - 1 for size in shape), 77),)
        tensor = build_tensor(normal(shape, layouts.layout_of(shape, strides), strides=strides, set=planted))
        stored = place_input(tensor, OPS["sum"]).stored
        assert stored.strides == tuple(4 * stride for stride in strides)
        assert np.array_equal(stored, tensor.values) and stored[planted[0][0]] == 77
        assert shares_elements(shape, tensor.layout, strides) == (np.unique(stored).size < stored.size)
        assert (tensor.layout == "contiguous") == stored.flags.c_contiguous


@pytest.mark.parametrize("axis", range(3))
def test_a_slice_along_any_axis_is_numpys(axis):
    shape = (2, 3, 4)
    whole = np.empty([3 * size if at == axis else size for at, size in enumerate(shape)], np.uint8)
    assert layouts.sliced_strides(shape, axis) == np.split(whole, 3, axis)[0].strides
    assert layouts.layout_of(shape, layouts.sliced_strides(shape, axis)) == (
        "sliced" if axis else "contiguous"
    )


@pytest.mark.parametrize(
    ("shape", "layout", "strides", "words"),
    [
        ((2, 3), "custom", (1,), "do not fit"),
        ((2, 3), "custom", (-3, 1), "between 0"),
        ((2, 3), "contiguous", (1, 2), "layout transposed"),
        ((3, 3), "custom", (2**36, 1), "apart"),
        ((5000, 2), "far", None, "4,096 rows"),
    ],
)
def test_strides_that_cannot_be_laid_out(shape, layout, strides, words):
    assert words in expected("sum", normal(shape, layout, strides=strides)).undefined


def test_an_invalid_call_is_not_made_with_a_destination_that_cannot_be_laid_out():
    x, args = normal((2, 3, 4, 0)), {"axis": -1}
    assert expected("argmin", x, args, out=Destination(layout="strided")).error
    assert "needs 4 dimensions" in expected("argmin", x, args, out=Destination(layout="nhwc")).undefined


def test_torch_gets_the_strides_of_unit_axes_and_one_tensor_in_place():
    tensors = pytest.importorskip("opconform.adapters.torch_tensors")
    for x in normal((2, 1, 4), strides=(4, 7, 1)), normal((5, 1, 4), "far", "bfloat16"):
        call = expected("softmax", x, {"axis": 2}, out=Destination(input="x")).call
        with tensors.TorchMemory(call, memory := place(call)) as given:
            assert given["out"] is given["x"] and given["x"].stride() == memory["x"].strides
            assert given["x"].data_ptr() == memory["x"].stored.ctypes.data


def row_starts(placed, kind, unit=1):
    """As a kernel computes them in 32 bits, in elements or in bytes."""
    starts = np.arange(placed.shape[0]) * placed.strides[0] * unit
    return placed.offset + starts.astype(kind).astype(np.int64)[:, None] // unit + np.arange(placed.shape[1])


@pytest.mark.parametrize(("kind", "unit"), [("i4", 1), ("u4", 1), ("i4", 2), ("u4", 2), ("i8", 1)])
@pytest.mark.parametrize("rows", [5, 40])
def test_an_offset_that_wraps_is_found_and_does_no_damage(kind, unit, rows):
    def reads(x):
        return x.buffer[row_starts(x, kind, unit)]

    def writes(x, out):
        out.buffer[row_starts(out, kind, unit)] = x.stored
        return out.stored

    call = expected("softmax", normal((rows, 3), "far", "float16"), {"axis": 1}).call
    got = execute(Kernel(reads), call).outputs["values"]
    assert np.array_equal(got, call.x.values) == (kind == "i8") and got.all()
    call = expected(
        "softmax", normal((rows, 3), dtype="float16"), {"axis": 1}, out=Destination(layout="far")
    ).call
    assert execute(Kernel(writes), call).kind == ("answer" if kind == "i8" else "unwritten")


@pytest.mark.parametrize(
    ("layout", "beside"), [("sliced", 4), ("sliced", 59), ("far", 2**30 + 4), ("far", -(2**31))]
)
def test_a_write_beside_the_rows_is_found(layout, beside):
    def strays(x):
        x.buffer[x.offset + beside] = 0
        return x.stored

    assert execute(Kernel(strays), expected("softmax", normal((5, 4), layout)).call).kind == "out-of-bounds"


def test_in_place_only_the_input_itself_may_change():
    def doubles(x, out, beside=0):
        out.stored[...] = 2 * x.stored
        out.buffer[out.offset + 4] = beside or np.nan
        return out.stored

    def refuses(x, out):
        raise Refusal("they overlap")

    call = expected("softmax", normal((3, 4), "sliced"), out=Destination(input="x"), repeat=True).call
    reply = execute(Kernel(doubles), call)
    assert reply.kind == "answer" and np.array_equal(reply.outputs["values"], 2 * call.x.values)
    strays = Kernel(lambda x, out: doubles(x, out, beside=1))
    assert execute(strays, replace(call, repeat=False)).kind == "out-of-bounds"
    assert execute(Kernel(refuses), call).kind == "unsupported"


@pytest.mark.parametrize(
    ("op", "x", "more", "words"),
    [
        ("sum", normal((3, 4)), {}, "cannot be the destination"),
        ("softmax", normal((3, 4), "broadcast"), {}, "no place for each"),
        ("softmax", normal((3, 4), "custom", strides=(1, 1)), {}, "no place for each"),
        ("softmax", normal((3, 4)), {"grad": normal((3, 4))}, "the gradient may need"),
    ],
)
def test_inputs_that_cannot_be_the_destination(op, x, more, words):
    assert words in expected(op, x, out=Destination(input="x"), **more).undefined


@on_linux
def test_a_kernel_that_would_copy_a_far_buffer_is_not_run():
    before = resource.getrlimit(resource.RLIMIT_DATA)
    call = expected("softmax", normal((3, 4), "far", "float16")).call
    reply = execute(Kernel(lambda x: np.empty_like(x.buffer)[:12].reshape(3, 4)), call)
    assert (reply.kind, resource.getrlimit(resource.RLIMIT_DATA)) == ("not-run", before)


@on_linux
@pytest.mark.parametrize("kind", ["i4", "u4", "i8"])
def test_a_spread_call_reaches_past_32_bits(kind):
    """The kernel reads only the rows that are judged, so this takes no time and no memory."""

    def last_column(x):
        values = np.zeros(len(x.stored), np.int8)
        values[x.rows] = x.buffer[x.offset + (x.rows * 2**14).astype(kind).astype(np.int64) + 2**14 - 1]
        return values

    x = TensorSpec("int8", (8, 2**14), fill=1, set=tuple(((row, -1), row + 2) for row in range(8)))
    call = expected("amax", x, {"axis": 1}, spread=2**18 + 3).call
    assert {0, 2**17 - 1, 2**17, 2**18 - 1, 2**18, 2**18 + 2} <= set(sampled_rows(call))
    reply = execute(Kernel(last_column), call, headroom.Timeout(1e6))
    wrong = reply.outputs["values"] != np.arange(2, 10)
    assert wrong.tolist() == (sampled_rows(call) >= {"i4": 2**17, "u4": 2**18, "i8": 2**19}[kind]).tolist()


def test_a_spread_call_that_would_be_slow_is_left_out():
    sizes = []

    def reply_at(steps_a_row):
        def total(x):
            sizes.append(len(x.stored))
            for _ in range(int(steps_a_row * len(x.stored))):
                pass
            return np.zeros(len(x.stored), np.float32)

        return execute(Kernel(total), expected("sum", normal((8, 2)), {"axis": 1}, spread=2**20).call)

    assert reply_at(8).kind == "unsupported" and max(sizes) <= 2**12
    assert reply_at(0.5).kind == "answer" and max(sizes) == 2**20


@pytest.mark.parametrize(
    ("op", "args", "more", "words"),
    [
        ("sum", {"axis": 0}, {}, "each row"),
        ("sum", {}, {}, "each row"),
        ("softmax", {"axis": 1}, {"repeat": True}, "not repeated"),
        ("rms_norm", {"eps": 0}, {"others": {"weight": normal((3,))}, "grad": normal((4, 3))}, "grad.weight"),
        ("rms_norm", {"eps": 0.1}, {"others": {"weight": normal((3,))}, "grad": normal((4, 3))}, ""),
        ("matmul", {}, {"others": {"y": normal((3, 4))}, "grad": normal((4, 4))}, ""),
    ],
)
def test_only_rows_that_stand_alone_are_spread(op, args, more, words):
    undefined = expected(op, normal((4, 3)), args, spread=1000, **more).undefined
    assert words in undefined and bool(words) == bool(undefined)


def test_a_variant_that_cannot_be_run_does_not_cost_the_others_answers():
    class Tuned(Kernel):
        def each_way(self, call, attempt):
            return [(Variant(name, "", ""), attempt()) for name in ("small", "large")]

    def until(calls):
        def kernel(x):
            if not next(calls):
                raise CannotRun("too large")
            return x.stored

        return execute(Tuned(kernel), expected("softmax", normal((2, 3))).call)

    reply = until(iter([True, False]))
    assert (reply.kind, reply.variant.name, reply.others) == ("answer", "small", [])
    assert until(iter([False, False])).kind == "not-run"


KERNELS = """
import os
import numpy as np
import opconform

FAULTY = not os.environ.get("MENDED")

@opconform.implements("sum", dtypes=["float32"], ndim=2, fixed={"axis": 1})
def total(x):
    starts = np.arange(len(x)) * (x.strides[0] // 4)
    if FAULTY:
        x = np.where((starts < 2**31)[:, None], x, 0)
    return x.sum(1) * (np.arange(len(x)) < 2**16 if FAULTY else 1)

@opconform.implements("cumsum", dtypes=["float32"], ndim=2, fixed={"axis": 1})
def running(x, out):
    x = x if FAULTY else x.copy()
    for at in range(x.shape[1]):
        out[:, at] = x[:, : at + 1].sum(1)
    return out

@opconform.implements("amax", dtypes=["float32"], ndim=2, fixed={"axis": 1})
def largest(x):
    if FAULTY:
        x[-1] = x[-1].max()
    return x.max(1)

@opconform.implements("amin", dtypes=["float32"], ndim=2, fixed={"axis": 1})
def least(x):
    return x.min(1) + np.float32(FAULTY and x.strides[0] < x.shape[1] * 4)
"""
CASES = """
args: {axis: 1}
cases:
  - {name: far, op: sum, inputs: {x: {shape: [3, 2], fill: normal, layout: far}}}
  - {name: spread, op: sum, inputs: {x: {shape: [4, 2], fill: normal}}, spread: 70000}
  - {name: in place, op: cumsum, inputs: {x: {values: [[1, 2, 4]]}}, out: x}
  - {name: far, op: amax, inputs: {x: {shape: [3, 2], fill: normal, layout: far}}}
  - {name: spread, op: amax, inputs: {x: {shape: [4, 2], fill: normal}}, spread: 70000}
  - {name: unit axis, op: amin, inputs: {x: {values: [[1, 2]], strides: [1, 1]}}}
"""


def test_scripts_show_these_faults_until_they_are_mended(project):
    project.write("mine.py", KERNELS)
    project.write("a.cases.yaml", CASES)
    results = project.opconform("run", "a.cases.yaml", "-b", "mine.py", "-j", "1").results
    kinds = [result["failure"]["kind"] for result in results]
    assert kinds == ["value"] * 3 + ["input-changed"] * 2 + ["value"]
    each = (
        "import sys\nfor source in sys.argv[1:]:\n"
        "    try: exec(source, {})\n    except AssertionError: print('shown')"
    )
    for mended, line in ("", "shown"), ("1", "The fault did not show."):
        command = [sys.executable, "-P", "-c", each, *[result["script"] for result in results]]
        ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MENDED": mended})
        assert ran.stdout.splitlines() == [line] * len(results), ran.stderr
