"""The methods for comparisons."""

from pplcrowd.tasks.method import SVI, Method

_DRAWN = ("svi", "nuts")
METHODS = [
    Method(
        "auto",
        "each annotator has a reliability, a position bias and a rate of ties",
        "pairwise.bradley_terry",
        _DRAWN,
        _DRAWN,
        usual=True,
    ),
    Method(
        "bradley-terry",
        "all annotators are alike",
        "pairwise.bradley_terry:PLAIN",
        _DRAWN,
        _DRAWN,
        usual=True,
    ),
    Method("win-rate", "the share of wins", "pairwise.estimates:WIN_RATE", (), ("map",), usual=True),
]
OWN = Method("", "your own annotator model", "pairwise.bradley_terry", SVI, SVI)
