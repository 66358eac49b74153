"""The bundled operators. Each module here declares a family of them in its own `OPS`."""

import importlib
import pkgutil
from dataclasses import replace

from opconform.reference.op import Op


def declared() -> dict[str, Op]:
    modules = [importlib.import_module(f"{__name__}.{one.name}") for one in pkgutil.iter_modules(__path__)]
    return {op.name: replace(op, origin="") for module in modules for op in module.OPS}
