"""The published methods that need features: the crowd layer, the doctor net and MA-sLDA."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.data.limits import check_parameters
from pplcrowd.inference.cross_fit import over_items
from pplcrowd.inference.fit import posterior_draws
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.predictors.regressors import Heads, Regressor
from pplcrowd.models.predictors.topics import TopicRegressor
from pplcrowd.tasks.classification.doctor_net import SMALLER
from pplcrowd.tasks.classification.ma_slda import new_topics, start_topics
from pplcrowd.tasks.regression.em import fit_em
from pplcrowd.tasks.regression.estimates import N_DRAWS, model_estimates, set_output
from pplcrowd.tasks.regression.forms import item_targets, plain_form
from pplcrowd.tasks.regression.training import RatingTraining, gold_or, one_head
from pplcrowd.tasks.regression.units import seen_gold

_RATING_RATE = 0.02


def gold_loss(value: Tensor, batch: Batch) -> Tensor | float:
    """Gold weighs as much as an item's ratings do on average."""
    if batch.gold is None:
        return 0.0
    n_ratings = len(batch.item) if batch.weight is None else batch.weight.sum()
    return (value - gold_or(value, batch)).square().mean() * n_ratings / len(batch)


class RatingLayer(nn.Module):
    """Rodrigues and Pereira (2018): each rating against scale_r · f(x) + bias_r, of which either may stand still."""

    def __init__(self, predictor: Regressor, shares: Tensor, scale: bool, bias: bool, free: bool) -> None:
        super().__init__()
        self.model, self.shares = nn.ModuleDict({"predictor": predictor}), shares * (not free)
        self.scale = nn.Parameter(torch.zeros_like(shares), requires_grad=scale)
        self.bias = nn.Parameter(torch.zeros_like(shares), requires_grad=bias)

    def annotators(self) -> tuple[Tensor, Tensor]:
        """Bias and scale. They would drift against f(x), so their means are 0 and 1 unless they are `free`."""
        return self.bias - self.bias @ self.shares, 1 + self.scale - self.scale @ self.shares

    def forward(self, batch: Batch) -> Tensor:
        value, (bias, scale) = self.model["predictor"](batch), self.annotators()
        assert batch.label is not None
        heard = gold_or(value, batch)[batch.item]
        error = scale[batch.annotator] * heard + bias[batch.annotator] - batch.label
        return batch.per_item(error.square()).mean() + gold_loss(value, batch)


def _fit_layer(problem: Problem, scale: bool, bias: bool) -> Fitted:
    fit = RatingTraining(problem)
    counts = torch.bincount(fit.data.labels.annotator).to(fit.ones)
    free = bool(np.isfinite(seen_gold(problem.data, only_random=True)).any())
    layer = RatingLayer(fit.predictor, counts / counts.sum(), scale, bias, free)
    own = Group([layer.scale, layer.bias], _RATING_RATE, anneal=True, adaptive=True)
    fit.train(layer, groups=[problem.schedule().weights(fit.predictor.parameters()), own])
    return fit.finish(None, *layer.annotators())


class RatingImitation(nn.Module):
    """Guan et al. (2018): each rating against its annotator's own head."""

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


def _heads(blueprint: Blueprint) -> nn.Module:
    extractor, width = blueprint.extractor()
    check_parameters(blueprint.sizes.n_annotators * width, "The annotators' heads", SMALLER)
    return nn.ModuleDict({"predictor": Regressor(Heads(extractor, width, blueprint.sizes.n_annotators))})


def _fit_doctor_net(problem: Problem, weighted: bool) -> Fitted:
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


def _topics(blueprint: Blueprint) -> nn.Module:
    return nn.ModuleDict({"predictor": TopicRegressor(new_topics(blueprint))})


def _fit_topics(problem: Problem) -> Fitted:
    """Rodrigues, Lourenço, Ribeiro and Pereira (2017): t ~ N(η · z̄, s²) and y_r ~ N(t + b_r, v_r).

    It is the rating model, all normal, with topics for f(x).
    """
    fit = RatingTraining(problem, only_random=True)
    data, predictor, nothing = fit.data, fit.predictor, fit.ones.new_zeros(len(fit.data))
    schedule = start_topics(problem, predictor.network.extractor, fit.rest)  # type: ignore[arg-type]
    em = fit_em(data, plain_form(data, fit.units.rounding, robust=False), nothing)
    model = em.model(fit.units, data, nothing)
    guide, start, model.predictor = Guide(model, data.sample()), em.start(), predictor
    with torch.no_grad():
        for site in guide.names:
            guide.move(site, *start[site])
    latents = Group(list(guide.parameters()), _RATING_RATE, anneal=True, adaptive=True)
    fit.train(Elbo(model, guide), schedule, [latents, schedule.weights(predictor.parameters())])
    model = em.model(fit.units, data, over_items(predictor.network.eval(), data))
    data = data.replace(features=False)
    em, estimates = model_estimates(
        problem, model, data, em, posterior_draws(problem, model, guide, data, N_DRAWS)
    )
    value, _ = item_targets(data, em, model.predicted)
    set_output(predictor, fit.units, em, fit.held_out_sd(value - em.raters.centre))
    return Fitted(estimates, fit.model)


SCALE = Procedure(partial(_fit_layer, scale=True, bias=False), one_head)
BIAS = Procedure(partial(_fit_layer, scale=False, bias=True), one_head)
BOTH = Procedure(partial(_fit_layer, scale=True, bias=True), one_head)
DOCTOR_NET = Procedure(partial(_fit_doctor_net, weighted=False), _heads)
WEIGHTED = Procedure(partial(_fit_doctor_net, weighted=True), _heads)
TOPICS = Procedure(_fit_topics, _topics)
