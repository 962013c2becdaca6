"""The methods for ratings."""

from pplcrowd.tasks.method import EM, SVI, Method

_AUTO, _POINT, _IN = ("svi", "em", "nuts"), ("map",), "regression.published:"
METHODS = [
    Method(
        "auto",
        "each annotator has a bias, a noise and a scale; typing errors are set aside",
        "regression.auto",
        _AUTO,
        _AUTO,
        usual=True,
    ),
    Method("mean", "the mean rating", "regression.training:MEAN", _POINT, _POINT, steps=False, usual=True),
    Method("em", "the mean weighted by each annotator's precision", "regression.training:EM", EM, EM),
    Method("crowd-layer-s", "a network with a scale for each annotator", _IN + "SCALE", _POINT),
    Method("crowd-layer-b", "a network with a bias for each annotator", _IN + "BIAS", _POINT),
    Method("crowd-layer-sb", "a network with a scale and a bias for each", _IN + "BOTH", _POINT),
    Method("doctor-net", "a head for each annotator; predicts their mean", _IN + "DOCTOR_NET", _POINT),
    Method("weighted-doctor-net", "the doctor net with a learned weight per head", _IN + "WEIGHTED", _POINT),
    Method(
        "ma-slda", "topics of word counts, with a bias and noise each", _IN + "TOPICS", ("svi",), counts=True
    ),
]
OWN = Method("", "your own annotator model", "regression.auto", SVI, SVI)
