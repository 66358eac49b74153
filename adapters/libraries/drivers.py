"""A base for the libraries that take some plumbing to call.

That plumbing is a driver: a module that imports nothing of ours, with a function
`execute(arrays, **request)`. A request holds only literals, so a script makes the very call that was judged.
"""

import inspect
from types import ModuleType
from typing import Any

from opconform.adapters.contract import Adapter, Unavailable
from opconform.reference import Call


class DriverAdapter(Adapter):
    driver: ModuleType

    def __init__(self, device: str) -> None:
        if device == "cuda":
            raise Unavailable("runs on the CPU only")

    def request(self, call: Call) -> dict[str, Any]:
        """The driver's arguments for this call, besides the arrays."""
        raise NotImplementedError

    def script(self, call: Call) -> str:
        arguments = "".join(f"    {name}={value!r},\n" for name, value in self.request(call).items())
        ending = f"inf, nan = np.inf, np.nan\noutputs = execute(\n    arrays,\n{arguments})\n"
        return f"{inspect.getsource(self.driver)}\n\n{ending}"


def axis_list(axis: Any) -> tuple[int, ...] | None:
    return (axis,) if isinstance(axis, int) else axis
