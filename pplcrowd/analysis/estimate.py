"""Estimates by group: which system is better, or how the labels differ by language, source or week."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata

from pplcrowd.analysis.runs import as_result
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import FEWEST_RANDOM
from pplcrowd.data.grouping import Grouping, groups_of
from pplcrowd.data.notes import count
from pplcrowd.errors import CrowdWarning, InputError, some
from pplcrowd.registry import label_kind
from pplcrowd.results.facts import MEAN, Facts, facts_of
from pplcrowd.results.figures import uncovered_note
from pplcrowd.results.means import Means, Z, group_means, interval_of, sums
from pplcrowd.results.tables import INTERVAL

_MOST_DIFFERENCES, _MOST_NUMBERS = 500_000, 30_000_000
_SIDES = np.array([-1, 1])[:, None, None]
_NAMED = 3  # differences that the summary spells out


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """What `estimate` found. Every interval is a 90% interval for the items of the fit.

    Attributes:
        groups: group, class, estimate, low, high, n_items, n_gold, rank_low and rank_high. The estimate is the share
            of the class, and for ratings and levels the class is "mean". `n_gold` counts the random gold, and the
            highest group has rank 1.
        differences: first, second, class, estimate, low and high, for the first group less the second.
        in_general: the same for new items or prompts that are like these, so with the luck of this set of them in
            the interval. `real` says whether that interval excludes 0.
        more_gold: goal, first, second, class and more_gold, which is about how many more random labels in those
            groups would "halve" a group's interval, or "settle" a difference that is as large as its estimate.
        notes: what the intervals rest on, and which groups have too little gold.
    """

    groups: pd.DataFrame
    differences: pd.DataFrame
    in_general: pd.DataFrame
    more_gold: pd.DataFrame
    notes: tuple[str, ...]
    _facts: Facts
    _by: Grouping
    _lacks_gold: bool

    @cached_property
    def annotators(self) -> pd.DataFrame:
        """annotator, group, accuracy, low, high, n_labels and n_gold. Ratings have `mae` in place of the accuracy."""
        facts, by, labels = self._facts, self._by, self._facts.labels
        if not facts.has_label_losses:
            return pd.DataFrame(columns=["annotator", "group", "accuracy", "low", "high"])
        group = by.codes[labels.item]
        keys, cell = np.unique((labels.annotator * len(by.names) + group)[group >= 0], return_inverse=True)
        group[group >= 0] = cell
        numbers = facts.label_losses()
        means = group_means(numbers, facts.gold.take(labels.item), group)
        value, (low, high) = means.value[:, 0], means.interval[..., 0]
        who, where = np.divmod(keys, len(by.names))
        found = {"mae": value, "low": low, "high": high}
        if np.isfinite(numbers.bounds[1]):
            found = {"accuracy": 1 - value, "low": 1 - high, "high": 1 - low}
        names = {"annotator": labels.annotator_ids[who], "group": by.names[where]}
        return pd.DataFrame(names | found | {"n_labels": means.n_items, "n_gold": means.n_gold})

    @property
    def shown_classes(self) -> list[Any]:
        """The classes that are worth showing: of two whose shares sum to 1, only the second."""
        classes = self.groups["class"].unique().tolist()
        return classes[1:] if len(classes) == 2 and self._facts.sum_to_one else classes

    def summary(self) -> str:
        """Plain sentences on which differences are real, what the intervals rest on, and what more gold would do."""
        return " ".join(filter(None, [self._verdict(), *self.notes, self._advice()]))

    def __repr__(self) -> str:
        table = self.groups[self.groups["class"].isin(self.shown_classes)]
        shown = table.to_string(index=False, float_format="{:.3f}".format, max_rows=60)
        return f"{shown}\n\n{self.summary()}"

    def _verdict(self) -> str:
        table = self.in_general[self.in_general["class"].isin(self.shown_classes)]
        if table.empty:
            return ""
        real = table[table["real"]].sort_values("estimate", key=np.abs, ascending=False)
        if real.empty:
            return "No difference between the groups is larger than chance explains."
        said = []
        for first, second, name, *ends in real.iloc[:_NAMED, :6].itertuples(index=False):
            above, below = (first, second) if ends[0] > 0 else (second, first)
            size, (low, high) = abs(ends[0]), sorted(np.abs(ends[1:]))
            what = "the mean" if self._facts.by_group[0] is MEAN else f"the share of {str(name)!r}"
            said.append(f"{above} is above {below} in {what} by {size:.3g} ({low:.3g} to {high:.3g})")
        start = "If the model is right where gold is lacking, then of" if self._lacks_gold else "Of"
        chance = " Among groups that are alike, about one difference in ten passes by chance."
        return (
            f"{start} {count(len(table), 'difference')}, {count(len(real), 'is', 'are')} real, in that the 90% "
            f"interval excludes 0 even for new items like these{'. The largest are' if len(real) > _NAMED else ''}: "
            f"{'; '.join(said)}.{chance if len(table) > 1 else ''}"
        )

    def _advice(self) -> str:
        table = self.more_gold[self.more_gold["class"].isin(self.shown_classes)]
        halving = table[table["goal"] == "halve"].groupby("first")["more_gold"].max().sum()
        if not halving:
            return ""
        advice = f"About {count(int(halving), 'more random gold label')} would halve the intervals."
        if (settling := table[table["goal"] == "settle"].nsmallest(1, "more_gold")).empty:
            return advice
        _, first, second, _, more = settling.iloc[0]
        return f"{advice} About {more:,} would settle the difference between {first} and {second}."


def estimate(run: Any, by: Any = None, paired_by: Any = None) -> Estimate:
    """Estimate each group's class shares or mean, and the differences between the groups.

    Each group is corrected by its own random gold, so the intervals hold however biased the annotators are for or
    against it. Without such gold they rest on the model, and a warning says so.

    Args:
        run: a fitted estimator or a run folder.
        by: the name of a column that the run has for its items, "batch", or a Series or dict by item. None makes
            one group of all the items, and for comparisons a group of each item.
        paired_by: the same for what items of different groups share, such as their prompt. Two groups are then
            compared on the prompts that both have.

    Returns:
        The tables, and sentences on them.

    Example:
        >>> table = pd.DataFrame({"item": range(8), "system": list("aaaabbbb"), "label": [1, 1, 1, 0, 1, 0, 0, 0]})
        >>> verdicts = pd.concat([table.assign(annotator=judge) for judge in ("ann", "bob")])
        >>> fit = pplcrowd.Aggregator("majority-vote").fit(verdicts)
        >>> pplcrowd.estimate(fit, by="system").groups["estimate"].tolist()
        [0.25, 0.75, 0.75, 0.25]
    """
    facts = facts_of(as_result(run))
    groups, pairs = check_grouping(facts.labels, by, paired_by)
    names, means = facts.by_group[0], facts.group_means(groups.codes, None if pairs is None else pairs.codes)
    low, high = means.borrowing()
    best, worst = _rank(means, "min", INTERVAL[0]), _rank(means, "max", INTERVAL[1])
    counts = {"n_items": means.n_items[:, None], "n_gold": means.n_gold[:, None]}
    columns = {"estimate": means.value, "low": low, "high": high, **counts}
    table = _by_class({"group": groups.names}, names, **columns, rank_low=best, rank_high=worst)

    first, second = np.triu_indices(len(groups.names), 1)
    ends, luck, notes = _differences(facts, groups, pairs, means)
    sides = {"first": groups.names[first], "second": groups.names[second]}
    differences = _by_class(sides, names, estimate=ends[0], low=ends[1], high=ends[2])
    low, high = ends[0] + _SIDES * np.hypot(ends[1:] - ends[0], Z * luck)
    in_general = _by_class(sides, names, estimate=ends[0], low=low, high=high, real=(low > 0) | (high < 0))

    cautions = _cautions(facts, groups, means)
    for caution in cautions:
        warnings.warn(caution, CrowdWarning, stacklevel=2)
    if means.n_gold.any() and not cautions:
        gold = count(int(means.n_gold.sum()), "random gold item")
        notes.append(f"The intervals rest on {gold}, and hold however biased the annotators are.")
    if n_left_out := int((groups.codes < 0).sum()):
        notes.append(f"Left out {count(n_left_out, 'item')} with no {groups.title}.")
    tables = table, differences, in_general, _more_gold(facts, groups, means, ends)
    return Estimate(*tables, (*cautions, *notes), facts, groups, bool(cautions))


def check_grouping(labels: Annotations, by: Any, paired_by: Any = None) -> tuple[Grouping, Grouping | None]:
    """The items' groups and pairs. It raises the errors that `estimate` would, and needs no fit."""
    if by is None and paired_by is not None:
        raise InputError("--paired-by (paired_by=) pairs items of different groups, so it needs --by (by=).")
    groups = groups_of(labels, by)
    classes = label_kind(labels.task).class_names(labels)
    n_groups, n_classes = len(groups.names), 1 if classes is None else len(classes)
    if n_groups * (n_groups - 1) // 2 * n_classes > _MOST_DIFFERENCES:
        raise InputError(
            f"{count(n_groups, 'group')} and {count(n_classes, 'class', 'classes')} make more than "
            f"{_MOST_DIFFERENCES:,} differences. Merge the groups into fewer, and give those as `by`."
        )
    pairs = None if paired_by is None else Grouping.of(labels, paired_by)
    if pairs is not None and len(groups.names) > 1 and not (_presence(groups, pairs).sum(1) > 1).any():
        raise InputError(
            f"No two groups share a {pairs.title}, so there is nothing to pair. Name the column that the groups' "
            "items have in common, such as their prompt, or leave out --paired-by (paired_by=)."
        )
    return groups, pairs


