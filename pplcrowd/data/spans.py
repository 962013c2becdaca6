"""Moved to tasks/tagging/bio.py."""

from pplcrowd.tasks.tagging.bio import span_scores

__all__ = ["span_scores"]
