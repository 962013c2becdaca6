"""These have moved to review.py."""

from pplcrowd.tasks.multi_label.review import f1, set_scores

__all__ = ["f1", "set_scores"]
