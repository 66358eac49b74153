"""Signatures and scopes that no bundled op or library has get probes, and shrink within their domain."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from opconform.adapters.scope import Scope
from opconform.case import Case, TensorSpec
from opconform.generation import probes
from opconform.generation.fuzzing.rounds import streams
from opconform.generation.inputs import build_call
from opconform.generation.outcome import outcome
from opconform.generation.probes import memory, sizes, values
from opconform.generation.shrinking import shrink
from opconform.reference import FLOATS, TensorType
from opconform.reference.model.signature import Arg, Input, Output, Signature
from opconform.reference.op import Op


def declared(*inputs, out="", algebra="any", **more):
    """Nothing here is judged, so it needs no mathematics."""
    return Op(
        "mine", "", Signature(inputs, (Output(dims=out),), dtypes=FLOATS, **more), dict, dict, algebra=algebra
    )


def scope_of(op, **more):
    more = {"dtypes": ["float16"], "errors": False, "thorough": True} | more
    return Scope(op, **more) if isinstance(op, str) else Scope(op.name, declaration=op, **more)


def is_valid(case):
    return isinstance(outcome(case, {}), TensorType)


@pytest.fixture
def valid_probes(monkeypatch):
    """Of one series, which is far quicker than all."""

    def made(series, scope, depth="standard"):
        monkeypatch.setattr(probes.families, "GENERAL", (series,))
        return list(filter(is_valid, probes.scope_probes(scope, depth, 0)))

    return made


def test_each_rank_that_a_kernel_names_is_probed(valid_probes):
    cases = valid_probes(sizes.axes, scope_of("softmax", ndim=[2, 6, 8]))
    assert {len(case.inputs["x"].shape) for case in cases} == {2, 6, 8}


def test_the_batch_of_a_later_input_has_any_rank(valid_probes):
    op = declared(Input("weight", "n"), Input("x", "... n"), out="... n")
    assert {len(case.inputs["x"].shape) for case in valid_probes(sizes.axes, scope_of(op))} == {1, 2, 3, 4}


def test_a_kernel_for_channels_last_alone_gets_every_length(valid_probes):
    cases = valid_probes(sizes.lengths, scope_of("softmax", layouts=["nhwc"]))
    assert len(cases) > 100 and {case.inputs["x"].layout for case in cases} == {"nhwc"}


def test_a_0d_first_input_does_not_cost_the_others_their_probes(valid_probes):
    scope = scope_of(declared(Input("scale", ""), Input("x", "rows cols"), out="rows cols"))
    assert max(max(case.inputs["x"].shape) for case in valid_probes(sizes.lengths, scope)) > 65536
    assert "sliced" in {case.inputs["x"].layout for case in valid_probes(memory.views, scope)}


def test_a_size_of_one_less_is_never_negative(valid_probes):
    shorter_input = declared(Input("x", "rows n"), Input("labels", "rows n-1"))
    for op in (shorter_input, declared(Input("x", "rows n"), out="rows n-1")):
        cases = valid_probes(sizes.empty, scope_of(op, grad=True))
        assert cases and all(case.inputs["x"].shape[1] for case in cases)
    [stream] = streams({"mine": [scope_of(shorter_input)]}, 0)
    fuzzed = [case for draw in itertools.islice(stream.draws(), 8) for case in draw.cases()]
    assert fuzzed and all(map(is_valid, fuzzed))


def test_rows_with_nan_go_to_the_floats_beside_an_integer_input(valid_probes):
    op = declared(Input("x", "n"), Input("weight", "n", ("int8",)), out="n")
    calls = [build_call(case) for case in valid_probes(values.readable, scope_of(op))]
    assert any(np.isnan(call.x.values).any() for call in calls)
    assert {call.inputs["weight"].dtype for call in calls} == {"int8"}


def test_a_number_may_be_none(valid_probes):
    op = declared(Input("x", "rows n"), args=(Arg("eps", "number", None, (None, 1e-9)),))
    assert valid_probes(values.saved_statistics, scope_of(op, grad=True))


@pytest.mark.parametrize("options", [{}, {"choices": {"axis": (-1,), "keepdims": (True,)}}])
def test_deep_reaches_past_2_to_the_31_whatever_the_default_arguments(valid_probes, options):
    cases = valid_probes(sizes.thresholds, scope_of("sum", **options), "deep")
    assert sum(case.spread * case.inputs["x"].shape[-1] > 2**31 for case in cases) == 1


@pytest.mark.parametrize(
    ("dims", "only", "shapes", "measured"),
    [
        (["b*c", "a*b", "a"], {}, [(15,), (6,), (2,)], {"a": 2, "b": 3, "c": 5}),
        (["heads*width"], {"width": [64, 48]}, [(144,)], {"heads": 3, "width": 48}),
        (["*batch n"], {"batch": [4]}, [(4, 3)], {"batch.1": 4, "n": 3}),
    ],
)
def test_sizes_are_found_wherever_the_shapes_allow(dims, only, shapes, measured):
    signature = Signature(tuple(map(Input, "xyz", dims)), sizes=only)
    assert signature.measure(dict(zip("xyz", shapes, strict=False)), {}) == measured


@pytest.mark.parametrize(
    ("inputs", "more", "message"),
    [
        ((Input("xs", many="count"), Input("bias")), {}, "only input"),
        ((Input("x"), Input("grad")), {}, "upstream"),
        ((Input("x", "... n@dim"),), {}, "not dim"),
        ((Input("x", "rows cols"),), {"along": ("columns",)}, "names columns"),
        ((Input("x", "rows cols"),), {"out": "row"}, "names row,"),
    ],
)
def test_a_signature_that_cannot_be_probed_is_refused(inputs, more, message):
    with pytest.raises(ValueError, match=message):
        declared(*inputs, **more)


def sums_to_one(case):
    rows = build_call(case).x.values
    return np.allclose(rows.sum(-1, np.float64), 1, atol=8 * np.finfo(rows.dtype).eps)


def test_probabilities_stay_so_in_probes_and_while_they_shrink(valid_probes):
    op = declared(Input("p", "... n", values="probabilities"), out="...")
    assert all(map(sums_to_one, valid_probes(memory.layouts, scope_of(op, ndim=[1]))))
    rows, tried = np.array([[0, 0.3, 0.7], [0.9, 0.1, 0], [1, 0, 0]], np.float16), []
    for needed in (1, 2):
        case = Case("", op.name, {"p": TensorSpec("float16", rows.shape, values=rows)}, {}, declaration=op)
        shrink(case, lambda one, needed=needed: tried.append(one) or build_call(one).x.size >= needed)
    assert tried and all(map(sums_to_one, tried))


def test_a_required_argument_needs_no_examples_to_shrink():
    op = declared(Input("x", "... n@dim"), out="...", args=(Arg("dim", "axis"),))
    case = Case("", op.name, {"x": TensorSpec("float32", (3, 4), fill=1)}, {"dim": 1}, declaration=op)
    assert shrink(case, is_valid).inputs["x"].shape == (1,)


def test_the_fuzzing_of_a_kernel_does_not_follow_the_example_of_another():
    first = scope_of("softmax", conditional=True, example_sizes={"length": 96})
    scopes = {"first": [first], "second": [replace(first, example_sizes={"length": 80})]}
    assert [stream.backends for stream in streams(scopes, 0)] == [{"first"}, {"second"}]
