"""Between character spans and tags of tokens.

Texts are cut into words and punctuation, and cut again wherever anyone's span starts or ends, so that no span moves. A
text is one sequence. The tokens' `item_table` says where each one is, which is all it takes to get the spans back.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import as_text, match_ids
from pplcrowd.data.notes import count
from pplcrowd.data.sequences import TaggedSentences, assemble
from pplcrowd.data.spans import OUTSIDE, spans
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.classification.regions import pack, unpack

TEXT_ID, TEXT = "text_id", "_text"
PLACE = [TEXT_ID, "start", "end", "space"]
"""Where a token is in its text, and the space before it."""
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character is a token
_MARKS = (
    "\u0300-\u036f\u0900-\u0963\u0966-\u0e7f\u200c\u200d\ufe0f"  # accents and vowel signs, which \w lacks
)
_TOKEN = re.compile(rf"(?:(?![{_UNSPACED}])[\w{_MARKS}])+|\S[\ufe0f\U0001f3fb-\U0001f3ff]?")
Span = tuple[str, int, int]


def places_of(labels: Annotations) -> pd.DataFrame | None:
    """Where each token is in its text, for tags that came from spans."""
    table = labels.item_table
    return None if table is None or TEXT not in table else table.loc[labels.item_ids]


def cut(texts: pd.Series, cuts: Sequence[Sequence[int]] | None = None) -> pd.DataFrame:
    """A row for each token: its `PLACE`, the `token` and its whole text. Its id is "text:start"."""
    rows = []
    for number, text in enumerate(texts):
        further = sorted(set(cuts[number])) if cuts else []
        for word in _TOKEN.finditer(text):
            inside = further[bisect_right(further, word.start()) : bisect_left(further, word.end())]
            rows += [(number, a, b, text[a:b]) for a, b in pairwise([word.start(), *inside, word.end()])]
    table = pd.DataFrame(rows, columns=["number", "start", "end", "token"])
    number = table.pop("number").to_numpy(int)
    ids = [f"{name}:{start}" for name, start in zip(texts.index[number], table["start"], strict=True)]
    whole = {TEXT_ID: texts.index[number], TEXT: pd.Categorical(texts).take(number)}
    before = table["end"].groupby(number).shift(fill_value=0)
    table["space"] = [text[a:b] for text, a, b in zip(whole[TEXT], before, table["start"], strict=True)]
    return table.assign(**whole).set_axis(pd.Index(ids, name="item"))


def sentences_of(places: pd.DataFrame) -> list[list[str]]:
    return places.groupby(TEXT_ID, sort=False)["token"].agg(list).tolist()


def tokenize(labels: Annotations, gold: pd.Series | None = None) -> tuple[TaggedSentences, list[Any] | None]:
    """Spans by text as tags of tokens, and `gold`, which is by text too, as the tags of each sentence or None."""
    texts = _texts(labels)
    assert labels.label_table is not None
    marked = labels.label_table[["start", "end"]].assign(label=np.asarray(labels.classes)[labels.label])
    answers = {
        (item, who): _checked(
            marked.iloc[rows], texts, item, f"annotator {as_text(labels.annotator_ids[who])!r}"
        )
        for (item, who), rows in marked.groupby([labels.item, labels.annotator]).indices.items()
    }
    own, given = (_gold_spans(each, texts, labels) for each in (labels.gold, gold))
    cuts: list[list[int]] = [[] for _ in texts]
    for item, found in (*((key[0], found) for key, found in answers.items()), *own.items(), *given.items()):
        cuts[item] += [offset for span in found for offset in span[1:]]
    places = cut(texts, cuts)
    tokens, rows = sentences_of(places), places.groupby(match_ids(places[TEXT_ID], texts.index)).indices
    numbers, starts = {item: number for number, item in enumerate(rows)}, places["start"].to_numpy()

    def tags(item: int, found: list[Span]) -> list[str]:
        row = [OUTSIDE] * len(rows[item])
        for name, *offsets in found:
            first, end = starts[rows[item]].searchsorted(offsets)
            row[first:end] = [f"B-{name}"] + [f"I-{name}"] * (end - first - 1)
        return row

    notes = list(labels.notes)
    if n_blank := len(texts) - len(rows):
        notes.append(f"Left out {count(n_blank, 'blank text')}.")
    tagged = [
        (numbers[item], labels.annotator_ids[who], tags(item, found))
        for (item, who), found in answers.items()
        if item in rows
    ]
    made = assemble(tokens, tagged, lambda *_: "the spans", notes, exact=True)
    made = made.with_classes(
        f"B-{name}"
        for name in (*np.asarray(labels.classes), *(span[0] for found in own.values() for span in found))
    )
    if labels.item_table is not None:
        known = (
            labels.item_table.drop(columns=list(places), errors="ignore")
            .astype("category")
            .reset_index(drop=True)
        )
        places = places.join(
            known.reindex(match_ids(places[TEXT_ID], labels.item_table.index)).set_axis(places.index)
        )
    carried = [
        pd.Series(tags(item, found), places.index[rows[item]]) for item, found in own.items() if item in rows
    ]
    inner = replace(
        made.annotations,
        annotator=match_ids(made.annotations.annotator_ids, labels.annotator_ids)[made.annotations.annotator],
        annotator_ids=labels.annotator_ids,
        item_ids=places.index,
        item_table=places,
        gold=pd.concat(carried) if carried else None,
        origin=labels.origin,
        annotator_table=labels.annotator_table,
    )
    by_sentence = [tags(item, given[item]) if item in given else None for item in rows]
    return TaggedSentences(tokens, inner.sorted()), None if gold is None else by_sentence


def _texts(labels: Annotations) -> pd.Series:
    known = pd.Series([], dtype=object) if labels.content is None else labels.content
    if (lacking := (place := match_ids(labels.item_ids, known.index)) < 0).any():
        raise InputError(
            f"There is no text for {count(int(lacking.sum()), 'item')} ({some(labels.item_ids[lacking])}). Give the "
            "table of spans a column 'text', or pass a table of item and text as --texts (X in Python)."
        )
    return pd.Series(known.to_numpy(object)[place], labels.item_ids)


def _checked(marked: pd.DataFrame, texts: pd.Series, item: int, who: str) -> list[Span]:
    """One answer's spans in order, without any spaces at their ends."""
    text, place, found = texts.iloc[item], f"Item {as_text(texts.index[item])!r}, {who}", set()
    for name, start, end in zip(marked["label"], marked["start"], marked["end"], strict=True):
        if end > len(text):
            raise InputError(
                f"{place}: a span ends at {end:g}, but the text has {count(len(text), 'character')}. Offsets count "
                "from 0 as in Python, where an emoji is one character."
            )
        if end > start and (words := text[int(start) : int(end)]).strip():
            first = int(end) - len(words.lstrip())
            found.add((first, first + len(words.strip()), as_text(name)))
    for one, other in pairwise(sorted(found)):
        if other[0] < one[1]:
            both = " and ".join(f"{text[a:b][:40]!r} ({name}, {a} to {b})" for a, b, name in (one, other))
            raise InputError(
                f"{place}: the spans {both} overlap, and a character can be in only one of a person's spans. Remove "
                "one, or fit their labels in separate runs, leaving the other out with --missing LABEL."
            )
    return [(name, start, end) for start, end, name in sorted(found)]


