"""One adapter for each bundled library."""
