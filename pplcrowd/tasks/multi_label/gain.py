"""What one more answer is expected to tell about an item's tags."""

import numpy as np

from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.gain import AnswerGain


def tag_gain(result: Result) -> AnswerGain:
    """Each tag is a question of two classes, and an item is worth the sum over its tags."""
    labels, chance = result.annotations, result.probabilities.to_numpy(np.float32)
    if result.posterior is None:  # shares of the votes would call a single answer certain
        n = result.items["n_labels"].to_numpy(np.float32)[:, None]
        chance = (n * chance + chance.mean(0)) / (n + 1)
    miss, invent = (result.annotators[name].to_numpy() for name in ("miss_rate", "invent_rate"))
    confusions = np.stack([1 - invent, invent, miss, 1 - miss], 1).reshape(-1, 2, 2)
    beliefs, n_tags = np.stack([1 - chance.ravel(), chance.ravel()], 1), chance.shape[1]
    starts = n_tags * np.arange(labels.n_items + 1)
    return AnswerGain(
        beliefs, confusions, result.has_gold.repeat(n_tags), starts, labels.item_ids, labels.item
    )
