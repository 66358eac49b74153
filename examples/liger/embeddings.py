"""Liger's embeddings of tokens and positions, each against its formula: `opconform run -b embeddings.py`."""

import torch
import torch.nn.functional as F
from common import implements
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.transformers import functional as liger
from liger_kernel.transformers.llama4_rope import liger_llama4_text_rotary_pos_emb

from opconform import Input

Q_AND_K = {"q": "batch heads length 2*half", "k": "batch kv_heads length 2*half"}
ROTATION = {"grad": ["q", "k"], "overwrites": ["q", "k", "grad"]}  # each rotates in place


def waves(dims, **options):
    return dict.fromkeys(["cos", "sin"], Input(dims, values=(-1, 1), **options))


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rope(q, k, cos, sin):
    return tuple(rotated(x, cos[:, None], sin[:, None]) for x in (q, k))


@implements(
    rope,
    inputs=Q_AND_K | waves("#batch length half"),
    supports=lambda call: call.inputs["cos"].shape == call.inputs["sin"].shape,
    **ROTATION,
)
def liger_rope(q, k, cos, sin):
    return liger.liger_rope(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))


def sections(half):
    """How many angles follow the time, the height and the width."""
    return [half // 4, half // 3, half - half // 4 - half // 3]


def qwen2vl_mrope(q, k, cos, sin):
    def chosen(table):
        return torch.cat([part[at] for at, part in enumerate(table.split(sections(table.shape[-1]), -1))], -1)

    return rope(q, k, chosen(cos), chosen(sin))


@implements(qwen2vl_mrope, inputs=Q_AND_K | waves("3 batch length half"), **ROTATION)
def liger_qwen2vl_mrope(q, k, cos, sin):
    doubled = cos.repeat(1, 1, 1, 2), sin.repeat(1, 1, 1, 2)
    return liger.liger_qwen2vl_mrope(q, k, *doubled, sections(cos.shape[-1]))


def llama4_rope(q, k, cos, sin):
    def turned(x):
        pairs = torch.view_as_complex(x.float().contiguous().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * torch.complex(cos, sin)[:, None]).flatten(-2).to(x.dtype)

    return turned(q), turned(k)


@implements(
    llama4_rope,
    inputs={"q": "batch length heads 2*half", "k": "batch length kv_heads 2*half"}
    | waves("length half", dtype="float32"),
    **ROTATION,
)
def liger_llama4_rope(q, k, cos, sin):
    return liger_llama4_text_rotary_pos_emb(q, k, torch.complex(cos, sin))


def embedding(table, index):
    return F.embedding(index, table)


@implements(embedding, inputs={"table": "words cols", "index": Input("...", below="words")})
def liger_embedding(table, index):
    return LigerEmbeddingFunction.apply(table, index)
