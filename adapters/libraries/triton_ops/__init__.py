"""The ops of our own kernels, in a module for each family."""
