"""The flags for reading labels, which every command that reads them shares."""

from dataclasses import dataclass

from pplcrowd.cli import options as o


@dataclass(frozen=True)
class Reading:
    """A command with a parameter of this type gets each field as a flag."""

    item_column: o.ItemColumn = None
    annotator_column: o.AnnotatorColumn = None
    label_column: o.LabelColumn = None
    layout: o.Layout = None
    annotator_per_file: o.AnnotatorPerFile = False
    missing: o.Missing = None
    classes: o.Classes = None
    exact_labels: o.ExactLabels = False
    ignore_export_gold: o.IgnoreExportGold = False
    encoding: o.Encoding = None
    exclude_annotator: o.Exclude = None
