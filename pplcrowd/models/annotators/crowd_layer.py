"""The crowd layer (Rodrigues and Pereira 2018)."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from pplcrowd.data.batch import Sizes
from pplcrowd.data.limits import check_confusions
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.annotators.confusion import given_column, log_softmax_last
from pplcrowd.models.priors import PerAnnotator, standard_normal, stated_prior


class CrowdLayer(AnnotatorModel):
    """p(y | x, r) = softmax(W_r σ), where σ is the classifier's probabilities and W_r starts as the identity.

    The softmax comes after the mixing, so this is not a sum over a true label, and it trains only under
    the per-label likelihood. Its confusion matrix is the layer's answer to a one-hot σ.

    W_r = (1 + crowd) I + own_r, with normal priors on both parts, so that an annotator with few labels
    stays near the others. `prior_accuracy` sets the diagonal instead, and `prior_strength` its spread.
    """

    likelihood: ClassVar[str] = "per-label"
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"own": ("annotator", "true_class", "given_class")}

    def __init__(self, prior_accuracy: PerAnnotator = None, prior_strength: PerAnnotator = None) -> None:
        super().__init__()
        self.prior_accuracy = prior_accuracy
        self.prior_strength = prior_strength

    def build(self, sizes: Sizes) -> None:
        check_confusions(sizes.n_annotators, sizes.n_classes, "The crowd layers")
        accuracy, strength = stated_prior(self.prior_accuracy, self.prior_strength, sizes)
        centre = np.nan_to_num(logit(accuracy) + np.log(sizes.n_classes - 1), nan=1.0)
        spread = np.nan_to_num(2 / np.sqrt(np.maximum(strength, 0.1)), nan=1.0)
        prior = np.stack([centre, spread, np.isnan(accuracy)], axis=1)
        self.register_buffer("prior", torch.tensor(prior, dtype=torch.get_default_dtype()))
        self.register_buffer("identity", torch.eye(sizes.n_classes), persistent=False)
        self.crowd = standard_normal()
        self.build_own(sizes)

    def build_own(self, sizes: Sizes) -> None:
        self.own = standard_normal(sizes.n_annotators, sizes.n_classes, sizes.n_classes)

    def own_logits(self, sigma: Tensor, who: Tensor) -> Tensor:
        """Each annotator's own part of the logits, for K distributions each: (L, K, C) -> (L, K, C)."""
        return sigma @ self.own.index_select(0, who)

    def logits(self, sigma: Tensor, who: Tensor) -> Tensor:
        centre, spread, pooled = self.prior.index_select(0, who)[:, None, None].unbind(-1)
        return (centre + pooled * self.crowd) * sigma + spread * self.own_logits(sigma, who)

    def log_transition(self, context: Context) -> Tensor:
        who = context.annotator
        return log_softmax_last(self.logits(self.identity.expand(len(who), -1, -1), who))

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        return given_column(self.log_transition(context), label)

    def log_marginal(self, label: Tensor, log_prior: Tensor, context: Context) -> Tensor:
        if context.batch.gold is None:
            return self._log_answer(label, log_prior.exp(), context.annotator)
        # Where gold has clamped the prior, σ is one-hot and `kept` is the classifier's log p(gold); else 0.
        kept = log_prior.logsumexp(-1)
        return self._log_answer(label, (log_prior - kept.unsqueeze(1)).exp(), context.annotator) + kept

    def _log_answer(self, label: Tensor, sigma: Tensor, who: Tensor) -> Tensor:
        if type(self) is CrowdLayer and len(who) >= self.sizes.n_annotators:  # faster: make each W_r once
            centre, spread, pooled = self.prior[:, None, None].unbind(-1)
            weights = torch.addcmul(spread * self.own, centre + pooled * self.crowd, self.identity)
            logits = (sigma.unsqueeze(-1) * weights.index_select(0, who)).sum(1)
        else:
            logits = self.logits(sigma.unsqueeze(1), who).squeeze(1)
        return log_softmax_last(logits).gather(1, label.unsqueeze(1)).squeeze(1)


class VectorCrowdLayer(CrowdLayer):
    """softmax(w_r ⊙ σ): one weight per class."""

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"own": ("annotator", "true_class")}

    def build_own(self, sizes: Sizes) -> None:
        self.own = standard_normal(sizes.n_annotators, sizes.n_classes)

    def own_logits(self, sigma: Tensor, who: Tensor) -> Tensor:
        return sigma * self.own.index_select(0, who).unsqueeze(1)


class BiasedCrowdLayer(VectorCrowdLayer):
    """softmax(w_r ⊙ σ + b_r): one weight and one bias per class."""

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **VectorCrowdLayer.dims,
        "bias": ("annotator", "given_class"),
    }

    def build_own(self, sizes: Sizes) -> None:
        super().build_own(sizes)
        self.bias = standard_normal(sizes.n_annotators, sizes.n_classes)

    def own_logits(self, sigma: Tensor, who: Tensor) -> Tensor:
        return super().own_logits(sigma, who) + self.bias.index_select(0, who).unsqueeze(1)
