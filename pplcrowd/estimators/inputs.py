"""Bringing labels, gold and features together, and saying what was left out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.matching import Images, Texts
from pplcrowd.data.gold import as_gold, check_gold_classes
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.errors import InputError, some


def with_gold_labels(
    labels: Annotations, gold: Any, notes: list[str]
) -> tuple[Annotations, np.ndarray | None]:
    """The labels with `gold` joined to any that they came with, and that as a vector: -1 or NaN if unknown."""
    given = None if gold is None else as_gold(gold, labels.task)
    if given is not None and len(given) and (match_ids(given.index, labels.item_ids) < 0).all():
        raise InputError(
            f"None of the gold items ({some(given.index)}) is among the labelled items ({some(labels.item_ids)})."
        )
    sources = [series for series in (labels.gold, given) if series is not None and len(series)]
    if not sources:
        return replace(labels, gold=None), None
    if labels.classes is not None:
        if given is not None:
            check_gold_classes(given, labels.classes)
        labels = labels.with_classes(np.concatenate([series.to_numpy(object) for series in sources]))
    classes = labels.classes
    vector = np.full(labels.n_items, np.nan if classes is None else -1)
    for series in sources:  # the user's own come last, and win
        place = match_ids(series.index, labels.item_ids)
        values = series.to_numpy(float) if classes is None else match_classes(series, classes)
        if classes is not None and (values < 0).any():
            raise InputError(f"The gold labels {some(series[values < 0])} match several of the classes.")
        vector[place[place >= 0]] = values[place >= 0]
        if (place < 0).any():
            notes.append(f"Left out the gold labels of items that nobody labelled: {(place < 0).sum():,}.")
    known = ~np.isnan(vector) if classes is None else vector >= 0
    if not known.any():
        return replace(labels, gold=None), None
    notes.append(f"Items whose true label is fixed by gold: {known.sum():,}.")
    names = vector[known] if classes is None else classes[vector[known]]
    return replace(labels, gold=pd.Series(names, index=labels.item_ids[known], name="gold")), vector


def with_content(labels: Annotations, X: Any) -> Annotations:
    """Keep each item's text or image path for the report. `X` has one row per item."""
    if isinstance(X, Texts):
        return replace(labels, content=pd.Series(X.values.tolist(), index=labels.item_ids))
    if isinstance(X, Images):
        paths = [str(Path(path).absolute()) for path in X.values]
        return replace(labels, content=pd.Series(paths, index=labels.item_ids))
    return labels
