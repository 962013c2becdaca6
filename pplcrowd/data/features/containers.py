"""The kinds of X that are not already an array or a table: texts, image files, arrays with ids."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from pplcrowd.errors import InputError, some

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


class Keyed:
    """An array of `values` with one row per item, and the items' `ids` where they are known.

    It is indexed by position, like an array, so scikit-learn can split it into folds.
    """

    def __init__(self, values: np.ndarray, ids: pd.Index | None):
        self.values = values
        self.ids = ids
        self.attrs: dict[str, Any] = {}  # as a DataFrame's: "notes" says what a reader skipped or assumed

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator:
        return iter(self.values)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):  # scikit-learn asks for [rows, ...]
            key = key[0]
        return self.values[key] if isinstance(key, int | np.integer) else self._rows(key)

    def _rows(self, rows: Any) -> Self:
        part = copy.copy(self)
        part.values, part.ids = self.values[rows], None if self.ids is None else self.ids[rows]
        return part

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} items)"


class Texts(Keyed):
    """One text for each item, as an X for `fit` or `predict`.

    Args:
        texts: a list, or a Series or dict whose keys are the item ids. A missing text counts as an empty one.
    """

    def __init__(self, texts: pd.Series | Mapping | Iterable[str]):
        if isinstance(texts, str | PathLike):
            raise InputError("Texts takes a list or Series of texts. To read a file, use read_texts(path).")
        values, ids = _values_and_ids(texts)
        values[pd.isna(values)] = ""
        for row, text in enumerate(values):
            if not isinstance(text, str):
                raise InputError(f"Row {row} of the texts is of type {type(text).__name__}, not str.")
        super().__init__(values, ids)


class Images(Keyed):
    """Image files as an X for `fit` or `predict`. They are opened only when a batch needs them.

    Args:
        images: a folder of `<item>.<ext>` files, a list of such paths, or a Series or dict from item id to path.
        transform: turns a PIL image into the network's input, as a torchvision transform does.
    """

    def __init__(
        self, images: str | PathLike | pd.Series | Mapping | Iterable, transform: Callable | None = None
    ):
        if isinstance(images, str | PathLike):
            images = _image_files(Path(images))
        values, ids = _values_and_ids(images)
        for row, path in enumerate(values):
            if not isinstance(path, str | PathLike):
                raise InputError(f"Row {row} of the images is of type {type(path).__name__}, not a path.")
            values[row] = Path(path)
        super().__init__(
            values, pd.Index([path.stem for path in values], name="item") if ids is None else ids
        )
        self.transform = transform


class RowView:
    """Some rows of an array on disk, not yet read."""

    def __init__(self, array: Any, rows: np.ndarray):
        nested = isinstance(array, RowView)
        self.array: np.ndarray = array.array if nested else array
        self.rows: np.ndarray = array.rows[rows] if nested else rows
        self.shape = (len(self.rows), *self.array.shape[1:])
        self.dtype = self.array.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.array[self.rows[rows]]


def _values_and_ids(things: Any) -> tuple[np.ndarray, pd.Index | None]:
    if isinstance(things, Keyed):
        return things.values.copy(), things.ids
    if isinstance(things, pd.DataFrame):
        raise InputError(f"Give one column, not a table with the columns {some(things.columns)}.")
    if isinstance(things, Mapping):
        things = pd.Series(things, dtype=object)
    return np.fromiter(things, dtype=object), things.index if isinstance(things, pd.Series) else None


def _image_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --images takes a folder of <item>.<ext> files.")
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith("."):
            if path.stem in files:
                raise InputError(
                    f"{folder} has two images for the item {path.stem!r}: "
                    f"{files[path.stem].name} and {path.name}. Keep one."
                )
            files[path.stem] = path
    if not files:
        raise InputError(
            f"{folder} holds no images ({' '.join(IMAGE_SUFFIXES)}). Its sub-folders are not searched."
        )
    return list(files.values())
