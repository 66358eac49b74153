"""Triton kernels that decode packed weights and lattices."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..parts import INF, normal
from ..records import BF16, F16, F32, Input, correct, fault, problem
from .triton_parts import load, narrowed


@triton.jit
def _e2m1(code, V: tl.constexpr):
    exponent, fraction = (code >> 1) & 3, (code & 1).to(tl.float32)
    size = (1 << exponent).to(tl.float32) * (0.5 + 0.25 * fraction)
    if V != "subnormal-codes-read-as-normal":
        size = tl.where(exponent == 0, 0.5 * fraction, size)
    return tl.where(code >= 8, -size, size)


@triton.jit
def _mxfp4(X, CODES, EXPONENTS, Y, groups, V: tl.constexpr):
    row, pair = tl.program_id(0), tl.arange(0, 16)[None, :]
    total = tl.zeros([16, 1], tl.float32)
    for start in range(0, groups, 16):
        group = (start + tl.arange(0, 16))[:, None]
        live = group < groups
        codes = tl.load(CODES + (row * groups + group) * 16 + pair, mask=live, other=0)
        codes = (codes.to(tl.int8) if V == "high-nibble-sign-extended" else codes).to(tl.int32)
        at = group - start if V == "scale-pointer-not-advanced" else group
        exponent = tl.load(EXPONENTS + row * groups + at, mask=live, other=127).to(tl.int32)
        scale = (exponent << 23).to(tl.float32, bitcast=True)
        low, high = _e2m1(codes & 15, V) * scale, _e2m1(codes >> 4, V) * scale
        even, odd = load(X + group * 32 + 2 * pair, live), load(X + group * 32 + 2 * pair + 1, live)
        if V == "weights-expanded-to-bfloat16":  # which holds them exactly
            low, high = low.to(tl.bfloat16).to(tl.float32), high.to(tl.bfloat16).to(tl.float32)
        if V == "weights-expanded-to-half":
            low, high = narrowed(low, X), narrowed(high, X)
        total += tl.sum(low * even + high * odd, 1, keep_dims=True)
    tl.store(Y + row, tl.sum(total))


def mxfp4_matvec(x, codes, exponents):
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=x.device)
    values = torch.cat([sizes, -sizes])[torch.stack([codes & 15, codes >> 4], -1).long()]
    weight = values.reshape(*exponents.shape, 32) * torch.exp2(exponents.float() - 127)[..., None]
    return (weight.flatten(1) @ x.float()).to(x.dtype)


@problem(
    mxfp4_matvec,
    {
        "x": "32*groups",
        "codes": Input("rows 16*groups", "uint8", (0, 255)),
        "exponents": Input("rows groups", "uint8", (100, 130)),
    },
    {"rows": 8, "groups": 8},
    [
        correct("weights-in-float32"),
        correct("weights-expanded-to-bfloat16"),
        fault(
            "weights-expanded-to-half",
            "precision",
            F16,
            x=normal(0, 100),
            exponents=lambda exponents: 100 + exponents % 4,
        ),
        fault("subnormal-codes-read-as-normal", "constant"),
        fault("high-nibble-sign-extended", "range"),
        fault("scale-pointer-not-advanced", "seam", groups=24),
    ],
    triton=True,
)
def mxfp4_matvec_kernels(variant, dtype, x, codes, exponents):
    (rows, groups), y = exponents.shape, x.new_empty(len(codes))
    _mxfp4[(rows,)](x, codes, exponents, y, groups, variant)
    return y


@triton.jit
def _log_add(a, b, V: tl.constexpr):
    """`a` is finite."""
    gap = tl.abs(a - b)
    if V == "correction-from-a-table":
        gap = tl.floor(gap * 1000 + 0.5) / 1000
    correction = libdevice.log1p(libdevice.exp(-gap))
    if V == "distant-terms-dropped":
        correction = tl.where(gap > 10, 0.0, correction)
    return tl.maximum(a, b) + correction


@triton.jit
def _ctc_step(EMIT, ALPHA, SKIP, OUT, states, V: tl.constexpr):
    state = tl.program_id(1) * 128 + tl.arange(0, 128)
    at, live = tl.program_id(0) * states + state, state < states
    stay = load(ALPHA + at, live)
    step = tl.load(ALPHA + at - 1, mask=live & (state >= 1), other=float("-inf"))
    first = 3 if V == "first-skip-left-out" else 2
    far = tl.load(ALPHA + at - 2, mask=live & (state >= first), other=float("-inf"))
    flag = at - 2 if V == "flag-of-the-source-state" else at
    jump = tl.where(tl.load(SKIP + flag, mask=live & (state >= 2), other=0) != 0, far, float("-inf"))
    if V == "one-maximum" or V == "maximum-includes-barred-skip":
        top = tl.maximum(tl.maximum(stay, step), jump if V == "one-maximum" else far)
        merged = top + tl.log(tl.exp(stay - top) + tl.exp(step - top) + tl.exp(jump - top))
    else:
        merged = _log_add(_log_add(stay, step, V), jump, V)
    if V == "emission-added-in-its-dtype":
        merged = narrowed(merged, EMIT)
    tl.store(OUT + at, merged + load(EMIT + at, live), mask=live)


def ctc_step(emission, alpha, may_skip):
    padded = F.pad(alpha, (2, 0), value=-INF)
    sources = torch.stack([alpha, padded[:, 1:-1], padded[:, :-2].masked_fill(~may_skip, -INF)])
    return sources.logsumexp(0) + emission


@problem(
    ctc_step,
    {
        "emission": "batch states",
        "alpha": Input("batch states", F32),
        "may_skip": Input("batch states", "bool", "mask"),
    },
    {"batch": 4, "states": 64},
    [
        correct("pairwise"),
        correct("one-maximum"),
        fault("correction-from-a-table", "precision"),
        fault("distant-terms-dropped", "precision", alpha=normal(0, 6)),
        fault("emission-added-in-its-dtype", "precision", BF16),
        fault("maximum-includes-barred-skip", "range", alpha=normal(-300, 100)),
        fault("first-skip-left-out", "tail"),
        fault("flag-of-the-source-state", "mask"),
    ],
    triton=True,
)
def ctc_step_kernels(variant, dtype, emission, alpha, may_skip):
    (batch, states), out = alpha.shape, torch.empty_like(alpha)
    _ctc_step[(batch, triton.cdiv(states, 128))](emission, alpha, may_skip, out, states, variant)
    return out
