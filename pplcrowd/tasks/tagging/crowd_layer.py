"""The crowd layer on each token (Rodrigues and Pereira 2018)."""

from functools import partial

from torch import nn

from pplcrowd.inference.draws import N_DRAWS
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.annotators.crowd_layer import BiasedCrowdLayer, CrowdLayer, VectorCrowdLayer
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.tasks.classification.estimates import model_estimates
from pplcrowd.tasks.tagging.decoding import tagged_rows
from pplcrowd.tasks.tagging.training import TaggingFit, token_network

_TAG_RATE = 0.05  # the layer's weights must grow to about 5 before it can be as sure as an annotator is


def build(layer: type[CrowdLayer], blueprint: Blueprint) -> nn.Module:
    classifier = Classifier(*token_network(blueprint), blueprint.sizes.n_classes)
    annotators = layer(blueprint.settings.prior_accuracy, blueprint.settings.prior_strength)
    return CrowdModel(classifier, annotators, "per-label", collapsed=True).build(
        blueprint.sizes, blueprint.settings.device
    )


def fit(problem: Problem) -> Fitted:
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


MATRIX = Procedure(fit, partial(build, CrowdLayer))
VECTOR = Procedure(fit, partial(build, VectorCrowdLayer))
BIASED = Procedure(fit, partial(build, BiasedCrowdLayer))
