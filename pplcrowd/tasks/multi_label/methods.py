"""The methods for sets of tags."""

from pplcrowd.tasks.method import SVI, Method

METHODS = [
    Method(
        "auto",
        "each annotator has their own rates of missing tags and of inventing them",
        "multi_label.auto:AUTO",
        ("svi", "nuts"),
        ("svi", "nuts"),
        usual=True,
    ),
    Method(
        "majority-vote",
        "the tags in more than half of an item's answers",
        "multi_label.majority_vote:VOTE",
        ("map",),
        ("map",),
        steps=False,
        usual=True,
    ),
]
OWN = Method("", "your own annotator model", "multi_label.own:OWN", SVI, SVI)
