"""Known true labels, from a file or from memory, as a Series indexed by item."""

import os
from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.gold_marks import DRAWN_FROM, selection_column, stated_selection
from pplcrowd.data.ids import (
    class_key,
    encode_ids,
    match_classes,
    match_ids,
    plain_index,
    refuse_rounded_ids,
    spell_class,
)
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import (
    CONTENT_HEADERS,
    GOLD_HEADERS,
    REMARK_HEADERS,
    ReadOptions,
    find_column,
    header_key,
    is_nameless,
)
from pplcrowd.data.io.numerals import NULL_WORDS, as_number, decimal_mark, parse_number
from pplcrowd.data.io.tables import as_pandas, read_table
from pplcrowd.data.label_values import encode_classes, only_answer
from pplcrowd.data.notes import Where, count, notes_of, source_of, warn, where_in
from pplcrowd.errors import InputError, some
from pplcrowd.registry import label_kind

_NOT_GOLD = REMARK_HEADERS | CONTENT_HEADERS - {"image"}


def read_gold(
    path: str | os.PathLike[str], task: str = "classification", *, encoding: str | None = None
) -> pd.Series:
    """Read an `item,label` table: text ids to text classes or, for regression, to numbers.

    A column `selection` may say of each item whether it was drawn at "random" or "targeted", as in the sheet that
    `review_sheet` makes. Other columns are ignored, and rows with no label are left out with a warning.

    Args:
        path: the file, in any of the formats that `read_annotations` reads.
        task: the kind of label.
        encoding: that of a text file which is not in Unicode or Windows-1252, such as "cp1251".

    Returns:
        The true labels, indexed by item id. `attrs["random"]` and `attrs["targeted"]` have the ids of any items
        that are so marked, and `attrs["notes"]` says what was assumed.
    """
    return _from_table(read_table(path, encoding), task)


def as_gold(gold: Any, task: str = "classification") -> pd.Series:
    """Gold from a Series or dict by item, an item/label DataFrame, a path, or a vector by row number."""
    if isinstance(gold, str | os.PathLike):
        return read_gold(gold, task)
    if isinstance(gold := as_pandas(gold), pd.DataFrame):
        return _from_table(gold, task)
    if isinstance(gold, Mapping):
        gold = pd.Series(list(gold.values()), index=pd.Index(list(gold), tupleize_cols=False), dtype=object)
    elif not isinstance(gold, pd.Series):
        values = gold.detach().cpu().numpy() if hasattr(gold, "detach") else gold
        values = np.asarray(values) if hasattr(values, "__array__") else np.array(values, dtype=object)
        if values.ndim != 1:
            raise InputError(
                "gold must be a Series or dict by item, a DataFrame with the columns item and label, or a vector "
                f"with one entry per row, not {type(gold).__name__} of shape {values.shape}."
            )
        gold = pd.Series(values)
    items = gold.index.to_flat_index()
    column = Answers.of_labels(gold, lambda at: f"gold, item {str(items[at])!r}", notes=list(notes_of(gold)))
    cleaned = clean_gold(items.to_series(), column, task)
    cleaned.attrs = {**gold.attrs, **cleaned.attrs}
    return cleaned


def check_gold_classes(gold: pd.Series, classes: Any) -> None:
    """Gold may bring a class that nobody gave. With several classes and none in common, it names them otherwise."""
    names = gold.unique()
    if len(names) > 1 and (match_classes(names, classes) < 0).all():
        raise InputError(
            f"None of the gold's classes ({some(names)}) is among the labels' ({some(classes)}). Spell them "
            "alike or, if they are further classes, list all of them in --classes (classes=) when fitting."
        )


