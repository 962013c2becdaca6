"""The mean rating, weighted by each annotator's precision (Raykar et al. 2010)."""

from dataclasses import replace

import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.folds import over_items
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.inference.rating_objectives import Squared, gold_or
from pplcrowd.tasks.regression.em import fit_em
from pplcrowd.tasks.regression.forms import plain_form
from pplcrowd.tasks.regression.training import RatingTraining, one_head


def fit(problem: Problem) -> Fitted:
    """y_r ~ N(t, 1/τ_r). With features t is f(x), as in Raykar et al. (2010); without them it is integrated out."""
    fit = RatingTraining(problem)
    if fit.model is None:
        form = replace(plain_form(fit.data, fit.units.rounding, robust=False), bias=False)
        iterations = problem.blueprint.setting("epochs", 30)
        em = fit_em(fit.data, form, fit.ones.new_zeros(len(fit.data)), iterations=iterations)
        for loss in em.losses:
            problem.trainer.record("EM", loss)
        return fit.finish(em.raters.noise**-2)
    objective = Squared(fit.predictor, fit.mean(fit.ones))

    def precisions() -> Tensor:
        return _precisions(fit.data, over_items(fit.predictor.network.eval(), fit.data))

    def reweigh() -> None:
        objective.targets = fit.mean(precisions())

    fit.train(objective, between=reweigh)
    return fit.finish(precisions())


def _precisions(data: CrowdData, value: Tensor) -> Tensor:
    """(R,) with one rating's worth of the crowd's mean error, so that none is infinite."""
    labels = data.labels
    assert labels.label is not None
    squares = (labels.label - gold_or(value, labels)[labels.item]).square()
    totals = value.new_zeros(data.sizes.n_annotators).index_add_(0, labels.annotator, squares)
    return (torch.bincount(labels.annotator) + 1) / (totals + squares.mean() + 1e-6)


EM = Procedure(fit, one_head)
