"""These have moved to review.py."""

from pplcrowd.tasks.ordinal.review import level_scores

__all__ = ["level_scores"]
