"""Confusion matrices that are pooled towards the crowd's, as far as the labels show the annotators to be alike."""

from pplcrowd.methods.shared.likelihood import Likelihood
from pplcrowd.models.annotators.hierarchical import Hierarchical

METHODS = [
    Likelihood(Hierarchical).method(
        "hierarchical", "a confusion matrix for each annotator, drawn towards the crowd's", default="svi"
    )
]
