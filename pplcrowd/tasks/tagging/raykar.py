"""EM on each token, with a network as the prior of its true tag (Raykar et al. 2010)."""

from pplcrowd.inference.em import Counts
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.tasks.classification.estimates import point_estimates
from pplcrowd.tasks.classification.raykar import NetworkEM
from pplcrowd.tasks.tagging.decoding import tagged_rows
from pplcrowd.tasks.tagging.training import TaggingFit, token_classifier


def fit(problem: Problem) -> Fitted:
    fit, data, settings = TaggingFit(problem), problem.data, problem.settings
    fit.on_votes(fit.early)
    counts = Counts(data, settings.prior_accuracy, settings.prior_strength)
    em = NetworkEM(fit.model, data, counts, fit.guess, fit.schedule.batch_size)
    em.steps_per_epoch = len(data.split(fit.schedule.batch_size, rows=tagged_rows(data)))
    fit.run("EM", em, fit.late)
    em.renew()
    probabilities, path = fit.decode(em.targets)
    return fit.result(
        point_estimates(data.annotations, probabilities, counts.confusions(probabilities)), path
    )


EM = Procedure(fit, token_classifier)
