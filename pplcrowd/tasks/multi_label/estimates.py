"""The tables of a fit to sets of tags."""

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.tasks.multi_label.tag_sets import TagSets, set_names, summed, tags_of, ticks_of

RATES = ("f1", "miss_rate", "invent_rate")
_CROWD_TAGS = 2.0  # tags at the crowd's rate that are counted in with each annotator's own


def chosen(probabilities: np.ndarray) -> np.ndarray:
    """(N, K) whether each tag is in the inferred set. A tie, up to rounding, leaves it out."""
    return probabilities > 0.5 + 1e-6


def prediction_table(ids: pd.Index, tags: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
    """label, and p_<tag> for each tag."""
    table = pd.DataFrame(probabilities, index=ids.rename("item"), columns=[f"p_{tag}" for tag in tags])
    table.insert(0, "label", pd.Index(set_names(chosen(probabilities), tags), dtype=str).array)
    return table


def item_table(labels: Annotations, probabilities: np.ndarray) -> pd.DataFrame:
    table = prediction_table(labels.item_ids, tags_of(labels.classes), probabilities)
    table.insert(1, "n_labels", np.bincount(labels.item, minlength=labels.n_items))
    return table


def with_gold_sets(labels: Annotations, probabilities: np.ndarray, gold: np.ndarray | None) -> np.ndarray:
    """(N, K) the probabilities, with 0 and 1 where `gold`, (N,), has a set's number and not −1."""
    if gold is None:
        return probabilities
    fixed = probabilities.copy()
    fixed[gold >= 0] = TagSets.of(labels.classes).members()[gold[gold >= 0]].toarray()
    return fixed


def tick_shares(labels: Annotations, weight: np.ndarray | None = None) -> np.ndarray:
    """(N, K) the share of each item's answers that have each tag. `weight` is by answer."""
    ticks = summed(ticks_of(labels), labels.item, labels.n_items, weight).toarray()
    return ticks / np.bincount(labels.item, weight, labels.n_items)[:, None]


def counted_rates(labels: Annotations, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Each of the `RATES`, (R,), counted against the tags' probabilities (N, K) and drawn a little to the crowd's."""
    ticks = ticks_of(labels).tocoo()

    def total(rows: np.ndarray | slice, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(labels.annotator[rows], values, labels.n_annotators)

    found, ticked = total(ticks.row, probabilities[labels.item[ticks.row], ticks.col]), total(ticks.row, None)
    present = total(slice(None), probabilities.sum(1)[labels.item])
    absent = total(slice(None), None) * probabilities.shape[1] - present

    def rate(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        crowd = (part.sum() + 0.5) / (whole.sum() + 1)
        return ((part + _CROWD_TAGS * crowd) / (whole + _CROWD_TAGS)).clip(0, 1)

    rates = rate(found, (present + ticked) / 2), rate(present - found, present), rate(ticked - found, absent)
    return dict(zip(RATES, rates, strict=True))
