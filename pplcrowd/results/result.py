"""What a fit found, in the user's own ids and class names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import match_ids
from pplcrowd.registry import label_kind


@dataclass(frozen=True)
class Estimates:
    """The part of a result that a method works out."""

    items: pd.DataFrame
    """By item, as labels.csv."""
    annotators: pd.DataFrame
    """By annotator, as annotators.csv."""
    confusions: xr.DataArray | None = None
    """(annotator, true_class, given_class); None for ratings."""
    posterior: Mapping[str, xr.Dataset] | None = None
    """The ArviZ groups by name, which may be worked out only when they are read; None for a point estimate."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values on how the method went about it, such as what `auto` chose and why."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    """Further numeric arrays that a task keeps, such as sentence lengths."""
    latents: xr.Dataset | None = None
    """The centre of each of the model's latents, as `named_latents` gives it."""


@dataclass(frozen=True, kw_only=True)
class Result(Estimates):
    """Everything about a fit but its network. Analyses and the report read this alone."""

    task: str
    method: str
    inference: str
    annotations: Annotations
    """The labels as fitted. Its `gold` holds the true labels that were given, and its `content` each
    item's text or image path."""
    history: pd.DataFrame
    """stage, epoch, loss."""
    has_features: bool = False
    """Whether the fit had features, and so has a model for new items."""
    notes: tuple[str, ...] = ()
    """What was left out, merged or assumed."""
    warnings: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    """As the fit resolved them. None marks one that the method has no use for."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The same as the user stated them, with None where one was left to the method."""

    @property
    def probabilities(self) -> pd.DataFrame:
        """Items × classes."""
        names = label_kind(self.task).class_names(self.annotations)
        classes: Any = [] if names is None else names
        return self.items[[f"p_{name}" for name in classes]].set_axis(classes, axis=1)

    @property
    def label_codes(self) -> np.ndarray:
        """(N,) each item's inferred label as a position in the classes."""
        codes, distinct = pd.factorize(self.items["label"], use_na_sentinel=False)  # Looking up text is slow.
        return pd.Index(self.annotations.classes).get_indexer(distinct)[codes]

    @property
    def has_gold(self) -> np.ndarray:
        """(N,) whether the item's true label was given."""
        labels = self.annotations
        known = np.zeros(labels.n_items, dtype=bool)
        if labels.gold is not None:
            places = match_ids(labels.gold.index, labels.item_ids)
            known[places[places >= 0]] = True
        return known
