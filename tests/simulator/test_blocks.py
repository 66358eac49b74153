"""Reductions, scans, products and moves within a block, against torch."""

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from simulated_launches import VERSION, lanewise, same, simulated  # noqa: E402, F401
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

from opconform.simulator.errors import Unsupported  # noqa: E402


@triton.jit
def _tile(P, M: tl.constexpr, N: tl.constexpr):
    return P + tl.program_id(0) * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]


@triton.jit
def _on_tiles(X, Out, FUNCTION: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    result = tl.ravel(FUNCTION(tl.load(_tile(X, M, N))))
    tl.store(Out + tl.program_id(0) * result.numel + tl.arange(0, result.numel), result)


def check(function, x, expected):
    """Each program applies `function` to one matrix of `x`."""
    out = torch.zeros_like(expected, memory_format=torch.contiguous_format)
    _on_tiles[(len(x),)](x, out, function, *x.shape[1:])
    same(out, expected)


def whole_numbers(*shape, dtype=torch.float32):
    return torch.randint(-9, 10, shape).to(dtype)


@triton.jit
def _sums(x):
    return tl.sum(x, 0)[None, :] + tl.max(x, 1)[:, None] - tl.min(x)


@triton.jit
def _arguments(x):
    return tl.argmax(x, 1)[:, None] * 100 + tl.argmin(x, 0)[None, :]


@triton.jit
def _scans(x):
    return tl.cumsum(x, 1) - tl.cumsum(x, 0, reverse=True)


@triton.jit
def _sorted(x):
    return tl.flip(tl.sort(x, 1), 0)


@triton.jit
def _shuffled(x):
    even, odd = tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))
    return tl.trans(tl.interleave(odd, even))


@triton.jit
def _gathered(x):
    return tl.gather(x, tl.abs(x).to(tl.int32) % x.shape[1], 1)


@triton.jit
def _counted(x):
    flat = tl.ravel(x).to(tl.int32)
    return tl.histogram(flat, 8, mask=flat != 3)


@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 4, 8), (5, 32, 2)])
def test_the_standard_library(shape):
    x = whole_numbers(*shape)
    check(_sums, x, x.sum(1, True) + x.amax(2, True) - x.amin((1, 2), True))
    check(_arguments, x, x.argmax(2, True) * 100 + x.argmin(1, True))
    check(_scans, x, x.cumsum(2) - x.flip(1).cumsum(1).flip(1))
    check(_sorted, x, x.sort(2).values.flip(1))
    check(_shuffled, x, x.unflatten(2, (-1, 2)).flip(3).flatten(2).mT)
    check(_gathered, x, x.gather(2, x.abs().long() % shape[2]))
    check(_counted, x, ((x.flatten(1)[..., None] == torch.arange(8)) & (torch.arange(8) != 3)).sum(1))


def test_a_sum_is_a_tree():
    @triton.jit
    def total(x):
        return tl.sum(x, 1)

    check(total, torch.ones(1, 1, 4096, dtype=torch.float16), torch.tensor([4096.0]))  # in turn: 2048


def test_a_block_that_is_the_same_along_an_axis_is_still_summed_in_full():
    @triton.jit
    def spread(x):
        column = tl.broadcast_to(tl.sum(x, 1)[:, None], x.shape)
        return tl.cumsum(column, 1) + tl.sum(tl.full(x.shape, 1, tl.float32))

    x = whole_numbers(3, 2, 4)
    check(spread, x, x.sum(2, True) * torch.arange(1, 5) + 8)


@pytest.mark.parametrize("length", [16, 1024])
def test_a_scan_keeps_the_order_of_a_combiner_of_two_values(length):
    @triton.jit
    def compose(a1, b1, a2, b2):
        return a1 * a2, b1 * a2 + b2

    @triton.jit
    def recurrence(x):
        forward = tl.associative_scan((x % 3, x), 1, compose)[1]
        return tl.join(forward, tl.associative_scan((x % 3, x), 1, compose, reverse=True)[1])

    def serial(x):
        states = [torch.zeros_like(x[..., 0])]
        for column in x.unbind(-1):
            states.append(states[-1] * column.fmod(3) + column)
        return torch.stack(states[1:], -1)

    x = whole_numbers(3, 2, length, dtype=torch.int32)
    check(recurrence, x, torch.stack([serial(x), serial(x.flip(2)).flip(2)], -1))


def test_a_combiner_may_branch_and_loop():
    @triton.jit
    def divisor(a, b):
        if a == b:
            return a
        while b != 0:
            a, b = b, a % b
        return a

    @triton.jit
    def common(x):
        return tl.reduce(x, 1, divisor)

    x = (torch.randint(1, 6, (3, 8, 4)) * torch.randint(1, 9, (3, 8, 1))).int()
    check(common, x, x[..., 0].gcd(x[..., 1]).gcd(x[..., 2]).gcd(x[..., 3]))


