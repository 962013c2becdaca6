"""Prepared features, served to a network one batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import csr_matrix

Rows = np.ndarray | torch.Tensor


class FeatureSource(ABC):
    """The features of N items, wherever they are kept.

    `shape` is one item's. `tensor` is all of them where they are dense and in memory, and `sparse` all of
    them where they are a CSR matrix; otherwise each is None and only `take` reaches the values.
    """

    shape: tuple[int, ...]
    tensor: torch.Tensor | None = None
    sparse: csr_matrix | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> torch.Tensor:
        """(len(rows), *shape) on the CPU: float32, or int64 token ids for a network of the user's."""


class TensorSource(FeatureSource):
    """Dense features in memory."""

    tensor: torch.Tensor

    def __init__(self, tensor: torch.Tensor):
        self.tensor = tensor
        self.shape = tuple(tensor.shape[1:])

    def __len__(self) -> int:
        return len(self.tensor)

    def take(self, rows: Rows) -> torch.Tensor:
        return self.tensor.index_select(0, torch.tensor(_positions(rows), device=self.tensor.device))


class SparseSource(FeatureSource):
    """A sparse matrix, of which only a batch is ever dense."""

    sparse: csr_matrix

    def __init__(self, matrix: csr_matrix):
        self.sparse = csr_matrix(matrix, dtype=np.float32)
        self.shape = (matrix.shape[1],)

    def __len__(self) -> int:
        return self.sparse.shape[0]

    def take(self, rows: Rows) -> torch.Tensor:
        return torch.from_numpy(self.sparse[_positions(rows)].toarray())


class StreamSource(FeatureSource):
    """Features that `read(positions)` fetches and scales on demand: a memory map, a Dataset, image files."""

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], n_items: int, shape: tuple[int, ...]):
        self._read = read
        self._n_items = n_items
        self.shape = shape

    def __len__(self) -> int:
        return self._n_items

    def take(self, rows: Rows) -> torch.Tensor:
        positions = _positions(rows)
        if len(positions) == 0:
            return torch.empty(0, *self.shape)
        return torch.from_numpy(np.ascontiguousarray(self._read(positions)))


def _positions(rows: Rows) -> np.ndarray:
    array = rows.cpu().numpy() if isinstance(rows, torch.Tensor) else np.asarray(rows)
    return np.flatnonzero(array) if array.dtype == bool else np.ascontiguousarray(array, dtype=np.int64)
