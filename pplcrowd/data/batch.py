"""Labels and features as tensors on one device, and the minibatches cut from them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pplcrowd.data import side_tables
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.sources import FeatureSource, TensorSource
from pplcrowd.data.sparse import SparseRows, sum_rows
from pplcrowd.errors import InputError

_ARRAYS = ("gold", "weight", "previous", "annotator_features", "label_features")
_SPARSE_SHARE = 0.05  # of cells that are not 0; above it a dense product is as fast


@dataclass(frozen=True)
class Sizes:
    """How large the data is: what a model must know to make its parameters.

    Attributes:
        n_items, n_annotators, n_classes: N, R and C. C is 0 for ratings.
        n_hidden: H, the width of h(x). It is 0 without features.
        annotator_ids: the user's ids, for priors that are stated for each annotator.
        n_annotator_features, n_label_features: the widths of `Context.annotator_features` and `label_features`.
        feature_names: their columns' names, under "annotator_feature" and "label_feature".
        annotator_features: (R, K) an array of every annotator's features, for priors that depend on them.
    """

    n_items: int
    n_annotators: int
    n_classes: int
    n_hidden: int = 0
    annotator_ids: Any = field(default=None, compare=False, repr=False)
    n_annotator_features: int = 0
    n_label_features: int = 0
    feature_names: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    annotator_features: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, annotations: Annotations, label_features: Sequence[str] | None = None) -> Sizes:
        """`label_features` names columns of the labels."""
        own = side_tables.label_features(annotations, label_features)
        return cls.with_features(annotations, side_tables.annotator_features(annotations), own)

    @classmethod
    def with_features(cls, labels: Annotations, of_annotators: Any, of_labels: Any) -> Sizes:
        tables = {"annotator_feature": of_annotators, "label_feature": of_labels}
        names = {axis: pd.DataFrame(table).columns for axis, table in tables.items()}
        n_of_annotators, n_of_labels = map(len, names.values())
        return cls(
            labels.n_items,
            labels.n_annotators,
            labels.n_classes,
            0,
            labels.annotator_ids,
            n_of_annotators,
            n_of_labels,
            names,
            np.asarray(of_annotators),
        )


@dataclass(frozen=True)
class Batch:
    """B items with all of their L labels, held long. `CrowdData` makes batches, and a `CrowdModel` is called on one.

    Attributes:
        sizes: those of the whole data.
        index: (B,) the items' numbers in the whole data.
        item: (L,) each label's row in this batch.
        annotator: (L,) the number of the annotator who gave each label.
        label: (L,) class numbers or ratings. None asks a model to simulate them.
        host_annotator: `annotator` in host memory, so that grouping by it does not wait for the device.
        scale: what a sum over this batch is multiplied by to estimate the sum over all the data.
        x: (B, ...) the items' features.
        gold: (B,) known true labels, with -1 (for ratings, NaN) where unknown.
        weight: (L,) how much each label counts.
        previous: (L,) in sequences, the tag that the same annotator gave the token before.
        lengths: in sequences, how many consecutive items each one has.
        annotator_features: (R, K) what is known of every annotator.
        label_features: (L, K) each label's own columns.
    """

    sizes: Sizes
    index: Tensor
    item: Tensor
    annotator: Tensor
    label: Tensor | None
    host_annotator: np.ndarray
    scale: float = 1.0
    x: Tensor | None = None
    gold: Tensor | None = None
    weight: Tensor | None = None
    previous: Tensor | None = None
    lengths: np.ndarray | None = None
    annotator_features: Tensor | None = None
    label_features: Tensor | None = None

    def __len__(self) -> int:
        return self.index.shape[0]

    def without_labels(self) -> Batch:
        """The same items and annotators with no answers, for `Predictive` and simulation."""
        return replace(self, label=None)

    def per_item(self, values: Tensor) -> Tensor:
        """Weighted sums of per-label values: (L, ...) -> (B, ...)."""
        return sum_rows(values, None, self.item, len(self), self.weight)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A host array as a tensor on `device`, with floats in the default precision. Does not wait."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    dtype = torch.get_default_dtype() if tensor.is_floating_point() else tensor.dtype
    return tensor.to(device, dtype, non_blocking=True)


def to_host(tensor: Tensor) -> np.ndarray:
    """A tensor's values as a host array of float64. It waits for the device."""
    return tensor.detach().cpu().double().numpy()


