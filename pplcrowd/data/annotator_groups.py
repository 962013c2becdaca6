"""Moved to `pplcrowd.data.side_tables`."""

from pplcrowd.data.side_tables import as_groups, stated_voices

__all__ = ["as_groups", "stated_voices"]
