"""The one error that a user's mistake raises."""

from collections.abc import Iterable


class PicncError(Exception):
    """Bad input or a missing tool. The message names the file, the cause and the remedy."""


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """The first offenders, quoted, for a message."""
    listed = list(items)
    shown = ", ".join(repr(str(item)[:60]) for item in listed[:limit])
    return f"{shown} and {len(listed) - limit:,} more" if len(listed) > limit else shown
