"""`auto` for comparisons: Bradley-Terry with annotators who differ. models/comparisons.py states the model."""

from pplcrowd.methods.shared.comparisons import comparison_method

METHODS = [
    comparison_method(
        "auto", "pooled reliability, liking for one side and ties; an sd on every score", pooled=True
    )
]
