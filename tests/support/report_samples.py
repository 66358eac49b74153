"""Small runs for the tests of the reports."""

from msgspec.structs import replace

from opconform.reports.results import (
    INPUT_EDGES,
    BackendInfo,
    Element,
    ErrorMap,
    Failure,
    Header,
    KernelInfo,
    KnownFaultInfo,
    OpDialect,
    Question,
    Result,
    SourceLine,
)
from opconform.reports.store import encode_lines

ODD = '</script><b>"x" $(y) & é'

HEADER = Header(
    version="0.1.0",
    started="2027-01-01T09:00:00+00:00",
    depth="standard",
    backends=[
        BackendInfo(
            "torch", "torch", "torch", "2.11.0", "cpu", {"empty_axis": "all"}, {"empty_axis": "its docs"}
        ),
        BackendInfo("numpy", "numpy", "numpy", "2.3.1", "cpu", {"empty_axis": "none"}),
        BackendInfo("mine", "my kernels.py", device="cpu"),
        BackendInfo("jax", install="pip install 'opconform[jax]'"),
    ],
    questions=[
        Question(
            "empty_axis",
            "What does axis=[] reduce?",
            "sum([1, 2], axis=[])",
            {"all": "3", "none": "[1, 2]"},
            "all",
        ),
        Question(
            "repeated_axis", "May an axis repeat?", "sum([1], axis=[0, 0])", {"error": "an error"}, "error"
        ),
    ],
    known=[KnownFaultInfo("numpy-half-sum", "sums in half precision", "It has no wider accumulator.")],
)


def result(
    case="a", verdict="pass", backend="torch", op="sum", *, cause="", kind="value", output="values", **fields
):
    """A result with the details that its verdict calls for."""
    length = fields.pop("length", 4)
    made = Result(case, op, backend, verdict, "float32", origin="probe", size=2 * length, length=length)
    if verdict in ("crash", "timeout"):
        made.failure = Failure(verdict, "the worker ended with SIGABRT")
    elif verdict == "unsupported":
        made.reason = "has no such operator"
    else:
        made.got, made.exact, made.error, made.bound = "[3, 7]", "[3, 7]", 0.25, float(length)
    if verdict in ("fail", "known"):
        worst = Element([1], "6.5", "7.0", "6.999", "7.001", 1048576.0)
        made.failure = Failure(
            kind, "values lies outside its interval", output, worst, 1, 2, ErrorMap([2], ["09"]), cause
        )
        made.got, made.error = "[3, 6.5]", worst.ulps
    if verdict in ("known", "fixed"):
        made.known = "numpy-half-sum"
    return replace(made, **{"call": f"{op}({fields.get('dtype', 'float32')}[2, {length}], axis=1)", **fields})


def every_verdict():
    spec = {"name": ODD, "op": "sum", "inputs": {"x": {"values": [[1, 2], [3, 4]]}}, "args": {"axis": 1}}
    odd = {"spec": spec, "origin": "my cases/odd.cases.yaml:3", "length": 33}
    tail = "misses the last 1 element"
    return [
        *(
            result(f"sum: length {n}", backend=b, length=n)
            for n in (2, 32)
            for b in ("torch", "numpy", "mine")
        ),
        result(ODD, backend="torch", **odd),
        result(ODD, "fail", "mine", cause=tail, script=f"print({ODD!r})\n", **odd),
        result("sum: length 1025", backend="torch", length=1025),
        result("sum: length 1025", "fail", "mine", cause=tail, length=1025),
        result("sum: halves", backend="torch", dtype="float16", weak=True),
        result("sum: halves", "known", "numpy", dtype="float16"),
        result("sum: no axes", backend="torch", got="3", exact="3"),
        result("sum: no axes", backend="numpy", got="[1, 2]", exact="[1, 2]"),
        result("mean: empty", backend="torch", op="mean"),
        result("mean: empty", "crash", "mine", op="mean"),
        result("mean: long", "timeout", "mine", op="mean"),
        result("mean: long", "fixed", "numpy", op="mean"),
        result("coalesce: pairs", backend="torch", op="coalesce"),
        result("coalesce: pairs", "unsupported", "numpy", op="coalesce"),
    ]


ONE = INPUT_EDGES.index(1.0) + 1  # the bin from 1 to 2


def elementwise(case, verdict="pass", backend="torch", op="exp", *, errors=None, ranges=(), **fields):
    errors = errors or {-ONE: 0.5, 0: 0.0, ONE: 0.25}
    made = result(case, verdict, backend, op, length=1, errors=errors, error=max(errors.values()), **fields)
    return replace(made, failure=made.failure and replace(made.failure, ranges=list(ranges)))


def every_feature():
    """A merge of two releases of "mine" beside two libraries, with ops of several families."""
    torch, numpy = HEADER.backends[:2]
    old, new = (
        BackendInfo(f"mine {n}", "mine.py", device="cpu (simulated GPU)", shards=["1/1"]) for n in "12"
    )
    formula = KernelInfo("fused", "fused", formula=True, steps=["def fused(x):", f"    return x  # {ODD}"])
    header = replace(
        HEADER,
        families={"sum": "reductions", "mean": "reductions", "exp": "elementwise", "fused": "formulas"},
        backends=[
            torch,
            replace(
                numpy,
                sources={"empty_axis": "its docs"},
                op_dialects=[OpDialect("sum", {"empty_axis": "all"})],
            ),
            old,
            replace(
                new, kernels=[formula], op_dialects=[OpDialect("mean", {"empty_axis": "none"}, "average")]
            ),
        ],
    )
    overrun = result(
        "fused: rows", "fail", new.name, "fused", kind="out-of-bounds", cause="a store outside Y"
    )
    overrun.failure = replace(overrun.failure, source=SourceLine("mine.py", 13, f"tl.store(Y)  # {ODD}"))
    steps = [{"name": "minus", "op": "negative", "inputs": {"x": "x"}}, {"op": "sum", "args": {"axis": 1}}]
    results = [replace(one, backend=new.name) if one.backend == "mine" else one for one in every_verdict()]
    results += [
        overrun,
        result("graph", op="graph", spec={"name": "graph", "steps": steps}),
        result("sum: length 1025", backend=old.name, length=1025),
        result("sum: length 2", "fail", old.name, length=2),
        result("sum: gone", backend=old.name),
        result("sum: wide", "fail", new.name, cause="misses the last 1 element", dtype="float64", length=99),
        result("sum: void", "fail", "numpy", kind="shape", edge="an empty tensor", asked=["repeated_axis"]),
        result("sum: void", "fail", "torch", kind="shape", edge="an empty tensor"),
        result("sum: bits", "unsupported", "numpy", reason=""),
        *(elementwise("exp: small", backend=name) for name in ("torch", "numpy", old.name, new.name)),
        elementwise("exp: large", errors={ONE: 0.75, ONE + 6: 0.5}, error_at="x = 1.5"),
        elementwise("exp: large", "fail", new.name, errors={ONE + 6: 9e9}, ranges=[("88.5", "100.0")]),
        *(elementwise(f"exp: {dtype}", dtype=dtype) for dtype in ("complex64", "float8_e4m3fn", "float16")),
    ]
    return results, header


def save_run(folder, results, **header_fields):
    folder.mkdir(exist_ok=True)
    (folder / "results.jsonl").write_bytes(encode_lines([replace(HEADER, **header_fields), *results]))
    return folder
