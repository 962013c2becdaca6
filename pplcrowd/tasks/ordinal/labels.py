"""Levels on a scale, as they are read: classes whose order means something."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import class_key, class_order, match_classes, plain_index
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.label_values import encode_classes
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.classification.labels import Classes
from pplcrowd.tasks.ordinal.levels import are_numbers, as_numbers, nearest_levels

MOST_LEVELS = 101
_SAMPLE = 100_000  # labels that are looked at to tell whether classes are levels
_NEARER = 1.2  # neighbouring levels must meet on an item this many times as often as levels two apart
_MIDDLE = r"medium|moderate|neutral|neither\b.*|sometimes|fair|average"
_DEGREE = r"(very|strongly|somewhat|slightly|highly|mostly|partly|partially|extremely) \w+"
_ENDS = (
    "low high",
    "negative positive",
    "disagree agree",
    "never always",
    "poor good",
    "bad good",
    "mild severe",
)


class Levels(Classes):
    name = "ordinal"
    numeric = True

    def convert(self, y: Any) -> Annotations:
        """Labels that were read as classes keep an order that was given for them."""
        is_classes = isinstance(y, Annotations) and y.task == Classes.name
        if is_classes and y.n_classes <= MOST_LEVELS and _are_ordered(y.classes):
            return replace(y, kind=self.name)
        return super().convert(y)

    def encode(self, column: Answers, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
        kind = column.values.dtype
        if rules.classes is None and isinstance(kind, pd.CategoricalDtype) and kind.ordered:
            listed = kind.categories
            rules = replace(rules, classes=listed[match_classes(listed, rules.missing_values) < 0])
        codes, levels = encode_classes(column, rules)
        if len(levels) > MOST_LEVELS:
            raise InputError(
                f"{column.where(int(np.argmax(codes >= 0)))}: this column has {len(levels):,} different values, and a "
                f"scale may have {MOST_LEVELS} levels. For measurements, use --task regression."
            )
        if rules.classes is None and len(words := np.flatnonzero(np.isnan(as_numbers(levels)))):
            first = int(np.argmax(np.isin(codes, words)))
            raise InputError(
                f"{column.where(first)}: {str(levels[codes[first]])!r} is not a number, so its place on the scale is "
                f"not known. List the levels ({some(levels, 12)}) from lowest to highest with --classes "
                "(classes=, or an ordered Categorical), or pass --missing if it means no answer."
            )
        values = as_numbers(levels)
        if (
            not rules.settled
            and rules.classes is None
            and len(values) > 3
            and values[-1] == 9
            and values[-2] <= 5
        ):
            raise InputError(
                f"{column.where(int(np.argmax(codes == len(levels) - 1)))}: 9 is far from the other levels, and often "
                "means no answer. If it does, pass --missing 9. If it is a level, pass --missing ''."
            )
        return codes, levels

    def check(self, labels: Annotations) -> None:
        if labels.n_classes < 2:
            raise InputError(
                f"Every label is {some(np.asarray(labels.classes))}: with only one level there is nothing to learn. "
                "Check the label column, or list the whole scale with --classes (classes=)."
            )

    def describe_values(self, labels: Annotations) -> str:
        return f", {count(labels.n_classes, 'level')} ({some(np.asarray(labels.classes), 10)})"

    def how_to_answer(self, labels: Annotations) -> str:
        return f"The levels, from lowest to highest, are {some(np.asarray(labels.classes), 20)}."

    def pair_distances(
        self, labels: Annotations, group: np.ndarray, label: np.ndarray, n_groups: int
    ) -> np.ndarray:
        """Krippendorff's ordinal distance, which is that between the levels' mean ranks."""
        counts = np.bincount(label)
        rank = ((np.cumsum(counts) - counts / 2) / len(label) - 0.5)[label]
        n, sums, squares = (np.bincount(group, rank**power, n_groups) for power in range(3))
        return 2 * (n * squares - sums**2)

    def suits(self, labels: Annotations) -> str:
        """Ordered classes whose disagreements are mostly between neighbours, or the words of a common scale."""
        classes = np.asarray(labels.classes)
        if not 3 <= len(classes) <= MOST_LEVELS:
            return ""
        gain = "which makes use of the order and gives each item a mean"
        if _are_ordered(classes) and _disagree_nearby(labels):
            return (
                "The labels look like levels on a scale, as annotators who disagree mostly give neighbouring ones. "
                f"They were fitted as unordered classes. If they are levels, pass --task ordinal, {gain}."
            )
        if not _name_a_scale([class_key(name).replace("_", " ") for name in classes]):
            return ""
        return (
            f"The labels ({some(classes, 7)}) look like levels on a scale, and were fitted as unordered classes. "
            f"If they are levels, list them from lowest to highest with --classes and pass --task ordinal, {gain}."
        )

    def admit_gold(
        self, labels: Annotations, given: pd.Series | None, sources: list[pd.Series]
    ) -> Annotations:
        """A whole number next to or between the levels of a scale of whole numbers is a level that nobody gave."""
        levels = as_numbers(labels.classes)
        gold = np.unique(as_numbers(np.concatenate([series.unique().astype(object) for series in sources])))
        if not ((levels % 1 == 0).all() and np.diff(levels).min(initial=np.inf) in (1, np.inf)):
            return labels
        near = (gold % 1 == 0) & (gold >= levels[0] - 1) & (gold <= levels[-1] + 1)
        labels = labels.with_classes(gold[near & ~np.isin(gold, levels)].astype(int).tolist())
        if not (between := gold[(gold % 1 > 0)]).size:
            return labels
        note = f"Rounded gold that lies between two levels, such as {between[0]:g}, to the nearer one."
        return replace(labels, notes=(*labels.notes, note))

    def gold_values(self, gold: pd.Series, labels: Annotations) -> np.ndarray:
        return level_codes(gold, np.asarray(labels.classes))


def level_codes(gold: pd.Series, levels: np.ndarray) -> np.ndarray:
    """Each true label's position on the scale. A number between two levels, such as a mean, goes to the nearer."""
    codes, numbers = match_classes(gold, levels), as_numbers(gold)
    if are_numbers(levels):
        values = as_numbers(levels)
        between = (codes < 0) & (numbers >= values.min()) & (numbers <= values.max())
        codes[between] = nearest_levels(numbers[between], values)
    if (codes < 0).any():
        at = int(np.argmax(codes < 0))
        raise InputError(
            f"The gold label {str(gold.iloc[at])!r} of item {str(gold.index[at])!r} is not on the scale "
            f"({some(levels, 12)}). Correct it, or list the whole scale with --classes (classes=) when fitting."
        )
    return codes


