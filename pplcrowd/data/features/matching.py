"""X, the items' features: what it can be, and which of its rows belongs to which labelled item."""

import sys
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.columns import id_column
from pplcrowd.data.features.containers import Images, Keyed, RowView, Texts
from pplcrowd.data.ids import match_ids
from pplcrowd.data.io.tables import as_pandas
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some


def as_features(X: Any) -> Any:
    """X as a DataFrame, a numeric array or tensor, a sparse matrix, a Dataset, or one of our containers."""
    if isinstance(X, str | PathLike):
        raise InputError(
            f"X was given as the path {str(X)!r}. Read it first with read_features, read_texts or Images. "
            "A single text goes in a list."
        )
    X = as_pandas(X)
    if isinstance(X, pd.DataFrame | Keyed | RowView) or hasattr(X, "tocsr"):
        return X
    if not (hasattr(X, "__len__") and hasattr(X, "__getitem__")) or getattr(X, "shape", None) == ():
        raise InputError(
            "X must be an array, a table, a list of texts or a Dataset with a length and indexed items, "
            f"not {type(X).__name__}."
        )
    if isinstance(X, dict):
        X = pd.Series(X, dtype=object)
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, np.ndarray) and X.dtype.names:
        return pd.DataFrame(X)
    if isinstance(X, np.ndarray) and X.dtype.kind not in "OU":
        return X
    if isinstance(X, pd.Series) and (X.dtype.kind not in "OU" or isinstance(X.dtype, pd.CategoricalDtype)):
        return X.to_frame()
    return _from_objects(X) if isinstance(X, list | tuple | np.ndarray | pd.Series) else X


def _from_objects(X: Any) -> Any:
    """Told by the first value: texts, image paths, or rows of features."""
    first = next((x for x in X if not (pd.api.types.is_scalar(x) and pd.isna(x))), None)
    if isinstance(first, str):
        return Texts(X)
    if isinstance(first, PathLike):
        return Images(X)
    ids = X.index if isinstance(X, pd.Series) else None
    if isinstance(first, dict):
        return pd.DataFrame(list(X), index=ids)
    try:
        values = np.asarray(list(X))
    except ValueError as error:
        raise InputError("The rows of X differ in length. Every item needs the same features.") from error
    if values.dtype.kind in "OU" and values.ndim <= 2:
        return pd.DataFrame(np.array(list(X), dtype=object), index=ids).infer_objects()
    return values if ids is None else Keyed(values, ids)


def kind_of(X: Any) -> str:
    """Of what `as_features` gives: "texts", "images", "table", "sparse", "array" or "dataset"."""
    torch = sys.modules.get("torch")  # without it there are no tensors, and importing it is slow
    arrays = (np.ndarray, Keyed, RowView, *(() if torch is None else (torch.Tensor,)))
    kinds = {"texts": Texts, "images": Images, "table": pd.DataFrame, "array": arrays}
    other = "sparse" if hasattr(X, "tocsr") else "dataset"
    return next((kind for kind, types in kinds.items() if isinstance(X, types)), other)  # type: ignore[arg-type]


def item_ids(X: Any) -> pd.Index | None:
    """The item id of each row, or None where the rows are only numbered."""
    X = as_features(X)
    if isinstance(X, pd.DataFrame):
        column = id_column(X)
        return X.index if column is None else pd.Index(X[column])
    return X.ids if isinstance(X, Keyed) else None


def n_rows(X: Any) -> int:
    X = as_features(X)
    return X.shape[0] if kind_of(X) == "sparse" else len(X)


def take(X: Any, rows: Any) -> Any:
    """These rows of X, by position. What is on disk stays there."""
    X, rows = as_features(X), np.asarray(rows)
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
    if isinstance(X, pd.DataFrame):
        return X.iloc[rows]
    if isinstance(X, np.memmap | RowView):
        return RowView(X, rows)
    if kind_of(X) == "dataset":
        from torch.utils.data import Subset

        return Subset(X, rows.tolist())
    if kind_of(X) == "sparse":
        return X.tocsr()[rows]
    return (X.to_dense() if hasattr(X, "to_dense") else X)[rows]


