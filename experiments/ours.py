"""pplcrowd's rows in the benchmark: its defaults, and `auto` with one ingredient taken out at a time."""

from functools import partial
from typing import Any
from unittest.mock import patch

import pandas as pd

import pplcrowd
from experiments.datasets import Dataset
from pplcrowd.data.features.matching import item_ids
from pplcrowd.methods.auto.classification.fit import Auto
from pplcrowd.methods.table import METHODS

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


def ablated(recipe: Auto, data: Dataset, seed: int) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    with patch.dict(METHODS["classification"], auto=recipe.method()):
        return fit(data, seed)


WITH_FEATURES = {
    "pplcrowd lfcx": partial(fit, method="lfcx"),
    "pplcrowd auto": fit,
    ABLATION + "no cross-fitting (`hierarchical`)": partial(fit, method="hierarchical"),
    ABLATION + "one round": partial(ablated, Auto(rounds=1)),
    ABLATION + "kernels only": partial(ablated, Auto(networks=False)),
    ABLATION + "class offsets not shrunk": partial(ablated, Auto(crowd_bias=0)),
    ABLATION + "votes not discounted": partial(ablated, Auto(temper=False)),
}
LABELS_ONLY = {
    **{
        f"pplcrowd {name}": partial(fit, method=name)
        for name in ("dawid-skene", "mace", "ibcc", "ebcc", "bwa")
    },
    "pplcrowd auto": fit,
    ABLATION + "no anchor": partial(ablated, Auto(anchor=0)),
    ABLATION + "copies not merged": partial(ablated, Auto(copies=False)),
    ABLATION + "rules taken for people": partial(ablated, Auto(rules=False)),
    ABLATION + "votes not discounted": partial(ablated, Auto(temper=False)),
}
ORDER = sorted(
    WITH_FEATURES | LABELS_ONLY, key=lambda row: (row.startswith(ABLATION), row == "pplcrowd auto")
)
"""Of the rows in a table, after the peers'."""
