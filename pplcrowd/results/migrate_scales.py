"""Converts the runs of formats 1 and 2 on levels and on sets of tags. Their `auto` had no weights or calibration."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from pplcrowd.data.annotations import Annotations
from pplcrowd.registry import task_part
from pplcrowd.results.migrate_auto import corrected

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems


def convert(manifest: dict[str, Any], arrays: dict[str, np.ndarray], labels: Annotations) -> None:
    """In place."""
    if manifest["method"] != "auto":
        return
    manifest["details"]["procedure"] = "pplcrowd.results.migrate_scales:OLD"
    for name in [name for name in arrays if name.startswith("model/latents/")]:
        arrays[name.replace("liking", "offset").replace("lean", "shift")] = arrays.pop(name)
    if manifest["task"] == "multi-label":
        absent: dict[str, Any] = {"hard_share": -100, "hard_skill": 0, "hard_offset": 0, "own_tag_spread": 0}
        absent["own_tag"] = np.zeros((labels.n_annotators, len(arrays["model/latents//prevalence"])))
        arrays |= {f"model/latents//{name}": np.asarray(value, np.float32) for name, value in absent.items()}


class _Old:
    def build(self, blueprint: Any) -> Any:
        return task_part("multi-label" if "n_tags" in blueprint.choices else "ordinal", "auto").AUTO.build(
            blueprint
        )

    def label_new(self, new: "NewItems") -> pd.DataFrame:
        result, labels, rho = new.result, new.data.annotations, new.result.details["dependence"]
        auto, once = task_part(result.task, "auto").AUTO, np.ones(labels.n_labels)
        if result.task == "ordinal":
            skill, rho = result.extras["vote_weight"], min(1, 5 * rho)
        else:
            skill = auto.skill({name: rates.to_numpy() for name, rates in result.annotators.items()}, None)
        votes = auto.votes(labels, once, new.by_annotator(skill))
        found = (
            votes
            + (auto.modelled(new, new.data) - votes) / (1 + rho * (np.bincount(labels.item) - 1))[:, None]
        )
        if result.task == "ordinal":
            found = corrected(new, found)
        elif "correction" in result.extras:
            found = _corrected_tags(result.extras, found, auto.votes(labels, once))
        return auto.table(labels, auto.with_gold(new.data, found))


def _corrected_tags(extras: dict[str, np.ndarray], found: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A mixture of logistic regressions. The last weights of each are the tags' own, on a constant and on any tick."""
    terms = np.stack([logit(found.clip(1e-3, 1 - 1e-3)), shares, shares > 0, np.ones_like(shares)], 2)
    shared, (offset, on_any) = extras["correction"][:4], np.split(extras["correction"][4:], 2)
    return (expit(terms @ shared + offset + on_any * terms[..., 2:3]) @ extras["correction_mix"]).clip(0, 1)


OLD = _Old()
