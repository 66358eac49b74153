"""The results file, and all that is made from it."""


class ResultsError(Exception):
    """A results file cannot be used. The message says where and why."""
