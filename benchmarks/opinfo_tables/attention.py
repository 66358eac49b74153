"""Attention and matmul. OpInfo has no rotary embedding, and no float64 samples of 8-bit products."""

from opinfo_tables import Translation


def _with_heads(tensor):
    """A tensor of three axes lacks that of the batch."""
    return tensor[(None,) * (4 - tensor.ndim)]


def _attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False):
    # Where q is broadcast over a batch, PyTorch gives only the sum of its gradients.
    if dropout_p or q.ndim != k.ndim:
        return None
    inputs = dict(zip("qkv", map(_with_heads, (q, k, v)), strict=True))
    return inputs | {"mask": attn_mask}, {"causal": is_causal, "scale": scale}


TABLE = [
    Translation(
        "attention",
        "nn.functional.scaled_dot_product_attention",
        _attention,
        result=lambda returned, *args, **kwargs: _with_heads(returned),
    ),
    Translation("matmul", "matmul", lambda x, y: ({"x": x, "y": y}, {})),
]
