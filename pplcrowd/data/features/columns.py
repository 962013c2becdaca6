"""The columns of a feature table: which are numbers, which are categories, and their one-hot code."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import SPREADSHEET_ERROR
from pplcrowd.data.io.numerals import NULL_WORDS, as_number, parse_numbers
from pplcrowd.data.notes import Where
from pplcrowd.errors import InputError, some

MOST_CATEGORIES = 100  # of one column; rarer values get no indicator
FEW_VALUES = 20  # a column with no more distinct values than this is never taken for ids or free text
TRUTH_VALUES = {"true": "1", "false": "0"}


def is_number(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def width_error(fitted: tuple[int, ...], given: tuple[int, ...]) -> InputError:
    sizes = [" × ".join(map(str, shape)) for shape in (fitted, given)]
    return InputError(f"The model was fitted on {sizes[0]} features an item, but X has {sizes[1]}.")


def id_column(frame: pd.DataFrame) -> Any:
    """The `item` column of a table that was read with no index, as `pd.read_csv` does; else None."""
    if frame.index.name is None and frame.index.dtype.kind == "i" and frame.columns.is_unique:
        return next((name for name in frame.columns if str(name).lower() == "item"), None)
    return None


def feature_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The table without its column of item ids."""
    name = id_column(frame)
    return frame if name is None else frame.drop(columns=name)


def column_numbers(text: pd.Series, where: Where, mark: Callable[[], str | None]) -> np.ndarray | None:
    """A column of text as numbers, or None where it holds categories.

    A word among many different numbers is an error, and among a few ("1", "2", "3+") one more category.
    A spreadsheet's #DIV/0! among numbers is always an error.
    """
    failed = text.str.fullmatch(SPREADSHEET_ERROR, na=False).to_numpy(bool)
    if failed.any() and column_numbers(text.mask(failed, ""), where, mark) is not None:
        at = int(failed.argmax())
        raise InputError(
            f"{where(at)}: {text.iloc[at]!r} is a failed calculation. Give a value, or empty the cell."
        )
    try:
        numbers = parse_numbers(text, where, mark, required=False)
    except InputError:
        words = [word for word in text.dropna().unique() if word and word.casefold() not in NULL_WORDS]
        if len(words) > FEW_VALUES or None not in map(as_number, words):
            raise
        return None
    if numbers is None:
        lowered = text.fillna("").str.lower()
        if lowered.isin(["", *TRUTH_VALUES]).all():
            return parse_numbers(lowered.replace(TRUTH_VALUES), where, mark)
    elif np.isnan(numbers).all() and (text.fillna("") != "").any():  # "None" alone may be a category
        return None
    return numbers


