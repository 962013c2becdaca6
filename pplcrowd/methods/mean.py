"""The mean rating. With features, a network is then trained on the means."""

from pplcrowd.inference.rating_objectives import Squared
from pplcrowd.methods.shared.problem import Fitted, Method, Problem
from pplcrowd.methods.shared.ratings import RatingTraining, one_head


def _fit(problem: Problem) -> Fitted:
    fit = RatingTraining(problem)
    if fit.model is not None:
        fit.train(Squared(fit.predictor, fit.mean(fit.ones)))
    return fit.finish()


METHODS = [Method("mean", "the mean rating", _fit, one_head, ("map",), ("map",), task="regression")]
