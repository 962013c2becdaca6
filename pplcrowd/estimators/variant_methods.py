"""Annotator models beyond the two papers'."""

from pplcrowd.estimators.problem import Method
from pplcrowd.estimators.recipes import Likelihood
from pplcrowd.models import GLAD, CoNAL, Hierarchical, OneCoin

METHODS: list[Method] = [
    Likelihood(OneCoin).method("one-coin", "one accuracy for each annotator", default="svi"),
    Likelihood(Hierarchical).method("hierarchical", "confusion matrices, partially pooled", default="svi"),
    Likelihood(GLAD).method("glad", "annotators' expertise times items' easiness", default="svi"),
    Likelihood(CoNAL, "per-label").method("conal", "a common confusion mixed with each annotator's own"),
]
