"""What a valid case file means."""

import itertools
import math
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from case_texts import cases_of, meaning, one_case, write

from opconform.casefile import CaseFileError, bundled_files, case_files, load_cases, validate
from opconform.generation.inputs import build_call
from opconform.judging.known import load_known
from opconform.reference import SWITCHES, Destination
from opconform.tolerance import Tolerance

FORMAT_1 = Path(__file__).parent / "format1"

CLEAN = """\
op: sum
cases:
  - name: größe 1e-5
    matrix:
      axis: [0, null]
      dtype: [float16, bfloat16]
      keepdims: [true, false]
    inputs:
      x: {dtype: $dtype, shape: [2, 3], fill: normal, set: [{at: [0, 1], value: nan}]}
    args: {axis: $axis, keepdims: $keepdims}
  - name: written
    inputs:
      x: {dtype: float32, values: [inf, -inf, 0.00001, 10, 1000, -0.0]}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("op:", "\ufeffop:"),
        ("\n", "\r\n"),
        ("\n", "  \n\n"),
        ("op: sum\n", "---\n# a comment\nop: 'sum'\n"),
        ("  - name: written", "---\n---\nop: sum\ncases:\n  - name: written"),
        ("op: sum\ncases:\n  - name: g", "base: &base {op: sum}\n<<: *base\ncases:\n  - name: g"),
        ("{dtype: float32,", "{<<: [{dtype: float32}, {dtype: int8}],"),
        *[("nan", spelling) for spelling in ("NaN", ".nan", ".NaN", '"nan"', "!!float nan")],
        *[("inf", spelling) for spelling in ("Inf", ".inf", "Infinity")],
        *[("0.00001", spelling) for spelling in ("1e-5", "1E-05", "+.1e-4", "'1e-5'")],
        *[(" 10,", f" {spelling},") for spelling in ("010", "10.", "0xA", "0x1.4p3")],
        ("1000", "1_000"),
        ("-0.0", "-0"),
        ("[2, 3]", "[2.0, 3e0]"),
        *[("true", spelling) for spelling in ("True", "TRUE", "yes")],
        ("false", "no"),
        *[("null", spelling) for spelling in ("None", "~")],
        ("[float16, bfloat16]", "[fp16, bf16]"),
        ("[float16, bfloat16]", "[torch.half, torch.bfloat16]"),
        *[("float32", spelling) for spelling in ("f32", "FP32", "torch.float32", "np.float32", "null")],
        ("axis", "dim"),
        ("keepdims", "keepdim"),
        ("$dtype", '"${dtype}"'),
    ],
)
def test_other_spellings_give_the_same_cases(tmp_path, old, new):
    assert old in CLEAN
    clean = [meaning(case) for case in cases_of(tmp_path, CLEAN)]
    assert [meaning(case) for case in cases_of(tmp_path / "moved", CLEAN.replace(old, new))] == clean


def test_utf16_with_a_byte_order_mark(tmp_path):
    assert cases_of(tmp_path, CLEAN.encode("utf-16"))[0].id.startswith("sum/größe")


def test_ids_hold_the_op_the_name_and_the_matrix_values(tmp_path):
    cases = cases_of(tmp_path, CLEAN)
    assert cases[0].id == "sum/größe 1e-5[axis=0,dtype=float16,keepdims=true]"
    assert [case.origin for case in cases[7:]] == [f"{tmp_path / 'a.cases.yaml'}:{line}" for line in (3, 11)]
    assert len({case.inputs["x"].seed for case in cases[:8]}) == 8


@pytest.mark.parametrize("name", ['</script><b>"x" $(y) & é', "1.10", "None", "true", "of $dtype"])
def test_a_name_is_kept_verbatim(tmp_path, name):
    (case,) = cases_of(tmp_path, f"cases:\n- name: {name}\n  op: sum\n  inputs: {{x: {{values: 1}}}}")
    assert case.id == f"sum/{name}"


def test_numbers_keep_their_signs_and_digits(tmp_path):
    def values(tensor):
        return build_call(cases_of(tmp_path, one_case(f"op: amax\ninputs: {{x: {tensor}}}"))[0]).x.values

    for dtype in ("float16", "bfloat16", "float32", "float64"):
        signs = np.signbit(values(f"{{dtype: {dtype}, values: [nan, -nan, 0, -0.0]}}").astype("f8"))
        assert signs.tolist() == [False, True, False, True]
    assert values("{dtype: uint64, values: [18446744073709551615, 9007199254740993.0, 1e3]}").tolist() == [
        2**64 - 1,
        2**53 + 1,
        1000,
    ]
    assert values("{dtype: float16, values: 65519}") == 65504


def test_a_variable_stands_anywhere(tmp_path):
    text = """
        matrix:
          op: [sum, cumsum]
          bits: [16, 64]
          x: [{values: [1, 2]}, {shape: [3], fill: 1}]
        op: $op
        inputs: {x: $x}
        args: {dtype: float$bits}
    """
    cases = cases_of(tmp_path, one_case(text))
    assert {(case.op, case.args["dtype"], case.inputs["x"].shape) for case in cases} == set(
        itertools.product(["sum", "cumsum"], ["float16", "float64"], [(2,), (3,)])
    )
    assert cases[0].id == "sum/a[bits=16,x={values:[1,2]}]"


def test_a_key_of_the_case_replaces_the_default_whole(tmp_path):
    text = """
        op: sum
        inputs: {x: {values: [1]}}
        args: {axis: 0}
        out: {}
        cases:
          - {name: inherits}
          - {name: replaces, args: {keepdims: true}, out: null}
    """
    inherits, replaces = cases_of(tmp_path, text)
    assert (inherits.args["axis"], inherits.out) == (0, Destination())
    assert (replaces.args["axis"], replaces.args["keepdims"], replaces.out) == (None, True, None)


def test_a_case_seed_gives_all_combinations_the_same_values(tmp_path):
    text = (
        "op: sum\nseed: 1\nmatrix: {l: [offset, strided]}\ninputs: {x: {shape: 9, fill: normal, layout: $l}}"
    )
    first, second = (build_call(case).x.values for case in cases_of(tmp_path, one_case(text)))
    assert np.array_equal(first, second)


def test_a_written_upstream_is_not_rounded_before_its_time(tmp_path):
    text = "op: sum\ninputs: {x: {dtype: f64, values: [1]}}\ngrad: {values: 0.1}"
    assert build_call(cases_of(tmp_path, one_case(text))[0]).grad.values == 0.1


def test_a_npy_file_gives_its_dtype_and_shape_unless_told(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)))
    text = "op: sum\nmatrix: {dtype: [null, bf16]}\ninputs: {x: {file: x.npy, dtype: $dtype}}"
    own, cast = (build_call(case).x for case in cases_of(tmp_path, one_case(text)))
    assert (own.dtype, cast.dtype) == ("int16", "bfloat16")
    assert own.values.tolist() == cast.values.astype("f4").tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_large_matrix_expands_lazily_in_flat_memory(tmp_path):
    sizes = list(range(1, 101))
    matrix = f"matrix: {{a: {sizes}, b: {sizes}, c: {sizes}}}"
    text = f"op: sum\n{matrix}\ninputs: {{x: {{shape: [$a, $b, $c], fill: exact}}}}"
    file = load_cases(write(tmp_path, one_case(text)))
    assert len(file) == 1_000_000
    cases = iter(file)
    tracemalloc.start()
    assert sum(1 for _ in itertools.islice(cases, 3000)) == 3000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_500_000  # these cases alone would take twice that


def test_a_folder_gives_its_case_files_sorted_and_once(tmp_path):
    for name in ("b.cases.yaml", "a/z.cases.yaml", "other.yaml", ".git/c.cases.yaml", "env/d.cases.yaml"):
        write(tmp_path, "", name)
    write(tmp_path, "", "env/pyvenv.cfg")
    assert case_files([tmp_path, tmp_path / "b.cases.yaml"]) == [
        tmp_path / "a/z.cases.yaml",
        tmp_path / "b.cases.yaml",
    ]
    (tmp_path / "bare").mkdir()
    with pytest.raises(CaseFileError) as raised:
        case_files([tmp_path / "bare", tmp_path / "absent"])
    assert [mistake.cause for mistake in pickle.loads(pickle.dumps(raised.value)).mistakes] == [
        "no such file or folder",
        "the folder holds no *.cases.yaml file",
    ]


def test_a_bundled_case_names_no_path():
    path = bundled_files()[0]
    assert next(iter(load_cases(path))).origin.startswith(f"bundled:{path.name}:")


def test_files_in_the_first_format_still_mean_the_same():
    (file,) = validate([FORMAT_1])
    cases = {case.id: pickle.loads(pickle.dumps(case)) for case in file}
    assert len(cases) == 16
    first = cases["sum/written values"]
    assert first.out == Destination("float64", (4,), "strided", "bounded")
    assert (first.repeat, first.note, first.tolerance) == (True, "A note.", Tolerance("ulp", ulp=2))
    assert build_call(cases["sum/fills[axis=null,dtype=int8]"]).x.values.tolist() == [[0, 1, 2], [9, 4, 5]]
    seeded = cases["sum/a seeded fill"].inputs["x"]
    assert (seeded.seed, seeded.along, seeded.scale, seeded.offset) == (7, (1,), 2, 100)
    assert math.copysign(1, build_call(cases["sum/refused"]).x.values) == -1
    assert [spec.layout for spec in cases["scaled_sum/several inputs"].inputs.values()] == ["nChw8c", "nhwc"]
    assert cases["coalesce/sparse"].inputs["x"].indices.dtype == np.int32
    assert [entry.case.id for entry in load_known([FORMAT_1])] == ["known/long-rows"]


def test_every_answer_of_a_switch_can_be_written_without_quotes(tmp_path):
    dialects = [{name: answer} for name, switch in SWITCHES.items() for answer in switch.answers]
    cases = [f"- {{name: {n}, dialect: {one}}}".replace("'", "") for n, one in enumerate(dialects)]
    text = "\n".join(["op: sum", "inputs: {x: {values: [1]}}", "cases:", *cases])
    assert [case.dialect for case in cases_of(tmp_path, text)] == dialects
