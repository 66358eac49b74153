"""The adapter contract (see `contract`), the bundled libraries, and users' kernels."""
