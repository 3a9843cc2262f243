"""Suggestions for a name that was mistyped."""

import difflib
from collections.abc import Iterable

_SHORT_LIST = 12


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest valid name, or all of a few."""
    names = {candidate.casefold(): candidate for candidate in valid}
    if nearest := difflib.get_close_matches(name.casefold()[:200], names, n=1):
        return f" Did you mean {names[nearest[0]]!r}?"
    return f" Choose from: {', '.join(names.values())}." if 0 < len(names) <= _SHORT_LIST else ""
