"""Each item's share of wins, with a tie as half a win. It takes no account of whom the item met."""

import numpy as np

from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.pairwise.estimates import counted_annotators, item_table
from pplcrowd.tasks.pairwise.pairs import Pairs, gold_scores


def _fit(problem: Problem) -> Fitted:
    labels = problem.data.annotations
    pairs = Pairs.of(labels)
    rate, n = pairs.win_rate, pairs.n_labels
    smoothed = (rate * n + 1) / (n + 2)
    score, gain, sd = rate, 1.0, np.sqrt(smoothed * (1 - smoothed) / n)
    if (gold := gold_scores(labels)) is not None:  # the rates get the gold's mean and sd on its items
        known = ~np.isnan(gold)
        gain = (gold[known].std() or 1) / (rate[known].std() or 1)
        score, sd = gold[known].mean() + gain * (rate - rate[known].mean()), gain * sd
    items, annotators = item_table(labels, pairs, score, sd), counted_annotators(labels, rate)
    # Near a half, a probability rises by a quarter for each unit of log odds.
    return Fitted(Estimates(items, annotators, details={"log_odds_unit": float(gain / 4)}))


WIN_RATE = Procedure(_fit, lambda _: None)
