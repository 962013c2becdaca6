"""Comparisons that come with no left and right: a winner and a loser, a ranking, or a best and a worst."""

import re
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import TEXT, as_numbers, as_text
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.cells import as_list, first_cell, parsed, sample_values
from pplcrowd.data.io.columns import ReadOptions, find_columns, header_key, unclear
from pplcrowd.data.io.layouts import from_table
from pplcrowd.data.notes import count, source_of, where_in
from pplcrowd.errors import InputError, some

WINNERS = {
    "winner": "loser",
    "chosen": "rejected",
    "better": "worse",
    "won": "lost",
    "best": "worst",
    "most": "least",
}
_RANKING = re.compile(r"rank(ing|s|ed)?|order(ing)?|preferences?")
_PLACE = re.compile(r"(rank|place|choice)[0-9]+|first|second|third|fourth|fifth")
_SHOWN = re.compile(r"(option|item|choice|candidate|word|term|alternative)(s|[0-9]+|[a-h])|tuple")


def without_sides(table: pd.DataFrame, options: ReadOptions) -> Answers | None:
    """The answers in a table of one of these forms. Each label is a ranking, or else the left item has won."""
    keys = {re.sub("(item|model|id)$", "", header_key(name)): name for name in table.columns}
    items, label = (
        [keys.get(header_key(name), name) for name in _named(table, options, role)]
        for role in ("item", "label")
    )
    ends = next(
        ([keys[one], keys[other]] for one, other in WINNERS.items() if {one, other} <= keys.keys()), []
    )
    if len(items) == 2 and len(label) == 1 and label[0] in items:
        ends, items, label = label + [name for name in items if name not in label], [], []
    elif ends and (set(items) == set(ends) or label == ends):
        items, label = ([] if set(named) == set(ends) else named for named in (items, label))
    shown = (
        items if ends and items else [name for name in table.columns if _SHOWN.fullmatch(header_key(name))]
    )
    if ends and not label and (len(shown) > 2 or (len(shown) == 1 and first_cell(table[shown[0]]))):
        return _read(table, options, [*ends, *shown], _trials(table, ends, shown), "best and worst choices")
    if ends and not label and not items:
        if header_key(ends[0]).startswith(("best", "most")) and len(table.columns) > 4:
            cause = f"{source_of(table)} has a best and a worst, but not the columns of the options that were shown."
            raise unclear(table, f"{cause} Name those with --item-column A,B,C,D.")
        rows = table.rename(columns={"left": "column_left", "right": "column_right"})
        named = replace(options, item=ends, label=["won by"], layout="long")
        answers = from_table(rows.assign(**{"won by": table[ends[0]]}), named)
        answers.table["sided"] = False
        return replace(answers, where=where_in(table, ends[0]))
    has_sides = all(not headers.isdisjoint(keys) for headers in options.kind.further_columns.values())
    if (
        "rank" in keys
        and not label
        and not has_sides
        and not np.isnan(as_numbers(list(sample_values(table[keys["rank"]])))).any()
    ):
        return _from_places(table, options, keys["rank"])
    places = [name for name in table.columns if _PLACE.fullmatch(header_key(name))]
    label = label or (
        places if len(places) > 2 else [name for key, name in keys.items() if _RANKING.fullmatch(key)][:1]
    )
    if not label or len(items) == 2 or (has_sides and not set(label) <= set(places)):
        return None
    if len(label) == 1:
        rankings = [_ranking(cell) for cell in table[label[0]]]
        return (
            _read(table, options, label, rankings, "rankings")
            if any(len(each) > 1 for each in rankings)
            else None
        )
    rows = table[label].map(parsed).to_numpy(object, na_value=None).tolist()
    values = as_numbers(list(set().union(*(sample_values(table[name]) for name in label))))
    if set(label) <= set(places) or not (values <= len(label)).all():  # the cells are items, best first
        rankings = [[(one, at) for at, one in enumerate(row) if one is not None] for row in rows]
    else:  # the headers are items, and the cells their ranks
        rankings = [
            [(n, float(at)) for n, at in zip(label, row, strict=True) if at is not None] for row in rows
        ]
    return _read(table, options, label, rankings, "rankings")


def _named(table: pd.DataFrame, options: ReadOptions, role: str) -> list[Any]:
    return find_columns(table, role, getattr(options, role))


def _ranking(cell: Any) -> list[tuple[Any, float]]:
    """Items with their places, from a list that starts with the best, from "a > b = c", or from ranks by item."""
    cell = parsed(cell)
    if isinstance(cell, dict):
        return [
            (name, at) for name, at in zip(cell, as_numbers(list(cell.values())), strict=True) if at == at
        ]
    if isinstance(cell, str) and ">" in cell:
        cell = [[name.strip() for name in tier.split("=")] for tier in cell.split(">")]
    tiers = as_list(cell, joined=True)
    if tiers and all(isinstance(one, dict) for one in tiers):  # as Argilla has them
        return _ranking({one.get("value"): one.get("rank", at) for at, one in enumerate(tiers)})
    return [
        (name, at) for at, tier in enumerate(tiers) for name in (tier if isinstance(tier, list) else [tier])
    ]


