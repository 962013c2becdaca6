"""The tables of a fit to comparisons, and the method `win-rate`. With gold, the scores are on its scale."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import to_host
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.results.gold import Gold
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws
from pplcrowd.tasks.pairwise.design import clusters, design_effect
from pplcrowd.tasks.pairwise.pairs import TIE, Pairs, independent_draws, rank_interval


class Line(NamedTuple):
    """A true score is `offset + gain * score`, give or take `shared`. Each is a number, or draws (S, 1)."""

    offset: Any = 0.0
    gain: Any = 1.0
    shared: Any = 0.0


def on_gold_scale(gold: Gold, score: np.ndarray, sd: np.ndarray, draws: Mapping[str, Tensor]) -> Line:
    """The line in the `draws` of a model with random gold. Other gold gives its items' scores its mean and sd."""
    if "shift" in draws:
        value = gold.value[gold.random]
        shift, gain, shared = (
            (value.std() or 1) * to_host(draws[name]).reshape(-1, 1) for name in ("shift", "gain", "shared")
        )
        return Line(value.mean() + shift, gain, shared)
    if not gold.known.any():
        return Line()
    value, score = gold.value[gold.known], score[gold.known]
    gain = value.std() / np.sqrt(score.var() + np.mean(sd[gold.known] ** 2) + 1e-12) or 1.0
    return Line(value.mean() - gain * score.mean(), gain)


def score_table(ids: pd.Index, score: np.ndarray, sd: np.ndarray) -> pd.DataFrame:
    """score, sd, and rank, which is 1 for the highest score."""
    columns = {"score": score, "sd": sd, "rank": rankdata(-score, method="min").astype(np.int64)}
    return pd.DataFrame(columns, index=ids.rename("item"))


def item_table(
    labels: Annotations, pairs: Pairs, score: np.ndarray, errors: np.ndarray, line: Line
) -> tuple[pd.DataFrame, np.ndarray]:
    """`score_table` with n_labels and the ranks' intervals, and (S, N) draws of the true scores. Gold is exact."""
    gold, true = Gold.of(labels), line.offset + line.gain * (score + errors.T)
    mean = np.mean(line.offset) + np.mean(line.gain) * score
    sd = np.sqrt(np.mean((true - mean) ** 2, 0) + np.mean(line.shared**2))
    if gold.known.any():
        true += line.shared * np.random.default_rng(0).standard_normal(true.shape)
        mean, sd, true = (
            np.where(gold.known, *each) for each in ((gold.value, mean), (0, sd), (gold.value, true))
        )
    table, (low, high) = score_table(labels.item_ids, mean, sd), rank_interval(true)
    ranks = {"rank_low": np.minimum(low, table["rank"]), "rank_high": np.maximum(high, table["rank"])}
    return table.assign(n_labels=pairs.n_labels, **ranks), true


def counted_annotators(labels: Annotations, score: np.ndarray) -> pd.DataFrame:
    """For methods with no model of annotators: how often each chose the higher score, the left side, and a tie."""
    sign, who = TIE - labels.label, labels.annotator
    agreement = sign * np.sign(score[labels.item] - score[labels.further["right"]])
    n_decided, excess = np.bincount(who, np.abs(sign)), np.bincount(who, sign)
    counted = {
        "accuracy": 0.5 + 0.5 * np.bincount(who, agreement) / np.maximum(n_decided, 1),
        "left_bias": np.log((n_decided + excess + 2) / (n_decided - excess + 2)),
        "tie_rate": 1 - n_decided / np.bincount(who),
    }
    return annotators_from_draws(labels, {name: values[None] for name, values in counted.items()})


def _fit_win_rate(problem: Problem) -> Fitted:
    """Each item's share of wins, with a tie as half a win. It takes no account of whom the item met."""
    labels = problem.data.annotations
    if labels.experts is not None:
        problem.warn(
            "win-rate counts only the other annotators' verdicts. To use the experts', take the method auto."
        )
    pairs, effect = Pairs.of(labels), np.ones(labels.n_labels)
    rate, n, pair = pairs.win_rate, pairs.n_labels, pairs.labels.item
    for cluster in clusters(labels):
        residual = (TIE - labels.label) / 2 - (pairs.difference @ rate)[pair]
        effect = np.maximum(effect, design_effect(labels, cluster, residual, np.ones(len(pair))))
    smoothed = (rate * n + 1) / (n + 2)
    sd = np.sqrt(smoothed * (1 - smoothed) * pairs.per_item(np.bincount(pair, effect))) / n
    line, errors = on_gold_scale(Gold.of(labels), rate, sd, {}), independent_draws(0 * sd, sd).T
    items = item_table(labels, pairs, rate, errors * (sd / np.sqrt(np.mean(errors**2, 1)))[:, None], line)[0]
    # Near a half, a probability rises by a quarter for each unit of log odds.
    details = {"log_odds_unit": float(line.gain / 4), "design_effect": float(effect.mean())}
    return Fitted(Estimates(items, counted_annotators(labels, rate), details=details))


WIN_RATE = Procedure(_fit_win_rate, lambda _: None)
