"""The methods for sequences of tags."""

from functools import partial
from typing import Any

from pplcrowd.tasks.method import EM, Method

_MAP, _PRIOR = ("map",), ("prior",)


def _published(name: str, summary: str, code: str, inference: tuple[str, ...], **more: Any) -> Method:
    return Method(name, summary, f"tagging.published:{code}", inference, **more)


_AUTO = "each true tag depends on the last, and so do an annotator's mistakes"
_layer = partial(_published, inference=("map", "svi"), options=_PRIOR)
METHODS = [
    Method("auto", _AUTO, "tagging.auto", ("svi", "map"), options=_PRIOR, usual=True),
    _published("majority-vote", "each token's most common tag", "VOTE", _MAP, usual=True),
    _published("em", "EM by token, with a confusion matrix each", "EM", EM, options=_PRIOR),
    _layer("crowd-layer", "a matrix of weights each on the network's probabilities", "MATRIX"),
    _layer("crowd-layer-vw", "the crowd layer with one weight per tag", "VECTOR"),
    _layer("crowd-layer-vwb", "the crowd layer with a weight and a bias per tag", "BIASED"),
    _published("doctor-net", "a head for each annotator; predicts their mean", "DOCTORS", _MAP),
    _published("weighted-doctor-net", "the doctor net with a learned weight per head", "WEIGHTED", _MAP),
    Method(
        "crf-ma", "a random field, with one annotator right in each sentence", "tagging.crf_ma:CRF_MA", EM
    ),
]
OWN = Method("", "your own annotator model", "tagging.auto", ("svi", "map"))
