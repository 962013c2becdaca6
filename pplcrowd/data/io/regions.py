"""Reading answers that mark regions of an item, such as boxes or spans, from a table or a tool's export.

An answer is all that one person marked on one item, and a reader gives it as the JSON text that `pack` makes.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pplcrowd.data.ids import TEXT, as_text
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions, find_column, header_key
from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.data.io.platforms import label_studio
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.notes import source_of
from pplcrowd.errors import InputError, some

_OF_THE_ANNOTATION = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}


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


class RegionReader:
    """A subclass names the coordinates, and reads the tools that draw its regions."""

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

    def from_tool(self, table: pd.DataFrame, options: ReadOptions) -> Answers | None:
        """The answers in the export of any other tool."""
        raise NotImplementedError

    def facts(self, table: pd.DataFrame, numbers: np.ndarray) -> dict[str, list[str]]:
        """What a table's rows tell of their items, by name. It may refuse columns that change what `numbers` mean."""
        raise NotImplementedError

    def columns(self, names: Iterable[Any]) -> list[Any]:
        """The one of these headers for each coordinate, or None."""
        keys = {header_key(name): name for name in names}
        return [next((keys[key] for key in usual if key in keys), None) for usual in self.fields.values()]

    def answers(self, table: pd.DataFrame, options: ReadOptions) -> Answers:
        given = table
        if "source" not in table.attrs:  # the tools' readers expect a file's text
            given = table.reset_index() if table.index.name else table
            table = given.astype(object).where(given.notna(), "").map(as_text).astype(TEXT)
        export = Export(table, options, label_studio.NAME)
        if export.has("id", "annotator", "annotation_id", "lead_time"):
            export = _as_tasks(export)
        if label_studio.recognises(export):
            return label_studio.read(export, self.from_label_studio)
        return self.from_tool(table, options) or self._from_rows(table, given, options)

    def _from_rows(self, table: pd.DataFrame, given: pd.DataFrame, options: ReadOptions) -> Answers:
        """A table of text with a row for each region. Ids that were `given` in memory keep their types."""
        if not (filled := table.apply(lambda cells: cells.str.strip().ne("")).any(axis=1).to_numpy()).all():
            return self._from_rows(rest := table[filled], rest if given is table else given[filled], options)
        source, columns = source_of(table), self.columns(table.columns)
        item = find_column(table, "item", options.item)
        if item is None or None in columns:
            raise InputError(
                f"{source} has the columns {some(table.columns, 12)}. A table with a row for each {self.noun} has "
                f"item, annotator, label, {', '.join(self.fields)}."
            )
        person = find_column(table, "annotator", options.annotator, taken=[item])
        label = find_column(table, "label", options.label, taken=[item, person])
        raw, table = table, table.apply(lambda cells: cells.str.strip()).__finalize__(table)
        numbers = np.column_stack([to_numbers(name, table) for name in columns])
        names = ["object"] * len(table) if label is None else table[label].tolist()
        rows = zip(names, numbers, np.isnan(numbers).all(1), table.index, strict=True)
        regions = [
            None if no else self.region(name, row, f"{source}, row {at}") for name, row, no, at in rows
        ]
        groups = sorted(table.groupby([item] if person is None else [item, person]).indices.values(), key=min)
        facts, packed = self.facts(raw, numbers), []
        for group in groups:
            told = {name: cells[row] for name, cells in facts.items() for row in group if cells[row]}
            packed.append(pack(filter(None, (regions[row] for row in group)), **told))
        first = (table if given is raw else given).iloc[[group[0] for group in groups]]
        other = [name for name in table.columns if name not in (item, person, label, *columns, *facts)]
        roles = {"item": first[item], "annotator": first.get(person), "label": pd.Series(packed, dtype=TEXT)}
        return Answers.of(first, roles, other, item)


def _as_tasks(export: Export) -> Export:
    """Label Studio's CSV and JSON-MIN, which have a row for each annotation, in the form of its full JSON."""
    asked = [
        name
        for name in export.table
        if export.cells(name).str.match(r'\[\s*\{.*"(x|start|points|rle)"').any()
    ]
    values, tasks = {name: export.lists(name, dict) for name in asked}, []
    for row, record in enumerate(export.table.drop(columns=asked).to_dict("records")):
        results = [
            value | {"from_name": name, "value": value, "type": _type_of(value)}
            for name in asked
            for value in values[name][row]
        ]
        own = record | {"id": record["annotation_id"], "completed_by": record["annotator"], "result": results}
        data = {name: cell for name, cell in record.items() if name not in _OF_THE_ANNOTATION}
        tasks.append((row, {"id": record["id"], "data": data, "annotations": [own] * bool(own["id"])}))
    return export.expanded(tasks)


def _type_of(value: dict[str, Any]) -> str:
    return next((key for key in value if key.endswith("labels")), "rectangle" if "height" in value else "")