def test_map_elementwise():
    @triton.jit
    def swapped(a, b):
        return b, a

    @triton.jit
    def steps(n):
        count = 0
        while n > 1:
            n, count = n // 2, count + 1
        return count

    @triton.jit
    def mapped(x):
        return tl.map_elementwise(steps, tl.map_elementwise(swapped, x, pack=2)[0])

    x = torch.randint(1, 1000, (512,)).int()
    same(lanewise(mapped, x), x.view(-1, 2).flip(1).flatten().log2().int())


@triton.jit
def _dot(A, B, C, PRECISION: tl.constexpr):
    a, b = tl.load(_tile(A, 16, 32)), tl.load(_tile(B, 32, 16))
    start = tl.load(_tile(C, 16, 16))
    tl.store(_tile(C, 16, 16), tl.dot(a, b, start, input_precision=PRECISION, out_dtype=start.dtype))


@pytest.mark.parametrize(
    "dtype, result",
    [
        (torch.int8, torch.int32),
        (torch.float8_e4m3fn, torch.float32),
        (torch.float16, torch.float16),
        (torch.bfloat16, torch.float32),
        (torch.float64, torch.float64),
    ],
)
def test_dot_in_each_dtype(dtype, result):
    a, b = whole_numbers(3, 16, 32, dtype=dtype), whole_numbers(3, 32, 16, dtype=dtype)
    c = whole_numbers(3, 16, 16, dtype=result)
    expected = (a.double() @ b.double() + c).to(result)
    _dot[(3,)](a, b, c, None)
    same(c, expected)


@pytest.mark.parametrize(
    "precision, least, most",
    [(None, 1e-4, 2e-3), ("bf16x3", 1e-6, 3e-5), ("tf32x3", 0, 1e-6), ("bf16x6", 0, 1e-6), ("ieee", 0, 1e-6)],
)
def test_dot_has_the_precision_that_it_asks_for(precision, least, most):
    a, b, c = torch.rand(2, 16, 32), torch.rand(2, 32, 16), torch.zeros(2, 16, 16)
    _dot[(2,)](a, b, c, precision)
    assert least <= (c / (a.double() @ b.double()) - 1).abs().max() <= most


def test_dot_scaled():
    @triton.jit
    def scaled(A, S, B, T, C):
        a, b = tl.load(_tile(A, 16, 32)), tl.load(_tile(B, 64, 16))
        product = tl.dot_scaled(a, tl.load(_tile(S, 16, 2)), "e2m1", b, tl.load(_tile(T, 16, 2)), "e4m3")
        tl.store(_tile(C, 16, 16), product)

    codes, b = torch.randint(0, 16, (2, 16, 64)), whole_numbers(2, 64, 16, dtype=torch.float8_e4m3fn)
    s, t = torch.randint(125, 130, (2, 2, 16, 2), dtype=torch.uint8)
    c = torch.zeros(2, 16, 16)
    scaled[(2,)]((codes[..., ::2] | codes[..., 1::2] << 4).byte(), s, b, t, c)
    a = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - codes // 8 * 2)
    s, t = (2 ** (scale.float() - 127).repeat_interleave(32, 2) for scale in (s, t))
    same(c, (a * s) @ (b.float() * t.mT))


@pytest.mark.skipif(VERSION >= (3, 9), reason="Triton 3.9 has no block pointers")
@pytest.mark.filterwarnings("ignore:.*make_block_ptr")
def test_block_pointers_pad_with_zeros():
    @triton.jit
    def row_sums(X, Y, m, n):
        block = tl.make_block_ptr(X, (m, n), (n, 1), (tl.program_id(0) * 4, 0), (4, 8), (1, 0))
        total = tl.zeros([4], tl.float32)
        for _ in range(0, n, 8):
            total += tl.sum(tl.load(block, boundary_check=(0, 1)), 1)
            block = tl.advance(block, (0, 8))
        out = tl.make_block_ptr(Y, (m,), (1,), (tl.program_id(0) * 4,), (4,), (0,))
        tl.store(out, total, boundary_check=(0,))

    x, y = whole_numbers(10, 21), torch.zeros(10)
    row_sums[(3,)](x, y, 10, 21)
    same(y, x.sum(1))


def test_descriptors_from_the_host_and_on_the_device():
    @triton.jit
    def transpose(source, Y, totals, m, n):
        out = tl.make_tensor_descriptor(Y, [n, m], [m, 1], [8, 8])
        row, column = tl.program_id(0) * 8, tl.program_id(1) * 8
        tile = source.load([row, column])
        out.store([column, row], tile.T)
        totals.atomic_add([0, column], tile)

    x, y, totals = whole_numbers(12, 20), torch.zeros(20, 12), torch.zeros(8, 20)
    source, sums = (TensorDescriptor.from_tensor(tensor, [8, 8]) for tensor in (x, totals))
    transpose[(2, 3)](source, y, sums, 12, 20)
    same(y, x.T)
    same(totals.sum(0), x.sum(0))


def test_a_float_maximum_through_a_descriptor_is_unsupported_by_name():
    @triton.jit
    def peak(out):
        out.atomic_max([0, 0], tl.full((8, 8), 1, tl.float16))

    with pytest.raises(Unsupported, match="atomic_max"):
        peak[(1,)](TensorDescriptor.from_tensor(torch.zeros(8, 8, dtype=torch.float16), [8, 8]))
