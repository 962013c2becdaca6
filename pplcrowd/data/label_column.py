"""Moved to `pplcrowd.data.io.answers` and `pplcrowd.data.label_values`."""

from pplcrowd.data.io.answers import LabelColumn
from pplcrowd.data.label_values import Distinct

__all__ = ["Distinct", "LabelColumn"]
