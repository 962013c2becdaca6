"""Comparisons that come with no left and right: a winner and a loser, a ranking, or a best and a worst."""

import re
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import TEXT, as_numbers, as_text
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.cells import as_list, flattened, has_lists, parsed, sample_values
from pplcrowd.data.io.columns import ReadOptions, find_columns, header_key, unclear
from pplcrowd.data.io.layouts import from_table
from pplcrowd.data.notes import count, source_of, where_in
from pplcrowd.errors import InputError, some

_BETTER = ("winner", "chosen", "chosen", "selected", "preferred", "preferred", "better", "best", "most")
_WORSE = ("loser", "rejected", "notchosen", "notselected", "dispreferred", "other", "worse", "worst", "least")
ENDS = list(zip(_BETTER, _WORSE, strict=True))
_STEM = "^(item|model|candidate|option|response)|(item|model|id|name|response)$"
_NAMES = ("value", "item", "model", "id", "name", "answer")  # of an item, in a record that has its rank
_SHOWN = r"(option|item|choice|candidate|word|term|alternative|)(s|[0-9]+|[a-h])|tuple"
_PLACE = r"(rank|place|choice)[0-9]+|first|second|third|fourth|fifth"
_RANKING = r"rank(s|ed|ings?)?|order(ing)?|preferences?"


def without_sides(table: pd.DataFrame, options: ReadOptions) -> Answers | None:
    """The comparisons in a table of one of these forms, or None if it has another."""
    table = flattened(table, options) if "." in str([options.item, options.label]) else table
    items, label = find_columns(table, "item", options.item), find_columns(table, "label", options.label)
    # Beside the texts `chosen` and `rejected`, it is `chosen_model` and `rejected_model` that are compared.
    by_merit = sorted(table, key=lambda name: (header_key(name).endswith(("model", "id")), len(str(name))))
    keys = {re.sub(_STEM, "", header_key(name)): name for name in by_merit}
    has_sides = all(
        names & {*keys, *map(header_key, table)} for names in map(set, options.kind.further_columns.values())
    )
    ends = next(([keys[one], keys[other]] for one, other in ENDS if {one, other} <= keys.keys()), [])
    if len(items) == 2 and len(label) == 1 and label[0] in items:
        return _from_winners(table, options, [*label, items[items[0] == label[0]]])
    if ends and set(label) <= set(ends):
        shown = [name for name in items if name not in ends] or _headed(table, _SHOWN)
        if len(shown) > 2 or (len(shown) == 1 and has_lists(table[shown[0]])):
            trials = _rows(
                table, options, ends + shown, _trials(table, ends, shown), "best and worst choices"
            )
            return as_pairs(trials, ties=False)
        if header_key(ends[0]).startswith(("best", "most")) and not items and len(table.columns) > 4:
            cause = f"{source_of(table)} has a best and a worst. Name the options' columns with --item-column A,B,C,D."
            raise unclear(table, cause)
        return None if has_sides and not items else _from_winners(table, options, ends)
    places = _headed(table, _PLACE)
    if len(items) == 2 or (has_sides and len(places) < 3):
        return None
    label = label or (places if len(places) > 2 else _headed(table, _RANKING)[:1])
    cells = table[label[0]] if len(label) == 1 else None
    if cells is not None and (has_lists(cells) or cells.astype(str).str.contains(">|{").any()):
        return as_pairs(_rows(table, options, label, cells.array, "a ranking"))
    if len(label) == 1 and header_key(label[0]) == "rank":
        return _from_ranks(table, options, items or _headed(table, "item|model|system|option")[:1], label[0])
    if len(label) < 2:
        return None
    values = as_numbers(list(set().union(*(sample_values(table[name]) for name in label))))
    are_ranks = not set(label) <= set(places) and (values <= len(label)).all()  # under the items' names
    rows = table[label].to_dict("records") if are_ranks else table[label].to_numpy().tolist()
    return as_pairs(_rows(table, options, label, rows, "a ranking"))


def _headed(table: pd.DataFrame, pattern: str) -> list[Any]:
    return [name for name in table.columns if re.fullmatch(pattern, header_key(name))]


def _from_winners(table: pd.DataFrame, options: ReadOptions, ends: list[Any]) -> Answers:
    answers = from_table(table.assign(won_by=table[ends[0]]), replace(options, item=ends, label="won_by"))
    return replace(answers, table=answers.table.assign(sided=False), where=where_in(table, ends[0]))


def _trials(table: pd.DataFrame, ends: list[Any], shown: list[Any]) -> list[dict[str, int]]:
    """Each trial as a ranking: the best, then the others, then the worst.

    Where no best is among its options, it names one by its header or by its position from 1.
    """
    trials, rows = [], table[ends + shown].astype(object).to_numpy()
    places = {key: at for at, name in enumerate(shown) for key in (header_key(name), str(at + 1))}
    if len(shown) == 1 or (rows[:, :1].astype(str) == rows[:, 2:].astype(str)).any():
        places = {}
    for at, (best, worst, *cells) in enumerate(rows):
        best, worst = (
            cells[places[key]] if (key := header_key(as_text(end))) in places else end
            for end in (best, worst)
        )
        others = {as_text(one): 2 for cell in cells for one in as_list(cell, joined=len(shown) == 1)}
        chosen = [(as_text(one), place) for cell, place in ((best, 1), (worst, 3)) for one in as_list(cell)]
        if len(others.keys() & dict(chosen)) < len(chosen):
            raise InputError(
                f"{where_in(table, ends[0])(at)}: the best and the worst ({some([best, worst])}) must be two of "
                f"the options that were shown ({some(others)})."
            )
        trials.append(others | dict(chosen))
    return trials