def _gold_spans(gold: pd.Series | None, texts: pd.Series, labels: Annotations) -> dict[int, list[Span]]:
    if gold is None:
        return {}
    items, table = match_ids(gold.index, texts.index), unpack(gold, ["start", "end"])
    if len(gold) and (items < 0).all():
        raise InputError(
            f"None of the gold items ({some(gold.index)}) is among the texts ({some(texts.index)})."
        )
    return {
        item: _checked(table.loc[[at]], texts, item, "gold") for at, item in enumerate(items) if item >= 0
    }


def _spans_in(places: pd.DataFrame, tags: Sequence[str]) -> pd.DataFrame:
    """`item`, `label`, `start` and `end` of each span, and the rows of its `first` and `last` tokens."""
    rows = [
        (name, tokens[first], tokens[end - 1])
        for tokens in places.groupby(TEXT_ID, sort=False).indices.values()
        for name, first, end in spans([tags[row] for row in tokens])
    ]
    table = pd.DataFrame(rows, columns=["label", "first", "last"]).astype({"first": int, "last": int})
    first, last = places.iloc[table["first"]], places.iloc[table["last"]]
    return table.assign(item=first[TEXT_ID].array, start=first["start"].array, end=last["end"].array)


def span_table(items: pd.DataFrame) -> pd.DataFrame:
    """The spans in a table of tokens that has their `PLACE`.

    A span is as sure as the least sure of its tags and of its ending there.
    """
    table, sure = _spans_in(items, items["label"].tolist()), items["confidence"].to_numpy()
    is_last = np.append(items[TEXT_ID].to_numpy()[1:] != items[TEXT_ID].to_numpy()[:-1], True)
    goes_on = {
        name: items[f"p_I-{name}"].shift(-1).where(~is_last, 0).to_numpy() for name in set(table["label"])
    }
    words, rows = (items["space"] + items["token"]).tolist(), list(table.itertuples())
    return table.assign(
        text=["".join(words[row.first : row.last + 1]).lstrip() for row in rows],
        confidence=[
            min(sure[row.first : row.last + 1].min(), 1 - goes_on[row.label][row.last]) for row in rows
        ],
    ).set_index("item")[["label", "start", "end", "text", "confidence"]]


def as_span_rows(labels: Annotations, places: pd.DataFrame) -> pd.DataFrame:
    """`item,annotator,label,start,end` of labels that `tokenize` made, and a row of NaN for each text seen."""
    tokens, parts = places.reindex(labels.item_ids), []
    for who, rows in pd.Series(labels.item).groupby(labels.annotator).indices.items():
        own = tokens.iloc[labels.item[rows]]
        found = _spans_in(own, np.asarray(labels.classes)[labels.label[rows]].tolist())
        seen = pd.DataFrame({"item": own[TEXT_ID].unique()})
        parts.append(pd.concat([found, seen]).assign(annotator=labels.annotator_ids[who]))
    return pd.concat(parts, ignore_index=True)[["item", "annotator", "label", "start", "end"]]


def gold_by_text(gold: pd.Series, places: pd.DataFrame) -> pd.Series:
    """The inverse of what `tokenize` does to gold."""
    own = places[places.index.isin(gold.index)]
    found = dict(list(_spans_in(own, gold[own.index].tolist()).groupby("item")[["label", "start", "end"]]))
    return pd.Series(
        {
            item: pack(found[item].itertuples(index=False) if item in found else ())
            for item in own[TEXT_ID].unique()
        }
    )
