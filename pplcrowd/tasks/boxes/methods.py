"""The methods for boxes."""

from pplcrowd.tasks.method import SVI, Method

_AUTO = "each annotator has their own rates of missing and inventing objects, confusions, bias and noise"
_VOTE = "the objects that at least half of those who saw the image drew, with their median corners"
METHODS = [
    Method("auto", _AUTO, "boxes.fit", (), SVI, usual=True),
    Method("majority-vote", _VOTE, "boxes.fit:VOTE", (), ("map",), steps=False, usual=True),
]
OWN = None
