"""A PyTorch function as an op: what it may do, how it travels, and what is left open at the edges."""

import itertools
import math
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from formula_calls import judged, to_numpy  # noqa: E402

from opconform.reference import Call, Tensor, expect  # noqa: E402
from opconform.reference.model.signature import Input, Output, Signature  # noqa: E402
from opconform.reference.steps import FormulaError, formula_op, outline  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def randn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def given(x):
    return Tensor(to_numpy(x), str(x.dtype).removeprefix("torch."), tuple(x.shape))


def call_of(formula, grad=False, **inputs):
    tensors = {name: given(one) for name, one in inputs.items()}
    outputs = [Output(f"out{at}") for at in range(len(outline(formula, tensors, {}).outputs))]
    signature = Signature(tuple([Input(name, f"*{name}") for name in inputs]), tuple(outputs))
    op = formula_op("formula", formula, signature, "test")
    return Call(op.name, tensors, {}, grad=given(randn(37, seed=9)) if grad else None, declaration=op)


def verdict(formula, kernel=None, grad=False, dialect=None, returns=None, **inputs):
    """ "pass", "fail", or why the call is weak."""
    with np.errstate(all="ignore"):
        expectation = expect(call_of(formula, grad, **inputs), dialect, returns=returns)
        assert not expectation.undefined
        found = judged(kernel or formula, expectation)
    return "fail" if found.wrong else found.weak or "pass"


def ragged(x, offsets):
    ends = offsets.tolist()
    return torch.stack([x[start:end].softmax(0).square().sum(0) for start, end in itertools.pairwise(ends)])


def into_views(x):
    out = torch.empty(x.shape[::-1], dtype=x.dtype)
    out.T[:2] = x[:2].exp()
    torch.mul(x[2:].detach(), 3, out=(rest := torch.empty(0, dtype=x.dtype)))
    out.T[2:] = rest + x[2:]
    out.diagonal().mul_(2)
    return out.unsqueeze_(0)


def masked_assignment(x):
    y = x * 3
    y[y > 0] = y[y > 0].sqrt()
    return y


LSTM, ENCODER = (
    torch.nn.LSTM(8, 4).eval(),
    torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(),
)
UNUSUAL = {
    "writes through views": into_views,
    "boolean indexing": masked_assignment,
    "item": lambda x: x / (x * 1.1).abs().max().item(),
    "a branch": lambda x: x.sin() if x.sum() > 0 else x.cos(),
    "bits": lambda x: (x.detach().view(torch.int32) & ~0xFFFF).view(torch.float32) * x,
    "eight bits": lambda x: (x * 3).detach().to(torch.float8_e4m3fn).float() * x,
    "no rule": lambda x: torch.fft.rfft(x).abs().sum(1, True) + torch.lgamma(x.abs() + 1) + x.logcumsumexp(1),
    "linear algebra": lambda x: torch.linalg.solve(x @ x.T + torch.eye(6), x) + torch.cdist(x, x + 1) @ x,
    "sampling": lambda x: F.grid_sample(x[None, None], x.view(1, 4, 6, 2).tanh(), align_corners=False),
    "scattering": lambda x: torch.zeros(3, 8).index_add(0, torch.arange(6) % 3, x).prod(0),
    "an LSTM": lambda x: LSTM(x)[0],
    "an encoder": lambda x: ENCODER(x[None]),
    "float64": lambda x: F.layer_norm(x.double() @ x.double().T, (6,)).softmax(0),
    "0-d": lambda x: x[0, 0].softmax(0) + x[1, 1].amax() + x[2, 2].mean() + x[0, 1].cumsum(0),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_formula_passes_itself_and_no_other(name):
    formula, x = UNUSUAL[name], randn(6, 8)
    assert verdict(formula, grad=True, x=x) == "pass"
    assert verdict(formula, lambda x: formula(x) * 1.01, x=x) == "fail"


def test_a_loop_over_offsets_follows_each_calls_own():
    x = randn(9, 4)
    call = call_of(ragged, True, x=x, offsets=torch.tensor([0, 2, 9]))
    other = replace(call, inputs={**call.inputs, "offsets": given(torch.tensor([0, 6, 9]))})
    assert not judged(ragged, expect(call)).wrong
    assert not judged(ragged, expect(other)).wrong
    assert judged(lambda x, offsets: ragged(x, torch.tensor([0, 2, 9])), expect(other)).wrong


def test_a_formula_is_not_run_again_for_new_values(capsys):
    call = call_of(lambda x: print("run") or x * 2, x=randn(3))
    expect(call)
    capsys.readouterr()
    assert expect(replace(call, inputs={"x": given(torch.ones(3))})).outputs["out0"].exact.tolist() == [
        2,
        2,
        2,
    ]
    assert not capsys.readouterr().out


def test_a_formula_may_name_the_gpu():
    def formula(x):
        return x.cuda() + torch.arange(3, device="cuda").to("cuda:0", torch.float32)

    assert verdict(formula, lambda x: x + torch.arange(3), x=randn(3)) == "pass"


def test_the_outline_has_writes_and_gradients():
    inputs = {"x": given(randn(3)), "y": given(randn(3)), "z": given(randn(3))}
    found = outline(lambda x, y, z: (x.add_(y.detach()), z.argmax()), inputs, {})
    assert [(one.dtype, one.shape) for one in found.outputs] == [("float32", (3,)), ("int64", ())]
    assert (found.writes, found.differentiable) == (("x",), ("x",))


@pytest.mark.parametrize(
    ("problem", "formula"),
    [
        ("random", lambda x: F.dropout(x, 0.5)),
        ("raises", lambda x: x @ x),
        ("opaque", lambda x: torch.from_numpy(np.tanh(x.detach().numpy()))),
    ],
)
def test_a_formula_that_cannot_be_judged_names_its_line(problem, formula):
    op = pickle.loads(pickle.dumps(formula_op("formula", formula, Signature((Input("x"),)), "test")))
    state = torch.get_rng_state()
    reason = expect(Call(op.name, {"x": given(randn(2, 3))}, {}, declaration=op)).undefined
    assert reason.startswith(f"{__file__}:{formula.__code__.co_firstlineno}: ")
    assert reason.endswith(FormulaError(problem, "").remedy)
    assert torch.equal(state, torch.get_rng_state())


def test_random_numbers_from_elsewhere_are_found():
    with pytest.raises(FormulaError, match="another answer each time"):
        outline(lambda x: x * np.random.default_rng().random(), {"x": given(randn(2))}, {})


def test_an_op_travels_without_torch():
    op = call_of(into_views, x=randn(6, 8)).declaration
    script = "import pickle, sys; op = pickle.load(sys.stdin.buffer); print(op.name, 'torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(op), capture_output=True, check=True
    )
    assert done.stdout.split() == [b"formula", b"False"]


