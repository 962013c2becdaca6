"""The methods for boxes."""

from pplcrowd.tasks.method import Method

METHODS = [
    Method(
        "auto",
        "each annotator has their own rates of missing and inventing objects, confusions, bias and noise",
        "boxes.fit",
        (),
        ("svi", "map", "nuts"),
        usual=True,
    ),
    Method(
        "majority-vote",
        "the objects that at least half of those who saw the image drew, with their median corners",
        "boxes.fit:VOTE",
        (),
        ("map",),
        usual=True,
    ),
]
OWN = None