@dataclass
class TableCoder:
    """Turns a table into numbers and category indicators. Its fields are JSON values.

    `columns` are all those seen at `fit`, in order. `named` is false where they were only numbered.
    """

    columns: list[str]
    named: bool
    numbers: list[str]
    dates: list[str]
    categories: dict[str, list[str]]

    @classmethod
    def fit(cls, frame: pd.DataFrame, notes: list[str]) -> "TableCoder":
        frame = feature_columns(frame)
        coder = cls([str(name) for name in frame.columns], _is_named(frame), [], [], {})
        frame, left_out = coder._match(frame, notes), []
        for name, dtype in frame.dtypes.items():
            if dtype.kind == "M":
                coder.dates.append(name)
            if dtype.kind in "biufmM" or _holds_numbers(frame[name]):
                coder.numbers.append(name)
                continue
            counts = _text(frame[name]).value_counts().sort_index()
            if len(counts) > max(FEW_VALUES, counts.sum() / 2):
                left_out.append(name)
            else:
                coder.categories[name] = sorted(counts.nlargest(MOST_CATEGORIES).index)
        if not coder.numbers and not coder.categories:
            raise InputError(
                f"The columns {some(left_out)} hold ids or free text, and X has no other features. "
                "Give texts with --texts (in Python, as a Series of str)."
                if left_out
                else "X has no feature columns."
            )
        if left_out:
            notes.append(f"Left out the feature columns {some(left_out)}, which look like ids or free text.")
        if coder.categories:
            notes.append(f"One-hot encoded the feature columns {some(coder.categories)}.")
        return coder

    def __call__(self, frame: pd.DataFrame, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The numeric columns, with NaN where empty, and the float32 indicators of the categories."""
        frame = self._match(frame, notes)
        numbers = self._numbers(frame[self.numbers])
        empty = dict(zip(self.numbers, np.isnan(numbers).sum(0), strict=True))
        _note(notes, empty, "empty feature cells were set to their column's mean")

        indicators = np.zeros((len(frame), sum(map(len, self.categories.values()))), dtype=np.float32)
        start, unknown = 0, {}
        for name, known in self.categories.items():
            codes = _codes(_text(frame[name]), known)
            rows = np.flatnonzero(codes >= 0)
            indicators[rows, start + codes[rows]] = 1
            start, unknown[name] = start + len(known), len(frame) - len(rows)
        _note(notes, unknown, "cells with an empty, rare or new category count as no category")
        return numbers, indicators

    def _match(self, frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
        """By name, or by position where either table has no names."""
        names = pd.Index([str(name) for name in frame.columns])
        if names.has_duplicates:
            raise InputError(f"X has several columns called {some(names[names.duplicated()].unique())}.")
        needed = [*self.numbers, *self.categories]
        missing = [name for name in needed if name not in names]
        if (missing and not self.named) or not _is_named(frame):
            frame = feature_columns(frame)
            if frame.shape[1] != len(self.columns):
                raise width_error((len(self.columns),), frame.shape[1:])
            return frame.set_axis(self.columns, axis=1)
        if missing:
            raise InputError(f"X lacks the feature columns {some(missing)}, which the model was fitted on.")
        extra = feature_columns(frame).columns.map(str).difference(self.columns, sort=False)
        if len(extra) and not self.named:
            raise width_error((len(self.columns),), frame.shape[1:])
        if len(extra):
            notes.append(f"Ignored the columns {some(extra)}, which the model was not fitted on.")
        return frame.set_axis(names, axis=1)

    def _numbers(self, frame: pd.DataFrame) -> np.ndarray:
        other = [name for name, dtype in frame.dtypes.items() if not is_number(dtype)]
        if other:
            frame = frame.copy()
            for name in other:
                frame[name] = _seconds(frame[name]) if name in self.dates else _parse(frame[name])
        exact = np.float32 if (frame.dtypes == np.float32).all() else np.float64
        values = frame.to_numpy(dtype=exact, na_value=np.nan)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise InputError(
                f"{_where(frame.iloc[:, column])(row)} is infinite. Give a finite value or leave it empty."
            )
        return values


def _is_named(frame: pd.DataFrame) -> bool:
    return not frame.columns.equals(pd.RangeIndex(frame.shape[1]))


def _note(notes: list[str], counts: dict[str, int], what: str) -> None:
    if columns := [name for name, count in counts.items() if count]:
        notes.append(f"{sum(counts.values()):,} {what} ({some(columns)}).")


def _text(column: pd.Series) -> pd.Series:
    """Stripped text, missing where empty."""
    text = column.astype(object).map(str, na_action="ignore").astype("string").str.strip()
    return text.mask(text == "")


def _where(column: pd.Series) -> Where:
    return lambda row: f"X, item {str(column.index[row])!r}, column {column.name!r}"


def _holds_numbers(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return bool(column.isna().all())
    if column.dtype.kind == "c" or any(map(pd.api.types.is_list_like, column.dropna().head(1))):
        raise InputError(
            f"The cells of the feature column {column.name!r} are not single real numbers or categories. "
            "Give each number a column of its own."
        )
    return column_numbers(_text(column), _where(column), lambda: ".") is not None


def _parse(column: pd.Series) -> Any:
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy()
    return parse_numbers(_text(column).str.lower().replace(TRUTH_VALUES), _where(column), lambda: ".")


def _seconds(column: pd.Series) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # pandas warns when it has to work out the format
        dates = pd.to_datetime(column, errors="coerce", utc=True)
    if (wrong := (dates.isna() & _text(column).notna()).to_numpy()).any():
        row = int(wrong.argmax())
        raise InputError(f"{_where(column)(row)}: {some([column.iloc[row]])} is not a date.")
    return (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds().to_numpy()


def _codes(text: pd.Series, known: list[str]) -> np.ndarray:
    """Positions in `known`, or -1. A file with only the categories 1 and 2 of 1, 2, x is read as numbers."""
    codes, seen = pd.factorize(text)
    position = {_value(name): code for code, name in enumerate(known)}
    position |= {name: code for code, name in enumerate(known)}
    return np.array([position.get(name, position.get(_value(name), -1)) for name in seen] + [-1])[codes]


def _value(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
