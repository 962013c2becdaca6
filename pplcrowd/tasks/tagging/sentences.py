"""Sentences that several annotators tagged."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import class_array, encode_ids, match_ids, plain_index
from pplcrowd.data.indexing import ONLY_ANNOTATOR
from pplcrowd.data.notes import count, warn
from pplcrowd.data.origin import changed
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.tagging.bio import OUTSIDE, bio_tags, join_tag, marks_spans, split_tag, to_bio

NO_TAG = "?"

Answer = tuple[int, Any, Sequence[str | None]]
"""A sentence's number, an annotator's id, and their tag (or None) for each of its tokens."""
Place = Callable[[int, int], str]
"""Names the place of a token, given its sentence's number and its position there."""


@dataclass(frozen=True, eq=False, repr=False)
class TaggedSentences:
    """Sentences and the tags that annotators gave them. Make one with `read_conll` or `from_lists`.

    Attributes:
        tokens: one list of strings per sentence.
        annotations: one item per token, numbered from 0 through all the sentences. A token that nobody
            tagged is still an item. Span tags are held as BIO, whichever scheme they came in.

    Example:
        >>> tags = [{"ann": ["B-LOC", "O"], "ben": ["O", "O"]}]
        >>> tagged = pplcrowd.TaggedSentences.from_lists([["Paris", "sleeps"]], tags)
        >>> len(tagged), tagged.annotations.n_labels
        (1, 4)
    """

    tokens: list[list[str]]
    annotations: Annotations

    @classmethod
    def from_lists(
        cls, tokens: Iterable[Sequence[str]], tags: Iterable[Any], *, exact_labels: bool = False
    ) -> "TaggedSentences":
        """Take sentences and their tags from lists.

        Args:
            tokens: one list of tokens for each sentence.
            tags: for each sentence, {annotator: their list of tags}, in which None and "?" mean no tag. A plain list
                of tags is a single annotator's.
            exact_labels: keep apart tags that differ only in letter case.

        Returns:
            The tagged sentences.
        """
        sentences = as_sentences(tokens)
        if not pd.api.types.is_list_like(tags) or isinstance(tags, Mapping | pd.DataFrame):
            raise InputError(
                f"Tags must be a list with one {{annotator: tags}} per sentence, not {type(tags).__name__}. "
                "Read a file with read_conll."
            )
        tags = list(tags)
        if len(tags) != len(sentences):
            raise InputError(f"There are {count(len(sentences), 'sentence')} but tags for {len(tags):,}.")
        answers: list[Answer] = []
        for number, given in enumerate(tags):
            for who, row in (given if isinstance(given, Mapping) else {ONLY_ANNOTATOR: given}).items():
                if row is None:
                    continue
                if pd.isna(who) or who == "":
                    raise InputError(f"An annotator of sentence {number} has no id.")
                if not pd.api.types.is_list_like(row) or len(row) != len(sentences[number]):
                    raise InputError(
                        f"Sentence {number} has {count(len(sentences[number]), 'token')}, so annotator "
                        f"{str(who)!r} needs a list of as many tags, not {str(row)[:60]}."
                    )
                answers.append((number, who, [_clean(tag) for tag in row]))
        return assemble(sentences, answers, lambda s, i: f"sentence {s}, token {i}", [], exact_labels)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def lengths(self) -> np.ndarray:
        return lengths_of(self.tokens)

    @property
    def classes(self) -> list[str]:
        return np.asarray(self.annotations.classes).tolist()

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out, merged or assumed while reading."""
        return self.annotations.notes

    @cached_property
    def tags(self) -> list[dict[Any, list[str | None]]]:
        """For each sentence, {annotator: their tags}, as `from_lists` takes them."""
        labels, names, ids = self.annotations, self.classes, self.annotations.annotator_ids.tolist()
        sentence = np.repeat(np.arange(len(self)), self.lengths)[labels.item]
        position = labels.item - (np.cumsum(self.lengths) - self.lengths)[sentence]
        tags: list[dict[Any, list[str | None]]] = [{} for _ in self.tokens]
        columns = (sentence, position, labels.annotator, labels.label)
        for number, at, who, label in zip(*(column.tolist() for column in columns), strict=True):
            row = tags[number].get(ids[who]) or tags[number].setdefault(
                ids[who], [None] * self.lengths[number]
            )
            row[at] = names[label]
        return tags

    def previous(self) -> np.ndarray:
        """For each label, the same annotator's tag one token earlier: C at a sentence's start, C + 1 if none."""
        labels = self.annotations
        key = labels.item * labels.n_annotators + labels.annotator
        before = np.searchsorted(key, key - labels.n_annotators)
        is_tagged = key[before] == key - labels.n_annotators
        is_first = np.isin(labels.item, np.cumsum(self.lengths) - self.lengths)
        return np.select(
            [is_first, is_tagged], [labels.n_classes, labels.label[before]], labels.n_classes + 1
        )

    def without_annotators(self, ids: Any) -> "TaggedSentences":
        """Everyone else's tags, on the same sentences."""
        rest, everything = self.annotations.without_annotators(ids), self.annotations.item_ids
        item = match_ids(rest.item_ids, everything)[rest.item]
        return changed(replace(self, annotations=rest), item=item, item_ids=everything)

    def with_classes(self, extra: Iterable[str]) -> "TaggedSentences":
        """Also the tags in `extra`, such as those known only from gold."""
        labels, old, extra = self.annotations, self.classes, list(extra)
        if marks_spans(old) != marks_spans(extra) and set(extra) - {OUTSIDE}:
            raise InputError(f"Tags such as {some(extra)} cannot be joined to tags such as {some(old)}.")
        classes = _tag_set([*old, *extra])
        if classes == old:
            return self
        note = f"Added the tags {some([tag for tag in classes if tag not in old])}, which no annotator gave."
        label = np.array([classes.index(tag) for tag in old])[labels.label]
        return changed(
            self, label=label, classes=class_array(plain_index(classes)), notes=(*labels.notes, note)
        )

    def describe(self) -> str:
        labels = self.annotations
        return (
            f"{count(len(self), 'sentence')}, {count(labels.n_items, 'token')}, "
            f"{count(labels.n_annotators, 'annotator')}, {count(labels.n_labels, 'label')}, "
            f"{count(labels.n_classes, 'tag')} ({some(self.classes, 10)})"
        )

    def __repr__(self) -> str:
        return f"<TaggedSentences: {self.describe()}>"


