"""Kernels on images and sound."""

import torch
import torch.nn.functional as F

from ..parts import before, chopped, normal, rounded, serial_sum, split_matmul, split_sum, uniform, whole
from ..records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored


def deformable_sample(image, points, weights):
    """A weighted sum of bilinear samples, which are zero outside the image. Its corners are at 0 and 1."""
    samples = F.grid_sample(image.float(), 2 * points - 1, align_corners=False)
    return (samples * weights.float()[:, None]).sum(-1).to(image.dtype)


@problem(
    deformable_sample,
    {
        "image": "batch channels height width",
        "points": Input("batch queries taps 2", F32, (-0.25, 1.25)),
        "weights": Input("batch queries taps", values="probabilities"),
    },
    {"batch": 2, "channels": 8, "height": 16, "width": 16, "queries": 32, "taps": 4},
    [
        correct("four-corners"),
        correct("two-interpolations"),
        fault("coordinates-in-half", "precision", F16, height=100, width=100),
        fault("truncated-towards-zero", "range"),
        fault("right-edge-reads-next-row", "mask"),
        fault("height-and-width-swapped", "constant", width=24),
    ],
)
def deformable_sample_kernels(variant, dtype, image, points, weights):
    _, channels, height, width = image.shape
    extent = points.new_tensor([height, width] if variant == "height-and-width-swapped" else [width, height])
    at = points * extent - 0.5
    at = rounded(at, dtype) if variant == "coordinates-in-half" else at
    low = at.trunc() if variant == "truncated-towards-zero" else at.floor()
    (left, upper), (fx, fy) = low.long().unbind(-1), (at - low)[:, None].unbind(-1)

    def corner(x, y):
        inside = (x >= 0) & (x < width + (variant == "right-edge-reads-next-row")) & (y >= 0) & (y < height)
        index = (y * width + x).clamp(0, height * width - 1).flatten(1)[:, None].expand(-1, channels, -1)
        return torch.where(inside[:, None], image.flatten(2).gather(2, index).unflatten(2, x.shape[1:]), 0)

    a, b, c, d = (corner(left + i, upper + j) for j in (0, 1) for i in (0, 1))
    if variant == "two-interpolations":
        samples = (a * (1 - fx) + b * fx) * (1 - fy) + (c * (1 - fx) + d * fx) * fy
    else:
        samples = (1 - fx) * (1 - fy) * a + fx * (1 - fy) * b + (1 - fx) * fy * c + fx * fy * d
    return (samples * weights[:, None]).sum(-1).to(dtype)


def structural_similarity(x, y, peak=1.0):
    a, b = x.float(), y.float()
    ma, mb, aa, bb, ab = (F.avg_pool2d(one, 7, 1, 3) for one in (a, b, a * a, b * b, a * b))
    c1, c2 = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    luminance = (2 * ma * mb + c1) / (ma * ma + mb * mb + c1)
    return (luminance * (2 * (ab - ma * mb) + c2) / (aa - ma * ma + bb - mb * mb + c2)).to(x.dtype)


@problem(
    structural_similarity,
    dict.fromkeys("xy", Input("batch 3 height width", values=(0, 1))),
    {"batch": 1, "height": 32, "width": 32},
    [
        correct("rows-first"),
        correct("columns-first"),
        fault("shared-moments-in-half", "precision", F16, x=uniform(0.8, 0.9), y=uniform(0.8, 0.9)),
        fault("halo-one-short", "seam", width=48),
        fault("border-replicated", "mask"),
        fault("constants-ignore-peak", "argument", peak=2.0),
    ],
    args={"peak": [1.0, 2.0]},
)
def structural_similarity_kernels(variant, dtype, x, y, peak):
    moments = torch.cat([x, y, x * x, y * y, x * y])
    padded = F.pad(moments, (3,) * 4, "replicate" if variant == "border-replicated" else "constant")
    first, second = (2, 3) if variant == "columns-first" else (3, 2)
    windows = padded.unfold(first, 7, 1)
    if variant == "halo-one-short":
        windows = windows * ((torch.arange(x.shape[3])[:, None] % 32 < 31) | (torch.arange(7) < 6))
    partial = rounded(windows.mean(-1), dtype) if variant == "shared-moments-in-half" else windows.mean(-1)
    ma, mb, aa, bb, ab = partial.unfold(second, 7, 1).mean(-1).chunk(5)
    peak = 1 if variant == "constants-ignore-peak" else peak
    c1, c2 = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    above = (2 * ma * mb + c1) * (2 * ab.addcmul(ma, -mb) + c2)
    return (above / ((ma * ma + mb * mb + c1) * (aa.addcmul(ma, -ma) + bb.addcmul(mb, -mb) + c2))).to(dtype)


def squeeze_excite(x, down, up):
    gate = (F.silu(x.float().mean((2, 3)) @ down.float().T) @ up.float().T).sigmoid()
    return (x.float() * gate[..., None, None]).to(x.dtype)


