"""What a passing call of a formula costs.

    python benchmarks/formula_speed.py

On large inputs that is given in float64 runs of the formula. On small ones it is given in milliseconds, at a
shape that has not been seen. Both count the reference alone, in CPU time on one thread, and include the
comparison.
"""

import time

import numpy as np
import torch
from formula_alarms import kernels_of
from formula_calls import USUAL, answers, declared, filled, to_torch
from formula_corpus import FORMULAS

from opconform.reference import Call, expect
from opconform.reference.comparison import outside
from opconform.reference.model.signature import Input

LARGE = {
    "swiglu": {"r": 1024, "d": 2048},
    "llama_rms_norm": {"r": 1024, "d": 2048},
    "cross_entropy": {"r": 256, "v": 8192},
    "linear_relu": {"r": 1024, "d": 1024, "e": 1024},
    "conv2d": {"n": 8, "c": 32, "h": 64, "w": 64, "o": 64},
    "causal_attention": {"n": 2, "l": 512, "d": 64},
}


def seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def call_of(op, sizes, dtype, grad):
    inputs = {one.name: filled(one, sizes, dtype, USUAL[0], seed) for seed, one in enumerate(op.inputs)}
    upstream = filled(Input("grad", "61 67"), {}, dtype, USUAL[0], 9) if grad else None
    return Call(op.name, inputs, {}, grad=upstream, declaration=op)


def judging(call):
    """The seconds that it takes to pass a fused kernel, and the completed call."""
    start = time.process_time()
    expectation = expect(call)
    spent = time.process_time() - start
    got = answers(kernels_of(call.op, expectation)["fused"], expectation)
    start = time.process_time()
    assert all(outside(one, got[name]) is None for name, one in expectation.refine(got).outputs.items())
    return spent + time.process_time() - start, expectation.call


def in_float64(call):
    inputs = {name: to_torch(one) for name, one in call.inputs.items()}
    inputs = {
        name: one.double().requires_grad_(bool(call.grad)) if one.is_floating_point() else one
        for name, one in inputs.items()
    }
    upstream = call.grad and to_torch(call.grad).double()

    def run():
        found = FORMULAS[call.op](**inputs)
        return call.grad and torch.autograd.grad(
            found, [one for one in inputs.values() if one.requires_grad], upstream
        )

    # The formulas' own `.float()` must not narrow the run.
    narrow, torch.Tensor.float = torch.Tensor.float, torch.Tensor.double
    try:
        return min(seconds(run) for _ in range(3))
    finally:
        torch.Tensor.float = narrow


def main():
    torch.set_num_threads(1)
    print(f"{'':18}{'':10}{'large':>8}{'+ grad':>8}{'small':>10}{'+ grad':>10}")
    for name, sizes in LARGE.items():
        op = declared(name, FORMULAS[name])
        for dtype in ("float32", "bfloat16"):
            large = [judging(call_of(op, sizes, dtype, grad)) for grad in (False, True)]
            ratios = "".join(f"{spent / in_float64(call):7.1f}x" for spent, call in large)
            small = [
                np.median(
                    [
                        judging(call_of(op, dict.fromkeys(sizes, size), dtype, grad))[0]
                        for size in range(6, 11)
                    ]
                )
                for grad in (False, True)
            ]
            print(
                f"{name:18}{dtype:10}{ratios}" + "".join(f"{1000 * one:7.1f} ms" for one in small), flush=True
            )


if __name__ == "__main__":
    main()
