"""GLAD (Whitehill et al. 2009): an annotator's expertise times an item's easiness."""

import math
from collections.abc import Mapping
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pplcrowd.models.annotators.base import Context
from pplcrowd.models.annotators.one_coin import OneCoin


class GLAD(OneCoin):
    """Whitehill et al. (2009): the odds of a right answer are exp(α_r β_i) times those of a guess.

    α_r is the annotator's expertise, with `OneCoin`'s prior at β = 1, and β_i = exp(−difficulty_i).

    Args:
        prior_accuracy, prior_strength: the prior on α, as for `ConfusionMatrix`.
    """

    def item_priors(self) -> Mapping[str, Any]:
        return {"difficulty": dist.Normal(torch.zeros(()), torch.full((), 0.7))}  # a float would sync a GPU

    def log_odds(self, context: Context) -> Tensor:
        guess = -math.log(self.sizes.n_classes - 1)
        return guess + (super().log_odds(context) - guess) * (-context.latent("difficulty")).exp()
