"""MA-sLDA for ratings (Rodrigues, Lourenço, Ribeiro and Pereira 2017)."""

from torch import nn

from pplcrowd.inference.folds import over_items
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.models.predictors.topics import TopicRegressor
from pplcrowd.tasks.classification.ma_slda import new_topics, start_topics
from pplcrowd.tasks.regression.em import fit_em
from pplcrowd.tasks.regression.forms import item_targets, plain_form, started_guide
from pplcrowd.tasks.regression.model import RatingModel
from pplcrowd.tasks.regression.training import RatingTraining, posterior_estimates, set_output


def build(blueprint: Blueprint) -> nn.Module:
    return nn.ModuleDict({"predictor": TopicRegressor(new_topics(blueprint))})


def fit(problem: Problem) -> Fitted:
    """t ~ N(η · z̄, s²) and y_r ~ N(t + b_r, v_r): the rating model, all normal, with topics for f(x)."""
    fit = RatingTraining(problem)
    data, predictor, nothing = fit.data, fit.predictor, fit.ones.new_zeros(len(fit.data))
    schedule = start_topics(problem, predictor.network.extractor, fit.rest)  # type: ignore[arg-type]
    em = fit_em(data, plain_form(data, fit.units.rounding, robust=False), nothing)
    guide, groups = started_guide(RatingModel(predictor, em.form, em.anchor), data, em)
    objective = Elbo(RatingModel(predictor, em.form, em.anchor), guide)
    fit.train(objective, schedule, [*groups, schedule.weights(predictor.parameters())])
    predicted = over_items(predictor.network.eval(), data)
    em, estimates = posterior_estimates(problem, fit.units, data, em, guide, predicted)
    value, _ = item_targets(data, em, predicted)
    set_output(predictor, fit.units, em, fit.held_out_sd(value - em.raters.centre))
    return Fitted(estimates, fit.model)
