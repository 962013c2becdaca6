"""The methods for ratings."""

from pplcrowd.tasks.method import EM, Method

METHODS = [
    Method(
        "auto",
        "each annotator has a bias, a noise and a scale; typing errors are set aside",
        "regression.auto",
        ("svi", "em", "nuts"),
        ("svi", "em", "nuts"),
        usual=True,
    ),
    Method("mean", "the mean rating", "regression.mean:MEAN", ("map",), ("map",), usual=True),
    Method("em", "the mean weighted by each annotator's precision", "regression.raykar:EM", EM, EM),
    Method(
        "crowd-layer-s", "a network with a scale for each annotator", "regression.crowd_layer:SCALE", ("map",)
    ),
    Method(
        "crowd-layer-b", "a network with a bias for each annotator", "regression.crowd_layer:BIAS", ("map",)
    ),
    Method(
        "crowd-layer-sb",
        "a network with a scale and a bias for each",
        "regression.crowd_layer:BOTH",
        ("map",),
    ),
    Method(
        "doctor-net",
        "a head for each annotator; predicts their mean",
        "regression.doctor_net:PLAIN",
        ("map",),
    ),
    Method(
        "weighted-doctor-net",
        "the doctor net with a learned weight per head",
        "regression.doctor_net:WEIGHTED",
        ("map",),
    ),
    Method(
        "ma-slda",
        "topics of word counts, with a bias and noise each",
        "regression.ma_slda",
        ("svi",),
        counts=True,
    ),
]
OWN = None
