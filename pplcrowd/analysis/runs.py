"""Getting the result out of whatever the user has, and the vectors that several analyses need from it."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError
from pplcrowd.results.folder import load_run
from pplcrowd.results.result import Result


def as_result(run: Any) -> Result:
    """The result of a fitted estimator or a run folder."""
    if isinstance(run, str | PathLike):
        return load_run(Path(run))[0]
    result = getattr(run, "result_", run)
    if isinstance(result, Result):
        return result
    if hasattr(run, "fit"):
        raise InputError(f"This {type(run).__name__} is not a fitted pplcrowd estimator. Call fit first.")
    raise InputError(f"Give a fitted estimator or a run folder, not {type(run).__name__}.")


def label_codes(result: Result) -> np.ndarray:
    """(N,) each item's inferred label as a position in the classes."""
    return pd.Index(result.annotations.classes).get_indexer(result.items["label"])


def has_gold(result: Result) -> np.ndarray:
    """(N,) whether the item's true label was given."""
    labels = result.annotations
    known = np.zeros(labels.n_items, dtype=bool)
    if labels.gold is not None:
        places = match_ids(labels.gold.index, labels.item_ids)
        known[places[places >= 0]] = True
    return known


def is_slip(result: Result) -> np.ndarray:
    """(n_labels,) whether the fit set the rating aside as a slip, such as 38 for 3.8."""
    slips = np.zeros(result.annotations.n_labels, dtype=bool)
    slips[result.extras.get("slips", [])] = True
    return slips


def vote_counts(labels: Annotations) -> sparse.csr_array:
    """(N, C)"""
    votes = np.ones(labels.n_labels, np.int32), (labels.item.astype(np.int32), labels.label.astype(np.int32))
    return sparse.csr_array(votes, shape=(labels.n_items, labels.n_classes))
