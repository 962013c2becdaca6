"""Starting a fit from an earlier run."""

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.estimators.problem import Problem
from pplcrowd.inference.em import Counts


def earlier_beliefs(problem: Problem) -> Tensor | None:
    """(N, C) what the earlier run's annotators say about today's labels; None if there is no earlier run.

    New annotators get the crowd's mean matrix, and a new class is taken at the annotators' word.
    """
    earlier, data = problem.earlier, problem.data
    if earlier is None or earlier.confusions is None:
        return None
    now, then = data.annotations, earlier.annotations
    assert now.classes is not None and then.classes is not None
    old = earlier.confusions.to_numpy()
    old = np.concatenate([old, np.average(old, axis=0, weights=earlier.annotators["n_labels"])[None]])
    old = old[match_ids(now.annotator_ids, then.annotator_ids)]  # -1 picks the mean
    place = match_classes(now.classes, then.classes)
    known = place >= 0
    n_classes = len(place)
    fallback = 0.7 * np.eye(n_classes) + 0.3 / n_classes
    confusions = np.where(np.outer(known, known), old[:, place][:, :, place], fallback)
    prevalence = np.where(known, earlier.probabilities.to_numpy().mean(0)[place], 1 / n_classes) + 1e-6
    evidence = Counts(data).evidence(
        torch.tensor(confusions, dtype=torch.get_default_dtype(), device=data.device)
    )
    return (evidence + evidence.new_tensor(np.log(prevalence))).softmax(1)
