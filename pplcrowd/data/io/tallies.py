"""Votes counted by class, with no word of who gave them."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtr

from pplcrowd.data import limits
from pplcrowd.data.ids import TEXT, encode_ids
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import header_key
from pplcrowd.data.io.numerals import parse_numbers
from pplcrowd.data.notes import Where, count, warn
from pplcrowd.errors import InputError, some

_COUNT = re.compile(
    r"n|(vote|label)?counts?|votes|tally|freq(uency)?|total"
    r"|(n|num|numberof)(vote|label|annotator|annotation|rater|worker|judge?ment|response)s"
)
_CLASS_COUNT = re.compile(r"(?i)(n|num|count|votes)[_ ].*|.*[_ ](count|votes)")


def is_count_header(name: Any) -> bool:
    return _COUNT.fullmatch(header_key(name)) is not None


def as_votes(answers: Answers, cells: pd.Series, where: Where) -> Answers:
    """Each answer as many times as `cells` says, given by made-up annotators.

    The models need to know that an item's votes come from different people. So each item's votes are dealt
    at random to "vote 1", "vote 2" and so on, which makes each of those a sample of the whole crowd.
    """
    counts: Any = np.nan_to_num(parse_numbers(cells.astype(TEXT).fillna(""), where, lambda: None), posinf=-1)  # type: ignore[arg-type]
    if (wrong := (counts < 0) | (counts % 1 != 0)).any():
        raise InputError(
            f"{where(int(wrong.argmax()))}: {cells.iloc[wrong.argmax()]!r} is not a count of votes."
        )
    limits.check_labels(int(counts.sum()), answers.source)
    column = answers.label
    item, label = (
        encode_ids(values.astype(TEXT), "item", where)[0] for values in (answers.item, column.values)
    )
    order = np.lexsort((label, item))  # so that the order of the rows changes nothing
    rows = np.repeat(order, counts[order].astype(int))
    rows = rows[np.lexsort((np.random.default_rng(0).random(len(rows)), item[rows]))]
    turn = np.arange(len(rows)) - np.searchsorted(item[rows], item[rows])
    names = [f"vote {n + 1}" for n in range(turn.max(initial=0) + 1)]
    answers.notes.append(
        f"Read {answers.source} as counts of {count(len(rows), 'vote')}. It does not say who voted, so each item's "
        "votes were dealt at random to annotators called 'vote 1', 'vote 2' and so on, who are not real people."
    )
    return replace(
        answers,
        item=answers.item.iloc[rows],
        annotator=pd.Series(pd.Categorical.from_codes(turn, names)),
        answer_id=None,
        label=replace(
            column,
            values=column.values.iloc[rows],
            where=lambda at: column.where(rows[at]),
            full_grid=False,
            further={role: values.iloc[rows] for role, values in column.further.items()},
        ),
    )


def from_counts(grid: Answers) -> Answers:
    """The votes in a table with a column per class, which was read as if each were an annotator."""
    assert grid.annotator is not None
    classes = replace(grid.label, values=grid.annotator.astype(TEXT))
    return as_votes(replace(grid, label=classes), grid.label.values, grid.label.where)


def check_not_counts(grid: pd.DataFrame, source: str, notes: list[str]) -> None:
    """Before columns are taken for annotators, see that they are not classes with their votes.

    Annotators who agree make the rows' sums vary more than independent columns would. Classes compete for an
    item's votes, which makes the sums vary less, and not at all if every item has as many votes.
    """
    cells = grid.iloc[:200]
    if cells.shape[1] < 2 or not pd.Series(cells.to_numpy().ravel()).str.fullmatch(r"\d{0,9}(\.\d+)?").all():
        return
    counts = cells.replace("", "0").to_numpy(float)
    spread, independent = counts.sum(axis=1).var(), counts.var(axis=0).sum()
    is_varied = len(counts) > 3 and independent > 0 and not np.isin(counts, (0, 1)).all()
    message = (
        f"The columns {some(grid.columns)} of {source} seem to be classes, with counts or shares of votes in their "
        "cells. For counts, pass --layout counts. If the columns are annotators, pass --layout wide."
    )
    if all(map(_CLASS_COUNT.fullmatch, grid.columns)) or (is_varied and spread < independent / 1000):
        raise InputError(message)
    is_steady = is_varied and chdtr(len(counts) - 1, len(counts) * spread / independent) < 0.02
    if is_steady and 2 * spread < independent and cells.eq("0").any(axis=None):
        warn(notes, message)
