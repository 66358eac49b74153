"""What a small case costs on ExecuTorch, oneDNN and ONNX Runtime, beside a bare call of the library.

    python benchmarks/adapter_overhead.py [executorch] [onednn] [onnxruntime]

Both sides are CPU time on the same calls. A case counts every process and all the work: inputs, reference,
the library's call, the verdict and the report. It is the extra time of a long run over a short one, so that
start-up counts on neither side.

A shared machine's speed drifts, so the two sides take turns, and the round with the median ratio is shown.
Leave the other cores idle: waking a thread on one is much of what a bare call of oneDNN costs.
"""

import itertools
import os
import sys
import tempfile
import time
from ctypes import c_float, c_int64, c_void_p
from pathlib import Path

import numpy as np
from speed import OPCONFORM, judged, seconds

FEW = [[2, 3], [3, 5], [3, 2, 4]]
MANY = list(map(list, itertools.product(range(2, 9), repeat=3)))
# Shapes, axes, and the cases in the long run.
WORKLOADS = {
    # A library that caches its plans is far quicker on a few shapes than on more than its cache holds.
    "few": (FEW, [[0], [1]], 7_200),
    "many": (MANY, [[0], [1]], 7_200),
    # No short cut applies: calls over several axes are not stacked, and this many cases are read twice.
    "plain": (MANY, [[0, 1], [1, 2]], 24_000),
}
NAMES = {
    "sum": ("sum.IntList_out", "reduction_sum", "ReduceSum"),
    "mean": ("mean.out", "reduction_mean", "ReduceMean"),
}
TARGET = 3
ROUNDS = 7

CASES = """
cases:
  - name: small
    matrix: {{a_seed: {seeds}, op: {ops}, shape: {shapes}, axis: {axes}}}
    op: $op
    inputs:
      x: {{shape: $shape, fill: normal, seed: $a_seed}}
    args: {{axis: $axis, keepdims: true}}
"""


def executorch(op, x, axis, out):
    """Build a program of one kernel, load it and run it."""
    from opconform.adapters.libraries.executorch_driver import execute

    outs = {"out": ("float32", out.shape, False)}
    execute({"x": x, "out": out}, NAMES[op][0], ["x", axis, True, None], outs)


def onednn(op, x, axis, out):
    """Describe, create, run and free a primitive, with none of the adapter's queries."""
    from opconform.adapters.libraries.onednn_driver import DATA_TYPES, DST, SRC, Argument, load

    library = load(os.environ["OPCONFORM_DNNL"])
    create, call, engine = library.create, library.call, library.engine
    described = [
        create(
            "memory_desc_create_with_strides", a.ndim, (c_int64 * 12)(*a.shape), DATA_TYPES["float32"], None
        )
        for a in (x, out)
    ]
    kind = library.algorithms[NAMES[op][1]]
    plan = create("reduction_primitive_desc_create", engine, kind, *described, c_float(0), c_float(0), None)
    memories = [
        create("memory_create", descriptor, engine, c_void_p(array.ctypes.data))
        for descriptor, array in zip(described, (x, out), strict=True)
    ]
    primitive = create("primitive_create", plan)
    call(
        "primitive_execute",
        primitive,
        library.stream,
        2,
        (Argument * 2)(*zip((SRC, DST), memories, strict=True)),
    )
    call("stream_wait", library.stream)
    handles = {
        "primitive": [primitive],
        "primitive_desc": [plan],
        "memory": memories,
        "memory_desc": described,
    }
    for name, owned in handles.items():
        for handle in owned:
            call(f"{name}_destroy", handle)


def onnxruntime(op, x, axis, out):
    """Make a session for a model of one node, and run it. The adapter keeps its sessions."""
    from opconform.adapters.libraries import onnxruntime_driver

    onnxruntime_driver._session.cache_clear()
    axes = ("Constant", (), ("axes",), (("dtype", "int64"), ("value", axis)))
    node = (NAMES[op][2], ("x", "axes"), ("values",), ())
    onnxruntime_driver.execute({"x": x, "out": out}, (axes, node), 21, ("values",))


def bare_seconds(route, shapes, axes):
    arrays = [
        (op, np.ones(shape, np.float32), tuple(axis))
        for op, shape, axis in itertools.product(NAMES, shapes, axes)
    ]
    calls = [(op, x, axis, np.empty_like(x.sum(axis, keepdims=True))) for op, x, axis in arrays]
    timed = calls * (1 + 5000 // len(calls))
    for call in calls:
        route(*call)
    start = time.process_time()
    for call in timed:
        route(*call)
    spent = time.process_time() - start
    assert all((out == getattr(x, op)(axis, keepdims=True)).all() for op, x, axis, out in calls)
    return spent / len(timed)


def one_round(backend, route, shapes, axes, cases):
    """The ratio, and the microseconds of a case, a bare call and the harness's share."""
    runs = []
    for seeds in (1, 1 + cases // (len(NAMES) * len(axes) * len(shapes))):
        path = Path(f"small-{seeds}.cases.yaml")
        path.write_text(CASES.format(ops=list(NAMES), shapes=shapes, axes=axes, seeds=list(range(seeds))))
        spent = seconds([*OPCONFORM, "run", str(path), "-b", backend, "-j", "1", "--no-known"], tries=1)
        runs.append((spent, judged(), bare_seconds(route, shapes, axes)))
    (before, few, first), (after, many, second) = runs
    case, bare = (after - before) / (many - few) * 1e6, (first + second) / 2 * 1e6
    # ONNX Runtime's adapter keeps its sessions, so a case does not hold a whole bare call.
    own = case if backend == "onnxruntime" else case - bare
    return own / bare, case, bare, own


def main():
    routes = {route.__name__: route for route in (executorch, onednn, onnxruntime)}
    backends = sys.argv[1:] or list(routes)
    if unknown := set(backends) - set(routes):
        sys.exit(f"choose from {', '.join(routes)}, not {', '.join(unknown)}")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # as in a worker: spinning would swell the bare cost
    if "onednn" in backends:
        from opconform.adapters.libraries.onednn_adapter import library_path

        os.environ["OPCONFORM_DNNL"] = library_path()
    print("backend       workload    a case   bare call   the rest   ratio    all rounds  target")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for backend, (name, workload) in itertools.product(backends, WORKLOADS.items()):
            rounds = sorted(one_round(backend, routes[backend], *workload) for _ in range(ROUNDS))
            ratio, case, bare, own = rounds[ROUNDS // 2]
            times = f"{case:>7.0f} us{bare:>9.0f} us{own:>8.0f} us"
            spread = f"{rounds[0][0]:.1f} to {rounds[-1][0]:.1f}"
            print(f"{backend:<14}{name:<8}{times}{ratio:>8.2f}{spread:>14}{f'< {TARGET}':>8}", flush=True)


if __name__ == "__main__":
    main()
