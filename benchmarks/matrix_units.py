"""Holds the interval of a sum of products against mmasim, which simulates matrix units bit for bit.

    pip install mmasim
    python benchmarks/matrix_units.py [--rounds N] [--seed N]

For each card and dtype it prints how many sums were tried, how many of them had to be exact, the largest
share of its bound that an error took, and how many sums left their interval. It exits 1 if one did.
"""

import argparse
import itertools
import sys
from dataclasses import dataclass, field

import numpy as np
import torch
from mmasim.amd import MFMA
from mmasim.nv_ptx import MMA, WGMMA, TCGen05MMA

from opconform.adapters.torch_tensors import TORCH_DTYPES
from opconform.reference import OPS, Call, Tensor, expect
from opconform.reference.model.dtypes import FLOAT8, FORMATS, convert

_PTX = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "tf32",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}
_DEPTHS = {"float32": 8, "float16": 16, "bfloat16": 16} | dict.fromkeys(FLOAT8, 32)
# PyTorch's notes on numerical accuracy say that the MI200 flushes subnormal inputs and results.
_FLUSHES = {"flush_subnormals": "all"}


@dataclass(frozen=True)
class Card:
    name: str
    dtype: str  # float32 is cut to TF32
    instruction: object
    dialect: dict = field(default_factory=dict)


def cards():
    def ptx(dtype, shape, kind=""):
        return f"{shape}k{_DEPTHS[dtype]}{kind}.f32.{_PTX[dtype]}.{_PTX[dtype]}"

    wider, every = ("float16", "bfloat16", "float32"), tuple(_PTX)
    yield Card("V100", "float16", MMA("Volta", "m8n8k4.f32.f16.f16.f32"))
    yield Card("T4", "float16", MMA("Turing", "m16n8k8.f32.f16.f16.f32"))
    yield from (Card("A100", one, MMA("Ampere", ptx(one, "m16n8") + ".f32")) for one in wider)
    yield from (Card("Ada", one, MMA("Ada Lovelace", ptx(one, "m16n8") + ".f32")) for one in every)
    yield from (Card("H100", one, WGMMA("Hopper", ptx(one, "m64n8"))) for one in every)
    for dtype, kind in zip(every, ("f16", "f16", "tf32", "f8f6f4", "f8f6f4"), strict=True):
        yield Card("B200", dtype, TCGen05MMA("Blackwell", ptx(dtype, "m64n8", f".kind::{kind}")))
    yield Card("MI100", "float16", MFMA("CDNA1", "f32_16x16x16f16"))
    yield Card("MI200", "float16", MFMA("CDNA2", "f32_16x16x16f16"), _FLUSHES)
    yield Card("MI200", "bfloat16", MFMA("CDNA2", "f32_16x16x16bf16_1k"), _FLUSHES)
    for dtype, suffix in zip(wider, ("16x16x16_f16", "16x16x16_bf16", "16x16x8_xf32"), strict=True):
        yield Card("MI300", dtype, MFMA("CDNA3", f"f32_{suffix}"))


def _draw(random, kind, shape, form):
    normal, significands = random.standard_normal(shape), 2 - random.random(shape) ** 4
    signs, top = np.sign(normal), min(int(np.log2(form.largest)) - 1, 13)
    first = np.arange(shape[1]) == 0
    return {
        "normal": normal,
        "positive": np.abs(normal),
        "spread": signs * significands * 2.0 ** random.integers(-top, top, shape),
        # One large product, beside which each other one loses nearly a whole step.
        "cut": np.where(first, 2.0**top, significands * 2.0 ** (top - random.integers(6, 14))),
        "powers": signs * 2.0 ** random.integers(0, top, shape) * (random.random(shape) < 4 / shape[1]),
        "whole": np.rint(normal * 2.0 ** random.integers(0, top - 2)),
        "subnormal": np.rint(normal * 2) * form.smallest_subnormal,
        "some subnormal": np.where(first, form.smallest_subnormal, normal * form.smallest_normal * 4),
        "large first": np.where(first, 2.0**top, normal * 2.0**-top),
    }[kind]


_PAIRS = (
    *[(kind, kind) for kind in ("normal", "positive", "spread", "cut", "powers", "whole", "subnormal")],
    *[("subnormal", "spread"), ("some subnormal", "large first"), ("some subnormal", "spread")],
)


def operands(random, dtype, lines, depths):
    for kinds, depth in itertools.product(_PAIRS, depths):
        x, y = (convert(_draw(random, kind, (lines, depth), FORMATS[dtype]), dtype) for kind in kinds)
        yield x, y.T


def on_the_card(card, x, y):
    """In float32. The inner axis is padded with zeros to whole instructions, as a kernel pads it."""
    padding = (0, -x.shape[1] % card.instruction.k)
    left, right = (
        torch.nn.functional.pad(torch.from_numpy(one.astype(np.float32)), padding).to(
            TORCH_DTYPES[card.dtype]
        )
        for one in (x, y.T)
    )
    return card.instruction(left, right.T, torch.zeros(len(x), y.shape[1])).numpy()


def interval(card, x, y):
    inputs = {"x": Tensor(x, card.dtype, x.shape), "y": Tensor(y, card.dtype, y.shape)}
    op = "scaled_matmul" if card.dtype in FLOAT8 else "matmul"
    if card.dtype in FLOAT8:
        inputs |= dict.fromkeys(
            ("x_scale", "y_scale"), Tensor(np.ones((1, 1), np.float32), "float32", (1, 1))
        )
    call = Call(op, inputs, OPS[op].bind({}, card.dtype, x.shape))
    return expect(call, {"float32_matmul": "tf32"} | card.dialect, returns="float32").outputs["values"]


def tally(card, random, lines=24, depths=(2, 5, 32, 96)):
    """Sums, exact sums, the largest share of a bound, and sums outside their interval."""
    sums = exact = share = outside = 0
    for x, y in operands(random, card.dtype, lines, depths):
        got, expected = on_the_card(card, x, y), interval(card, x, y)
        error = got - expected.exact
        bound = np.where(error > 0, expected.high, expected.low) - expected.exact
        roomy = np.abs(bound) > 4 * np.abs(np.spacing(got))  # else rounding the end decides
        share = max(share, (error[roomy] / bound[roomy]).max(initial=0))
        sums, exact = sums + got.size, exact + np.count_nonzero(expected.low == expected.high)
        outside += np.count_nonzero(~expected.admits(got))
    return sums, exact, share, outside


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options, wrong = parser.parse_args(), 0
    random = np.random.default_rng(options.seed)
    print("| Card | Dtype | Sums | Exact | Share of the bound | Outside |\n|---|---|--:|--:|--:|--:|")
    for card in cards():
        sums, exact, shares, outside = zip(*[tally(card, random) for _ in range(options.rounds)], strict=True)
        figures = f"{sum(sums):,} | {sum(exact):,} | {max(shares):.2f} | {sum(outside)}"
        print(f"| {card.name} | {card.dtype} | {figures} |", flush=True)
        wrong += sum(outside)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
