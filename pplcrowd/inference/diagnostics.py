"""Warnings for every method: ignored options, labels that nothing checks, and chains that did not converge."""

import torch
from pyro.ops.stats import split_gelman_rubin

from pplcrowd.data.notes import warn
from pplcrowd.inference.problem import Problem
from pplcrowd.results.result import Estimates
from pplcrowd.wording import listed

_MOST_R_HAT = 1.05
_UNCHECKED = (
    "The reliabilities and confidences therefore come from assumptions, and from any features or gold. To measure "
    "them, have a second person label some of the items."
)


def warn_about_fit(problem: Problem, estimates: Estimates) -> None:
    is_tagger = problem.data.lengths is not None
    if ignored := problem.method.ignored(problem.settings, problem.inference, problem.has_network, is_tagger):
        named = ["--epochs (epochs=)" if name == "epochs" else f"{name}=" for name in ignored]
        given = "these features" if problem.has_network else "labels alone"
        warn(
            problem.notes,
            f"Ignored {listed(named)}, which the method {problem.method.name} does not use on {given} with the "
            f"inference {problem.inference}. Leave {'it' if len(ignored) == 1 else 'them'} out.",
        )
    labels = problem.data.annotations
    if labels.n_annotators == 1:
        problem.warn(
            f"There is only one annotator, so no label can be checked against another's. {_UNCHECKED}"
        )
    elif labels.n_labels * (1 + len(labels.further)) == labels.n_items:
        problem.warn(
            f"No item has more than one label, so no annotator can be checked against another. {_UNCHECKED}"
        )
    if estimates.posterior is not None:
        _warn_about_posterior(problem, estimates)


def _warn_about_posterior(problem: Problem, estimates: Estimates) -> None:
    assert estimates.posterior is not None
    if "sample_stats" not in estimates.posterior:
        return
    posterior, stats = estimates.posterior["posterior"], estimates.posterior["sample_stats"]
    if divergences := stats.attrs.get("divergences", 0):
        problem.warn(
            f"NUTS diverged in {divergences:,} of its iterations, so its intervals may miss part of the "
            "posterior. Compare them with those of the inference svi."
        )
    if "accuracy" in posterior and posterior.sizes["draw"] >= 4:
        r_hat = split_gelman_rubin(torch.tensor(posterior["accuracy"].to_numpy())).nan_to_num(1.0).max()
        if r_hat > _MOST_R_HAT:
            problem.warn(
                f"The NUTS chains have not converged: the largest R-hat of an annotator's accuracy is {r_hat:.2f}. "
                "Take more draws (draws=). If the chains disagree on which class is which, give some gold labels."
            )
