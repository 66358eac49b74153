"""What a case file may ask for. Each limit is checked before the memory or time is spent."""

FILE_BYTES = 16 * 2**20
NESTING = 64  # levels of lists and mappings
ALIAS_VALUES = 5_000_000  # values that aliases add to a file, counted as if written out
CASES = 10_000_000  # in one file, with its matrices expanded
DIMENSIONS = 32
TENSOR_BYTES = 8 * 2**30  # of one tensor, and of one case's inputs together
STEPS = 64  # of a graph
