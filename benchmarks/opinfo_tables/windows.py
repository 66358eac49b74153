"""Convolution, pooling, resampling and padding. PyTorch also takes one image without a batch axis."""

from functools import partial

from opinfo_tables import Translation


def _batched(count, tensor):
    return tensor[(None,) * (count + 2 - tensor.ndim)]


def _plain(args):
    """PyTorch takes a list of one number for that number, and an empty one for the default."""
    lists = {name: tuple(value) for name, value in args.items() if isinstance(value, list | tuple)}
    lists = {name: value[0] if len(value) == 1 else value or None for name, value in lists.items()}
    return {name: value for name, value in (args | lists).items() if value is not None}


def _conv(x, weight, bias=None, **args):
    args = _plain(args)
    if args.get("padding") == "same":
        dilation = args.get("dilation", 1)
        gaps = dilation if isinstance(dilation, tuple) else (dilation,) * (x.ndim - 2)
        spans = [gap * (taps - 1) for gap, taps in zip(gaps, weight.shape[2:], strict=True)]
        if any(span % 2 for span in spans):  # the two sides would differ
            return None
        args["padding"] = tuple([span // 2 for span in spans])
    elif args.get("padding") == "valid":
        args["padding"] = 0
    return {"x": x, "weight": weight, "bias": bias}, args


def _max_pool(x, kernel_size, return_indices=False, **args):
    return {"x": x}, _plain({"kernel": kernel_size, **args})


def _avg_pool(x, *given, **args):
    names = ("kernel", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")
    return {"x": x}, _plain(dict(zip(names, given, strict=False)) | args)


def _adaptive_avg_pool(x, size):
    if isinstance(size, tuple):
        size = tuple([own if one is None else one for one, own in zip(size, x.shape[2:], strict=True)])
    return {"x": x}, {"output_size": size}


def _interpolate(x, size=None, **args):
    return {"x": x}, _plain({"size": size, **args})


def _antialiased(x, output_size, align_corners, scale_factors=None, scales_h=None, scales_w=None):
    if scales_h or scales_w:  # coordinates that follow neither the size nor a factor of it
        return None
    args = {"size": output_size, "scale_factor": scale_factors, "align_corners": align_corners}
    return _interpolate(x, mode="bilinear", antialias=True, **args)


def _pad(x, pad, mode="constant", value=0):
    return {"x": x}, {"pad": tuple(pad), "mode": mode, "value": value}


def _ranked(op, call, count):
    def result(returned, *args, **kwargs):
        return _batched(count, returned[0] if isinstance(returned, tuple) else returned)

    def batched(x, *args, **kwargs):
        return call(_batched(count, x), *args, **kwargs)

    return Translation(op, f"nn.functional.{op}{count}d", batched, result=result)


_RANKED = {
    "conv": _conv,
    "conv_transpose": _conv,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": _adaptive_avg_pool,
}
_RESIZINGS = ("nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area")
_PADDINGS = ("constant", "reflect", "replicate", "replicate_negative", "circular")

TABLE = [
    *[_ranked(op, call, count) for op, call in _RANKED.items() for count in (1, 2, 3)],
    *map(partial(Translation, "interpolate", "nn.functional.interpolate", _interpolate), _RESIZINGS),
    Translation("interpolate", "_upsample_bilinear2d_aa", _antialiased),
    *map(partial(Translation, "pad", "nn.functional.pad", _pad), _PADDINGS),
]
