"""Converts runs of formats 1 and 2 as they are opened. No other module knows those formats.

The values here are those of the releases that wrote the formats. They must never follow today's defaults.
"""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import with_targeted
from pplcrowd.data.origin import Origin

_LAYERS = {  # the hidden widths and the dropout, by task and method
    ("classification", "raykar"): ([], 0.5),
    ("regression", "auto"): ([128, 64], 0.1),
}
_DROPOUT = {"classification": 0.5, "regression": 0.5, "tagging": 0.3}
_PER_LABEL = (
    *("lfcx", "lfc0", "lfcx-one-stage", "lfcx-dot", "conal"),
    *("crowd-layer", "crowd-layer-vw", "crowd-layer-vwb"),
)


def is_consistent(manifest: Mapping[str, Any]) -> bool:
    """An old run.json has no checksum, but the columns of its table of items show the order of its classes."""
    columns = [column["name"] for column in manifest["tables"]["items"]]
    classes = manifest["classes"] if isinstance(manifest["classes"], list) else []
    named = [f"p_{name}" for name in classes]
    shown = [name for name in columns if name.startswith("p_")]
    return manifest["task"] == "multi-label" or not shown or shown == named


def with_every_key(manifest: dict[str, Any]) -> dict[str, Any]:
    """The contents of run.json with the keys that its format lacks."""
    if manifest["format_version"] == 1:
        manifest = {
            "origin": _origin_from_notes(manifest).to_json(),
            "label_kind": "regression" if manifest["classes"] is None else "classification",
        } | manifest
    return {
        "checksums": {},
        "posterior": None,
        "latents": None,
        "label_tables": [],
        "experts": None,
    } | manifest


def convert(
    path: Path, manifest: dict[str, Any], arrays: dict[str, np.ndarray], labels: Annotations
) -> Annotations:
    """Bring `manifest` and `arrays` to the present format, in place. Gives the labels in that format."""
    if manifest["format_version"] == 1:
        _resolve_settings(manifest, arrays)
    if manifest["format_version"] <= 2:
        labels = _with_marks(labels, path)
    return labels


def _with_marks(labels: Annotations, path: Path) -> Annotations:
    """The marks of targeted gold stood in a column beside the labels."""
    if labels.gold is not None and "targeted" in (rows := pd.read_parquet(path / "annotations.parquet")):
        with_targeted(labels.gold, rows["item"][rows["targeted"].eq(True)].unique())
    return labels


def _resolve_settings(manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Format 1 stored None for each setting that was left to the method."""
    stated, task, method = manifest["settings"], manifest["task"], manifest["method"]
    defaults: dict[str, Any] = {"inference": manifest["inference"]}
    has_features = manifest["model"]["example"] is not None
    if method == "ma-slda":  # the number of topics followed from the data, and the weights still show it
        defaults["hidden"] = [next(len(array) for name, array in arrays.items() if name.endswith(".logits"))]
    elif has_features:
        defaults["hidden"], defaults["dropout"] = _LAYERS.get((task, method), ([128], _DROPOUT[task]))
    if task == "classification":
        per_label = stated["loss"] != "ce" or (has_features and method in _PER_LABEL)
        defaults["likelihood"] = "per-label" if per_label else "joint"
    choices = manifest["model"]["choices"]
    if "model/weights/annotators.impact.weight" in arrays:  # LFC-x's rank followed from a limit on its size
        loadings = arrays.get("model/weights/annotators.impact.loadings")
        choices = choices | {"rank": "full" if loadings is None else loadings.shape[1]}
    manifest |= {
        "model": manifest["model"] | {"choices": choices},
        "arguments": stated,
        "settings": stated | {name: value for name, value in defaults.items() if stated[name] is None},
    }


def _origin_from_notes(manifest: Mapping[str, Any]) -> Origin:
    """Format 1 kept no options of reading, and named the excluded annotators only in a note: up to ten of them."""
    notes = (
        re.match(r"Left out [\d,]+ labels? by (.+?)(, \.\.\.)?, as asked", note)
        for note in manifest["reading_notes"]
    )
    return Origin().excluding(name for found in notes if found for name in ast.literal_eval(f"[{found[1]}]"))
