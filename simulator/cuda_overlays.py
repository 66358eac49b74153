"""Attributes of torch whose value depends on the module that reads them.

torch's own Python code must go on seeing a CPU: told of a GPU, its optimizers, its checkpointing and its
compilers would call a CUDA runtime that is not there. A torch function mode cannot do this job. It holds
in one thread only, it is off inside a backward pass and inside a custom op, and it slows every call.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._C._dynamo import eval_frame

from opconform.simulator.patching import replaced

# Given the name of a module, whether it sees the stand-in.
Audience = Callable[[str], bool]

# These know torch's functions by identity, or keep tables of them.
_TRACERS = (
    "torch._dynamo torch._inductor torch._subclasses torch._functorch torch._export torch._refs torch._prims "
    "torch._decomp torch._meta_registrations torch._higher_order_ops torch._jit_internal torch.fx torch.jit "
    "torch.export torch.onnx torch.overrides torch.utils._device opconform.simulator"
)
_ABSENT = object()
STAND_INS: dict[int, Any] = {}  # by the id of the function or class of a torch module that each replaces


def _all_but(packages: str) -> Audience:
    prefixes = tuple(f"{package}." for package in packages.split())
    return functools.cache(lambda module: not f"{module}.".startswith(prefixes))


# Who is told of the GPU, and who may ask for it: `nn.Linear(device="cuda")` hands the request on.
USERS = _all_but("torch opconform")
CALLERS = _all_but(_TRACERS)


def untraced(function: Any) -> Any:
    """After a graph break, `torch.compile` would take such a function for the user's, and compile it."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def standing_in(stock: Any, function: FunctionType | Any) -> Any:
    """`function` under the name of `stock`, so that it is pickled and shown as `stock` is."""
    functools.update_wrapper(function, stock, updated=())
    function.__qualname__ = stock.__name__
    return untraced(function)


@dataclass(frozen=True)
class _TensorAttribute:
    stock: Any
    stand_in: Any
    audience: Audience

    @untraced
    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        told = self.audience(sys._getframe(1).f_globals.get("__name__", ""))
        return (self.stand_in if told else self.stock).__get__(tensor, owner)


def tensor_overlay(name: str, stand_in: Any, audience: Audience) -> AbstractContextManager[None]:
    return replaced(torch.Tensor, name, _TensorAttribute(getattr(torch.Tensor, name), stand_in, audience))


@dataclass(frozen=True)
class _ModuleAttribute:
    name: str
    stock: Any
    stand_in: Any
    audience: Audience

    @untraced
    def __get__(self, module: ModuleType, owner: Any = None) -> Any:
        value = vars(module).get(self.name, _ABSENT)
        # A value that someone has assigned since, such as a test's mock, comes first.
        if value is self.stock and self.audience(sys._getframe(1).f_globals.get("__name__", "")):
            return self.stand_in
        if value is _ABSENT:
            raise AttributeError(f"module {module.__name__!r} has no attribute {self.name!r}")
        return value

    def __set__(self, module: ModuleType, value: Any) -> None:
        vars(module)[self.name] = self.stock if value is self.stand_in else value
        if vars(module)[self.name] is _ABSENT:
            self.__delete__(module)

    def __delete__(self, module: ModuleType) -> None:
        del vars(module)[self.name]


def is_overlaid(owner: Any, name: str) -> bool:
    return isinstance(inspect.getattr_static(type(owner), name, None), _TensorAttribute | _ModuleAttribute)


@contextmanager
def module_overlay(module: ModuleType, stand_ins: Mapping[str, Any], audience: Audience) -> Iterator[None]:
    """The module's dictionary is left alone: the stand-ins are descriptors of a class that it is given."""
    attributes: dict[str, Any] = {
        name: _ModuleAttribute(name, vars(module).get(name, _ABSENT), stand_in, audience)
        for name, stand_in in stand_ins.items()
    }
    STAND_INS.update({id(one.stock): one.stand_in for one in attributes.values() if callable(one.stock)})
    attributes["__reduce__"] = lambda _: (importlib.import_module, (module.__name__,))  # for cloudpickle
    attributes["__triton_builtin__"] = True  # else Triton lets a kernel name only a plain module
    stock = type(module)
    module.__class__ = type(stock.__name__, (stock,), attributes)
    try:
        yield
    finally:
        module.__class__ = stock
