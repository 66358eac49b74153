"""The dimensions, dtypes and values that are worked out from an example."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import opconform
from opconform import Input
from opconform.adapters.user.implements import DECLARED


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scope_of(formula, kernel=None, **options):
    opconform.implements(formula, **options)(formula if kernel is None else kernel)
    return DECLARED.pop().scope


def inputs_of(formula, *example, **options):
    return {one.name: one for one in scope_of(formula, example=example, **options).declaration.inputs}


def grouped_attention(q, k, v):
    group = q.shape[1] // k.shape[1]
    return F.scaled_dot_product_attention(q, k.repeat_interleave(group, 1), v.repeat_interleave(group, 1))


def rotated(q, k, angle):
    half = q.shape[-1] // 2
    return [x * angle.cos() + torch.cat([-x[..., half:], x[..., :half]], -1) * angle.sin() for x in (q, k)]


def segment_sums(x, offsets):
    return torch.stack(
        [x[a:b].sum(0) for a, b in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True)]
    )


@pytest.mark.parametrize(
    ("formula", "shapes", "dims"),
    [
        (lambda a, b: a * b, [(4, 4), (4, 4)], "a_0 a_1, a_0 a_1"),
        (lambda a, b: a * b, [(1024, 1024), (1024,)], "a_0 a_1, a_1"),
        (lambda a, b: a * b, [(2, 2), (2, 1)], "a_0 a_1, a_0 1"),
        (lambda a, b: a * b, [(1, 8), (1, 8)], "a_0 a_1, a_0 a_1"),
        (lambda a, b: a * b, [(1, 3, 8), (1, 1, 8)], "1 a_1 a_2, 1 1 a_2"),
        (torch.matmul, [(8, 8), (8, 8)], "x_0 x_1, x_1 y_1"),
        (lambda x: x.chunk(2, -1)[0] * x.chunk(2, -1)[1], [(4, 4)], "x_0 2*x_1"),
        (lambda x, w: F.glu(x) * w, [(4, 64), (32,)], "x_0 2*x_1, x_1"),
        (lambda x, w: x.unflatten(1, (-1, len(w))) * w, [(4, 64), (16,)], "x_0 x_1*x_1_, x_1_"),
        (lambda x, y: x.diff() * y, [(4, 9), (4, 8)], "x_0 y_1+1, x_0 y_1"),
        (
            grouped_attention,
            [(2, 8, 16, 16), (2, 2, 16, 16), (2, 2, 16, 16)],
            "q_0 q_1*q_1_ q_2 q_3, q_0 q_1_ k_2 q_3, q_0 q_1_ k_2 v_3",
        ),
        (rotated, [(2, 4, 7, 16), (2, 2, 7, 16), (7, 16)], "q_0 q_1 q_2 2*q_3, q_0 k_1 q_2 2*q_3, q_2 2*q_3"),
    ],
)
def test_dimensions_are_tied_only_where_the_formula_ties_them(formula, shapes, dims):
    assert ", ".join(one.dims for one in inputs_of(formula, *map(randn, shapes)).values()) == dims


def test_a_constant_size_stays_and_can_be_the_row():
    signature = scope_of(lambda x: x.softmax(-1) * torch.ones(6), example=randn(6, 6)).declaration.signature
    assert signature.sizes == {"x_1": (6,)} and signature.along == ("x_1",)


def test_fewer_rows_of_indices_are_not_taken_for_a_free_dimension():
    found = inputs_of(lambda x, at: x.gather(1, at), randn(4, 10), torch.randint(10, (4, 3)))["at"]
    assert (found.dims, found.below) == ("x_0 at_1", "x_1")


def test_what_the_user_describes_is_kept_and_names_the_rest():
    found = inputs_of(torch.matmul, randn(8, 8), randn(8, 8), inputs={"x": "n n", "y": Input(values=(0, 1))})
    assert (found["y"].dims, found["y"].values) == ("n y_1", (0, 1))


def test_an_index_is_below_the_right_one_of_equal_sizes_and_keeps_what_is_ignored():
    scope = scope_of(
        F.cross_entropy, example=(randn(4, 4), torch.tensor([1, -100, 0, 2]), torch.rand(4)), grad=True
    )
    target = scope.declaration.signature.input("target")
    assert (target.below, target.also, target.dtypes) == ("input_1", (-100,), ("int64",))
    assert scope.gradients == ("input",)  # PyTorch has none for the weight


def test_the_narrowest_float_is_the_calls_dtype_wherever_it_stands():
    example = torch.tensor([3, 0]), randn(4), randn(5, 4).bfloat16()
    scope = scope_of(lambda at, scale, table: table[at] * scale, example=example)
    assert scope.dtypes == ("bfloat16",)
    dtypes = [(one.name, *one.dtypes) for one in scope.declaration.inputs]
    assert dtypes == [("table", "T"), ("at", "int64"), ("scale", "float32")]


@pytest.mark.parametrize(
    ("formula", "example", "values"),
    [
        (torch.relu, torch.rand(3, 8), None),
        (torch.relu, torch.ones(3, 8), None),
        (torch.log, torch.rand(3, 8), (0, np.inf)),
        (torch.logit, torch.rand(3, 8), (0, 1)),
        (torch.acos, torch.rand(3, 8), (-1, 1)),
        (torch.log, randn(3, 8).softmax(-1), "probabilities"),
        (torch.exp, torch.tensor([0, -torch.inf, 0, 0]), "mask"),
        (torch.logical_not, torch.tensor([True, False]), "mask"),
        (torch.abs, torch.tensor([-8, -1, -3, 7], dtype=torch.int8), (-8, 7)),
    ],
)
def test_values_are_narrowed_only_for_a_reason(formula, example, values):
    assert inputs_of(formula, example)["x"].values == values


def made(formula, *example):
    """Some values for the last input, with each dimension at a size of its own."""
    *_, last = inputs_of(formula, *example).values()
    sizes = {"x_0": 12, "x_1": 6, "y_0": 5, "offsets_0": 5, "z_0": 5}
    return [last.make(sizes, np.random.default_rng(seed)) for seed in range(20)]


def test_offsets_lengths_and_places_to_write_keep_their_meaning():
    for offsets in made(segment_sums, randn(10, 3), torch.tensor([0, 3, 4, 10])):
        assert offsets[0] == 0 and offsets[-1] == 12 and (np.diff(offsets) > 0).all()
    lengths = made(
        lambda x, n: x * (torch.arange(x.shape[1]) < n[:, None]), randn(3, 10), torch.tensor([1, 9, 4])
    )
    assert set(np.ravel(lengths)) == {1, 2, 3, 4, 5, 6}
    for places in made(
        lambda x, y, z: x.index_copy(0, z, y), randn(9, 4), randn(3, 4), torch.tensor([3, 1, 7])
    ):
        assert len(set(places)) == 5 and places.max() < 12


def test_a_structure_that_a_kernel_may_rely_on_is_kept():
    square = randn(4, 4)
    assert all((one == one.T).all() and one.std() for one in made(lambda x: x, square + square.T))
    assert all(not np.tril(one, -1).any() and one.any() for one in made(lambda x: x, square.triu()))
    assert all((one == np.tri(12, 6)).all() for one in made(lambda x: x, torch.ones(4, 4).tril().bool()))
    assert set(np.ravel(made(lambda x: x, square.sign()))) == {-1, 1}


def test_a_modules_tensors_are_inputs_that_stay_usable():
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).eval()
    scope = scope_of(net, inputs={"x": "n c h w"}, grad=True)
    signature = scope.declaration.signature
    assert signature.sizes == {"c": (3,)} and scope.dtypes == ("float32",)
    assert (
        signature.input("layer_1_running_var").values == (0, np.inf)
        and signature.input("layer_1_weight").is_data
    )
    assert set(scope.gradients) == {"x", "layer_0_weight", "layer_0_bias", "layer_1_weight", "layer_1_bias"}


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.randperm(n),
        lambda shape, generator: torch.randperm(shape[0], generator=generator),
        lambda given: np.random.permutation(given["n"]),
        lambda given, source: source.permutation(given["n"]).tolist(),
        lambda size, gen, device: torch.randperm(*size, generator=gen, device=device),
        lambda **sizes: torch.randperm(sizes["n"]),
    ],
)
def test_make_is_called_as_it_asks_and_is_seeded(make):
    inputs = {"x": "n", "order": Input("n", make=make)}
    order = scope_of(lambda x, order: x[order], inputs=inputs).declaration.signature.input("order")
    before = torch.get_rng_state()
    first, again, other = (order.make({"n": 30}, np.random.default_rng(seed)).tolist() for seed in (1, 1, 2))
    assert order.dtypes == ("int64",) and sorted(first) == list(range(30)) and first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_make_may_be_a_factory_or_ask_for_its_dtype():
    inputs = {
        "x": Input("n", make=torch.rand),
        "y": Input("n", "int8", make=lambda n, dtype: torch.ones(n, dtype=dtype)),
    }
    x, y = (
        one.make({"n": 9}, np.random.default_rng(0))
        for one in scope_of(torch.mul, inputs=inputs).declaration.inputs
    )
    assert 0 <= x.min() < x.max() < 1 and y.dtype == np.int8


def test_declarations_that_make_other_values_are_other_ops():
    def op(value):
        inputs = {"x": "n", "y": Input("n", make=lambda n: torch.full([n], value))}
        return scope_of(torch.mul, inputs=inputs).declaration

    assert op(1.0) == op(1.0) != op(2.0)


def test_an_identity_matrix_that_requires_a_gradient_is_a_weight():
    scope = scope_of(torch.matmul, example=(randn(4, 3), torch.eye(3, requires_grad=True)), grad=True)
    assert scope.gradients == ("x", "y")


def test_trials_leave_a_module_that_the_formula_calls_as_it_was():
    norm = nn.BatchNorm1d(4)
    scope_of(lambda x: norm(x), example=randn(6, 4))
    assert not norm.running_mean.any() and not norm.num_batches_tracked


@pytest.mark.parametrize(
    ("integers", "values"), [([1] * 4, (0, 1)), ([0] * 4, (0, 1)), (1, (1, 2)), ([7] * 4, (7, 7))]
)
def test_integers_that_would_hide_a_step_get_another_value(integers, values):
    assert inputs_of(torch.mul, randn(4), torch.tensor(integers))["y"].values == values


def test_positions_that_end_at_the_width_by_chance_are_no_offsets():
    assert inputs_of(lambda x, at: x[at], randn(9, 8), torch.arange(9))["at"].below == "x_0"
