"""Layers, losses, sorting, indexing and moves."""

__all__: list[str] = []
