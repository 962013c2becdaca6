"""Moved to tasks/tagging/conll.py."""

from pplcrowd.tasks.tagging.conll import looks_like_conll, read_conll

__all__ = ["looks_like_conll", "read_conll"]
