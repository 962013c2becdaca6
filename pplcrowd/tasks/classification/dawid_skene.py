"""Dawid and Skene (1979): a confusion matrix for each annotator, fitted to the labels alone.

With features, a network is then trained on the inferred labels. `inference/em.py` has the two steps of EM.
"""

from pplcrowd.inference.em import dawid_skene
from pplcrowd.inference.problem import Problem, Procedure
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.models.annotators.confusion import ConfusionMatrix
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.aggregation import AggregateThenTrain, plain_classifier
from pplcrowd.tasks.classification.estimates import point_estimates
from pplcrowd.tasks.classification.likelihood import by_pyro


def _aggregate(problem: Problem) -> Estimates:
    settings, data = problem.settings, problem.data
    if problem.inference != "em":
        return by_pyro(problem, ConfusionMatrix)
    stated = problem.settings.epochs
    problem.trainer.announce("annotators, by EM")
    fit = dawid_skene(
        data,
        iterations=stated or 100,
        tolerance=0 if stated else 1e-6,
        prior_accuracy=settings.prior_accuracy,
        prior_strength=settings.prior_strength,
        start=earlier_beliefs(problem),
    )
    for loss in fit.losses:
        problem.trainer.record("EM", loss)
    return point_estimates(data.annotations, fit.probabilities, fit.confusions)


DAWID_SKENE = Procedure(AggregateThenTrain(_aggregate).fit, plain_classifier)