def _rank(means: Means, tie: str, quantile: float) -> np.ndarray:
    return np.quantile(rankdata(-means.draws, tie, axis=1), quantile, axis=0, method="nearest").astype(int)


def _by_class(rows: Mapping[str, Any], names: pd.Index, **columns: np.ndarray) -> pd.DataFrame:
    """A long table from columns (n, K), or (n, 1), with `rows` naming the n."""
    shape = (len(next(iter(rows.values()))), len(names))
    keys = {name: pd.Index(each).repeat(len(names)) for name, each in rows.items()}
    values = {name: np.broadcast_to(each, shape).ravel() for name, each in columns.items()}
    return pd.DataFrame(keys | {"class": names[np.tile(np.arange(len(names)), shape[0])]} | values)


def _presence(groups: Grouping, pairs: Grouping) -> np.ndarray:
    """(pairs, groups) whether the group has an item of the pair."""
    has = np.zeros((len(pairs.names), len(groups.names)), bool)
    placed = (groups.codes >= 0) & (pairs.codes >= 0)
    has[pairs.codes[placed], groups.codes[placed]] = True
    return has


def _differences(
    facts: Facts, groups: Grouping, pairs: Grouping | None, means: Means
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """For each two groups, the difference with its interval (3, D, K) and the sd of its luck (D, K); and notes."""
    n_groups, pair = len(groups.names), None if pairs is None else pairs.codes
    first, second = np.triu_indices(n_groups, 1)
    ends, luck = _subtracted(means, first, second), _luck(facts, groups.codes, pair, first, second)
    if pairs is None:
        return ends, luck, []
    has, n_apart, n_cut = _presence(groups, pairs), 0, 0
    for at, (one, other) in enumerate(combinations(range(n_groups), 2)):
        shared = has[:, one] & has[:, other]
        if 2 * shared.sum() < min(has[:, one].sum(), has[:, other].sum()) or not shared.any():
            n_apart += 1
        elif (has[:, one] != has[:, other]).any():
            # The other groups stay in, so that the weight of the predictions is learned from all the gold.
            dropped = np.isin(groups.codes, (one, other)) & ~np.append(shared, False)[pairs.codes]
            codes, these, n_cut = np.where(dropped, -1, groups.codes), slice(at, at + 1), n_cut + 1
            ends[:, these] = _subtracted(facts.group_means(codes, pair), first[these], second[these])
            luck[these] = _luck(facts, codes, pair, first[these], second[these])
    notes = [f"The differences are paired by {pairs.title}."]
    if n_cut:
        notes.append(f"For {n_cut:,} of the pairs of groups, that leaves out the items with no match.")
    if n_apart:
        notes.append(f"For {n_apart:,} of the pairs, too few items match, so all their items are compared.")
    return ends, luck, notes


def _subtracted(means: Means, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    value = means.value[first] - means.value[second]
    draws = means.draws[: max(100, _MOST_NUMBERS // max(value.size, 1))]
    return np.concatenate([value[None], interval_of(value, draws[:, first] - draws[:, second])])


def _luck(
    facts: Facts, group: np.ndarray, pair: np.ndarray | None, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """(D, K) the sd of each difference over other sets of items, which are drawn pair by pair."""
    numbers, known, n_groups = facts.by_group[1], facts.gold.known, int(group.max()) + 1
    if facts.labels.further:  # the scores' draws allow for the prompts already
        return np.zeros((len(first), 1))
    rows, size = np.flatnonzero(group >= 0), np.bincount(group[group >= 0], minlength=n_groups)[:, None]
    values = numbers.predicted.astype(float)
    values[known] = numbers.truth
    parts = (values[rows] - (sums(values, group, n_groups) / size)[group[rows]]) / size[group[rows]]
    doubt = sums(numbers.variance, np.where(known, -1, group), n_groups) / size**2
    unit = rows if numbers.unit is None else numbers.unit[rows]
    unit = unit if pair is None else np.where(pair[rows] < 0, unit + pair.max() + 1, pair[rows])
    variance = doubt[first] + doubt[second]
    for column, part in enumerate(parts.T):
        by_unit = sparse.csr_array((part, (unit, group[rows])), (unit.max() + 1, n_groups))
        shared = (by_unit.T @ by_unit).toarray()
        variance[:, column] += shared[first, first] + shared[second, second] - 2 * shared[first, second]
    return np.sqrt(variance.clip(min=0))


def _cautions(facts: Facts, groups: Grouping, means: Means) -> list[str]:
    if facts.labels.further:
        return []
    is_open = sums((~facts.gold.known)[:, None], groups.codes, len(groups.names))[:, 0] > 0
    if is_open.any() and not (means.n_gold.any() and facts.gold.is_sample):
        return [
            f"There is too little gold: with fewer than {FEWEST_RANDOM} random items the intervals rest on the model, "
            "and miss any bias of the annotators for or against a group. Draw gold with `pplcrowd review`, or pass "
            "--random-gold (random_gold=True) if the gold that you gave is a random draw."
        ]
    cautions = [note] if (note := uncovered_note(facts)) else []
    if (few := is_open & (means.n_gold < FEWEST_RANDOM)).any():
        cautions.append(
            f"There is too little gold for {some(groups.names[few], 10)}: with fewer than {FEWEST_RANDOM} random items "
            "a group's interval is rough, and with none it rests on the model. `pplcrowd review --by` draws equally "
            "from each group."
        )
    return cautions


def _more_gold(facts: Facts, groups: Grouping, means: Means, ends: np.ndarray) -> pd.DataFrame:
    """From the variance of the mean of n random items among N, which is in proportion to 1/n - 1/N."""
    (names, numbers), n_groups = facts.by_group, len(groups.names)
    unknown = np.where(facts.gold.known, -1, groups.codes)
    n_left, n = np.bincount(unknown[unknown >= 0], minlength=n_groups)[:, None], means.n_gold[:, None]
    size, variance = (n + n_left).clip(min=1), (np.diff(means.interval, axis=0)[0] / (2 * Z)) ** 2
    measured = variance / (1 / n.clip(min=1) - 1 / size).clip(min=1e-12)
    expected = np.maximum(means.spread, sums(numbers.variance, unknown, n_groups) / n_left.clip(min=1))
    spread = np.where(means.n_on_model[:, None] > 0, expected, measured).clip(min=1e-12)

    def needed(rows: Any, factor: Any) -> np.ndarray:
        """How many more would shrink these groups' intervals by the factor."""
        total = np.maximum(1 / (1 / size[rows] + factor**2 * variance[rows] / spread[rows]), FEWEST_RANDOM)
        return np.ceil(total - n[rows]).clip(0, n_left[rows]).astype(int)

    first, second = np.triu_indices(n_groups, 1)
    reach = np.where(ends[0] > 0, ends[0] - ends[1], ends[2] - ends[0])
    factor = np.abs(ends[0]) / reach.clip(min=1e-12)
    alone = {"first": groups.names, "second": [None] * n_groups}
    halve = _by_class(alone, names, more_gold=needed(slice(None), 0.5))
    sides = {"first": groups.names[first], "second": groups.names[second]}
    settle = _by_class(sides, names, more_gold=needed(first, factor) + needed(second, factor))
    settle = settle[((factor <= 1) & (reach > 0)).ravel()].astype({"second": object})
    table = pd.concat({"halve": halve, "settle": settle}, names=["goal"]).reset_index(0)
    return table.reset_index(drop=True)[: 0 if facts.labels.further else None]  # scores are no gold to draw
