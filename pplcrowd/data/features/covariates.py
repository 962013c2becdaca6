"""Moved to `pplcrowd.data.side_tables`."""

from pplcrowd.data.side_tables import annotator_features, label_features

__all__ = ["annotator_features", "label_features"]
