"""The methods for levels on a scale."""

from pplcrowd.tasks.method import SVI, Method

METHODS = [
    Method(
        "auto",
        "each annotator has their own thresholds between the levels, and their own noise",
        "ordinal.auto:AUTO",
        ("svi", "nuts"),
        ("svi", "nuts"),
        usual=True,
    ),
    Method(
        "majority-vote",
        "the most common level, and the mean rating",
        "ordinal.as_classes:VOTE",
        ("map",),
        ("map",),
        steps=False,
        usual=True,
    ),
]
OWN = Method("", "your own annotator model", "ordinal.as_classes:OWN", SVI, SVI)
