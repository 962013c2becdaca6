"""Moved to tasks/tagging/sentences.py."""

from pplcrowd.tasks.tagging.sentences import TaggedSentences

__all__ = ["TaggedSentences"]
