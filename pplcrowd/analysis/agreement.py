"""Does the fitted model reproduce how often annotators agree?"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.analysis.runs import as_result
from pplcrowd.errors import InputError
from pplcrowd.results.tables import INTERVAL


def check_agreement(fit: Any, *, min_shared: int = 10, most_pairs: int = 1000) -> pd.DataFrame:
    """A posterior predictive check of how often each pair of annotators agrees.

    Args:
        fit: a fitted estimator or a run folder. It must have a posterior.
        min_shared: the fewest items that a pair must share to get a row.
        most_pairs: the most rows. The pairs who share most items come first.

    Returns:
        A row for each pair. `observed` is how often their labels agree. `predicted`, with its 90% interval, is the
        same in labels that the model simulates, and `p_value` is the share of simulations that agree more, ties
        counted half. A value near 0 marks two who agree more than their accuracies explain: they copy, or share a
        blind spot. `attrs["overall"]` has the same figures over all pairs of annotators.
    """
    result = as_result(fit)
    labels = result.annotations
    if result.confusions is None:
        raise InputError(f"check_agreement compares classes, and this is a {result.task} fit.")
    if result.posterior is None:
        raise InputError(f"This {result.method} fit has no posterior to simulate from. Fit by svi or nuts.")
    if "posterior_predictive" not in result.posterior:
        raise InputError("This fit is too large to keep simulated labels. Check a fit to some of the items.")
    simulated = result.posterior["posterior_predictive"]["label"].to_numpy().reshape(-1, labels.n_labels)
    shape = (labels.n_annotators, labels.n_items * labels.n_classes)

    def pair_counts(label: np.ndarray) -> Any:
        """(R, R) pairs of equal labels on one item."""
        cells = labels.item.astype(np.int64) * labels.n_classes + label
        votes = sparse.csr_array((np.ones(len(cells)), (labels.annotator, cells)), shape=shape)
        return votes @ votes.T

    every = pair_counts(np.zeros_like(labels.label))
    shared, total = sparse.triu(every, 1, format="coo"), every.sum() - every.trace()
    if not total:
        raise InputError("No two annotators labelled the same item, so there is no agreement to check.")
    order = np.lexsort((shared.col, shared.row, -shared.data))[:most_pairs]
    order = order[shared.data[order] >= min_shared]
    first, second, n_shared = shared.row[order], shared.col[order], shared.data[order]

    def agreement(label: np.ndarray) -> np.ndarray:
        counts = pair_counts(label)
        of_pairs = counts[first, second] / n_shared if len(order) else []
        return np.r_[of_pairs, (counts.sum() - counts.trace()) / total]

    observed, draws = agreement(labels.label), np.stack([agreement(label) for label in simulated])
    low, high = np.quantile(draws, INTERVAL, axis=0)
    table = pd.DataFrame({"n_shared": np.r_[n_shared, total / 2].astype(np.int64), "observed": observed})
    table = table.assign(predicted=draws.mean(0), predicted_low=low, predicted_high=high)
    table["p_value"] = (draws > observed).mean(0) + 0.5 * (draws == observed).mean(0)
    names = [labels.annotator_ids[first], labels.annotator_ids[second]]
    pairs = table.iloc[:-1].set_axis(pd.MultiIndex.from_arrays(names, names=["annotator", "other"]))
    pairs.attrs["overall"] = table.iloc[-1].to_dict()
    return pairs
