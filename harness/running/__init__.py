"""A run or a search, from its plan to its results."""
