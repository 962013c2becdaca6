"""The crowd layer (Rodrigues and Pereira 2018): each annotator has their own layer on the network's output.

For classes and tags the layers are annotator models, in `models/annotators/crowd_layer.py`.
"""

from pplcrowd.models.annotators.crowd_layer import BiasedCrowdLayer, CrowdLayer, VectorCrowdLayer
from pplcrowd.tasks.classification.likelihood import Likelihood

MATRIX = Likelihood(CrowdLayer, "per-label")
VECTOR = Likelihood(VectorCrowdLayer, "per-label")
BIASED = Likelihood(BiasedCrowdLayer, "per-label")
