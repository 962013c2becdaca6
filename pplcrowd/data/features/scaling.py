"""Standardising numbers of any size, in one pass over data that need not fit in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

LIMIT = 10.0  # in standard deviations: a nearly constant column cannot blow up on a new item
CHUNK_VALUES = 2**22
SAMPLE_VALUES = 2**22


@dataclass
class Scaler:
    """(x - centre) / scale along axis 1, clipped to ±LIMIT. A missing value becomes 0, the mean.

    A constant column has an infinite scale, so it is 0 for ever: nothing was learned about it.
    """

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, blocks: Iterable[np.ndarray], sample: np.ndarray | None = None) -> "Scaler":
        """From (rows, columns) blocks. A `sample` of rows lets it see through wild outliers."""
        counts, means, sds = (np.stack(part) for part in zip(*map(_moments, blocks), strict=True))
        _, centre, between = _moments(means, counts)
        _, within, spread = _moments(sds, counts)
        scale = np.hypot(between, np.hypot(within, spread))
        if sample is not None:
            centre, scale = _without_outliers(sample, centre, scale)
        return cls(centre, np.where(scale > 1e-13 * np.abs(centre), scale, np.inf))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Float32, of the same shape."""
        along = (-1,) + (1,) * (values.ndim - 2)
        exact = np.float32 if values.dtype == np.uint8 else np.float64
        with np.errstate(over="ignore", invalid="ignore"):
            z = np.subtract(values, self.centre.reshape(along), dtype=exact)
            z /= self.scale.reshape(along).astype(exact)
        z = np.clip(z, -LIMIT, LIMIT, out=z).astype(np.float32, order="C", copy=False)
        z[np.isnan(z)] = 0
        return z


def chunks(n_rows: int, row_size: int) -> Iterator[np.ndarray]:
    """Consecutive row numbers, a few million values at a time."""
    step = max(1, CHUNK_VALUES // max(1, row_size))
    return (np.arange(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def sample_rows(n_rows: int, row_size: int, most: int = 4096) -> np.ndarray:
    """Row numbers spread evenly over the data."""
    count = min(n_rows, most, max(128, SAMPLE_VALUES // max(1, row_size)))
    return np.linspace(0, n_rows - 1, count).round().astype(np.int64)


def _moments(block: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    """Count, mean and standard deviation of each column's known values, with no overflow or underflow."""
    values = block.astype(np.float64)
    missing = np.isnan(values)
    values[missing] = 0
    weights = ~missing if weights is None else weights
    # A power of two divides exactly.
    unit = np.ldexp(1.0, np.frexp(np.abs(values).max(0))[1] - 1)
    values /= unit
    count = weights.sum(0)
    total = np.maximum(count, 1)
    mean = (values * weights).sum(0) / total
    mean += ((values - mean) * weights).sum(0) / total  # the rounding error of a long sum
    values -= mean
    return count, mean * unit, np.sqrt((values * values * weights).sum(0) / total) * unit


def _without_outliers(sample: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
    """Use the middle 98% of a column where a few cells, such as a code 999999, would flatten the rest."""
    ordered = np.sort(sample.astype(np.float64), axis=0)  # missing values go last
    known = (~np.isnan(ordered)).sum(0)
    cut, columns = np.where(known >= 20, np.ceil(known / 100), 0).astype(int), np.arange(sample.shape[1])
    low, high = ordered[cut, columns], ordered[known - 1 - cut, columns]
    _, inner_centre, inner_scale = _moments(np.clip(ordered, low, high))
    wild = (high > low) & (scale / 30 > inner_scale)
    return np.where(wild, inner_centre, centre), np.where(wild, inner_scale, scale)
