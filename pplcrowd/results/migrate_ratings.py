"""Converts the runs on ratings of formats 1 and 2."""

from typing import Any

import numpy as np

from pplcrowd.data.annotations import Annotations
from pplcrowd.registry import task_part


def convert(manifest: dict[str, Any], arrays: dict[str, np.ndarray], labels: Annotations) -> None:
    """In place."""
    if manifest["method"] == "mean" and "extras/averaging" not in arrays:
        columns = [column["name"] for column in manifest["tables"]["annotators"]]
        unit = task_part("regression", "units").RatingUnits.of(labels.label).unit
        noise = arrays[f"annotators/{columns.index('noise_sd')}"] / unit
        arrays["extras/averaging"] = np.stack([0 * noise + 1, 0 * noise, 0 * noise + 1, noise**2])
    if manifest["posterior"] is not None:
        _convert_recipe(manifest["posterior"], arrays, labels)


def _convert_recipe(recipe: dict[str, Any], arrays: dict[str, np.ndarray], labels: Annotations) -> None:
    """It held draws of each annotator's own numbers, which are the latents of a model with no reference or floor."""

    def made(name: str, **arguments: Any) -> dict[str, Any]:
        return {"class": f"pplcrowd.tasks.regression.{name}", "arguments": arguments}

    meta, names = recipe["meta"], [name for name in arrays if name.startswith("posterior/")]
    old = {name.removeprefix("posterior/"): arrays.pop(name) for name in names}
    draws = {name: old[name] for name in ("centre", "spread", "shift", "gain", "shared")}
    draws |= {f"annotators.own_{name}": old[name] - (name == "scale") for name in ("bias", "scale", "noise")}
    new = {f"draws/{name}": each.reshape(meta["chains"], -1, *each.shape[1:]) for name, each in draws.items()}
    new |= {"data/gold": old["gold"]} if "gold" in old else {}
    standard = np.clip((labels.label - meta["units"]["centre"]) / meta["units"]["unit"], -1e6, 1e6)
    new |= {"labels/label": standard, "kept": old["draw"], "predicted": old["predicted"]}
    new |= {"zeros": np.zeros(labels.n_annotators), "true_values": np.zeros((labels.n_items, 2))}
    zeros = {"tensor": "zeros"}
    parts = {
        "form": made("model:Form", scale=True, robust=meta["robust"], floor=0.0),
        "reference": made(
            "model:Reference", bias_weights=zeros, scale_weights=zeros, shift_doubt=1.0, gain_doubt=1.0
        ),
    }
    own = {"predicted": {"tensor": "predicted"}, "units": made("units:RatingUnits", **meta["units"])}
    model = made(
        "model:RatingModel", annotators=made("model:Raters", **parts), has_gold="gold" in old, **own, **parts
    )
    arrays |= {f"posterior/{name}": array for name, array in new.items()}
    recipe |= {"kind": "model", "meta": meta | {"model": model, "draws": {}, "n_items": labels.n_items}}
