"""Ops that work lane by lane, against torch, ml_dtypes, SciPy and exact fractions."""

import math
import re
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.special

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from simulated_launches import lanewise, same, simulated  # noqa: E402, F401
from triton.language.extra import libdevice  # noqa: E402
from triton.language.extra.cuda import libdevice as cuda  # noqa: E402

from opconform.simulator import libdevice as library  # noqa: E402
from opconform.simulator.errors import Unsupported  # noqa: E402

INF, NAN = math.inf, math.nan
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def any_bits(dtype, count=2000):
    return torch.randint(0, 256, (count * dtype.itemsize,), dtype=torch.uint8).view(dtype)


@triton.jit
def _identity(x):
    return x


@triton.jit
def _all_operators(A, B, Out, N: tl.constexpr):
    at = tl.arange(0, N)
    a, b = tl.load(A + at), tl.load(B + at)
    tl.store(Out + at, a + b)
    tl.store(Out + N + at, a - b)
    tl.store(Out + 2 * N + at, tl.where(a < b, a, tl.abs(b)))
    tl.store(Out + 3 * N + at, (a >= b).to(tl.int8) + 2 * (a != b).to(tl.int8))
    if a.dtype.is_floating():
        tl.store(Out + 4 * N + at, a * b)
        tl.store(Out + 5 * N + at, a / b)
    else:
        shift = b & 7
        tl.store(Out + 4 * N + at, a * b)
        tl.store(Out + 5 * N + at, a // b)
        tl.store(Out + 6 * N + at, a % b)
        tl.store(Out + 7 * N + at, (a >> shift) ^ (a << shift))
        tl.store(Out + 8 * N + at, tl.maximum(a, b) | (tl.minimum(a, b) & 5))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_round_as_torch_does(dtype):
    a, b = (torch.cat([any_bits(dtype, 512), torch.randn(512).to(dtype)]) for _ in range(2))
    out = torch.zeros(6, 1024, dtype=dtype)
    _all_operators[(1,)](a, b, out, 1024)
    expected = [a + b, a - b, torch.where(a < b, a, b.abs()), (a >= b) + 2 * (a != b), a * b, a / b]
    same(out, torch.stack(expected))


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_operators_wrap_and_divide_as_c_does(name):
    dtype, limits = getattr(torch, name), np.iinfo(name)
    a, b = any_bits(dtype, 256), any_bits(dtype, 256)
    b.numpy()[:128] >>= limits.bits - 5
    b.numpy()[b.numpy() == 0] = 1
    a.numpy()[0], b.numpy()[0] = limits.min, -1 if limits.min else 1
    out = torch.zeros(9, 256, dtype=dtype)
    _all_operators[(1,)](a, b, out, 256)
    for x, y, got in zip(a.tolist(), b.tolist(), out.T.tolist(), strict=True):
        quotient = int(Fraction(x, y))
        exact = [x + y, x - y, x if x < y else abs(y), (x >= y) + 2 * (x != y), x * y, quotient]
        exact += [x - quotient * y, (x >> (y & 7)) ^ (x << (y & 7)), max(x, y) | (min(x, y) & 5)]
        assert got == [(value - limits.min) % 2**limits.bits + limits.min for value in exact]


def test_booleans_add_as_one_bit_integers_and_widen_to_one():
    @triton.jit
    def mix(a, b):
        return (a + b).to(tl.int32) + 2 * (a > b).to(tl.int32) + 4 * (a | ~b).to(tl.int32)

    a, b = torch.tensor([0, 0, 1, 1]).bool(), torch.tensor([0, 1, 0, 1]).bool()
    same(lanewise(mix, a, b, dtype=torch.int32), [4, 1, 7, 4])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrowing_rounds_to_nearest_or_toward_zero(dtype):
    @triton.jit
    def cut(x, like):
        return x.to(like.dtype, fp_downcast_rounding="rtz")

    x = torch.cat([any_bits(torch.float32), torch.randn(1000), torch.randn(1000) * 1e-6])
    near = x.to(dtype)
    same(lanewise(_identity, x, dtype=dtype), near)
    expected = torch.where(near.float().abs() > x.abs(), torch.nextafter(near, torch.zeros_like(near)), near)
    same(lanewise(cut, x, near, dtype=dtype), expected)


def test_narrowing_from_wide_types_rounds_once():
    above_a_tie = torch.tensor([1 + 2**-8 + 2**-40], dtype=torch.float64)
    same(lanewise(_identity, above_a_tie, dtype=torch.float32), [1 + 2**-8])
    same(lanewise(_identity, above_a_tie + 2**-11 - 2**-8, dtype=torch.float16), [1 + 2**-10])
    same(lanewise(_identity, torch.tensor([2**62 + 2**38 + 1]), dtype=torch.float32), [2.0**62 + 2**39])


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_rounds_to_nearest_and_saturates(name):
    dtype, theirs = getattr(torch, name), getattr(ml_dtypes, name)
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    same(lanewise(_identity, every, dtype=torch.float32), every.float())
    x = torch.cat([torch.randn(2000) * 4.0 ** torch.randint(-9, 9, (2000,)), torch.tensor([INF, -INF, NAN])])
    largest = torch.finfo(dtype).max
    expected = x.clamp(-largest, largest).numpy().astype(theirs).astype(np.float32)
    same(lanewise(_identity, x, dtype=dtype).float(), expected)


def test_floats_saturate_as_integers():
    x = torch.tensor([1.9, -1.9, 3e9, -3e9, INF, NAN, 2.0**31 - 128])
    same(lanewise(_identity, x, dtype=torch.int32), [1, -1, 2**31 - 1, -(2**31), 2**31 - 1, 0, 2**31 - 128])
    assert lanewise(_identity, x, dtype=torch.uint32).tolist()[:6] == [1, 0, 3 * 10**9, 0, 2**32 - 1, 0]
    assert lanewise(_identity, x, dtype=torch.int64).tolist()[2:5] == [3 * 10**9, -3 * 10**9, 2**63 - 1]


def test_extrema_skip_nan_unless_asked_and_order_the_zeros():
    @triton.jit
    def skipping(a, b):
        return tl.maximum(a, b)

    @triton.jit
    def propagating(a, b):
        return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)

    @triton.jit
    def clamped(a):
        return tl.clamp(a, -1.0, 0.5)

    a, b = torch.tensor([NAN, 1, NAN, 0.0, -0.0]), torch.tensor([2, NAN, NAN, -0.0, 0.0])
    same(lanewise(skipping, a, b), [2, 1, NAN, 0.0, 0.0])
    same(lanewise(propagating, a, b), [NAN, NAN, NAN, -0.0, -0.0])
    same(lanewise(clamped, a), [-1, 0.5, -1, 0.0, -0.0])


