"""A result's tables, latents and ids as arrays for model.safetensors and JSON values for run.json, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.tables import coordinates, with_coords


def store_table(table: pd.DataFrame, name: str, arrays: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Add a table's columns to `arrays` and describe them. The CSV files are for people, who may edit them."""
    columns = []
    for position, (header, column) in enumerate(table.items()):
        entry: dict[str, Any] = {"name": header}
        if not pd.api.types.is_numeric_dtype(column):
            codes, values = pd.factorize(column, use_na_sentinel=False)
            column, entry["values"] = codes.astype(np.int32), plain_ids(values)
        arrays[f"{name}/{position}"] = np.asarray(column)
        columns.append(entry)
    return columns


def restore_table(
    columns: list[dict[str, Any]], name: str, arrays: dict[str, np.ndarray], index: pd.Index
) -> pd.DataFrame:
    restored = {}
    for position, entry in enumerate(columns):
        values = arrays[f"{name}/{position}"]
        restored[entry["name"]] = (
            id_index(entry["values"], name).take(values).array if "values" in entry else values
        )
    return pd.DataFrame(restored, index=index)


def store_latents(latents: xr.Dataset, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Add the values to `arrays`, where the model has not put the same ones already, and describe them."""
    variables = {}
    for name, values in latents.data_vars.items():
        key = f"model/latents/{values.attrs['site']}"
        if not np.array_equal(arrays.get(key, ()), values):
            arrays[key := f"latents/{name}"] = values.to_numpy()
        variables[name] = {"array": key, "dims": values.dims, "site": values.attrs["site"]}
    named = ("item", "annotator", "true_class", "given_class")
    return {
        "variables": variables,
        "coords": {dim: index.tolist() for dim, index in latents.indexes.items() if dim not in named},
    }


def restore_latents(described: Any, arrays: dict[str, np.ndarray], labels: Annotations) -> xr.Dataset | None:
    if described is None:
        return None
    variables = described["variables"].items()
    latents = xr.Dataset(
        {name: (each["dims"], arrays[each["array"]], {"site": each["site"]}) for name, each in variables}
    )
    return with_coords(latents, described["coords"] | coordinates(labels))


def under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


def plain_ids(index: pd.Index) -> Any:
    if index.inferred_type == "datetime64":
        return {"dtype": str(index.dtype), "values": index.astype(str).tolist()}
    return index.tolist()


def id_index(plain: Any, name: str) -> pd.Index:
    if isinstance(plain, dict):
        return pd.Index(plain["values"], dtype=plain["dtype"], name=name)
    return pd.Index(plain, name=name)
