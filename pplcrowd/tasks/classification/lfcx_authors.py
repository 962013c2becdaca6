"""LFC-x as the program that its authors published trains it, which differs from their text in four ways.

1. π_r is a free matrix of logits, with no prior.
2. The loss applies a second softmax to Eq. 6's probabilities.
3. One Adam, at 0.001, trains π and the weights alike.
4. π goes on training in stage 2.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, Sizes
from pplcrowd.data.limits import check_confusions
from pplcrowd.inference.em import Counts
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.inference.two_stage import Stages
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.annotators.confusion import given_column, log_softmax_last, rows
from pplcrowd.models.annotators.lfcx import START_ACCURACY, InstanceImpact, train_in_stages
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.priors import symmetric_confusion
from pplcrowd.tasks.classification.aggregation import (
    counted_estimates,
    em_step,
    first_guess,
    log_predictions,
    plain_classifier,
)


class FreeLFCX(AnnotatorModel):
    """Eq. 9, with a flat prior on the logits of each π_r."""

    needs_features: ClassVar[bool] = True
    start_accuracy, restart = START_ACCURACY, True

    def build(self, sizes: Sizes) -> None:
        check_confusions(sizes.n_annotators, sizes.n_classes)
        self.register_buffer("one", torch.ones(()), persistent=False)
        self.logits = PyroSample(FreeLFCX._flat_prior)
        self.impact = InstanceImpact(sizes)

    def latents_at(self, accuracy: float) -> Mapping[str, Any]:
        return {"logits": symmetric_confusion(accuracy, self.sizes.n_classes, self.one.device).log()}

    def log_transition(self, context: Context) -> Tensor:
        logits = rows(self.logits, context.annotator)
        return log_softmax_last(logits if self.first_stage else logits + self.impact(context))

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        return given_column(self.log_transition(context), label)

    def second_stage(self) -> Iterator[nn.Parameter]:
        return self.impact.parameters()

    def _flat_prior(self) -> Any:
        shape = (self.sizes.n_annotators, self.sizes.n_classes, self.sizes.n_classes)
        return dist.Normal(self.one, self.one, validate_args=False).expand(shape).to_event(3).mask(False)


class SecondSoftmax(Elbo):
    """The cross-entropy of softmax(p), where p = p(y | x, r). It is bounded, so wrong labels pull on it little."""

    model: CrowdModel

    def run_model(self, batch: Batch) -> Tensor:
        assert batch.label is not None
        log_prior, context = self.model.before_labels(batch)
        true = context.per_label(clamp(log_prior, batch.gold).softmax(1))
        p = (true.unsqueeze(2) * self.model.annotators.log_transition(context).exp()).sum(1)
        terms = p.gather(1, batch.label.unsqueeze(1)).squeeze(1) - p.exp().sum(1).log()
        return batch.scale * batch.per_item(terms).sum()


def _fit(problem: Problem) -> Fitted:
    kept, data, schedule = problem.build(), problem.data, problem.schedule(learning_rate=1e-3)
    model = CrowdModel(kept.predictor, FreeLFCX(), "per-label").build(data.sizes, data.device)
    stages = Stages(model, data, "map", schedule, problem.trainer, "ce")
    stages.objective = SecondSoftmax(model, stages.guide)
    stages.latents = schedule.weights(stages.guide.parameters())
    train_in_stages(stages, earlier_beliefs(problem), list(model.annotators.second_stage()), pi_goes_on=True)
    # The second softmax drives each row of π towards a single answer, so π is no estimate of an annotator's
    # confusions. Only the classifier is kept, and they are counted against the labels that it supports.
    log_prior = log_predictions(kept.predictor, data)
    probabilities = em_step(Counts(data), log_prior, first_guess(problem), data.labels.gold)
    return Fitted(counted_estimates(data, probabilities), kept)


AUTHORS = Procedure(_fit, plain_classifier)