def widest(values: Tensor) -> Tensor:
    """In float64, for long sums. Apple's GPUs have only float32."""
    return values.float() if values.is_mps else values.double()


def take_features(source: FeatureSource, rows: np.ndarray, device: torch.device) -> Tensor:
    """These rows of a source on `device`. Does not wait."""
    if source.sparse is not None and _stays_sparse(source):
        return SparseRows(source.sparse[rows], device)
    x = source.take(rows)
    # A large copy from pageable memory would wait for the steps that the GPU has yet to run.
    return _for_networks(x.pin_memory() if device.type == "cuda" and x.is_cpu else x, device)


def _stays_sparse(source: FeatureSource) -> bool:
    return source.sparse is not None and source.sparse.nnz < _SPARSE_SHARE * len(source) * source.shape[0]


def _for_networks(x: Tensor, device: torch.device) -> Tensor:
    return x.to(device, torch.get_default_dtype() if x.is_floating_point() else x.dtype, non_blocking=True)


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges `starts[i] : starts[i] + counts[i]`, joined."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


class CrowdData:
    """The labels, features and gold of N items as tensors on one device, from which batches are cut.

    Args:
        annotations: the crowd's L labels.
        x: (N, ...) features, in the order of `annotations.item_ids`.
        gold: (N,) class numbers or true values in that order, with -1 (for ratings, NaN) where unknown.
        weight: (L,) how much each label counts.
        previous: (L,) in sequences, the tag that the same annotator gave the token before.
        lengths: in sequences, how many consecutive items each one has. A sequence stays together, and batch sizes
            then count sequences.
        annotator_features: (R, K) numbers. By default they are made from `annotations.annotator_table`.
        label_features: (L, K) numbers, or the names of the labels' columns to make them from.
        fitted: the labels of an earlier fit, whose means and categories those features are to be encoded with.
        device: where the tensors are kept.

    Example:
        >>> data = pplcrowd.data.CrowdData(pplcrowd.Annotations.from_wide([[0, 0], [1, None], [1, 0]]))
        >>> batch = data.batch(np.array([1, 2]))
        >>> batch.item, batch.label, batch.scale
        (tensor([0, 1, 1]), tensor([1, 1, 0]), 1.5)
    """

    def __init__(
        self,
        annotations: Annotations,
        x: FeatureSource | Tensor | np.ndarray | None = None,
        gold: np.ndarray | None = None,
        *,
        weight: np.ndarray | None = None,
        previous: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
        annotator_features: np.ndarray | None = None,
        label_features: np.ndarray | Sequence[str] | None = None,
        fitted: Annotations | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        of_annotators: Any = annotator_features
        if of_annotators is None:
            of_annotators = side_tables.annotator_features(annotations, fitted)
        of_labels: Any = label_features
        if not isinstance(label_features, np.ndarray):
            of_labels = side_tables.label_features(annotations, label_features, fitted)
        self.annotations = annotations
        self.sizes = Sizes.with_features(annotations, of_annotators, of_labels)
        self.device = torch.device(device)
        if isinstance(x, np.ndarray | Tensor):
            x = TensorSource(torch.as_tensor(x, dtype=torch.get_default_dtype()))
        for name, rows in (("x", x), ("gold", gold)):
            if rows is not None and len(rows) != annotations.n_items:
                raise InputError(f"{name} has {len(rows)} rows for {annotations.n_items} labelled items.")
        self.x = x
        self.lengths = lengths
        self.counts = np.bincount(annotations.item, minlength=annotations.n_items)
        self.starts = np.cumsum(self.counts) - self.counts
        self._resident = None if x is None or x.tensor is None else _for_networks(x.tensor, self.device)
        given = dict(zip(_ARRAYS, (gold, weight, previous, of_annotators, of_labels), strict=True))
        self.labels = Batch(
            self.sizes,
            index=torch.arange(annotations.n_items, device=self.device),
            item=self._put(annotations.item),
            annotator=self._put(annotations.annotator),
            label=self._put(annotations.label),
            host_annotator=annotations.annotator,
            lengths=lengths,
            **{name: self._put(np.asarray(array)) for name, array in given.items() if array is not None},  # type: ignore[arg-type]
        )
        """Every label and no features."""

    def __len__(self) -> int:
        """The number of items, or of sequences."""
        return self.sizes.n_items if self.lengths is None else len(self.lengths)

    def to(self, device: torch.device) -> CrowdData:
        """The same data on another device."""
        other = CrowdData(self.annotations, self.x, **self.arrays(), device=device)
        other.sizes, other.labels = self.sizes, replace(other.labels, sizes=self.sizes)
        return other

    def arrays(self) -> dict[str, Any]:
        """The arguments that make this data again from its annotations, but for `x`."""
        found = {
            name: each.cpu().numpy() for name in _ARRAYS if (each := getattr(self.labels, name)) is not None
        }
        return found if self.lengths is None else found | {"lengths": self.lengths}

    def sample(self) -> Batch:
        """A small batch that has labels, on which to try a model."""
        first = self.annotations.item[0]
        if self.lengths is not None:
            first = np.searchsorted(np.cumsum(self.lengths), first, "right")
        return self.batch(np.unique([first, (first + 1) % len(self)]))

    def replace(self, *, features: bool = True, **changes: Tensor | None) -> CrowdData:
        """A view of this data with other `gold`, `weight` or `previous` tensors, or with no features."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, labels=replace(self.labels, **changes))  # type: ignore[arg-type]
        if not features:
            other.x = other._resident = None
        return other

    @property
    def unchecked(self) -> bool:
        """Whether no label can be compared with another annotator's or with gold.

        A rare class then cannot be told from noise, and a fit that learned the class shares would erase it.
        """
        labels = self.annotations
        return self.labels.gold is None and labels.n_labels - labels.n_repeats == labels.n_items

    @property
    def undisputed(self) -> bool:
        """Whether no label is contradicted, by another label or by gold."""
        item, label, gold = self.annotations.item, self.annotations.label, self.labels.gold
        if ((item[1:] == item[:-1]) & (label[1:] != label[:-1])).any():
            return False
        return gold is None or bool(((gold < 0) | (gold == self._put(label[self.starts]))).all())

    @property
    def sparse(self) -> bool:
        """Whether batches get their features as `SparseRows`."""
        return self.x is not None and _stays_sparse(self.x)

    def full(self) -> Batch:
        """All the data as one batch."""
        if self.x is None:
            return self.labels
        x = self._resident if self._resident is not None else self.features(np.arange(self.sizes.n_items))
        return replace(self.labels, x=x)

    def features(self, items: np.ndarray) -> Tensor | None:
        if self._resident is not None:
            return self._resident.index_select(0, self._put(items))
        return None if self.x is None else take_features(self.x, items, self.device)

    def batch(self, rows: np.ndarray, among: int | None = None) -> Batch:
        """The given items (or sequences), standing in for `among` of them: by default for all."""
        items, lengths = rows, None
        if self.lengths is not None:
            lengths = self.lengths[rows]
            items = spans((np.cumsum(self.lengths) - self.lengths)[rows], lengths)
        counts = self.counts[items]
        host_picks = spans(self.starts[items], counts)
        index, picks, whole = self._put(items), self._put(host_picks), self.labels
        return Batch(
            self.sizes,
            index=index,
            item=self._put(np.repeat(np.arange(len(items)), counts)),
            annotator=whole.annotator.index_select(0, picks),
            label=_pick(whole.label, picks),
            host_annotator=self.annotations.annotator[host_picks],
            scale=(among or len(self)) / len(rows),
            x=self.features(items),
            gold=_pick(whole.gold, index),
            weight=_pick(whole.weight, picks),
            previous=_pick(whole.previous, picks),
            annotator_features=whole.annotator_features,
            label_features=_pick(whole.label_features, picks),
            lengths=lengths,
        )

    def split(
        self, batch_size: int, rng: np.random.Generator | None = None, rows: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """One pass over `rows` (default: all) in parts of nearly equal size, shuffled if `rng` is given.

        Equal sizes mean that no last batch of one item upsets batch normalisation or the gradient.
        """
        rows = np.arange(len(self)) if rows is None else rows
        if len(rows) <= batch_size:
            return [rows]
        return np.array_split(rows if rng is None else rng.permutation(rows), -(-len(rows) // batch_size))

    def batches(
        self, batch_size: int, rng: np.random.Generator | None = None, rows: np.ndarray | None = None
    ) -> Iterator[Batch]:
        """The batches of one pass, as `split` cuts it."""
        if rows is None and len(self) <= batch_size:
            yield self.full()
            return
        for part in self.split(batch_size, rng, rows):
            yield self.batch(part, None if rows is None else len(rows))

    def _put(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)


def _pick(values: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if values is None else values.index_select(0, rows)
