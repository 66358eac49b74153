"""Programs that diverge, and programs that work together."""

import random

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from simulated_launches import VERSION, line_of, same, simulated  # noqa: E402, F401

from opconform.simulator import Deadlock, FailedAssertion, InvalidLaunch, TooLarge, limited  # noqa: E402


def counters(count):
    return torch.zeros(count, dtype=torch.int32)


def statements(draw, depth, indent):
    """Random code that means the same in Python and in Triton, on a scalar `a` and `b`, and a block `v`."""
    for _ in range(draw.randint(1, 3)):
        x, y, k = draw.choice("ab"), draw.choice("ab"), draw.randint(2, 5)
        kind = draw.choice(["set", "block", "swap"] + ["if", "for", "while"] * bool(depth))
        if kind == "set":
            yield f"{indent}{x} = ({x} * {k} + {y} + 1) % 97"
        elif kind == "block":
            yield f"{indent}v = (v * {k} + {x}) % 89"
        elif kind == "swap":
            yield f"{indent}a, b = b, a"
        elif kind == "if":
            yield f"{indent}if {x} % {k} == 1:"
            yield from statements(draw, depth - 1, indent + "    ")
            yield f"{indent}else:"
            yield from statements(draw, depth - 1, indent + "    ")
        elif kind == "for":
            yield f"{indent}for i{depth} in range({x} % {k}, 0, -1):"
            yield f"{indent}    {y} = {y} + i{depth}"
            yield from statements(draw, depth - 1, indent + "    ")
        else:
            counter = f"n{draw.getrandbits(30)}"
            yield f"{indent}{counter} = {x} % {k}"
            yield f"{indent}while {counter} > 0:"
            yield f"{indent}    {counter} -= 1"
            yield from statements(draw, depth - 1, indent + "    ")


