"""Finding the items that someone should look at."""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.runs import as_result, has_gold, is_slip, label_codes, vote_counts
from pplcrowd.results.result import Result

SURE = 0.8
"""A label with less confidence is doubtful."""


def review_items(run: Any) -> pd.DataFrame:
    """The items, the most likely mislabelled first, with the flags `doubtful` and `overruled`.

    For classes and tags, `majority` is the commonest answer, and `tied` says that there are several. An item
    is doubtful under 80% confidence, and overruled when another class has more votes than its label.

    For ratings, `mean` and `spread` are those of the item's ratings, and `n_slips` counts those that the fit set
    aside. Items with a slip come first, then the widest spreads. An item is doubtful with a slip or over twice the
    usual spread, and overruled when its label is over 2 sd from the mean.
    """
    result = as_result(run)
    table = item_flags(result)
    return table.iloc[np.argsort(-doubt_of(table), kind="stable")]


def item_flags(result: Result) -> pd.DataFrame:
    """`review_items` in the order of the result."""
    return _ratings(result) if result.task == "regression" else _classes(result)


def doubt_of(table: pd.DataFrame) -> np.ndarray:
    if "confidence" in table:
        return 1 - table["confidence"].to_numpy()
    spread = table["spread"].fillna(0)
    return np.where(table["gold"], 0, spread + (table["n_slips"] > 0) * (spread.max() + 1))


def _classes(result: Result) -> pd.DataFrame:
    labels, best = result.annotations, label_codes(result)
    votes, rows = vote_counts(labels), np.arange(labels.n_items)
    most = votes.max(axis=1).toarray().ravel()
    row = np.repeat(rows.astype(np.int32), np.diff(votes.indptr))
    leads = np.flatnonzero(votes.data == most[row])[::-1]
    overruled = np.bincount(labels.item[labels.label == best[labels.item]], minlength=len(rows)) < most
    majority = best.copy()
    majority[row[leads]] = votes.indices[leads]
    table = result.items[[name for name in result.items if not name.startswith("p_")]]
    return table.assign(
        majority=pd.Categorical.from_codes(np.where(overruled, majority, best), pd.Index(labels.classes)),
        tied=np.bincount(row[leads], minlength=len(rows)) > 1,
        gold=has_gold(result),
        doubtful=table["confidence"] < SURE - 1e-6,
        overruled=overruled,
    )


def _ratings(result: Result) -> pd.DataFrame:
    labels, table, gold = result.annotations, result.items, has_gold(result)
    n = np.bincount(labels.item, minlength=labels.n_items)
    mean = np.bincount(labels.item, labels.label, len(n)) / n
    squares = np.bincount(labels.item, (labels.label - mean[labels.item]) ** 2, len(n))
    spread = np.sqrt(squares / np.where(n > 1, n - 1, np.nan))
    slips = np.bincount(labels.item[is_slip(result)], minlength=len(n))
    usual = np.sqrt(squares[slips == 0].sum() / max(1, (n - 1)[slips == 0].sum()))
    # Gold has an sd of 0, so it is held against the mean's own error. The last term allows for rounding.
    sd = np.where(gold, usual / np.sqrt(n), table["sd"]) + 1e-5 * np.abs(labels.label).max()
    return table.assign(
        mean=mean,
        spread=spread,
        n_slips=slips,
        gold=gold,
        doubtful=((spread > 2 * usual) | (slips > 0)) & ~gold,
        overruled=np.abs(table["label"].to_numpy() - mean) > 2 * sd,
    )
