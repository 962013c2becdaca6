"""Max-MIG (Cao et al. 2019): a classifier and a label aggregator that maximise their mutual information."""

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.inference.em import Counts
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.crowd import clamp
from pplcrowd.tasks.classification.aggregation import (
    counted_estimates,
    first_guess,
    log_predictions,
    plain_classifier,
)


class MutualInformation(nn.Module):
    """The negative gain: mean_{i≠j} S_ij − mean_i (1 + log S_ii), where S_ij = Σ_c f_i(c) g_j(c) / p(c).

    f is `model.predictor`, and the aggregator is g = softmax(log p + Σ_r W_r[:, y_r]), clamped by gold.
    W starts at log(`confusions` + 0.01), (R, C, C), and p at `prevalence`.
    """

    def __init__(self, model: nn.ModuleDict, confusions: Tensor, prevalence: Tensor) -> None:
        super().__init__()
        self.model = model
        self.by_answer = nn.Parameter((confusions + 0.01).log().transpose(1, 2).flatten(0, 1).contiguous())
        self.prevalence = nn.Parameter(prevalence.log())

    def evidence(self, batch: Batch) -> Tensor:
        """(B, C) Σ_r W_r[:, y_r], which is log g/p up to a constant."""
        assert batch.label is not None
        cells = batch.annotator * len(self.prevalence) + batch.label
        return clamp(batch.per_item(self.by_answer.index_select(0, cells)), batch.gold)

    def forward(self, batch: Batch) -> Tensor:
        log_f, _ = self.model["predictor"](batch)
        log_p = self.prevalence.log_softmax(0)
        log_ratio = (log_p + self.evidence(batch)).log_softmax(-1) - log_p
        log_same = (log_f + log_ratio).logsumexp(-1)
        # The sum over all pairs factorises, so no B × B matrix is made.
        others = (log_f.exp().sum(0) * log_ratio.exp().sum(0)).sum() - log_same.exp().sum()
        return others / max(1, len(batch) * (len(batch) - 1)) - 1 - log_same.mean()


def _fit(problem: Problem) -> Fitted:
    model, schedule, data, start = problem.build(), problem.schedule(), problem.data, first_guess(problem)
    prevalence = (start.sum(0) + 1) / (len(start) + start.shape[1])
    gain = MutualInformation(model, Counts(data).confusions(start), prevalence)
    aggregator = Group([gain.by_answer, gain.prevalence], schedule.learning_rate, adaptive=True)
    groups = [schedule.weights(model.parameters()), aggregator]
    problem.trainer.run(gain, data, Stage("fit", schedule.epochs, schedule.batch_size, groups))
    with torch.no_grad():  # the paper's forecaster, f · g / p
        probabilities = (log_predictions(model.predictor, data) + gain.evidence(data.labels)).softmax(1)
    return Fitted(counted_estimates(data, with_gold(probabilities, data.labels.gold)), model)


MAX_MIG = Procedure(_fit, plain_classifier)
