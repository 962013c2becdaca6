"""How a result with comparisons is reviewed and scored."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import bdtrc, expit, log_expit, ndtri

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.features.matching import take
from pplcrowd.data.gold import read_gold
from pplcrowd.data.ids import match_ids
from pplcrowd.data.io.columns import find_column, pick
from pplcrowd.data.io.tables import read_table
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError
from pplcrowd.results.facts import Facts
from pplcrowd.results.figures import MODEL, Figures
from pplcrowd.results.result import Result
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.classification.figures import ClassFacts
from pplcrowd.tasks.pairwise.pairs import LEFT, RIGHT, TIE, Pairs, runs_against
from pplcrowd.tasks.review import WRONG, Answer, Gain, Measure, Review, Section, Table, Vote, Words
from pplcrowd.tasks.scoring import PRIOR_LABELS, Validation, number_column, shared_items
from pplcrowd.wording import percent, ranged, spec_for

_DOUBTFUL = 0.5  # sd, as a share of the sd of all the scores
_N_TOP = 5
_MOVED = 0.25  # of a group's length
_SETTLED = 3  # standard deviations between two scores
_RIVALS = 300  # gold items that each item's place is checked against


class ComparisonReview(Review):
    words = Words(
        label="score",
        labels="comparisons",
        classes="",
        votes="Record",
        baseline="win rate",
        doubt="a score whose likely error is over half the spread of all the scores",
        doubtful="The scores of these items are the least certain, as they were compared seldom, or only with far "
        "better or far worse items. A score is usually within two standard deviations (sd) of the truth.",
        overruled="Allowing for how strong their rivals were and for who judged them moves these items by over a "
        "quarter of the ranking from where their share of wins would put them. The largest move comes first.",
        new_items="of pairs of new items like these will be put in the right order by the model",
        no_sheet="Comparisons have no review sheet. Have an expert compare some pairs, add their rows to the labels, "
        "and name them with --expert.",
    )
    meaning = "Accuracy is how often an annotator chooses the better item of a typical pair, ties left out."
    measure = Measure("accuracy", "Accuracy", meaning, chance=0.5)
    least_doubt = 1e-12

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs.of(self.labels)

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(R, 3) how often each annotator gave each outcome."""
        cell = 3 * self.labels.annotator + self.labels.label
        return np.bincount(cell, minlength=3 * self.labels.n_annotators).reshape(-1, 3)

    @property
    def n_units(self) -> int:
        return self.labels.n_labels if _asks_again(self.labels) else self.labels.n_items

    @staticmethod
    def questions(labels: Annotations, symmetric: bool = False) -> Annotations:
        """A question is a pair and its prompt, whichever item was on the left."""
        sides, rows = np.stack([labels.item, labels.further["right"]]), np.arange(labels.n_labels)
        prompt, prompts = pd.factorize(pd.Series(_prompts(labels), rows), use_na_sentinel=False)
        turned, shape = sides[0] > sides[1], (labels.n_items, labels.n_items, len(prompts))
        if symmetric:  # so that the order of the ids cannot make one outcome the usual one
            rows, turned = np.tile(rows, 2), np.r_[turned, ~turned]
        parts = *np.where(turned, sides[::-1, rows], sides[:, rows]), prompt[rows]
        keys, item = np.unique(np.ravel_multi_index(parts, shape), return_inverse=True)
        ids = pd.MultiIndex([labels.item_ids, labels.item_ids, prompts], np.unravel_index(keys, shape))
        who, label = labels.annotator[rows], np.where(turned, RIGHT - labels.label[rows], labels.label[rows])
        return replace(labels, item=item, annotator=who, label=label, item_ids=ids, further={})

    @cached_property
    def facts(self) -> Facts:
        """An answer is one of three classes."""
        return ClassFacts(self.result)

    def losses(self, against_gold: bool) -> np.ndarray | None:
        """Whether they chose the item with the lower score. A tie says nothing."""
        score, labels = self.result.items["score"].to_numpy(), self.labels
        is_wrong = (labels.label == LEFT) != (score[labels.item] > score[labels.further["right"]])
        return None if against_gold else np.where(labels.label == TIE, np.nan, is_wrong)

    def about_labels(self, figures: Figures) -> Answer:
        assert figures.label_quality is not None
        wrong = figures.label_quality.scaled("wrong pairs", -1, 1)
        pairs = "pairs of items" if self.pairs.n_groups == 1 else "pairs of items within a group"
        return Answer.of(WRONG, wrong, f"of all {pairs} are probably ranked in the wrong order")

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The items whose scores share a scale, best first, with the `low` and `high` end of each score."""
        table = self.result.items[self.pairs.group == 0].sort_values("score", ascending=False, kind="stable")
        reach = ndtri(INTERVAL[1]) * table["sd"]
        return table.assign(low=table["score"] - reach, high=table["score"] + reach)

    def about_shares(self, figures: Figures) -> Answer:
        """Comparisons have no classes, so this gives the best items."""
        n, rows = self.pairs.n_groups, self.ranking[["score", "low", "high"]][:_N_TOP]
        remark = f"These are from the largest of {n:,} groups that were never compared with each other."
        text = f"{{:{spec_for(self.ranking['score'].std())}}}".format
        return Answer("The highest scores", rows=rows, text=text, basis=MODEL, remark=remark * (n > 1))

    def warnings(self) -> list[str]:
        found, sizes = [], np.bincount(self.pairs.group)
        if len(sizes) > 1:
            each = f"{sizes[-1]:,} to " * int(sizes[-1] < sizes[0]) + count(sizes[0], "item")
            advice = "compare a score or a rank only with those of its own group"
            if self.gold.is_sample or self.result.has_features:
                advice = "differences between groups rest on the features or the random gold alone"
            found.append(
                f"The items fall into {len(sizes):,} groups, of {each}, that were never compared with each other. "
                f"No comparison puts their scores on one scale, so {advice}. "
                "The run's groups.csv lists the groups. To link them, compare a few items across groups."
            )
        if runs_against(self.pairs.win_rate, self.gold.value):
            found.append(
                "The items with the higher gold mostly lose their comparisons. A higher gold score must mean a better "
                "item, so if yours are ranks with 1 for the best, negate them and fit again."
            )
        return found

    def sections(self) -> list[Section]:
        spec = spec_for(self.ranking["score"].std())
        ranks = "{rank:,} ({rank_low:,} to {rank_high:,})" if "rank_low" in self.ranking else "{rank:,}"
        columns = {"Item": "{item}", "Rank": ranks, "Score": ranged("score", spec)}
        table = Table("", self.ranking.reset_index(names="item"), columns | {"Comparisons": "{n_labels:,}"})
        text = f"Every range is a 90% interval. {self.about_shares(Figures()).remark}"
        return [Section("ranking", "Ranking", text, tables=[table])]

    def trials(self) -> np.ndarray:
        return (self.outcomes[:, LEFT] + self.outcomes[:, RIGHT]).clip(min=1)

    def habits(self) -> Mapping[Any, str]:
        """Beyond luck, and beyond the crowd's own share, since the better item may mostly be shown on one side."""
        found, outcomes = {}, self.outcomes.copy()
        outcomes[self.result.details.get("sides_sorted", [])] = 0
        habits = {TIE: "Calls a tie", LEFT: "Chooses the left item", RIGHT: "Chooses the right item"}
        for outcome, habit in habits.items():
            given, n = outcomes[:, outcome], outcomes.sum(1) - (outcome != TIE) * outcomes[:, TIE]
            usual = given.sum() / max(1, n.sum())
            clear = (given > (usual + 0.15) * n) & (bdtrc(given - 1, n, usual) < 0.1 / max(10, len(n)))
            for name, own in zip(self.labels.annotator_ids[clear], given[clear] / n[clear], strict=True):
                found[name] = f"{habit} {percent(own)} of the time, where the crowd does so {percent(usual)}."
        return found

    @cached_property
    def items(self) -> pd.DataFrame:
        table = self.result.items.assign(group=self.pairs.group + 1, win_rate=self.pairs.win_rate)
        score, wins = (table.groupby("group")[name] for name in ("score", "win_rate"))
        # Items with equal win rates could stand anywhere among themselves.
        moved = score.rank() - score.rank().clip(wins.rank("min"), wins.rank("max"))
        table = table.assign(places_moved=moved, gold=self.gold.known, doubt=table["sd"], surprise=abs(moved))
        table["doubtful"] = table["sd"] > _DOUBTFUL * table["score"].std(ddof=0)
        return table.assign(overruled=moved.abs() > np.maximum(1, _MOVED * score.transform("size")))

    def cells(self, row: Mapping[str, Any]) -> dict[str, str]:
        cells = f"{row['score']:z.3g}", f"{row['sd']:.2g}", f"{row['rank']:,}", f"{row['win_rate']:.0%}"
        return dict(zip(("Inferred", "± sd", "Rank", "Win rate"), cells, strict=True))

    def votes(self, place: int) -> list[Vote]:
        record = zip(("won", "tied", "lost"), self.pairs.record[place].tolist(), strict=True)
        return [(name, n, False) for name, n in record if n]

    def gain(self) -> Gain:
        return ComparisonGain(self.result, self.pairs.group)


