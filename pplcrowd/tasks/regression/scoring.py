"""These have moved to review.py."""

from pplcrowd.tasks.regression.review import regression_scores

__all__ = ["regression_scores"]
