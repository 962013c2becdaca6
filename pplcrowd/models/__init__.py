"""Pyro programs and their parts. Nothing here optimises or touches a file."""

from pplcrowd.data.batch import Sizes
from pplcrowd.models.annotator import AnnotatorModel, Context
from pplcrowd.models.confusion import ConfusionMatrix
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.hierarchical import Hierarchical
from pplcrowd.models.impact import LFCX
from pplcrowd.models.networks import cnn, mlp
from pplcrowd.models.predictors import Classifier, FixedPredictor, Predictor, Prevalence
from pplcrowd.models.priors import stated_prior
from pplcrowd.models.variants import GLAD, CoNAL, OneCoin

__all__ = [
    "GLAD",
    "LFCX",
    "AnnotatorModel",
    "Classifier",
    "CoNAL",
    "ConfusionMatrix",
    "Context",
    "CrowdModel",
    "FixedPredictor",
    "Hierarchical",
    "OneCoin",
    "Predictor",
    "Prevalence",
    "Sizes",
    "cnn",
    "mlp",
    "stated_prior",
]
