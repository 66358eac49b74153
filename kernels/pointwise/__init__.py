"""Elementwise ops, activations and casts."""

__all__: list[str] = []
