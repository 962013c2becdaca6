"""What is known of the items, the labels and the annotators, apart from the labels themselves."""

import os
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.features.files import keyed_table
from pplcrowd.data.frames import as_pandas
from pplcrowd.data.ids import match_ids, plain_index
from pplcrowd.data.io.columns import is_truth
from pplcrowd.data.io.tables import read_table
from pplcrowd.data.notes import count, source_of
from pplcrowd.data.origin import annotations_of, changed
from pplcrowd.errors import InputError, some


def with_item_table(labels: Any, table: Any, encoding: str | None = None) -> Any:
    """The labels with these columns about their items. `table` is a path or a table, with an id for each row."""
    return _with_table(labels, table, "item", encoding)


def with_annotator_table(labels: Any, table: Any, encoding: str | None = None) -> Any:
    """The same for annotators, whose numbers are read as numbers."""
    return _with_table(labels, table, "annotator", encoding)


def _with_table(labels: Any, table: Any, role: str, encoding: str | None) -> Any:
    if table is None:
        return labels
    table = read_table(table, encoding) if isinstance(table, str | os.PathLike) else as_pandas(table)
    table = table.to_frame(table.name or "group") if isinstance(table, pd.Series) else table
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The table of {role}s must be a DataFrame or a path, not {type(table).__name__}.")
    inner, source = annotations_of(labels), source_of(table)
    new, ids = keyed_table(table, role, typed=role == "annotator"), getattr(inner, f"{role}_ids")
    notes = [*inner.notes, *new.attrs.pop("notes")]
    if (match_ids(ids, new.index) < 0).all():
        raise InputError(
            f"None of the {role}s in {source} ({some(new.index)}) is among the labels' ({some(ids)}). "
            f"Give it a column {role!r} with the same ids."
        )
    new = new.loc[:, [not is_truth(name) for name in new.columns]].rename(columns=str)
    # The ids take the labels' spelling, so that the number 7 and the text "7" are one row.
    old, places = getattr(inner, f"{role}_table"), match_ids(new.index, ids)
    new.index = plain_index(np.where(places < 0, new.index.astype(object), ids.astype(object)[places]))
    if old is not None:
        old = old if old.index.dtype == new.index.dtype else old.set_axis(old.index.astype(str))
        new = new.set_axis(new.index.astype(old.index.dtype)).combine_first(old)
    if len(absent := ids[match_ids(ids, new.index) < 0]):
        notes.append(f"There is no row in {source} for {count(len(absent), role)}: {some(absent)}.")
    return changed(labels, notes=tuple(notes), **{f"{role}_table": new.rename_axis(role)})
