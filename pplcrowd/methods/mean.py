"""The mean rating. With features, a network is then trained on the means."""

from functools import partial

from pplcrowd.inference.rating_objectives import Squared
from pplcrowd.methods.shared.from_ratings import label_new
from pplcrowd.methods.shared.problem import Fitted, Method, Problem
from pplcrowd.methods.shared.ratings import RatingTraining, one_head


def _fit(problem: Problem) -> Fitted:
    fit = RatingTraining(problem)
    if fit.model is not None:
        fit.train(Squared(fit.predictor, fit.mean(fit.ones)))
    return fit.finish()


METHODS = [
    Method(
        "mean",
        "the mean rating",
        _fit,
        one_head,
        ("map",),
        ("map",),
        task="regression",
        label_new=partial(label_new, averages=True),
    )
]
