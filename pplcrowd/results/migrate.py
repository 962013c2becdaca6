"""Converts runs of formats 1 and 2 as they are opened. No other module knows those formats.

The values here are those of the releases that wrote the formats. They must never follow today's defaults.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import as_text
from pplcrowd.data.origin import Origin
from pplcrowd.results import migrate_ratings, migrate_scales

_LAYERS = {  # the hidden widths and the dropout, by task and method
    ("classification", "raykar"): ([], 0.5),
    ("regression", "auto"): ([128, 64], 0.1),
}
_DROPOUT = {"classification": 0.5, "regression": 0.5, "tagging": 0.3}
_PER_LABEL = (
    *("lfcx", "lfc0", "lfcx-one-stage", "lfcx-dot", "conal"),
    *("crowd-layer", "crowd-layer-vw", "crowd-layer-vwb"),
)
_HOMES = {
    "ConfusionMatrix": "models.annotators.confusion",
    "OneCoin": "models.annotators.one_coin",
    "GLAD": "models.annotators.glad",
    "Hierarchical": "models.annotators.hierarchical",
    "CoNAL": "models.annotators.conal",
    "PreviousTag": "tasks.tagging.previous_tag",
    **dict.fromkeys(("LFCX", "LFCXDot"), "models.annotators.lfcx"),
    **dict.fromkeys(("CrowdLayer", "VectorCrowdLayer", "BiasedCrowdLayer"), "models.annotators.crowd_layer"),
    **dict.fromkeys(("Pooled", "PooledWithLocalSkill", "Assigned"), "results.migrate_auto"),
    **dict.fromkeys(("FixedPredictor", "Prevalence"), "models.predictors.base"),
    "CrowdModel": "models.crowd",
    "SequenceModel": "tasks.tagging.model",
}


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
        if (path / "shares.csv").exists():
            shares = pd.read_csv(path / "shares.csv").iloc[:, 1:].to_dict("list")
            manifest["details"].setdefault("figures", {"shares": shares})
        choices = manifest["model"]["choices"]
        if "landmarks" in choices:
            choices["norms"] = [2] * len(choices["landmarks"])
        if manifest["posterior"] is not None and manifest["posterior"]["kind"] in ("classes", "tags"):
            _convert_recipe(manifest["posterior"], arrays, labels)
        if (manifest["task"], manifest["method"]) == ("classification", "auto"):
            manifest["details"]["procedure"] = "pplcrowd.results.migrate_auto:AUTO"
        if manifest["task"] == "regression":
            migrate_ratings.convert(manifest, arrays, labels)
        if manifest["task"] in ("ordinal", "multi-label"):
            migrate_scales.convert(manifest, arrays, labels)
        (manifest["posterior"] or {}).pop("kind", None)
    return labels


def _with_marks(labels: Annotations, path: Path) -> Annotations:
    """Gold was marked only if it was targeted. The rest need not have been a random draw, so it gets no mark."""
    spare: Any = labels.origin.spare_gold
    targeted = {item: is_targeted for item, _, is_targeted in spare}
    if labels.gold is not None:
        rows = pd.read_parquet(path / "annotations.parquet")
        targeted |= dict.fromkeys(labels.gold.index, False)
        targeted |= dict.fromkeys(rows["item"][rows["targeted"].eq(True)], True) if "targeted" in rows else {}
    marks = tuple(
        (as_text(item), "targeted" if mark else "", 1.0, 1, False) for item, mark in targeted.items()
    )
    origin = replace(labels.origin, gold_marks=marks, spare_gold=tuple(row[:2] for row in spare))
    return replace(labels, origin=origin)


def _convert_recipe(recipe: dict[str, Any], arrays: dict[str, np.ndarray], labels: Annotations) -> None:
    """A posterior of classes or tags named only its annotator model, and had the rest in arrays."""

    def made(name: str, **arguments: Any) -> dict[str, Any]:
        return {"class": f"pplcrowd.{_HOMES[name]}:{name}", "arguments": arguments}

    old = recipe["meta"]["annotators"]
    names = [name.removeprefix("posterior/") for name in arrays if name.startswith("posterior/")]
    arguments = {name: {"mapping": v} if isinstance(v, dict) else v for name, v in old["arguments"].items()}
    parts = {"annotators": made(old["class"], **arguments)}
    fixed = {
        name: {"tensor": key} for name in ("log_probs", "hidden") if (key := f"predictor/{name}") in names
    }
    if fixed:
        parts["predictor"] = made("FixedPredictor", **fixed)
    elif "predictor/lean" in names:
        sizes = {name: getattr(labels, name) for name in ("n_items", "n_annotators", "n_classes")}
        parts["predictor"] = made(
            "Assigned", sizes={"class": "pplcrowd.data.batch:Sizes", "arguments": sizes}
        )
    else:
        parts["predictor"] = made("Prevalence", n_classes=labels.n_classes)
    for name in names:
        if name.startswith("annotators/" if fixed else ("annotators/", "predictor/")):
            arrays[f"posterior/state/{name.replace('/', '.', 1)}"] = arrays.pop(f"posterior/{name}")
    shape = labels.n_items, labels.n_classes
    arrays["posterior/true_values"] = np.broadcast_to(arrays.pop("posterior/probabilities"), shape)
    if recipe["kind"] == "tags":
        recipe["meta"]["model"] = made("SequenceModel", **parts, tags=np.asarray(labels.classes).tolist())
    else:
        recipe["meta"]["model"] = made("CrowdModel", **parts, collapsed=True)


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