def _prompts(labels: Annotations) -> Any:
    return None if labels.label_table is None else labels.label_table.get("prompt")


def _asks_again(labels: Annotations) -> bool:
    """Whether a pair stands for many questions, as two systems do, so that one annotator may judge it again."""
    return _prompts(labels) is not None or 2 * labels.n_repeats > labels.n_labels


class ComparisonGain:
    """The fall in the variances v of the two scores: (v₁² + v₂²) / (v₁ + v₂ + 1 / information).

    As in a Swiss tournament, an item is on offer with one neighbour in its group's ranking. If pairs may be asked
    again, all the neighbours whose order is not settled are.
    """

    def __init__(self, result: Result, group: np.ndarray) -> None:
        labels, table, self.unit_size = result.annotations, result.annotators, result.details["log_odds_unit"]
        score, sd = result.items[["score", "sd"]].to_numpy().T / self.unit_size
        self.variance, again = sd**2, _asks_again(labels)
        near = np.sort(_neighbours(score, group, self.variance, again))
        asked = np.sort(np.c_[labels.item, labels.further["right"]])
        codes, place = np.unique(np.r_[asked, near] @ [len(score), 1], return_inverse=True)
        self.unit, offered = None if again else place[: len(asked)], place[len(asked) :]
        # Which item is on the left alternates, so that a liking for one side favours none.
        sides = np.divmod(codes, len(score))
        self.sides = np.where(np.arange(len(codes)) % 2, sides[::-1], sides)
        self.ids = pd.MultiIndex([labels.item_ids] * 2, self.sides, names=["left", "right"])
        chance = expit(np.subtract(*score[self.sides]))
        self.information = chance * (1 - chance) * np.isin(np.arange(len(codes)), offered)
        # Someone who chooses the wrong way round would inform the model, but nobody would want to hire them.
        reliability = table.get("reliability", 2 * table["accuracy"] - 1).clip(lower=0).to_numpy()
        self.weight = np.append(reliability, np.median(reliability)) ** 2
        self.doubt = self._falls(np.arange(len(codes)), self.weight.argmax()).sum(0) * self.unit_size**2

    def worth(self, unit: int, annotators: np.ndarray) -> np.ndarray:
        return self._falls([unit], annotators).sum(0) * self.unit_size**2

    def ask(self, unit: int, annotator: int) -> None:
        self.variance[self.sides[:, unit]] -= self._falls([unit], annotator)[:, 0]

    def _falls(self, units: Any, who: Any) -> np.ndarray:
        """(2, ...) in the variance of the left and of the right score."""
        variance, told = self.variance[self.sides[:, units]], self.information[units] * self.weight[who]
        return variance**2 * told / (1 + told * variance.sum(0))


