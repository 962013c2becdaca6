"""Comparisons, as they are read: who saw which two items, and whether the left one won, the right one, or neither."""

import re

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import as_text, encode_ids, factorize, match_classes, match_ids, recode
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.cells import first_cell
from pplcrowd.data.io.columns import ReadOptions, header_key
from pplcrowd.data.io.numerals import NULL_WORDS
from pplcrowd.data.io.platforms import find_export
from pplcrowd.data.label_values import Distinct
from pplcrowd.data.notes import count, warn
from pplcrowd.errors import InputError
from pplcrowd.tasks.labels import NumericGold
from pplcrowd.tasks.pairwise.pairs import LEFT, OUTCOMES, RIGHT, TIE
from pplcrowd.tasks.pairwise.rankings import ENDS, as_pairs, with_sides, without_sides

_FEW_REPEATS = 0.1  # of the labels; more show that a pair is compared on several prompts or occasions
_STEMS = ("item", "model", "option", "response", "image", "text", "candidate", "system")
_SIDES = {
    side: {side, f"{side}item", f"{side}id", f"item{side}", letter, ordinal}
    | {stem + mark for stem in _STEMS for mark in (letter, digit)}
    for side, letter, digit, ordinal in (("left", "a", "1", "first"), ("right", "b", "2", "second"))
}
"""What a side is called, in a header or as a label, as `header_key` spells it."""
_TIES = (
    "tie",
    "tied",
    "tiebothbad",
    "bothbad",
    "bothgood",
    "nowinner",
    "draw",
    "equal",
    "same",
    "both",
    "neither",
)
_WORDS = (
    dict.fromkeys(_SIDES["left"], LEFT) | dict.fromkeys(_SIDES["right"], RIGHT) | dict.fromkeys(_TIES, TIE)
)
_WINS = "^(winner|prefers?)|(wins?|won|(is)?better|preferred)$"  # as in a_wins


class Comparisons(NumericGold):
    """The labels are positions in `OUTCOMES`. Gold is a true score for an item, and is read as a rating's is."""

    name = "pairwise"
    about_gold = "With --task pairwise, gold is a true score for each item, and higher is better."
    further_columns = _SIDES
    label_headers = ("winner", "preferred", "preference")
    other_forms = (
        " It also takes the columns winner and loser, or best and worst beside the options, or a ranking, "
        "whose column or columns --label-column names."
    )

    def check_rules(self, rules: ReadOptions) -> None:
        if rules.classes is not None:
            raise InputError("Comparisons have no classes: leave out --classes, or --task pairwise.")

    def answers(self, table: pd.DataFrame, options: ReadOptions) -> Answers | None:
        is_export = "source" in table.attrs and find_export(table, options) is not None
        return None if is_export else without_sides(table, options)

    def suits_columns(self, keys: set[str]) -> bool:
        return not any(map(keys.isdisjoint, _SIDES.values())) or any(set(ends) <= keys for ends in ENDS)

    def build(self, answers: Answers, rules: ReadOptions) -> Annotations:
        if not answers.further and not isinstance(first_cell(answers.table["label"]), list):
            raise InputError(
                f"The task pairwise takes a table with the columns annotator, left, right and label, "
                f"and {answers.source} is not one."
            )
        answers = with_sides(answers if answers.further else as_pairs(answers))
        return super().build(answers, rules)

    def encode(self, column: Answers, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
        sides = pd.concat([column.table["left"], column.table["right"]], ignore_index=True)
        codes, ids = encode_ids(sides, "item", lambda at: column.where(at % len(column.values)))
        left, right = codes.reshape(2, -1)
        outcome = _outcomes(column, left, right, ids, rules)
        if (alone := (left == right) & (outcome >= 0)).any():
            warn(
                column.notes,
                f"Left out {count(alone.sum(), 'comparison')} of an item with itself. "
                f"The first is in {column.where(int(alone.argmax()))}.",
            )
        return np.where(alone, -1, outcome), np.array(OUTCOMES, dtype=object)

    def repeats_are_new(self, old: Annotations, new: Annotations) -> bool:
        return any(labels.n_repeats > _FEW_REPEATS * labels.n_labels for labels in (old, new))

    def check(self, labels: Annotations) -> None:
        if (labels.label == TIE).all():
            raise InputError("Every comparison is a tie, so nothing can be learned. Check the label column.")

    def how_to_answer(self, labels: Annotations) -> str:
        return "Give each item a score on one scale of your choice, on which higher is better."

    def class_names(self, labels: Annotations) -> None:
        """The outcomes are not what an item can be."""

    def suits(self, labels: Annotations) -> str:
        given = {header_key(name) for name in np.asarray(labels.classes)}
        if not (given <= _WORDS.keys() and ({"left", "right"} <= given or {"modela", "modelb"} <= given)):
            return ""
        return (
            "The labels name sides, and were fitted as classes. If they say which of two items is better, give those "
            "items in the columns left and right, and pass --task pairwise to get a score for each."
        )

    def describe_values(self, labels: Annotations) -> str:
        left, ties, right = np.bincount(labels.label, minlength=3)
        return f" ({left:,} for the left item, {right:,} for the right one, {count(ties, 'tie')})"


def _outcomes(
    column: Answers, left: np.ndarray, right: np.ndarray, ids: pd.Index, rules: ReadOptions
) -> np.ndarray:
    """Each row's position in `OUTCOMES`, or -1 where it has no label. An id in the pair goes before a word."""
    try:
        found = Distinct(*factorize(column.values), column)
    except (TypeError, NotImplementedError):
        at = int(column.values.map(pd.api.types.is_list_like).to_numpy().argmax())
        raise InputError(f"{column.where(at)}: --task pairwise takes one winner here, not a list.") from None
    item = match_ids(found.names, ids)
    word, no_answer = np.full(len(item), -1), np.zeros(len(item), dtype=bool)
    # A word that is also an item's id, such as A, would hide a winner who is not in the pair.
    for at in np.flatnonzero((item < 0) | found.names.isin(OUTCOMES)).tolist():
        text = as_text(found.names[at]).strip()
        word[at] = _WORDS.get(re.sub(_WINS, "", header_key(text)), -1)
        no_answer[at], found.kept[at] = text.lower() in NULL_WORDS, text != ""
    if rules.missing_values:
        found.leave_out(match_classes(found.names, rules.missing_values) >= 0, "as asked")
    found.leave_out(no_answer, "because no item has such an id")

    winner, is_given = recode(found.codes, item), np.append(found.kept, False)[found.codes]
    for side, items in zip(_SIDES, (left, right), strict=True):
        if (nameless := is_given & (items < 0)).any():
            raise InputError(
                f"{column.where(int(nameless.argmax())).partition(', column ')[0]}: this comparison has no {side} item "
                f"({count(nameless.sum(), 'row')} in all). --task pairwise needs both items in every row."
            )
    by_word = recode(found.codes, word)
    outcome = np.select([~is_given, winner == left, winner == right], [-1, LEFT, RIGHT], by_word)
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
