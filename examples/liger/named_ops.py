"""Five of Liger's kernels against the bundled ops, with no formula: `opconform run -b named_ops.py`."""

import functools

import common
import torch
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.transformers import functional as liger

implements = functools.partial(common.implements, arrays="torch")

# It writes the gradient over the logits.
implements("cross_entropy", ndim=2, overwrites=["input"], dialect={"empty_mean_loss": "zero"})(
    liger.liger_cross_entropy
)

implements("kl_div", ndim=2, grad=["input"], returns="float32")(liger.liger_kl_div)

implements("embedding")(LigerEmbeddingFunction.apply)


@implements("group_norm", ndim=[3, 4])
def group_norm(x, weight, bias, num_groups, eps):
    return liger.liger_group_norm(x, weight, bias, x.shape[1], num_groups, eps)


@implements("rope", grad=["x"], overwrites=["x", "grad"])
def rope(x, cos, sin):
    """Liger rotates the queries and the keys at once, by tables in which each angle comes twice."""
    cos, sin = (torch.cat([one, one], -1) for one in (cos, sin))
    return liger.liger_rope(x, x.detach().clone(), cos, sin)[0]
