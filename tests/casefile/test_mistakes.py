"""A wrong case file gets the line and the cause, all at once, and never a traceback."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from case_texts import cases_of, mistakes_of, one_case, write

from opconform.casefile import CaseFileError, dump_cases, limits, load_cases, validate
from opconform.generation.inputs import build_call
from opconform.judging.known import load_known

FORMAT_1 = Path(__file__).parent / "format1"
X = "inputs: {x: {values: [[1, 2], [3, 4]]}}"


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ("{values: [1], dtype: flaot32}", "unknown dtype 'flaot32'; did you mean 'float32'?"),
        ("{values: [1], dtype: float}", "unknown dtype 'float'"),
        ("{values: [1], dtype: floats}", "several dtypes need a matrix"),
        ("{valeus: [1]}", "unknown key 'valeus'; did you mean 'values'?"),
        ("{values: [1], dtype:int8}", "put a space after the colon"),
        ("[1, 2]", "must be a mapping such as {values: ...}"),
        ("{shape: [2]}", "needs one of values, fill and file"),
        ("{shape: [1], values: [1], fill: 1}", "has both values and fill"),
        ("{fill: normal}", "'shape' is missing"),
        ("{shape: [2], fill: normall}", "did you mean 'normal'?"),
        ("{shape: [2.5], fill: 1}", "expected a whole number"),
        ("{shape: [true], fill: 1}", "expected a number, not true"),
        ("{shape: [-1], fill: 1}", "a negative dimension is allowed only"),
        ("{values: [[1, 2], [3]]}", "ragged lists: a row of 1 beside one of 2"),
        ("{values: [1, [2]]}", "ragged lists"),
        ("{values: [[1], 2]}", "ragged lists"),
        ("{values: [1 2]}", "separate numbers with commas"),
        ("{values: [1, null]}", "expected a number, not nothing"),
        ("{values: [1e999]}", "expected a number"),
        ("{values: [1, 2, 3], shape: [2, 2]}", "has 3 values, but its shape is [2, 2]"),
        ("{values: [[1, 2, 3], [4, 5, 6]], shape: [3, 2]}", "has values of shape [2, 3]"),
        ("{values: [128], dtype: int8}", "128 does not fit int8"),
        ("{values: [-1], dtype: uint8}", "-1 does not fit uint8"),
        ("{values: [1.5], dtype: int32}", "1.5 does not fit int32"),
        ("{values: [nan], dtype: int32}", "nan does not fit int32"),
        ("{values: [2], dtype: bool}", "2 does not fit bool"),
        ("{values: [65520], dtype: float16}", "65520 does not fit float16"),
        ("{shape: [1], fill: 1e39}", "does not fit float32"),
        ("{shape: [2], fill: 0, set: [{at: [2], value: 1}]}", "[2] is not an element of shape [2]"),
        ("{shape: [2], fill: 0, dtype: int8, set: [{at: 0, value: inf}]}", "inf does not fit int8"),
        ("{shape: [2], fill: 1, scale: 2}", "scale applies only to a named fill"),
        ("{shape: [2], fill: exact, along: [1]}", "not distinct axes"),
        ("{values: [1], layout: nchw}", "needs 4 dimensions"),
        ("{values: [1], layout: nchw8c}", "did you mean 'nChw8c'?"),
        ("{values: [[1], [2]], layout: broadcast}", "needs equal slices"),
        ("{values: [1], coalesced: true}", "coalesced needs the layout coo"),
        ("{values: [1], shape: [2], layout: coo}", "'indices' is missing"),
        ("{values: [1], shape: [2], layout: coo, indices: [[2]]}", "index 2 is outside axis 0"),
        ("{values: [1], shape: [2], layout: coo, indices: [[0, 1]]}", "its indices and shape need [2]"),
        ("{values: [1], shape: [2], layout: coo, indices: [0]}", "[sparse_dim][nnz]"),
        ("{values: [1], values: [2]}", "duplicate key 'values'"),
        ("{values: [1], dtype: $dtype}", "unknown matrix variable '$dtype'"),
        ("{file: absent.npy}", "there is no file 'absent.npy'"),
        ("{file: a.cases.yaml}", "is not a .npy file"),
        ("{shape: [100000, 100000], fill: 0}", "larger than the limit of 8 GiB"),
        ("{shape: [0, 4611686018427387904], fill: 0}", "larger than the limit of 8 GiB"),
        (f"{{shape: {[1] * 33}, fill: 0}}", "limit of 32 dimensions"),
        ("!!python/object/apply:builtins.print [1]", "is not allowed"),
    ],
)
def test_a_wrong_tensor(tmp_path, tensor, cause):
    (found,) = mistakes_of(tmp_path, one_case(f"op: sum\ninputs: {{x: {tensor}}}"))
    assert found.startswith("4: ") and cause in found


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("arsg: {}", "did you mean 'args'?"),
        ("args: {axsi: 0}", "sum: unknown argument 'axsi'; did you mean 'axis'?"),
        ("args: {axis: 0, dim: 1}", "'axis' is given twice"),
        ("args: {keepdims: maybe}", "expected true or false"),
        ("out: {dynamic: bunded}", "did you mean 'bounded'?"),
        ("out: {layout: coo}", "unknown layout of a destination"),
        ("tolerance: exakt", "did you mean 'exact'?"),
        ("tolerance: {ulps: 1}", "did you mean 'ulp'?"),
        ("tolerance: {rtol: -1}", "no number may be negative"),
        ("dialect: {empty_axes: all}", "did you mean 'empty_axis'?"),
        ("dialect: {empty_axis: non}", "did you mean 'none'?"),
        ("expect: {error: axes}", "did you mean 'axis'?"),
        ("expect: {error: axis, values: 1}", "expect one or the other"),
        ("expect: {indices: 1}", "expect, for sum: unknown key 'indices'; choose from values,"),
        ("expect: {grad: {y: 1}}", "unknown input 'y'"),
        ("matrix: {n: []}", "n has no values"),
        ("matrix: {n: [f32, float32]}", "float32 is listed twice"),
        ("matrix: {n: float}", "did you mean 'floats'?"),
        ("matrix: {dtype: floats}", "dtype is never used"),
        ("matrix: {" + ", ".join(f"v{n}: [0, 1]" for n in range(200)) + "}", "limit of 10,000,000 cases"),
    ],
)
def test_a_wrong_key_of_a_case(tmp_path, line, cause):
    (found,) = mistakes_of(tmp_path, one_case(f"op: sum\n{X}\n{line}"))
    assert found.startswith("5: ") and cause in found


def alias_bomb():
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    return "\n".join(["x-0: &a0 [1]", *levels])


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("", "1: the file is empty"),
        ("# nothing\n---\n", "1: the file is empty"),
        ("op: sum", "1: 'cases' is missing"),
        ("case: []", "1: the top level: unknown key 'case'; did you mean 'cases'?"),
        ("cases: []", "1: cases must be a list of at least one"),
        ("- name: a", "1: the top level must be a mapping"),
        ("cases:\n  - 3", "2: case must be a mapping"),
        ("cases:\n\t- name: a", "2: not valid YAML"),
        ("cases: [\n  {name: a", "2: not valid YAML"),
        (
            "op:\xa0sum\ncases: []",
            "2: not valid YAML: mapping values are not allowed in this context; this line",
        ),
        ("cases: *absent", "1: the alias *absent has no anchor"),
        ("cases: &a [*a]", "1: the alias *a refers to itself"),
        ("op: sum\n# größe\n".encode("latin-1"), "2: not UTF-8 text"),
        pytest.param("a: " + "[" * 100_000, "1: nested deeper than the limit of 64", id="nesting"),
        pytest.param(alias_bomb(), "8: aliases expand to more than the limit", id="aliases"),
        pytest.param(b"#" * (limits.FILE_BYTES + 1), "1: the file is larger than the limit", id="size"),
    ],
)
def test_a_wrong_file(tmp_path, text, start):
    (found,) = mistakes_of(tmp_path, text)
    assert found.startswith(start)


def test_a_code_fence_is_named(tmp_path):
    assert mistakes_of(tmp_path, "```yaml\ncases: []\n```")[0].endswith("remove the Markdown code fence")


def test_a_file_whose_name_is_nearly_right_is_not_passed_over(tmp_path):
    write(tmp_path, one_case("op: sum\ninputs: {x: {values: 1}}"))
    write(tmp_path, one_case("op: mean\ninputs: {x: {values: 1}}"), "b.cases.yml")
    with pytest.raises(CaseFileError, match=r"b\.cases\.yml: rename the file to end in \.cases\.yaml"):
        validate([tmp_path])


def test_all_mistakes_are_listed_in_one_go_each_on_its_line(tmp_path):
    text = """
        tolerence: exact
        cases:
          - name: a
            op: summ
            inputs:
              x:
                dtype: int8
                values:
                  - [1, 2]
                  - [3, 400]
          - name: b
            op: sum
            inputs: {x: {values: [1, 2]}}
            expect:
              dtype: float64
              values: 4
          - name: b
            op: sum
            inputs: {x: {values: 1}}
          - op: cumsum
            inputs: {x: {values: [[1]]}}
    """
    assert [int(found.partition(":")[0]) for found in mistakes_of(tmp_path, text)] == [
        1,
        4,
        10,
        15,
        16,
        17,
        20,
        20,
    ]


def test_a_mistake_in_a_matrix_names_the_combination_and_is_not_repeated(tmp_path):
    text = (
        "op: sum\nmatrix: {dtype: reals, n: [1, 2, 3]}\ninputs: {x: {dtype: $dtype, shape: [$n], fill: 200}}"
    )
    (found,) = mistakes_of(tmp_path, one_case(text))
    assert re.fullmatch(r"5: fill: 200 does not fit int8.* \(with dtype=int8, n=1\)", found)


def test_a_wrong_combination_that_loading_did_not_try_is_not_dropped_silently(tmp_path):
    matrix = f"matrix: {{at: {list(range(40))}, n: {list(range(1, 41))}}}"
    text = f"op: sum\n{matrix}\ninputs: {{x: {{shape: [$n], fill: 0, set: [{{at: [$at], value: 1}}]}}}}"
    file = load_cases(write(tmp_path, one_case(text)))
    with pytest.raises(CaseFileError, match="is not an element"):
        list(file)


def test_a_size_past_the_limit_at_the_end_of_a_large_matrix_is_refused_first(tmp_path):
    digits = ", ".join(f"{name}: {list(range(10))}" for name in "bcdefg")
    text = f"op: sum\nmatrix: {{a: [1, 1e12], {digits}}}\ninputs: {{x: {{shape: [$a], fill: 0}}}}"
    checked = []
    with pytest.raises(CaseFileError, match="larger than the limit"):
        validate([write(tmp_path, one_case(text))], checked.append)
    assert checked == []


def test_ids_may_not_clash_across_files(tmp_path):
    for name, sizes in (("a", [1, 2]), ("b", [3, 4]), ("c", [5, 2])):
        text = f"op: sum\nmatrix: {{n: {sizes}}}\ninputs: {{x: {{values: $n}}}}"
        write(tmp_path, one_case(text), f"{name}.cases.yaml")
    with pytest.raises(CaseFileError) as raised:
        validate([tmp_path])
    assert str(raised.value) == (
        f"{tmp_path}/c.cases.yaml:2: duplicate id 'sum/a[n=2]',"
        f" first at {tmp_path}/a.cases.yaml:2; rename one"
    )


@pytest.mark.parametrize(
    ("array", "keys", "cause"),
    [
        (np.array([{}], object), "", "is not a .npy file of numbers"),
        (np.array(["a"]), "", "holds str32"),
        (np.array([1, 1.5]), "dtype: int8", "1.5 does not fit int8"),
        (np.array([np.inf, 1e6]), "dtype: float16", "does not fit float16"),
        (np.zeros((2, 3)), "shape: [3, 2]", "it holds shape [2, 3]"),
    ],
)
def test_a_wrong_npy_file(tmp_path, array, keys, cause):
    np.save(tmp_path / "x.npy", array)
    (found,) = mistakes_of(tmp_path, one_case(f"op: sum\ninputs: {{x: {{file: x.npy, {keys}}}}}"))
    assert cause in found


def test_a_result_past_the_limit_is_refused_but_a_huge_sparse_shape_is_not(tmp_path):
    sparse = "inputs: {x: {layout: coo, shape: [65537, 65536], indices: [[0], [0]], values: [1]}}"
    assert cases_of(tmp_path, one_case(f"op: coalesce\n{sparse}"))
    outer = "inputs: {x: {shape: [65537, 1], fill: 1}, y: {shape: [1, 65536], fill: 1}}"
    (found,) = mistakes_of(tmp_path, one_case(f"op: matmul\n{outer}"))
    assert "the result of shape [65537, 65536] is larger" in found


PIECES = [
    *[
        "null",
        "true",
        "-1",
        "0",
        "1",
        "2.5",
        "nan",
        "-inf",
        "1e30",
        "99999999999999999999",
        "''",
        "x",
        "é",
        '"\\0"',
    ],
    *[
        "[]",
        "{}",
        "[[]]",
        "[null]",
        "[1, [2]]",
        "[[0], [1]]",
        "[-1, 2]",
        "{a: 1}",
        "[{}]",
        "{values: 1}",
        "{not: []}",
    ],
    *[
        "$dtype",
        "$dim",
        "*row",
        "&row",
        "<<",
        "!!str",
        "floats",
        "coo",
        "any",
        "broadcast",
        "bool",
        "uint64",
        "exact",
    ],
    *[
        "values",
        "shape",
        "fill",
        "grad",
        "index_add",
        "matmul",
        "median",
        "layer_norm",
        "to_dense",
        ":",
        "\n",
        "- ",
    ],
]


def mutated(text, chance):
    """Replaces a word, or a whole list or mapping, a few times."""
    for _ in range(chance.choice([1, 1, 2, 3])):
        pattern = chance.choice([r"[-\w$.*]+", r"(?<=: )[^\s,\]}\[{]+", r"\[[^\[\]]*\]|\{[^{}]*\}"])
        start, end = chance.choice([match.span() for match in re.finditer(pattern, text)])
        text = text[:start] + chance.choice(PIECES) + text[end:]
    return text


@pytest.mark.parametrize("kind", ["cases", "faults"])
def test_a_damaged_file_is_either_usable_or_refused(tmp_path, kind):
    chance, rounds = random.Random(0), 400
    original = (FORMAT_1 / f"every-key.{kind}.yaml").read_text().partition("\n")[2]
    (tmp_path / "ramp.npy").write_bytes((FORMAT_1 / "ramp.npy").read_bytes())
    usable = 0
    for _ in range(rounds):
        path = write(tmp_path, mutated(original, chance).encode(), f"a.{kind}.yaml")
        try:
            cases = (
                list(validate([path])[0]) if kind == "cases" else [entry.case for entry in load_known([path])]
            )
        except CaseFileError as error:
            assert all(mistake.line > 0 and mistake.file == str(path) for mistake in error.mistakes)
        else:
            usable += 1
            assert all(build_call(case).op == case.op for case in cases)
            assert dump_cases(cases[-3:])
    assert 0 < usable < rounds / 2
