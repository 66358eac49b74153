"""The intervals of the nonlinear ops hold every sound method, and no unsound one."""

import nonlinear_methods as methods
import numpy as np
import pytest
from nonlinear_methods import OUTPUTS, SOUND, Machine
from nonlinear_trials import cast, expectation, hard_call, wrong

from opconform.reference.model.dtypes import FLOATS

INF, NAN = np.inf, np.nan


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", SOUND)
def test_sound_methods_land_inside(op, dtype):
    random = np.random.default_rng([len(op), FLOATS.index(dtype)])
    implementation, variants, arguments = SOUND[op]

    def pick(options):
        return options[random.integers(len(options))]

    for length in [1, 2, 3, 4, 5, 8, 17, 33] * 4 + [70, 130, 300]:
        args = pick(arguments)
        x, upstream, parameters = hard_call(random, op, length, dtype)
        outputs = expectation(op, x, upstream, **parameters, **args).outputs
        for variant in variants:
            on = Machine(
                dtype, pick([1, 0, 3, 8]), pick([False, True]), pick([0, 2, -2]), pick([False, True])
            )
            loaded = {name: on.load(values) for name, values in parameters.items()}
            answers = implementation(
                on, on.load(x), on.load(upstream).reshape(len(x), -1), variant, **args, **loaded
            )
            for name, got in zip(OUTPUTS, answers, strict=False):
                assert name not in outputs or wrong(outputs[name], got) is None, (
                    name,
                    length,
                    args,
                    variant,
                    on,
                )


def normal(length, dtype="float32", scale=1, offset=0, seed=0):
    return cast(np.random.default_rng(seed).standard_normal(length) * scale + offset, dtype)


def alternating(length):
    return np.resize(np.float32([1, -1]), length) * (np.arange(length) < length - length % 2)


def one_pass(x):
    return np.maximum((x * x).mean() - x.mean() ** 2, 0)


def chain(x):
    """A sum that accumulates in the dtype of its terms."""
    return x.cumsum()[-1]


def log_total(x):
    return np.log(np.exp(x - x.max()).sum())


def softmax(x):
    return np.exp(x - x.max() - log_total(x))


def wide(x):
    return x.astype(np.float32)


def standardised(x, spread):
    return (x - x.mean()) / spread


FORWARD_FAULTS = {
    "one pass": ("var", normal(64, offset=1e4), one_pass),
    "one pass in float64": ("std", normal(64, "float64", offset=1e8), lambda x: one_pass(x) ** 0.5),
    "divisor off by one in a long row": ("var", alternating(65537), lambda x: x.var(ddof=1)),
    "that divisor in a layer": ("layer_norm", alternating(8192), lambda x: x / (x.var(ddof=1) + 1e-5) ** 0.5),
    "std with that divisor": ("std", alternating(65537), lambda x: x.std(ddof=1)),
    "a half mean": ("var", normal(16, "float16", offset=1000), lambda x: wide((x - x.mean()) ** 2).mean()),
    "a half accumulator": ("var", normal(5000, "float16"), lambda x: chain(x * x) / 5000),
    "eps under the root of std": ("std", normal(8, scale=1e-5), lambda x: (x.var() + 1e-12) ** 0.5),
    "squares in float16": ("vector_norm", normal(8, "float16", 500), lambda x: wide(x * x).sum() ** 0.5),
    "a norm drops one of many": ("vector_norm", alternating(65537), lambda x: np.linalg.norm(x[1:])),
    "a half product": ("prod", normal(300, "bfloat16", 0.01, 1), lambda x: x.cumprod()[-1]),
    "half prefixes": ("cumprod", normal(300, "float16", 0.01, 1), np.cumprod),
    "a product by logarithms": ("prod", np.float32([3e10, 7e10, 5]), lambda x: np.exp(np.log(x).sum())),
    "an ulp off an exact product": ("prod", np.float32([3, 5] + [2, 0.5] * 50), lambda x: 15.000001),
    "unshifted softmax": ("softmax", normal(8, offset=100), lambda x: np.exp(x) / np.exp(x).sum()),
    "softmax by logsumexp": ("softmax", np.float32([1e6] * 3), lambda x: np.exp(x - (1e6 + log_total(x)))),
    "softmax drops one of many": ("softmax", np.zeros(65537, np.float32), lambda x: x + 1 / 65536),
    "eps in the divisor": ("softmax", np.float32([0, -50]), lambda x: np.exp(x) / (np.exp(x).sum() + 1e-6)),
    "eps in the logarithm": ("logsumexp", np.float32([0.5]), lambda x: x + np.log(np.float32(1 + 1e-6))),
    "half exponentials": ("softmax", normal(8), lambda x: softmax(x).astype(np.float16)),
    "a mask that leaks": ("softmax", np.float32([0, -INF]), lambda x: softmax(np.maximum(x, -80))),
    "log of softmax": ("log_softmax", np.float32([0, -200]), lambda x: np.log(softmax(x))),
    "less logsumexp": ("log_softmax", np.float32([1e6] * 3), lambda x: x - (1e6 + log_total(x))),
    "unshifted logsumexp": ("logsumexp", normal(8, offset=-200), lambda x: np.log(np.exp(x).sum())),
    "a shift by -inf": ("logsumexp", np.float32([-INF, -INF]), lambda x: x.max() + log_total(x)),
    "overflow at the largest float": ("logsumexp", np.finfo(np.float32).max[None], lambda x: INF),
    "one shift for all prefixes": (
        "logcumsumexp",
        np.float32([0, 1, 200]),
        lambda x: 200 + np.log(np.exp(x - 200).cumsum()),
    ),
    "a half scan": ("logcumsumexp", np.zeros(2000, np.float16), np.logaddexp.accumulate),
    "eps outside the root": ("layer_norm", normal(64, scale=0.1), lambda x: standardised(x, x.std() + 1e-5)),
    "a sample variance": (
        "layer_norm",
        normal(256),
        lambda x: standardised(x, (x.var(ddof=1) + 1e-5) ** 0.5),
    ),
    "a one-pass layer": (
        "layer_norm",
        normal(64, offset=1e4),
        lambda x: standardised(x, (one_pass(x) + 1e-5) ** 0.5),
    ),
    "no eps": ("rms_norm", normal(64, scale=0.01), lambda x: x / (x * x).mean() ** 0.5),
    "a padded count": ("rms_norm", alternating(16383), lambda x: x / (16382 / 16384) ** 0.5),
}