def test_torchs_settings_are_left_as_they_were():
    def settings():
        return torch.get_num_threads(), torch.backends.mkldnn.enabled, torch.backends.cuda.flash_sdp_enabled()

    call, before = call_of(lambda x: x.exp(), True, x=randn(3)), settings()
    with torch.inference_mode():
        assert "grad.x" in expect(call).outputs
    assert settings() == before


def test_cost_grows_with_the_work_and_needs_no_values():
    op = call_of(lambda x: F.scaled_dot_product_attention(x, x, x), x=randn(1, 4, 8)).declaration

    def cost(length):
        x = Tensor(np.broadcast_to(np.float32(1), (1, length, 8)), "float32", (1, length, 8))
        return op.cost(Call(op.name, {"x": x}, {}, declaration=op))

    assert cost(64) < 1 < cost(2000) < cost(60_000)


def test_a_table_that_the_formula_keeps_is_not_spoilt_by_asking_the_cost():
    tables = {}

    def formula(x):
        places = torch.arange(len(x))
        return x * tables.setdefault(len(x), (places[:, None] - places).abs() <= 3)

    call = replace(call_of(formula, x=randn(2, 2)), inputs={"x": given(randn(200, 200))})
    assert call.declaration.cost(call) < 1
    assert judged(formula, expect(call)) == ({}, "")


def test_a_sum_that_cancels_is_judged_by_the_size_of_its_terms():
    x = randn(64, 3)
    assert verdict(lambda x: x.sum(0), x=torch.cat([x, -x, x[:1] * 1e-5])) == "pass"


def test_whole_numbers_stay_exact():
    def quantized(x, zero=3):
        return ((x * 9).round() + zero).clamp(0, 255).to(torch.uint8)

    assert verdict(quantized, x=randn(64)) == "pass"
    assert verdict(quantized, lambda x: quantized(x, 2), x=randn(64)) == "fail"


def test_later_outputs_get_other_upstreams_and_an_unused_input_zeros():
    expectation = expect(call_of(lambda x, y: (x.argmax(), x * 2, x * 3), True, x=randn(4, 5), y=randn(2)))
    call = expectation.call
    assert (call.grad.shape, list(call.later_grads)) == ((4, 5), ["out2"])
    assert not expectation.outputs["grad.y"].exact.any()
    assert judged(lambda x, y: (x.argmax(), x * 2, x * 3), expectation) == ({}, "")

    def mixed_up(x, y):
        return x.argmax(), x * 3 - x.detach(), x * 2 + x.detach()

    assert list(judged(mixed_up, expectation).wrong) == ["grad.x"]


