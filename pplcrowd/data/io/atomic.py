"""Moved to `pplcrowd.data.io.writing`."""

from pplcrowd.data.io.writing import whole_file, write_whole

__all__ = ["whole_file", "write_whole"]
