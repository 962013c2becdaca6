"""Format 2's recipes for the posteriors of classes and tags."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pplcrowd.data.annotations import Annotations
from pplcrowd.results import export
from pplcrowd.results.recipe import Recipe

_HOMES = {
    "ConfusionMatrix": "models.annotators.confusion",
    "OneCoin": "models.annotators.one_coin",
    "GLAD": "models.annotators.glad",
    "Hierarchical": "models.annotators.hierarchical",
    "CoNAL": "models.annotators.conal",
    "PreviousTag": "models.annotators.previous_tag",
    **dict.fromkeys(("LFCX", "LFCXDot"), "models.annotators.lfcx"),
    **dict.fromkeys(("CrowdLayer", "VectorCrowdLayer", "BiasedCrowdLayer"), "models.annotators.crowd_layer"),
    **dict.fromkeys(("Pooled", "PooledWithLocalSkill"), "models.annotators.pooled"),
    **dict.fromkeys(("FixedPredictor", "Prevalence"), "models.predictors.base"),
    "Assigned": "models.predictors.assigned",
    "CrowdModel": "models.crowd",
    "SequenceModel": "tasks.tagging.model",
}


def converted(recipe: Recipe, labels: Annotations) -> Recipe:
    def made(name: str, **arguments: Any) -> dict[str, Any]:
        return {"class": f"pplcrowd.{_HOMES[name]}:{name}", "arguments": arguments}

    old, arrays = recipe.meta["annotators"], dict(recipe.arrays)
    arguments = {
        name: {"mapping": each} if isinstance(each, dict) else each for name, each in old["arguments"].items()
    }
    parts = {"annotators": made(old["class"], **arguments)}
    fixed = {
        name: {"tensor": f"predictor/{name}"}
        for name in ("log_probs", "hidden")
        if f"predictor/{name}" in arrays
    }
    if fixed:
        parts["predictor"] = made("FixedPredictor", **fixed)
    elif "predictor/lean" in arrays:
        sizes = {name: getattr(labels, name) for name in ("n_items", "n_annotators", "n_classes")}
        parts["predictor"] = made(
            "Assigned", sizes={"class": "pplcrowd.data.batch:Sizes", "arguments": sizes}
        )
    else:
        parts["predictor"] = made("Prevalence", n_classes=labels.n_classes)
    for name in recipe.arrays:
        if name.startswith("annotators/") or (name.startswith("predictor/") and not fixed):
            arrays[f"state/{name.replace('/', '.', 1)}"] = arrays.pop(name)
    arrays["true_values"] = np.broadcast_to(arrays.pop("probabilities"), (labels.n_items, labels.n_classes))
    if recipe.kind == "tags":
        model = made("SequenceModel", **parts, tags=np.asarray(labels.classes).tolist())
    else:
        model = made("CrowdModel", **parts, collapsed=True)
    return replace(recipe, kind="model", meta=recipe.meta | {"model": model}, arrays=arrays)


def make_group(recipe: Recipe, labels: Annotations, name: str) -> xr.Dataset:
    return export.make_group(converted(recipe, labels), labels, name)
