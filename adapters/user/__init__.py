"""Users' own kernels: how they are declared, loaded and called."""
