"""Comparisons, as they are read: who saw which two items, and whether the left one won, the right one, or neither."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import (
    as_text,
    encode_ids,
    factorize,
    match_classes,
    match_ids,
    recode,
    refuse_rounded_ids,
)
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import header_key
from pplcrowd.data.io.numerals import NULL_WORDS
from pplcrowd.data.label_column import Distinct, LabelColumn
from pplcrowd.data.label_values import LabelRules
from pplcrowd.data.notes import count, warn
from pplcrowd.errors import InputError
from pplcrowd.tasks.labels import NumericGold
from pplcrowd.tasks.pairwise.pairs import LEFT, OUTCOMES, RIGHT, TIE

_FEW_REPEATS = 0.1  # of the labels; more show that a pair is compared on several prompts or occasions
_STEMS = ("item", "model", "option", "response", "image", "text", "candidate", "system")
_SIDES = {
    side: {side, f"{side}item", f"{side}id", f"item{side}", letter, ordinal}
    | {stem + mark for stem in _STEMS for mark in (letter, digit)}
    for side, letter, digit, ordinal in (("left", "a", "1", "first"), ("right", "b", "2", "second"))
}
"""What a side is called, in a header or as a label, as `header_key` spells it."""
_WORDS = (
    dict.fromkeys(_SIDES["left"], LEFT)
    | dict.fromkeys(_SIDES["right"], RIGHT)
    | dict.fromkeys(("tie", "tied", "tiebothbad", "draw", "equal", "same", "both", "neither"), TIE)
)


class Comparisons(NumericGold):
    """The labels are positions in `OUTCOMES`. Gold is a true score for an item, and is read as a rating's is."""

    name = "pairwise"
    about_gold = (
        "With --task pairwise, gold is a true score for each item, which is higher for the better ones."
    )
    further_columns = _SIDES
    label_headers = ("winner", "preferred", "preference")

    def check_rules(self, rules: LabelRules) -> None:
        if rules.classes is not None:
            raise InputError("Comparisons have no classes: leave out --classes, or --task pairwise.")

    def build(self, answers: Answers, rules: LabelRules) -> Annotations:
        """The usual checks and sorting are done with a number for each pair, which is then taken apart again."""
        if not answers.label.further:
            raise InputError(
                f"The task pairwise takes a table with the columns annotator, left, right and label, "
                f"and {answers.source} is not one."
            )
        if not len(answers.item):
            return super().build(answers, rules)
        column = answers.label
        (left, right), ids = _items(column, answers.from_file)
        outcome = _outcomes(column, left, right, ids, rules)
        if (alone := (left == right) & (outcome >= 0)).any():
            warn(
                column.notes,
                f"Left out {count(alone.sum(), 'comparison')} of an item with itself. "
                f"The first is in {column.where(int(alone.argmax()))}.",
            )
        if (blank := outcome < 0).any():
            column.notes.append(f"Left out {count(blank.sum(), 'row')} with no label.")
        rows = np.flatnonzero(~alone & ~blank)
        by_pair = super().build(
            replace(
                answers,
                item=pd.Series(left[rows] * len(ids) + right[rows]),
                annotator=None if answers.annotator is None else answers.annotator.iloc[rows],
                answer_id=None if answers.answer_id is None else answers.answer_id.iloc[rows],
                other=None if answers.other is None else answers.other.iloc[rows],
                label=LabelColumn(
                    pd.Series(outcome[rows]),
                    lambda at: column.where(rows[at]),
                    notes=column.notes,
                    further={side: items.iloc[rows] for side, items in column.further.items()},
                ),
            ),
            rules,
        )
        left, right = np.divmod(by_pair.item_ids.to_numpy()[by_pair.item], len(ids))
        labels = replace(by_pair, item=left, further={"right": right}, item_ids=ids, content=None)
        # Selecting every label drops the items that are left with none.
        return labels.select(np.ones(labels.n_labels, dtype=bool))

    def encode(self, column: LabelColumn, rules: LabelRules) -> tuple[np.ndarray, np.ndarray]:
        return column.values.to_numpy(), np.array(OUTCOMES, dtype=object)

    def repeats_are_new(self, old: Annotations, new: Annotations) -> bool:
        return any(labels.n_repeats > _FEW_REPEATS * labels.n_labels for labels in (old, new))

    def check(self, labels: Annotations) -> None:
        if (labels.label == TIE).all():
            raise InputError(
                "Every comparison is a tie, so there is nothing to learn. Check the label column."
            )

    def class_names(self, labels: Annotations) -> None:
        """The outcomes are not what an item can be."""

    def suits(self, labels: Annotations) -> str:
        given = {header_key(name) for name in np.asarray(labels.classes)}
        are_sides = given <= _WORDS.keys() and any(
            {a, b} <= given for a, b in (("left", "right"), ("modela", "modelb"))
        )
        if not are_sides:
            return ""
        return (
            "The labels name sides, and were fitted as classes. If they say which of two items is better, give those "
            "items in the columns left and right, and pass --task pairwise to get a score for each."
        )

    def describe_values(self, labels: Annotations) -> str:
        left, ties, right = np.bincount(labels.label, minlength=3)
        return f" ({left:,} for the left item, {right:,} for the right one, {count(ties, 'tie')})"

    def with_gold(
        self, labels: Annotations, gold: Any, notes: list[str]
    ) -> tuple[Annotations, np.ndarray | None]:
        """Gold is not among the outcomes, so they are out of sight while it is matched."""
        matched, vector = super().with_gold(replace(labels, classes=None), gold, notes)
        return replace(matched, classes=labels.classes), vector


