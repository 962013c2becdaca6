"""Moved to `pplcrowd.data.io.writing`."""

from pplcrowd.data.io.writing import write_workbook

__all__ = ["write_workbook"]