def _trials(table: pd.DataFrame, ends: list[Any], shown: list[Any]) -> list[list[tuple[Any, float]]]:
    """The best comes first and the worst last. The others have no place among themselves, which NaN stands for."""
    trials = []
    for at, (best, worst, *cells) in enumerate(
        table[ends + shown].map(parsed).to_numpy(object, na_value=None)
    ):
        options = [
            as_text(one)
            for cell in cells
            for one in (cell if isinstance(cell, list) else [cell])
            if one is not None
        ]
        places = {as_text(one): place for one, place in ((best, -np.inf), (worst, np.inf)) if one is not None}
        if not places.keys() <= set(options) or (best is not None and best == worst):
            raise InputError(
                f"{where_in(table, ends[0])(at)}: the best and the worst ({some([best, worst])}) must be two of "
                f"the options that were shown ({some(options)})."
            )
        trials.append([(one, places.get(one, np.nan)) for one in options])
    return trials


def _from_places(table: pd.DataFrame, options: ReadOptions, rank: Any) -> Answers | None:
    """A row for each item of a ranking. The rows of one ranking are those that agree in annotator and prompt."""
    names = _named(table, options, "item") or [
        n for n in table if header_key(n) in ("item", "model", "system", "option")
    ]
    if len(names) != 1:
        return None
    rows = table.assign(**{"ranked": table[names[0]]})
    answers = from_table(rows, replace(options, item=[names[0], "ranked"], label=[rank], layout="long"))
    frame, places = answers.table, as_numbers(answers.table["label"])
    who = frame.filter(["annotator", "prompt", "column_ranking", "ranking_id", "trial"]).assign(all=0)
    if (again := who.assign(item=frame["item"]).duplicated().to_numpy()).any():
        raise InputError(
            f"{answers.where(int(again.argmax()))}: this annotator has ranked the item already. Add a column "
            "'prompt' that tells their rankings apart."
        )
    groups = list(who.groupby(list(who), dropna=False).indices.values())
    ranked = [
        [(frame["item"].iloc[at], places[at]) for at in group if places[at] == places[at]] for group in groups
    ]
    return as_pairs(answers.take(np.array([group[0] for group in groups])), ranked)


def _read(
    table: pd.DataFrame, options: ReadOptions, used: list[Any], rankings: list[Any], form: str
) -> Answers:
    """The other columns are found as those of any table of comparisons."""
    rows = table.drop(columns=used).assign(**dict.fromkeys(("left", "right", "label"), ""))
    rows.attrs = table.attrs | {"form": f"The columns {some(used)} hold {form}, which are turned into pairs."}
    answers = from_table(rows, replace(options, item=["left", "right"], label=["label"], layout="long"))
    return as_pairs(replace(answers, where=where_in(table, used[0])), rankings)


def as_pairs(answers: Answers, rankings: list[Any] | None = None) -> Answers:
    """The comparisons that each row's ranking implies, which are not independent and so share a `ranking`."""
    rankings = [_ranking(cell) for cell in answers.table["label"]] if rankings is None else rankings
    pairs = []
    for row, ranking in enumerate(rankings):
        if len({as_text(name) for name, _ in ranking}) < len(ranking):
            raise InputError(
                f"{answers.where(row)}: this ranking has an item twice ({some(n for n, _ in ranking)})."
            )
        for (one, first), (other, second) in combinations(
            sorted(ranking, key=lambda e: np.nan_to_num(e[1], posinf=np.inf, neginf=-np.inf)), 2
        ):
            if not (np.isnan(first) and np.isnan(second)):
                pairs.append((row, as_text(one), as_text(other), "tie" if first == second else as_text(one)))
    rows, left, right, label = (
        np.array(each) for each in list(zip(*pairs, strict=True)) or [np.zeros(0, int)] * 4
    )
    # A ranking is known by what it says, so its number depends on neither the order of rows nor the batch.
    said = answers.table.filter(["annotator", "prompt", "time"]).assign(
        ranking=[str(sorted(map(str, r))) for r in rankings]
    )
    said["again"] = said.groupby(list(said), dropna=False, observed=True).cumcount()
    number = (pd.util.hash_pandas_object(said, index=False).to_numpy() >> np.uint64(12)).astype(np.int64)
    answers.notes.append(
        f"Turned the {count(len(rankings), 'ranking')} in {answers.source} into {count(len(rows), 'pair')}."
    )
    texts = {
        name: pd.array(each, TEXT)
        for name, each in (("item", left), ("left", left), ("right", right), ("label", label))
    }
    return replace(
        answers.take(rows, **texts, ranking=number[rows], sided=False),
        further=("left", "right"),
        content=None,
        gold=None,
    )


def with_sides(answers: Answers) -> Answers:
    """Rows that had no sides get them by a hash of who compared what, so that no side wins more than by chance."""
    table = answers.table
    if "sided" not in table:
        return answers
    left, right = (table[side].astype(TEXT).fillna("") for side in answers.further)
    is_sorted = (left < right).to_numpy(bool)
    key = (
        table.filter(["annotator", "prompt"])
        .astype(TEXT)
        .assign(a=left.where(is_sorted, right), b=right.where(is_sorted, left))
    )
    coin = pd.util.hash_pandas_object(key, index=False).to_numpy() >> np.uint64(32) & np.uint64(1)
    sided = table["sided"].ne(False).to_numpy(bool, na_value=True)
    stay = sided | (coin == is_sorted)
    left, right = table["left"].where(stay, table["right"]), table["right"].where(stay, table["left"])
    return replace(answers, table=table.assign(item=left, left=left, right=right, sided=sided))
