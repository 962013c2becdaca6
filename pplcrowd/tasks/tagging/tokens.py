"""Between character spans and tags of tokens.

Texts are cut into words and punctuation, and cut again wherever anyone's span starts or ends, so that no span moves. A
text is one sequence. The tokens' `item_table` says where each one is, which is all it takes to get the spans back.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import RANDOM, TARGETED
from pplcrowd.data.ids import as_text, match_ids
from pplcrowd.data.io.regions import pack, unpack
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.tagging.bio import OUTSIDE, spans
from pplcrowd.tasks.tagging.sentences import TaggedSentences, assemble

TEXT_ID, TEXT = "text_id", "_text"
PLACE = [TEXT_ID, "start", "end", "space"]
"""Where a token is in its text, and the space before it."""
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character is a token
# Accents and vowel signs, which \w lacks.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0e7f\u200c\u200d\ufe0f"
_TOKEN = re.compile(rf"(?:(?![{_UNSPACED}])[\w{_MARKS}])+|\S[\ufe0f\U0001f3fb-\U0001f3ff]?")
Span = tuple[str, int, int]
"""The tag of its first token, and its offsets. In a person's answer the first covers the whole text with O."""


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


def tokenize(labels: Annotations, gold: pd.Series | None = None) -> tuple[TaggedSentences, pd.Series | None]:
    """Spans by text as tags of tokens, and `gold`, which is by text too, as tags by token."""
    texts, names = _texts(labels), np.asarray(labels.classes)
    assert labels.label_table is not None
    marked = labels.label_table[["start", "end"]].assign(label=names[labels.label])
    answers = [
        (item, who, _checked(marked.iloc[rows], texts, item, f"annotator {as_text(who)!r}"))
        for (item, who), rows in marked.groupby(
            [labels.item, labels.annotator_ids[labels.annotator]]
        ).indices.items()
    ]
    own, given = (_gold_spans(each, texts) for each in (labels.gold, gold))
    cuts: list[list[int]] = [[] for _ in texts]
    every: list[Any] = [*answers, *own, *given]
    for item, *_, found in every:
        cuts[item] += [offset for span in found for offset in span[1:]]
    places = cut(texts, cuts)
    tokens, rows = sentences_of(places), places.groupby(match_ids(places[TEXT_ID], texts.index)).indices
    numbers, starts = {item: number for number, item in enumerate(rows)}, places["start"].to_numpy()

    def tags(item: int, found: list[Span]) -> list[str | None]:
        row: list[str | None] = [None] * len(rows[item])
        for tag, *offsets in found:
            first, end = starts[rows[item]].searchsorted(offsets)
            row[first:end] = [tag] + [re.sub("^B-", "I-", tag)] * (end - first - 1)
        return row

    def by_token(gold: list[tuple[int, list[Span]]]) -> pd.Series | None:
        parts = [pd.Series(tags(at, found), places.index[rows[at]]) for at, found in gold if at in rows]
        return pd.concat(parts).dropna() if parts else None

    notes, carried, stated = list(labels.notes), by_token(own), by_token(given)
    if n_blank := len(texts) - len(rows):
        notes.append(f"Left out {count(n_blank, 'blank text')}.")
    if gold is not None and stated is not None:
        for mark in gold.attrs.keys() & {RANDOM, TARGETED}:
            stated.attrs[mark] = tuple(
                places.index[match_ids(places[TEXT_ID], pd.Index(gold.attrs[mark])) >= 0]
            )
    tagged: list[Any] = [
        (numbers[item], who, tags(item, found)) for item, who, found in answers if item in rows
    ]
    made = assemble(tokens, tagged, lambda *_: "the spans", notes, exact=True)
    made = made.with_classes([*(f"B-{name}" for name in names), *(() if carried is None else set(carried))])
    if (known := labels.item_table) is not None:
        at, known = match_ids(places[TEXT_ID], known.index), known.drop(columns=list(places), errors="ignore")
        places = places.join(
            known.astype("category").reset_index(drop=True).reindex(at).set_axis(places.index)
        )
    who = match_ids(made.annotations.annotator_ids, labels.annotator_ids)[made.annotations.annotator]
    kept = {name: getattr(labels, name) for name in ("annotator_ids", "annotator_table", "origin")}
    inner = replace(made.annotations, annotator=who, item_ids=places.index, item_table=places, **kept)
    return TaggedSentences(tokens, replace(inner, gold=carried).sorted()), stated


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
    return [(OUTSIDE, 0, len(text)), *((f"B-{name}", start, end) for start, end, name in sorted(found))]


def _gold_spans(gold: pd.Series | None, texts: pd.Series) -> list[tuple[int, list[Span]]]:
    if gold is None:
        return []
    items, found = match_ids(gold.index, texts.index), []
    if len(gold) and (items < 0).all():
        raise InputError(f"No gold item ({some(gold.index)}) is among the texts ({some(texts.index)}).")
    for item, answer in zip(items[items >= 0], gold[items >= 0], strict=True):
        tokens = json.loads(answer).get("tokens")
        found.append((item, tokens or _checked(unpack([answer], ["start", "end"]), texts, item, "gold")))
    return found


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
    same_text = items.duplicated(TEXT_ID, keep="last")
    ends = {
        name: 1 - (items[f"p_I-{name}"].shift(-1).where(same_text, 0)).to_numpy()
        for name in set(table["label"])
    }
    words, rows = (items["space"] + items["token"]).tolist(), list(table.itertuples())
    table["text"] = ["".join(words[row.first : row.last + 1]).lstrip() for row in rows]
    table["confidence"] = [min(*sure[row.first : row.last + 1], ends[row.label][row.last]) for row in rows]
    return table.set_index("item")[["label", "start", "end", "text", "confidence"]]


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
    """Gold by token as `tokenize` takes it again. It may cover only part of a text, so it is kept as tags."""
    tokens = places.loc[gold.index].assign(tag=gold).groupby(TEXT_ID)[["tag", "start", "end"]]
    return pd.Series({item: pack((), tokens=rows.to_numpy().tolist()) for item, rows in tokens})
