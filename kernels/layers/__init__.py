"""group_norm, cross_entropy, embedding and topk."""

from opconform.kernels.layers.groups import group_norm
from opconform.kernels.layers.lookup import embedding
from opconform.kernels.layers.losses import cross_entropy
from opconform.kernels.layers.selection import topk

__all__ = ["cross_entropy", "embedding", "group_norm", "topk"]
