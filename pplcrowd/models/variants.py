"""Annotator models from the literature, written with the public names of `pplcrowd.models` alone."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from scipy.special import logit
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, logsigmoid

from pplcrowd.data.batch import Sizes
from pplcrowd.models.annotator import AnnotatorModel, Context
from pplcrowd.models.confusion import ConfusionMatrix
from pplcrowd.models.priors import stated_prior


def _normal(*shape: int) -> PyroSample:
    return PyroSample(dist.Normal(0.0, 1.0).expand(shape).to_event(len(shape)))


class OneCoin(AnnotatorModel):
    """One number each: an annotator is right with chance a_r, and else picks a wrong class at random.

    logit a_r = crowd + ability_r. `prior_accuracy` and `prior_strength` are those of `ConfusionMatrix`.
    """

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"ability": ("annotator",)}
    prior: Tensor

    def __init__(self, prior_accuracy: Any = None, prior_strength: Any = None) -> None:
        super().__init__()
        self.prior_accuracy, self.prior_strength = prior_accuracy, prior_strength

    def build(self, sizes: Sizes) -> None:
        accuracy, strength = stated_prior(self.prior_accuracy, self.prior_strength, sizes)
        centre = np.nan_to_num(accuracy, nan=0.7)
        # The Laplace approximation, on the logit scale, of a Beta prior worth `strength` labels.
        spread = np.nan_to_num((np.maximum(strength, 0.1) * centre * (1 - centre)) ** -0.5, nan=1.0)
        prior = np.stack([logit(centre), spread, np.isnan(accuracy)])
        self.register_buffer("prior", torch.tensor(prior, dtype=torch.get_default_dtype()))
        self.crowd = _normal()
        self.ability = _normal(sizes.n_annotators)

    def log_odds(self, context: Context) -> Tensor:
        """(L,) of the right answer."""
        centre, spread, pooled = self.prior
        return (centre + pooled * self.crowd + spread * self.ability).index_select(0, context.annotator)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        classes = torch.arange(self.sizes.n_classes, device=label.device)
        return self._choose(label[:, None] == classes, self.log_odds(context)[:, None])

    def log_transition(self, context: Context) -> Tensor:
        diagonal = torch.eye(self.sizes.n_classes, dtype=torch.bool, device=context.annotator.device)
        return self._choose(diagonal, self.log_odds(context)[:, None, None])

    def _choose(self, is_right: Tensor, log_odds: Tensor) -> Tensor:
        right = logsigmoid(log_odds)
        return torch.where(is_right, right, right - log_odds - math.log(self.sizes.n_classes - 1))


class GLAD(OneCoin):
    """Whitehill et al. (2009): the odds of a right answer are exp(α_r β_i) times those of a guess.

    α_r is the annotator's expertise, with `OneCoin`'s prior at β = 1, and β_i = exp(−difficulty_i).
    """

    def item_priors(self) -> Mapping[str, Any]:
        return {"difficulty": dist.Normal(torch.zeros(()), torch.full((), 0.7))}  # a float would sync a GPU

    def log_odds(self, context: Context) -> Tensor:
        guess = -math.log(self.sizes.n_classes - 1)
        return guess + (super().log_odds(context) - guess) * (-context.latent("difficulty")).exp()


class CoNAL(AnnotatorModel):
    """Chu, Ma and Wang (2021): a label comes from a confusion that all share, or from the annotator's own.

        p(y | t, x, r) = ω common[t, y] + (1 − ω) π_r[t, y],   ω = sigmoid(cos(u_r, W h(x)))

    The paper embeds x with a second network, and pushes the matrices apart with a penalty of weight
    1e-5. Here the embedding reads h(x), and the matrices have priors in place of the penalty.
    """

    needs_features: ClassVar[bool] = True
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {"common": ("true_class", "given_class")}
    lean: Tensor

    def __init__(self, prior_accuracy: Any = None, prior_strength: Any = None, width: int = 20) -> None:
        super().__init__()
        self.own, self.width = ConfusionMatrix(prior_accuracy, prior_strength), width

    def build(self, sizes: Sizes) -> None:
        n_classes = sizes.n_classes
        self.own.sizes = sizes
        self.own.build(sizes)
        self.common = _normal(n_classes, n_classes)
        right_in_70_percent = math.log(0.7 / 0.3 * (n_classes - 1)) * torch.eye(n_classes)
        self.register_buffer("lean", right_in_70_percent, persistent=False)
        self.embed_item = nn.Linear(sizes.n_hidden, self.width)
        self.embed_annotator = nn.Embedding(sizes.n_annotators, self.width)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        common = (self.lean + self.common).log_softmax(-1).T.index_select(0, label)
        return _mix(self._gate(context)[:, None], common, self.own.log_prob(label, context))

    def log_transition(self, context: Context) -> Tensor:
        common = (self.lean + self.common).log_softmax(-1)
        return _mix(self._gate(context)[:, None, None], common, self.own.log_transition(context))

    def _gate(self, context: Context) -> Tensor:
        """(L,) logit ω."""
        item = context.per_label(self.embed_item(context.item_features))
        return cosine_similarity(item, self.embed_annotator(context.annotator), dim=-1)


def _mix(gate: Tensor, common: Tensor, own: Tensor) -> Tensor:
    return torch.logaddexp(logsigmoid(gate) + common, logsigmoid(-gate) + own)
