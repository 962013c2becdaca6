"""How a result with classes is reviewed and scored."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from scipy.stats import rankdata

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold import check_gold_classes, read_gold
from pplcrowd.data.ids import match_classes
from pplcrowd.data.io.tables import read_table
from pplcrowd.results.figures import MODEL, Figure, Figures
from pplcrowd.results.means import sums
from pplcrowd.results.tables import most_likely
from pplcrowd.tasks.classification.gain import class_gain
from pplcrowd.tasks.review import NEW_ITEMS, Answer, Gain, Measure, Review, count_wrong
from pplcrowd.tasks.scoring import (
    LEAST_PROBABILITY,
    PRIOR_LABELS,
    Validation,
    probability_columns,
    shared_items,
)
from pplcrowd.wording import percent, short

CHANCE_ALPHA = 0.04  # that of two classes and annotators who are right 60% of the time; 65% gives 0.09
_SETTLING_GOLD = 10
_FEWEST_OVERRULED = 5
_UNANIMOUS_SHARE, _LONE_SHARE = 0.05, 0.3  # of such items, overruled
_MOVED_SHARE = 0.15  # of all items, from some classes to others
_VOTE_SHARES = (0, 0.3, 0.7)
_POWERS, _EM_STEPS, _SAMPLE = (0.25, 0.5, 1, 2, 4, 8), 10, 20_000


class ClassReview(Review):
    @cached_property
    def measure(self) -> Measure:  # type: ignore[override]
        meaning = "Accuracy is the estimated chance that an annotator's label is right."
        return Measure("accuracy", "Accuracy", meaning, (), "gold_accuracy", 1 / self.labels.n_classes)

    @cached_property
    def _leaders(self) -> sparse.csr_array:
        """(N, C) the votes of the classes that have most on each item."""
        labels = self.labels
        cells, shape = (labels.item, labels.label), (labels.n_items, labels.n_classes)
        votes = sparse.csr_array((np.ones(labels.n_labels, np.int32), cells), shape)
        votes.data *= votes.data == votes.max(axis=1).toarray().repeat(np.diff(votes.indptr))
        votes.eliminate_zeros()
        return votes

    def about_labels(self, figures: Figures) -> Answer:
        quality, n = figures.label_quality, self.labels.n_items
        assert quality is not None
        meaning = f"of the {n:,} inferred {self.words.label}s ({1 - quality.value:.1%}) are probably wrong"
        rough = "This is only rough, as the vote takes the share of dissent for the chance of a mistake."
        is_rough = self.result.method == "majority-vote" and quality.basis == MODEL
        return count_wrong(quality, n, meaning, rough if is_rough else "")

    def about_model(self, quality: Figure) -> Answer:
        times, words = np.bincount(self.result.label_codes), self.words
        commonest, share = short(self.answer_name(times.argmax()), 30), percent(times.max() / times.sum())
        meaning = f"of new {words.item}s like these will get the right {words.label} from the model"
        remark = f"Always answering “{commonest}” would match {share} of the inferred {words.label}s."
        return Answer.of(NEW_ITEMS, quality, meaning, remark=remark)

    def habits(self) -> dict[Any, str]:
        """Each annotator's commonest mistake among those made 4 times and on a fifth of a class."""
        labels = self.labels
        cells = {"who": labels.annotator, "true": self.result.label_codes[labels.item], "given": labels.label}
        table = pd.DataFrame(cells).value_counts(ascending=True).reset_index(name="n")
        table["of"] = table.groupby(["who", "true"])["n"].transform("sum")
        return {
            labels.annotator_ids[who]: f"Took “{short(self.answer_name(true), 30)}” for "
            f"“{short(self.answer_name(given), 30)}” {n:,} times out of {of:,}."
            for who, true, given, n, of in table.query("true != given and n >= 4 and 5 * n >= of").to_numpy()
        }

    @cached_property
    def items(self) -> pd.DataFrame:
        leaders, best = self._leaders, self.result.label_codes
        n_leaders = np.diff(leaders.indptr)
        overruled = (leaders[np.arange(len(best)), best] == 0) & (n_leaders > 0)
        best[overruled] = leaders.indices[leaders.indptr[:-1][overruled]]
        majority = pd.Categorical.from_codes(best, pd.Index(self.labels.classes))
        return self.flagged(self.result.items, majority=majority, tied=n_leaders > 1, overruled=overruled)

    def warnings(self) -> list[str]:
        """Chance is judged on raw agreement, as a fit would call a crowd that is below it good and swap the classes."""
        labels, drawn = self.labels, self.gold.value[self.gold.random]
        is_settled = len(drawn) >= _SETTLING_GOLD and len(set(drawn)) >= labels.n_classes - 1
        # Agreement by chance varies less with more classes.
        if is_settled or not (alpha := self.alpha()[0]) < CHANCE_ALPHA / np.sqrt(labels.n_classes - 1):
            return self.departures()
        return [
            f"The crowd looks no better than chance (Krippendorff's alpha is {alpha:.3f}), so the labels cannot "
            "tell which class is which, and the classes may be swapped in every result. Give the true labels "
            f"of {max(_SETTLING_GOLD, 2 * labels.n_classes)} random items that cover the classes (--gold with "
            "--random-gold) to settle it.",
            *self.departures(),
        ]

    def departures(self) -> list[str]:
        """Only gold can tell whether the fit or the votes are right, so a random sample of it ends the warning."""
        if self.gold.is_sample or self.gold.known.all():
            return []
        items, noun, found = self.items[~self.gold.known], self.words.item, []
        n_votes, overruled = items["n_labels"], items["overruled"]
        unanimous = (self._leaders.max(axis=1).toarray()[~self.gold.known] == n_votes) & (n_votes > 1)
        for among, share, kind in (
            (unanimous, _UNANIMOUS_SHARE, "on which all the annotators agree"),
            (n_votes == 1, _LONE_SHARE, "that have one label"),
        ):
            if (n := overruled[among].sum()) >= max(_FEWEST_OVERRULED, share * among.sum()):
                found.append(f"It overrules {n:,} of the {among.sum():,} {noun}s {kind}.")
        codes = self.result.label_codes[~self.gold.known], items["majority"].cat.codes
        ours, theirs = (np.bincount(each, minlength=self.labels.n_classes) / len(items) for each in codes)
        if (moved := np.abs(ours - theirs)).sum() / 2 > _MOVED_SHARE and overruled.sum() >= _FEWEST_OVERRULED:
            found.append(
                f"It gives “{short(self.answer_name(at := moved.argmax()), 40)}” to {ours[at]:.0%} of the {noun}s, "
                f"where the majority vote gives it to {theirs[at]:.0%}."
            )
        advice = (
            "That is right if the annotators are biased, and wrong if the model does not suit how they were given "
            f"their work. The true labels of 50 to 100 random {noun}s (--gold with --random-gold) would settle it."
        )
        return [" ".join(["This fit is far from the votes.", *found, advice])] if found else []

    def gain(self) -> Gain:
        return class_gain(self.result)


