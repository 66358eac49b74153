"""cross_entropy, group_norm, embedding and topk."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional

from opconform.case import TensorSpec
from opconform.running.benchmark.workload import Function, Shape, Workload


class _Indexed(Workload):
    """Its second input holds indices: one for each row of logits, or a few for each row of a table."""

    def _indices(self, shape: Shape) -> tuple[str, int, int]:
        """Their name, their number and their limit."""
        return "target", shape[0], shape[1]

    def specs(self, shape: Shape) -> dict[str, TensorSpec]:
        name, count, limit = self._indices(shape)
        values = torch.randint(limit, (count,), generator=torch.Generator().manual_seed(0)).numpy()
        x = replace(super().specs(shape)["x"], along=(1,))
        return {"x": x, name: TensorSpec("int64", (count,), values=values)}

    def inputs(self, shape: Shape, device: str) -> list[Any]:
        _, indices = self.specs(shape).values()
        return [super().inputs(shape, device)[0], torch.from_numpy(indices.values).to(device)]


class _CrossEntropy(_Indexed):
    def eager(self) -> Function:
        return functools.partial(functional.cross_entropy, **self.args)


class _Embedding(_Indexed):
    def _indices(self, shape: Shape) -> tuple[str, int, int]:
        # As many as the table has rows, so that the least traffic is that of the table and the result.
        return "index", shape[0], shape[0]

    def eager(self) -> Function:
        return lambda x, index: functional.embedding(index, x)


_group_norm = functools.partial(
    Workload,
    "group_norm",
    target=0.8,
    passes=2,
    args={"num_groups": 32},
    others=lambda shape: {"weight": shape[1:2], "bias": shape[1:2]},
    baseline=lambda x, weight, bias, groups: functional.group_norm(x, groups, weight, bias),
)
_topk = functools.partial(Workload, "topk", target=0.8, baseline=lambda x, k: tuple(torch.topk(x, k)))
_LOGITS = (8192, 32768), (4, 32768)

WORKLOADS = [
    _CrossEntropy("cross_entropy", "bfloat16", *_LOGITS, target=2),
    _CrossEntropy(
        "cross_entropy", "float32", (8192, 50257), (2, 50257), target=2, args={"label_smoothing": 0.1}
    ),
    _CrossEntropy("cross_entropy", "bfloat16", *_LOGITS, target=2, gradient=True),
    _group_norm("float16", (16, 320, 64, 64), (1, 64, 64, 64)),
    _Embedding("embedding", "bfloat16", (32768, 4096), (16, 4096), target=0.8),
    _topk("float32", (2048, 32768), (2, 32768), args={"k": 8}),
]
