"""The mean rating. With features, a network is then trained on the means."""

from functools import partial

from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.inference.rating_objectives import Squared
from pplcrowd.tasks.regression.new_items import label_new
from pplcrowd.tasks.regression.training import RatingTraining, one_head


def _fit(problem: Problem) -> Fitted:
    fit = RatingTraining(problem)
    if fit.model is not None:
        fit.train(Squared(fit.predictor, fit.mean(fit.ones)))
    return fit.finish()


MEAN = Procedure(_fit, one_head, partial(label_new, averages=True))
