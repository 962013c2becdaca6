"""Tagged sentences, as they are read from CoNLL-style files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pplcrowd.data.io.conll import read_conll
from pplcrowd.data.joining import in_classes, join_labels
from pplcrowd.data.label_values import LabelRules
from pplcrowd.data.sequences import TaggedSentences, by_sentence
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.classification.labels import Classes

if TYPE_CHECKING:
    from pplcrowd.results.result import Result


class Tags(Classes):
    name = "tagging"
    has_item_ids = False

    def read(self, paths: Sequence[Path], **options: Any) -> TaggedSentences:
        taken = {name: options.pop(name) for name in signature(read_conll).parameters.keys() & options.keys()}
        classes = options.pop("classes", None)
        refuse_table_flags(options)
        tagged = read_conll(paths, **taken)
        if classes is None:
            return tagged
        if unlisted := [tag for tag in tagged.annotations.to_long()["label"].unique() if tag not in classes]:
            raise InputError(
                f"The tags {some(unlisted)} are not among --classes. Add them, or pass --missing."
            )
        return tagged.with_classes(classes)

    def read_gold(self, path: Path, **options: Any) -> TaggedSentences:
        return read_conll(
            path, last_column=True, missing=options.get("missing"), encoding=options.get("encoding")
        )

    def convert_as(self, y: Any, reading: Mapping[str, Any]) -> TaggedSentences:
        """Tags in memory are spelt out already, and no option of a file applies to them."""
        return y

    def of_run(self, result: "Result") -> TaggedSentences:
        return TaggedSentences(
            by_sentence(result.items["token"], result.extras["lengths"]), result.annotations
        )

    def same_items(self, old: TaggedSentences, new: TaggedSentences) -> np.ndarray:
        """Sentences are known by their tokens. The second copy of one stands for its second copy in the run."""
        starts = dict(zip(_keys(old), (np.cumsum(old.lengths) - old.lengths).tolist(), strict=True))
        return np.concatenate(
            [
                np.arange(n) + starts[key] if key in starts else np.full(n, -1)
                for key, n in zip(_keys(new), new.lengths, strict=True)
            ]
        )

    def join(self, old: TaggedSentences, new: TaggedSentences, kept: np.ndarray) -> TaggedSentences:
        places = self.same_items(old, new)
        ids = np.where(places < 0, old.annotations.n_items + np.cumsum(places < 0) - 1, places)
        added = compress(new.tokens, places[np.cumsum(new.lengths) - 1] < 0)
        old = old.with_classes(new.classes)
        batch = in_classes(
            replace(new.annotations, item_ids=pd.Index(ids)), np.asarray(old.annotations.classes)
        )
        return TaggedSentences(
            [*old.tokens, *added], join_labels(replace(old.annotations, content=None), batch, kept)
        )

    def in_terms_of(self, old: TaggedSentences, new: TaggedSentences) -> TaggedSentences:
        return replace(new, annotations=super().in_terms_of(old.annotations, new.annotations))

    def check_rules(self, rules: LabelRules) -> None:
        raise InputError(
            "The task tagging does not take a table of labels. Use read_conll or TaggedSentences."
        )


def _keys(tagged: TaggedSentences) -> Iterator[tuple[tuple[str, ...], int]]:
    seen: Counter[tuple[str, ...]] = Counter()
    for tokens in map(tuple, tagged.tokens):
        seen[tokens] += 1
        yield tokens, seen[tokens]


def refuse_table_flags(flags: Mapping[str, Any]) -> None:
    for name, value in flags.items():
        if value:
            raise InputError(
                f"--task tagging has no use for --{name.replace('_', '-')}. It reads the tokens from the first "
                "column of LABELS, and one annotator's tags from each other column."
            )


KIND = Tags()
