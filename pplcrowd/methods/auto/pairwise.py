"""`auto` for comparisons: Bradley-Terry with annotators who differ. models/comparisons.py states the model."""

from pplcrowd.methods.shared.comparisons import comparison_method

METHODS = [
    comparison_method(
        "auto", "each annotator has a reliability, a liking for one side and a rate of ties", pooled=True
    )
]
