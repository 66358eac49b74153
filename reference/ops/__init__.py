"""The bundled operators. A module here, or in a package here, declares some of them in its own `OPS`."""

import importlib
import pkgutil
from dataclasses import replace

from opconform.reference.op import Op


def declared() -> dict[str, Op]:
    modules = [importlib.import_module(one.name) for one in pkgutil.walk_packages(__path__, f"{__name__}.")]
    return {op.name: replace(op, origin="") for module in modules for op in getattr(module, "OPS", ())}