def _are_ordered(classes: Any) -> bool:
    """Whether the classes are numbers, or names in an order that the user must have given."""
    names = plain_index(classes)
    return are_numbers(names) or bool((class_order(names) != np.arange(len(names))).any())


def _disagree_nearby(labels: Annotations) -> bool:
    """Whether each class meets its neighbours on an item more often, against chance, than the classes beyond them.

    Classes that are confused in pairs, 0 with 1 and 2 with 3, fail this at 1 and 2.
    """
    item, label = labels.item[:_SAMPLE], labels.label[:_SAMPLE]
    votes = sparse.csr_array((np.ones(len(item)), (item, label)), (item[-1] + 1, labels.n_classes))
    # An item's pairs of labels are not independent, so it counts once for each label.
    others = (votes.sum(axis=1) - 1).clip(min=1)[:, None]
    pairs, given = (votes.T @ votes.multiply(1 / others)).toarray(), votes.sum(axis=0) + 1
    (near, far), by_chance = (np.diag(pairs, apart) for apart in (1, 2)), np.outer(given, given)
    lift, beyond = near / np.diag(by_chance, 1), far / np.diag(by_chance, 2)
    if np.mean([lift[:-1] > beyond, lift[1:] > beyond]) < 0.8:
        return False
    ratio = near.sum() / np.diag(by_chance, 1).sum() / ((far.sum() + 1) / np.diag(by_chance, 2).sum())
    return bool(np.log(ratio / _NEARER) > 2 * np.sqrt(1 / near.sum() + 1 / (far.sum() + 1)))


def _name_a_scale(names: list[str]) -> bool:
    last_words = {name.split()[-1] for name in names}
    has_ends = any(set(ends.split()) <= last_words for ends in _ENDS)
    has_middle = any(re.fullmatch(_MIDDLE, name) for name in names)
    graded = sum(re.fullmatch(_DEGREE, name) is not None for name in names)
    return len(names) <= 7 and (graded >= 2 or (has_ends and (has_middle or graded > 0)))


KIND = Levels()
