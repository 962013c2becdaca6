"""Moved to `pplcrowd.data.io.tables`."""

from pplcrowd.data.io.tables import as_pandas

__all__ = ["as_pandas"]
