"""The methods for sets of tags."""

from pplcrowd.tasks.method import Method

METHODS = [
    Method(
        "auto",
        "each annotator has their own rates of missing tags and of inventing them",
        "multi_label.auto",
        ("svi", "nuts"),
        ("svi", "nuts"),
        usual=True,
        corrected=True,
    ),
    Method(
        "majority-vote",
        "the tags in more than half of an item's answers",
        "multi_label.majority_vote:VOTE",
        ("map",),
        ("map",),
        usual=True,
    ),
]
OWN = None
