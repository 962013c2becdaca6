"""Known true tags for some sentences."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import match_classes
from pplcrowd.data.notes import count
from pplcrowd.data.sequences import TaggedSentences, by_sentence
from pplcrowd.errors import InputError, some

Tags = list[str | None]


def with_gold_tags(
    tagged: TaggedSentences, gold: Any, notes: list[str]
) -> tuple[TaggedSentences, np.ndarray | None]:
    """The sentences with any tags that only `gold` has, and each token's gold tag: -1 where unknown."""
    rows = [] if gold is None else gold_rows(tagged.tokens, gold, notes)
    # The sentences may bring an earlier run's gold. A sentence that is given anew wins.
    if (own := tagged.annotations.gold) is not None:
        tags = own.reindex(tagged.annotations.item_ids).to_numpy(object, na_value=None)
        earlier = by_sentence(tags, tagged.lengths)
        rows = [row or (old if any(old) else None) for old, row in zip_longest(earlier, rows)]
    if not any(rows):
        return tagged, None
    names = pd.Series(
        [tag for row, n in zip(rows, tagged.lengths, strict=True) for tag in row or [None] * n], dtype=object
    ).dropna()
    tagged = tagged.with_classes(names[match_classes(names, tagged.classes) < 0].unique())
    labels = tagged.annotations
    vector = np.full(labels.n_items, -1)
    vector[names.index] = match_classes(names, tagged.classes)
    notes.append(f"Sentences whose tags are fixed by gold: {sum(map(bool, rows)):,}.")
    known = pd.Series(
        np.array(tagged.classes)[vector[names.index]], labels.item_ids[names.index], name="gold"
    )
    return replace(tagged, annotations=replace(labels, gold=known)), vector


def gold_rows(sentences: list[list[str]], gold: Any, notes: list[str]) -> list[Tags | None]:
    """Each sentence's gold tags, or None.

    `gold` is {sentence number: tags}, a list with None for the other sentences, or `TaggedSentences` with
    one annotator, whose sentences are found by their tokens.
    """
    if isinstance(gold, Mapping):
        if odd := [key for key in gold if not (isinstance(key, Integral) and 0 <= int(key) < len(sentences))]:
            raise InputError(f"Gold is keyed by sentence number, 0 to {len(sentences) - 1}, not {some(odd)}.")
        gold = [gold.get(number) for number in range(len(sentences))]
    if not isinstance(gold, TaggedSentences):
        if pd.api.types.is_list_like(gold) and all(row is None for row in gold):
            return []
        gold = TaggedSentences.from_lists(sentences, gold)
    if gold.annotations.n_annotators > 1:
        raise InputError("Gold has one column of tags. Read it with read_conll(path, last_column=True).")
    notes += [f"Gold: {note}" for note in gold.annotations.notes]
    rows = [next(iter(tags.values()), None) for tags in gold.tags]
    if gold.tokens == sentences:
        return rows

    wanted = set(map(tuple, sentences))
    by_tokens: dict[tuple[str, ...], Tags] = {}
    for tokens, row in zip(map(tuple, gold.tokens), rows, strict=True):
        if row and tokens in wanted and by_tokens.setdefault(tokens, row) != row:
            raise InputError(
                f"Gold has the sentence {' '.join(tokens)[:60]!r} twice with different tags. Keep one, or "
                "give every sentence in its order, with ? for the tags that are not known."
            )
    if not by_tokens:
        raise InputError(
            f"None of the gold sentences ({some(map(' '.join, gold.tokens), 2)}) is among the others."
        )
    if unknown := sum(tuple(tokens) not in wanted for tokens in gold.tokens):
        notes.append(f"Left out {count(unknown, 'gold sentence')} that no other sentence matches.")
    return [by_tokens.get(tuple(tokens)) for tokens in sentences]
