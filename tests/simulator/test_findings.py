"""What a GPU shows only by luck, and the correct kernels that look like it."""

import pickle
import random

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from simulated_launches import lanewise, line_of, same, simulated  # noqa: E402, F401

from opconform.simulator.driver import simulated_driver  # noqa: E402
from opconform.simulator.errors import MaskedLaneUsed, OutOfBounds, Race, UndefinedValue  # noqa: E402
from opconform.simulator.memory import confine, mark_unwritten  # noqa: E402


def empty(*shape, dtype=torch.float32):
    return mark_unwritten(torch.empty(shape, dtype=dtype))


@triton.jit
def _copy(X, Y, start, n):
    at = tl.program_id(0) * 4 + tl.arange(0, 4)
    x = tl.load(X + start + at, at < n)
    tl.store(Y + at, x, at < n)


def test_an_overrun_names_its_line_and_touches_nothing():
    buffer = torch.zeros(20)
    with pytest.raises(OutOfBounds) as caught:
        _copy[(3,)](torch.ones(12), confine(buffer[4:14]), 0, 11)
    fault = pickle.loads(pickle.dumps(caught.value))
    assert (fault.file, fault.line, fault.kernel) == (__file__, line_of(_copy, "tl.store"), "_copy")
    assert fault.cause == "a store outside Y" and "program 2 reaches element 10" in str(fault)
    assert not buffer[14:].any()


@pytest.mark.parametrize("start", [-1, 9, 2**31 - 2, -(2**40), 2**50, 2**62 + 9])
def test_a_load_outside_the_storage(start):
    with pytest.raises(OutOfBounds, match="a load outside"):
        _copy[(1,)](torch.ones(12), torch.ones(12), start, 4)


def test_an_empty_tensor_has_no_element():
    _copy[(1,)](torch.ones(0), torch.ones(0), 0, 0)
    with pytest.raises(OutOfBounds, match="empty"):
        _copy[(1,)](torch.ones(4)[:0], torch.ones(1), 0, 1)


def test_a_pointer_to_a_slice_may_walk_its_base_unless_that_is_confined():
    base, out = torch.arange(12.0), torch.zeros(8)
    _copy[(2,)](base[5:6], out, -3, 8)
    same(out, base[2:10])
    confine(base[4:])
    with pytest.raises(OutOfBounds):
        _copy[(2,)](base[5:6], out, -3, 8)


def test_a_pointer_keeps_its_tensor_through_selects_and_loops():
    @triton.jit
    def pick(A, B, Out, steps):
        where = tl.where(tl.arange(0, 2) == 0, A, B)
        for _ in range(steps):
            where += 1
        tl.store(Out + tl.arange(0, 2), tl.load(where))

    a, b, out = torch.arange(9.0), -torch.arange(4.0), torch.zeros(2)
    pick[(1,)](a, b, out, 3)
    same(out, [3.0, -3.0])
    with pytest.raises(OutOfBounds, match="outside B"):
        pick[(1,)](a, b, out, 4)


def test_a_table_of_pointers_reaches_tensors_that_are_no_arguments():
    @triton.jit
    def double(Table, n):
        row = tl.load(Table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 8)
        tl.store(row, 2 * tl.load(row, tl.arange(0, 8) < n), tl.arange(0, 8) < n)

    rows = [torch.full((5,), float(at)) for at in range(3)]
    table = torch.tensor([row.data_ptr() for row in rows])
    double[(3,)](table, 5)
    same(torch.stack(rows)[:, 4], [0.0, 2.0, 4.0])
    with pytest.raises(OutOfBounds, match="outside every tensor"):
        double[(3,)](table, 6)
    with pytest.raises(OutOfBounds):
        double[(1,)](torch.tensor([64]), 1)
    with pytest.raises(Race):
        double[(2,)](table[[1, 1]], 5)


def test_a_misaligned_access():
    @triton.jit
    def word(Bytes, Out, at):
        tl.store(Out, tl.load((Bytes + at).to(tl.pointer_type(tl.int32))))

    data, out = torch.arange(16, dtype=torch.uint8), torch.zeros(1, dtype=torch.int32)
    word[(1,)](data, out, 4)
    assert out == 0x07060504
    with pytest.raises(OutOfBounds, match="misaligned"):
        word[(1,)](data, out, 6)


