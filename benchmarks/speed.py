"""opconform beside its peers, in CPU time, counting every process.

    python benchmarks/speed.py [small] [fuzz] [model] [compare] [start] [file] [pytest] [scale] [memory]

A rate is marginal: the extra work of a long run over a short one, by the extra CPU time. So start-up, which
has rows of its own, counts on neither side. Each figure is the best of several tries.
"""

import gc
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEERS = [sys.executable, str(Path(__file__).with_name("speed_peers.py").resolve())]
OPCONFORM = [str(Path(sys.executable).with_name("opconform"))]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
OPS = [
    "sum",
    "nansum",
    "mean",
    "amax",
    "amin",
    "argmax",
    "argmin",
    "prod",
]  # OpInfo has a reference for these

SMALL_CASES = """
cases:
  - name: small
    matrix:
      op: {ops}
      dtype: [float32, float64]
      shape: [[2], [3, 5], [3, 2, 1, 2]]
      axis: [0, -1]
      keep: [false, true]
      seed: {seeds}
    op: $op
    inputs:
      x: {{dtype: $dtype, shape: $shape, fill: normal, seed: $seed}}
    args: {{axis: $axis, keepdims: $keep}}
"""


def measure(command, tries=3):
    """The least CPU seconds of the command and all that it starts, and the most bytes of any one process."""
    found = []
    for _ in range(tries):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed")
        found.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024))
    return min(found)


def seconds(command, tries=3):
    return measure(command, tries)[0]