def as_sentences(X: Any) -> list[list[str]]:
    """Lists of tokens, checked."""
    if isinstance(X, TaggedSentences):
        return X.tokens
    if not pd.api.types.is_list_like(X) or isinstance(X, Mapping | pd.DataFrame):
        raise InputError(
            f"Sentences must be lists of tokens, not {type(X).__name__}. Read a file with read_conll."
        )
    sentences = []
    for number, sentence in enumerate(X):
        tokens = list(sentence) if pd.api.types.is_list_like(sentence) else []
        if not tokens or not all(isinstance(token, str) and token.strip() for token in tokens):
            raise InputError(
                f"Sentence {number} must be a list of one or more tokens, each a string that is not blank, "
                f"not {str(sentence)[:60]!r}."
            )
        sentences.append([str(token) for token in tokens])
    if not sentences:
        raise InputError("There are no sentences.")
    return sentences


def as_tagged(X: Any, y: Any) -> TaggedSentences:
    """From `TaggedSentences` in either place, or from lists of tokens and of tags."""
    if y is None and not isinstance(X, TaggedSentences):
        raise InputError("There are no tags. Give TaggedSentences, or lists of tokens and of tags.")
    tagged = X if y is None else y
    if not isinstance(tagged, TaggedSentences):
        return TaggedSentences.from_lists(X, y)
    if X is not None and as_sentences(X) != tagged.tokens:
        raise InputError("The sentences in X are not those that were tagged. Give the TaggedSentences alone.")
    return tagged


def lengths_of(sentences: Sequence[Sequence[Any]]) -> np.ndarray:
    return np.array([len(sentence) for sentence in sentences], dtype=np.int64)


def by_sentence(values: Any, lengths: np.ndarray) -> list[list[Any]]:
    """One value per token, cut into one list per sentence."""
    return [part.tolist() for part in np.split(np.asarray(values), np.cumsum(lengths)[:-1])]


