"""Sound kernels pass the intervals of formulas, and faulty ones fail them, on the benchmarks' own calls."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from formula_alarms import kernels_of, outcomes  # noqa: E402
from formula_calls import answers, declared, judged, random_call  # noqa: E402
from formula_corpus import FORMULAS  # noqa: E402
from formula_faults import FAULTS  # noqa: E402

from opconform.reference import expect  # noqa: E402
from opconform.reference.steps import explain  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

SOUND = """
geglu hardtanh rope complex_rope in_place quantized recurrence amax argmax top_three masked_mean router
masked_softmax written_softmax layer_norm add_rms_norm group_norm batch_norm linear_max lstm_cell
grouped_conv2d transposed_conv1d conv_batch_norm tanh_max_pool adaptive_max_pool avg_pool2d bilinear
causal_attention float_written_attention masked_attention smoothed_cross_entropy triplet mlp_of_20
transformer
"""


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", SOUND.split())
def test_other_sound_methods_pass(name):
    op, strong = declared(name, FORMULAS[name]), 0
    for dtype, seed in [("float32", 0), ("float32", 9), ("float16", 2), ("bfloat16", 3), ("bfloat16", 20)]:
        expectation = expect(random_call(op, dtype, seed, most_cost=0.03)[0])
        kernels = {} if expectation.undefined else kernels_of(name, expectation)
        # PyTorch's own half kernels on a CPU have faults, which depend on the instruction set.
        for label in [label for label in kernels if label != "eager" or dtype == "float32"]:
            verdict = judged(kernels[label], expectation)
            assert not verdict.wrong, (label, dtype, seed)
            strong += not verdict.weak
    assert strong


@pytest.mark.parametrize(
    ("name", "dtype", "seed"),
    [
        pytest.param("avg_pool1d", "float16", 5000, id="subnormal terms"),
        pytest.param("conv_softmax_pool", "float16", 5016, id="an overflow"),
        pytest.param("elu", "float16", 5028, id="a kink at every element"),
        pytest.param("mlp_of_6", "float16", 5027, id="a gate that meets a NaN"),
        pytest.param("float_written_attention", "float32", 5029, id="no gradient through the maximum"),
    ],
)
def test_rare_calls_raise_no_alarm(name, dtype, seed):
    assert "false alarms" not in list(outcomes(declared(name, FORMULAS[name]), dtype, seed))


@pytest.mark.parametrize(
    ("fault", "dtype", "cause"),
    [
        ("tanh form of gelu", "float32", "takes the tanh form of gelu"),
        ("TF32", "float32", "rounds to TF32 in mm"),
        ("half accumulator of squares", "bfloat16", "accumulates in bfloat16 in mean's sum"),
        ("no float in swiglu", "float16", "rounds to float16 in silu"),
        ("half scale in a norm", "bfloat16", "rounds to bfloat16 in rsqrt"),
        ("eps after the root", "float32", "adds 1e-06 after the root, not before it, in rsqrt"),
        ("another scale", "float32", "has 0.1375 for 0.125 in mul"),
        ("no bias", "bfloat16", "leaves out addmm's add"),
        ("relu passes every gradient", "float16", "leaves out threshold in the backward pass"),
        ("rounds the residual first", "float16", None),
        ("saves half statistics", "bfloat16", None),
        ("every maximum gets the gradient", "float32", None),
        ("third expert for the second", "bfloat16", None),
        ("truncates for rounding", "float16", None),
    ],
)
def test_a_fault_fails_and_names_its_step(fault, dtype, cause):
    name, _, kernel = FAULTS[fault]
    op = declared(name, FORMULAS[name])
    for seed in range(0, 120, 3):
        expectation = expect(random_call(op, dtype, seed)[0])
        if wrong := judged(kernel, expectation).wrong:
            output = next(iter(wrong))
            found = cause and explain(expectation, output, answers(kernel, expectation)[output])
            if not cause or (found and str(found).startswith(cause)):
                assert not cause or found.line.file.endswith("formula_corpus.py")
                return
    pytest.fail("no call shows it")
