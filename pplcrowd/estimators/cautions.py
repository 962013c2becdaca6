"""Refusals and warnings that rest on the crowd and not on the method."""

import numpy as np
import torch
from pyro.ops.stats import split_gelman_rubin

from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.data.annotations import Annotations
from pplcrowd.errors import InputError
from pplcrowd.methods.shared.problem import Problem
from pplcrowd.results.result import Estimates

_CHANCE_ALPHA = 0.04  # that of two classes and annotators who are right 60% of the time; 65% gives 0.09
_SETTLING_GOLD = 10
_MOST_R_HAT = 1.05


def check_classes(labels: Annotations) -> None:
    if labels.classes is not None and len(labels.classes) < 2:
        raise InputError(
            f"Every label is {str(labels.classes[0])!r}: with only one class there is nothing to learn. "
            "Check the label column, or name the other classes with --classes (classes=)."
        )


def warn_about_crowd(problem: Problem, estimates: Estimates) -> None:
    labels = problem.data.annotations
    if labels.n_annotators == 1:
        problem.warn(
            "There is only one annotator, so no label can be checked against another's. Their reliability "
            "and the confidences rest on the features and the priors."
        )
    elif labels.n_labels == labels.n_items:
        problem.warn(
            "No item has more than one label, so no annotator can be checked against another. Their "
            "reliability and the confidences rest on the features and the priors."
        )
    else:
        _warn_about_chance(problem)
    if estimates.posterior is not None:
        _warn_about_posterior(problem, estimates)


def _warn_about_chance(problem: Problem) -> None:
    """Judged on raw agreement, as a fit would call a crowd that is below chance good and swap the classes."""
    labels = problem.data.annotations
    if labels.classes is None:
        return
    gold = labels.gold
    if gold is not None and len(gold) >= _SETTLING_GOLD and gold.nunique() >= labels.n_classes - 1:
        return
    alpha = krippendorff_alpha(labels)
    if alpha < _CHANCE_ALPHA / np.sqrt(
        labels.n_classes - 1
    ):  # chance agreement varies less with more classes
        problem.warn(
            f"The crowd looks no better than chance (Krippendorff's alpha is {alpha:.3f}), so the labels cannot "
            "tell which class is which, and the classes may be swapped in every result. Give the true labels "
            f"of {max(_SETTLING_GOLD, 2 * labels.n_classes)} items that cover the classes (--gold, or gold=) "
            "to settle it."
        )


def _warn_about_posterior(problem: Problem, estimates: Estimates) -> None:
    assert estimates.posterior is not None
    posterior, stats = estimates.posterior["posterior"], estimates.posterior.get("sample_stats")
    if "note" in posterior.attrs:
        problem.notes.append(posterior.attrs["note"])
    if stats is None:
        return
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