def _neighbours(score: np.ndarray, group: np.ndarray, variance: np.ndarray, both: bool) -> np.ndarray:
    """(pairs, 2) each group's first item with its second, its third with its fourth, and so on."""
    order = np.lexsort((score, group))
    if both:
        near = np.c_[order[:-1], order[1:]][np.diff(group[order]) == 0]
        is_open = np.diff(score[near])[:, 0] < _SETTLED * np.sqrt(variance[near].sum(1))
        return near[is_open] if is_open.any() else near
    table = pd.DataFrame({"group": group, "variance": variance}).iloc[order]
    is_odd = np.bincount(group)[table["group"]] % 2 == 1
    # In a group of odd size the surest item sits out, of those that leave the others next to each other.
    spare = table[is_odd & (table.groupby("group").cumcount() % 2 == 0)].groupby("group")["variance"].idxmin()
    return table.index.drop(spare).to_numpy().reshape(-1, 2)


class HeldOutComparisons(Validation):
    """Beliefs are each item's score and its group. Those on a held-out label are the left item's, and its lead."""

    methods, methods_with_features = ("win-rate", "auto", "bradley-terry"), ("bradley-terry", "auto")
    score_meaning = "log probability of each held-out choice"
    gold_meaning = "share of pairs in the right order"

    def folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """Without features comparisons are held out, by prompt if any. With them, those within a fold of items are."""
        pairs, left, right = Pairs.of(self.labels), self.labels.item, self.labels.further["right"]
        if self.X is not None:
            self.item_fold = pairs.deal(n_folds, rng)
            return np.where(self.item_fold[left] == self.item_fold[right], self.item_fold[left], -1)
        prompts = _prompts(self.labels)
        unit = np.arange(len(left)) if prompts is None else pd.factorize(prompts, use_na_sentinel=False)[0]
        fold = rng.permutation(unit.max() + 1)[unit] % n_folds
        return np.where(np.minimum(*pairs.n_labels[[left, right]]) > 1, fold, -1)

    def held_out(self, estimator: Any, held_out: np.ndarray) -> np.ndarray:
        left, right, size = self.labels.item, self.labels.further["right"], self.labels.n_items
        if self.X is None:  # an item that was held out altogether is taken for an average one
            score = self.fit(estimator, ~held_out).items["score"]
            score = score.reindex(range(size), fill_value=score.mean()).to_numpy()
        else:
            unseen = self.item_fold == self.item_fold[left[held_out][0]]
            self.fit(estimator, ~unseen[left] & ~unseen[right])
            score = estimator.predict(take(self.X, np.arange(size)))
        return np.c_[score[left], np.zeros(len(left)), score[left] - score[right]][held_out]

    def inferred(self, result: Result) -> np.ndarray:
        return np.c_[result.items["score"], Pairs.of(result.annotations).group]

    def predictive(self, beliefs: np.ndarray, labels: Annotations, known: np.ndarray) -> np.ndarray:
        """The log odds are the lead, times the annotator's agreement, times a factor. A tie is half of each choice."""
        who, share = labels.annotator, (1 + TIE - labels.label) / 2
        agreement = (TIE - labels.label) * np.sign(beliefs[:, 2])
        totals = np.bincount(who, agreement * known) + PRIOR_LABELS * agreement[known].mean()
        lead = beliefs[:, 2] * (totals / (np.bincount(who, known) + PRIOR_LABELS))[who]
        lead = lead / (np.abs(lead).mean() or 1)

        def scores(factor: float) -> np.ndarray:
            return share * log_expit(factor * lead) + (1 - share) * log_expit(-factor * lead)

        return scores(minimize_scalar(lambda factor: -scores(factor)[known].mean(), bounds=(0, 20)).x)

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """The share of the other items in its group that each item is on the right side of."""
        shares, known = np.full(len(truth), np.nan), np.flatnonzero(~np.isnan(truth))
        known = known[np.argsort(beliefs[known, 1], kind="stable")]
        for rows in np.split(known, np.flatnonzero(np.diff(beliefs[known, 1])) + 1):
            right, n = np.zeros(len(rows)), np.zeros(len(rows))
            for rival in rows[:: 1 + len(rows) // _RIVALS]:
                order = np.sign(truth[rows] - truth[rival])
                right += order * np.sign(beliefs[rows, 0] - beliefs[rival, 0])
                n += order != 0
            shares[rows] = 0.5 + 0.5 * right / np.where(n > 0, n, np.nan)
        return shares


def ranking_scores(scores: pd.Series, gold: pd.Series, groups: pd.Series | None = None) -> dict[str, float]:
    """Kendall's tau-b and Spearman's rho on the items that have gold. With `groups`, their means over the groups."""
    rows, gold = shared_items(scores.index, gold)
    group = 0 if groups is None else groups.to_numpy()[match_ids(gold.index, groups.index)]
    table = gold.astype(float).to_frame("gold").assign(score=scores.to_numpy(float)[rows], group=group)
    parts = [part[["score", "gold"]] for _, part in table.groupby("group") if part["gold"].nunique() > 1]
    if not parts:
        where = "" if groups is None else " of one group"
        raise InputError(f"No two scored items{where} differ in their gold, so there is no order to check.")
    found: dict[str, float] = {"n_items": sum(map(len, parts))}
    if groups is not None:
        found["n_groups"] = len(parts)
    for name, method in (("kendall_tau", "kendall"), ("spearman_rho", "spearman")):
        found[name] = float(np.nansum([part.corr(method).at["score", "gold"] for part in parts]) / len(parts))
    return found


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    """Where the gold has a column `group`, items are held only against those of their own."""
    table, truths = read_table(path, encoding), read_table(gold, encoding)
    item, group = find_column(truths, "item"), pick("group", truths.columns)
    groups = None if item is None or group is None else truths.set_index(item)[group]
    scores = number_column(table, "score", pd.Index(table["item"]))
    return ranking_scores(scores, read_gold(gold, "pairwise", encoding=encoding), groups)


REVIEW, VALIDATION = ComparisonReview, HeldOutComparisons
