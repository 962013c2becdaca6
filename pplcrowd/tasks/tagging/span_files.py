"""Character spans, as they are read from a table, Label Studio, doccano and Prodigy.

Offsets are held as Python counts them, in code points. So do Prodigy and Label Studio. doccano counts as JavaScript
does, in UTF-16 units, of which most emoji take two; early releases of Label Studio did too.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions, pick
from pplcrowd.data.io.json_records import cell_text
from pplcrowd.data.io.platforms import prodigy
from pplcrowd.data.io.platforms.export import Export
from pplcrowd.data.io.regions import pack
from pplcrowd.data.io.tables import read_bytes
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError
from pplcrowd.tasks.classification.regions import Regions
from pplcrowd.tasks.tagging.conll import looks_like_conll
from pplcrowd.tasks.tagging.sentences import TaggedSentences
from pplcrowd.tasks.tagging.tokens import TEXT, TEXT_ID, as_span_rows, gold_by_text, places_of

if TYPE_CHECKING:
    from pplcrowd.results.result import Result

_TABLE = re.compile(
    r'\[?\s*\{\s*"|(?=.*(start|begin))(?=.*end)(.*[,;\t]){2}|(?=.*(item|annotation_id)).+[,;]', re.I
)
_DOCCANO = ("start_offset", "end_offset", "label", "user")


class Spans(Regions):
    """Spans by text. A fit cuts them into tokens, and a later batch meets the run's as spans again."""

    name, noun = "tagging", "span"
    fields: ClassVar = {
        "start": ("start", "startoffset", "startchar", "begin"),
        "end": ("end", "endoffset", "endchar"),
    }

    def region(self, label: Any, numbers: Any, place: str) -> tuple[Any, ...]:
        name, start, end = super().region(label, numbers, place)
        if start < 0 or start % 1 or end % 1:
            raise InputError(f"{place}: {start:g} to {end:g} are not offsets of characters, counted from 0.")
        return name, int(start), int(end)

    def facts(self, table: pd.DataFrame, numbers: np.ndarray) -> dict[str, list[str]]:
        """A column `text` has the whole text, unless each cell is as long as its span, as in labels.csv."""
        if (name := pick("text", table.columns)) is None:
            return {}
        is_quote = (table[name].str.len() == np.nan_to_num(numbers[:, 1] - numbers[:, 0])).all()
        return {} if is_quote and (numbers[:, 0] > 0).any() else {"text": table[name].tolist()}

    def with_facts(self, labels: Annotations, facts: pd.DataFrame) -> Annotations:
        return replace(labels, content=facts["text"].dropna() if "text" in facts else None)

    def convert_as(self, y: Any, reading: Mapping[str, Any]) -> Any:
        if isinstance(y, TaggedSentences):
            raise InputError("The run was fitted to character spans, so a later batch must be spans too.")
        return y if isinstance(y, Annotations) else super().convert_as(y, reading)

    def of_run(self, result: "Result") -> Annotations:
        labels, places = result.annotations, places_of(result.annotations)
        assert places is not None
        rows = [as_span_rows(each, places) for each in (labels, labels.experts) if each is not None]
        by_text = places.drop_duplicates(TEXT_ID).set_index(TEXT_ID).rename_axis("item")
        names = [str(tag)[2:] for tag in np.asarray(labels.classes) if tag.startswith("B-")]
        return replace(
            Annotations.from_long(pd.concat(rows), task=self.name, classes=names, exact_labels=True),
            content=by_text[TEXT].astype(object),
            gold=None if labels.gold is None else gold_by_text(labels.gold, places),
            item_table=by_text.drop(columns=["start", "end", "space", "token", TEXT]).astype(object),
            annotator_table=labels.annotator_table,
            origin=labels.origin,
            notes=(),
        )

    def _located(
        self, text: str, span: Mapping[str, Any], place: str, utf16: bool = False
    ) -> tuple[Any, ...]:
        """The span in code points. Where the tool also gives its words, they settle how it counted."""
        name, *offsets = self.region(span.get("label"), (span.get("start"), span.get("end")), place)
        units, quote = text.encode("utf-16-le", "surrogatepass"), span.get("text")
        readings = [offsets]
        if 2 * offsets[1] <= len(units):
            converted = [len(units[: 2 * offset].decode("utf-16-le", "replace")) for offset in offsets]
            readings = [converted] if utf16 else [offsets, converted]
        for start, end in readings:
            if not isinstance(quote, str) or _bare(text[start:end]) == _bare(quote):
                return name, start, end
        raise InputError(
            f"{place}: the span {str(quote)[:60]!r} is said to be at {offsets[0]} to {offsets[1]}, where the text has "
            f"{text[offsets[0] : offsets[1]][:60]!r}. Was the text changed after it was marked?"
        )

    def from_label_studio(self, results: list[dict[str, Any]], data: dict[str, Any], place: str) -> str:
        strings = [value for value in data.values() if isinstance(value, str)]
        text = data["text"] if isinstance(data.get("text"), str) else max(strings, key=len, default="")
        spans = []
        for result in results:
            value: Any = result.get("value")
            kind = str(result.get("type"))
            if kind.endswith("labels") and (kind != "labels" or not isinstance(value, dict) or "x" in value):
                raise InputError(f"{place}: --task tagging reads spans of plain text, not regions of {kind}.")
            if kind == "labels":
                names = value.get("labels")
                if not isinstance(names, list) or len(names) != 1:
                    raise InputError(f"{place}: a span needs one label, and this one has {str(names)[:60]}.")
                spans.append(self._located(text, value | {"label": names[0]}, place))
        return pack(spans, text=text)

    def from_tool(self, table: pd.DataFrame, choices: ReadOptions) -> Answers | None:
        export = Export(table, choices, prodigy.NAME)
        if prodigy.recognises(export):
            return self._from_prodigy(export)
        export = Export(table, choices, "doccano")
        for question in ("entities", "label", "labels", "annotations"):
            if export.cells(question).str.startswith("[").any() and export.column("text", "data") is not None:
                return self._from_doccano(export, question)
        return None

    def _from_prodigy(self, export: Export) -> Answers:
        if export.cells("_view_id").isin(["ner", "spans", "classification", "choice"]).any():
            raise InputError(
                f"{export.source} holds decisions on single suggestions or on classes, which do not say what else is "
                "in a text. --task tagging reads the recipes in which people mark spans, such as ner.manual."
            )

        def answer(text: str, spans: list[dict[str, Any]], place: str) -> str:
            return pack([self._located(text, span, place) for span in spans], text=text)

        return prodigy.read(export, answer)

    def _from_doccano(self, export: Export, question: str) -> Answers:
        """It writes a file for each person; early releases wrote one, with a `user` in each span."""
        shown, spans = export.cells("text", "data"), defaultdict[tuple[int, str], list[Any]](list)
        for row, marked in enumerate(export.lists(question)):
            for span in marked:
                parts = [span.get(key) for key in _DOCCANO] if isinstance(span, dict) else span
                if not isinstance(parts, list) or len(parts) < 3:
                    raise export.malformed(row, question, span)
                found = dict(zip(("start", "end", "label", "user"), parts, strict=False))
                located = self._located(shown.iloc[row], found, export.place(row, question), utf16=True)
                spans[row, cell_text(found.get("user"))].append(located)
        is_early = any(user for _, user in spans)
        keys = list(spans) if is_early else [(row, "") for row in range(len(shown))]
        rows, people = [row for row, _ in keys], [user for _, user in keys]
        labels = [pack(spans[key], text=shown.iloc[key[0]]) for key in keys]
        item = export.either("item", "id", "text", "data")
        answers = export.answers(question, rows, item, people if is_early else None, labels)
        answers.named_by_file, answers.reconcile = not is_early, _without_unopened
        return answers


