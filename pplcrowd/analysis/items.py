"""Finding the items that someone should look at."""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.runs import review_of


def review_items(run: Any) -> pd.DataFrame:
    """The items, the most likely mislabelled first, with the flags `doubtful` and `overruled`.

    For classes and tags, `majority` is the commonest answer, and `tied` says that there are several. An item
    is doubtful under 80% confidence, and overruled when another class has more votes than its label.

    For ratings, `mean` and `spread` are those of the item's ratings, and `n_slips` counts those that the fit set
    aside. Items with a slip come first, then the widest spreads. An item is doubtful with a slip or over twice the
    usual spread, and overruled when its label is over 2 sd from the mean.

    Args:
        run: a fitted estimator or a run folder.

    Returns:
        A row for each item, by its id, with its label and those columns.
    """
    review = review_of(run)
    table = review.item_flags()
    return table.iloc[np.argsort(-review.doubt(table), kind="stable")]