def align(X: Any, annotations: Annotations) -> tuple[np.ndarray, list[str]]:
    """The row of X for each of `annotations.item_ids`, and notes on what was left out.

    X's index is matched to the item ids. Where X or a wide table of labels has no ids, their rows pair up by
    position. Long labels with an X that has no ids must have row numbers as item ids.
    """
    X = as_features(X)
    ids, length = item_ids(X), n_rows(X)
    notes = list(X.attrs.get("notes", ())) if isinstance(X, pd.DataFrame | Keyed) else []
    if annotations.row_ids is not None and _by_position(ids, length, annotations):
        if length != annotations.n_rows:
            raise InputError(
                f"X has {count(length, 'row')} but the table of labels has {annotations.n_rows:,}. With no "
                "item ids to go by they are matched by position, so give one row of each per item."
            )
        rows = match_ids(annotations.item_ids, annotations.row_ids)
        if not (_numbered(annotations.row_ids) and (ids is None or _numbered(ids))):
            notes.append("The rows of the features and of the labels were matched by position.")
    elif ids is None:
        rows = _row_numbers(annotations.item_ids, length)
    else:
        rows = _rows_by_id(X, ids, annotations.item_ids)
    if unused := length - len(rows):
        notes.append(f"Left out of training {count(unused, 'item')} with features but no labels.")
    return rows, notes


def features_of(labels: Annotations, X: Any) -> Any:
    """The rows of X that belong to the labelled items, in their order."""
    X = as_features(X)
    return take(X, align(X, labels)[0])


def _numbered(ids: pd.Index) -> bool:
    return isinstance(ids, pd.RangeIndex) and ids.start == 0 and ids.step == 1


def _by_position(ids: pd.Index | None, length: int, annotations: Annotations) -> bool:
    """Whether X and a wide table of labels have no ids in common to match on."""
    row_ids = annotations.row_ids
    assert row_ids is not None
    if ids is None or (_numbered(row_ids) and row_ids.name == "row"):  # one of them is a bare array
        return True
    # A default index on one side, as after a scikit-learn transformer, names nothing on the other.
    unnamed = _numbered(ids) or _numbered(row_ids)
    return unnamed and length == len(row_ids) and bool((match_ids(row_ids, ids) < 0).any())


def _row_numbers(items: pd.Index, length: int) -> np.ndarray:
    rows = match_ids(items, pd.RangeIndex(length))
    if (rows < 0).any():
        raise InputError(
            f"X has no item ids, so the labels' items must be its row numbers, 0 to {length - 1}. These are "
            f"not: {some(items[rows < 0])}. Give X an index of item ids, or its file an item column."
        )
    return rows


def _rows_by_id(X: Any, ids: pd.Index, items: pd.Index) -> np.ndarray:
    if ids.nlevels == 1 and ids.hasnans:
        raise InputError(f"Row {ids.isna().argmax()} of X has no item id.")
    if ids.has_duplicates:
        raise InputError(
            f"The features have more than one row for the items {some(ids[ids.duplicated()].unique())}. "
            "Keep one row per item."
        )
    rows = match_ids(items, ids)
    if isinstance(X, Images) and (rows < 0).any():  # exports name an image by its file name or URL
        names = match_ids(items.astype(str).str.replace(r"^.*[/\\]", "", regex=True), _file_names(X))
        if (names >= 0).sum() > (rows >= 0).sum() and pd.Index(names[names >= 0]).is_unique:
            rows = names
    if (missing := rows < 0).any():
        raise InputError(
            f"There are labels but no features for {missing.sum():,} of {count(len(items), 'item')}: "
            f"{some(items[missing])}. The features are for {some(ids, 3)}. Add the missing items, or correct "
            "the ids (in Python, the index of X)."
        )
    return rows


def _file_names(images: Images) -> pd.Index:
    names = pd.Index([path.name for path in images])
    return names if names.is_unique else pd.Index([""])


def with_content(labels: Annotations, X: Any) -> Annotations:
    """Keep each item's text or image path for the report. `X` has one row per item."""
    if isinstance(X, Texts):
        return replace(labels, content=pd.Series(X.values.tolist(), index=labels.item_ids))
    if isinstance(X, Images):
        paths = [str(Path(path).absolute()) for path in X.values]
        return replace(labels, content=pd.Series(paths, index=labels.item_ids))
    return labels
