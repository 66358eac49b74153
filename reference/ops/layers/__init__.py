"""Layers, losses, sorting, indexing and moves."""
