"""The one-coin model: an annotator is right with one chance, and otherwise picks a wrong class at random."""

from pplcrowd.models.annotators.one_coin import OneCoin
from pplcrowd.tasks.classification.likelihood import Likelihood

METHOD = Likelihood(OneCoin)