def small_cases(count):
    path = Path(f"small-{count}.cases.yaml")
    path.write_text(SMALL_CASES.format(ops=OPS, seeds=list(range(count // (24 * len(OPS))))))
    return str(path)


def judged():
    with open("conformance-report/results.jsonl", "rb") as results:
        return sum(1 for _ in results) - 1


def peer_rate(name):
    return float(subprocess.check_output([*PEERS, name, *OPS]))


def rates(short, long, peer):
    """Ours and the peer's. They take turns, so that a spell of load on the machine meets both."""
    before, after, theirs = [], [], []
    for _ in range(5):
        theirs.append(peer_rate(peer))
        before.append(seconds(short, 1))
        few = judged()
        after.append(seconds(long, 1))
    return (judged() - few) / (min(after) - min(before)), max(theirs)


def show(work, ours, peer, ratio, target):
    print(f"{work:<46}{ours:>12}{peer:>12}{ratio:>8.2f}{target:>8}", flush=True)


def show_rates(work, ours, peer, target):
    show(work, f"{ours:,.0f}/s", f"{peer:,.0f}/s", ours / peer, target)


def show_times(work, ours, peer, target):
    show(work, f"{ours * 1000:,.0f} ms", f"{peer * 1000:,.0f} ms", peer / ours, target)


def judging_rate(path):
    """From making the input to the written result, in this process and its workers."""
    import psutil

    from opconform.casefile import load_cases
    from opconform.reports.store import encode_lines
    from opconform.running.session import Session, Settings
    from opconform.running.suite import batches
    from opconform.workers.targets import find_targets

    def spent():
        workers = psutil.Process().children(recursive=True)
        return time.process_time() + sum(sum(one.cpu_times()[:2]) for one in workers)

    cases, times = list(load_cases(path)), []
    gc.set_threshold(100_000)  # as the command does
    with Session(find_targets(["torch"]), Settings()) as session, open("results.jsonl", "wb") as results:
        for _ in range(3):
            before = spent()
            for batch in batches(cases):
                results.write(encode_lines(session.runner.judge(batch, session.backends)))
            times.append(spent() - before)
    return len(cases) / min(times)


def small():
    runs = [[*OPCONFORM, "run", small_cases(count), "-b", "torch"] for count in (960, 28800)]
    ours, peer = rates(*runs, "opinfo")
    show_rates("Small cases on torch; OpInfo's loop", judging_rate(small_cases(9600)), peer, 2)
    show_rates("The same, with the YAML and the HTML report", ours, peer, 3)


def fuzz():
    command = [
        *OPCONFORM,
        "fuzz",
        "-b",
        "torch",
        *[word for op in OPS for word in ("--op", op)],
        "--examples",
    ]
    ours, peer = rates([*command, "32"], [*command, "2048"], "hypothesis")
    show_rates("Fuzzed calls; a plain Hypothesis test", ours, peer, 6)


def model():
    """A language model's logits. It needs about 12 GB, most of it for the peer."""
    x = {"dtype": "float16", "shape": [8, 2048, 32000], "fill": "normal"}
    case = {"name": "logits", "op": "softmax", "inputs": {"x": x}, "args": {"axis": -1}}
    Path("model.cases.yaml").write_text(json.dumps({"cases": [case]}))
    ours, peak = measure([*OPCONFORM, "run", "model.cases.yaml", "-b", "torch"], 1)
    peer, theirs = measure([*PEERS, "softmax", *map(str, x["shape"])], 1)
    show_times("A model's softmax; float64 and assert_close", ours, peer, 1)
    size = 2 * math.prod(x["shape"])
    print(f"  one process peaks at {peak / size:.2f} times the input, and the peer at {theirs / size:.2f}")


def compare():
    import numpy as np
    import torch

    from opconform.reference import Expected
    from opconform.reference.comparison import outside

    exact = np.random.default_rng(0).standard_normal(1 << 24, np.float32)
    low, high = np.nextafter(exact, -np.inf), np.nextafter(exact, np.inf)
    expected, tensors = (
        Expected("float32", exact, low, high),
        (torch.from_numpy(high), torch.from_numpy(exact)),
    )

    def best(work):
        times = []
        for _ in range(5):
            start = time.process_time()
            assert work() is None
            times.append(time.process_time() - start)
        return min(times)

    ours, peer = best(lambda: outside(expected, high)), best(lambda: torch.testing.assert_close(*tensors))
    show_times("Comparing 16M elements; assert_close", ours, peer, 2)


def start():
    peer = seconds([sys.executable, "-c", "import torch"], 5)
    Path("other").mkdir(exist_ok=True)
    Path("other/test_nothing.py").write_text("def test_nothing():\n    pass\n")
    show_times("--help; import torch", seconds([*OPCONFORM, "--help"], 5), peer, 5)
    show_times("validate; import torch", seconds([*OPCONFORM, "validate", small_cases(192)], 5), peer, 5)
    bare = [*PYTEST, "--disable-plugin-autoload", "--rootdir", "other", "--confcutdir", "other", "other"]
    show_times("pytest with no plugin; import torch", seconds(bare, 9), peer, "")
    show_times(
        "pytest with ours; import torch", seconds([*bare, "-p", "opconform.pytest_plugin"], 9), peer, 5
    )


def file():
    peer = seconds([sys.executable, "-c", "import torch.testing._internal.common_methods_invocations"])
    ours = seconds([*OPCONFORM, "run", small_cases(192), "-b", "torch"])
    show_times("One case file on torch; importing OpInfo", ours, peer, 2)


def pytest():
    few, many = ([*PYTEST, small_cases(count), "--opconform-backend", "torch"] for count in (192, 4992))
    print(f"Under pytest: {4800 / (seconds(many, 2) - seconds(few, 2)):,.0f} cases a CPU-second")


def scale():
    """The first two runs keep their cases from checking them, and the last reads them again."""
    for count in (19_200, 48_000, 480_000):
        spent, peak = measure([*OPCONFORM, "run", small_cases(count), "-b", "numpy"], 1)
        print(f"{count:>7,} cases on numpy: {spent:.1f} s, {peak >> 20} MiB")


def memory():
    for op in ("sum", "cumsum", "softmax", "var"):
        case = {"name": "large", "op": op, "inputs": {"x": {"shape": [4096, 32768], "fill": "normal"}}}
        Path("large.cases.yaml").write_text(json.dumps({"args": {"axis": 1}, "cases": [case]}))
        spent, peak = measure([*OPCONFORM, "run", "large.cases.yaml", "-b", "torch"], 1)
        print(f"{op} of 2^27 float32: {spent:.1f} s; one process peaks at {peak / 2**29:.1f} times the input")


def main():
    # A child inherits this process's peak memory, so the parts that measure it come before those that grow.
    parts = {
        part.__name__: part for part in (scale, memory, model, start, file, pytest, fuzz, small, compare)
    }
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"{'Work; peer':<46}{'opconform':>12}{'peer':>12}{'ratio':>8}{'target':>8}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
