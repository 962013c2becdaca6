"""The crowd layer for ratings (Rodrigues and Pereira 2018): each annotator scales or shifts the network's output."""

from functools import partial

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.inference.rating_objectives import gold_loss, gold_or
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.predictors.regressors import Regressor
from pplcrowd.tasks.regression.training import RatingTraining, one_head

_RATING_RATE = 0.02


class RatingLayer(nn.Module):
    """Each rating against scale_r · f(x) + bias_r, of which either may stand still."""

    def __init__(self, predictor: Regressor, shares: Tensor, scale: bool, bias: bool) -> None:
        super().__init__()
        self.model, self.shares = nn.ModuleDict({"predictor": predictor}), shares
        self.scale = nn.Parameter(torch.zeros_like(shares), requires_grad=scale)
        self.bias = nn.Parameter(torch.zeros_like(shares), requires_grad=bias)

    def annotators(self, has_gold: bool) -> tuple[Tensor, Tensor]:
        """Bias and scale. Without gold they would drift against f(x), so the average rating's are 0 and 1."""
        if has_gold:
            return self.bias, 1 + self.scale
        return self.bias - self.bias @ self.shares, 1 + self.scale - self.scale @ self.shares

    def forward(self, batch: Batch) -> Tensor:
        value, (bias, scale) = self.model["predictor"](batch), self.annotators(batch.gold is not None)
        assert batch.label is not None
        heard = gold_or(value, batch)[batch.item]
        error = scale[batch.annotator] * heard + bias[batch.annotator] - batch.label
        return batch.per_item(error.square()).mean() + gold_loss(value, batch)


def fit(problem: Problem, scale: bool, bias: bool) -> Fitted:
    fit = RatingTraining(problem)
    counts = torch.bincount(fit.data.labels.annotator).to(fit.ones)
    layer = RatingLayer(fit.predictor, counts / counts.sum(), scale, bias)
    own = Group([layer.scale, layer.bias], _RATING_RATE, anneal=True, adaptive=True)
    fit.train(layer, groups=[problem.schedule().weights(fit.predictor.parameters()), own])
    return fit.finish(None, *layer.annotators(fit.data.labels.gold is not None))


SCALE = Procedure(partial(fit, scale=True, bias=False), one_head)
BIAS = Procedure(partial(fit, scale=False, bias=True), one_head)
BOTH = Procedure(partial(fit, scale=True, bias=True), one_head)
