"""The methods for comparisons."""

from pplcrowd.tasks.method import Method

METHODS = [
    Method(
        "auto",
        "each annotator has a reliability, a liking for one side and a rate of ties",
        "pairwise.bradley_terry:AUTO",
        ("svi", "nuts"),
        ("svi", "nuts"),
        usual=True,
    ),
    Method(
        "bradley-terry",
        "all annotators are alike",
        "pairwise.bradley_terry:PLAIN",
        ("svi", "nuts"),
        ("svi", "nuts"),
        usual=True,
    ),
    Method("win-rate", "the share of wins", "pairwise.win_rate:WIN_RATE", (), ("map",), usual=True),
]
OWN = None
