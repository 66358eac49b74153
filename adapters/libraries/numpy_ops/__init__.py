"""NumPy's ops, a module for each family."""
