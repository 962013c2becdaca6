"""pplcrowd's rows in the benchmark: its defaults, and `auto` with one ingredient taken out at a time."""

from functools import partial
from typing import Any

import pandas as pd

import pplcrowd
from experiments.datasets import Dataset
from pplcrowd.data.features.matching import item_ids

ABLATION = "auto, "


def fit(
    data: Dataset, seed: int, method: str = "auto", gold: Any = None, **arguments: Any
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Class probabilities for the training items, and with features for the test items."""
    if data.X_train is None:
        aggregator = pplcrowd.Aggregator(method, random_state=seed, **arguments).fit(data.labels, gold)
        return aggregator.result_.probabilities, None
    fitted = pplcrowd.CrowdClassifier(method, random_state=seed, **arguments).fit(
        data.X_train, data.labels, gold
    )
    test = pd.DataFrame(fitted.predict_proba(data.X_test), item_ids(data.X_test), fitted.classes_)
    return fitted.result_.probabilities, test


WITH_FEATURES = {
    "pplcrowd lfcx": partial(fit, method="lfcx"),
    "pplcrowd auto": fit,
    ABLATION + "no cross-fitting (`hierarchical`)": partial(fit, method="hierarchical"),
}
LABELS_ONLY = {
    **{
        f"pplcrowd {name}": partial(fit, method=name)
        for name in ("dawid-skene", "mace", "ibcc", "ebcc", "bwa")
    },
    "pplcrowd auto": fit,
}
ORDER = sorted(
    WITH_FEATURES | LABELS_ONLY, key=lambda row: (row.startswith(ABLATION), row == "pplcrowd auto")
)
"""Of the rows in a table, after the peers'."""
