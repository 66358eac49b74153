"""Runs Triton kernels on a CPU as a GPU would."""