def test_a_product_and_a_sum_fuse_unless_that_is_switched_off():
    @triton.jit
    def lost(a, square):
        return a * a - square

    a = torch.rand(100) + 1
    same(lanewise(lost, a, a * a, enable_fp_fusion=True), a.double() ** 2 - a * a)
    same(lanewise(lost, a, a * a, enable_fp_fusion=False), torch.zeros(100))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fma_rounds_once(dtype):
    @triton.jit
    def fused(a, b, c):
        return tl.fma(a, b, c)

    a, b, c = torch.randn(3, 900, dtype=dtype)
    c[:300] = -(a * b)[:300]
    a[300:600], b[300:600] = 1 + torch.finfo(dtype).eps, 1.5  # a tie, which the tiny addend decides
    c[300:600] *= 1e-30
    for *operands, got in zip(a, b, c, lanewise(fused, a, b, c).numpy(), strict=True):
        x, y, z = (Fraction(one.item()) for one in operands)
        around = [got, np.nextafter(got, got.dtype.type(INF)), np.nextafter(got, got.dtype.type(-INF))]
        assert got == min(around, key=lambda value: abs(Fraction(float(value)) - (x * y + z)))
    odd = torch.tensor([[INF, 2, 1], [INF, 0, 1], [2, 3, -6], [-0.0, 1, -0.0], [1, 1, -INF]], dtype=dtype)
    same(lanewise(fused, *odd.T.contiguous()), [INF, NAN, 0.0, -0.0, -INF])


def test_the_fast_instructions_flush_and_exp_loses_digits_with_its_argument():
    @triton.jit
    def root(x):
        return tl.sqrt(x)

    @triton.jit
    def exact_root(x):
        return tl.sqrt_rn(x)

    @triton.jit
    def exp(x):
        return tl.exp(x)

    tiny = torch.tensor([1e-40, 4.0])
    same(lanewise(root, tiny), [0.0, 2.0])
    same(lanewise(exact_root, tiny), tiny.double().sqrt().float())
    x = torch.linspace(-80, 80, 2000)
    ulps = (lanewise(exp, x) / x.double().exp() - 1).abs() * 2**23
    assert (ulps <= 2 + 1.173 * x.abs()).all() and ulps.max() > 16


IN_NUMPY = "exp expm1 exp2 log log1p log2 log10 sin cos tan sinh cosh tanh cbrt sqrt floor ceil trunc rint"
IN_SCIPY = "erf erfc erfcx erfinv erfcinv j0 j1 y0 y1"
ORACLES = {
    **{name: getattr(np, name) for name in IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(scipy.special, name) for name in IN_SCIPY.split()},
    "exp10": scipy.special.exp10,
    "lgamma": scipy.special.gammaln,
    "tgamma": scipy.special.gamma,
    "normcdf": scipy.special.ndtr,
    "normcdfinv": scipy.special.ndtri,
    "cyl_bessel_i0": scipy.special.i0,
    "cyl_bessel_i1": scipy.special.i1,
    "rsqrt": lambda x: x**-0.5,
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "logb": lambda x: np.floor(np.log2(np.abs(x))),
}


