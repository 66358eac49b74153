"""Elementwise ops, activations and casts."""
