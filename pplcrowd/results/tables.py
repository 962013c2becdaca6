"""Numbers turned back into tables with the user's ids and class names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplcrowd.data.annotations import Annotations
from pplcrowd.registry import label_kind

INTERVAL = (0.05, 0.95)
_TIED = 1e-6  # sums in another order differ by rounding


def winners(probabilities: np.ndarray) -> np.ndarray:
    """Whether each cell is its row's best, or ties with it."""
    return probabilities >= probabilities.max(1, keepdims=True) - _TIED


def most_likely(probabilities: np.ndarray) -> np.ndarray:
    """Each row's best column. A tie goes to the class that comes first."""
    return winners(probabilities).argmax(1)


def prediction_table(ids: pd.Index, classes: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
    """label, confidence, and p_<class> for each class."""
    best = most_likely(probabilities)
    index = ids.rename("item")
    table = pd.DataFrame(probabilities, index=index, columns=[f"p_{name}" for name in classes], copy=False)
    table.insert(0, "label", pd.Index(classes).take(best).array)
    table.insert(1, "confidence", probabilities[np.arange(len(best)), best])
    return table


def item_table(annotations: Annotations, probabilities: np.ndarray) -> pd.DataFrame:
    table = prediction_table(annotations.item_ids, _classes(annotations), probabilities)
    table.insert(2, "n_labels", np.bincount(annotations.item, minlength=annotations.n_items))
    return table


def annotator_table(annotations: Annotations, confusions: np.ndarray, accuracy: np.ndarray) -> pd.DataFrame:
    """From mean confusions (R, C, C) and draws of accuracy (S, R). One draw is a point estimate."""
    recalls = np.diagonal(confusions, axis1=1, axis2=2).T.astype(float)
    return pd.DataFrame(
        {
            "n_labels": np.bincount(annotations.annotator, minlength=annotations.n_annotators),
            **with_interval("accuracy", accuracy),
            **{f"recall_{name}": recall for name, recall in zip(_classes(annotations), recalls, strict=True)},
        },
        index=annotations.annotator_ids.rename("annotator"),
    )


def annotators_from_draws(annotations: Annotations, draws: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """n_labels, and `with_interval` of each of the draws (S, R), by name."""
    columns = {"n_labels": np.bincount(annotations.annotator, minlength=annotations.n_annotators)}
    for name, values in draws.items():
        columns |= with_interval(name, values)
    return pd.DataFrame(columns, index=annotations.annotator_ids.rename("annotator"))


def with_interval(name: str, draws: np.ndarray) -> dict[str, np.ndarray]:
    """Columns for the mean of draws (S, R) and their 90% interval, which is empty when S is 1."""
    draws = draws.astype(float)
    low, high = (
        np.quantile(draws, INTERVAL, axis=0) if len(draws) > 1 else np.full((2, draws.shape[1]), np.nan)
    )
    return {name: draws.mean(0), f"{name}_low": low, f"{name}_high": high}


def coordinates(annotations: Annotations) -> dict[str, np.ndarray]:
    """The user's names for each kind of axis."""
    names = {"annotator": annotations.annotator_ids.to_numpy(), "item": annotations.item_ids.to_numpy()}
    if annotations.classes is not None and not label_kind(annotations.task).several_answers:
        names |= {"true_class": annotations.classes, "given_class": annotations.classes}
    return names


def with_coords(dataset: xr.Dataset, coords: Mapping[str, Any]) -> xr.Dataset:
    """The dataset with those of the `coords` that label one of its axes."""
    return dataset.assign_coords(
        {dim: np.asarray(names) for dim, names in coords.items() if dim in dataset.dims}
    )


def confusion_array(annotations: Annotations, confusions: np.ndarray) -> xr.DataArray:
    classes = _classes(annotations)
    names = {"annotator": annotations.annotator_ids.to_numpy(), "true_class": classes, "given_class": classes}
    return xr.DataArray(confusions, dims=list(names), coords=names, name="confusion")


def _classes(annotations: Annotations) -> np.ndarray:
    assert annotations.classes is not None
    return annotations.classes
