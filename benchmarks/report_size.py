"""How large the HTML report is, and how long it takes to write and to open.

    python benchmarks/report_size.py [--results 200000] [--only SCENARIO]

The results are made up, in the shape of real ones: each has its case, and six random numbers of nine
digits as its answer, which compress no better than real answers. Opening needs Chromium on the PATH.
"""

import argparse
import multiprocessing
import random
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from opconform.reports.html import write_html
from opconform.reports.results import INPUT_EDGES, BackendInfo, Element, ErrorMap, Failure, Header, Result
from opconform.reports.store import encode_lines, read_results

OPS = ("sum", "nansum", "mean", "prod", "amax", "var", "std", "cumsum", "softmax", "logsumexp", "median")
DTYPES = ("float16", "bfloat16", "float32", "float64", "int32", "int64")
LAYOUTS = ("contiguous", "strided", "transposed", "offset")
FILLS = ("normal", "uniform", "exact", "arange")

ELEMENTWISE = tuple(f"unary{number}" for number in range(90))
FAMILIES = {f"other{number}": f"family{number % 10}" for number in range(60)} | dict.fromkeys(
    ELEMENTWISE, "elementwise"
)

# Backends, the share of results that fail, and the ops.
SCENARIOS = {
    "10 backends": (10, 0.01, OPS),
    "1 backend": (1, 0.01, OPS),
    "1 backend, all fail": (1, 1.0, OPS),
    "10 backends, 150 ops": (10, 0.01, tuple(FAMILIES)),
}


def made_up_run(
    count: int, backends: int, failing: float, ops: tuple[str, ...] = OPS
) -> tuple[Header, Iterator[Result]]:
    names = [f"backend{number}" for number in range(backends)]
    records = [BackendInfo(name, version="1.0", device="cpu") for name in names]
    return Header(backends=records, families=FAMILIES), _results(count, names, failing, ops)


def _results(count: int, backends: list[str], failing: float, ops: tuple[str, ...]) -> Iterator[Result]:
    rng = random.Random(0)

    def preview(values: list[float]) -> str:
        return f"[{', '.join(f'{value:.9g}' for value in values)}, …]"

    cases = count // len(backends)
    for number in range(cases):
        op = ops[number * len(ops) // cases]  # a run takes its ops in turn
        dtype, layout, fill = map(rng.choice, (DTYPES, LAYOUTS, FILLS))
        shape = [rng.randint(6, 64), int(2 ** rng.uniform(0, 17))]
        exact = [rng.gauss(0, 100) for _ in range(6)]
        case = f"{op}: rows of {fill} values {number} [dtype={dtype}, layout={layout}]"
        tensor = {"dtype": dtype, "shape": shape, "fill": fill, "layout": layout, "seed": rng.getrandbits(32)}
        # One case in four of an elementwise op in a float dtype sweeps every input.
        profiled = op in ELEMENTWISE and "float" in dtype
        every_bin = range(-len(INPUT_EDGES), len(INPUT_EDGES) + 1)
        bins = (every_bin if number % 4 == 0 else rng.sample(every_bin, 6)) if profiled else ()
        for backend in backends:
            result = Result(
                case,
                op,
                backend,
                "pass",
                dtype=dtype,
                call=f"{op}({dtype}{shape} {layout}, axis=1)",
                origin="probe",
                size=shape[0] * shape[1],
                length=shape[1],
                error=round(rng.expovariate(1), 3),
                bound=round(shape[1] * rng.uniform(5, 20), 3),
                errors={one: round(rng.expovariate(2), 3) for one in bins},
                got=preview([value * rng.gauss(1, 1e-7) for value in exact]),
                exact=preview(exact),
                spec={"name": case, "op": op, "inputs": {"x": tensor}, "args": {"axis": 1}},
            )
            if rng.random() < failing:
                worst = Element([0], *(repr(exact[0] * factor) for factor in (1.1, 1, 0.9999, 1.0001)), 8e5)
                where = ErrorMap(shape[:1], ["".join(rng.choices("09", k=min(shape[0], 48)))])
                result.verdict = "fail"
                result.failure = Failure(
                    "value", "values lies outside its interval", "values", worst, 3, shape[0], where
                )
                result.script = f"import numpy as np\n\nx = make({tensor})\nprint(np.{op}(x, axis=1))\n"
            yield result


def measure_writing(folder: Path) -> tuple[float, float]:
    """CPU seconds to read the results and write the page, and the process's peak memory in MB."""
    start = time.process_time()
    write_html(*read_results(folder), folder / "index.html")
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure_opening(page_file: Path, chromium: str) -> tuple[float, float]:
    """Seconds until the overview is painted, on the clock and of the page's process: medians of three."""
    from playwright.sync_api import sync_playwright

    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    times, busy = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for _ in range(3):
            page = browser.new_page()
            page.goto(page_file.as_uri(), wait_until="commit")
            page.wait_for_selector("body[data-ready]")
            times.append(page.evaluate(painted) / 1000)
            session = page.context.new_cdp_session(page)
            session.send("Performance.enable")
            metrics = session.send("Performance.getMetrics")["metrics"]
            busy += [metric["value"] for metric in metrics if metric["name"] == "ProcessTime"]
            page.close()
    return statistics.median(times), statistics.median(busy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=int, default=200_000)
    parser.add_argument("--only", choices=SCENARIOS)
    options = parser.parse_args()
    count = options.results
    chromium = shutil.which("chromium")
    print(f"{count:,} results on   | results.jsonl | index.html | write (CPU) | peak memory | open")
    for name, scenario in SCENARIOS.items():
        if options.only not in (None, name):
            continue
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            header, results = made_up_run(count, *scenario)
            with (folder / "results.jsonl").open("wb") as file:
                file.write(encode_lines([header]))
                file.writelines(encode_lines([result]) for result in results)
            # A fresh process, so that the peak memory is that of writing alone.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, peak = pool.submit(measure_writing, folder).result()
            source, page = ((folder / file).stat().st_size / 1e6 for file in ("results.jsonl", "index.html"))
            opening = (
                "{:.1f} s ({:.1f} s of CPU)".format(*measure_opening(folder / "index.html", chromium))
                if chromium
                else "no Chromium"
            )
            sizes = f"{source:10.0f} MB | {page:7.1f} MB"
            print(f"{name:<20} | {sizes} | {seconds:9.1f} s | {peak:8.0f} MB | {opening}")


if __name__ == "__main__":
    main()
