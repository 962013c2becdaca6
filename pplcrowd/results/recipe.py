"""A posterior whose large groups are worked out from a few arrays when they are first read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.migrate_accuracy import with_accuracy

SUMMARY = "summary"
"""Asks a recipe for the short form of the group `posterior` that a run's file holds."""
_RECOUNTED = "recounted_accuracy"
_SMALL = 500_000  # numbers: 2 MB, which a run stores as they are
_SHORT_FILE = (
    "This file holds only part of the posterior, as the rest is quickly worked out again. "
    "For all of it, call to_arviz() on the run that pplcrowd.load opens."
)


@dataclass(frozen=True)
class Recipe:
    """JSON values and arrays from which, with the run's labels, `make_group` makes each group."""

    groups: list[str]
    n_values: int
    """About how many numbers the groups have."""
    note: str | None
    meta: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def make(self, name: str, labels: Annotations) -> xr.Dataset:
        from pplcrowd.results.export import make_group  # it imports torch

        made = make_group(self, labels, name)
        if name in ("posterior", SUMMARY) and _RECOUNTED in self.arrays:
            return with_accuracy(made, self.arrays[_RECOUNTED])
        return made


class Posterior(Mapping[str, xr.Dataset]):
    """The ArviZ groups by name. `kept` has those that the recipe does not make, and any short form of `posterior`."""

    def __init__(self, recipe: Recipe, labels: Annotations, kept: Mapping[str, xr.Dataset]) -> None:
        self.recipe, self.labels, self.kept = recipe, labels, dict(kept)
        self._made: dict[str, xr.Dataset] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.kept, *self.recipe.groups]))

    def __len__(self) -> int:
        return len({*self.kept, *self.recipe.groups})

    def __contains__(self, name: object) -> bool:
        return name in self.recipe.groups or name in self.kept

    def __getitem__(self, name: str) -> xr.Dataset:
        if name not in self._made:
            made = self.recipe.make(name, self.labels) if name in self.recipe.groups else self.kept[name]
            if name == "posterior":
                made = made.copy()
                made.attrs.pop("stored", None)
                made.attrs |= {"note": self.recipe.note} if self.recipe.note else {}
            self._made[name] = made
        return self._made[name]


def to_store(
    posterior: Mapping[str, xr.Dataset], labels: Annotations
) -> tuple[dict[str, xr.Dataset], Recipe | None]:
    """The groups for the file of a run with these `labels`, and the recipe for any that it lacks."""
    if (
        not isinstance(posterior, Posterior)
        or posterior.recipe.n_values <= _SMALL
        or not same_labels(posterior.labels, labels)
    ):
        return dict(posterior), None
    kept = dict(posterior.kept)
    short = kept["posterior"] if "posterior" in kept else posterior.recipe.make(SUMMARY, labels)
    return kept | {"posterior": short.assign_attrs(stored=_SHORT_FILE)}, posterior.recipe


def same_labels(one: Annotations, other: Annotations) -> bool:
    parts = ("item", "annotator", "label", "item_ids", "annotator_ids", "classes")
    return one is other or all(np.array_equal(getattr(one, part), getattr(other, part)) for part in parts)


def note_on(posterior: Mapping[str, xr.Dataset]) -> str | None:
    """What was thinned or left out. It makes no group."""
    return (
        posterior.recipe.note
        if isinstance(posterior, Posterior)
        else posterior["posterior"].attrs.get("note")
    )
