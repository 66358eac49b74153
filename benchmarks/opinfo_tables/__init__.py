"""How OpInfo's samples become calls of our ops. Each module has the `TABLE` of one family."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Translation:
    """`call` gets a sample's arguments as PyTorch's function does, and returns our inputs and arguments.

    Inputs are the sample's tensors, or views of them; those that are None are left out. It returns None for
    a sample that our op cannot express. `result` turns what PyTorch returns into our outputs, in order.
    """

    op: str
    entry: str  # OpInfo's name
    call: Callable
    variant: str = ""
    result: Callable = lambda returned, *args, **kwargs: returned
    # Why PyTorch's float64 answer is off, if it is. It must then be within 1e-7 of the exact value.
    inexact: str = ""


def load():
    modules = [importlib.import_module(f"{__name__}.{one.name}") for one in pkgutil.iter_modules(__path__)]
    return [one for module in modules for one in module.TABLE]
