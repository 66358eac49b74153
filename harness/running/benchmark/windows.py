"""Convolution and the pools, on images whose channels are last in memory, as cuDNN likes them."""

from dataclasses import replace
from functools import partial

from torch.nn import functional

from opconform.case import TensorSpec
from opconform.kernels.machine import GPU, Machine
from opconform.running.benchmark.workload import Function, Shape, Workload


class _OnImages(Workload):
    """Its baseline is the op's namesake for two spatial axes."""

    @property
    def is_aligned(self) -> bool:
        return self.shape[1] % 16 == 0

    def specs(self, shape: Shape) -> dict[str, TensorSpec]:
        return {name: replace(spec, layout="nhwc") for name, spec in super().specs(shape).items()}

    def small_machine(self) -> Machine:
        """At full size, a program adds up thousands of pixels for the weight's gradient."""
        return replace(GPU, busy=1)

    def eager(self) -> Function:
        function = getattr(functional, f"{self.op}2d")
        args = {"kernel_size" if name == "kernel" else name: value for name, value in self.args.items()}
        return lambda *inputs: function(*inputs, **args)


def _filters(shape: Shape) -> dict[str, Shape]:
    return {"weight": (shape[1], shape[1], 3, 3)}


_LAYER, _STEM = ((64, 128, 56, 56), (1, 128, 8, 16)), ((64, 64, 112, 112), (1, 64, 16, 16))
_conv = partial(_OnImages, "conv", "bfloat16", *_LAYER, target=0.8, args={"padding": 1}, others=_filters)
_max_pool = partial(
    _OnImages, "max_pool", "float16", *_STEM, target=0.8, args={"kernel": 3, "stride": 2, "padding": 1}
)

# Each window loads its own taps. Those count as passes, though its neighbours bring them into the cache.
WORKLOADS = [
    _conv(passes=3),
    _conv(passes=7, gradient=True, differentiated=2),
    _max_pool(passes=3),
    _max_pool(passes=6, gradient=True),
    _OnImages("avg_pool", "float32", *_STEM, target=0.8, args={"kernel": 2}),
]
