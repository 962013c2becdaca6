"""The task `tagging`."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pplcrowd.data.io.columns import find_column, pick
from pplcrowd.data.io.tables import read_table
from pplcrowd.data.io.writing import write_csv, write_whole
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some
from pplcrowd.results.result import Result
from pplcrowd.tasks.classification.regions import ITEMS_FILE
from pplcrowd.tasks.export import Exporter
from pplcrowd.tasks.tagging.bio import marks_spans
from pplcrowd.tasks.tagging.conll import format_conll, looks_like_conll, read_columns
from pplcrowd.tasks.tagging.labels import refuse_table_flags
from pplcrowd.tasks.tagging.sentences import by_sentence
from pplcrowd.tasks.tagging.span_files import SPANS
from pplcrowd.tasks.tagging.tokens import PLACE, TEXT, TEXT_ID, places_of, span_table
from pplcrowd.tasks.task import Task

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems


class SpanExporter(Exporter):
    shown = "text"

    @cached_property
    def places(self) -> pd.DataFrame:
        """Tokens that came with no text are set out with a space between them."""
        if (places := places_of(self.labels)) is not None:
            return places
        token, number = self.result.items["token"], self.result.items["sentence"]
        end = (token.str.len() + 1).groupby(number).cumsum() - 1
        text = token.groupby(number).transform(" ".join)
        return pd.DataFrame(
            {TEXT_ID: number, TEXT: text, "start": end - token.str.len(), "end": end, "space": " "}
        )

    @cached_property
    def spans(self) -> pd.DataFrame:
        if not marks_spans(np.asarray(self.labels.classes)):
            raise InputError("The tags of this run, unlike B-PER and I-PER, mark no spans.")
        return span_table(self.result.items.assign(**self.places[PLACE]))

    @cached_property
    def items(self) -> pd.DataFrame:
        texts = self.places.drop_duplicates(TEXT_ID).set_index(TEXT_ID).rename_axis("item")
        sure = self.result.items["confidence"].groupby(self.places[TEXT_ID].to_numpy()).min()
        n_spans = self.spans.index.value_counts().reindex(texts.index, fill_value=0)
        return texts.assign(content=texts[TEXT], confidence=sure, n_spans=n_spans)

    def results(self, control: str) -> Iterable[tuple[Any, dict[str, Any]]]:
        for item, label, start, end, text, confidence in self.spans.itertuples():
            value = {"start": start, "end": end, "text": text, "labels": [label]}
            yield item, {"type": "labels", "value": value, "score": confidence}


class Tagging(Task):
    name, estimator, exporter = "tagging", "CrowdTagger", SpanExporter
    labels_file, has_own_features = "labels.conll", True

    def usual_label_new(self, new: "NewItems") -> pd.DataFrame:
        from pplcrowd.tasks.tagging.training import label_new_tags

        return label_new_tags(new)

    def files(self, result: Result) -> dict[str, pd.DataFrame | str]:
        files = super().files(result) | {self.labels_file: _as_conll(result.items)}
        if places_of(result.annotations) is None:
            return files
        found = SpanExporter(result)
        return files | {"labels.csv": found.spans, ITEMS_FILE: found.items[["confidence", "n_spans"]]}

    def write_labels(self, table: pd.DataFrame, out: Path) -> None:
        if "token" in table:
            write_whole(out, _as_conll(table).encode())
        else:
            write_csv(table, out)

    def read_features(self, encoding: str | None = None, **paths: Path | None) -> Any:
        """The tokens, or the texts by item with any spaces round them, which offsets count."""
        tokens, texts = paths.pop("tokens", None), paths.pop("texts", None)
        refuse_table_flags(paths)
        if texts is None:
            return None if tokens is None else read_columns(tokens, encoding)
        table = read_table(texts, encoding, strip=False)
        item, text = find_column(table, "item"), pick("text", table.columns)
        if item is None or text is None:
            raise InputError(f"{texts} needs the columns item and text, and has {some(table.columns, 10)}.")
        return pd.Series(table[text].array, pd.Index(table[item].str.strip(), name="item"))

    def write_predictions(self, estimator: Any, X: Any, out: Path) -> list[str]:
        if isinstance(X, pd.Series):
            write_csv(spans := estimator.predict_spans(X), out)
            return [f"Wrote {count(len(spans), 'span')} in {count(len(X), 'text')} to {out}."]
        write_whole(out, format_conll(X.tokens, estimator.predict(X.tokens)).encode())
        return [*X.notes, f"Wrote the tags of {count(len(X.tokens), 'sentence')} to {out}."]

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        if path.suffix == ".csv" and not looks_like_conll(path):
            return all(SPANS.columns(read_table(path, encoding)))
        return path.suffix == ".conll" or looks_like_conll(path)


def _as_conll(items: pd.DataFrame) -> str:
    lengths = np.bincount(items["sentence"])
    return format_conll(by_sentence(items["token"], lengths), by_sentence(items["label"], lengths))


TASK = Tagging()
