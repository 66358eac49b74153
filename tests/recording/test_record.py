"""`opconform.record`, on small untrained models."""

import numpy as np
import pytest

import opconform
from opconform.casefile import load_cases
from opconform.generation.inputs import build_call
from opconform.reference import expect
from opconform.reference.model.layouts import element_strides

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5000, 16), nn.Linear(16, 5000)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
        self.eyes = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))

    def forward(self, tokens):
        hidden = self.block(self.embed(tokens) * 0.5)
        return self.head(hidden).log_softmax(-1), self.eyes(hidden[:, None]).mean((2, 3))


def recorded(folder, work, **options):
    with opconform.record(folder, quiet=True, **options) as recording:
        work()
    return recording, {case.id: case for case in load_cases(recording.path)}


@pytest.mark.parametrize(("mode", "values"), [(torch.inference_mode, False), (torch.enable_grad, True)])
def test_each_call_of_a_model_becomes_a_case_that_is_judged(project, mode, values):
    torch.manual_seed(0)
    model, tokens = Small().eval(), torch.randint(5000, (2, 9))
    with mode():
        recording, cases = recorded(
            project.path / "cases", lambda: model(tokens), values=values, max_elements=4096
        )
    assert recording.share == 1 and recording.calls > 15
    assert {"conv/Small.eyes.0", "matmul/Small.head", "layer_norm/Small.block.norm1"} <= cases.keys()
    assert cases["layer_norm/Small.block.norm1"].note == "2 calls in Small.block.norm1, Small.block.norm2"
    # The vocabulary is cut, but not where the op works along it.
    product, softmax = cases["matmul/Small.head"].inputs, cases["log_softmax/Small"].inputs["x"]
    assert (product["y"].shape[0], product["y"].layout) == (16, "transposed") and product["y"].shape[1] < 257
    assert softmax.shape[-1] == 5000
    ran = project.opconform("run", "cases", "-b", "torch", "-j", 1)
    assert ran.code == 0 and set(ran.verdicts.values()) == {"pass"}


X = torch.linspace(-2, 3, 48).reshape(2, 3, 8)
PICKS = torch.tensor([1, 0, 1])
CALLS = [
    lambda: 1 - X,
    lambda: torch.add(X, X.flip(0).contiguous(), alpha=2),
    lambda: X.div(0.3, rounding_mode="floor"),
    lambda: X.clamp(min=0.5),
    lambda: F.relu6(X * 3),
    lambda: X.masked_fill(X > 1, -1e9),
    lambda: F.gelu(X, approximate="tanh"),
    lambda: F.leaky_relu(X, 0.2),
    lambda: F.softplus(X, 2),
    lambda: X.half(),
    lambda: X.var(-1, keepdim=True),
    lambda: X.amax((0, 2)),
    lambda: X.argmin(),
    lambda: X.cumsum(1),
    lambda: F.linear(X[1], X[0], X[0, :, 0]),
    lambda: F.group_norm(X, 3),
    lambda: F.conv_transpose1d(X, X.permute(1, 0, 2), stride=2, output_padding=1),
    lambda: F.avg_pool2d(X[None], 2, ceil_mode=True),
    lambda: F.interpolate(X[None], scale_factor=1.5, mode="bilinear"),
    lambda: F.pad(X, (2, 1), "reflect"),
    lambda: F.scaled_dot_product_attention(X[None], X[None], X[None], is_causal=True),
    lambda: X[0][PICKS],
    lambda: X.topk(2).values,
    lambda: torch.cat([X, X[:1]]),
]


@pytest.mark.parametrize("call", CALLS)
def test_a_case_with_real_values_has_pytorchs_answer(tmp_path, call):
    _, cases = recorded(tmp_path, call, values=True)
    exact = expect(build_call([*cases.values()][-1])).outputs["values"].nearest
    np.testing.assert_allclose(exact, call().numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(1, 0, 2),
        lambda x: x[..., :8],
        lambda x: x[:, ::2],
        lambda x: x[:1].expand(4, 6, 24),
    ],
)
def test_a_case_has_the_strides_of_the_call_and_a_contiguous_twin(tmp_path, view):
    x = view(torch.rand(4, 6, 24))
    _, cases = recorded(tmp_path, x.exp)
    strided, plain = (case.inputs["x"] for case in cases.values())
    assert element_strides(strided.shape, strided.layout, strided.strides) == x.stride()
    assert (plain.layout, plain.shape) == ("contiguous", x.shape)


def test_no_value_of_the_model_is_written_unless_it_is_asked_for(tmp_path):
    table, tokens = torch.rand(9000, 2) + 0.123456, torch.tensor([8675, 3091])
    recording, _ = recorded(tmp_path, lambda: F.embedding(tokens, table) + tokens[0])
    text = recording.path.read_text()
    assert "8675" not in text and "3091" not in text and "values" not in text
    assert [path.name for path in tmp_path.iterdir()] == ["model.cases.yaml"]


def test_calls_without_a_case_are_listed_with_their_share(tmp_path, capsys):
    with opconform.record(tmp_path) as recording:
        X.exp().exp().exp().roll(1)
    said = "no case for aten.roll.default (1 call, 25.0%) in outside any module"
    assert recording.share == 0.75 and said in capsys.readouterr().out and said in recording.path.read_text()


def test_only_a_recorded_file_is_replaced_and_a_failed_block_writes_nothing(tmp_path):
    recorded(tmp_path, X.exp)
    assert list(recorded(tmp_path, X.sin)[1]) == ["sin/outside any module"]
    with pytest.raises(ZeroDivisionError):
        recorded(tmp_path, lambda: X.cos() + 1 // 0)
    with pytest.raises(opconform.UsageError, match="no call was recorded"):
        recorded(tmp_path, X.clone)
    assert "sin" in (tmp_path / "model.cases.yaml").read_text()
    (tmp_path / "mine.cases.yaml").write_text("cases: []")
    with pytest.raises(opconform.UsageError, match="is there already"):
        recorded(tmp_path, X.exp, name="mine")
    assert (tmp_path / "mine.cases.yaml").read_text() == "cases: []"
