"""Opening a run of format 1, which stored None for each setting that was left to the method.

The values here are the defaults of the release that wrote that format. They must never follow today's.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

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


def from_format_1(manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The contents of run.json in format 2, with the settings that shape the model resolved."""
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
    return manifest | {
        "model": manifest["model"] | {"choices": choices},
        "arguments": stated,
        "settings": stated | {name: value for name, value in defaults.items() if stated[name] is None},
        "label_kind": "regression" if manifest["classes"] is None else "classification",
    }


def origin_from_notes(manifest: Mapping[str, Any]) -> Origin:
    """Format 1 kept no options of reading, and named the excluded annotators only in a note: up to ten of them."""
    notes = (
        re.match(r"Left out [\d,]+ labels? by (.+?)(, \.\.\.)?, as asked", note)
        for note in manifest["reading_notes"]
    )
    return Origin().excluding(name for found in notes if found for name in ast.literal_eval(f"[{found[1]}]"))
