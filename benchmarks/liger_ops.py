"""Runs the forward and backward pass of Liger's ops, unpatched, on the simulated GPU, against PyTorch.

    python benchmarks/liger_ops.py [-k TEXT] [--configurations]

It exits 1 if an op disagrees with its formula, or raises.
"""

import argparse
import importlib
import sys
import time

import torch
from liger_formulas import OPS, Op

from opconform.simulator import Choice, configurations, simulate

# The largest error over the largest value, against float64. This shows that the simulator computes the right
# thing; it is no verdict on Liger's accuracy. With `tl.dot`, float32 has only TF32's 10 bits.
TOLERANCES = {"float32": 2e-5, "tf32": 5e-3, "bfloat16": 4e-2}
DTYPES = ("float32", "bfloat16")


def _passes(function, inputs: list[torch.Tensor], op: Op) -> list[torch.Tensor]:
    """The results, and then the gradients. Each tensor is a copy, since Liger overwrites many."""
    leaves = [one.clone().requires_grad_(at < op.gradients) for at, one in enumerate(inputs)]
    results = function(*(leaf.clone() for leaf in leaves))
    results = [results] if isinstance(results, torch.Tensor) else list(results)[: op.results]
    values = [result.detach().clone() for result in results]
    generator = torch.Generator(device="cuda").manual_seed(1)
    # Rounded to bfloat16, so that every dtype gets the same upstream.
    upstreams = [torch.randn(one.shape, generator=generator).bfloat16().to(one.dtype) for one in results]
    return values + list(torch.autograd.grad(results, leaves[: op.gradients], upstreams))


def error(op: Op, dtype: str) -> float:
    """The worst relative error of any result or gradient. Call it inside `simulate()`."""
    module, _, name = op.function.rpartition(".")
    apply = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name).apply
    torch.manual_seed(0)
    inputs = [one.cuda() for one in op.inputs(getattr(torch, dtype))]
    got = _passes(lambda *given: op.call(apply, *given), inputs, op)
    wanted = _passes(op.formula, [one.double() if one.is_floating_point() else one for one in inputs], op)
    errors = [
        (one.double().reshape(exact.shape) - exact).abs().max() / exact.abs().max()
        for one, exact in zip(got, wanted, strict=True)
    ]
    return torch.stack(errors).max().item()


def tolerance(op: Op, dtype: str) -> float:
    return TOLERANCES["tf32" if op.has_dot and dtype == "float32" else dtype]


def _cell(op: Op, dtype: str, every_configuration: bool) -> tuple[bool, str]:
    errors = []
    for choice in configurations() if every_configuration else [Choice()]:
        try:
            with choice:
                errors.append(error(op, dtype))
        except Exception as raised:  # the table reports it, and the other ops still run
            return False, f"{type(raised).__name__}: {' '.join(str(raised).split())[:300]} {choice}"
        if not errors[-1] <= tolerance(op, dtype):
            return False, f"{errors[-1]:.1e}, too large {choice}"
    return True, f"{max(errors):.1e}" + f" in {len(errors)} runs" * (len(errors) > 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-k", default="", metavar="TEXT", help="only the ops whose name has this text")
    parser.add_argument("--configurations", action="store_true", help="run each autotune configuration")
    options = parser.parse_args()
    chosen, agreed = {name: op for name, op in OPS.items() if options.k in name}, 0
    print(f"| Op | {' | '.join(DTYPES)} | CPU seconds |\n|---|---|---|--:|")
    with simulate():
        for name, op in chosen.items():
            start = time.process_time()
            passed, cells = zip(*(_cell(op, dtype, options.configurations) for dtype in DTYPES), strict=True)
            agreed += all(passed)
            print(f"| {name} | {' | '.join(cells)} | {time.process_time() - start:.1f} |", flush=True)
    print(f"\n{agreed} of {len(chosen)} ops agree with PyTorch, forward and backward, in both dtypes")
    return int(agreed < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
