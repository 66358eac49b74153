import math
import re
from dataclasses import replace

import pytest

from opconform.adapters.scope import Scope
from opconform.casefile import case_document, case_from_document
from opconform.generation.inputs import build_call
from opconform.generation.probes import probe_cases
from opconform.generation.probes.families import GENERAL, family_of
from opconform.judging.edges import edge_of
from opconform.reference import OPS, expect
from opconform.reference.model.dtypes import ALL_DTYPES, FLOATS
from opconform.reference.model.layouts import LAYOUTS

ONE_OF_EACH_STRUCTURE = (
    "var",
    "cumsum",
    "softmax",
    "layer_norm",
    "scaled_sum",
    "matmul",
    "index_add",
    "coalesce",
)
KERNEL = Scope("sum", ["float16"], [2], fixed={"axis": -1}, defaults=("keepdims", "dtype"), errors=False)


def library(op):
    return Scope(op, layouts=LAYOUTS, grad=bool(OPS[op].gradient), out=True)


def probes(scope, depth="standard", seed=0):
    return list(probe_cases({"only": [scope]}, scope.op, depth, seed))


def ids(cases):
    return {case.id for case in cases}


def elements(case):
    return sum(math.prod(spec.shape) for spec in case.inputs.values() if spec.indices is None)


def small(cases):
    return [case for case in cases if elements(case) < 2000]


# The elementwise ops share their probes, so a few of each kind stand for all.
SOME_ELEMENTWISE = (
    "exp",
    "gelu",
    "add",
    "pow",
    "floor_divide",
    "bitwise_left_shift",
    "where",
    "clip",
    "astype",
)


@pytest.mark.parametrize(
    "op", [name for name, op in OPS.items() if not op.elementwise or name in SOME_ELEMENTWISE]
)
def test_a_library_gets_defined_calls_within_the_budget(op):
    cases = probes(replace(library(op), dtypes=ALL_DTYPES if OPS[op].algebra == "scaled_product" else None))
    general = family_of(OPS[op]).series is GENERAL
    assert (120 if general else 15) < len(cases) < (450 if op == "astype" else 400)  # it has 17 x 17 casts
    assert sum(map(elements, cases)) < 10_000_000
    assert all(re.fullmatch(rf"{op}/[\w=,.+-]+", case.id) and case.origin == "probe" for case in cases)
    assert [case.id for case in small(cases) if expect(build_call(case)).undefined] == []


@pytest.mark.parametrize("op", ONE_OF_EACH_STRUCTURE)
def test_a_probe_written_as_a_case_makes_the_same_call(op):
    for case in small(probes(library(op))):
        call, again = build_call(case), build_call(case_from_document(case_document(case)))
        assert (call.args, call.out, call.repeat) == (again.args, again.out, again.repeat), case.id
        for name, tensor in call.inputs.items():
            assert tensor.values.tobytes() == again.inputs[name].values.tobytes(), case.id


@pytest.mark.parametrize("op", ["var", "index_add"])
def test_each_depth_holds_the_one_before(op):
    quick, standard, deep = (ids(probes(library(op), depth)) for depth in ("quick", "standard", "deep"))
    assert quick < standard < deep
    assert 4 * len(quick) < len(standard) < len(deep) / 3


def test_what_a_backend_gets_does_not_depend_on_the_others():
    scopes = {"all": [library("sum")], "some": [Scope("sum", ["float32", "int32"])], "kernel": [KERNEL]}
    together = list(probe_cases(scopes, "sum", "standard", 0))
    for backend, (scope,) in scopes.items():
        assert ids(case for case in together if backend in case.backends) == ids(probes(scope))


def test_libraries_share_most_probes_and_get_substitutes_for_the_rest():
    scope = Scope("sum", ["float16", "float32", "float64", "int32", "int64"], layouts=["contiguous"])
    own, general = ids(probes(scope)), ids(probes(library("sum")))
    assert len(own & general) > 0.7 * len(own)
    assert own - general


