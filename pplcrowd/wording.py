"""Names and numbers as a reader sees them."""

import math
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


def spec_for(scale: float) -> str:
    """The format of numbers that differ by about this much."""
    return f"z,.{min(12, max(0, math.ceil(1.5 - math.log10(scale)))) if scale > 0 else 2}f"


def ranged(column: str, spec: str) -> str:
    """A format string for a row's `column` with its interval, from `low` to `high`."""
    return f"{{{column}:{spec}}} ({{low:{spec}}} to {{high:{spec}}})"


def named(names: Collection[Any], most: int) -> str:
    """Such as “a”, “b” and “c”, or “a”, “b” and 5 more."""
    parts = [f"“{short(name, 24)}”" for name in islice(names, most)]
    return listed([*parts, f"{len(names) - most:,} more"] if len(names) > most else parts)


def listed(parts: Sequence[str]) -> str:
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last