@pytest.mark.parametrize("name", ORACLES)
def test_libdevice_agrees_with_numpy_and_scipy(name):
    x = torch.randn(300, dtype=torch.float64) * 2
    with np.errstate(all="ignore"):
        expected = ORACLES[name](x.numpy())
    np.testing.assert_allclose(lanewise(getattr(cuda, name), x), expected, 1e-11, 1e-14)


def test_libdevice_by_its_portable_name():
    @triton.jit
    def mixed(a, b):
        return libdevice.pow(libdevice.abs(a), b) + libdevice.atan2(a, b) + libdevice.isnan(a)

    a, b = torch.randn(2, 300)
    torch.testing.assert_close(lanewise(mixed, a, b), a.abs() ** b + a.atan2(b))


def test_every_function_of_libdevice_runs_and_gives_its_declared_type():
    declared = re.findall(
        r'\(((?:core\.dtype\("\w+"\),?\s*)+)\):\s*\(\s*"(__nv_\w+)",\s*core\.dtype\("(\w+)"\)',
        Path(cuda.__file__).read_text(),
    )
    assert len(declared) > 250
    for operands, symbol, result in declared:
        *dtypes, dtype = (
            np.dtype(name.replace("fp", "float").removeprefix("u"))
            for name in [*re.findall(r'"(\w+)"', operands), result]
        )
        corners = [[0, 1, 3, -2, 7] if one.kind == "i" else [0, 1.5, INF, NAN, -1e30] for one in dtypes]
        arrays = np.meshgrid(*map(np.array, corners, dtypes), sparse=True)
        with np.errstate(all="ignore"):
            got = library.function(symbol, dtype)(*arrays)
        assert (got.dtype, got.shape) == (dtype, (5,) * len(dtypes)), symbol


def test_directed_rounding_brackets_the_exact_result():
    a, b = torch.randn(2, 200)
    down, up, cut = (lanewise(getattr(cuda, f"mul_r{mode}"), a, b) for mode in "duz")
    exact = a.double() * b
    assert (down < exact).all() and (exact < up).all()
    same(torch.nextafter(down, up), up)
    same(cut, torch.where(exact > 0, down, up))
    same(lanewise(cuda.float2int_ru, a, dtype=torch.int32), a.ceil().int())


def test_bit_functions():
    x = any_bits(torch.int32, 100) >> torch.randint(0, 32, (100,)).int()
    texts = [f"{value % 2**32:032b}" for value in x.tolist()]
    same(lanewise(cuda.popc, x), [text.count("1") for text in texts])
    same(lanewise(cuda.clz, x), [32 - len(text.lstrip("0")) for text in texts])
    same(lanewise(cuda.ffs, x), [text[::-1].find("1") + 1 for text in texts])
    same(lanewise(cuda.brev, x).long() % 2**32, [int(text[::-1], 2) for text in texts])


def test_random_numbers_are_those_of_philox():
    @triton.jit
    def first_words(Out):
        words = tl.randint4x(0, tl.arange(0, 1))
        for at in tl.static_range(4):
            tl.store(Out + at + tl.arange(0, 1), words[at])

    @triton.jit
    def normal(at):
        return tl.randn(7, at)

    out = torch.zeros(4, dtype=torch.uint32)
    first_words[(1,)](out)
    assert out.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Philox4x32-10 of zeros
    drawn = lanewise(normal, torch.arange(20000, dtype=torch.int32), dtype=torch.float32)
    assert abs(drawn.mean()) < 0.03 and abs(drawn.std() - 1) < 0.03


def test_inline_assembly_is_unsupported_by_name():
    @triton.jit
    def assembly(x):
        return tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [x], tl.int32, True, 1)

    with pytest.raises(Unsupported, match=r"inline assembly.*test_arithmetic\.py"):
        lanewise(assembly, torch.ones(3, dtype=torch.int32))


@triton.jit
def _larger_square(a, b):
    return tl.where(a > b, a.to(tl.float32) * a, b.to(tl.float32) * b)


@pytest.mark.parametrize("count", [256, 2**16])
def test_halves_and_choices_do_not_depend_on_the_size_of_the_launch(count):
    a = torch.randperm(2**16)[:count].to(torch.int16).view(torch.float16)
    b = a.roll(1)
    same(lanewise(_larger_square, a, b), torch.where(a > b, a, b).float().square().half())
