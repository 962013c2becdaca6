"""Tagged sentences, as they are read from CoNLL-style files. Any other file holds character spans."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.containers import Texts
from pplcrowd.data.io.tables import as_pandas, read_table
from pplcrowd.data.joining import in_classes, join_labels, updated
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.classification.labels import Classes
from pplcrowd.tasks.tagging.conll import looks_like_conll, read_conll
from pplcrowd.tasks.tagging.gold import token_gold
from pplcrowd.tasks.tagging.sentences import TaggedSentences, as_tagged, by_sentence
from pplcrowd.tasks.tagging.span_files import SPANS, is_table
from pplcrowd.tasks.tagging.tokens import places_of, tokenize

if TYPE_CHECKING:
    from pplcrowd.results.result import Result


class Tags(Classes):
    name = "tagging"
    has_item_ids, has_regions = False, True
    answers, build, encode, encode_gold = SPANS.answers, SPANS.build, SPANS.encode, SPANS.encode_gold
    suits = SPANS.suits

    def for_run(self, labels: Annotations) -> Classes:
        return self if places_of(labels) is None else SPANS

    def read(self, paths: Sequence[Path], **options: Any) -> Any:
        if is_table(paths[0]):
            return SPANS.read(paths, **options)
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

    def read_gold(self, path: Path, **options: Any) -> Any:
        if is_table(path):
            return read_table(path, options.get("encoding"), strip=False)
        return read_conll(
            path, last_column=True, missing=options.get("missing"), encoding=options.get("encoding")
        )

    def file_content(self, path: Path) -> str:
        return "tokens and their tags, not a table of labels" if looks_like_conll(path) else ""

    def how_to_answer(self, labels: Annotations) -> str:
        return f"Give the tag of the token in brackets. The tags are {some(np.asarray(labels.classes), 20)}."

    def convert_as(self, y: Any, reading: Mapping[str, Any]) -> TaggedSentences:
        """Tags in memory are spelt out already, and no option of a file applies to them."""
        return y

    def of_run(self, result: "Result") -> Any:
        if places_of(result.annotations) is not None:
            return SPANS.of_run(result)
        tokens = by_sentence(result.items["token"], result.extras["lengths"])
        return TaggedSentences(tokens, result.annotations)

    def same_items(self, old: TaggedSentences, new: TaggedSentences) -> np.ndarray:
        """Sentences are known by their tokens. The second copy of one stands for its second copy in the run."""
        if not isinstance(new, TaggedSentences):
            raise InputError("The run was fitted to tokens and their tags, so a later batch cannot be spans.")
        starts = dict(zip(_keys(old), (np.cumsum(old.lengths) - old.lengths).tolist(), strict=True))
        places = [
            starts[key] + np.arange(len(key[0])) if key in starts else [-1] * len(key[0])
            for key in _keys(new)
        ]
        return np.concatenate(places)

    def join(self, old: TaggedSentences, new: TaggedSentences, kept: np.ndarray) -> TaggedSentences:
        places = self.same_items(old, new)
        ids = np.where(places < 0, old.annotations.n_items + np.cumsum(places < 0) - 1, places)
        added = compress(new.tokens, places[np.cumsum(new.lengths) - 1] < 0)
        then = replace(old.with_classes(new.classes).annotations, content=None)
        batch = in_classes(replace(new.annotations, item_ids=pd.Index(ids)), np.asarray(then.classes))
        return TaggedSentences([*old.tokens, *added], join_labels(then, batch, kept))

    def in_terms_of(self, old: TaggedSentences, new: TaggedSentences) -> TaggedSentences:
        return replace(new, annotations=super().in_terms_of(old.annotations, new.annotations))


def as_texts(X: Any) -> pd.Series:
    values = X.values if isinstance(X, Texts) else X if np.ndim(X) < 2 else [None]
    texts = pd.Series(values, X.ids if isinstance(X, Texts) else None, object)
    if texts.index.has_duplicates or not all(isinstance(text, str) for text in texts):
        raise InputError("Character spans need one text for each item, in a list, a Series or a dict.")
    return texts


def _as_table(given: Any) -> Any:
    """As `as_pandas`, but a list that has each annotator's tags for each sentence stays as it is."""
    first = given[0] if isinstance(given, list | tuple) and given else None
    is_tags = isinstance(first, Mapping) and all(is_list_like(tags) for tags in first.values())
    return given if is_tags else as_pandas(given)


def as_labels(X: Any, y: Any) -> TaggedSentences | Annotations:
    """Tagged sentences, or character spans with their texts, from the arguments of `CrowdTagger.fit`."""
    X, y = (None, _as_table(X)) if y is None else (X, _as_table(y))
    if not isinstance(y, Annotations | pd.DataFrame):
        return as_tagged(y, None) if X is None else as_tagged(X, y)
    labels = SPANS.convert(y)
    return labels if X is None else replace(labels, content=updated(labels.content, as_texts(X)))


def as_tokens(labels: Any, gold: Any, notes: list[str]) -> tuple[TaggedSentences, pd.Series | None]:
    """What `as_labels` gave, as tagged sentences, and any form of gold, as tags by token."""
    gold = KIND.read_gold(Path(gold)) if isinstance(gold, str | Path) else _as_table(gold)
    if not isinstance(labels, TaggedSentences):
        is_sheet = isinstance(gold, pd.DataFrame) and "item" in gold and not any(SPANS.columns(gold))
        labels, tags = tokenize(labels, None if gold is None or is_sheet else SPANS.as_gold(gold))
        gold = gold if is_sheet else tags
    return token_gold(labels, gold, notes)


def _keys(tagged: TaggedSentences) -> Iterator[tuple[tuple[str, ...], int]]:
    seen: Counter[tuple[str, ...]] = Counter()
    for tokens in map(tuple, tagged.tokens):
        seen[tokens] += 1
        yield tokens, seen[tokens]


def refuse_table_flags(flags: Mapping[str, Any]) -> None:
    for name, value in flags.items():
        if value:
            raise InputError(
                f"--task tagging has no use for --{name.replace('_', '-')} here. It reads tokens from the first "
                "column of LABELS, and one annotator's tags from each other column."
            )


KIND = Tags()
