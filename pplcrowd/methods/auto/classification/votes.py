"""Two cases in which the votes settle `auto`'s answer without features: no dispute, and an exact tie."""

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.inference.em import dawid_skene, vote_shares
from pplcrowd.methods.auto.classification.annotators import Crowd
from pplcrowd.methods.shared.problem import Problem
from pplcrowd.results.tables import winners


def keep_undisputed(data: CrowdData, crowd: Crowd) -> Tensor:
    """(N, C) the log joint. But where nobody was ever contradicted, a class's rarity overturns no label."""
    if not data.undisputed:
        return crowd.log_joint
    kept = crowd.log_joint.argmax(1) == vote_shares(data).argmax(1)
    return torch.where(kept.unsqueeze(1), crowd.log_joint, crowd.evidence)


def even_ties(problem: Problem, logits: Tensor) -> Tensor:
    """`logits`, made equal among an item's leading classes where the data favours none of them.

    SVI's noise breaks such a symmetry. EM from the vote shares keeps it, and so shows where it is.
    """
    data, settings = problem.data, problem.blueprint.settings
    totals = np.bincount(data.annotations.label)
    if len(np.unique(totals)) == len(totals):  # no two classes are interchangeable
        return logits
    beliefs = dawid_skene(
        data, iterations=3, prior_accuracy=settings.prior_accuracy, prior_strength=settings.prior_strength
    ).probabilities
    tied = to_device(winners(beliefs.cpu().numpy()) & winners(vote_shares(data).cpu().numpy()), data.device)
    mean = logits.where(tied, 0).sum(1, keepdim=True) / tied.sum(1, keepdim=True).clamp(min=1)
    return torch.where(tied, mean, logits)