def test_ties_of_topk_may_go_any_way_but_the_gradient_must_follow():
    def last_first(x):
        values, indices = x.flip(1).sort(dim=1, descending=True, stable=True)
        return values[:, :2], x.shape[1] - 1 - indices[:, :2]

    x = torch.tensor([[1.0, 5, 5, 5, 5, 0]])
    for formula in (
        lambda x: tuple(x.topk(2)),
        lambda x: tuple(one[:, :2] for one in x.sort(descending=True)),
    ):
        assert verdict(formula, last_first, True, x=x) == "pass"
        assert verdict(formula, lambda x: (x[:, 1:3], last_first(x)[1]), True, x=x) == "fail"
        assert verdict(formula, lambda x: (x[:, 1:3], torch.tensor([[1, 1]])), x=x) == "fail"
        assert verdict(formula, lambda x: (x[:, 1:3], torch.tensor([[1, 9]])), x=x) == "fail"


def test_argmax_gives_the_first_of_a_tie_unless_the_dialect_says_any():
    x, last = torch.tensor([3.0, 7, 7]), lambda x: torch.tensor(2)
    assert verdict(lambda x: x.argmax(), last, x=x) == "fail"
    assert verdict(lambda x: x.argmax(), last, dialect={"arg_ties": "any"}, x=x) == "pass"


def test_overflow_as_written_is_no_pass_and_other_rows_are_still_judged():
    def formula(x):
        return x * (x * x).mean(1, True).rsqrt()

    x = randn(2, 8, dtype=torch.float16) * torch.tensor([[1.0], [1000]]).half()
    assert verdict(formula, lambda x: formula(x.float()).half(), x=x).startswith(
        "the formula itself overflows float16 in mul"
    )
    assert verdict(formula, lambda x: formula(x) * 1.1, x=x) == "fail"


def test_an_interval_that_admits_anything_is_no_pass():
    assert "too wide" in verdict(lambda x: (x + 1000) - 1000, x=randn(64, dtype=torch.bfloat16))


def test_nan_must_pass_through_arithmetic_but_a_maximum_may_drop_it():
    x = randn(8, 4)
    x[0, 0] = math.nan
    assert verdict(lambda x: x.sum(1), lambda x: x.nansum(1), x=x) == "fail"
    assert verdict(lambda x: x.relu().sum(1), lambda x: x.fmax(x.new_zeros(())).sum(1), x=x) == "pass"


def test_minus_infinity_is_a_mask_that_a_kernel_must_honour():
    x = randn(4, 8).index_fill(1, torch.arange(4), -math.inf)
    assert verdict(lambda x: x.softmax(1), grad=True, x=x) == "pass"
    assert verdict(lambda x: x.softmax(1), lambda x: x.softmax(1) + 0 * x, x=x) == "fail"


def test_dialects_are_asked_only_where_they_matter():
    def cut(x):
        return (x.view(torch.int32) & ~0x1FFF).view(torch.float32)

    x, tiny = randn(8, 8), torch.full((8,), 1e-7).half()
    assert expect(call_of(lambda x: x.exp(), x=x)).call.dialect == {}
    for answer, outcome in (("full", "fail"), ("tf32", "pass")):
        assert (
            verdict(lambda x: x @ x, lambda x: cut(x) @ cut(x), dialect={"float32_matmul": answer}, x=x)
            == outcome
        )
    for answer in ("none", "all"):
        found = verdict(lambda x: x * 1024, lambda x: x * 0, dialect={"flush_subnormals": answer}, x=tiny)
        assert (found == "fail") == (answer == "none")


def test_a_kernel_may_return_a_wider_dtype():
    x = randn(64, dtype=torch.bfloat16)
    for kernel in (lambda x: x.float().exp(), lambda x: x.exp().float()):
        assert verdict(lambda x: x.exp(), kernel, True, returns="float32", x=x) == "pass"


def test_an_interval_does_not_depend_on_the_answers_before():
    expectation = expect(call_of(lambda x: x.exp().sum(1), x=randn(4, 64, dtype=torch.bfloat16)))
    right = {"out0": expectation.outputs["out0"].nearest}
    before = expectation.refine(right).outputs["out0"]
    expectation.refine({"out0": right["out0"] * right["out0"]})
    assert np.array_equal(before.high, expectation.refine(right).outputs["out0"].high)


def test_large_and_empty_tensors():
    def formula(x, y):
        return F.silu(x) * y

    x, y = (randn(600, 512, dtype=torch.bfloat16, seed=seed) for seed in (0, 1))
    assert verdict(formula, grad=True, x=x, y=y) == "pass"
    assert (
        verdict(formula, lambda x, y: formula(x, y).index_fill(0, torch.tensor(599), 0), x=x, y=y) == "fail"
    )
    assert verdict(lambda x: x.softmax(1).sum(0), grad=True, x=randn(0, 3)) == "pass"
