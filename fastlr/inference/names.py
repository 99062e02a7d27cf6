"""The names of terms, shortened for a table, a note or a plot."""

from collections import Counter
from collections.abc import Iterable

from fastlr.runtime.text import printable

MAX_NAME = 32
MAX_LISTED = 20


def shorten(names: Iterable[str]) -> list[str]:
    """Shorten the names, but none so far that it looks like another."""
    whole = list(names)
    short = {name: printable(name, MAX_NAME) for name in whole}
    width, longest = MAX_NAME, max(map(len, map(repr, short)), default=0)
    while width < longest and len(uses := Counter(short.values())) < len(short):
        width += width // 4
        short |= {name: printable(name, width) for name in short if uses[short[name]] > 1}
    return [short[name] for name in whole]


def listing(names: Iterable[str]) -> str:
    short = shorten(names)
    rest = f" and {len(short) - MAX_LISTED:,} more" if len(short) > MAX_LISTED else ""
    return ", ".join(short[:MAX_LISTED]) + rest
