"""Answers as a table gave them, before ids and classes become positions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from pplcrowd.data.ids import class_key
from pplcrowd.data.io.columns import CONTENT_HEADERS, header_key
from pplcrowd.data.io.numerals import NULL_WORDS, decimal_mark
from pplcrowd.data.label_column import LabelColumn
from pplcrowd.data.notes import Where, source_of
from pplcrowd.errors import InputError, some


@dataclass
class Answers:
    """Answers as they were given, before ids and classes become positions. The Series are of one length."""

    item: pd.Series
    annotator: pd.Series | None  # None where the source does not say who answered
    label: LabelColumn
    source: str
    answer_id: pd.Series | None = None  # the platform's id of an answer: the same one twice counts once
    gold: pd.Series | None = None
    content: pd.Series | None = None
    row_ids: pd.Index | None = None
    numbered_rows: bool = False  # a wide file with no item column
    named_by_file: bool = False  # the platform writes one file per annotator
    reconcile: "Callable[[list[Answers]], None] | None" = (
        None  # makes ids agree among the files that share it
    )
    inputs: dict[str, pd.Series] = field(default_factory=dict)  # a task's fields, where they name its item
    from_file: bool = False
    other: pd.DataFrame | None = None

    @property
    def notes(self) -> list[str]:
        return self.label.notes

    def rename_items(self, new: pd.Series) -> None:
        """`new` has the new ids, indexed by the old."""
        new = new[~new.index.duplicated()]
        self.item = self.item.map(new).astype(self.item.dtype).rename(new.name)
        self.gold, self.content = (
            None if old is None else old.rename(new) for old in (self.gold, self.content)
        )


@dataclass(frozen=True)
class Choices:
    """The columns and the layout that the user named, if any."""

    item: Any = None
    annotator: Any = None
    label: Any = None
    layout: str | None = None
    annotator_per_file: bool = False
    task: str = "classification"
    ignore_export_gold: bool = False

    @property
    def items(self) -> list[str]:
        """The item columns, for a task whose labels are about several items."""
        return [] if self.item is None else [name.strip() for name in str(self.item).split(",")]


def label_column(table: pd.DataFrame, values: pd.Series, where: Where) -> LabelColumn:
    head = table.iloc[:200, :200].copy()
    return LabelColumn(values, where, lambda: decimal_mark(head), notes=list(table.attrs.get("notes", ())))


def check_headers(table: pd.DataFrame) -> None:
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise InputError(f"{source_of(table)} has the column {some(twice)} twice. Rename or remove one.")


def content_of(table: pd.DataFrame, item: pd.Series, spare: list[Any]) -> pd.Series | None:
    names = sorted((name for name in spare if header_key(name) in CONTENT_HEADERS), key=header_key)
    return by_item(item, table[names[0]]) if names else None


def by_item(item: pd.Series, values: pd.Series, every: bool = False) -> pd.Series:
    """The first value that each item has, or every one."""
    series = pd.Series(values.array, index=pd.Index(item.array, name="item"))
    series = series[series.notna().to_numpy() & (series.astype(str) != "").to_numpy()]
    return series if every else series[~series.index.duplicated()]


def sample_values(column: pd.Series) -> set[str]:
    """The class names near the top of a column, to tell by them what the column is."""
    return (
        {class_key(value) for value in column.dropna().iloc[:20_000].astype(str).unique()[:500]}
        - NULL_WORDS
        - {""}
    )
