"""Moved to `pplcrowd.cli.inputs`."""

from pplcrowd.cli.inputs import Reading

__all__ = ["Reading"]
