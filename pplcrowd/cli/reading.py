"""The flags for reading labels, which every command that reads them shares."""

from dataclasses import dataclass
from typing import Annotated, Any

from pplcrowd.cli.options import READING, Encoding, flag, option


def _text(name: str, metavar: str, text: str) -> Any:
    return option(name, text, metavar, READING)


def _switch(name: str, text: str) -> Any:
    return flag(name, text, READING)


_LAYOUT = (
    "The table's shape: long (a row per label), wide (a column per annotator), survey (a row per annotator) "
    "or counts (a column per class)."
)
_LABEL = (
    "The column or question with the labels; or several, as A,B or 'Q*': annotators, classes, tags or ranks."
)


@dataclass(frozen=True)
class Reading:
    """A command with a parameter of this type gets each field as a flag. All but the last go to `read_annotations`."""

    item_column: Annotated[
        str | None, _text("--item-column", "COLUMN", "The column of item ids, or several: A,B.")
    ] = None
    annotator_column: Annotated[
        str | None, _text("--annotator-column", "COLUMN", "The column of annotator ids.")
    ] = None
    label_column: Annotated[str | None, _text("--label-column", "COLUMN", _LABEL)] = None
    layout: Annotated[str | None, _text("--layout", "LAYOUT", _LAYOUT)] = None
    annotator_per_file: Annotated[
        bool, _switch("--annotator-per-file", "Each file is one annotator's work.")
    ] = False
    no_annotator: Annotated[
        bool, _switch("--no-annotator", "An item's labels are by different, unnamed people.")
    ] = False
    no_header: Annotated[
        bool, _switch("--no-header", "The first row is data. Columns are called 1, 2 and so on.")
    ] = False
    scores: Annotated[
        bool, _switch("--scores", "Labels may be scores for one of two classes, or class probabilities.")
    ] = False
    missing: Annotated[
        list[str] | None, _text("--missing", "VALUE", "A label that means no answer. Can be repeated.")
    ] = None
    classes: Annotated[
        str | None, _text("--classes", "A,B,...", "All the classes; for levels, from lowest to highest.")
    ] = None
    exact_labels: Annotated[
        bool, _switch("--exact-labels", "Keep apart spellings such as 'Cat' and 'cat'.")
    ] = False
    ignore_export_gold: Annotated[
        bool, _switch("--ignore-export-gold", "Take an export's ground truth for ordinary labels.")
    ] = False
    encoding: Encoding = None
    exclude_annotator: Annotated[
        list[str] | None, _text("--exclude-annotator", "ID", "Leave out this annotator. Can be repeated.")
    ] = None
