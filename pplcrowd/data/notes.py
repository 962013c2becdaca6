"""Saying where a value came from, and what was done to it."""

import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

from pplcrowd.errors import CrowdWarning

Where = Callable[[int], str]
"""Names the place of a value, given its position: "labels.csv, row 7, column 'label'"."""


def source_of(table: pd.DataFrame | pd.Series) -> str:
    return table.attrs.get("source", "the table")


def where_in(table: pd.DataFrame | pd.Series, column: Any) -> Where:
    source, rows = source_of(table), table.index
    return lambda position: f"{source}, row {rows[position]}, column {str(column)!r}"


def count(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def warn(notes: list[str], message: str) -> None:
    """Note something that the user may have meant otherwise, and also raise it as a warning."""
    notes.append(message)
    warnings.warn(message, CrowdWarning, stacklevel=2)


def notes_of(table: Any) -> tuple[str, ...]:
    return tuple(getattr(table, "attrs", {}).get("notes", ()))
