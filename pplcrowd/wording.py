"""Names and numbers as a reader sees them."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any


def short(name: Any, most: int) -> str:
    """A name on one line, with its control characters spelt out. A long one keeps both of its ends."""
    text = str(name)
    if len(text) > most:
        text = text[: most - 1 - most // 3] + "…" + text[-(most // 3) :]
    return "".join(
        char if char.isprintable() else " " if char.isspace() else repr(char)[1:-1] for char in text
    )


def percent(share: float) -> str:
    """Never 0% or 100% by rounding."""
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def named(names: Collection[Any], most: int) -> str:
    """Such as “a”, “b” and “c”, or “a”, “b” and 5 more."""
    parts = [f"“{short(name, 24)}”" for name in islice(names, most)]
    return listed([*parts, f"{len(names) - most:,} more"] if len(names) > most else parts)


def listed(parts: Sequence[str]) -> str:
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last
