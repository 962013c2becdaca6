"""Reading features and texts from files."""

import json
import zipfile
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.features.columns import column_numbers
from pplcrowd.data.features.containers import Keyed, Texts
from pplcrowd.data.ids import encode_ids, plain_index, refuse_rounded_ids
from pplcrowd.data.io.columns import USUAL, header_key, is_nameless
from pplcrowd.data.io.numerals import decimal_mark
from pplcrowd.data.io.tables import read_table
from pplcrowd.data.notes import Where, source_of, where_in
from pplcrowd.errors import InputError, some

TEXT_HEADERS = ("text", "texts", "sentence", "content", "body", "document", "review", "comment", "tweet")


def read_features(path: str | PathLike, *, encoding: str | None = None) -> Any:
    """Read the items' features, as an X for `fit` or `predict`.

    - A table (CSV, xlsx, Parquet, JSON Lines) with an `item` column gives a DataFrame indexed by item, with
      numbers as numbers and categories as text. A column of lists, such as embeddings, is spread out.
    - An .npz with the arrays `item` and `X` gives a DataFrame or, where X holds images, an array with ids.
    - An .npy is memory-mapped, so it may be larger than memory. Its items are its row numbers, as are those
      of an .npz with `X` alone or from `scipy.sparse.save_npz`.

    Args:
        path: the file.
        encoding: that of a text file which is not in Unicode or Windows-1252, such as "cp1251".

    Returns:
        A DataFrame, array or sparse matrix with a row for each item.
    """
    if isinstance(path, str | PathLike):
        file = Path(path).expanduser()
        if file.is_dir():
            raise InputError(f"{path} is a folder. A folder of images goes with --images (Images in Python).")
        if file.suffix.lower() in (".npy", ".npz"):
            return _read_arrays(file)
    return keyed_table(read_table(path, encoding))


def keyed_table(table: pd.DataFrame, role: str = "item", typed: bool = True) -> pd.DataFrame:
    """A table with a row for each item or annotator, indexed by id. If `typed`, a file's numbers become numbers."""
    if "source" not in table.attrs:
        named = any(header_key(name) in group for name in table.columns for group in USUAL[role][:2])
        by_index = not named and not table.index.identical(pd.RangeIndex(len(table)))
        known = any(header_key(name) in group for name in table.columns for group in USUAL[role])
        table, typed = table.reset_index(names=role) if by_index or not known else table, False
    ids, names, notes = _ids_of(table, role)
    mark = cache(lambda: decimal_mark(table))
    columns: dict[str, Any] = {}
    for name in names:
        text, where = table[name], where_in(table, name)
        if not typed:
            columns[name] = text.replace("", None).array
        elif (vectors := _vectors(text, where)) is not None:
            columns |= {f"{name}[{at}]": column for at, column in enumerate(vectors.T)}
        elif (numbers := column_numbers(text, where, mark)) is None:
            columns[name] = text.mask(text == "").to_numpy(object, na_value=None)
        elif np.isinf(numbers).any():
            row = int(np.isinf(numbers).argmax())
            raise InputError(f"{where(row)} is infinite. Give a finite value or leave the cell empty.")
        else:
            columns[name] = numbers
    frame = pd.DataFrame(columns, index=ids)
    frame.attrs["notes"] = tuple(notes)
    return frame


def read_texts(path: str | PathLike, *, encoding: str | None = None) -> Texts:
    """Read a table with the columns `item` and `text`.

    Args:
        path: the file.
        encoding: that of a text file which is not in Unicode or Windows-1252, such as "cp1251".

    Returns:
        The texts by item id, as an X for `fit` or `predict`.
    """
    table = read_table(path, encoding)
    ids, names, notes = _ids_of(table, "item")
    keys = {header_key(name): name for name in names}
    name = next((keys[key] for key in TEXT_HEADERS if key in keys), names[0] if len(names) == 1 else None)
    if name is None:
        raise InputError(
            f"{path} has no column 'text'. Rename the one of {some(names, 12)} that holds the texts."
        )
    if table[name].eq("").all():
        raise InputError(f"{path} has no texts: its column {name!r} is empty.")
    if len(names) > 1:
        notes.append(f"Read the texts from the column {name!r} of {path}, and ignored the other columns.")
    texts = Texts(table[name].set_axis(ids))
    texts.attrs["notes"] = tuple(notes)
    return texts