@problem(
    squeeze_excite,
    {"x": "batch channels height width", "down": "hidden channels", "up": "channels hidden"},
    {"batch": 2, "channels": 32, "hidden": 8, "height": 16, "width": 16},
    [
        correct("fused"),
        correct("split-sums"),
        fault("pooled-in-half", "precision", BF16, height=56, width=56, x=normal(1, 1)),
        fault("mean-of-tile-means", "seam", height=20, width=20),
        fault("backward-holds-gate-constant", "backward"),
        strides_ignored("x"),
    ],
    grad=True,
    weights=["down", "up"],
)
def squeeze_excite_kernels(variant, dtype, x, down, up):
    flat, total = x.flatten(2), split_sum if variant == "split-sums" else torch.sum
    pooled = (serial_sum(flat, dtype) if variant == "pooled-in-half" else total(flat, -1)) / flat.shape[-1]
    if variant == "mean-of-tile-means":
        pooled = torch.stack([tile.mean(-1) for tile in flat.split(256, -1)]).mean(0)
    raw = pooled @ down.T
    soft = raw.sigmoid()
    gate = (raw * soft @ up.T).sigmoid()

    def backward(dy):
        dgate = total((dy * x).flatten(2), -1) * gate * (1 - gate)
        draw = dgate @ up * soft * (1 + raw * (1 - soft))
        spread = 0 * gate if variant == "backward-holds-gate-constant" else draw @ down / flat.shape[-1]
        return dy * gate[..., None, None] + spread[..., None, None], draw.T @ pooled, dgate.T @ (raw * soft)

    return (x * gate[..., None, None]).to(dtype), backward


def log_mel(spectrum, filters):
    """Whisper's features, from the real and imaginary parts of a spectrogram."""
    logs = (spectrum.float().square().sum(-1) @ filters.T).clamp(min=1e-10).log10()
    return ((torch.maximum(logs, logs.amax((1, 2), keepdim=True) - 8) + 4) / 4).to(spectrum.dtype)


@problem(
    log_mel,
    {"spectrum": "batch frames bins 2", "filters": Input("mels bins", F32, (0, 0.05))},
    {"batch": 2, "frames": 32, "bins": 128, "mels": 16},
    [
        correct("fused"),
        correct("log2-split-sums"),
        fault("power-in-half", "precision", F16, spectrum=normal(0, 1e-4)),
        fault("tf32-filterbank", "precision"),
        fault(
            "maximum-of-whole-batch",
            "group",
            spectrum=lambda usual: usual * torch.tensor([30, 1e-3]).view(2, 1, 1, 1),
        ),
        fault("last-bins-dropped", "tail", bins=201),
        fault("floor-added", "constant", spectrum=normal(0, 1e-4)),
    ],
)
def log_mel_kernels(variant, dtype, spectrum, filters):
    real, imaginary = spectrum.unbind(-1)
    power = (real * real).addcmul(imaginary, imaginary)
    power = rounded(power, dtype) if variant == "power-in-half" else power
    power = before(power, whole(power.shape[-1], 16)) if variant == "last-bins-dropped" else power
    if variant == "tf32-filterbank":
        power, filters = chopped(power, 10), chopped(filters, 10)
    if variant == "log2-split-sums":
        logs = split_matmul(power, filters.T).clamp(min=1e-10).log2() * 0.30102999566398120
    else:
        mel = power @ filters.T
        logs = (mel + 1e-10 if variant == "floor-added" else mel.clamp(min=1e-10)).log10()
    top = logs.amax() if variant == "maximum-of-whole-batch" else logs.amax((1, 2), keepdim=True)
    return (logs.maximum(top - 8) * 0.25 + 1).to(dtype)


def signal_to_noise(clean, residual):
    """The ratio in decibels of the variances of a signal and of the error in its estimate."""
    signal, noise = (x.float() - x.float().mean(-1, keepdim=True) for x in (clean, residual))
    return 10 * torch.log10((signal.square().sum(-1) + 1e-8) / (noise.square().sum(-1) + 1e-8))


@problem(
    signal_to_noise,
    dict.fromkeys(["clean", "residual"], "batch samples"),
    {"batch": 16, "samples": 1024},
    [
        correct("two-passes"),
        correct("split-sums"),
        fault("one-pass-energy", "precision", clean=normal(1, 0.02)),
        fault("centred-in-half", "precision", BF16),
        fault("padded-lanes-centred", "tail", samples=1000, clean=normal(0.5, 1)),
        fault("backward-in-natural-log", "backward"),
    ],
    grad=True,
)
def signal_to_noise_kernels(variant, dtype, clean, residual):
    both, samples = torch.stack([clean, residual]), clean.shape[-1]
    total = split_sum if variant == "split-sums" else torch.sum
    mean = both.mean(-1)
    centred = both - mean[..., None]
    centred = rounded(centred, dtype) if variant == "centred-in-half" else centred
    energy = total(centred * centred, -1)
    if variant == "one-pass-energy":
        energy = (total(both * both, -1) - samples * mean * mean).clamp(min=0)
    if variant == "padded-lanes-centred":
        energy = energy + (-samples % 256) * mean * mean
    energy = energy + 1e-8

    def backward(dy):
        factor = 20 if variant == "backward-in-natural-log" else 8.685889638065037
        dclean, dresidual = (factor * dy / energy)[..., None] * (centred - centred.mean(-1, keepdim=True))
        return dclean, -dresidual

    return 10 * (energy[0] / energy[1]).log10(), backward
