"""Tensors of a few elements that lie gigabytes apart: offsets that wrap, and checks that stay small."""

import mmap
import tracemalloc

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from simulated_launches import line_of, same, simulated  # noqa: E402, F401

from opconform.simulator.driver import simulated_driver  # noqa: E402
from opconform.simulator.errors import OutOfBounds, Race, UndefinedValue, WrappedOffset  # noqa: E402
from opconform.simulator.memory import mark_unwritten  # noqa: E402

APART = 2**30
VALUES = torch.arange(20, dtype=torch.int8).view(5, 4)


def far(values=None):
    """Five rows. In 32 bits, the offsets of the third and fourth are negative, and that of the fifth is 0."""
    memory = mmap.mmap(-1, 4 * APART + 4, flags=mmap.MAP_SHARED | mmap.MAP_ANONYMOUS)
    tensor = torch.frombuffer(memory, dtype=torch.int8).as_strided((5, 4), (APART, 1))
    return tensor if values is None else tensor.copy_(values)


@triton.jit
def _offset(row, stride, WAY: tl.constexpr):
    if WAY == "in 64 bits":
        start = row.to(tl.int64) * stride
    elif WAY == "widened too late":
        start = (row * stride).to(tl.int64)
    elif WAY == "shifted":
        start = row << 30
    elif WAY == "chosen":
        start = tl.where(row > 0, stride * row, 0)
    elif WAY == "in a loop":
        start = 0
        for _ in range(row):
            start += stride
    else:
        start = row * stride  # plain
    return start


@triton.jit
def _copy_rows(X, Y, first, x_stride, y_stride, WAY: tl.constexpr):
    row, at = first + tl.program_id(0), tl.arange(0, 4)
    x = tl.load(X + (_offset(row, x_stride, WAY) + at))
    tl.store(Y + row.to(tl.int64) * y_stride + at, x)


@pytest.mark.parametrize("row", [2, 4])
@pytest.mark.parametrize(
    ("way", "line"),
    [
        ("plain", "# plain"),
        ("widened too late", "(row * stride)"),
        ("shifted", "<< 30"),
        ("chosen", "tl.where"),
        ("in a loop", "+= stride"),
    ],
)
def test_an_offset_that_wraps_is_found_at_its_line_wherever_it_lands(way, line, row):
    with pytest.raises(WrappedOffset, match=f"at line {line_of(_copy_rows, 'tl.load')}") as caught:
        _copy_rows[(1,)](far(), torch.zeros_like(VALUES), row, APART, 4, way)
    fault = caught.value
    assert (fault.cause, fault.file, fault.line) == (
        "a 32-bit offset wraps",
        __file__,
        line_of(_offset, line),
    )


def test_an_allowed_wrap_gives_what_a_gpu_would():
    result = torch.zeros_like(VALUES)
    with simulated_driver(allow=[OutOfBounds]):
        _copy_rows[(1,)](far(VALUES), result, 4, APART, 4, "plain")
    same(result[4], VALUES[0])


@triton.jit
def _harmless(X, Y, stride):
    row = tl.arange(0, 8)
    masked = tl.load(X + row * stride, row < 2, other=0)
    hashed = tl.load(X + (row * stride + row) % 4 * (row < 2) + (row * stride & 3))
    undone = tl.load(X + ((row + 5) * stride - 5 * stride), row < 2, other=0)
    tl.store(Y + row, masked + hashed + undone, row < 2)


def test_a_wrap_is_no_finding_in_a_masked_lane_or_a_hash_or_if_it_is_undone():
    _harmless[(1,)](far(VALUES), result := torch.zeros(2, dtype=torch.int8), APART)
    assert result.tolist() == [0, 4 + 1 + 4]


def test_the_checks_take_memory_by_the_elements_and_not_by_the_span():
    x, y = far(VALUES), far()
    _copy_rows[(1,)](x, y, 0, APART, APART, "in 64 bits")
    tracemalloc.start()
    _copy_rows[(5,)](x, mark_unwritten(y), 0, APART, APART, "in 64 bits")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    same(y, VALUES)
    assert peak < 2**21


def test_unwritten_memory_is_found_far_away():
    x = mark_unwritten(far())
    x[:4] = 1
    _copy_rows[(4,)](x, torch.zeros_like(VALUES), 0, APART, 4, "in 64 bits")
    with pytest.raises(UndefinedValue, match="never written"):
        _copy_rows[(5,)](x, torch.zeros_like(VALUES), 0, APART, 4, "in 64 bits")


@triton.jit
def _from_the_next_row(X, stride, step):
    row = X + tl.program_id(0).to(tl.int64) * stride
    for at in range(2):
        tl.store(row + at, tl.load(row + (tl.program_id(0) == 3) * step + at + 2 * (step == 0)) + 1)


def test_a_race_is_found_far_away():
    _from_the_next_row[(5,)](x := far(VALUES), APART, 0)
    same(x[:, :2], VALUES[:, 2:] + 1)
    with pytest.raises(Race, match=f"program 4 stores element {4 * APART}, which program 3 loads"):
        _from_the_next_row[(5,)](far(VALUES), APART, APART)
