"""Confusion matrices that are pooled towards the crowd's, as far as the labels show the annotators to be alike."""

from pplcrowd.models.annotators.hierarchical import Hierarchical
from pplcrowd.tasks.classification.likelihood import Likelihood

METHOD = Likelihood(Hierarchical)
