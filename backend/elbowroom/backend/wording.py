"""Times, spans and lists as they stand in a sentence."""

import datetime
from collections.abc import Collection

_NAMED = 3


def moment(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%d %H:%M UTC")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length, 1):g} {unit}"
    return counted(round(seconds), "second")


def some(names: Collection[str], noun: str) -> str:
    """As in "5 nodes (a, b, c and 2 more)"."""
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return f"{counted(len(names), noun)} ({', '.join(sorted(names)[:_NAMED])}{more})"
