"""These have moved to review.py."""

from pplcrowd.tasks.classification.review import classification_scores

__all__ = ["classification_scores"]
