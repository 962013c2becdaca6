"""The doctor net for ratings (Guan et al. 2018): a head for each annotator."""

from functools import partial

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.data.limits import check_parameters
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.rating_objectives import gold_loss
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.predictors.regressors import Heads, Regressor
from pplcrowd.tasks.classification.doctor_net import SMALLER
from pplcrowd.tasks.regression.training import RatingTraining


class RatingImitation(nn.Module):
    """Each rating against its annotator's own head."""

    def __init__(self, predictor: Regressor) -> None:
        super().__init__()
        self.model = nn.ModuleDict({"predictor": predictor})

    def forward(self, batch: Batch) -> Tensor:
        network = self.model["predictor"].network
        assert isinstance(network, Heads) and batch.x is not None and batch.label is not None
        hidden, heads = network.hidden(batch.x), network.heads
        own = (hidden[batch.item] * heads.weight[batch.annotator]).sum(1) + heads.bias[batch.annotator]
        loss = batch.per_item((own - batch.label).square()).mean()
        return loss if batch.gold is None else loss + gold_loss(heads(hidden) @ network.mixing, batch)


class RatingTrust(nn.Module):
    """The weighted heads of those who did not rate an item against the mean of those who did, `targets`."""

    def __init__(self, network: Heads, targets: Tensor) -> None:
        super().__init__()
        self.network, self.targets = network, targets
        self.logits = nn.Parameter(torch.zeros_like(network.mixing))

    def forward(self, batch: Batch) -> Tensor:
        assert batch.x is not None
        with torch.no_grad():
            heads = self.network.heads(self.network.eval().hidden(batch.x))
            rated = torch.zeros_like(heads, dtype=torch.bool)
            rated.view(-1).index_fill_(0, batch.item * heads.shape[1] + batch.annotator, True)
            rated &= ~rated.all(1, keepdim=True)  # where everyone rated it, all heads speak
        mixed = (self.logits.masked_fill(rated, -1e9).softmax(1) * heads).sum(1)
        return (mixed - self.targets[batch.index]).square().mean()


def build(blueprint: Blueprint) -> nn.Module:
    extractor, width = blueprint.extractor()
    check_parameters(blueprint.sizes.n_annotators * width, "The annotators' heads", SMALLER)
    return nn.ModuleDict({"predictor": Regressor(Heads(extractor, width, blueprint.sizes.n_annotators))})


def fit(problem: Problem, weighted: bool) -> Fitted:
    fit = RatingTraining(problem)
    network = fit.predictor.network
    assert isinstance(network, Heads)
    network.mixing.fill_(1 / len(fit.ones))  # an earlier run's may be weighted
    fit.train(RatingImitation(fit.predictor))
    if not weighted:
        return fit.finish()
    objective, schedule = RatingTrust(network, fit.mean(fit.ones)), problem.schedule()
    groups = [Group([objective.logits], 0.03, anneal=True, adaptive=True)]
    problem.trainer.run(
        objective, fit.data, Stage("weights", max(1, schedule.epochs // 5), schedule.batch_size, groups)
    )
    network.mixing.copy_(objective.logits.detach().softmax(0))
    return fit.finish(network.mixing + 1e-6)


PLAIN = Procedure(partial(fit, weighted=False), build)
WEIGHTED = Procedure(partial(fit, weighted=True), build)
