"""The graphical model that every probabilistic classification method is a case of."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.nn import pyro_method
from pyro.ops.indexing import Vindex
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.errors import InputError
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.label_model import LabelModel, Summary
from pplcrowd.models.predictors.base import EqualShares, Predictor, Prevalence
from pplcrowd.models.reliability import Reliability

LIKELIHOODS = ("joint", "per-label")
RULED_OUT = -1e9
"""The log of 0, kept finite so that gradients are."""


class CrowdModel(LabelModel):
    """x → t → y_r, and x → y_r: Fig. 1 of Li, Sun and Li (2022). Call it on a `Batch`.

    The true label is the enumerated site "true_label"; hide it from an autoguide with `poutine.block`.
    Gold labels clamp the true label. A batch without labels gets them simulated, at the site "label".

    Args:
        predictor: p(t | x), such as a `Classifier`, or `Prevalence` where there are no features.
        annotators: p(y | t, x, r).
        likelihood: with "joint" (Eq. 1) an item's annotators share one true label, log Σ_t p(t|x) Π_r p(y_r|t,x).
            With "per-label" (Eq. 6) it is summed out for each label, Σ_r log Σ_t p(t|x) p(y_r|t,x).
        collapsed: take that sum in closed form, which is faster and needs no enumeration.

    Example:
        >>> from pplcrowd.models import CrowdModel, OneCoin, Prevalence
        >>> from pyro import poutine
        >>> data = pplcrowd.data.CrowdData(pplcrowd.Annotations.from_wide([[0, 0], [1, 1], [1, 0]]))
        >>> trace = poutine.trace(CrowdModel(Prevalence(2), OneCoin())).get_trace(data.full())
        >>> trace.nodes["annotators.ability"]["value"].shape, trace.nodes["true_label"]["value"].shape
        (torch.Size([2]), torch.Size([3]))
    """

    dims: ClassVar = {"accuracy": ("annotator",), "confusion": ("annotator", "true_class", "given_class")}

    def __init__(
        self,
        predictor: Predictor,
        annotators: AnnotatorModel,
        likelihood: str = "joint",
        collapsed: bool = False,
    ) -> None:
        super().__init__()
        if likelihood not in LIKELIHOODS:
            raise InputError(f"likelihood must be 'joint' or 'per-label', not {likelihood!r}.")
        if likelihood == "per-label" and isinstance(predictor, Prevalence | EqualShares):
            raise InputError(
                "Without features the per-label likelihood never compares two labels of one item, "
                "so it can learn nothing about annotators. Use likelihood='joint'."
            )
        if annotators.needs_features and not predictor.n_hidden:
            raise InputError(f"{type(annotators).__name__} reads the items' features, and there are none.")
        self.predictor, self.annotators = predictor, annotators
        self.likelihood, self.collapsed = likelihood, collapsed

    def forward(self, batch: Batch) -> Tensor | None:
        items = self.create_plates(batch)
        log_prior, context = self.before_labels(batch, items)
        if batch.label is None:
            return self._simulate(log_prior, context, items)
        if self.collapsed:
            if self.likelihood == "joint":
                log_likelihood = self.log_joint(log_prior, context).logsumexp(-1)
            else:
                log_likelihood = batch.per_item(self.log_marginals(log_prior, context))
            with items:
                pyro.factor("labels", log_likelihood)
        elif self.likelihood == "joint":
            with items:
                _enumerate(log_prior, clamp(self.evidence(context), batch.gold))
        else:
            evidence = self.annotators.log_prob(batch.label, context)
            gold = None if batch.gold is None else context.per_label(batch.gold)
            scale = batch.scale if batch.weight is None else batch.scale * batch.weight
            with pyro.plate("given", len(evidence), dim=-1), poutine.scale(scale=scale):
                _enumerate(context.per_label(log_prior), clamp(evidence, gold))
        return None

    @pyro_method
    def before_labels(self, batch: Batch, items: Any = None) -> tuple[Tensor, Context]:
        """Draw every continuous latent; give log p(t | x), (B, C), and what the labels depend on."""
        self.draw_priors(batch)
        log_prior, hidden = self.predictor(batch)
        return log_prior, self.context(batch, hidden, items)

    def draw_latents(self, batch: Batch) -> None:
        self.before_labels(batch)

    def log_likelihood(self, batch: Batch) -> Tensor:
        """Always the joint one."""
        return self.log_joint(*self.before_labels(batch)).logsumexp(-1)

    def posterior(self, batch: Batch) -> Tensor:
        return self.log_joint(*self.before_labels(batch)).softmax(-1)

    def simulate(self, batch: Batch) -> Tensor:
        items = self.create_plates(batch)
        log_prior, context = self.before_labels(batch, items)
        return self._simulate(log_prior, context, items)

    def summary(self, data: CrowdData, true_values: Tensor) -> Summary:
        reliability = Reliability(self, data, true_values)
        return Summary(reliability, reliability.cost)

    def statistic(self, label: Tensor, batch: Batch) -> Tensor | None:
        """The votes for each item's commonest answer. Noise in [0, 1) breaks ties, as a PIT of counts needs."""
        ones, n_classes = torch.ones(len(label), device=label.device), batch.sizes.n_classes
        votes = ones.new_zeros(len(batch) * n_classes).scatter_add(0, batch.item * n_classes + label, ones)
        return votes.view(-1, n_classes).amax(1) + torch.rand(len(batch), device=label.device)

    @property
    def cost(self) -> int:
        return super().cost ** (2 if self.annotators.varies_by_item else 1)

    @property
    def simulation_cost(self) -> int | None:
        return super().cost ** 2

    def evidence(self, context: Context) -> Tensor:
        """(B, C) Σ_r log p(y_r | t, x)."""
        return self.annotators.evidence(_labels(context.batch), context)

    def log_joint(self, log_prior: Tensor, context: Context) -> Tensor:
        """(B, C) log p(t, labels | x). Its softmax is the posterior of the true label."""
        return clamp(log_prior + self.evidence(context), context.batch.gold)

    def log_marginals(self, log_prior: Tensor, context: Context) -> Tensor:
        """(L,) the per-label likelihood's terms."""
        clamped = context.per_label(clamp(log_prior, context.batch.gold))
        return self.annotators.log_marginal(_labels(context.batch), clamped, context)

    @contextmanager
    def predicting_with(self, predictor: Predictor) -> Iterator[None]:
        """Stand another predictor in, such as the classifier's own outputs computed once."""
        # Assigning the attribute would make Pyro rename, and refuse, modules that have already run.
        own = self.predictor
        nn.Module.add_module(self, "predictor", predictor)
        try:
            yield
        finally:
            nn.Module.add_module(self, "predictor", own)

    def _simulate(self, log_prior: Tensor, context: Context, items: Any) -> Tensor:
        with items:
            truth = pyro.sample("true_label", dist.Categorical(logits=clamp(log_prior, context.batch.gold)))
        transition = self.annotators.log_transition(context)
        label_rows = torch.arange(len(transition), device=transition.device)
        with pyro.plate("given", len(transition), dim=-1):
            return pyro.sample(
                "label", dist.Categorical(logits=transition[label_rows, context.per_label(truth)])
            )


def clamp(log_probs: Tensor, gold: Tensor | None) -> Tensor:
    """Rule out every class but the gold one, in the rows that have one."""
    if gold is None:
        return log_probs
    gold = gold.unsqueeze(-1)
    other = (gold >= 0) & (gold != torch.arange(log_probs.shape[-1], device=gold.device))
    return log_probs.masked_fill(other, RULED_OUT)


def _labels(batch: Batch) -> Tensor:
    if batch.label is None:
        raise InputError("This batch has no labels.")
    return batch.label


def _enumerate(log_prior: Tensor, evidence: Tensor) -> None:
    # An enumerated site cannot be indexed into a second plate, so it picks from evidence summed beforehand.
    truth = pyro.sample("true_label", dist.Categorical(logits=log_prior), infer={"enumerate": "parallel"})
    pyro.factor("labels", Vindex(evidence)[torch.arange(len(evidence), device=evidence.device), truth])
