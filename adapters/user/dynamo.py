"""Keeps a user's `torch.compile` compiled. Left alone, Dynamo runs a function eagerly without a word."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from opconform.adapters.contract import Unavailable

_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
# By default a function runs eagerly from its ninth recompilation on.
SETTINGS = {
    "recompile_limit": 1 << 30,
    "accumulated_recompile_limit": 1 << 30,
    "fail_on_recompile_limit_hit": True,
    "suppress_errors": False,
    "disable": False,
}


def start_afresh() -> None:
    """Call it before the first kernel. A fork of the caller has the caller's state."""
    switches = [name for name in _SWITCHES if os.environ.get(name) == "1"]
    if dynamo := sys.modules.get("torch._dynamo"):
        if switches:
            raise Unavailable(f"torch.compile is switched off, and would run eagerly; unset {switches[0]}")
        dynamo.reset()  # which forgets that a function has met the limit
    for name in switches:
        del os.environ[name]
    os.environ.pop("TORCHDYNAMO_SUPPRESS_ERRORS", None)


def always_compiling() -> AbstractContextManager[Any]:
    """Around each call. One that is the first to import Dynamo cannot meet a limit yet."""
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo is None:
        return nullcontext()
    if (stance := dynamo.eval_frame._stance.stance) in ("force_eager", "eager_on_recompile"):
        raise Unavailable(f"under the stance {stance}, torch.compile would run eagerly")
    return dynamo.config.patch(SETTINGS)
