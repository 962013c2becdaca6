"""Which judges are needed: agreement with experts, the smallest good panel and the alternative annotator test."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr
from scipy.stats import false_discovery_control

from pplcrowd.analysis.runs import review_of
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.results.facts import Facts
from pplcrowd.tasks.review import Review

FEWEST = 30
"""Questions, for a panel and for each expert in the test."""
EPSILON, _FALSE_DISCOVERIES = 0.2, 0.05
_MOST_JUDGES, _MOST_QUESTIONS, _FOLDS = 30, 5000, 10


def review_judges(run: Any) -> pd.DataFrame:
    """How well each judge stands in for the experts or, in a run without experts, for the gold.

    A judge is an annotator who answered at least half of the 30 or more questions that the experts did. If some of
    the gold is a random draw, only that is used. Tagging and boxes have no judges.

    A panel's verdict is a weighted vote, with weights fitted to the experts by least squares, and judges join it in
    the order that helps most. The smallest panel is the first whose loss in 10-fold cross-validation is within one
    standard error of the best one's.

    The alternative annotator test (Calderon, Reichart and Dror 2025) leaves out each expert in turn, and asks whether
    they or the judge are nearer to the other experts. The judge wins against an expert if a one-sided t-test shows
    that the expert's advantage is under 0.2, at a false discovery rate of 5% (Benjamini and Yekutieli).

    Args:
        run: a fitted estimator or a run folder.

    Returns:
        A row for each judge, best first, and none if there are no judges. `n` counts their questions, `loss` is their
        mean disagreement with the experts (for ratings, their absolute error), and `in_panel` marks the smallest
        panel. `attrs["panel_loss"]` has the cross-validated loss of a panel of 1, 2, ... judges. With three experts
        who each share 30 questions with the judge and another expert, `winning_rate` is the share of the experts
        that the judge wins against, and the judge can replace one if it is 0.5 or more. `advantage_probability` is
        how often the judge is at least as near to the other experts as one of them is.
    """
    review, table = review_of(run), pd.DataFrame(columns=["n", "loss", "in_panel"])
    if (found := _answers(review)) is None:
        return table
    (judges, experts), facts = found, review.facts
    votes, reference = (np.stack([_values(facts, each[name]) for name in each], 1) for each in found)
    truth = np.nanmean(reference, 1)
    losses = np.stack([_loss(facts, each, truth) for each in votes.swapaxes(0, 1)], 1)
    panel, panel_loss = _smallest_panel(facts, votes, truth)
    table = pd.DataFrame({"n": judges.count(), "loss": np.nanmean(losses, 0)}).rename_axis("annotator")
    table["in_panel"] = np.isin(np.arange(len(table)), panel)
    if experts.shape[1] >= 3:
        tests = [_alternative_test(review, each, reference) for each in votes.swapaxes(0, 1)]
        table[["winning_rate", "advantage_probability"]] = tests
    table = table.sort_values("loss", kind="stable")
    table.attrs["panel_loss"] = panel_loss
    return table


def _answers(review: Review) -> list[pd.DataFrame] | None:
    """The judges' answers and the experts', each with a row for every question and a column for every annotator."""
    labels, gold = review.labels, review.gold
    if labels.experts is None and (not gold.known.any() or labels.further):
        return None
    if (asked := review.questions(labels)) is None or review.facts.unit is not None:
        return None
    if (experts := labels.experts and review.questions(labels.experts)) is not None:
        theirs = _long(experts, asked)
    else:
        used = np.flatnonzero(gold.random if gold.is_sample else gold.known)
        theirs = pd.DataFrame({"question": used, "annotator": "gold", "answer": gold.value[used]})
    questions = np.random.default_rng(0).permutation(theirs["question"].unique())[:_MOST_QUESTIONS]
    ours = _long(asked, asked).loc[lambda rows: rows["question"].isin(questions)]
    n = ours.groupby("annotator")["question"].nunique().nlargest(_MOST_JUDGES)
    if len(questions) < FEWEST or 2 * n.max() < len(questions):
        return None
    tables = ours[ours["annotator"].isin(n.index[2 * n >= len(questions)])], theirs
    return [each.pivot_table("answer", "question", "annotator", "last").reindex(questions) for each in tables]


def _long(labels: Annotations, asked: Annotations) -> pd.DataFrame:
    """The labels whose questions and answers are among those of `asked`, in its numbering."""
    ids, known = labels.item_ids, asked.item_ids
    question = (known.get_indexer(ids) if ids.nlevels > 1 else match_ids(ids, known))[labels.item]
    table = pd.DataFrame({"question": question, "annotator": labels.annotator_ids[labels.annotator]})
    if asked.classes is None:
        return table.assign(answer=labels.label)[question >= 0]
    answer = match_classes(np.asarray(labels.classes), asked.classes)[labels.label]
    return table.assign(answer=answer)[(question >= 0) & (answer >= 0)]


def _values(facts: Facts, answers: pd.Series) -> np.ndarray:
    """(Q, K) the numbers of the answers, and NaN where there is none."""
    values = facts.values(answers.fillna(0).to_numpy(facts.labels.label.dtype))
    return np.where(answers.isna().to_numpy()[:, None], np.nan, values)


def _loss(facts: Facts, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(Q,) of the best answer under each of the beliefs, and NaN where there are none."""
    return np.where(np.isnan(beliefs[:, 0]), np.nan, facts.loss(facts.decide(beliefs), truth))


