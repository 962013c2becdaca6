"""The input flags of `fit` and `compare`, and reading what they name."""

import csv
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

from pplcrowd.cli.options import READING, Encoding, flag, option
from pplcrowd.cli.output import say
from pplcrowd.errors import InputError
from pplcrowd.tasks import find_task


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
    earlier: Any = None
    """The `EarlierRun` that these labels follow, if there is one."""

    @classmethod
    def among(cls, flags: dict[str, Any]) -> "Inputs":
        """From a command's arguments. Those that the command does not have are None."""
        reading = {each.name: flags.get(each.name) for each in fields(Reading)[:-1]}
        reading |= {"missing": flags["missing"] or None, "classes": comma_list(flags.get("classes"))}
        flags = flags | {"reading": reading}
        return cls(**{each.name: flags.get(each.name) for each in fields(cls)})  # type: ignore[arg-type]

    @property
    def encoding(self) -> str | None:
        """That of all the command's text files: the one given, else the earlier run's."""
        return self.reading["encoding"] or (self.earlier and self.earlier.reading.get("encoding"))

    @property
    def has_features(self) -> bool:
        return any((self.features, self.texts, self.images))

    @property
    def run(self) -> Path | None:
        """The run folder that was given for LABELS, if one was."""
        from pplcrowd.results.folder import is_run

        run = next((path for path in self.labels if is_run(path)), None)
        if run is not None and len(self.labels) > 1:
            raise InputError(
                f"{run} is a run folder, which cannot be read together with other labels. To add them to it, give "
                f"only the new files, and pass --start-from {run} --append."
            )
        return run

    def read(self, quiet: bool) -> tuple[Any, Any, Any]:
        """X (or None), the labels and the gold (or None). Says what was read and what was left out."""
        from pplcrowd.data.notes import notes_of  # not at the top: --help must not import pandas
        from pplcrowd.data.origin import annotations_of, changed
        from pplcrowd.results.folder import load_run
        from pplcrowd.results.later_labels import LaterLabels

        task = find_task(self.task)
        if self.encoder and not (self.texts or self.images or task.has_own_features):
            raise InputError("--encoder is for --texts or --images, and neither was given. Add one of them.")
        labels = self.read_labels()
        if not quiet:
            say(f"Read {labels.describe()}.")
        gold = (
            None
            if self.gold is None
            else task.labels.read_gold(self.gold, **annotations_of(labels).origin.reading)
        )
        X = task.read_features(self.encoding, features=self.features, texts=self.texts, images=self.images)
        if not quiet:
            for note in (*labels.notes, *notes_of(gold), *notes_of(X)):
                say(note)
        if (self.texts or self.images) and (run := self.run) is not None:
            # A run that grew by batches keeps the texts and images that its last batch did not have.
            X = LaterLabels(task.labels, load_run(run)[0]).with_earlier_features(X)
        origin = annotations_of(labels).origin.with_beside(
            gold=self.gold, features=self.features, texts=self.texts, images=self.images
        )
        return X, changed(labels, origin=origin), gold

    def read_labels(self) -> Any:
        from pplcrowd.data.origin import Origin, annotations_of, changed
        from pplcrowd.results.later_labels import read_as_before

        kind, excluded = find_task(self.task).labels, self.exclude_annotator or []
        if (run := self.run) is not None:
            return self._labels_of(run).without_annotators(excluded)
        before = {} if self.earlier is None else self.earlier.reading
        labels = read_as_before(lambda options: kind.read(self.labels, **options), self.reading, before)
        read = annotations_of(labels)
        # Someone whom the run knows may have no part in this batch, and is left out once the two have met.
        later = [name for name in excluded if self.earlier is not None and name in self.earlier.annotators]
        labels = changed(labels, origin=Origin.of(self.labels, read.origin.reading).excluding(later))
        return labels.without_annotators([name for name in excluded if name not in later])

    def _labels_of(self, run: Path) -> Any:
        """A run's labels as they were fitted, with its gold."""
        from pplcrowd.data.origin import changed, stated_options
        from pplcrowd.results.folder import load_run

        result, stated = load_run(run)[0], stated_options(self.reading)
        if result.task != self.task:
            raise InputError(f"The task of the run {run} is {result.task}. Pass --task {result.task}.")
        if useless := sorted(stated.keys() - {"encoding"}):
            raise InputError(
                f"The labels of the run {run} have been read already, so --{useless[0].replace('_', '-')} cannot "
                "apply to them. Leave it out, or give the label files in place of the run."
            )
        origin = result.annotations.origin
        labels = find_task(self.task).labels.of_run(result)
        return changed(labels, origin=replace(origin, reading=origin.reading | stated))


def comma_list(text: str | None) -> list[str] | None:
    """A,B,... as a list. A name with a comma in it goes in double quotes."""
    return (
        None
        if text is None
        else [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
    )
