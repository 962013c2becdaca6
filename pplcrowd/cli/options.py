"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, metavar: str | None = None, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=False, **more)


def flag(name: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


ITEMS, READING, FITTING = "About the items", "Reading the labels", "Fitting"

Run = Annotated[Path, typer.Argument(help="A run folder made by fit.", metavar="RUN", show_default=False)]
Labels = Annotated[
    list[Path],
    typer.Argument(help="Label tables or platform exports.", metavar="LABELS...", show_default=False),
]
Features = Annotated[
    Path | None, option("A table with an item column, or .npz with item and X.", "FILE", ITEMS)
]
Texts = Annotated[Path | None, option("A table with the columns item and text.", "FILE", ITEMS)]
Images = Annotated[Path | None, option("A folder of <item>.<ext> images.", "DIR", ITEMS)]
Encoder = Annotated[str | None, option("A pretrained model for the texts or images.", "NAME", ITEMS)]
Task = Annotated[str, option("classification (the default), regression or tagging.", "TASK", FITTING)]
ItemColumn = Annotated[str | None, option("The column of item ids.", "C", READING)]
AnnotatorColumn = Annotated[str | None, option("The column of annotator ids.", "C", READING)]
LabelColumn = Annotated[str | None, option("The column or question with the labels.", "C", READING)]
Layout = Annotated[str | None, option("A row per label, or a column per annotator.", "long|wide", READING)]
AnnotatorPerFile = Annotated[
    bool, flag("--annotator-per-file", "Each file is one annotator's work.", READING)
]
Missing = Annotated[list[str] | None, option("A value that means no answer. Repeatable.", "VALUE", READING)]
Classes = Annotated[str | None, option("All the classes, in order.", "A,B,...", READING)]
ExactLabels = Annotated[bool, flag("--exact-labels", "Do not merge labels that differ in spelling.", READING)]
Exclude = Annotated[list[str] | None, option("Leave this annotator out. Repeatable.", "ID", READING)]
Epochs = Annotated[int | None, option("Passes over the data.", "N", FITTING)]
Seed = Annotated[int, option("The same seed gives the same result. Default: 0.", "N", FITTING)]
Device = Annotated[str, option("cpu, cuda, ... Default: CUDA where there is one.", "D", FITTING)]
Quiet = Annotated[bool, flag("--quiet", "Print only warnings and errors.")]
