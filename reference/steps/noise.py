"""The signs of the injected errors, in the pattern that each run has."""

import functools
import math
import random
from typing import Any

import numpy as np
import torch

from opconform.reference.steps.errors import Error
from opconform.reference.steps.schedule import pattern_of

_OFFSETS = 1 << 16
_KEPT = 1 << 20  # signs, which a process keeps for all calls


def _table(size: int, dtype: torch.dtype) -> Any:
    """A longer table starts with a shorter one, so no run depends on the calls before it."""
    bits = np.unpackbits(np.frombuffer(np.random.default_rng(0).bytes(size // 8 + 1), np.int8).view(np.uint8))
    return torch.from_numpy(bits.view(np.int8) * np.int8(2) - np.int8(1)).to(dtype)


_kept_table = functools.cache(_table)


def signs_for(largest: int, dtype: torch.dtype) -> Any:
    """Enough random signs for a tensor of that many elements."""
    size = largest + _OFFSETS
    return (
        _table(size, dtype)
        if size > _KEPT
        else _kept_table(_KEPT if size > _KEPT // 8 else _KEPT // 8, dtype)
    )


@functools.lru_cache(1024)
def _strides(shape: tuple[int, ...], varying: tuple[int, ...] | None = None) -> tuple[int, ...]:
    sizes = [size if varying is None or axis in varying else 1 for axis, size in enumerate(shape)]
    return tuple([math.prod(sizes[axis + 1 :]) * (size > 1) for axis, size in enumerate(sizes)])


class Noise:
    """The random choices of one run."""

    def __init__(self, table: Any, seed: int, run: int, uneven: bool = False) -> None:
        """If `uneven`, steps err by unequal shares of their bounds, so that two never cancel exactly."""
        self.table, self.random, self.uneven = table, random.Random(seed << 16 | run), uneven
        self.run = run
        self.pattern = pattern_of(run)

    def coin(self) -> bool:
        return self.random.random() < 0.5

    def signs(self, like: Any, varying: tuple[int, ...] | None = None) -> Any:
        """Independent signs, or signs that change only along some axes."""
        shape = like.shape
        return self.table.as_strided(shape, _strides(shape, varying), self.random.getrandbits(16))

    def either(self, like: Any) -> Any:
        """Signs for a choice between two ways, which in some runs is the same for all elements."""
        if self.pattern not in ("outward", "upward"):
            return self.signs(like)
        signs = self.signs(like, ())
        # The first two such runs take one way each, or chance could leave one of them out.
        return signs if self.run >= 48 else signs.abs() * (1 if self.pattern == "outward" else -1)

    def _by_value(self, y: Any) -> Any:
        """A hash of each magnitude. The multiplier is even, which drops the sign bit."""
        multiplier = (self.random.getrandbits(32) - 2**31) & ~3 | 2
        return (
            self.table[:1]
            .abs()
            .squeeze()
            .copysign((y.float().view(torch.int32) * multiplier).view(torch.float32))
        )

    def _by_line(self, y: Any) -> Any:
        axis = self.random.randrange(y.ndim + 1)
        axes = range(y.ndim)
        return self.signs(y, (axis,) if axis < y.ndim else tuple(axes[: 2 if y.ndim > 3 else -1]))

    def added(self, y: Any, error: Error, fresh: bool, truncates: bool = False) -> Any:
        """`y` with its error. It is overwritten if `fresh`."""
        size, scale, pattern = error.size, error.relative or 1, self.pattern
        if self.uneven:
            scale *= self.random.uniform(0.6, 1.2)
        if y.is_complex():
            return y + size * torch.complex(self.signs(y), self.signs(y)) * scale
        if error.shifts and pattern in ("upward", "by line"):
            size = size.abs()
        size = y if size is None else size
        if pattern in ("outward", "upward"):
            scale = -scale if truncates or self.coin() else scale
            return y.add_(size, alpha=scale) if fresh else y.add(size, alpha=scale)
        signs = (
            self.signs(y)
            if pattern == "independent"
            else self._by_value(y)
            if pattern == "by value"
            else self._by_line(y)
        )
        return y.addcmul_(size, signs, value=scale) if fresh else y.addcmul(size, signs, value=scale)