def _ids_of(table: pd.DataFrame, role: str) -> tuple[pd.Index, list[str], list[str]]:
    """The ids of the items or annotators, the names of the columns that hold features, and notes."""
    source, notes = source_of(table), list(table.attrs.get("notes", ()))
    if len(table) == 0:
        raise InputError(f"{source} has a header but no rows.")
    item = _id_column(table, role)
    if header_key(item) != role:
        notes.append(f"Took the column {item!r} of {source} for the {role} id.")
    names = [name for name in table.columns if name != item]
    if names and names[0] == table.columns[0] and is_nameless(names[0]) and table[names[0]].is_unique:
        notes.append(f"Left out the nameless first column of {source}, which looks like row numbers.")
        names = names[1:]
    if not names:
        raise InputError(f"{source} has no column besides {item!r}.")
    where = where_in(table, item)
    codes, distinct = encode_ids(table[item], role, where)
    refuse_rounded_ids(codes, distinct, where)
    if (codes < 0).any():
        raise InputError(f"{where(int(codes.argmin()))} is empty. Every row needs an {role} id.")
    return _unique(distinct[codes], source, role), names, notes


def _id_column(table: pd.DataFrame, role: str) -> str:
    """That called `role`; else a usual header with no value twice, since "subject" or "unit" may be a feature."""
    keys = {name: header_key(name) for name in table.columns}
    groups = [
        [name for name, key in keys.items() if key in group]
        for group in (*USUAL[role], {"id", "name"} if role != "item" else ())
    ]
    first = list(table.columns[:1])
    groups.append(first if is_nameless(first[0]) else [])
    unique = [[name for name in group if keys[name] == role or table[name].is_unique] for group in groups]
    found = next((group for group in (*unique, *groups) if group), [])
    if len(found) != 1:
        raise InputError(
            f"{source_of(table)} needs a header row and one column called {role!r}, with the labels' ids. "
            f"Its columns are {some(table.columns, 12)}."
        )
    return found[0]


def _unique(ids: pd.Index, source: object, role: str = "item") -> pd.Index:
    if ids.has_duplicates:
        raise InputError(
            f"{source} has more than one row for the {role}s {some(ids[ids.duplicated()].unique())}. "
            f"Keep one row per {role}."
        )
    return ids.rename(role)


def _vectors(text: pd.Series, where: Where) -> np.ndarray | None:
    """Cells such as "[0.1, 0.2]" as the rows of a matrix; None if the first is not such a list."""

    def parse(cell: str) -> np.ndarray | None:
        try:
            return np.array(json.loads(cell), dtype=float) if cell.startswith("[") else None
        except (ValueError, TypeError, RecursionError, OverflowError):
            return None

    first = parse(text.iloc[0])
    if first is None or first.ndim != 1 or len(first) < 3:  # "[0, 5]" may well name a range
        return None
    vectors = np.empty((len(text), len(first)))
    for row, cell in enumerate(text):
        if (vector := parse(cell)) is None or vector.shape != first.shape:
            raise InputError(f"{where(row)} is not a list of {len(first)} numbers, as the first row's is.")
        vectors[row] = vector
    return vectors


def _read_arrays(file: Path) -> Any:
    try:
        content = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return _checked(content, file)
        with content:
            if {"format", "shape", "data"} <= set(content.files):
                from scipy.sparse import load_npz

                return load_npz(file).tocsr()
            if "X" not in content.files or (len(content.files) > 1 and "item" not in content.files):
                raise InputError(f"{file} needs the arrays 'item' and 'X', but has {some(content.files)}.")
            X, items = _checked(content["X"], file), content.get("item")
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"There is no file {file}.") from error
    except Exception as error:  # the zip, zlib and header parsers each raise their own types
        if "object" in str(error).lower() and (zipfile.is_zipfile(file) or "dtype" in str(error)):
            raise InputError(
                f"{file} holds Python objects, which are not safe to load. Save X as numbers, and the ids as "
                "text with np.array(ids, dtype=str)."
            ) from error
        raise InputError(f"{file} is damaged, cut short or not a NumPy file.") from error
    if items is None:
        return X
    if items.shape != X.shape[:1]:
        raise InputError(f"{file}: 'item' has the shape {items.shape}, but 'X' has {len(X):,} rows.")
    ids = _unique(plain_index(items.astype(str) if items.dtype.kind == "S" else items), file)
    if X.ndim > 2:
        return Keyed(X, ids)
    # Sums of half-precision numbers overflow in pandas and NumPy.
    return pd.DataFrame(X.astype(np.float32) if X.dtype == np.float16 else X, index=ids, copy=False)


def _checked(X: np.ndarray, file: Path) -> np.ndarray:
    if X.dtype.kind not in "biuf" or X.ndim == 0 or X.size == 0:
        raise InputError(f"{file} must hold numbers with a row per item, not {X.dtype} of shape {X.shape}.")
    return X