def _from_table(table: pd.DataFrame, task: str) -> pd.Series:
    source, rename = source_of(table), "Call the two that you mean 'item' and 'label'."
    if table.columns.has_duplicates:
        raise InputError(f"{source} has a column twice. {rename}")
    item = find_column(table, "item", advice=rename)
    truths = [name for name in table.columns if header_key(name) in GOLD_HEADERS]
    label = truths[0] if len(truths) == 1 else find_column(table, "label", taken=[item], advice=rename)
    notes = list(table.attrs.get("notes", ()))
    if len(truths) == 1 and len(table.columns) > 2:
        notes.append(f"Took column {str(label)!r} of {source} for the true label.")
    marks = selection_column(table)
    spare = [name for name in table.columns if name not in (item, label, marks, DRAWN_FROM)]
    named = [name for name in spare if not is_nameless(name) and header_key(name) not in _NOT_GOLD]
    if label is None and len(named) == 1 and (item is not None or "source" not in table.attrs):
        label = named[0]
        notes.append(f"Took column {str(label)!r} of {source} for the true label.")
    elif item is None and label is not None and len(named) == 1 and table.index.name is None:
        item = named[0]
        notes.append(f"Took column {str(item)!r} of {source} for the item.")
    elif item is None and not named and spare and is_nameless(spare[0]):
        item = spare[0]
    by_index = "source" not in table.attrs and (table.index.name is not None or len(table.columns) == 1)
    if label is None or (item is None and not by_index):
        found = f"Its columns are {some(table.columns, 12)}."
        raise InputError(f"{source} needs a header row with the columns 'item' and 'label'. {found}")
    column = Answers.of_labels(table[label], where_in(table, label), lambda: decimal_mark(table), notes=notes)
    items = table.index.to_series() if item is None else table[item]
    gold = clean_gold(items, column, task, "source" in table.attrs)
    if gold.empty and ("source" in table.attrs or marks is not None):
        raise InputError(f"There are no labels in {source}. Fill in its column {str(label)!r}.")
    ids = encode_ids(items, "item", column.where)[1]
    if len(unlabelled := ids[match_ids(ids, gold.index) < 0]):
        warn(
            column.notes,
            f"{source} has no label for {len(unlabelled):,} of its {count(len(ids), 'item')} ({some(unlabelled)}), "
            "which are left out of the gold. If hard items were skipped, the rest is no longer a random draw.",
        )
        gold.attrs["notes"] = tuple(column.notes)
    if marks is not None:
        gold.attrs.update(stated_selection(table, marks, items))
    return gold


def clean_gold(items: pd.Series, column: Answers, task: str, from_file: bool = False) -> pd.Series:
    """One label for each item that has one, sorted by item."""
    (labels, known), where = label_kind(task).encode_gold(column, from_file), column.where
    codes, ids = encode_ids(items, "item", where)
    if from_file:
        refuse_rounded_ids(codes, ids, where)
    if (known & (codes < 0)).any():
        raise InputError(f"{where(int(np.argmax(known & (codes < 0))))}: this label has no item id.")
    rows = np.flatnonzero(known)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    again = np.flatnonzero(codes[rows][1:] == codes[rows][:-1]) + 1
    _refuse_conflicts(labels, rows[again - 1], rows[again], items, where)
    rows = np.delete(rows, again)
    gold = pd.Series(labels[rows], index=ids[codes[rows]], name="label")
    gold.attrs["notes"] = tuple(column.notes)
    return gold


def gold_classes(column: Answers, from_file: bool) -> tuple[pd.Index, np.ndarray]:
    """Each row's class, and whether it has one. Spellings are not merged: `match_classes` sees to that."""
    codes, classes = encode_classes(column, ReadOptions(missing="", exact=True))
    names: Any = classes
    keys = [class_key(name) for name in names]
    doubtful = np.array([key in NULL_WORDS for key in keys], dtype=bool)
    numeric = all(as_number(key) is not None for key in keys if key not in NULL_WORDS)
    unknown = doubtful & (np.isin(keys, ["nan", "#n/a", "<na>"]) | (numeric and not doubtful.all()))
    if unknown.any():
        column.notes.append(f"Read the gold label {some(names[unknown])} as unknown.")
    known = ~np.append(unknown, True)[codes]
    if from_file:
        comma = any("," in key for key in keys) and column.mark() == ","
        rows = [int(np.argmax(codes == at)) for at in range(len(names))]
        names = [_spelt(name, comma) for name in map(only_answer, names, repeat(column.where), rows)]
    index = plain_index(names) if len(names) else pd.Index([""])
    return index[np.maximum(codes, 0)], known


def _spelt(name: str, has_decimal_commas: bool) -> str:
    name = name.replace(",", ".") if has_decimal_commas and parse_number(name, ",") is not None else name
    return name if parse_number(name, ".") is None else spell_class(name)


def _refuse_conflicts(
    labels: pd.Index, first: np.ndarray, second: np.ndarray, items: pd.Series, where: Where
) -> None:
    for at in np.flatnonzero(np.asarray(labels[first] != labels[second])):
        one, other = labels[first[at]], labels[second[at]]
        if class_key(one) != class_key(other):
            raise InputError(
                f"{where(second[at])}: the item {str(items.iloc[second[at]])!r} has two true labels, "
                f"{str(one)!r} and {str(other)!r}. Gold has one label per item."
            )
