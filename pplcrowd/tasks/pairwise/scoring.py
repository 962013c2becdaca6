"""These have moved to review.py."""

from pplcrowd.tasks.pairwise.review import ranking_scores

__all__ = ["ranking_scores"]
