"""Normalisations by channel, indexing, losses, sorting and moves."""

import torch

from opinfo_tables import Translation


def _group_norm(x, num_groups, weight=None, bias=None, **args):
    return {"x": x, "weight": weight, "bias": bias}, {"num_groups": num_groups, **args}


def _batch_norm(x, running_mean, running_var, weight=None, bias=None, **args):
    statistics = {"running_mean": running_mean, "running_var": running_var}
    return {"x": x, **statistics, "weight": weight, "bias": bias}, args


def _with_running_statistics(result, x, running_mean, running_var, *others, **args):
    return result if running_mean is None else (result, running_mean, running_var)


def _embedding(table, index, padding_idx=None, sparse=False, **others):
    return None if others else ({"x": table, "index": index}, {"padding_idx": padding_idx})


def _take(x, index, dim=None):
    if dim is None:
        return {"x": x.flatten(), "y": index.flatten()}, {}
    return {"x": x, "y": index}, {"axis": dim}


def _cross_entropy(x, target, weight=None, **args):
    return None if target.is_floating_point() else ({"x": x, "target": target, "weight": weight}, args)


def _binary(x, y, weight=None, pos_weight=None, **args):
    return {"x": x, "y": y, "weight": weight, "pos_weight": pos_weight}, args


def _sort(x, dim=-1, descending=False, stable=False):
    return {"x": x}, {"axis": dim, "descending": descending, "stable": stable}


def _topk(x, k, dim=-1, largest=True, sorted=True):
    return ({"x": x}, {"k": k, "axis": dim, "largest": largest}) if sorted else None


def _searchsorted(x, y, out_int32=False, right=False, side=None, sorter=None):
    if sorter is not None or x.ndim != 1:
        return None
    return {"x": x, "y": torch.as_tensor(y, dtype=x.dtype)}, {"side": side or ("left", "right")[right]}


def _concat(tensors, dim=0):
    return (dict(zip("xyz", tensors, strict=False)), {"axis": dim}) if len(tensors) in (2, 3) else None


def _slice(x, dim=0, start=None, end=None, step=1):
    return {"x": x}, {"axis": dim, "start": start, "stop": end, "step": step}


def _listed(name):
    return lambda x, values: ({"x": x}, {name: tuple(values)})


TABLE = [
    Translation("group_norm", "nn.functional.group_norm", _group_norm),
    Translation("batch_norm", "nn.functional.batch_norm", _batch_norm, result=_with_running_statistics),
    Translation("embedding", "nn.functional.embedding", _embedding),
    Translation("take_along_axis", "take_along_dim", _take),
    Translation(
        "scatter_add",
        "scatter_add",
        lambda x, dim, index, source: ({"x": x, "index": index, "source": source}, {"axis": dim}),
    ),
    Translation("cross_entropy", "nn.functional.cross_entropy", _cross_entropy),
    Translation(
        "binary_cross_entropy_with_logits", "nn.functional.binary_cross_entropy_with_logits", _binary
    ),
    Translation("kl_div", "nn.functional.kl_div", lambda x, y, **args: ({"x": x, "y": y}, args)),
    Translation("sort", "sort", _sort, result=lambda returned, *args, **kwargs: returned.values),
    Translation("argsort", "argsort", _sort),
    Translation("topk", "topk", _topk),
    Translation(
        "searchsorted", "searchsorted", _searchsorted, result=lambda found, *args, **kwargs: found.long()
    ),
    Translation("reshape", "reshape", _listed("shape")),
    Translation("permute_dims", "permute", _listed("axes")),
    Translation("concat", "cat", _concat),
    Translation("slice", "slice", _slice),
    Translation("broadcast_to", "broadcast_to", _listed("shape")),
]
