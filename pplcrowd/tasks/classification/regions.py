"""Labels that mark regions of an item: boxes in an image, or spans of a text.

In `Annotations` each region is a label, with its coordinates in `label_table`. Someone who saw an item and marked
nothing has one label there, whose coordinates are NaN. Gold is a packed answer for each item.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import DRAWN_FROM, selection_column, stated_selection
from pplcrowd.data.ids import TEXT, as_text, class_key, match_classes, match_ids
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions, find_column
from pplcrowd.data.io.regions import RegionReader, pack, unpack
from pplcrowd.data.io.tables import as_pandas, read_table
from pplcrowd.data.label_values import encode_classes
from pplcrowd.data.notes import count, warn
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.classification.labels import Classes

ITEMS_FILE = "items.csv"
"""The table in a run that lists every item, also those in which nothing was found."""
Hits = Callable[[np.ndarray, np.ndarray], int]
"""From the coordinates of the found and the true regions of one class in one item, how many are right."""


class Regions(RegionReader, Classes):
    has_regions = True

    def encode(self, column: Answers, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
        codes, distinct = pd.factorize(column.values.where(column.values != ""))
        return codes, distinct.to_numpy(object)

    def build(self, answers: Answers, rules: ReadOptions) -> Annotations:
        """Each answer is encoded as one label, and then opened into its regions."""
        answered = super().build(_latest(answers), rules)
        packed = np.asarray(answered.classes)[answered.label]
        regions = unpack(packed, list(self.fields))
        rows, marked, notes = regions.index.to_numpy(), regions["label"].notna().to_numpy(), [*answered.notes]
        if not marked.any() and rules.classes is None:
            raise InputError(f"Nobody marked a {self.noun} in {answers.source}. Check it, or pass --classes.")

        def where(at: int) -> str:
            return f"{answers.source}, item {as_text(answered.item_ids[answered.item[rows[marked][at]]])!r}"

        label = np.zeros(len(rows), np.int64)
        names = Answers.of_labels(regions["label"][marked], where, notes=notes)
        label[marked], classes = encode_classes(names, rules)
        regions.loc[label < 0, list(self.fields)] = np.nan  # its class means no answer, but the item was seen
        own = regions.drop(columns="label").reset_index(drop=True)
        opened = answered.take(rows)
        table = own if opened.label_table is None else own.join(opened.label_table)
        labels = replace(opened, label=label.clip(0), classes=classes, notes=tuple(notes), label_table=table)
        facts = pd.DataFrame(map(json.loads, packed), answered.item_ids[answered.item])
        return self.with_facts(labels.sorted(), _one_for_each_item(facts.drop(columns="regions")))

    def with_facts(self, labels: Annotations, facts: pd.DataFrame) -> Annotations:
        """The labels with what their answers told of each item."""
        raise NotImplementedError

    def table(self, labels: Annotations) -> pd.DataFrame:
        """`item`, `annotator` and `label` as positions, and the coordinates, of each region that was marked."""
        assert labels.label_table is not None
        table = labels.label_table[list(self.fields)]
        return table.assign(item=labels.item, annotator=labels.annotator, label=labels.label).dropna()

    def check(self, labels: Annotations) -> None:
        """One class is enough."""

    def suits(self, labels: Annotations) -> str:
        if labels.n_repeats and labels.label_table is not None and all(self.columns(labels.label_table)):
            return f"Each label has {', '.join(self.fields)}. If it is of a {self.noun}, pass --task {self.name}."
        return ""

    def describe_values(self, labels: Annotations) -> str:
        n_empty = labels.n_labels - len(self.table(labels))
        empty = f". {count(n_empty, 'label says', 'labels say')} that nothing is there"
        return super().describe_values(labels) + empty * bool(n_empty)

    # Gold

    def read_gold(self, path: Path, **options: Any) -> Any:
        return self.as_gold(read_table(path, options.get("encoding"), strip=False))

    def as_gold(self, gold: Any) -> pd.Series:
        """Answers by item, from a file or a table like the labels' that has no annotators."""
        if isinstance(gold, str | os.PathLike):
            return self.read_gold(Path(gold))
        if isinstance(gold, pd.Series) and gold.astype(str).str.startswith('{"regions"').all():
            return gold
        if not isinstance(gold := as_pandas(gold), pd.DataFrame):
            raise InputError(f"Gold must be a table with the columns item, label, {', '.join(self.fields)}.")
        marks, filled = selection_column(gold), gold
        if DRAWN_FROM in gold:  # on a review sheet, an empty row is one that the expert did not get to
            filled = gold[gold.filter(["label", *self.fields]).astype(TEXT).fillna("").ne("").any(axis=1)]
        answers = self.answers(filled, ReadOptions(task=self.name, ignore_export_gold=True))
        series = pd.Series(
            answers.table["label"].to_numpy(object), answers.item.to_numpy(object), name="gold"
        )
        if len(twice := series.index[series.index.duplicated()]):
            raise InputError(
                f"{answers.source} has several answers for {some(twice)}, and gold has only one."
            )
        if marks is not None:
            series.attrs.update(stated_selection(gold, marks, gold[find_column(gold, "item")]))
        return series

    def encode_gold(self, column: Answers, from_file: bool) -> tuple[pd.Index, np.ndarray]:
        return pd.Index(column.values), np.asarray(column.values != "")

    def admit_gold(
        self, labels: Annotations, given: pd.Series | None, sources: list[pd.Series]
    ) -> Annotations:
        def names(gold: pd.Series) -> pd.Series:
            labels = unpack(gold, list(self.fields))["label"].dropna()
            return labels.set_axis(gold.index[labels.index])

        return super().admit_gold(labels, None if given is None else names(given), list(map(names, sources)))

    def gold_table(self, labels: Annotations, gold: pd.Series | None = None) -> pd.DataFrame:
        """Like `table`, for the labels' gold or for other gold. An item that is not among the labels' is -1."""
        gold = labels.gold if gold is None else gold
        table = unpack(() if gold is None else gold, list(self.fields)).dropna()
        item = table.index if gold is None else match_ids(gold.index, labels.item_ids)[table.index]
        return table.assign(item=item, label=match_classes(table["label"], np.asarray(labels.classes)))

    def gold_values(self, gold: pd.Series, labels: Annotations) -> np.ndarray:
        """(n, C) how many regions of each class there are."""
        table, counts = self.gold_table(labels, gold), np.zeros((len(gold), labels.n_classes), dtype=np.int64)
        np.add.at(counts, (table.index.to_numpy(int), table["label"].to_numpy()), 1)
        return counts

    def score(
        self, path: Path, gold: Path, encoding: str | None, hits: Mapping[str, Hits]
    ) -> dict[str, float]:
        """Precision, recall and F1 on the gold's items, by each of `hits`, whose key ends the names of its scores."""
        truth, found = (self.read_gold(each, encoding=encoding) for each in (gold, path))
        is_run = all(path.with_name(name).exists() for name in ("run.json", ITEMS_FILE))
        items = pd.Index(read_table(path.with_name(ITEMS_FILE))["item"]) if is_run else found.index
        if not (covered := match_ids(truth.index, items) >= 0).any():
            raise InputError(f"No item of {gold} ({some(truth.index)}) is in {path} ({some(items)}).")
        if is_run:
            truth = truth[covered]
        elif n := int((~covered).sum()):
            warn(
                [], f"{path} has no row for {count(n, 'gold item')}, where it is taken to have found nothing."
            )
        found = np.append(found, pack(()))[match_ids(truth.index, found.index)]
        given, true = (unpack(each, list(self.fields)).dropna() for each in (found, truth))
        ours, theirs = (
            each.groupby([each.index, each.pop("label").map(class_key)]).indices for each in (given, true)
        )
        both = [(given.to_numpy()[ours[key]], true.to_numpy()[theirs[key]]) for key in ours.keys() & theirs]
        sizes = {"precision": len(given), "recall": len(true), "f1": (len(given) + len(true)) / 2}
        right = {end: sum(hit(*pair) for pair in both) for end, hit in hits.items()}
        scores = {
            name + end: float(right[end] / max(size, 0.5)) for end in hits for name, size in sizes.items()
        }
        return {"n_items": len(truth), **scores}


def _latest(answers: Answers) -> Answers:
    """Two answers by one person on one item would mark everything twice, so the later one stands."""
    table = answers.table.filter(["item", "annotator", "label"]).reset_index(drop=True)
    earlier = table.assign(label=table["label"] != "").duplicated(keep="last")
    if n_changed := int((earlier & ~table.duplicated(keep="last")).sum()):
        warn(
            answers.notes,
            f"Left out {count(n_changed, 'answer')} by someone who answered about that item again further on. If those "
            "are different people, name them with --annotator-column or --annotator-per-file.",
        )
    return answers.take(np.flatnonzero(~earlier))


def _one_for_each_item(facts: pd.DataFrame) -> pd.DataFrame:
    for name, differs in (facts.groupby(level=0).nunique() > 1).items():
        if differs.any():
            raise InputError(
                f"The item {as_text(differs.idxmax())!r} does not have the same {name} in every answer, so what was "
                "marked on it cannot be compared. Check that its id stands for one item in all the files."
            )
    return facts.groupby(level=0, sort=False).first()
