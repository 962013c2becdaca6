"""Known true tags for some sentences."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import pandas as pd

from pplcrowd.data.gold import as_gold
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.tagging.sentences import TaggedSentences, by_sentence

Tags = list[str | None]


def token_gold(
    tagged: TaggedSentences, gold: Any, notes: list[str]
) -> tuple[TaggedSentences, pd.Series | None]:
    """The sentences with any tags that only `gold` has, and the gold by token.

    `gold` is as for `gold_rows`, or a table by token, such as a review sheet.
    """
    ids, stated = tagged.annotations.item_ids, {}
    if isinstance(gold, pd.DataFrame | pd.Series) and not any(map(pd.api.types.is_list_like, gold)):
        given = as_gold(gold, "classification")
        if len(unknown := given.index[match_ids(given.index, ids) < 0]):
            raise InputError(f"The gold has the items {some(unknown)}, and the tokens are {some(ids)}.")
        tags = given.reset_index(drop=True).reindex(match_ids(ids, given.index))
        gold, stated = by_sentence(tags.to_numpy(object, na_value=None), tagged.lengths), given.attrs
    if gold is None or not any(rows := gold_rows(tagged.tokens, gold, notes)):
        return tagged, None
    flat = [tag for row, n in zip(rows, tagged.lengths, strict=True) for tag in row or [None] * n]
    names = pd.Series(flat, ids, dtype=object).dropna()
    names.attrs = stated
    return tagged.with_classes(names[match_classes(names, tagged.classes) < 0].unique()), names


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
