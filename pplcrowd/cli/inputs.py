"""The input flags of `fit` and `compare`, and reading what they name."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pplcrowd import data
from pplcrowd.cli.output import say
from pplcrowd.errors import InputError


@dataclass(frozen=True)
class Inputs:
    labels: list[Path]
    features: Path | None
    texts: Path | None
    images: Path | None
    encoder: str | None
    gold: Path | None
    task: str
    item_column: str | None
    annotator_column: str | None
    label_column: str | None
    layout: str | None
    annotator_per_file: bool
    missing: list[str] | None
    classes: str | None
    exact_labels: bool
    exclude_annotator: list[str] | None

    @classmethod
    def among(cls, flags: Mapping[str, Any]) -> "Inputs":
        return cls(**{field.name: flags[field.name] for field in fields(cls)})

    @property
    def has_features(self) -> bool:
        return any((self.features, self.texts, self.images))

    def read(self, quiet: bool) -> tuple[Any, Any, Any]:
        """X (or None), the labels and the gold (or None). Says what was read and what was left out."""
        if self.task == "tagging":
            from pplcrowd.cli.tagging import read_tagging

            return read_tagging(self, quiet)
        if self.encoder and not (self.texts or self.images):
            raise InputError("--encoder embeds --texts or --images, and neither was given.")
        labels = self._annotations().without_annotators(self.exclude_annotator or [])
        if not quiet:
            say(f"Read {labels.describe()}.")
        gold = None if self.gold is None else data.read_gold(self.gold, self.task)
        X = read_items(self.features, self.texts, self.images)
        if not quiet:
            for note in (*labels.notes, *notes_of(gold), *notes_of(X)):
                say(note)
        return X, labels, gold

    def _annotations(self) -> "data.Annotations":
        try:
            return data.read_annotations(
                self.labels,
                task=self.task,
                item_column=self.item_column,
                annotator_column=self.annotator_column,
                label_column=self.label_column,
                layout=self.layout,
                annotator_per_file=self.annotator_per_file,
                missing=self.missing or None,
                classes=comma_list(self.classes),
                exact_labels=self.exact_labels,
            )
        except InputError:
            from pplcrowd.data.io.conll import (
                looks_like_conll,  # not at the top: --help must not import pandas
            )

            if self.labels[0].is_file() and looks_like_conll(self.labels[0]):
                raise InputError(
                    f"{self.labels[0]} holds tokens and their tags, not a table of labels. Fit it with --task tagging."
                ) from None
            raise


def read_items(features: Path | None, texts: Path | None, images: Path | None) -> Any:
    if sum(path is not None for path in (features, texts, images)) > 1:
        raise InputError("Give only one of --features, --texts and --images.")
    if features is not None:
        return data.read_features(features)
    if texts is not None:
        return data.read_texts(texts)
    return None if images is None else data.Images(images)


def notes_of(table: Any) -> tuple[str, ...]:
    return tuple(getattr(table, "attrs", {}).get("notes", ()))


def comma_list(text: str | None) -> list[str] | None:
    """A,B,... as a list. A name with a comma in it goes in double quotes."""
    return (
        None
        if text is None
        else [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
    )
