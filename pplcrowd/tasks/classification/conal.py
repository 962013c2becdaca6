"""CoNAL (Chu, Ma and Wang 2021): each label comes from a common confusion matrix or from the annotator's own."""

from pplcrowd.models.annotators.conal import CoNAL
from pplcrowd.tasks.classification.likelihood import Likelihood

METHOD = Likelihood(CoNAL, "per-label")
