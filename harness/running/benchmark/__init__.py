"""The work on which our kernels are timed. Each family of ops has a module here, with its `WORKLOADS`."""

import importlib
import pkgutil

from opconform.running.benchmark.workload import Workload

WORKLOADS: list[Workload] = [
    workload
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for workload in getattr(importlib.import_module(module.name), "WORKLOADS", ())
]
