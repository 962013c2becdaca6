"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pplcrowd.registry import TASKS


def option(name: str, text: str, metavar: str | None = None, panel: str | None = None) -> Any:
    """Each flag is named, as some releases of typer would otherwise take its spelling from the metavar."""
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


def flag(name: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


ITEMS, READING, FITTING = "About the items", "Reading the labels", "Fitting"

Run = Annotated[Path, typer.Argument(help="A run folder made by fit.", metavar="RUN", show_default=False)]
Labels = Annotated[
    list[Path],
    typer.Argument(
        help="Label tables or platform exports, or a run folder, to use its labels and gold again.",
        metavar="LABELS",
        show_default=False,
    ),
]
Features = Annotated[
    Path | None, option("--features", "A table with an item column, or .npz with item and X.", "FILE", ITEMS)
]
Texts = Annotated[Path | None, option("--texts", "A table with the columns item and text.", "FILE", ITEMS)]
Images = Annotated[Path | None, option("--images", "A folder of <item>.<ext> images.", "DIR", ITEMS)]
Encoder = Annotated[
    str | None, option("--encoder", "A pretrained model for the texts or images.", "NAME", ITEMS)
]
Task = Annotated[
    str, option("--task", f"The kind of label: {', '.join(TASKS)}. Default: {TASKS[0]}.", "TASK", FITTING)
]
ItemColumn = Annotated[str | None, option("--item-column", "The column of item ids.", "C", READING)]
AnnotatorColumn = Annotated[
    str | None, option("--annotator-column", "The column of annotator ids.", "C", READING)
]
LabelColumn = Annotated[
    str | None, option("--label-column", "The column or question with the labels.", "C", READING)
]
Layout = Annotated[
    str | None,
    option(
        "--layout",
        "long, wide (a column per annotator), survey (a row per annotator) or counts.",
        "LAYOUT",
        READING,
    ),
]
AnnotatorPerFile = Annotated[
    bool, flag("--annotator-per-file", "Each file is one annotator's work.", READING)
]
Missing = Annotated[
    list[str] | None, option("--missing", "A value that means no answer. Repeatable.", "VALUE", READING)
]
Classes = Annotated[str | None, option("--classes", "All the classes, in order.", "A,B,...", READING)]
ExactLabels = Annotated[bool, flag("--exact-labels", "Do not merge labels that differ in spelling.", READING)]
Encoding = Annotated[
    str | None,
    option("--encoding", "That of text files which are not UTF-8, such as cp1251.", "NAME", READING),
]
IgnoreExportGold = Annotated[
    bool, flag("--ignore-export-gold", "Read what an export marks as true as crowd labels.", READING)
]
Exclude = Annotated[
    list[str] | None, option("--exclude-annotator", "Leave this annotator out. Repeatable.", "ID", READING)
]
Epochs = Annotated[int | None, option("--epochs", "Passes over the data.", "N", FITTING)]
Seed = Annotated[int, option("--seed", "The same seed gives the same result. Default: 0.", "N", FITTING)]
Device = Annotated[str, option("--device", "cpu, cuda, ... Default: CUDA for large fits.", "D", FITTING)]
Quiet = Annotated[bool, flag("--quiet", "Print only warnings and errors.")]
