"""Known faults: which calls a library gets wrong, and how. The format is in docs/known-faults.md."""

from opconform.judging.known.entries import KnownFault, bundled_known, load_known

__all__ = ["KnownFault", "bundled_known", "load_known"]
