"""Telling a table of votes that are counted by class from one of labels."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtr

from pplcrowd.data.io.columns import ReadOptions, flag, header_key, is_nameless, is_usual, unclear
from pplcrowd.data.notes import source_of, warn
from pplcrowd.errors import some

_COUNT = re.compile(
    r"n|(vote|label)?counts?|votes|tally|freq(uency)?|total"
    r"|(n|num|numberof|total)(vote|label|annotator|annotation|rater|worker|judge?ment|response)s"
)
_CLASS_COUNT = re.compile(r"(?i)(n|num|count|votes)[_ ].*|.*[_ ](count|votes)")


def is_count_header(name: Any) -> bool:
    return _COUNT.fullmatch(header_key(name)) is not None


def class_columns(table: pd.DataFrame, item: list[Any], label: list[Any], options: ReadOptions) -> list[Any]:
    """In a table with a row per item, the columns that hold each class's votes, beside a total or a winner."""
    counts = options.layout == "counts"
    if options.label is not None or not (counts or any(map(is_count_header, table))):
        return label if counts and len(label) > 1 else []
    head = table.iloc[:50].astype(str).replace("", "0")
    if head.duplicated(item or head.columns[:1]).any():
        return []
    names = [n for n in head if n not in item and not is_nameless(n) and not is_usual(n, "label")]
    votes = head[[name for name in names if head[name].str.fullmatch(r"\d{1,9}(\.0)?").all()]].astype(float)
    source, rest = source_of(table), [name for name in votes if not is_count_header(name)]
    for total in dict.fromkeys([*filter(is_count_header, votes), *votes.columns[:1], *votes.columns[-1:]]):
        # Annotators' ratings may come with their total too.
        is_votes = is_count_header(total) and (label or header_key(total) != "total")
        if (is_votes or (counts and len(head) > 4)) and (parts := _parts_of(votes, total)):
            if counts:
                return parts
            ways = {"If they count the votes for each class": f"--layout counts {flag('label', parts)}"}
            ways["If they are annotators"] = f"--layout wide {flag('label', parts)}"
            raise unclear(
                table, f"In {source}, {str(total)!r} is the total of the columns {some(parts)}.", ways
            )
    if counts and label and len(rest) > 1:
        cause = f"{source} has a row per item, so {some(label)} may be only the winning class."
        raise unclear(table, cause, {"If there is a column per class": flag("label", rest)})
    return []


def _parts_of(votes: pd.DataFrame, total: Any) -> list[Any]:
    """The columns, side by side, that add up to this one."""
    rest = votes.drop(columns=total)
    for start in range(min(5, rest.shape[1])):
        ends = np.flatnonzero(rest.iloc[:, start:].cumsum(axis=1).eq(votes[total], axis=0).all())
        if len(ends) and ends[-1] and votes[total].any():
            return list(rest.columns[start : start + ends[-1] + 1])
    return []


def check_not_counts(grid: pd.DataFrame, notes: list[str]) -> None:
    """Before columns are taken for annotators, see that they are not classes with their votes.

    Annotators who agree make the rows' sums vary more than independent columns would. Classes compete for an
    item's votes, which makes the sums vary less, and not at all if every item has as many votes.
    """
    cells = grid.iloc[:200]
    if (
        min(cells.shape) < 2
        or not pd.Series(cells.to_numpy().ravel()).str.fullmatch(r"\d{0,9}(\.\d+)?").all()
    ):
        return
    counts = cells.replace("", "0").to_numpy(float)
    spread, independent = counts.sum(axis=1).var(), counts.var(axis=0).sum()
    is_varied = len(counts) > 3 and independent > 0 and not np.isin(counts, (0, 1)).all()
    cause = f"The columns {some(grid.columns)} of {source_of(grid)} seem to be classes, with counts or shares of votes."
    if all(map(_CLASS_COUNT.fullmatch, grid.columns)) or (is_varied and spread < independent / 1000):
        raise unclear(
            grid, cause, {"For counts": "--layout counts", "If they are annotators": "--layout wide"}
        )
    is_steady = is_varied and chdtr(len(counts) - 1, len(counts) * spread / independent) < 0.02
    if is_steady and 2 * spread < independent and cells.eq("0").any(axis=None):
        warn(notes, f"{cause} For counts, pass --layout counts. If they are annotators, pass --layout wide.")
