"""The values of a huge input, held so that a copy takes memory only where a library writes to it."""

import math
import mmap
import os
import weakref

HUGE = 1 << 26 if hasattr(os, "memfd_create") else math.inf  # bytes
MARGIN = mmap.ALLOCATIONGRANULARITY  # bytes on each side of a copy


class Pages(mmap.mmap):
    _file: int

    @staticmethod
    def of_size(size: int) -> "Pages | None":
        """None if the system refuses them, as under a limit on the size of files."""
        try:
            with open(os.memfd_create("input"), "wb") as file:
                file.truncate(size + 2 * MARGIN)
                pages = Pages(file.fileno(), size, access=mmap.ACCESS_COPY, offset=MARGIN)
                pages._file = os.dup(file.fileno())
        except OSError:
            return None
        weakref.finalize(pages, os.close, pages._file)
        return pages

    def store(self, start: int, data: memoryview) -> None:
        os.pwrite(self._file, data, MARGIN + start)

    def with_margins(self) -> mmap.mmap:
        """A copy of the bytes as they were stored. Raises MemoryError."""
        try:
            return mmap.mmap(self._file, 0, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError from error
