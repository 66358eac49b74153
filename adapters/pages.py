"""The values of a huge input, held so that a copy takes memory only where a library writes to it."""

import math
import mmap
import os
import weakref
from collections.abc import Iterable

HUGE = 1 << 26 if hasattr(os, "memfd_create") else math.inf  # bytes
MARGIN = mmap.ALLOCATIONGRANULARITY  # bytes on each side of a copy


class Pages(mmap.mmap):
    _file: int

    @staticmethod
    def of(chunks: Iterable[memoryview]) -> "Pages":
        with open(os.memfd_create("input"), "wb") as file:
            file.seek(MARGIN)
            size = sum(map(file.write, chunks))
            file.truncate(size + 2 * MARGIN)
            pages = Pages(file.fileno(), size, access=mmap.ACCESS_COPY, offset=MARGIN)
            pages._file = os.dup(file.fileno())
        weakref.finalize(pages, os.close, pages._file)
        return pages

    def with_margins(self) -> mmap.mmap:
        """A copy of the bytes as they arrived."""
        return mmap.mmap(self._file, 0, access=mmap.ACCESS_COPY)
