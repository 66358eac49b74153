"""Error bounds: the arithmetic that they assume, and the pieces from which ops build theirs."""
