"""PyTorch's own losses of precision in half dtypes on a CPU, each shown with no part of opconform."""

import torch
from torch.overrides import TorchFunctionMode

FAULTY = {
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "layer_norm",
    "group_norm",
    "batch_norm",
    "instance_norm",
    "log_softmax",
}


class InFloat32(TorchFunctionMode):
    def __init__(self, names):
        super().__init__()
        self.names, self.seen = names, set()

    def __torch_function__(self, function, types, args=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), keywords or {}
        if name not in self.names:
            return function(*args, **keywords)
        self.seen.add(name)

        def wide(one):
            return one.float() if isinstance(one, torch.Tensor) and one.is_floating_point() else one

        found = function(*map(wide, args), **{key: wide(one) for key, one in keywords.items()})
        return found.to(keywords.get("dtype") or args[0].dtype)


def blamed_function(formula, passes):
    """The faulty functions that a formula calls, if it `passes` once they work in float32; or else ""."""
    mode = InFloat32(FAULTY)

    def mended(**inputs):
        with mode:
            return formula(**inputs)

    return " and ".join(sorted(mode.seen)) if passes(mended) else ""
