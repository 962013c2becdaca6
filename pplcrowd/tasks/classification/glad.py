"""GLAD (Whitehill et al. 2009): the odds of a right answer grow with expertise and fall with the item's difficulty."""

from pplcrowd.models.annotators.glad import GLAD
from pplcrowd.tasks.classification.likelihood import Likelihood

METHOD = Likelihood(GLAD)