def _smallest_panel(facts: Facts, votes: np.ndarray, truth: np.ndarray) -> tuple[list[int], list[float]]:
    """Its judges, and each size's cross-validated loss. `votes` are (Q, R, K), and a missing one counts as usual."""
    fold, losses = np.arange(len(truth)) % _FOLDS, np.zeros(votes.shape[:2])
    for held_out in fold == np.arange(_FOLDS)[:, None]:
        for size, (_, beliefs) in enumerate(_panels(votes, truth, ~held_out)):
            losses[held_out, size] = _loss(facts, beliefs[held_out], truth[held_out])
    excess = losses - losses[:, [losses.mean(0).argmin()]]
    size = int(np.argmax(excess.mean(0) <= excess.std(0) / np.sqrt(len(truth))))
    return _panels(votes, truth, fold >= 0)[size][0], losses.mean(0).tolist()


def _panels(votes: np.ndarray, truth: np.ndarray, seen: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
    """Forward selection on the questions that are `seen`. For each size, the judges and their beliefs (Q, K)."""
    x, usual = np.nan_to_num(votes - np.nanmean(votes[seen], 0)), truth[seen].mean(0)
    gram, target = np.einsum("qrk,qsk", x[seen], x[seen]), np.einsum("qrk,qk", x[seen], truth[seen] - usual)
    gram += np.diag(np.diag(gram) / seen.sum() + 1e-12)  # a ridge of one question, as judges may be copies

    def weights(panel: list[int]) -> np.ndarray:
        return np.linalg.solve(gram[np.ix_(panel, panel)], target[panel])

    found, panel = [], list[int]()
    for _ in target:
        larger = [[*panel, judge] for judge in range(len(target)) if judge not in panel]
        panel = max(larger, key=lambda each: weights(each) @ target[each])
        found.append((panel, usual + weights(panel) @ x[:, panel]))
    return found


def _alternative_test(review: Review, judge: np.ndarray, experts: np.ndarray) -> tuple[float, float]:
    """The winning rate and the advantage probability of the answers `judge`, (Q, K), against `experts`, (Q, H, K)."""
    answered, p_values, advantages = ~np.isnan(experts[..., 0]), [], []
    for expert in range(experts.shape[1]):
        if (rows := answered[:, expert] & (answered.sum(1) > 1) & ~np.isnan(judge[:, 0])).sum() < FEWEST:
            continue
        others = np.nanmean(np.delete(experts[rows], expert, 1), 1)
        behind = review.distance(judge[rows], others) - review.distance(experts[rows, expert], others)
        lead = np.sign(behind.round(9))  # 1 where the expert is nearer to the others
        error = max(lead.std(ddof=1), 1e-9) / np.sqrt(len(lead))
        p_values.append(stdtr(len(lead) - 1, (lead.mean() - EPSILON) / error))
        advantages.append(np.mean(lead <= 0))
    if len(p_values) < 3:
        return np.nan, np.nan
    wins = false_discovery_control(p_values, method="by") <= _FALSE_DISCOVERIES
    return wins.mean(), float(np.mean(advantages))
