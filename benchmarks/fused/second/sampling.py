"""Steps of samplers, with their noise as an input."""

import math

import torch
import torch.nn.functional as F

from ..parts import exp_by_exp2, normal, rounded, split_sum, uniform
from ..records import BF16, F32, Input, correct, fault, problem


def ddim_step(x, noise, level, next_level, clip=False):
    level, next_level = level[:, None], next_level[:, None]
    clean = (x.float() - (1 - level).sqrt() * noise.float()) / level.sqrt()
    clean = clean.clamp(-1, 1) if clip else clean
    return (next_level.sqrt() * clean + (1 - next_level).sqrt() * noise.float()).to(x.dtype)


LEVELS = Input("batch", F32, (0.001, 1))


@problem(
    ddim_step,
    {"x": "batch pixels", "noise": "batch pixels", "level": LEVELS, "next_level": LEVELS},
    {"batch": 4, "pixels": 1024},
    [
        correct("fused"),
        correct("reciprocal-roots-fma"),
        fault(
            "schedule-in-half",
            "precision",
            BF16,
            level=uniform(0.9985, 0.999),
            next_level=uniform(0.9995, 1),
            x=normal(0, 0.1),
        ),
        fault("noise-level-from-squared-root", "precision", next_level=uniform(0.99999, 1)),
        fault("noise-level-floored", "range", next_level=torch.ones_like),
        fault("clipped-after-the-step", "argument", clip=True),
        fault("levels-of-first-sample", "group"),
    ],
    args={"clip": [False, True]},
)
def ddim_step_kernels(variant, dtype, x, noise, level, next_level, clip):
    levels = torch.stack([level, next_level])[..., None]
    if variant == "schedule-in-half":
        levels = rounded(levels, dtype)
    if variant == "levels-of-first-sample":
        levels = levels[:, :1]
    signal = levels.sqrt()
    variance = 1 - (signal * signal if variant == "noise-level-from-squared-root" else levels)
    spread = variance.clamp(min=1e-8 if variant == "noise-level-floored" else 0).sqrt()
    if variant == "reciprocal-roots-fma":
        clean = x.addcmul(spread[0], noise, value=-1) * levels[0].rsqrt()
    else:
        clean = (x - spread[0] * noise) / signal[0]
    late = variant == "clipped-after-the-step"
    y = (spread[1] * noise).addcmul(signal[1], clean.clamp(-1, 1) if clip and not late else clean)
    return (y.clamp(-1, 1) if clip and late else y).to(dtype)


def squashed_gaussian(mean, log_std, noise):
    log_std, noise = log_std.float(), noise.float()
    raw = mean.float() + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw, threshold=40))
    density = -0.5 * noise * noise - log_std - 0.5 * math.log(2 * math.pi) - log_slope
    return raw.tanh().to(mean.dtype), density.sum(-1)


@problem(
    squashed_gaussian,
    {"mean": "batch actions", "log_std": Input("batch actions", values=(-10, 2)), "noise": "batch actions"},
    {"batch": 64, "actions": 8},
    [
        correct("fused"),
        correct("constants-outside-the-sum"),
        fault("slope-from-one-minus-tanh-squared", "precision", mean=normal(0, 3)),
        fault("noise-recovered-from-sample", "precision"),
        fault("deviation-in-half", "precision", BF16),
        fault("constant-for-padded-actions", "tail", actions=6),
        fault("log-deviation-clamped-at-minus-5", "range"),
        fault("backward-holds-sample-constant", "backward"),
    ],
    grad=["mean", "log_std"],
)
def squashed_gaussian_kernels(variant, dtype, mean, log_std, noise):
    outside, actions = variant == "constants-outside-the-sum", mean.shape[-1]
    if variant == "log-deviation-clamped-at-minus-5":
        log_std = log_std.clamp(min=-5)
    deviation = exp_by_exp2(log_std) if outside else log_std.exp()
    if variant == "deviation-in-half":
        deviation = rounded(deviation, dtype)
    raw = mean.addcmul(deviation, noise)
    action, tail = raw.tanh(), (-2 * raw.abs()).exp()
    log_cosh = raw.abs() + tail.log1p()  # plus log 2
    if variant == "slope-from-one-minus-tanh-squared":
        log_cosh = math.log(2) - 0.5 * (1 - action * action).clamp(min=1e-38).log()
    z = (raw - mean) / deviation if variant == "noise-recovered-from-sample" else noise
    terms, constant = 2 * log_cosh - 0.5 * z * z - log_std, 0.5 * math.log(2 * math.pi) + 2 * math.log(2)
    density = split_sum(terms, block=4) - actions * constant if outside else (terms - constant).sum(-1)
    if variant == "constant-for-padded-actions":
        density = density - (-actions % 8) * 0.5 * math.log(2 * math.pi)

    def backward(daction, ddensity):
        draw = daction * (4 * tail / (1 + tail).square())
        if variant != "backward-holds-sample-constant":
            draw = draw + 2 * action * ddensity[:, None]
        return draw, draw * deviation * noise - ddensity[:, None]

    return (action.to(dtype), density), backward