def _from_ranks(table: pd.DataFrame, options: ReadOptions, item: list[Any], rank: Any) -> Answers | None:
    """A row for each item of a ranking. The rows of one ranking are those that agree in annotator and prompt."""
    if len(item) != 1:
        return None
    answers = _rows(table, options, [*item, rank], table[rank].array, "ranks")
    who = answers.table.filter(["annotator", "prompt", "column_ranking", "ranking_id", "trial"]).assign(all=0)
    groups = list(who.groupby(list(who), dropna=False).indices.values())
    names, ranks = table[item[0]].to_numpy(object), as_numbers(table[rank])
    cells = [[{"value": names[at], "rank": ranks[at]} for at in group] for group in groups]
    return as_pairs(answers.take(np.array([group[0] for group in groups]), label=pd.Series(cells)))


def _rows(table: pd.DataFrame, options: ReadOptions, used: list[Any], cells: Any, form: str) -> Answers:
    """The annotators and the other columns are found as those of any table of comparisons."""
    rows = table.drop(columns=used).assign(left="", right="", label=pd.Series([*cells], table.index, object))
    rows.attrs = table.attrs | {"form": f"The columns {some(used)} hold {form}, which are turned into pairs."}
    answers = from_table(rows, replace(options, item="left,right", label="label", layout="long"))
    return replace(answers, where=lambda at: answers.where(at).replace("'label'", repr(str(used[0]))))


def _ranking(cell: Any) -> list[tuple[float, str]]:
    """Places with their items, from a list that starts with the best, from "a > b = c", or from ranks by item."""
    cell = parsed(cell)
    if isinstance(cell, str) and ">" in cell:
        cell = [[name.strip() for name in tier.split("=")] for tier in cell.split(">")]
    tiers = as_list(cell, joined=True)
    if isinstance(cell, dict):
        ranks = list(cell.items())
    elif all(isinstance(one, dict) for one in tiers):  # as Argilla has them
        ranks = [
            (next((one[key] for key in _NAMES if key in one), None), one.get("rank", at))
            for at, one in enumerate(tiers)
        ]
    else:
        ranks = [(name, at) for at, tier in enumerate(tiers) for name in as_list(tier)]
    places = as_numbers([place for _, place in ranks]).tolist()
    return sorted((at, as_text(name)) for at, (name, _) in zip(places, ranks, strict=True) if at == at)


def as_pairs(answers: Answers, ties: bool = True) -> Answers:
    """The comparisons that each row's ranking implies, which are not independent and so share a `ranking`.

    Without `ties`, nothing is known of two items that share a place.
    """
    rankings, pairs = [_ranking(cell) for cell in answers.table["label"]], []
    for row, ranking in enumerate(rankings):
        if len({name for _, name in ranking}) < len(ranking):
            raise InputError(
                f"{answers.where(row)}: this ranking has an item twice ({some(name for _, name in ranking)}). "
                "If it is several rankings, tell them apart with a column 'prompt'."
            )
        for (first, one), (second, other) in combinations(ranking, 2):
            pairs += [(row, one, one, other, one if first < second else "tie")] * (ties or first < second)
    # A ranking is known by what it says, so its number depends on neither the order of rows nor the batch.
    said = answers.table.filter(["annotator", "prompt", "time"]).assign(ranking=list(map(str, rankings)))
    said["again"] = said.groupby(list(said), dropna=False, observed=True).cumcount()
    number = pd.util.hash_pandas_object(said, index=False).to_numpy() % 2**52
    table = pd.DataFrame(pairs, columns=["row", "item", "left", "right", "label"])
    rows = table.pop("row").to_numpy(int)
    answers.notes.append(f"Turned {count(len(rankings), 'ranking')} into {count(len(rows), 'pair')}.")
    answers = answers.take(rows, **table.astype(TEXT), ranking=number[rows].astype(np.int64), sided=False)
    return replace(answers, further=("left", "right"))


def with_sides(answers: Answers) -> Answers:
    """Rows that had no sides get them by a hash of who compared what, so that no side wins more than by chance."""
    if "sided" not in (table := answers.table):
        return answers
    pair = table[["left", "right"]].astype(TEXT).fillna("").to_numpy(object)
    key = table.filter(["annotator", "prompt"]).astype(TEXT).assign(one=pair.min(1), other=pair.max(1))
    coin = pd.util.hash_pandas_object(key, index=False).to_numpy() >= 2**63
    sided = table["sided"].ne(False).to_numpy(bool, na_value=True)
    stay = sided | (coin == (pair[:, 0] < pair[:, 1]))
    left, right = table["left"].where(stay, table["right"]), table["right"].where(stay, table["left"])
    return replace(answers, table=table.assign(item=left, left=left, right=right, sided=sided))
