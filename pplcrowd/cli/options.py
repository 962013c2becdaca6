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
Encoding = Annotated[
    str | None,
    option(
        "--encoding", "The encoding of the text files, such as cp1251, if it is not UTF-8.", "NAME", READING
    ),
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
