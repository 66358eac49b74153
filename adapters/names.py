"""What to say about a name that is not one of the valid ones."""

from collections.abc import Collection
from typing import Any

_MOST_LISTED = 60  # names in one message


def shown(value: Any) -> str:
    """A value from a user, short enough for a message."""
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    if value is None or isinstance(value, bool):
        return {None: "nothing", True: "true", False: "false"}[value]
    return repr(value[:60] + "..." if isinstance(value, str) and len(value) > 60 else value)


def nearest(word: Any, valid: Collection[str], likeness: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in valid}
    close = get_close_matches(str(word)[:60].lower(), by_lower, 1, likeness)
    return by_lower[close[0]] if close else None


def unknown(what: str, word: Any, valid: Collection[str]) -> str:
    """The cause for a name that is not among `valid`."""
    if close := nearest(word, valid):
        hint = f"did you mean {close!r}?"
    elif len(valid) > _MOST_LISTED:
        hint = f"choose from {', '.join(list(valid)[:_MOST_LISTED])} and {len(valid) - _MOST_LISTED} more"
    else:
        hint = f"choose from {', '.join(valid)}" if valid else "there are none"
    if isinstance(word, str | int | float):
        return f"unknown {what} {shown(word)}; {hint}"
    return f"expected one {what}, not {shown(word)}; {hint}"
