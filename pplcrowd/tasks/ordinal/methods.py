"""The methods for levels on a scale."""

from pplcrowd.tasks.method import Method

METHODS = [
    Method(
        "auto",
        "each annotator has their own thresholds between the levels, and their own noise",
        "ordinal.auto",
        ("svi", "nuts"),
        ("svi", "nuts"),
        usual=True,
        corrected=True,
    ),
    Method(
        "majority-vote",
        "the most common level, and the mean rating",
        "ordinal.majority_vote:VOTE",
        ("map",),
        ("map",),
        usual=True,
    ),
]
OWN = None
