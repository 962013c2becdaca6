"""Posterior draws as ArviZ groups."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pplcrowd import __version__
from pplcrowd.data.annotations import Annotations
from pplcrowd.results.tables import coordinates
from pplcrowd.wording import listed

GROUP_VALUES = 10_000_000
"""About the most numbers that one group holds."""

Variables = Mapping[str, tuple[tuple[str, ...], np.ndarray]]
"""By name: the axes' names and the values."""


def group(variables: Variables, coords: Mapping[str, Any], inference: str, **attrs: Any) -> xr.Dataset:
    """One ArviZ group. Axes that `coords` does not name are numbered."""
    dataset = xr.Dataset(dict(variables))
    named = {
        dim: storable(coords[dim]) if dim in coords else np.arange(size)
        for dim, size in dataset.sizes.items()
    }
    about = {
        "inference_library": "pplcrowd",
        "inference_library_version": __version__,
        "inference": inference,
    }
    return dataset.assign_coords(named).assign_attrs(about | attrs)


def sampler_group(stats: Mapping[str, np.ndarray], kept: np.ndarray, inference: str) -> xr.Dataset:
    """`sample_stats` of the iterations `kept`. Its attribute `divergences` counts those of all the iterations."""
    shown = {name: (("chain", "draw"), values[:, kept]) for name, values in stats.items()}
    return group(shown, {"draw": kept}, inference, divergences=int(stats["diverging"].sum()))


def design_group(labels: Annotations, inference: str) -> xr.Dataset:
    """`constant_data`: whose label on which item each `given` is, as positions in the coordinates."""
    columns = {"item": labels.item, **labels.further, "annotator": labels.annotator}
    positions = {f"{name}_index": (("given",), values.astype(np.int32)) for name, values in columns.items()}
    names = {name: storable(ids) for name, ids in coordinates(labels).items() if name != "true_class"}
    return group(positions, {}, inference).assign_coords(names)


def storable(names: Any) -> np.ndarray:
    """Ids or class names as netCDF can hold them: numbers, booleans and times as they are, all else as text."""
    array = np.asarray(names)
    if array.dtype.kind in "biufM":
        return array
    return np.array([str(name).replace("\0", "\\0") for name in array.tolist()], dtype=object)


def size_note(cuts: Sequence[str]) -> str:
    """The sentences that tell a user what the posterior lacks because the data is large."""
    return " ".join(
        [
            "This fit is large, so what to_arviz() gives is shortened. The labels and the tables are not affected.",
            *cuts,
        ]
    )


def fewer_draws(groups: Sequence[str], kept: int, drawn: int) -> str:
    return f"Only {kept:,} of the {drawn:,} draws are kept in the {_listed('group', groups)}."


def without_groups(groups: Sequence[str]) -> str:
    return f"The export leaves out the {_listed('group', groups)}."


def without_variables(names: Sequence[str]) -> str:
    return f"The export leaves out the posterior's {_listed('variable', names)}."


def _listed(noun: str, names: Sequence[str]) -> str:
    return f"{noun}{'s' * (len(names) > 1)} {listed([repr(name) for name in names])}"


def as_arviz(groups: Mapping[str, xr.Dataset]) -> Any:
    """`InferenceData` under ArviZ 0.x, and `xarray.DataTree` from 1.0 on."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        import arviz

    copies = {name: dataset.copy() for name, dataset in groups.items()}
    return (
        arviz.InferenceData(**copies) if arviz.__version__.startswith("0.") else xr.DataTree.from_dict(copies)
    )
