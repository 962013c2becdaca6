"""The crowd layer (Rodrigues and Pereira 2018): each annotator has their own layer on the network's output.

For classes and tags the layers are annotator models, in `models/annotators/crowd_layer.py`.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.rating_objectives import gold_loss, gold_or
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.tagging import tagged_rows
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.methods.shared.likelihood import N_DRAWS, Likelihood
from pplcrowd.methods.shared.problem import Blueprint, Fitted, Method, Problem
from pplcrowd.methods.shared.ratings import RatingTraining, one_head
from pplcrowd.methods.shared.tagging import TaggingFit, token_network
from pplcrowd.models.annotators.crowd_layer import BiasedCrowdLayer, CrowdLayer, VectorCrowdLayer
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.regressors import Regressor
from pplcrowd.results.classification import model_estimates

_RATING_RATE = 0.02
_TAG_RATE = 0.05  # the layer's weights must grow to about 5 before it can be as sure as an annotator is


def _for_classes(layer: type[CrowdLayer], name: str, summary: str) -> Method:
    row = Likelihood(layer, "per-label").method(name, summary)
    return replace(row, with_features=("map", "svi"), without_features=(), options=("loss", "prior"))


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


def _fit_ratings(problem: Problem, scale: bool, bias: bool) -> Fitted:
    fit = RatingTraining(problem)
    counts = torch.bincount(fit.data.labels.annotator).to(fit.ones)
    layer = RatingLayer(fit.predictor, counts / counts.sum(), scale, bias)
    own = Group([layer.scale, layer.bias], _RATING_RATE, anneal=True, adaptive=True)
    fit.train(layer, groups=[problem.schedule().weights(fit.predictor.parameters()), own])
    return fit.finish(None, *layer.annotators(fit.data.labels.gold is not None))


def _for_ratings(name: str, summary: str, scale: bool, bias: bool) -> Method:
    return Method(
        name, summary, partial(_fit_ratings, scale=scale, bias=bias), one_head, ("map",), task="regression"
    )


def _build_tagger(layer: type[CrowdLayer], blueprint: Blueprint) -> nn.Module:
    classifier = Classifier(*token_network(blueprint), blueprint.sizes.n_classes)
    annotators = layer(blueprint.settings.prior_accuracy, blueprint.settings.prior_strength)
    return CrowdModel(classifier, annotators, "per-label", collapsed=True).build(
        blueprint.sizes, blueprint.settings.device
    )


def _fit_tags(problem: Problem) -> Fitted:
    fit, data = TaggingFit(problem), problem.data
    fit.on_votes(fit.early)
    guide = Guide(fit.model, data.batch(tagged_rows(data)[:1]), point=problem.inference == "map")
    layer = Group(list(guide.parameters()), _TAG_RATE, anneal=True, adaptive=True)
    fit.run("crowd layer", Elbo(fit.model, guide), fit.late, layer)
    probabilities, path = fit.decode(true_label_posterior(fit.model, data, [guide.median()]))
    draws = GuideDraws(guide, N_DRAWS, problem.trainer.next_seed())
    return fit.result(
        model_estimates(fit.model, data, draws, problem.inference, probabilities), path, guide.median()
    )


def _for_tags(layer: type[CrowdLayer], name: str, summary: str) -> Method:
    return Method(
        name,
        summary,
        _fit_tags,
        partial(_build_tagger, layer),
        ("map", "svi"),
        options=("prior",),
        task="tagging",
    )


METHODS = [
    _for_classes(CrowdLayer, "crowd-layer", "a matrix of weights each on the classifier's probabilities"),
    _for_classes(VectorCrowdLayer, "crowd-layer-vw", "the crowd layer with one weight per class"),
    _for_classes(BiasedCrowdLayer, "crowd-layer-vwb", "the crowd layer with a weight and a bias per class"),
    _for_ratings("crowd-layer-s", "a network with a scale for each annotator", scale=True, bias=False),
    _for_ratings("crowd-layer-b", "a network with a bias for each annotator", scale=False, bias=True),
    _for_ratings("crowd-layer-sb", "a network with a scale and a bias for each", scale=True, bias=True),
    _for_tags(CrowdLayer, "crowd-layer", "a matrix of weights each on the network's probabilities"),
    _for_tags(VectorCrowdLayer, "crowd-layer-vw", "the crowd layer with one weight per tag"),
    _for_tags(BiasedCrowdLayer, "crowd-layer-vwb", "the crowd layer with a weight and a bias per tag"),
]
