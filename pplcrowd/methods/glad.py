"""GLAD (Whitehill et al. 2009): the odds of a right answer grow with expertise and fall with the item's difficulty."""

from pplcrowd.methods.shared.likelihood import Likelihood
from pplcrowd.models.annotators.glad import GLAD

METHODS = [
    Likelihood(GLAD).method(
        "glad", "a label is right by the annotator's expertise times the item's easiness", default="svi"
    )
]
