"""From what a user's kernel returns to outputs by name. Standalone scripts call these too."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opconform.reference.model.dtypes import NUMPY


def dtype(name: str, arrays: str) -> Any:
    return NUMPY[name] if arrays == "numpy" else getattr(importlib.import_module(arrays), name)


def tensors_in(returned: Any, keys: Sequence[Any] = ()) -> list[Any]:
    return [part for part in parts_of(returned, keys) if hasattr(part, "requires_grad")]


def parts_of(returned: Any, keys: Sequence[Any] = ()) -> list[Any]:
    """In order, through tuples, lists and mappings. Of a mapping that has all `keys`, just those."""
    if isinstance(returned, Mapping):
        returned = [returned[key] for key in (keys if keys and set(keys) <= set(returned) else returned)]
    if isinstance(returned, tuple | list):
        return [inner for part in returned for inner in parts_of(part)]
    return [] if returned is None else [returned]


def sparse_parts(returned: Any) -> tuple[Any, ...]:
    """The values, the indices and whether it is coalesced. A tuple has the indices first."""
    if getattr(returned, "is_sparse", False):
        coalesced = returned.is_coalesced()  # only then do its values have a gradient
        return returned.values() if coalesced else returned._values(), returned._indices(), coalesced
    parts = returned if isinstance(returned, tuple) else (returned,)
    return (*parts, None)[1], parts[0], *parts[2:]


def is_same(first: Any, second: Any) -> bool:
    if isinstance(second, np.ndarray):
        return np.asarray(first).tobytes() == second.tobytes()
    return bool(_numbers(first).equal(_numbers(second)))


def _numbers(tensor: Any) -> Any:
    return (tensor.float() if tensor.itemsize == 1 else tensor).nan_to_num()  # float8 has no such function


def without_unchanged(outputs: Mapping[str, Any], originals: Mapping[str, Any]) -> dict[str, Any]:
    return {n: one for n, one in outputs.items() if n not in originals or not is_same(one, originals[n])}


def autograd(
    outputs: Mapping[str, Any],
    upstreams: Mapping[str, Any],
    leaves: Mapping[str, Any],
    zeros: bool = False,
    some: bool = False,
) -> dict[str, Any]:
    """The gradient of each leaf. With `zeros`, one that the kernel does not give is zero, and else None.

    If the leaves are only `some` of the inputs with a gradient, no output need depend on them.
    """
    import torch

    if any(getattr(outputs.get(name), "shape", None) != one.shape for name, one in upstreams.items()):
        return {}  # that output is the finding
    live = [name for name in upstreams if outputs[name].requires_grad]
    live = live if some else live or list(upstreams)  # if none has a gradient, autograd says so
    for leaf in leaves.values():
        leaf.grad = None
    # Not `autograd.grad`: a backward pass that recomputes may add to `.grad` by itself.
    torch.autograd.backward(
        [outputs[name] for name in live], [upstreams[name] for name in live], inputs=list(leaves.values())
    )
    absent = {
        name: leaf.new_zeros(leaf.shape) if zeros else None
        for name, leaf in leaves.items()
        if leaf.grad is None
    }
    return {
        f"grad.{name}": absent[name] if name in absent else leaf.grad.to_dense()
        for name, leaf in leaves.items()
    }


def gradients_in(found: Any, owed: Sequence[str], places: Sequence[str]) -> dict[str, Any]:
    """From a backward function: by name; or one for each of `places`; or those owed, among any Nones."""
    if not isinstance(found, Mapping):
        listed = list(found) if isinstance(found, tuple | list) else [found]
        if len(listed) != len(places):
            places, listed = owed, [one for one in listed if one is not None]
        found = dict(zip(places, listed, strict=False))
    return {f"grad.{name}": gradient for name, gradient in found.items()}
