"""Supervised LDA as a predictor: the x → t half of MA-sLDA (Rodrigues, Lourenço, Ribeiro and Pereira 2017).

    θ ~ Dirichlet(α),   z_n ~ θ,   word_n ~ β[z_n],   t depends on η · z̄,   z̄ the mean topic assignment

The assignments z are summed out, and θ is set by a few steps of EM on the document's own words. Gradients
pass through those steps, which is how the labels shape the topics.
"""

import math

import pyro
import torch
from pyro.poutine.runtime import am_i_wrapped
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.regressors import Heads, Regressor

WORDS_WORTH = 4.0
"""A document of average length weighs as much as this many words. At full weight its hundreds of words drown
its few labels, and the topics follow subject matter that the labels do not depend on."""
_STEPS = 5
_SMOOTHING = 0.1  # β's Dirichlet prior adds this count to every word of every topic


class Topics(nn.Module):
    """h(x) = z̄, centred and scaled, for word counts x, (B, V)."""

    word_weight: Tensor

    def __init__(self, n_words: int, n_topics: int) -> None:
        super().__init__()
        self.n_topics = n_topics
        self.logits = nn.Parameter(torch.zeros(n_topics, n_words))
        self.register_buffer("word_weight", torch.ones(()))

    @torch.no_grad()
    def start(self, counts: Tensor) -> None:
        """Make each topic half one of these documents and half all of them."""
        overall = (counts.sum(0) + 1) / (counts.sum() + counts.shape[1])
        seeds = counts[torch.randperm(len(counts)).repeat(self.n_topics)[: self.n_topics]]
        self.logits.copy_((seeds / seeds.sum(1, keepdim=True).clamp(min=1e-9) + overall).log())
        self.logits.add_(0.01 * torch.randn_like(self.logits))
        self.word_weight.copy_(WORDS_WORTH / counts.sum(1).mean().clamp(min=WORDS_WORTH))

    def infer(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """z̄, (B, K), and log p(words, θ | β) up to a constant, (B,), with θ on the softmax scale."""
        alpha, words = 1 / self.n_topics, self.logits.softmax(1)
        length = counts.sum(1, keepdim=True)
        theta = counts.new_full((counts.shape[0], self.n_topics), alpha)
        for _ in range(_STEPS):
            assigned = theta * ((counts / (theta @ words + 1e-12)) @ words.T)
            theta = (assigned + alpha) / (length + 1)
        shares = torch.where(length > 0, assigned / length.clamp(min=1e-9), theta)
        return shares, (counts * (theta @ words + 1e-12).log()).sum(1) + alpha * theta.log().sum(1)

    def forward(self, counts: Tensor) -> Tensor:
        return self._scaled(self.infer(counts)[0])

    def observe(self, batch: Batch, eta: Tensor) -> Tensor:
        """h(x), adding the words' likelihood and the priors of β and η to the model."""
        assert batch.x is not None
        if not am_i_wrapped():  # a plain call, outside inference
            return self(batch.x)
        shares, log_likelihood = self.infer(batch.x)
        log_density = batch.scale * log_likelihood.sum() + _SMOOTHING * self.logits.log_softmax(1).sum()
        pyro.factor("words", self.word_weight * log_density - 0.5 * eta.square().sum())
        return self._scaled(shares)

    def _scaled(self, shares: Tensor) -> Tensor:
        return (shares - 1 / self.n_topics) * math.sqrt(self.n_topics)


class TopicClassifier(Classifier):
    """t ~ softmax(η · z̄)."""

    network: Topics

    def __init__(self, topics: Topics, n_classes: int) -> None:
        super().__init__(topics, topics.n_topics, n_classes)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        hidden = self.network.observe(batch, self.head.weight)
        return self.head(hidden).log_softmax(-1), hidden


class TopicRegressor(Regressor):
    """f(x) = η · z̄."""

    network: Heads

    def __init__(self, topics: Topics) -> None:
        super().__init__(Heads(topics, topics.n_topics))

    def forward(self, batch: Batch) -> Tensor:
        topics, head = self.network.extractor, self.network.heads
        assert isinstance(topics, Topics)
        return head(topics.observe(batch, head.weight))[:, 0]