@pytest.mark.parametrize(
    "start, rows, stride, fault", [(4, 3, 12, None), (0, 1, 9, None), (1, 3, 12, "base"), (0, 3, 9, "stride")]
)
def test_a_descriptor_made_in_a_kernel_must_be_aligned(start, rows, stride, fault):
    @triton.jit
    def total(X, Out, rows, stride):
        tiles = tl.make_tensor_descriptor(X, [rows, 9], [stride, 1], [4, 16])
        tl.store(Out, tl.sum(tiles.load([0, 0])))

    x, out = torch.ones(64)[start:], torch.zeros(1)
    if fault:
        with pytest.raises(OutOfBounds, match=f"misaligned tensor descriptor.*{fault}") as caught:
            total[(1,)](x, out, rows, stride)
        assert caught.value.line == line_of(total, "make_tensor_descriptor")
    else:
        total[(1,)](x, out, rows, stride)
        assert out == 9 * rows


def test_an_allowed_overrun_is_dropped():
    buffer = torch.zeros(8)
    with simulated_driver(allow=[OutOfBounds]):
        _copy[(2,)](torch.ones(4), confine(buffer[:6]), 0, 8)
    same(buffer, [1.0] * 4 + [0.0] * 4)


@triton.jit
def _scripted(X, Script, Out, STEPS: tl.constexpr, PAD: tl.constexpr):
    """Each step of each program is a load (0), a store (1) or an atomic (2), at a cell of its choice."""
    seen = tl.zeros([PAD], tl.int32)
    for step in tl.static_range(STEPS):
        entry = Script + (tl.program_id(0) * STEPS + step) * 2
        kind, where = tl.load(entry), X + tl.load(entry + 1)
        seen += tl.load(where, kind == 0, other=0)
        tl.store(where, 1000 * (tl.program_id(0) * STEPS + step + 1), kind == 1)
        tl.atomic_add(where, 1, kind == 2)
    tl.store(Out + tl.program_id(0), tl.sum(seen))


@pytest.mark.parametrize("pad", [1, 32768], ids=["one wave", "several waves"])
def test_races_are_exactly_the_conflicts_between_programs(pad):
    draw, verdicts = random.Random(0), set()
    for _ in range(150):
        script = [[(draw.choice([0, 0, 1, 2]), draw.randrange(24)) for _ in range(3)] for _ in range(4)]
        steps = [(p, *step) for p, program in enumerate(script) for step in program]
        racy = any(p != q and a == b and (i != j or i == 1) for p, i, a in steps for q, j, b in steps)
        try:
            _scripted[(4,)](torch.zeros(24, dtype=torch.int32), torch.tensor(script), torch.zeros(4), 3, pad)
        except Race:
            assert racy, script
        else:
            assert not racy, script
        verdicts.add(racy)
    assert verdicts == {False, True}


def test_a_lost_update_is_a_race_even_if_all_store_one_value():
    @triton.jit
    def count(X):
        seen = tl.load(X)
        tl.store(X, seen + 1)

    count[(1,)](torch.zeros(1))
    with pytest.raises(Race, match=f"loads at line {line_of(count, 'tl.load')}") as caught:
        count[(3,)](torch.zeros(1))
    assert caught.value.line == line_of(count, "tl.store")


@pytest.mark.parametrize("block", [2, 65536])
def test_programs_may_store_the_same_value_and_read_it_back(block):
    @triton.jit
    def share(Shared, Out, step, N: tl.constexpr):
        tl.store(Shared + tl.arange(0, N), 5 + step * tl.program_id(0))
        tl.store(Out + tl.program_id(0), tl.max(tl.load(Shared + N - 1 - tl.arange(0, N))))

    share[(4,)](empty(block), out := empty(4), 0, block)
    same(out, [5.0] * 4)
    with pytest.raises(Race, match="a store and a store"):
        share[(4,)](empty(block), out, 1, block)


@pytest.mark.parametrize("unchanged", [0, 1])
def test_stores_race_even_if_one_of_them_changes_nothing(unchanged):
    @triton.jit
    def claim(X):
        tl.store(X, tl.program_id(0) + 0 * tl.load(X + 1))

    with pytest.raises(Race):
        claim[(2,)](torch.full((2,), float(unchanged)))


