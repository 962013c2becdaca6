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
    Path | None,
    option(
        "--features",
        "The items' features: a table with a column 'item', or an .npz file with the arrays 'item' and 'X'.",
        "FILE",
        ITEMS,
    ),
]
Texts = Annotated[
    Path | None,
    option("--texts", "The items' texts: a table with the columns 'item' and 'text'.", "FILE", ITEMS),
]
Images = Annotated[
    Path | None,
    option(
        "--images",
        "The items' images: a folder in which each file is named after its item, as in cat17.jpg.",
        "DIR",
        ITEMS,
    ),
]
Encoder = Annotated[
    str | None,
    option(
        "--encoder",
        "A pretrained model that turns the texts or images into features: its Hugging Face name, or a folder.",
        "NAME",
        ITEMS,
    ),
]
Task = Annotated[
    str, option("--task", f"The kind of label: {', '.join(TASKS)}. Default: {TASKS[0]}.", "TASK", FITTING)
]
ItemColumn = Annotated[str | None, option("--item-column", "The column of item ids.", "COLUMN", READING)]
AnnotatorColumn = Annotated[
    str | None, option("--annotator-column", "The column of annotator ids.", "COLUMN", READING)
]
LabelColumn = Annotated[
    str | None, option("--label-column", "The column or question with the labels.", "COLUMN", READING)
]
Layout = Annotated[
    str | None,
    option(
        "--layout",
        "The table's shape: long (a row per label), wide (a column per annotator), survey (a row per annotator) "
        "or counts (a column per class).",
        "LAYOUT",
        READING,
    ),
]
AnnotatorPerFile = Annotated[
    bool, flag("--annotator-per-file", "Each file is one annotator's work.", READING)
]
Missing = Annotated[
    list[str] | None,
    option("--missing", "A label that means no answer, such as 'skip'. Can be repeated.", "VALUE", READING),
]
Classes = Annotated[
    str | None,
    option(
        "--classes", "All the classes; for levels on a scale, from lowest to highest.", "A,B,...", READING
    ),
]
ExactLabels = Annotated[
    bool,
    flag(
        "--exact-labels",
        "Keep apart labels that are spelt slightly differently, such as 'Cat' and 'cat'.",
        READING,
    ),
]
Encoding = Annotated[
    str | None,
    option(
        "--encoding", "The encoding of the text files, such as cp1251, if it is not UTF-8.", "NAME", READING
    ),
]
IgnoreExportGold = Annotated[
    bool,
    flag(
        "--ignore-export-gold",
        "Treat the labels that a platform's export marks as ground truth as ordinary labels.",
        READING,
    ),
]
Exclude = Annotated[
    list[str] | None,
    option("--exclude-annotator", "Leave out this annotator's labels. Can be repeated.", "ID", READING),
]
Epochs = Annotated[
    int | None,
    option("--epochs", "How many times to go over the data. Default: the method decides.", "N", FITTING),
]
Seed = Annotated[int, option("--seed", "The same seed gives the same result. Default: 0.", "N", FITTING)]
Device = Annotated[
    str,
    option(
        "--device",
        "Where to compute, such as cpu or cuda. Default: a GPU for large fits, if there is one.",
        "DEVICE",
        FITTING,
    ),
]
Quiet = Annotated[bool, flag("--quiet", "Print only warnings and errors.")]
