"""How often the judge of graphs blames a sound compiler, and how often it catches a faulty one.

    python benchmarks/graph_faults.py [--graphs 1000] [--seed 0]

The graphs are the fuzzer's, without gradients. Each simulated compiler takes a step's exact result from the
reference, on whatever operands it has. A faulty one counts only where its answer differs from the sound one.
"""

import argparse
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opconform.adapters.libraries.reference_adapter import ReferenceAdapter
from opconform.adapters.scope import Scope
from opconform.generation.fuzzing.rounds import graph_streams
from opconform.generation.inputs import build_call
from opconform.judging.criteria import Criteria
from opconform.judging.judge import judge
from opconform.reference import FLOATS, Call, Tensor, expect
from opconform.reference.graphs import GRAPH, GraphCall, StepCall
from opconform.reference.model.dtypes import FORMATS, Array, convert, dtype_name
from opconform.workers.wire import Reply

# What a compiler makes of a step's exact result, which is in float64 if it is a float.
Compiler = Callable[[StepCall, Array], Array]


def is_cast(step: StepCall) -> bool:
    return step.call.declaration.algebra == "cast" and step.call.x.dtype != step.result.dtype


def as_written(step: StepCall, exact: Array) -> Array:
    return convert(exact, step.result.dtype)


def in_float32(step: StepCall, exact: Array) -> Array:
    return (
        as_written(step, exact)
        if is_cast(step) or step.result.dtype == "float64"
        else convert(exact, "float32")
    )


def in_float64(step: StepCall, exact: Array) -> Array:
    return as_written(step, exact) if is_cast(step) else exact


def answer(call: GraphCall, compiler: Compiler) -> Array | None:
    """None if a step has no answer on the values that it gets."""
    values = {name: one.values for name, one in call.inputs.items()}
    for step in call.steps:
        typed, op = step.call, step.call.declaration
        given = {name: values[step.sources[name]] for name in typed.inputs}
        # A step of floats on operands that are as written needs no widening: the reference gives it exactly.
        rounded = {name: convert(given[name], one.dtype) for name, one in typed.inputs.items()}
        # One that has no gradient, such as nextafter, may mean something else in a wider float.
        wide = bool(op.gradient or step.result.dtype not in FLOATS) and not all(
            np.array_equal(given[name], rounded[name].astype(given[name].dtype), equal_nan=True)
            for name in given
        )
        inputs = {
            name: one
            if one.is_scalar
            else _tensor(convert(given[name], "float64") if wide and one.dtype in FLOATS else rounded[name])
            for name, one in typed.inputs.items()
        }
        if not (outputs := expect(Call(typed.op, inputs, typed.args)).outputs):
            return None
        found = outputs[op.outputs[0]]
        is_float = step.result.dtype in FLOATS
        values[step.name] = (
            compiler(step, convert(found.exact, "float64"))
            if is_float
            else convert(found.nearest, step.result.dtype)
        )
    return np.asarray(convert(values[step.name], step.result.dtype))


def _tensor(values: Array) -> Tensor:
    return Tensor(np.asarray(values, order="C"), dtype_name(values), values.shape)


def faulty(victim: StepCall, change: Callable[[Array, float], Array]) -> Compiler:
    unit = FORMATS[victim.result.dtype].unit
    return lambda step, exact: as_written(step, change(exact.copy(), unit) if step is victim else exact)


def _loses_the_last(exact: Array, unit: float) -> Array:
    exact.flat[-1] = 0
    return exact


FAULTS: dict[str, Callable[[Array, float], Array]] = {
    "a step's last element is zero": _loses_the_last,
    "a step is 256 roundings too large": lambda exact, unit: np.asarray(exact * (1 + 256 * unit)),
    "a step is 32 roundings too large": lambda exact, unit: np.asarray(exact * (1 + 32 * unit)),
}


@np.errstate(all="ignore")
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    [stream] = graph_streams({"reference": ReferenceAdapter("cpu").declaration}, options.seed)
    cases = itertools.chain.from_iterable(draw.cases() for draw in stream.draws())
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for case in itertools.islice(cases, options.graphs):
        expectation = expect(build_call(replace(case, grad=None)))
        if not isinstance(call := expectation.call, GraphCall):
            counts["all"]["undefined"] += 1
            continue
        source = random.Random(case.id)
        sound: dict[str, Compiler] = {
            "as written": as_written,
            "halves stay in float32": in_float32,
            "floats stay in float64": in_float64,
            "each step as it likes": lambda *step, source=source: source.choice([as_written, in_float32])(
                *step
            ),
        }
        floats = [step for step in call.steps if step.result.dtype in FLOATS]
        wrong = {name: faulty(source.choice(floats), change) for name, change in FAULTS.items() if floats}
        answers = {name: answer(call, compiler) for name, compiler in (sound | wrong).items()}
        for name, got in answers.items():
            if got is None or (name in wrong and np.array_equal(got, answers["as written"], equal_nan=True)):
                continue
            criteria = Criteria(Scope(GRAPH, declaration=case.declaration))
            found = judge(expectation, Reply("answer", "", {"values": got}), criteria, diagnosis=False)
            counts[name]["weak" if found.code == "too-wide" else found.verdict] += 1
            if found.failure and name in sound:
                print(
                    f"False alarm, {name}: {case.id} {case.declaration.describe(call)} {found.failure.worst}"
                )
    for name, count in counts.items():
        print(f"{name:<36}{', '.join(f'{number:,} {verdict}' for verdict, number in sorted(count.items()))}")


if __name__ == "__main__":
    main()
