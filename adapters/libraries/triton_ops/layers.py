"""group_norm, cross_entropy, embedding and topk."""

from opconform.adapters.tables import Entry

# To refuse an index, a kernel's caller would have to wait for the device. docs/kernels.md says so.
_UNCHECKED = {"index_range": "unchecked", "negative_index": "wrap"}

ENTRIES = {
    "group_norm": Entry(
        "kernels.group_norm(x, weight, bias, num_groups=num_groups, eps=eps, out=out)", grad=True, out=True
    ),
    "cross_entropy": Entry(
        "kernels.cross_entropy(x, target, weight, reduction=reduction, ignore_index=ignore_index, "
        "label_smoothing=label_smoothing)",
        grad=True,
        dialect={"index_range": "unchecked"},
    ),
    "embedding": Entry("kernels.embedding(x, index, padding_idx=padding_idx)", grad=True, dialect=_UNCHECKED),
    "topk": Entry("kernels.topk(x, k, axis, largest=largest)", grad=True),
}
