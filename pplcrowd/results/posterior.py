"""Posterior draws as ArviZ groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pplcrowd import __version__
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.summary import Reliability
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.results.tables import coordinates

GROUP_VALUES = 10_000_000
"""The most numbers that one group holds."""

Variables = Mapping[str, tuple[tuple[str, ...], np.ndarray]]
"""By name: the axes' names and the values."""


def group(variables: Variables, coords: Mapping[str, np.ndarray], inference: str, **attrs: str) -> xr.Dataset:
    """One ArviZ group. Axes that `coords` does not name are numbered."""
    dataset = xr.Dataset(dict(variables))
    named = {dim: coords[dim] if dim in coords else np.arange(size) for dim, size in dataset.sizes.items()}
    about = {
        "inference_library": "pplcrowd",
        "inference_library_version": __version__,
        "inference": inference,
    }
    return dataset.assign_coords(named).assign_attrs(about | attrs)


def classification_groups(
    model: CrowdModel, data: CrowdData, draws: Draws, reliability: Reliability, inference: str
) -> dict[str, xr.Dataset]:
    sizes = data.sizes
    draws = draws.thinned(max(2, GROUP_VALUES // (sizes.n_annotators * sizes.n_classes**2 * draws.n_chains)))
    confusion, accuracy = (
        np.stack([part.cpu().numpy() for part in parts]).reshape(
            draws.n_chains, draws.n_draws, *parts[0].shape
        )
        for parts in zip(*map(reliability, draws), strict=True)
    )
    variables = {
        "confusion": (("chain", "draw", "annotator", "true_class", "given_class"), confusion),
        "accuracy": (("chain", "draw", "annotator"), accuracy),
    }
    return {"posterior": group(variables, coordinates(data.annotations), inference)}


def as_arviz(groups: Mapping[str, xr.Dataset]) -> Any:
    """`InferenceData` under ArviZ 0.x, and `xarray.DataTree` from 1.0 on."""
    import arviz

    copies = {name: dataset.copy() for name, dataset in groups.items()}
    return (
        arviz.InferenceData(**copies) if arviz.__version__.startswith("0.") else xr.DataTree.from_dict(copies)
    )