def _bare(words: str) -> str:
    """Label Studio writes a line break in a span's words as a backslash and an n."""
    return re.sub(r"\s|\\n", "", words)


def _without_unopened(parts: list[Answers]) -> None:
    """doccano writes every text into everyone's file, with an empty list whether or not they opened it. The files
    differ in their texts only if each holds those that its author approved, and an empty list is then an answer."""
    if len({frozenset(part.item) for part in parts}) > 1:
        return
    n_empty = 0
    for part in parts:
        is_empty = part.table["label"].str.startswith('{"regions": []')
        part.table["label"], n_empty = part.table["label"].mask(is_empty, ""), n_empty + is_empty.sum()
    if n_empty:
        parts[-1].notes.append(
            f"Left out {count(n_empty, 'answer')} with no span as not seen, since doccano also lists the texts that "
            "someone never opened. To have them count, export only the approved texts."
        )


def is_table(path: Path) -> bool:
    """Whether a file is anything but CoNLL-style: JSON, or a table whose header has a start or an item."""
    if path.is_dir() or path.suffix.lower() in (".json", ".jsonl", ".xlsx", ".parquet"):
        return True
    head = read_bytes(path, str(path))[:2000].replace(b"\0", b"").decode("ascii", "ignore").lstrip()
    return bool(_TABLE.match(head)) or (path.suffix.lower() == ".csv" and not looks_like_conll(path))


SPANS = Spans()
