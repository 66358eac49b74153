"""Three of Liger's kernels, unpatched and with their default options: `opconform run -b liger_norms.py`."""

from liger_kernel.transformers.functional import liger_layer_norm, liger_rms_norm, liger_softmax

import opconform

LIGER = {
    "arrays": "torch",
    "dtypes": ["float16", "bfloat16", "float32"],
    "grad": True,
    "supports": lambda call: call.x.ndim and call.x.shape[-1] <= 65536,  # it refuses longer rows
}


@opconform.implements("softmax", fixed={"axis": -1}, **LIGER)
def softmax(x):
    return liger_softmax(x)


@opconform.implements("rms_norm", fixed={"eps": 1e-6}, overwrites=["grad"], **LIGER)
def rms_norm(x, weight, eps):
    return liger_rms_norm(x, weight, eps)


@opconform.implements("layer_norm", **LIGER)
def layer_norm(x, weight, bias, eps):
    return liger_layer_norm(x, weight, bias, eps)
