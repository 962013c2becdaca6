"""Being cloned for scikit-learn's cross-validation, which tells an estimator nothing of its fold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold import as_gold
from pplcrowd.data.ids import match_ids
from pplcrowd.data.notes import warn
from pplcrowd.errors import InputError, some

RECODED = (
    "scikit-learn's cross_val_predict cannot give probabilities for a y with a column for each annotator, as it "
    "numbers the labels of each column anew. Use method='predict', or loop over the folds and call predict_proba. "
    "If this is not cross_val_predict, give y as a DataFrame."
)


def may_be_recoded(y: Any) -> bool:
    """Whether `y` has the form that `cross_val_predict` gives to a wide table when it is asked for probabilities."""
    return isinstance(y, np.ndarray) and y.dtype == int and y.ndim == 2 and y.shape[1] > 1 and y.min() >= 0


def gold_by_item(gold: Any, y: Any, labels: Annotations, is_clone: bool, notes: list[str]) -> Any:
    """The `gold` for a wide table `y`, by item. A clone may have only a fold of the rows that the gold speaks of."""
    if gold is None or labels.row_ids is None:
        return gold
    is_vector = np.ndim(gold) == 1 and not isinstance(gold, pd.Series | Mapping)
    keeps_index = isinstance(y, pd.DataFrame | pd.Series | Annotations)
    if is_clone and not is_vector and not keeps_index and labels.row_ids.equals(pd.RangeIndex(len(y))):
        # scikit-learn cuts a Series to the fold only if it has every row, and then most of its rows are empty.
        is_vector = isinstance(gold, pd.Series) and gold.hasnans and gold.index.is_monotonic_increasing
        if not is_vector or len(gold) != labels.n_rows:
            raise InputError(
                "In cross-validation, as in GridSearchCV or permutation_test_score, each fold of an array y is "
                "numbered anew, so gold by row number would land on other rows. Give gold as a list with an entry "
                "for each row and None where there is none, or give y as a pandas DataFrame."
            )
    if is_vector and len(gold) == labels.n_rows:
        values = gold.detach().cpu().numpy() if hasattr(gold, "detach") else gold
        gold = pd.Series(values if isinstance(values, np.ndarray) else list(values), labels.row_ids)
    if not is_clone:
        return gold
    if isinstance(gold, pd.Series) and gold.isna().all():
        return None
    given = as_gold(gold, labels.task)
    if len(own := given[match_ids(given.index, labels.row_ids) >= 0]):
        return own
    warn(
        notes,
        f"None of the gold items ({some(given.index)}) is among the rows of this fold, so it has no gold.",
    )
    return None
