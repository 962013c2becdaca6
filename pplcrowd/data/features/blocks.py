"""Reading checked rows of numbers from an array, a tensor, a memory map or a Dataset."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from pplcrowd.data.features.columns import feature_columns, is_number
from pplcrowd.data.features.containers import Keyed, RowView
from pplcrowd.data.features.matching import kind_of
from pplcrowd.data.features.pictures import Picture, Ranges, open_picture
from pplcrowd.errors import InputError, some


class Block:
    """N items of one `shape` and `dtype`. `n_missing` counts the NaNs read so far."""

    def __init__(self, X: Any):
        self.is_dataset = kind_of(X) == "dataset"
        self.in_memory = not (self.is_dataset or isinstance(X, np.memmap | RowView) or sparse.issparse(X))
        self._X = _to_numpy(X) if isinstance(X, torch.Tensor) else X
        self._length = len(X) if self.is_dataset else X.shape[0]
        first = self._item(0)[None] if self.is_dataset else self._fetch(np.arange(1))
        if first.dtype.kind not in "biuf":
            raise InputError(f"Features must be real numbers, but X holds {first.dtype}.")
        self.shape, self.dtype = first.shape[1:], first.dtype
        self.row_size = math.prod(self.shape)
        self.n_missing = 0

    def __len__(self) -> int:
        return self._length

    def read(self, rows: np.ndarray, allow_missing: bool = True) -> np.ndarray:
        """A new (len(rows), *shape) array with nothing infinite in it."""
        values = self._fetch(rows)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            flat = values.reshape(len(rows), -1)
            if (infinite := np.argwhere(np.isinf(flat))).size:
                raise infinity_error(rows[infinite[0, 0]], infinite[0, 1])
            if not allow_missing:
                raise InputError(
                    f"Row {rows[np.isnan(flat).any(1).argmax()]} of X holds NaN. "
                    "This X goes to the network as it is, so fill in its missing values first."
                )
            self.n_missing += int(np.isnan(flat).sum())
        return values

    def _fetch(self, rows: np.ndarray) -> np.ndarray:
        if not self.is_dataset:
            values = self._X[rows].toarray() if sparse.issparse(self._X) else np.asarray(self._X[rows])
            return values[:, None] if values.ndim == 1 else values
        items = [self._item(row) for row in rows.tolist()]
        for row, item in zip(rows, items, strict=True):
            if item.shape != self.shape:
                raise InputError(
                    f"Item {row} of X has the shape {item.shape} but the first has {self.shape}. "
                    "Resize or pad them to one shape."
                )
        return np.stack(items)

    def _item(self, row: int) -> np.ndarray:
        item = self._X[row]
        if isinstance(item, tuple | list) and item and not isinstance(item[0], int | float):
            item = item[0]  # (x, label, ...): only the crowd's labels are ever used
        if isinstance(item, torch.Tensor):
            item = _to_numpy(item)
        if not isinstance(item, np.ndarray | np.number | list | tuple):
            raise InputError(
                f"Item {row} of X is of type {type(item).__name__}. A Dataset or a transform must give "
                "a tensor, an array, or a tuple that starts with one. End an image transform with ToTensor."
            )
        return np.atleast_1d(item)


class Transformed:
    """Image files through the user's transform, as a Dataset."""

    def __init__(self, pictures: Sequence[Picture], transform: Callable, ranges: Ranges):
        self.pictures = pictures
        self.transform, self.ranges = transform, ranges

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, row: int) -> Any:
        return self.transform(open_picture(self.pictures[row], self.ranges))


def channels_first(values: np.ndarray) -> np.ndarray:
    """Images (B, H, W), (B, H, W, C) or (B, C, H, W) as (B, C, H, W). Vectors stay as they are."""
    if values.ndim == 3:
        return values[:, None]
    if values.ndim == 4 and values.shape[3] <= 4 and values.shape[3] < values.shape[1]:
        return np.moveaxis(values, 3, 1)
    return values


def numbers_of(frame: pd.DataFrame) -> np.ndarray:
    """A table given to a model that was fitted on an array."""
    frame = feature_columns(frame)
    if text := [name for name, dtype in frame.dtypes.items() if not is_number(dtype)]:
        raise InputError(
            f"The model was fitted on numbers alone, but the columns {some(text)} are not numbers."
        )
    return frame.to_numpy(dtype=np.float64, na_value=np.nan)


def frame_of(X: Any) -> pd.DataFrame:
    """An array given to a model that was fitted on a table: its columns have no names."""
    block = Block(X.values if isinstance(X, Keyed) else X)
    if len(block.shape) != 1:
        raise InputError(
            f"The model takes a row of features an item, but X has the shape {block.shape} an item."
        )
    return pd.DataFrame(block.read(np.arange(len(block))), copy=False)


def infinity_error(row: int, column: int) -> InputError:
    return InputError(f"X is infinite in row {row}, column {column}. Give a finite value, or NaN for none.")


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu().to_dense()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
