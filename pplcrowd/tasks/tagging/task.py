"""The task `tagging`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pplcrowd.data.io.atomic import write_whole
from pplcrowd.data.io.conll import format_conll, read_columns
from pplcrowd.data.notes import count
from pplcrowd.data.sequences import by_sentence
from pplcrowd.errors import InputError
from pplcrowd.results.result import Result
from pplcrowd.tasks.tagging.labels import refuse_table_flags
from pplcrowd.tasks.task import Task

if TYPE_CHECKING:
    from pplcrowd.inference.new_items import NewItems


class Tagging(Task):
    name, estimator = "tagging", "CrowdTagger"
    labels_file, has_own_features = "labels.conll", True

    def usual_label_new(self, new: "NewItems") -> pd.DataFrame:
        from pplcrowd.tasks.tagging.training import label_new_tags

        return label_new_tags(new)

    def files(self, result: Result) -> dict[str, pd.DataFrame | str]:
        return super().files(result) | {self.labels_file: _as_conll(result.items)}

    def write_labels(self, table: pd.DataFrame, out: Path) -> None:
        write_whole(out, _as_conll(table).encode())

    def read_features(self, encoding: str | None = None, **paths: Path | None) -> Any:
        given, tokens = set(paths), paths.pop("tokens", None)
        if "tokens" in given and tokens is None:
            raise InputError("This is a tagging run, so give it the text to tag with --tokens.")
        refuse_table_flags(paths)
        return None if tokens is None else read_columns(tokens, encoding)

    def write_predictions(self, estimator: Any, X: Any, out: Path) -> list[str]:
        write_whole(out, format_conll(X.tokens, estimator.predict(X.tokens)).encode())
        return [*X.notes, f"Wrote the tags of {count(len(X.tokens), 'sentence')} to {out}."]

    def wrote(self, path: Path, encoding: str | None = None) -> bool:
        """A table's first line names its item column; a CoNLL file's has a token and its tag."""
        if path.suffix == ".conll":
            return True
        with path.open("rb") as file:
            first = next((line.split() for line in file.read(4096).splitlines() if line.strip()), [])
        return (
            len(first) > 1
            and not first[0].startswith(b"item,")
            and (first[-1] == b"O" or first[-1][:2] in (b"B-", b"I-"))
        )


def _as_conll(items: pd.DataFrame) -> str:
    lengths = np.bincount(items["sentence"])
    return format_conll(by_sentence(items["token"], lengths), by_sentence(items["label"], lengths))


TASK = Tagging()
