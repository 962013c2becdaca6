"""Moved to tasks/tagging/previous_tag.py."""

from pplcrowd.tasks.tagging.previous_tag import PreviousTag

__all__ = ["PreviousTag"]