@pytest.mark.parametrize("seed", range(12))
def test_random_branches_and_loops_agree_with_python(seed, tmp_path):
    draw = random.Random(seed)
    lines = ["def body(a, b, v):", *statements(draw, 3, "    ")]
    lines += ["    if a % 4 == 0:", "        return v + b", *statements(draw, 2, "    "), "    return v + a"]
    (file := tmp_path / "body.py").write_text("\n".join(lines) + "\n")
    exec(compile(file.read_text(), file, "exec"), scope := {"__name__": "body"})

    @triton.jit
    def each(Out, BODY: tl.constexpr):
        p = tl.program_id(0)
        tl.store(Out + p * 4 + tl.arange(0, 4), BODY(p, p // 7, tl.arange(0, 4)))

    each[(60,)](out := counters(240), triton.jit(scope["body"]))
    same(out, torch.cat([scope["body"](p, p // 7, torch.arange(4)) for p in range(60)]))


def test_hints_on_a_loop_change_nothing():
    @triton.jit
    def total(Out, n):
        tl.assume(n > 0)
        value = 0
        for i in tl.range(tl.program_id(0), n, loop_unroll_factor=3, num_stages=2, disable_licm=True):
            value += i
        tl.store(Out + tl.program_id(0), value)

    total[(12,)](out := counters(12), 11)
    same(out, [sum(range(p, 11)) for p in range(12)])


def test_ids_in_three_axes_over_several_waves_with_an_early_return_and_a_call():
    @triton.jit(noinline=True)
    def put(Out, at, value):
        if value % 5 == 0:
            return
        tl.store(Out + at, value)

    @triton.jit
    def ids(Out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        if x == 3:
            return
        put(Out, (z * tl.num_programs(1) + y) * tl.num_programs(0) + x, x + 100 * y + 10000 * z)

    ids[(31, 17, 19)](out := counters(31 * 17 * 19))
    z, y, x = torch.meshgrid(torch.arange(19), torch.arange(17), torch.arange(31), indexing="ij")
    same(out, ((x + 100 * y + 10000 * z) * (x != 3) * (x % 5 != 0)).flatten())


@triton.jit
def _atomic(Cells, Index, Values, Found, KIND: tl.constexpr):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    where, value = Cells + tl.load(Index + at), tl.load(Values + at)
    if KIND == "cas":
        found = tl.atomic_cas(where, value, (value + 1) % 3)
    else:
        found = getattr(tl, "atomic_" + KIND)(where, value, mask=at % 7 != 0)
    tl.store(Found + at, found, at % 7 != 0)


ATOMICS = {
    "add": lambda old, value: old + value,
    "max": max,
    "min": min,
    "xor": lambda old, value: old ^ value,
    "xchg": lambda old, value: value,
    "cas": lambda old, value: (value + 1) % 3 if old == value else old,
}


@pytest.mark.parametrize("kind", ATOMICS)
def test_atomics_act_as_if_one_lane_went_after_another(kind):
    index, values = torch.randint(0, 12, (160,)), torch.randint(-2 * (kind != "cas"), 3, (160,)).int()
    _atomic[(20,)](cells := counters(12), index, values, found := counters(160), kind)
    expected = [0] * 12
    lanes = list(enumerate(zip(index.tolist(), values.tolist(), strict=True)))
    for at, (cell, value) in sorted(lanes, key=lambda lane: -(lane[0] // 8)):  # the last program goes first
        assert at % 7 == 0 or found[at] == expected[cell]
        if at % 7 or kind == "cas":
            expected[cell] = ATOMICS[kind](expected[cell], value)
    same(cells, expected)


@pytest.mark.parametrize("programs, block", [(2, 1), (50, 1), (4, 65536)])
def test_programs_do_not_reach_an_atomic_in_the_order_of_their_ids(programs, block):
    @triton.jit
    def ticket(Counter, Out, N: tl.constexpr):
        tl.store(Out + tl.program_id(0) * N + tl.arange(0, N), tl.atomic_add(Counter, 1))

    ticket[(programs,)](counters(1), out := counters(programs * block), block)
    tickets = out[::block].tolist()
    assert tickets != sorted(tickets) == list(range(programs))


def test_the_first_program_need_not_be_the_first_to_hold_a_lock():
    @triton.jit
    def total(Lock, Out):
        while tl.atomic_cas(Lock, 0, 1) == 1:
            pass
        tl.store(Out, 1 + tl.load(Out, tl.program_id(0) > 0, other=0))
        tl.atomic_xchg(Lock, 0)

    total[(2,)](counters(1), out := counters(1))
    assert out == 1


def test_two_atomics_need_not_agree_on_an_order():
    @triton.jit
    def twice(Counters, Out):
        first = tl.atomic_add(Counters, 1)
        tl.store(Out + first, tl.atomic_add(Counters + 1, 1))

    twice[(20,)](counters(2), out := counters(20))
    assert out.tolist() != sorted(out.tolist()) == list(range(20))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_float_atomics(dtype):
    @triton.jit
    def total(Out, X):
        x = tl.load(X + tl.program_id(0) * 4 + tl.arange(0, 4))
        tl.atomic_add(Out + tl.zeros([4], tl.int32), x)
        tl.atomic_add(Out + 1, 1.0)
        if x.dtype.primitive_bitwidth >= 32:
            tl.atomic_min(Out + 2, tl.min(x))

    x, out = torch.randint(-5, 6, (40,)).to(dtype), torch.zeros(3, dtype=dtype)
    total[(10,)](out, x)
    same(out, [x.sum(), 10, x.min() if dtype.itemsize >= 4 else 0])


@pytest.mark.parametrize("programs, locks, block", [(70, 1, 4), (300, 7, 1024)])
@pytest.mark.parametrize("unlock", ["atomic", "store"])
def test_updates_under_a_spin_lock_are_no_race(programs, locks, block, unlock):
    @triton.jit
    def accumulate(Locks, Sums, locks, N: tl.constexpr, UNLOCK: tl.constexpr):
        group = tl.program_id(0) % locks
        sums, count = Sums + group * N + tl.arange(0, N), Locks + locks + group
        while tl.atomic_cas(Locks + group, 0, 1) == 1:
            pass
        part = tl.program_id(0) + tl.arange(0, N)
        if tl.load(count) == 0:
            tl.atomic_xchg(count, 1)
        else:
            part += tl.load(sums)
        tl.store(sums, part)
        tl.debug_barrier()
        if UNLOCK == "atomic":
            tl.atomic_xchg(Locks + group, 0)
        else:
            tl.store(Locks + group, 0)

    sums = torch.full((locks, block), -1, dtype=torch.int32)
    accumulate[(programs,)](counters(2 * locks), sums, locks, block, unlock)
    same(sums.sum(0), sum(range(programs)) + programs * torch.arange(block))


@pytest.mark.parametrize("backward", [False, True])
def test_a_chain_of_flags_orders_programs_even_across_waves(backward):
    @triton.jit
    def chain(Flags, Sums, BACKWARD: tl.constexpr, N: tl.constexpr):
        p = tl.num_programs(0) - 1 - tl.program_id(0) if BACKWARD else tl.program_id(0)
        total = tl.full([N], p, tl.int32)
        if p > 0:
            tries = 0
            while tl.load(Flags + p - 1, volatile=True) == 0:
                tries += 1
            total += tl.load(Sums + (p - 1) * N + tl.arange(0, N)) + tries // 10**9
        tl.store(Sums + p * N + tl.arange(0, N), total)
        tl.store(Flags + p, 1)

    chain[(20,)](counters(20), sums := counters(20 * 16384), backward, 16384)
    same(sums[::16384], torch.arange(20).cumsum(0))


def test_the_last_program_to_finish_may_read_what_the_others_wrote():
    @triton.jit
    def total(Parts, Done, Out):
        tl.store(Parts + tl.program_id(0), tl.program_id(0) + 1)
        if tl.atomic_add(Done, 1) == tl.num_programs(0) - 1:
            tl.store(Out, tl.sum(tl.load(Parts + tl.arange(0, 64))))

    total[(64,)](counters(64), counters(1), out := counters(1))
    assert out == 64 * 65 // 2


def test_a_barrier_works_only_while_a_gpu_can_hold_the_whole_grid():
    @triton.jit
    def barrier(Arrived, Parts, Out):
        p, n = tl.program_id(0), tl.num_programs(0)
        tl.store(Parts + p, p)
        tl.atomic_add(Arrived, 1)
        while tl.atomic_add(Arrived, 0) < n:
            pass
        tl.store(Out + p, tl.load(Parts + n - 1 - p))

    barrier[(132,)](counters(1), counters(132), out := counters(132))
    same(out, torch.arange(132).flip(0))
    with pytest.raises(Deadlock) as caught:
        barrier[(10000,)](counters(1), counters(10000), counters(10000))
    assert caught.value.line == line_of(barrier, "while")


@pytest.mark.skipif(VERSION < (3, 9), reason="new in Triton 3.9")
def test_atomic_loads_stores_and_polls():
    @triton.jit
    def relay(Turn, Order):
        p = tl.num_programs(0) - 1 - tl.program_id(0)
        tl.atomic_poll(Turn, p)
        tl.store(Order + tl.arange(0, 2), tl.load(Order + tl.arange(0, 2)) * 10 + p)
        tl.atomic_store(Turn, tl.atomic_load(Turn) + 1)

    relay[(5,)](counters(1), order := counters(2))
    same(order, [1234, 1234])


def test_assertions_hold_only_in_debug_mode_as_on_a_gpu():
    @triton.jit
    def checked(X):
        tl.device_assert(tl.sum(tl.load(X + tl.arange(0, 2))) > 0, 'x is "positive" loc(%0)')

    checked[(1,)](counters(2))
    checked[(1,)](counters(2) + 1, debug=True)
    with pytest.raises(FailedAssertion, match=r'x is "positive" loc\(%0\)') as caught:
        checked[(1,)](counters(2), debug=True)
    assert caught.value.line == line_of(checked, "device_assert")


def test_device_print(capsys):
    @triton.jit
    def show():
        tl.device_print("x", tl.arange(0, 2) - tl.program_id(0))

    show[(2,)]()
    assert capsys.readouterr().out.splitlines()[2] == "pid (1, 0, 0) idx (0) x: -1"


def test_grids_that_cuda_refuses_or_skips():
    @triton.jit
    def count(Out):
        tl.atomic_add(Out, 1)

    count[(0, 5)](out := counters(1))
    count[[2, 65535]](out)
    assert out == 2 * 65535
    with pytest.raises(InvalidLaunch):
        count[(1, 65536)](out)


@triton.jit
def _mark(X, rounds, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for _ in range(rounds):
        tl.store(X + tl.program_id(0) + at, tl.load(X + tl.program_id(0) + at, at < 1, other=0) + 1, at < 1)


def test_a_launch_beyond_the_limit_is_refused_early_and_a_small_one_never():
    x = torch.zeros(2**14)
    with limited(seconds=0.04):
        _mark[(64,)](x, 1, 4096)
        with pytest.raises(TooLarge):
            _mark[(len(x),)](x, 1, 4096)
    assert 64 < x.count_nonzero() < len(x) // 50
    with limited(seconds=0.04), pytest.raises(TooLarge):
        _mark[(64,)](x, 1000, 4096)
    with limited(seconds=0):
        _mark[(2,)](x := torch.zeros(2), 100, 1024)
    assert x.tolist() == [100, 100]
