"""The adapters of NumPy, PyTorch, torch.compile, JAX and the array API, on the real libraries."""

import importlib.util
import os

import pytest

from opconform.reference import OPS

STRICT = "array-api:array_api_strict"

ROWS = "{values: [[3, -1.5, 0, 2], [0.5, 4, -2, 1], [1, 2, 8, -7]]}"
ALONG_ROWS = f"inputs: {{x: {ROWS}}}, args: {{axis: 1}}"


def needs(backend):
    module = backend.removeprefix("array-api:").removesuffix("-compile")
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")


def write_cases(project, cases):
    lines = [f"  - {{name: {name}, {case}}}\n" for name, case in cases.items()]
    return project.write("a.cases.yaml", "cases:\n" + "".join(lines))


def run_cases(project, backend, cases, **options):
    needs(backend)
    write_cases(project, cases)
    return project.opconform("run", "a.cases.yaml", "-b", backend, "-j", "1", "--timeout", "600", **options)


@pytest.fixture
def judged(project, library):
    """The verdict of each case on a library that is already loaded."""

    def judge(backend, cases):
        results = library(backend).judge_file(write_cases(project, cases))
        return {result.case.partition("/")[2]: result.verdict for result in results}

    return judge


def verdicts(ran):
    return {result["case"].partition("/")[2]: result["verdict"] for result in ran.results}


@pytest.mark.parametrize(("backend", "least"), [("numpy", 105), ("torch", 148), ("jax", 135), (STRICT, 95)])
def test_each_op_that_a_library_declares_is_judged(library, bundled_cases, backend, least):
    declared = {scope.op for scope in library(backend).backend.declaration.scopes}
    assert len(declared & {*OPS}) >= least
    waiting = declared & {*OPS}
    for case in bundled_cases:
        if case.op in waiting and (result := library(backend).judge([case])[0]).verdict != "unsupported":
            assert result.verdict != "fail", result.case
            waiting -= {case.op} if result.verdict == "pass" else set()
    assert not waiting


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax", STRICT])
def test_refusals_gradients_and_destinations(judged, backend):
    cases, expected = {}, {}
    cases["refused"] = f"op: sum, inputs: {{x: {ROWS}}}, args: {{axis: 2}}, expect: {{error: axis}}"
    cases["gradient"] = f"op: prod, {ALONG_ROWS}, grad: {{values: [1, 2, 3]}}"
    cases["destination"] = f"op: cumsum, {ALONG_ROWS}, out: {{layout: strided}}"
    expected["refused"] = "pass"
    expected["gradient"] = "pass" if backend in ("torch", "jax") else "unsupported"
    expected["destination"] = "pass" if backend in ("torch", "numpy") else "unsupported"
    assert judged(backend, cases) == expected


def test_jax_does_not_reuse_a_program_for_other_arguments(judged):
    norm = f"op: vector_norm, inputs: {{x: {ROWS}}}, grad: true"
    cases = {f"order {order}": f"{norm}, args: {{ord: {order}}}" for order in (2, 3)}
    assert judged("jax", cases) == {"order 2": "pass", "order 3": "pass"}


@pytest.mark.parametrize(
    ("backend", "faults"),
    [
        (
            "numpy",
            {
                ("sum", "float16", "precision"),
                ("cumsum", "float16", "precision"),
                ("nansum", "bfloat16", "nonfinite"),
            },
        ),
        (
            "torch",
            {
                ("coalesce", "bfloat16", "precision"),
                ("all", "float32", "value"),
                ("median", "int64", "missing-error"),
            },
        ),
    ],
)
def test_probes_alone_find_real_faults(library, backend, faults):
    results = library(backend).judge(
        library(backend).probes({op for op, _, _ in faults}, 10_000), known=False
    )
    assert faults <= {(r.op, r.dtype, r.failure.kind) for r in results if r.verdict == "fail"}


def test_torch_compile_refuses_to_run_eagerly(project):
    eager = {**os.environ, "TORCHDYNAMO_DISABLE": "1"}
    ran = run_cases(project, "torch-compile", {"a": f"op: sum, {ALONG_ROWS}"}, env=eager)
    assert ran.code == 2 and "runs eagerly" in ran.err


