"""What the declarations of Liger's ops share."""

import functools

import opconform

implements = functools.partial(opconform.implements, dtypes=["float16", "bfloat16", "float32"], grad=True)

ROW = range(65537)  # the lengths of a row that Liger takes: `calculate_settings` refuses longer ones
EPS = 1e-6


def rms(x, eps=EPS):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
