"""The methods for comparisons."""

from pplcrowd.tasks.method import SVI, Method

_DRAWN = ("svi", "nuts")
_AUTO = "each annotator has a reliability, a position bias and a rate of ties"
_PLAIN = "all annotators are alike"
METHODS = [
    Method("auto", _AUTO, "pairwise.bradley_terry", _DRAWN, _DRAWN, usual=True),
    Method("bradley-terry", _PLAIN, "pairwise.bradley_terry:PLAIN", _DRAWN, _DRAWN, usual=True),
    Method(
        "win-rate", "the share of wins", "pairwise.estimates:WIN_RATE", (), ("map",), steps=False, usual=True
    ),
]
OWN = Method("", "your own annotator model", "pairwise.bradley_terry", SVI, SVI)