def test_the_seed_changes_the_values_and_not_the_calls():
    first, second = probes(KERNEL, seed=0), probes(KERNEL, seed=1)
    assert [case.id.rpartition("-")[0] for case in first] == [case.id.rpartition("-")[0] for case in second]
    for one, other in zip(small(first), small(second), strict=True):
        if one.inputs["x"].fill == "normal" and elements(one):
            assert one.id != other.id
            assert (build_call(one).x.values != build_call(other).x.values).any()


@pytest.mark.parametrize(
    "scope",
    [
        KERNEL,
        replace(KERNEL, ndim=[1]),
        replace(KERNEL, ndim=[4], fixed={"axis": (0, 2)}, layouts=["nhwc"]),
        replace(KERNEL, ndim=[6], fixed={"axis": 4}, dtypes=["uint16"]),
        replace(KERNEL, ndim=None, fixed={}, defaults=("axis",), thorough=True),
        Scope(
            "rms_norm", ["bfloat16"], [3], ["contiguous"], needs=["weight"], without=["bias"], thorough=True
        ),
        Scope("matmul", ["int8"], [3], thorough=True),
        Scope("index_add", ["float32"], [1], defaults=("axis", "alpha"), thorough=True),
        Scope("scaled_sum", ["float32"], [1], fixed={"scales": (1.0, 2.0)}, thorough=True),
        Scope("coalesce", ["float32"], [2], thorough=True),
    ],
    ids=lambda scope: f"{scope.op}-{scope.ndim}",
)
def test_a_narrow_scope_gets_full_strength(scope):
    cases = probes(scope)
    assert len(cases) > 150
    specs = [spec for case in cases for spec in case.inputs.values()]
    assert max(math.prod(spec.shape) if spec.indices is None else spec.indices.size for spec in specs) > 2**16
    assert not any(scope.excludes(build_call(case)) for case in small(cases))


@pytest.mark.parametrize(
    "supports",
    [lambda n: n <= 64, lambda n: n.bit_count() == 1 and 64 <= n <= 1024, lambda n: n % 64 == 0 < n],
    ids=["short", "power-of-two", "multiple-of-64"],
)
def test_each_kind_of_probe_occurs_at_restricted_lengths(supports):
    def kinds(cases):
        found = {case.inputs["x"].fill for case in cases} | {case.inputs["x"].layout for case in cases}
        found |= {(case.repeat, case.out is None, case.grad is None) for case in cases}
        return found - {None, "ties"}  # ties mean nothing to a sum

    cases = probes(replace(KERNEL, grad=True, out=True))
    assert kinds([case for case in cases if supports(case.inputs["x"].shape[-1])]) == kinds(cases)


def test_a_narrower_result_gets_ties_to_round():
    cases = probes(replace(KERNEL, dtypes=["float32"], returns="bfloat16"))
    written = [case.inputs["x"].values.tolist() for case in cases if case.inputs["x"].values is not None]
    assert [[257]] in written and [[259]] in written


def test_an_unknown_depth_is_refused():
    with pytest.raises(ValueError, match="quick, standard, deep"):
        probes(KERNEL, "thorough")


def test_ids_stay_the_same_so_that_saved_runs_can_be_compared(project):
    saved = "sum/lengths-cancelling-float32-2x5x3-axis=-1-52a7bbd6"
    assert project.opconform("run", "-b", "numpy", "--case", saved).verdicts == {(saved, "numpy"): "pass"}


@pytest.mark.parametrize("op", [*ONE_OF_EACH_STRUCTURE, "to_dense", "prod"])
def test_quick_probes_give_each_dtype_of_a_kernel_an_ordinary_call(op):
    dtypes, has_gradient = OPS[op].signature.dtypes, bool(OPS[op].gradient)
    layouts = ["coo"] if OPS[op].signature.sparse else ["contiguous"]
    scope = Scope(op, dtypes, layouts=layouts, grad=has_gradient, errors=False, thorough=True)
    reached = set()
    for case in probes(scope, "quick"):
        if "/plain-" in case.id and not edge_of(call := build_call(case)) and expect(call).outputs:
            reached.add((call.x.dtype, bool(call.grad)))
    assert reached >= {(dtype, False) for dtype in dtypes} | {(dtype, has_gradient) for dtype in FLOATS}
