"""A column of raw labels, and the checks that what it holds are classes."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import as_text, class_key
from pplcrowd.data.io.numerals import NULL_WORDS, parse_number
from pplcrowd.data.notes import Where, count, warn
from pplcrowd.errors import InputError, some

NOT_CLASSES = "Name the right column with --label-column, or use --task regression for ratings."


@dataclass
class LabelColumn:
    """Raw labels, and what is known of their origin."""

    values: pd.Series
    where: Where
    mark: Callable[[], str | None] = lambda: None  # the file's decimal mark
    full_grid: bool = False  # from a wide table with no empty cell, where some value may stand for one
    notes: list[str] = field(default_factory=list)
    further: dict[str, pd.Series] = field(default_factory=dict)  # see `LabelKind.further_columns`


class Distinct:
    """The distinct values of a label column. All the work is done on these, not on the rows."""

    def __init__(self, codes: np.ndarray, names: pd.Index, column: LabelColumn) -> None:
        self.codes, self.names, self.column = codes, names, column
        self.counts = np.bincount(codes + 1, minlength=len(names) + 1)[1:]
        self.kept = np.ones(len(names), dtype=bool)

    def where(self, at: int | np.integer) -> str:
        return self.column.where(int(np.argmax(self.codes == at)))

    def amount(self, chosen: np.ndarray) -> str:
        return (
            f"{some(sorted(map(as_text, self.names[chosen])))} ({count(self.counts[chosen].sum(), 'cell')})"
        )

    def leave_out(self, chosen: np.ndarray, reason: str) -> None:
        chosen = chosen & self.kept
        if chosen.any():
            self.column.notes.append(f"Read {self.amount(chosen)} as missing, {reason}.")
            self.kept &= ~chosen


def multi_label_error(place: str, answer: Any) -> InputError:
    return InputError(
        f"{place}: {str(answer)[:80]!r} holds several answers. If annotators could tick several, pass "
        "--task multi-label; else keep one answer."
    )


def refuse_other_answers(found: Distinct, keys: list[str], n_classes: int) -> None:
    """Refuse ticked lists, measurements and free text. Listing the classes, or exact labels, overrides this."""
    kept = np.flatnonzero(found.kept)
    known = {keys[at] for at in kept}
    for at in kept:
        for separator in "|;,#\n":
            parts = [class_key(part) for part in as_text(found.names[at]).split(separator)]
            alone = [part in known for part in parts]
            # A comma may be part of a name, and so may the # of "C#" and "type #1".
            is_joint = separator not in ",#" or (
                separator == "#" and all(part[:1].isalpha() for part in parts)
            )
            if len(parts) > 1 and (all(alone) or (is_joint and any(alone))):
                raise multi_label_error(found.where(at), found.names[at])

    n_labels = found.counts[kept].sum()
    numbers = [parse_number(key, ".") for key in known]
    fractions = sum(number is not None and number % 1 != 0 for number in numbers)
    words = np.mean([len(key.split()) for key in known])
    scattered = n_classes > 0.6 * n_labels
    if fractions > n_classes / 2 and (n_classes > 20 or (scattered and n_classes > 6)):
        kind = "continuous numbers"
    elif (scattered and n_classes > (8 if words > 3 else 50)) or (
        words > 3 and n_classes > 50 and (found.counts[kept] == 1).mean() > 0.5
    ):
        kind = "free text or ids" if None in numbers else "measurements or ids"
    else:
        return
    raise InputError(
        f"{found.where(kept[0])}: {n_classes:,} different values in {n_labels:,} labels ({some(found.names[kept], 3)}) "
        f"look like {kind}, not classes. {NOT_CLASSES} If they are classes, pass --exact-labels."
    )


def warn_of_typos(found: Distinct, keys: list[str]) -> None:
    """Point out classes that are kept apart but may be slips: "cat." beside "cat", a rare word among numbers."""
    spellings: dict[str, set[str]] = defaultdict(set)
    for at in np.flatnonzero(found.kept):
        if not re.search("[0-9]", keys[at]) and (
            letters := re.sub(r"[\s_.,!'’]|(?<=\w)-(?=\w)", "", keys[at])
        ):
            spellings[letters].add(keys[at])
    alike = sorted(key for group in spellings.values() if len(group) > 1 for key in group)
    if alike:
        warn(
            found.column.notes,
            f"Kept apart classes that differ only in punctuation or spaces: {some(alike, 8)}.",
        )
    numbers = found.kept & np.array(
        [key[-1:].isdigit() and parse_number(key, ".") is not None for key in keys]
    )
    words = found.kept & ~numbers & ~np.isin(keys, list(NULL_WORDS))
    if 0 < found.counts[words].sum() < found.counts[numbers].sum() / 20:
        warn(
            found.column.notes,
            f"Kept {found.amount(words)} as a class, though the other labels are numbers. "
            "If it means no answer, pass it with --missing.",
        )