@pytest.mark.parametrize("fault", FORWARD_FAULTS)
def test_unsound_results_are_refused(fault):
    op, x, method = FORWARD_FAULTS[fault]
    assert wrong(expectation(op, x).outputs["values"], method(x)) is not None


BACKWARD_FAULTS = {
    "prod": lambda x, g: g * x.prod() / x,
    "cumprod": lambda x, g: (g * x.cumprod())[::-1].cumsum()[::-1] / x,
    "var": lambda x, g: 2 * g * (x - x.mean()) / (len(x) - 1),
    "std": lambda x, g: 2 * g * (x - x.mean()) / (len(x) * x.std()),
    "vector_norm": lambda x, g: g * x / (x * x).sum(),
    "softmax": lambda x, g: g * softmax(x) * (1 - softmax(x)),
    "log_softmax": lambda x, g: g - softmax(x) * g[:-1].sum(),
    "logsumexp": lambda x, g: g * np.exp(x - x.max()),
    "logcumsumexp": lambda x, g: g * np.exp(x - np.logaddexp.accumulate(x)),
    "layer_norm": lambda x, g: (g - g.mean()) / x.std(),
    "rms_norm": lambda x, g: g / (x * x).mean() ** 0.5,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", BACKWARD_FAULTS)
def test_unsound_gradients_are_refused(op, dtype):
    x = cast([1.5, -0.5, 0, 2, 0.75, -1], dtype)
    upstream = cast([1, -2, 0.5, 3, 1, 2] if expectation(op, x).call.result.shape else 1.5, dtype)
    got = BACKWARD_FAULTS[op](x.astype(np.float64), upstream.astype(np.float64))
    assert wrong(expectation(op, x, upstream).outputs["grad.x"], got) is not None


@pytest.mark.parametrize("name", ["grad.weight", "grad.bias"])
def test_parameter_gradients_need_a_wide_accumulator(name):
    x, ones = cast([[-1, 1]] * 600, "bfloat16"), cast([1, 1], "bfloat16")
    expected = expectation("layer_norm", x, np.ones_like(x), weight=ones, bias=ones).outputs[name]
    signs = np.sign(expected.exact)
    assert wrong(expected, 600 * signs) is None
    assert wrong(expected, 256 * signs) is not None


@pytest.mark.parametrize("method", methods.MOMENTS)
@pytest.mark.parametrize("lanes", [1, 0, 7, 64])
def test_the_narrow_bounds_of_long_rows_hold(method, lanes):
    x, on = np.stack([alternating(5001), np.full(5001, 187.625, np.float32)]), Machine("float32", lanes)
    assert wrong(expectation("var", x).outputs["values"], method(on, x)[1] / 5001) is None


def test_an_alternating_row_admits_a_long_chain_of_odd_chunks():
    x, count, mean, squares = alternating(8192), 0, np.float32(0), np.float32(0)
    for chunk in np.split(x, range(7, len(x), 7)):
        gap, share = chunk.mean() - mean, len(chunk) / (count + len(chunk))
        squares = squares + chunk.var() * len(chunk) + gap * gap * (count * share)
        count, mean = count + len(chunk), mean + gap * share
    assert wrong(expectation("var", x).outputs["values"], squares / count) is None


# Each call, with answers that are valid and answers that are not.
SETS = [
    ("prod", [1e30, 1e30, 1e-30], {}, [1e30, INF], [-INF, NAN, 0]),
    ("prod", [1e-30, -1e-30, 1e30], {}, [-1e-30, 0], [1e-30, -1e-10, NAN]),
    ("prod", [1e30, 1e30, 0], {}, [0, NAN], [INF]),
    ("prod", [1e30, 0], {}, [0], [NAN]),
    ("prod", [1e-30, 1e-30, INF], {}, [INF, NAN], [0]),
    ("var", [1e30, -1e30], {}, [INF, NAN], [1e38]),
    ("std", [1e30, -1e30], {}, [1e30, INF], [0, -INF]),
    ("var", [0.1, 0.1, 0.1], {}, [0, 1e-16], [-1e-16, 1e-10]),
    ("var", [1, 2], {"correction": 2}, [INF], [NAN, 0.5]),
    ("var", [1, 2], {"correction": 2, "dialect": {"no_freedom": "nan"}}, [NAN], [INF]),
    ("vector_norm", [3e30, 4e30], {}, [5e30, INF], [NAN, 0]),
    ("vector_norm", [3e-30, 4e-30], {}, [5e-30, 0], [1e-20]),
    ("vector_norm", [], {"ord": INF, "dialect": {"empty_norm": "except_minimum"}}, [0], [-INF]),
    ("vector_norm", [], {"ord": -INF, "dialect": {"empty_norm": "identity"}}, [INF], [0]),
    ("prod", [1e-40, 3], {}, [3e-40], [0]),
    ("prod", [1e-40, 1e10], {"dialect": {"flush_subnormals": "all"}}, [0], [-1e-30]),
    ("softmax", [1, INF], {}, [[NAN, NAN], [0, NAN]], [[0, 1], [1, NAN]]),
    ("softmax", [1, INF, NAN], {}, [[NAN] * 3], [[0, NAN, NAN]]),
    ("log_softmax", [1, INF], {}, [[NAN, NAN], [-INF, NAN]], [[-INF, 0], [-1e38, NAN]]),
    ("rms_norm", [0, -1], {"weight": np.float32([0, 3e38]), "bias": np.float32([0, INF])}, [[0, NAN]], []),
    ("rms_norm", [0, -1], {"bias": np.float32([0, INF])}, [[0, INF]], [[0, NAN]]),
    ("rms_norm", [1, INF], {}, [[0, NAN]], [[NAN, NAN], [0, INF]]),
]
GRADIENT_SETS = [
    (
        "vector_norm",
        [2, -2, 1],
        {"ord": INF},
        [[0.5, -0.5, 0], [0, -1, 0]],
        [[1, -1, 0], [0, 0, 0], [0.5, 0.5, 0]],
    ),
    ("vector_norm", [0, -2], {"ord": 1}, [[0, -1], [1, -1]], [[2, -1], [NAN, -1]]),
    ("vector_norm", [0, 0], {}, [[0, 0]], [[NAN, NAN], [2, 0]]),
    ("vector_norm", [0, 0], {"dialect": {"kink_gradient": "undefined"}}, [[0, 0], [NAN, NAN]], []),
    ("std", [3, 3], {}, [[0, 0]], [[NAN, NAN], [INF, 0]]),
    ("log_softmax", [1, INF], {}, [[NAN, NAN], [1, NAN]], [[1, 0]]),
    ("log_softmax", [1, NAN], {}, [[NAN, NAN]], [[1, NAN]]),
    ("var", [1, NAN], {}, [[NAN, NAN]], [[0, 0]]),
    ("logsumexp", [-INF, -INF], {}, [[NAN, NAN], [0, 0], [0.5, 0.5]], []),
    ("logsumexp", [-INF, 1], {}, [[0, 1]], [[NAN, 1]]),
]


@pytest.mark.parametrize(
    ("name", "op", "x", "args", "valid", "invalid"),
    [("values", *entry) for entry in SETS] + [("grad.x", *entry) for entry in GRADIENT_SETS],
)
def test_sets_of_valid_answers(name, op, x, args, valid, invalid):
    upstream = np.ones((), np.float32) if name == "grad.x" else None
    expected = expectation(op, np.float32(x), upstream, **args).outputs[name]
    assert [got for got in valid if wrong(expected, got) is not None] == []
    assert [got for got in invalid if wrong(expected, got) is None] == []


def test_a_dialect_may_hold_eps_in_float32():
    x = np.float64([1e-9])
    got = x / np.sqrt(x * x + np.float32(1e-5))
    assert wrong(expectation("rms_norm", x, eps=1e-5).outputs["values"], got) is not None
    rounding = expectation("rms_norm", x, eps=1e-5, dialect={"eps_precision": "float32"})
    assert wrong(rounding.outputs["values"], got) is None


@pytest.mark.parametrize(
    ("op", "x", "args"),
    [
        ("var", [1, 2], {"correction": NAN}),
        ("vector_norm", [1, 2], {"ord": NAN}),
        ("layer_norm", [1, 2], {"eps": -1}),
        ("rms_norm", [1, 2], {"weight": np.float64([1, 1])}),
    ],
)
def test_calls_without_a_meaning_are_not_judged(op, x, args):
    assert expectation(op, np.float32(x), **args).undefined
