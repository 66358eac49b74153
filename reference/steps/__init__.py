"""Judging a chain of steps, such as the operations of a PyTorch function."""
