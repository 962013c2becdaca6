"""Refusals and warnings that rest on the crowd and not on the method."""

from pplcrowd.data.annotations import Annotations
from pplcrowd.errors import InputError
from pplcrowd.estimators.problem import Problem
from pplcrowd.results.result import Findings


def check_classes(labels: Annotations) -> None:
    if labels.classes is not None and len(labels.classes) < 2:
        raise InputError(
            f"Every label is {str(labels.classes[0])!r}: with only one class there is nothing to learn. "
            "Check the label column, or name the other classes with --classes (classes=)."
        )


def warn_about_crowd(problem: Problem, findings: Findings) -> None:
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