def test_two_arguments_that_overlap_race_whatever_their_dtypes():
    @triton.jit
    def shift(X, Y, by):
        tl.store(Y + tl.program_id(0) * 4, tl.load(X + tl.program_id(0) + by) + 1)

    words = torch.arange(8, dtype=torch.int32)
    shift[(4,)](words, words.view(torch.int8), 0)
    with pytest.raises(Race, match="X or Y"):
        shift[(4,)](words, words.view(torch.int8), 2)


def test_an_atomic_that_orders_nothing_hides_no_race():
    @triton.jit
    def unfinished(Parts, Done, Out):
        tl.store(Parts + tl.program_id(0), 1.0)
        if tl.atomic_add(Done, 1) == 2:  # not the last
            tl.store(Out, tl.sum(tl.load(Parts + tl.arange(0, 8))))

    @triton.jit
    def wrong_lock(Locks, X):
        while tl.atomic_cas(Locks + tl.program_id(0) % 2, 0, 1) == 1:
            pass
        tl.store(X, tl.load(X) + 1)
        tl.atomic_xchg(Locks + tl.program_id(0) % 2, 0)

    with pytest.raises(Race):
        unfinished[(8,)](torch.zeros(8), torch.zeros(1, dtype=torch.int32), torch.zeros(1))
    with pytest.raises(Race):
        wrong_lock[(8,)](torch.zeros(2, dtype=torch.int32), torch.zeros(1))


@pytest.mark.parametrize(
    "take, give, scope, orders",
    [
        ("acquire", "release", "gpu", True),
        ("acq_rel", "acq_rel", "sys", True),
        ("relaxed", "release", "gpu", False),
        ("acquire", "relaxed", "gpu", False),
        ("release", "acquire", "gpu", False),
        ("acq_rel", "acq_rel", "cta", False),
    ],
)
def test_a_lock_orders_only_as_far_as_its_sem_and_scope_say(take, give, scope, orders):
    @triton.jit
    def count(Lock, X, TAKE: tl.constexpr, GIVE: tl.constexpr, SCOPE: tl.constexpr):
        while tl.atomic_cas(Lock, 0, 1, sem=TAKE, scope=SCOPE) == 1:
            pass
        tl.store(X, tl.load(X) + 1)
        tl.atomic_xchg(Lock, 0, sem=GIVE, scope=SCOPE)

    lock, x = torch.zeros(1, dtype=torch.int32), torch.zeros(1)
    if orders:
        count[(5,)](lock, x, take, give, scope)
        assert x == 5
    else:
        with pytest.raises(Race, match="orders nothing"):
            count[(5,)](lock, x, take, give, scope)


def test_a_counter_that_one_program_clears_races_unless_the_others_wait():
    @triton.jit
    def ticket(Counter, Ready, Out, WAIT: tl.constexpr):
        if tl.program_id(0) == 0:
            tl.store(Counter, 0)
            tl.atomic_xchg(Ready, 1)
        if WAIT:
            while tl.atomic_add(Ready, 0) == 0:
                pass
        tl.store(Out + tl.atomic_add(Counter, 1), 1.0)

    ticket[(4,)](empty(1, dtype=torch.int32), torch.zeros(1, dtype=torch.int32), out := empty(4), True)
    same(out, [1.0] * 4)
    with pytest.raises(Race, match="on Counter"):
        ticket[(4,)](empty(1, dtype=torch.int32), torch.zeros(1, dtype=torch.int32), out, False)


