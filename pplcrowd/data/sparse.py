"""Sums and products of picked rows, and sparse features that pass for dense ones."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, csr_matrix
from torch import Tensor
from torch.nn.functional import embedding_bag

_WORTH_SCIPY = 30_000  # numbers summed; below this, setting up a sparse matrix costs more than it saves


def sum_rows(
    table: Tensor, picks: Tensor | None, into: Tensor, n_rows: int, weight: Tensor | None = None
) -> Tensor:
    """(n_rows, ...) in which row `into[l]` has gained `weight[l] * table[picks[l]]`; None picks row l."""
    if _suits_scipy(table, into) and (weight is None or not weight.requires_grad):
        entries = torch.ones(len(into), dtype=table.dtype) if weight is None else weight.to(table.dtype)
        columns = np.arange(len(into)) if picks is None else picks.numpy()
        if columns.min() < 0 or columns.max() >= len(table):  # scipy would read past the table
            raise IndexError(f"Rows {columns.min()} to {columns.max()} were picked from {len(table)}.")
        starts = np.r_[0, np.bincount(into.numpy(), minlength=n_rows).cumsum()]
        matrix = csr_array((entries.numpy(), columns, starts), shape=(n_rows, len(table)))
        return _Product.apply(matrix, table)
    values = table if picks is None else table.index_select(0, picks)
    if weight is not None:
        values = values * weight.view(-1, *[1] * (values.dim() - 1))
    return values.new_zeros((n_rows, *values.shape[1:])).index_add(0, into, values)


def own_products(weight: Tensor, owner: np.ndarray, table: Tensor, picks: Tensor) -> Tensor:
    """(L, O) `weight[owner[l]] @ table[picks[l]]` for `weight` (R, O, H).

    It is one batched product over chunks of about the mean group's size, so that padding at most triples the work.
    """
    order, counts = np.argsort(owner, kind="stable"), np.bincount(owner, minlength=len(weight))
    place = np.empty(len(owner), dtype=np.int64)
    width = -(-len(owner) // int(np.count_nonzero(counts)))
    if width >= 8:  # products whose width is a multiple of 16 vectorise twice as well
        width = 16 * ((width + 8) // 16)
    chunks = -(-counts // width)
    padding = (np.cumsum(chunks) - chunks) * width - (np.cumsum(counts) - counts)
    place[order] = np.repeat(padding, counts) + np.arange(len(owner))
    slots, owners = (_put(each, table.device) for each in (place, np.repeat(np.arange(len(weight)), chunks)))
    rows = slots.new_zeros(len(owners) * width).index_copy_(0, slots, picks)
    padded = table.index_select(0, rows).view(len(owners), width, -1)
    product = torch.bmm(weight.index_select(0, owners), padded.transpose(1, 2))
    return product.transpose(1, 2).flatten(0, 1).index_select(0, slots)


def _put(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


def _is_plain(values: Tensor) -> bool:
    """Whether they are ordinary floats on a CPU, and not under `torch.func` or a trace."""
    try:
        values.data_ptr()
    except RuntimeError:  # the tensors of `torch.func` have no memory of their own
        return False
    return values.is_cpu and values.dtype in (torch.float32, torch.float64) and not torch.jit.is_tracing()


def _suits_scipy(table: Tensor, into: Tensor) -> bool:
    """On a CPU, torch adds short rows one number at a time, four times slower than a sparse product."""
    return (
        table.dim() == 2
        and _is_plain(table)
        and len(into) * table.shape[1] >= _WORTH_SCIPY
        and bool((np.diff(into.numpy()) >= 0).all())
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Any, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return torch.from_numpy((matrix @ dense.detach().contiguous().numpy()).reshape(matrix.shape[0], -1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:  # type: ignore[override]
        return None, _Product.apply(ctx.matrix.T, gradient)


class SparseRows(Tensor):
    """A batch of sparse features. A linear layer multiplies by it sparsely; to all else it is the dense matrix.

    So networks and objectives need not know about sparsity, and those that start with a linear layer gain.
    """

    matrix: csr_matrix
    _dense: Tensor | None

    def __new__(cls, matrix: csr_matrix, device: torch.device) -> "SparseRows":
        # Only the shape of this tensor is ever read.
        rows = (
            torch.full((), torch.nan, dtype=torch.float32, device=device)
            .expand(matrix.shape)
            .as_subclass(cls)
        )
        rows.matrix, rows._dense = matrix, None
        return rows

    def densified(self) -> Tensor:
        if self._dense is None:
            self._dense = _put(self.matrix.toarray(), self.device)
        return self._dense

    def times(self, weight: Tensor) -> Tensor:
        """`self @ weight`, fastest where `weight` is contiguous."""
        if self.is_cpu and weight.dtype == self.dtype:
            return _Product.apply(self.matrix, weight)
        columns, starts = (
            _put(a.astype(np.int64), self.device) for a in (self.matrix.indices, self.matrix.indptr[:-1])
        )
        values = _put(self.matrix.data, self.device).to(weight.dtype)
        return embedding_bag(columns, weight, starts, mode="sum", per_sample_weights=values)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DESCRIPTIONS:
            return super().__torch_function__(func, types, args, kwargs)
        rows = args[0] if args else None
        # Once there is a dense copy it may have been changed, so it is used from then on.
        if isinstance(rows, cls) and rows._dense is None and not kwargs:
            if func is Tensor.flatten and args[1:] in ((1,), (1, -1)):
                return rows
            if func is torch.nn.functional.linear and args[1].dim() == 2:
                product = rows.times(args[1].T)
                return product if len(args) < 3 or args[2] is None else product + args[2]
            if func in (Tensor.matmul, Tensor.__matmul__, torch.matmul) and args[1].dim() == 2:
                return rows.times(args[1])
        return func(*_dense(args), **{name: _dense(value) for name, value in (kwargs or {}).items()})


def _dense(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_dense, value))
    return value.densified() if isinstance(value, SparseRows) else value


_DESCRIPTIONS = {Tensor.size, Tensor.dim, Tensor.__len__, Tensor.is_floating_point} | {
    getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cpu")
}