def test_torch_compile_is_asked_only_what_it_can_be_expected_to_take(judged):
    cases = {
        "not_in_eager": "op: argmax, inputs: {x: {dtype: uint16, values: [[1, 2], [4, 3]]}}, args: {axis: 1}",
        "two_destinations": f"op: cummax, {ALONG_ROWS}, out: {{}}",
    }
    assert judged("torch-compile", cases) == {"not_in_eager": "unsupported", "two_destinations": "pass"}


def test_torch_compile_builds_again_the_kernels_that_a_killed_linker_left(project):
    cache = project.path / "cache"
    env = {
        **os.environ,
        "TORCHINDUCTOR_CACHE_DIR": str(cache),
        "TORCHINDUCTOR_VEC_ISA_OK": "1",  # as in the other tests, whose precompiled header then serves
    }
    cases = {"a": f"op: amax, {ALONG_ROWS}, grad: true"}
    assert verdicts(run_cases(project, "torch-compile", cases, env=env)) == {"a": "pass"}
    kernels = list(cache.rglob("*.main.so"))
    assert len(kernels) == 2  # the check at start-up, and one build for both passes
    for kernel in kernels:
        kernel.write_bytes(b"")
    assert verdicts(run_cases(project, "torch-compile", cases, env=env)) == {"a": "pass"}
    assert all(kernel.stat().st_size for kernel in kernels)


def test_a_line_that_does_not_fit_the_library_is_no_refusal(project):
    """Else an adapter for another version of a library would pass each case that expects an error."""
    project.write(
        "lib/older.py",
        """
        from numpy import *
        from numpy import __array_namespace_info__

        def sum(x, axis):
            return add.reduce(x, axis)
        """,
    )
    project.write(
        "a.cases.yaml",
        "cases: [{name: a, op: sum, inputs: {x: {values: [1]}}, args: {axis: 2}, expect: {error: axis}}]",
    )
    ran = project.opconform(
        "run", "a.cases.yaml", "-b", "array-api:older", env={**os.environ, "PYTHONPATH": "lib"}
    )
    assert ran.code == 1 and ran.results[0]["failure"]["kind"] == "adapter-error"


def test_a_module_that_is_no_array_namespace(project):
    ran = project.opconform("run", "-b", "array-api:json", "--op", "sum")
    assert ran.code == 2 and "not an array API namespace" in ran.err


@pytest.fixture
def without_libraries(project):
    """Runs opconform where the libraries cannot be found: a None in sys.modules hides a module."""
    absent = ["torch", "triton", "jax", "paddle", "executorch", "onnx", "onnxruntime"]
    project.write("lib/sitecustomize.py", f"import sys\nsys.modules.update(dict.fromkeys({absent}))\n")
    project.write("a.cases.yaml", f"cases: [{{name: a, op: sum, {ALONG_ROWS}}}]")
    environment = {**os.environ, "PYTHONPATH": "lib"}
    return lambda *words: project.opconform("run", "a.cases.yaml", *words, env=environment)


@pytest.mark.parametrize(
    ("backend", "advice"),
    [("jax", "[jax]"), ("torch-compile", "[torch]"), ("array-api:absent", "provides the module absent")],
)
def test_a_missing_library_that_is_named_gets_its_install_command(without_libraries, backend, advice):
    ran = without_libraries("-b", backend)
    assert ran.code == 2 and "is not installed" in ran.err and advice in ran.err


def test_a_missing_library_that_is_not_named_is_listed(without_libraries):
    ran = without_libraries()
    commands = {backend["name"]: backend.get("install") for backend in ran.header["backends"]}
    assert ran.code == 0 and "[jax]" in commands["jax"] and commands["numpy"] is None


def test_a_broken_library_is_an_error_even_if_it_is_not_named(project, without_libraries):
    hidden = project.path / "lib/sitecustomize.py"
    hidden.write_text(hidden.read_text().replace("'jax', ", ""))
    project.write("lib/jax/__init__.py", "raise ImportError('a shared object is missing')")
    ran = without_libraries()
    assert ran.code == 2 and "a shared object is missing" in ran.err
