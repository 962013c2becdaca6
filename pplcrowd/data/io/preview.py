"""Moved to `pplcrowd.data.io.label_files`."""

from pplcrowd.data.io.label_files import preview

__all__ = ["preview"]
