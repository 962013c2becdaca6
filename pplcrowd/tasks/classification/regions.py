"""Labels that mark regions of an item: boxes in an image, or spans of a text.

An answer is all that one person marked on one item, and a reader gives it as the JSON text that `pack` makes. So does
gold. In `Annotations` each region is a label, with its coordinates in `label_table`. Someone who saw an item and marked
nothing has one label there, whose coordinates are NaN.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import selection_column, stated_selection
from pplcrowd.data.ids import TEXT, as_text, class_key, match_classes, match_ids
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions, find_column, header_key
from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.data.io.platforms import label_studio
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.io.tables import read_table
from pplcrowd.data.label_column import LabelColumn
from pplcrowd.data.label_values import encode_classes
from pplcrowd.data.notes import count, source_of, warn
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.classification.labels import Classes

ITEMS_FILE = "items.csv"
"""The table in a run that lists every item, also those in which nothing was found."""


def pack(regions: Iterable[Sequence[Any]], **facts: Any) -> str:
    """An answer, from (class, *coordinates) of each region and what it tells of the item, such as its size."""
    return json.dumps({"regions": sorted(set(map(tuple, regions))), **facts}, ensure_ascii=False)


def unpack(answers: Iterable[str], fields: Sequence[str]) -> pd.DataFrame:
    """`label` and the `fields` of each region, indexed by the position of its answer. An empty answer has NaN."""
    nothing = [[None] * (1 + len(fields))]
    regions = [json.loads(answer)["regions"] or nothing for answer in answers]
    index = np.repeat(np.arange(len(regions)), [len(each) for each in regions])
    table = pd.DataFrame([region for each in regions for region in each], index, ["label", *fields])
    return table.astype(dict.fromkeys(fields, float))


class Regions(Classes):
    """What reading boxes and reading spans have in common."""

    has_regions = True
    noun: str
    """What one region is called."""
    fields: ClassVar[Mapping[str, Sequence[str]]]
    """Each coordinate's name, and its headers as `header_key` spells them."""

    def region(self, label: Any, numbers: Sequence[Any], place: str) -> tuple[Any, ...]:
        """(class, *coordinates), whose second half are the ends of what the first half start."""
        try:
            values = [float(number) for number in numbers]
        except (TypeError, ValueError):
            values = []
        if len(values) != len(self.fields) or not np.isfinite(values).all():
            raise InputError(f"{place}: a {self.noun} needs a number for each of {', '.join(self.fields)}.")
        names, half = list(self.fields), len(values) // 2
        for start, end, first, last in zip(values, values[half:], names, names[half:], strict=False):
            if end <= start:
                raise InputError(
                    f"{place}: this {self.noun} has no {'area' if half > 1 else 'length'}, as its {last} ({end:g}) is "
                    f"not above its {first} ({start:g}). Correct it or remove it."
                )
        if label is None or not (name := as_text(label).strip()):
            raise InputError(f"{place}: this {self.noun} has no label.")
        return name, *values

    def from_label_studio(self, results: list[dict[str, Any]], data: dict[str, Any], place: str) -> str:
        """The answer in an annotation's results."""
        raise NotImplementedError

    def from_tool(self, table: pd.DataFrame, choices: ReadOptions) -> Answers | None:
        """The answers in the export of any other tool."""
        raise NotImplementedError

    def answers(self, table: pd.DataFrame, choices: ReadOptions) -> Answers:
        given = table.reset_index() if "source" not in table.attrs and table.index.name else table
        table = (
            given
            if "source" in given.attrs
            else given.astype(object).where(given.notna(), "").map(as_text).astype(TEXT)
        )
        export = Export(table, choices, label_studio.NAME)
        if label_studio.recognises(export):
            return label_studio.read(export, self.from_label_studio)
        return self.from_tool(table, choices) or self._from_rows(table, given, choices)

    def _from_rows(self, table: pd.DataFrame, given: pd.DataFrame, choices: ReadOptions) -> Answers:
        """A table of text with a row for each region. Ids that were `given` in memory keep their types."""
        source, keys = source_of(table), {header_key(name): name for name in table.columns}
        columns = [next((keys[key] for key in usual if key in keys), None) for usual in self.fields.values()]
        item = find_column(table, "item", choices.item)
        if item is None or None in columns:
            raise InputError(
                f"{source} has the columns {some(table.columns, 12)}. A table with a row for each {self.noun} has "
                f"item, annotator, label, {', '.join(self.fields)}."
            )
        person = find_column(table, "annotator", choices.annotator, taken=[item])
        label = find_column(table, "label", choices.label, taken=[item, person])
        raw, table = table, table.apply(lambda cells: cells.str.strip()).__finalize__(table)
        numbers = np.column_stack([to_numbers(name, table) for name in columns])
        names = ["object"] * len(table) if label is None else table[label].tolist()
        regions = [
            None if empty else self.region(name, row, f"{source}, row {number}")
            for name, row, empty, number in zip(
                names, numbers, np.isnan(numbers).all(1), table.index, strict=True
            )
        ]
        groups = sorted(table.groupby([item] if person is None else [item, person]).indices.values(), key=min)
        facts, packed = self.facts(raw, numbers), []
        for rows in groups:
            told = {name: cells[row] for name, cells in facts.items() for row in rows if cells[row]}
            packed.append(pack(filter(None, (regions[row] for row in rows)), **told))
        first = (table if given is raw else given).iloc[[rows[0] for rows in groups]]
        other = [name for name in table.columns if name not in (item, person, label, *columns, *facts)]
        roles = {"item": first[item], "annotator": first.get(person), "label": pd.Series(packed, dtype=TEXT)}
        return Answers.of(first, roles, other, item)

    def facts(self, table: pd.DataFrame, numbers: np.ndarray) -> dict[str, list[str]]:
        """What a table's rows tell of their items, by name. It may refuse columns that change what `numbers` mean."""
        raise NotImplementedError

    def encode(self, column: LabelColumn, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
        codes, distinct = pd.factorize(column.values.where(column.values != ""))
        return codes, distinct.to_numpy(object)

    def build(self, answers: Answers, rules: ReadOptions) -> Annotations:
        """Each answer is encoded as one label, and then opened into its regions."""
        answered = super().build(_latest(answers), rules)
        packed = np.asarray(answered.classes)[answered.label]
        regions = unpack(packed, list(self.fields))
        rows, marked, notes = (
            regions.index.to_numpy(),
            regions["label"].notna().to_numpy(),
            list(answered.notes),
        )
        if not marked.any() and rules.classes is None:
            raise InputError(
                f"Nobody marked a {self.noun} in {answers.source}, so it names no classes. Pass --classes."
            )

        def where(at: int) -> str:
            return f"{answers.source}, item {as_text(answered.item_ids[answered.item[rows[marked][at]]])!r}"

        label = np.zeros(len(rows), dtype=np.int64)
        label[marked], classes = encode_classes(
            LabelColumn(regions["label"][marked], where, notes=notes), rules
        )
        regions.loc[label < 0, list(self.fields)] = np.nan  # its class means no answer, but the item was seen
        own = regions.drop(columns="label").reset_index(drop=True)
        opened = answered.take(rows)
        table = own if opened.label_table is None else own.join(opened.label_table)
        labels = replace(opened, label=label.clip(0), classes=classes, notes=tuple(notes), label_table=table)
        facts = pd.DataFrame(map(json.loads, packed), answered.item_ids[answered.item]).drop(
            columns="regions"
        )
        return self.with_facts(labels.sorted(), _one_for_each_item(facts))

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
        keys = set() if labels.label_table is None else set(map(header_key, labels.label_table.columns))
        if labels.n_repeats and all(keys.intersection(usual) for usual in self.fields.values()):
            return f"Each label has {', '.join(self.fields)}. If it is of a {self.noun}, pass --task {self.name}."
        return ""

    def describe_values(self, labels: Annotations) -> str:
        n_empty = labels.n_labels - len(self.table(labels))
        return super().describe_values(labels) + (
            f". {count(n_empty, 'label says', 'labels say')} that nothing is there" if n_empty else ""
        )

    # Gold

    def read_gold(self, path: Path, **options: Any) -> Any:
        return self.as_gold(read_table(path, options.get("encoding"), strip=False))

    def as_gold(self, gold: Any) -> pd.Series:
        """Answers by item, from a file or a table like the labels' that has no annotators."""
        if isinstance(gold, str | os.PathLike):
            return self.read_gold(Path(gold))
        if isinstance(gold, pd.Series) and gold.astype(str).str.startswith('{"regions"').all():
            return gold
        if not isinstance(gold, pd.DataFrame):
            raise InputError(f"Gold must be a table with the columns item, label, {', '.join(self.fields)}.")
        answers = self.answers(gold, ReadOptions(task=self.name, ignore_export_gold=True))
        series = pd.Series(
            answers.label.values.to_numpy(object), pd.Index(answers.item.to_numpy(object)), name="gold"
        )
        series = series[series != ""]
        if len(twice := series.index[series.index.duplicated()]):
            raise InputError(
                f"{answers.source} has several people's answers for the item {some(twice)}, and gold has only one."
            )
        if (marks := selection_column(gold)) is not None:
            series.attrs.update(stated_selection(gold, marks, gold[find_column(gold, "item")]))
        return series

    def encode_gold(self, column: LabelColumn, from_file: bool) -> tuple[pd.Index, np.ndarray]:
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
        self,
        path: Path,
        gold: Path,
        encoding: str | None,
        hits: Callable[[np.ndarray, np.ndarray], dict[str, int]],
    ) -> dict[str, float]:
        """Precision, recall and F1 on the gold's items. `hits(found, true)` counts the right regions of one class
        in one item, by each measure, whose name ends those of its scores."""
        truth, listed = self.read_gold(gold, encoding=encoding), path.with_name(ITEMS_FILE)
        found = self.read_gold(path, encoding=encoding)
        is_run = path.with_name("run.json").exists() and listed.exists()
        covered = match_ids(truth.index, pd.Index(read_table(listed)["item"]) if is_run else found.index) >= 0
        if not covered.any():
            raise InputError(f"No item of {gold} ({some(truth.index)}) is in {path} ({some(found.index)}).")
        if is_run:
            truth = truth[covered]
        elif not covered.all():
            lacking = count(int((~covered).sum()), "gold item")
            warn([], f"{path} has no row for {lacking}, where it is taken to have found nothing.")
        true, found = (
            unpack(truth, list(self.fields)).dropna(),
            found[match_ids(found.index, truth.index) >= 0],
        )
        given = unpack(found, list(self.fields)).dropna()
        given.index = match_ids(found.index, truth.index)[given.index]
        right = pd.Series(hits(np.zeros((0, len(self.fields))), np.zeros((0, len(self.fields)))))
        ours, theirs = (
            {
                key: rows[list(self.fields)].to_numpy()
                for key, rows in each.groupby([each.index, each["label"].map(class_key)])
            }
            for each in (given, true)
        )
        for key in ours.keys() & theirs.keys():
            right += pd.Series(hits(ours[key], theirs[key]))
        sizes = {"precision": len(given), "recall": len(true), "f1": (len(given) + len(true)) / 2}
        scores = {
            f"{name}{end}": float(n / max(size, 0.5))
            for end, n in right.items()
            for name, size in sizes.items()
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