@triton.jit
def _partly(X, Out, n, USE: tl.constexpr, MASKED: tl.constexpr):
    at = tl.arange(0, 16)
    live = at < n
    x = tl.load(X + at, live if MASKED else None)
    if USE == "where":
        tl.store(Out, tl.sum(tl.where(live, tl.exp(x), 0.0)))
    elif USE == "masked store":
        tl.store(Out + at, tl.cumsum(x * 2), live)
    elif USE == "and":
        tl.store(Out + at, tl.where(live & (x > 0), 1.0, 0.0))
    elif USE == "rows of a dot":
        product = tl.dot(tl.broadcast_to(x[:, None], (16, 16)), tl.full((16, 16), 1, tl.float32))
        tl.store(Out + at, tl.sum(product, 1), live)
    elif USE == "flip":
        tl.store(Out + 15 - at, tl.flip(x, 0), at >= 16 - n)
    elif USE == "minus infinity":
        tl.store(Out, tl.sum(tl.exp(x * 0.5 + tl.where(live, 0.0, -float("inf")))))
    elif USE == "times zero":
        tl.store(Out, tl.sum(x * live.to(tl.float32)))
    elif USE == "dot with zeros":
        weights = tl.broadcast_to(live.to(tl.float32)[:, None], (16, 16))
        tl.store(Out, tl.sum(tl.dot(tl.broadcast_to(x[None, :], (16, 16)), weights)))
    elif USE == "sum":
        tl.store(Out, tl.sum(x))
    elif USE == "dot":
        tl.store(Out, tl.sum(tl.dot(tl.full((16, 16), 1, tl.float32), tl.broadcast_to(x[:, None], (16, 16)))))
    elif USE == "reversed scan":
        tl.store(Out + at, tl.cumsum(x, reverse=True), live)
    elif USE == "address":
        tl.store(Out + at, tl.load(X + (x > 5).to(tl.int32)), live)
    elif USE == "branch":
        while tl.max(x) > tl.load(Out) + 5:
            tl.store(Out, 1e9)


HARMLESS = ["where", "masked store", "and", "rows of a dot", "flip"]
IF_FINITE = ["minus infinity", "times zero", "dot with zeros"]
HARMFUL = ["sum", "dot", "reversed scan", "address", "branch"]


@pytest.mark.parametrize("masked", [True, False], ids=["masked", "unwritten"])
@pytest.mark.parametrize("use", HARMLESS + IF_FINITE + HARMFUL)
def test_an_undefined_lane_is_a_finding_only_if_it_matters(use, masked):
    x, out = empty(16), torch.zeros(16)
    x[:11] = 1
    if use in HARMLESS or (use in IF_FINITE and masked):
        _partly[(1,)](x, out, 11, use, masked)
        assert out.isfinite().all() and out.any()
        return
    with pytest.raises(UndefinedValue) as caught:
        _partly[(1,)](x, out, 11, use, masked)
    assert isinstance(caught.value, MaskedLaneUsed) == masked
    assert caught.value.line == line_of(_partly, "x = tl.load")


def test_allowed_masked_lanes_are_zero():
    with simulated_driver(allow=[MaskedLaneUsed]):
        _partly[(1,)](torch.ones(16), out := torch.zeros(1), 11, "sum", True)
    assert out == 11


@pytest.mark.parametrize(
    "name", ["bool", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64"]
)
def test_unwritten_memory_in_each_dtype_until_torch_or_a_kernel_writes_it(name):
    scratch, out = empty(8, dtype=getattr(torch, name)), empty(8)
    scratch[:4] = 1
    _copy[(1,)](scratch, out, 0, 4)
    with pytest.raises(UndefinedValue, match="never written"):
        _copy[(2,)](scratch, out, 0, 8)
    _copy[(2,)](torch.ones(8), scratch, 0, 8)
    _copy[(2,)](scratch, out, 0, 8)
    same(out, torch.ones(8))


def test_no_written_byte_is_taken_for_the_poison():
    every = empty(512, dtype=torch.uint8).copy_(torch.arange(256).repeat_interleave(2))
    _copy[(128,)](every, out := empty(512), 0, 512)
    same(out, every)


def test_an_atomic_sum_into_unwritten_memory():
    @triton.jit
    def total(Out):
        tl.atomic_add(Out, 1.0)

    with pytest.raises(UndefinedValue, match="never written"):
        total[(4,)](empty(1))
    with pytest.raises(OutOfBounds, match="an atomic update outside Out"):
        total[(4,)](empty(0))


def test_division_by_zero_is_a_finding_only_in_a_lane_that_is_kept():
    @triton.jit
    def guarded(a, b):
        return tl.where(b == 0, -1, a // b)

    @triton.jit
    def bare(a, b):
        return a % b

    a, b = torch.tensor([7, 7]), torch.tensor([2, 0])
    same(lanewise(guarded, a, b), [3, -1])
    with pytest.raises(UndefinedValue, match="division by zero"):
        lanewise(bare, a, b)
