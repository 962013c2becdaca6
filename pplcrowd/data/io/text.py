"""Moved to `pplcrowd.data.io.tables`."""

from pplcrowd.data.io.tables import decode, read_bytes

__all__ = ["decode", "read_bytes"]
