"""The one-coin model: an annotator is right with one chance, and otherwise picks a wrong class at random."""

from pplcrowd.methods.shared.likelihood import Likelihood
from pplcrowd.models.annotators.one_coin import OneCoin

METHODS = [Likelihood(OneCoin).method("one-coin", "one accuracy for each annotator", default="svi")]