class HeldOutClasses(Validation):
    methods: tuple[str, ...] = ("majority-vote", "auto", "dawid-skene", "one-coin", "glad")
    methods_with_features: tuple[str, ...] = ("majority-vote", "auto", "dawid-skene", "lfcx", "crowd-layer")

    def held_out(self, estimator: Any, held_out: np.ndarray) -> np.ndarray:
        """Without features, the beliefs are followed by the item's other votes.

        Split votes mark an ambiguous item, on which the next answer is open even if the true class is not. Every
        method is given that, or the plain vote would win on it alone.
        """
        beliefs, labels = super().held_out(estimator, held_out), self.labels
        if self.X is not None:
            return beliefs
        votes = sums(
            np.eye(labels.n_classes)[labels.label], np.where(held_out, -1, labels.item), labels.n_items
        )
        return np.c_[beliefs, (votes / votes.sum(1, keepdims=True).clip(min=1))[labels.item[held_out]]]

    def predictive(self, beliefs: np.ndarray, labels: Annotations, known: np.ndarray) -> np.ndarray:
        own, votes = beliefs[:, : labels.n_classes], beliefs[:, -labels.n_classes :]
        shares = _VOTE_SHARES if self.X is None else (0,)
        found = [
            answer_scores(own + share * (votes - own), labels.annotator, labels.label, known)
            for share in shares
        ]
        return max(found, key=lambda scores: scores[known].sum())

    def against_gold(self, beliefs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.where(truth >= 0, most_likely(beliefs) == truth, np.nan)


def answer_scores(beliefs: np.ndarray, who: np.ndarray, given: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(L,) the log of Σ_t p_t π_who[t, given], where p is `beliefs`, (L, C), raised to a power and normalised.

    The power and the confusions π are fitted to the `known` rows. A crowd shares mistakes, so beliefs that are honest
    about the truth are too soft for its answers, and without the power they would lose to overconfident ones.
    """
    logits, rows = np.log(beliefs + LEAST_PROBABILITY), np.flatnonzero(known)
    sample = rows[:: 1 + len(rows) // _SAMPLE]
    crowd = np.zeros(len(sample), int), given[sample], np.arange(len(sample))
    power = max(_POWERS, key=lambda power: _fitted_scores(power * logits[sample], *crowd).sum())
    return _fitted_scores(power * logits, who, given, rows)


def _fitted_scores(logits: np.ndarray, who: np.ndarray, given: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """By EM on the `rows`, with each annotator's confusions shrunk to the crowd's."""
    posterior = prior = softmax(logits, axis=1)
    size, cell = prior.shape[1], who * prior.shape[1] + given
    cells = sparse.csr_array((np.ones(len(rows)), (cell[rows], rows)), (size * (who.max() + 1), len(who)))
    for _ in range(_EM_STEPS):
        counts = (cells @ posterior).reshape(-1, size, size)  # annotator, given, true
        crowd = counts.sum(0) + 1 / size
        counts += PRIOR_LABELS * crowd / crowd.sum(0)
        joint = prior * (counts / counts.sum(1, keepdims=True))[who, given]
        posterior = joint / joint.sum(1, keepdims=True)
    return np.log(0.99 * joint.sum(1) + 0.01 / size)  # so that no one label decides the ranking


def classification_scores(probabilities: pd.DataFrame, gold: pd.Series) -> dict[str, float]:
    """Score class probabilities on the items that have gold. A tie goes to the first class.

    Args:
        probabilities: a row for each item and a column for each class.
        gold: true labels by item id.

    Returns:
        `n_items`, `accuracy`, `log_loss`, `calibration_error` and `auroc`. The calibration error is the mean gap
        between confidence and accuracy over 10 equal bins of confidence. `auroc` is the chance that a right label is
        more confident than a wrong one.
    """
    rows, gold = shared_items(probabilities.index, gold)
    values = probabilities.to_numpy(float)[rows]
    truth = match_classes(gold, probabilities.columns)
    confidence, right = values.max(1), values.argmax(1) == truth
    of_truth = np.where(truth >= 0, values[np.arange(len(rows)), truth], 0)
    gaps = np.bincount(np.minimum((confidence * 10).astype(int), 9), confidence - right)
    n_right, n_wrong = right.sum(), (~right).sum()
    ranks_above = rankdata(confidence)[right].sum() - n_right * (n_right + 1) / 2
    return {
        "n_items": len(rows),
        "accuracy": float(right.mean()),
        "calibration_error": float(np.abs(gaps).sum() / len(rows)),
        "log_loss": float(-np.log(np.maximum(of_truth, LEAST_PROBABILITY)).mean()),
        "auroc": float(ranks_above / (n_right * n_wrong)) if n_right and n_wrong else float("nan"),
    }


def score_file(path: Path, gold: Path, encoding: str | None = None) -> dict[str, float]:
    table = read_table(path, encoding)
    labels, truth = read_gold(path, encoding=encoding), read_gold(gold, encoding=encoding)
    rows, known = shared_items(labels.index, truth)
    given = labels.unique()
    classes = [name.removeprefix("p_") for name in table.columns if name.startswith("p_")]
    check_gold_classes(known, classes or given)
    right = match_classes(known, given) == match_classes(labels, given, exact=True)[rows]
    scores = {"n_items": len(rows), "accuracy": float(right.mean())}
    if classes and "item" in table.columns:
        probabilities = probability_columns(table, labels.index)
        scores = classification_scores(probabilities, truth) | scores  # the label column may have been edited
    return scores


REVIEW, VALIDATION = ClassReview, HeldOutClasses
