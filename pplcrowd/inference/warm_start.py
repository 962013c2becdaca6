"""Starting a fit from an earlier run, to which labels, items, annotators or classes may have been added."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.inference.em import Counts
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.relabel import random_gold, relabel
from pplcrowd.models.priors import DEFAULT_ACCURACY
from pplcrowd.results.result import Result

FeatureState = tuple[dict[str, Any], dict[str, np.ndarray]] | None
"""A preprocessor's `get_state()`; None without features."""


def start_from_run(
    problem: Problem, earlier: Result, model: nn.Module | None, then: FeatureState, now: FeatureState
) -> None:
    """Give `problem` the earlier run, and its model too if the inputs and outputs still mean the same."""
    old, new = earlier.annotations, problem.data.annotations
    problem.earlier = earlier
    if _class_names(old) == _class_names(new) and _columns(then) == _columns(now):
        problem.earlier_model = model
    elif now is None and then is not None:
        problem.notes.append(
            "The earlier run had features and this fit has none, so it makes no model for new items."
        )
    elif now is not None and then is not None:
        problem.notes.append(
            "The classes or the features' columns have changed, so the network is trained anew."
        )


def _class_names(labels: Annotations) -> list[str] | None:
    return None if labels.classes is None else [str(name) for name in labels.classes]


def _columns(state: FeatureState) -> Any:
    """What each input stands for: the settings and the vocabulary, and not the means and scales."""
    if state is None:
        return None
    meta, arrays = state
    return meta, {name: array.tobytes() for name, array in arrays.items() if array.dtype.kind != "f"}


def earlier_beliefs(problem: Problem) -> Tensor | None:
    """(N, C) what the earlier run's annotators say about today's labels; None if there is no earlier run.

    New annotators get the crowd's mean matrix, and a new class is taken at the annotators' word.
    """
    earlier, data = problem.earlier, problem.data
    if earlier is None or earlier.confusions is None:
        return None
    counts, now, then = Counts(data), data.annotations, earlier.annotations
    assert now.classes is not None and then.classes is not None
    who, place = match_ids(now.annotator_ids, then.annotator_ids), match_classes(now.classes, then.classes)
    old, weights = earlier.confusions.to_numpy(), earlier.annotators["n_labels"].to_numpy()
    confusions = old[np.ix_(who, place, place)]
    confusions[who < 0] = np.tensordot(weights / weights.sum(), old, 1)[np.ix_(place, place)]
    is_new, slip = place < 0, (1 - DEFAULT_ACCURACY) / (now.n_classes - 1)
    # Nobody gave a new class before, so whoever gives it now is likely to mean it.
    confusions[:, :, is_new] = slip / 100
    confusions[:, is_new] = np.where(np.eye(now.n_classes, dtype=bool), DEFAULT_ACCURACY, slip)[is_new]
    confusions += 1e-6  # an answer that was never seen must not rule a class out
    confusions /= confusions.sum(-1, keepdims=True)
    given = np.bincount(now.label, minlength=now.n_classes) / now.n_labels
    prevalence = np.where(is_new, given, earlier.probabilities.to_numpy().mean(0)[place]) + 1e-6
    evidence = counts.evidence(torch.tensor(confusions, dtype=torch.get_default_dtype(), device=data.device))
    beliefs = (evidence + evidence.new_tensor(np.log(prevalence))).softmax(1)
    # Gold that came since may show the classes to be swapped.
    renamed = relabel(beliefs, random_gold(data))
    return beliefs if renamed is None else renamed
