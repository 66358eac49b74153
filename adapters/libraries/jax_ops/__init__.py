"""JAX's ops, in a module for each family."""
