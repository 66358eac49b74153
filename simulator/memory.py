"""What a launch may reach: which tensor a pointer came from, where that ends, and what is unwritten.

A pointer is a real address with the number of its argument in the top bits, so it keeps its tensor through
any arithmetic, selection or loop. A pointer that was made from an integer has no number, and is looked up.
"""

import enum
import gc
import weakref
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from opconform.simulator.errors import UNWRITTEN, Unsupported
from opconform.simulator.values import UNSIGNED, Array

TAG = 52
ADDRESS = (1 << TAG) - 1

_LARGEST_MARKED = 2**30  # bytes
_SPARSE = 256  # bytes of storage for each element

_POISON = {width: np.full(width // 2, UNWRITTEN, np.uint16).view(UNSIGNED[width])[0] for width in (2, 4, 8)}


# Set this to a Counter, and launches add the bytes that they move to it, by argument and kind of access.
TRAFFIC: ContextVar[Counter[tuple[str, str]] | None] = ContextVar("traffic", default=None)


class Use(enum.IntFlag):
    """What a kernel's text may do through a pointer."""

    LOAD = 1
    STORE = 2
    UPDATE = 4  # an atomic write
    POLL = 8  # a volatile load, or an atomic whose result is used


def _bytes_at(address: int, length: int) -> Array:
    interface = {"data": (address, False), "shape": (length,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if length else np.empty(0, np.uint8)


def _storage_of(tensor: torch.Tensor) -> Any:
    with torch._C.DisableTorchFunction():
        storage = tensor.untyped_storage()
    if storage.device.type != "cpu":
        raise Unsupported(f"kernels on {storage.device.type} tensors")
    return storage


def mark_unwritten(tensor: torch.Tensor) -> torch.Tensor:
    """Says that nothing has written the tensor's storage yet. Any later write counts, whoever makes it.

    Marking touches every page, and a test of 64-bit offsets may use only a few. So of a huge storage only the
    tensor's own elements are marked, and none if those are huge too.
    """
    storage = _storage_of(tensor)
    if storage.nbytes() <= _LARGEST_MARKED:
        _bytes_at(storage.data_ptr(), storage.nbytes() // 2 * 2).view(np.uint16).fill(_POISON[2])
    elif tensor.numel() * _SPARSE < storage.nbytes():
        width = 8 if tensor.element_size() > 4 else 4  # narrow elements are told by the word around them
        words = _bytes_at(storage.data_ptr(), storage.nbytes() // width * width).view(UNSIGNED[width])
        steps = zip(np.indices(tensor.shape, sparse=True), tensor.stride(), strict=True)
        offsets = sum([index * stride for index, stride in steps], tensor.storage_offset())
        words.put(offsets * tensor.element_size() // width, _POISON[width], mode="clip")
    else:
        return tensor
    storage.simulator_poisoned = True
    return tensor


def confine(tensor: torch.Tensor) -> torch.Tensor:
    """Holds every pointer into the tensor's storage to the span from its first to its last element."""
    width = tensor.element_size()
    last = sum([(size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)])
    start = tensor.storage_offset() * width
    _storage_of(tensor).simulator_span = start, start + (last + 1) * width * bool(tensor.numel())
    return tensor


@dataclass(eq=False)
class Allocation:
    """The bytes from `start` to `end` of a storage. Arguments that share the storage share this."""

    storage: Any
    start: int
    end: int
    poisoned: bool
    uses: int = 0
    history: Any = None  # for the race detector
    _views: dict[int, Array] = field(default_factory=dict, repr=False)

    def first(self, width: int) -> int:
        """The address of the first whole element of that width."""
        return self.start + -self.start % width

    def elements(self, width: int) -> Array:
        """As unsigned integers, from `first(width)` on."""
        if width not in self._views:
            first = self.first(width)
            length = max(self.end - first, 0) // width * width
            self._views[width] = _bytes_at(first, length).view(UNSIGNED[width])
        return self._views[width]

    def unwritten(self, index: Array, bits: Array, dtype: np.dtype[Any]) -> Array | None:
        """Which of the elements at `index`, which hold `bits`, nothing has written, if any."""
        width = dtype.itemsize
        if width == 1 or dtype == np.int16:
            # So few bits are often the poison by chance, so the four bytes around them must all be.
            words = self.elements(4)
            at = (index * width + (self.first(width) - self.first(4))) >> 2
            if not len(words):
                return None
            found = (words.take(at, mode="clip") == _POISON[4]) & (at >= 0) & (at < len(words))
        else:
            found = bits == _POISON[width]
        return found if np.count_nonzero(found) else None


@dataclass(frozen=True)
class Argument:
    name: str
    address: int
    allocation: Allocation


_SEEN: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _look_for_storages() -> None:
    """A table of pointers names tensors that are no arguments. Only the garbage collector knows them all."""
    with torch._C.DisableTorchFunction():
        for found in gc.get_objects():
            if type(found) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(found):
                storage = found.untyped_storage()
                if storage.device.type == "cpu" and not torch._is_functional_tensor(found):
                    _SEEN.add(storage)


class Memory:
    """The allocations of one launch."""

    def __init__(self, unnamed_uses: int) -> None:
        self.arguments: dict[int, Argument] = {}
        self.changes = 0  # counts writes, so that programs that wait for ever can be told
        self.longest = 0  # of the arguments' allocations, in bytes
        self._allocations: dict[int, Allocation] = {}
        self._unnamed_uses = unnamed_uses  # through pointers that were made from integers
        self._searched = False

    def _allocation(self, storage: Any) -> Allocation:
        base = storage.data_ptr()
        start, end = getattr(storage, "simulator_span", (0, storage.nbytes()))
        start, end = base + start, base + min(end, storage.nbytes())
        known = self._allocations.get(start)
        if known is None or known.end != end:
            poisoned = hasattr(storage, "simulator_poisoned")
            known = self._allocations[start] = Allocation(storage, start, end, poisoned, self._unnamed_uses)
        return known

    def pointer(self, name: str, given: Any, uses: int) -> int:
        """The pointer for an argument: a tensor, a wrapper around one, or an address."""
        if given is None or isinstance(given, int):
            return given or 0
        address = given.data_ptr()
        if not address:  # an empty tensor, even as a view of a larger one
            allocation = Allocation(None, 0, 0, poisoned=False)
        elif isinstance(given, torch.Tensor):
            allocation = self._allocation(_storage_of(given))
        else:
            for held in getattr(given, "__dict__", {}).values():
                if isinstance(held, torch.Tensor):
                    self._allocation(_storage_of(held))
            if (found := self.holding(address)) is None:
                return int(address)
            allocation = found
        allocation.uses |= uses
        self.longest = max(self.longest, allocation.end - allocation.start)
        tag = len(self.arguments) + 1
        self.arguments[tag] = Argument(name, address, allocation)
        return int(tag << TAG | address)

    def holding(self, address: int) -> Allocation | None:
        """The allocation of any live tensor that has this address."""
        for allocation in self._allocations.values():
            if allocation.start <= address < allocation.end:
                return allocation
        for storage in list(_SEEN):
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                allocation = self._allocation(storage)
                return allocation if allocation.start <= address < allocation.end else None
        if self._searched:
            return None
        self._searched = True
        _look_for_storages()
        return self.holding(address)

    def name(self, allocation: Allocation) -> str:
        names = [argument.name for argument in self.arguments.values() if argument.allocation is allocation]
        return " or ".join(names) or "a tensor that is no argument"
