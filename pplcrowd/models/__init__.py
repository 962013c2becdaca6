"""Pyro programs and their parts. Nothing here optimises or touches a file."""

from pplcrowd.data.batch import Sizes
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.annotators.conal import CoNAL
from pplcrowd.models.annotators.confusion import ConfusionMatrix
from pplcrowd.models.annotators.glad import GLAD
from pplcrowd.models.annotators.hierarchical import Hierarchical
from pplcrowd.models.annotators.ibcc import IBCC
from pplcrowd.models.annotators.lfcx import LFCX
from pplcrowd.models.annotators.mace import MACE
from pplcrowd.models.annotators.one_coin import OneCoin
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import LabelModel
from pplcrowd.models.predictors.base import Classifier, FixedPredictor, Predictor, Prevalence
from pplcrowd.models.predictors.networks import cnn, mlp
from pplcrowd.models.priors import standard_normal, stated_prior

__all__ = [
    "GLAD",
    "IBCC",
    "LFCX",
    "MACE",
    "AnnotatorModel",
    "Classifier",
    "CoNAL",
    "ConfusionMatrix",
    "Context",
    "CrowdModel",
    "FixedPredictor",
    "Hierarchical",
    "LabelModel",
    "OneCoin",
    "Predictor",
    "Prevalence",
    "Sizes",
    "cnn",
    "mlp",
    "standard_normal",
    "stated_prior",
]
