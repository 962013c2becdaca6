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

_LABELS = "Label tables or platform exports, or a run folder, to use its labels and gold again."
_FEATURES = (
    "The items' features: a table with a column 'item', or an .npz file with the arrays 'item' and 'X'."
)
_TEXTS = "The items' texts: a table with the columns 'item' and 'text'."
_IMAGES = "The items' images: a folder in which each file is named after its item, as in cat17.jpg."
_ENCODER = (
    "A pretrained model that turns the texts or images into features: its Hugging Face name, or a folder."
)
_PEOPLE = (
    "What is known of the annotators: a table with a column 'annotator'. The method hierarchical uses it."
)
_PAIRED = "With --by, a column that the groups share, such as the prompt, by which differences are paired."
_TASK = f"The kind of label: {', '.join(TASKS)}. Default: {TASKS[0]}."
_ENCODING = "The encoding of the text files, such as cp1251, if it is not UTF-8."
_EPOCHS = "How many times to go over the data. Default: the method decides."
_DEVICE = "Where to compute, such as cpu or cuda. Default: a GPU for large fits, if there is one."

Run = Annotated[Path, typer.Argument(help="A run folder made by fit.", metavar="RUN", show_default=False)]
Labels = Annotated[list[Path], typer.Argument(help=_LABELS, metavar="LABELS", show_default=False)]
Features = Annotated[Path | None, option("--features", _FEATURES, "FILE", ITEMS)]
Texts = Annotated[Path | None, option("--texts", _TEXTS, "FILE", ITEMS)]
Images = Annotated[Path | None, option("--images", _IMAGES, "DIR", ITEMS)]
Encoder = Annotated[str | None, option("--encoder", _ENCODER, "NAME", ITEMS)]
By = Annotated[str | None, option("--by", "The column that puts the items in groups.", "COLUMN", ITEMS)]
PairedBy = Annotated[str | None, option("--paired-by", _PAIRED, "COLUMN", ITEMS)]
Encoding = Annotated[str | None, option("--encoding", _ENCODING, "NAME", READING)]
Task = Annotated[str, option("--task", _TASK, "TASK", FITTING)]
AnnotatorFeatures = Annotated[Path | None, option("--annotator-features", _PEOPLE, "FILE", FITTING)]
Epochs = Annotated[int | None, option("--epochs", _EPOCHS, "N", FITTING)]
Seed = Annotated[int, option("--seed", "The same seed gives the same result. Default: 0.", "N")]
Device = Annotated[str, option("--device", _DEVICE, "DEVICE", FITTING)]
OutFile = Annotated[Path, option("--out", "The file to write.", "FILE")]
Quiet = Annotated[bool, flag("--quiet", "Print only warnings and errors.")]
