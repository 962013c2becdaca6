"""Votes counted by class, with no word of who gave them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import limits
from pplcrowd.data.ids import TEXT, encode_ids
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.numerals import parse_numbers
from pplcrowd.data.notes import Where, count
from pplcrowd.errors import InputError

COUNT_HEADERS = frozenset(
    [
        "n",
        "count",
        "counts",
        "votes",
        "nvotes",
        "numvotes",
        "votecount",
        "tally",
        "freq",
        "frequency",
        "total",
    ]
)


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


def looks_like_counts(grid: pd.DataFrame) -> bool:
    """Whether a table's rows are different ways to share out one number of votes."""
    cells = grid.iloc[:200].astype(str)
    if len(cells) < 5 or not all(column.str.fullmatch("[0-9]{1,9}").all() for _, column in cells.items()):
        return False
    counts = cells.to_numpy().astype(int)
    totals = counts.sum(axis=1)
    return bool(
        (totals == totals[0]).all() and counts.max() > 1 and counts.min() == 0 and (counts != counts[0]).any()
    )
