"""The input flags of `fit` and `compare`, and reading what they name."""

import csv
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pplcrowd.cli.output import say
from pplcrowd.errors import InputError
from pplcrowd.tasks import find_task

_READING = (
    "item_column",
    "annotator_column",
    "label_column",
    "layout",
    "annotator_per_file",
    "exact_labels",
    "encoding",
)


@dataclass(frozen=True)
class Inputs:
    labels: list[Path]
    features: Path | None
    texts: Path | None
    images: Path | None
    encoder: str | None
    gold: Path | None
    task: str
    exclude_annotator: list[str] | None
    reading: dict[str, Any]
    """The options of `read_annotations`."""

    @classmethod
    def among(cls, flags: dict[str, Any]) -> "Inputs":
        reading = {name: flags[name] for name in _READING}
        reading |= {"missing": flags["missing"] or None, "classes": comma_list(flags["classes"])}
        flags = flags | {"reading": reading}
        return cls(**{each.name: flags[each.name] for each in fields(cls)})

    @property
    def has_features(self) -> bool:
        return any((self.features, self.texts, self.images))

    def read(self, quiet: bool) -> tuple[Any, Any, Any]:
        """X (or None), the labels and the gold (or None). Says what was read and what was left out."""
        from pplcrowd.data.notes import notes_of  # not at the top: --help must not import pandas

        task = find_task(self.task)
        if self.encoder and not (self.texts or self.images or task.has_own_features):
            raise InputError("--encoder embeds --texts or --images, and neither was given.")
        labels = task.labels.read(self.labels, **self.reading).without_annotators(
            self.exclude_annotator or []
        )
        if not quiet:
            say(f"Read {labels.describe()}.")
        gold = None if self.gold is None else task.labels.read_gold(self.gold, **self.reading)
        X = task.read_features(
            self.reading["encoding"], features=self.features, texts=self.texts, images=self.images
        )
        if not quiet:
            for note in (*labels.notes, *notes_of(gold), *notes_of(X)):
                say(note)
        return X, labels, gold


def comma_list(text: str | None) -> list[str] | None:
    """A,B,... as a list. A name with a comma in it goes in double quotes."""
    return (
        None
        if text is None
        else [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
    )