def _items(column: LabelColumn, from_file: bool) -> tuple[np.ndarray, pd.Index]:
    """(2, rows) the left and right items as positions, -1 where empty, and their sorted ids."""

    def where(at: int) -> str:
        return _row(column, at % len(column.values))

    codes, ids = encode_ids(
        pd.concat([column.further[side] for side in _SIDES], ignore_index=True), "item", where
    )
    if from_file:
        refuse_rounded_ids(codes, ids, where)
    return codes.reshape(2, -1), ids


def _row(column: LabelColumn, at: int) -> str:
    return column.where(at).partition(", column ")[0]


def _outcomes(
    column: LabelColumn, left: np.ndarray, right: np.ndarray, ids: pd.Index, rules: LabelRules
) -> np.ndarray:
    """Each row's position in `OUTCOMES`, or -1 where it has no label. An id in the pair goes before a word."""
    try:
        found = Distinct(*factorize(column.values), column)
    except (TypeError, NotImplementedError):
        at = int(column.values.map(pd.api.types.is_list_like).to_numpy().argmax())
        raise InputError(
            f"{column.where(at)}: --task pairwise takes one winner for each row, not a list."
        ) from None
    item = match_ids(found.names, ids)
    word, no_answer = np.full(len(item), -1), np.zeros(len(item), dtype=bool)
    # A word that is also an item's id, such as A, would hide a winner who is not in the pair.
    for at in np.flatnonzero((item < 0) | found.names.isin(OUTCOMES)).tolist():
        text = as_text(found.names[at]).strip()
        word[at], no_answer[at] = _WORDS.get(header_key(text), -1), text.lower() in NULL_WORDS
        found.kept[at] = text != ""
    if rules.missing_values:
        found.leave_out(match_classes(found.names, rules.missing_values) >= 0, "as asked")
    found.leave_out(no_answer, "because no item has such an id")

    winner, is_given = recode(found.codes, item), np.append(found.kept, False)[found.codes]
    for side, items in zip(_SIDES, (left, right), strict=True):
        if (nameless := is_given & (items < 0)).any():
            raise InputError(
                f"{_row(column, int(nameless.argmax()))}: this comparison has no {side} item "
                f"({count(nameless.sum(), 'row')} in all). --task pairwise needs both items in every row."
            )
    outcome = np.select(
        [~is_given, winner == left, winner == right], [-1, LEFT, RIGHT], recode(found.codes, word)
    )
    if (wrong := is_given & (outcome < 0)).any():
        at = int(wrong.argmax())
        raise InputError(
            f"{column.where(at)}: the winner {as_text(column.values.iloc[at])[:80]!r} is not in the pair "
            f"{as_text(ids[left[at]])[:80]!r} and {as_text(ids[right[at]])[:80]!r} ({count(wrong.sum(), 'such row')} "
            "in all). With --task pairwise a label is the winner's id, or left, right or tie. Correct it, pass it "
            "with --missing if it means no answer, or name another column with --label-column."
        )
    return outcome


KIND = Comparisons()
