"""Saying where a value came from, and what was done to it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from pplcrowd.errors import CrowdWarning, InputError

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


MOST_LISTED = 10


class SeveralFaults(InputError):
    faults: list[str]


class Faults(list[str]):
    """The messages of the faults found so far. Leaving `with Faults() as faults` raises them as one error."""

    @contextmanager
    def noted(self) -> Iterator[None]:
        """An InputError in this block joins the list, and the work goes on after the block."""
        try:
            yield
        except InputError as error:
            self._add(error)

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not self or not (error is None or isinstance(error, InputError)):
            return
        if error is not None:
            self._add(error)
        if len(self) == 1:
            raise InputError(self[0]) from None
        more = [f"And {len(self) - MOST_LISTED:,} more."] if len(self) > MOST_LISTED else []
        several = SeveralFaults(
            "\n- ".join([f"The input has {len(self):,} faults:", *self[:MOST_LISTED], *more])
        )
        several.faults = list(self)
        raise several from None

    def _add(self, error: InputError) -> None:
        self.extend(error.faults if isinstance(error, SeveralFaults) else [str(error)])
