"""CoNAL (Chu, Ma and Wang 2021): each label comes from a common confusion matrix or from the annotator's own."""

from pplcrowd.methods.shared.likelihood import Likelihood
from pplcrowd.models.annotators.conal import CoNAL

METHODS = [
    Likelihood(CoNAL, "per-label").method("conal", "a common confusion mixed with each annotator's own")
]