def assemble(
    sentences: list[list[str]], answers: list[Answer], place: Place, notes: list[str], exact: bool
) -> TaggedSentences:
    """Settle the tags' spelling and scheme, and turn them into positions."""
    given = Counter(tag for _, _, tags in answers for tag in tags if tag is not None)
    if not given:
        raise InputError(f"There are no tags: each one is missing, from {place(0, 0)} on.")
    limits.check_classes(len(given), f"{place(0, 0)}: the tags", "Are the tokens in the first column?")
    spelling = {tag: tag for tag in given} if exact else _spellings(given, notes)
    classes = _tag_set(spelling.values())
    _refuse_mixed_schemes(answers, spelling, given, place)
    is_spans, position = marks_spans(classes), {tag: at for at, tag in enumerate(classes)}

    lengths = lengths_of(sentences)
    starts = (np.cumsum(lengths) - lengths).tolist()
    answers = [answer for answer in answers if any(tag is not None for tag in answer[2])]
    rows, rewritten = [], 0
    for number, _, raw in answers:
        spelt = [None if tag is None else spelling[tag] for tag in raw]
        tags = to_bio(spelt) if is_spans else spelt
        rewritten += sum(old != new for old, new in zip(spelt, tags, strict=True))
        rows.append([(starts[number] + at, position[tag]) for at, tag in enumerate(tags) if tag is not None])
    if rewritten:
        notes.append(
            f"Rewrote {count(rewritten, 'tag')} as BIO, as where an I opens a span. No span changed."
        )

    who, ids = encode_ids(plain_index(answer[1] for answer in answers), "annotator", lambda _: place(0, 0))
    item, label = np.array(list(chain.from_iterable(rows)), dtype=np.int64).T
    annotator = np.repeat(who, lengths_of(rows))
    items, names = pd.RangeIndex(int(lengths.sum()), name="item"), class_array(plain_index(classes))
    labels = Annotations(
        item, annotator, label, items, ids, names, notes=tuple(notes), kind="tagging"
    ).sorted()
    if labels.n_repeats:
        raise InputError(f"Two annotators of one sentence have the same id, among {some(ids, 10)}.")
    return TaggedSentences(sentences, labels)


def _clean(tag: Any) -> str | None:
    if pd.api.types.is_list_like(tag):
        raise InputError(f"{str(tag)[:60]} holds several tags for one token, which is not supported.")
    return None if pd.isna(tag) or str(tag).strip() in ("", NO_TAG) else str(tag).strip()


def _tag_set(tags: Iterable[str]) -> list[str]:
    distinct = sorted(set(tags))
    return bio_tags(distinct) if marks_spans(distinct) else distinct


def _spellings(given: Counter[str], notes: list[str]) -> dict[str, str]:
    """Each tag's one spelling: the commonest, with B-per and I-PER of one kind."""
    ranked = sorted(given, key=lambda tag: (-given[tag], tag))
    parts = {tag: split_tag(tag[:1].upper() + tag[1:]) for tag in ranked}
    spans_only = 2 * sum(given[tag] for tag in ranked if parts[tag]) > given.total()
    names: dict[str, str] = {}
    spelling = {}
    for tag in ranked:
        prefix, name = (spans_only and parts[tag]) or ("", tag)
        name = names.setdefault(name.casefold(), name)
        spelling[tag] = join_tag(prefix, name) if prefix else name
    if changed := [tag for tag in ranked if spelling[tag] != tag]:
        warn(
            notes,
            f"Read the tags {some(changed)} as {some(spelling[tag] for tag in changed)}, which differ only in "
            "letter case. --exact-labels keeps them apart.",
        )
    return spelling


def _refuse_mixed_schemes(
    answers: list[Answer], spelling: dict[str, str], given: Counter[str], place: Place
) -> None:
    """Beside B-PER, a tag such as PER, 0 or NNP is a slip or the wrong column."""
    odd = {tag for tag in given if split_tag(spelling[tag]) is None}
    if odd and any(spelling[tag].startswith(("B-", "I-")) for tag in given):
        number, at, tag = min(
            (s, i, tag) for s, _, tags in answers for i, tag in enumerate(tags) if tag in odd
        )
        raise InputError(
            f"{place(number, at)}: {str(tag)[:60]!r} is not a span tag like the others (O, B-PER, I-PER). "
            f"Every column after the token must be one annotator's tags. Correct it or, if it means no tag, "
            f"pass --missing."
        )


def with_tokens(items: pd.DataFrame, tokens: Sequence[Sequence[str]]) -> pd.DataFrame:
    """The item table with each token and its sentence's number in front."""
    columns = {
        "sentence": np.repeat(np.arange(len(tokens)), lengths_of(tokens)),
        "token": list(chain(*tokens)),
    }
    return pd.concat([pd.DataFrame(columns, index=items.index), items], axis=1)
