"""Simulated comparisons, whose true scores are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr


@dataclass(frozen=True)
class Crowd:
    labels: pd.DataFrame
    score: pd.Series
    annotators: pd.DataFrame
    """Each one's true accuracy and left_bias."""


def crowd(kind: str, score: int | np.ndarray, n_annotators: int, n_labels: int, seed: int = 0) -> Crowd:
    """Simulated comparisons of items with the true scores `score`, or of that many items.

    graded            annotators differ in sharpness and in their liking for a side
    spammers          of every ten, two guess, one always takes the left item and one takes the worse
    probit with ties  the noise is normal, the scores are skewed, and close pairs are called ties
    neighbours        as graded, but items stand in a ring and meet only the five on either side
    lone pairs        as spammers, but each item is in one comparison, as answers to one prompt are
    """
    rng = np.random.default_rng(seed)
    if isinstance(score, int):
        score = rng.gamma(2, 1, score) if kind == "probit with ties" else rng.normal(0, 1.5, score)
    sharpness, bias = rng.lognormal(0, 0.4, n_annotators), rng.normal(0, 0.4, n_annotators)
    margin, link = (
        (rng.lognormal(-1, 0.4, n_annotators), ndtr) if kind == "probit with ties" else (0 * bias, expit)
    )
    if kind in ("spammers", "lone pairs"):
        role = np.arange(n_annotators) % 10
        sharpness, bias = np.select([role < 3, role == 3], [0.0, -1.0], 1.0), np.where(role == 2, 8.0, 0.0)
    left, who = rng.integers(len(score), size=n_labels), rng.integers(n_annotators, size=n_labels)
    step = rng.integers(1, 6 if kind == "neighbours" else len(score), n_labels) * rng.choice(
        [-1, 1], n_labels
    )
    if kind == "lone pairs":
        left, step = 2 * np.arange(n_labels), 1
    right = (left + step) % len(score)

    def wins(who: np.ndarray, difference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lead = sharpness[who] * difference + bias[who]
        return link(lead - margin[who]), link(-lead - margin[who])

    (first, second), luck = wins(who, score[left] - score[right]), rng.random(n_labels)
    label = np.select([luck < first, luck > 1 - second], ["left", "right"], "tie")
    people, distance = np.arange(n_annotators)[:, None], np.abs(score[left] - score[right])[:2000]
    correct, wrong = (np.add(wins(people, distance), wins(people, -distance)[::-1])).mean(-1)
    return Crowd(
        pd.DataFrame({"annotator": who, "left": left, "right": right, "label": label}),
        pd.Series(score),
        pd.DataFrame({"accuracy": correct / (correct + wrong), "left_bias": bias}),
    )


def coverage(fit: Any, made: Crowd) -> dict[str, float]:
    """Comparisons fix neither the level nor the unit, so the truth is brought to the fit's by one straight line."""
    items, people = fit.items_, fit.annotators_
    truth, accuracy = made.score[items.index], made.annotators["accuracy"][people.index]
    line = stats.linregress(items["score"], truth)
    error = (truth - line.intercept) / line.slope - items["score"]
    return {
        "kendall_tau": stats.kendalltau(items["score"], truth).statistic,
        "scores": np.mean(error.abs() <= stats.norm.ppf(0.95) * items["sd"]),
        "accuracies": accuracy.between(people["accuracy_low"], people["accuracy_high"]).mean(),
    }


def featured(
    kind: str, n_items: int, n_labels: int, seed: int = 0
) -> tuple[pd.DataFrame, Crowd, pd.DataFrame, np.ndarray]:
    """Features and a crowd, then the features and true scores of 500 items that nobody compared."""
    rng = np.random.default_rng([seed, 1])
    X = pd.DataFrame(rng.normal(size=(n_items + 500, 8))).add_prefix("x")
    score = (X["x0"] - 0.7 * X["x1"] + 0.6 * X["x2"] ** 2).to_numpy() + rng.normal(0, 0.5, len(X))
    return X[:n_items], crowd(kind, score[:n_items], 20, n_labels, seed), X[n_items:], score[n_items:]


def battles(
    score: int | np.ndarray = 8,
    n_prompts: int = 200,
    n_judges: int = 6,
    *,
    per_prompt: int = 3,
    luck: float = 1.5,
    favour: float = 0.0,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.Series]:
    """Verdicts of every judge on `per_prompt` pairs of systems for each prompt, and the systems' true scores.

    A system's answer to a prompt is better or worse than its score by a normal amount with the sd `luck`, which
    all the judges see. They also add `favour` to the first system, "s0". `score` has the true scores, or says how
    many rise evenly from −1 to 1.
    """
    rng, score = np.random.default_rng(seed), np.linspace(-1, 1, score) if isinstance(score, int) else score
    n_systems = len(score)
    seen = score + favour * (np.arange(n_systems) == 0) + rng.normal(0, luck, (n_prompts, n_systems))
    prompt = np.repeat(np.arange(n_prompts), per_prompt)
    left = rng.integers(n_systems, size=len(prompt))
    right = (left + rng.integers(1, n_systems, len(prompt))) % n_systems
    names = np.char.add("s", np.arange(n_systems).astype(str))
    chance = expit(2 * (seen[prompt, left] - seen[prompt, right]))
    pairs = pd.DataFrame({"prompt": prompt, "left": names[left], "right": names[right]})
    verdicts = [
        pairs.assign(annotator=f"judge{at}", label=np.where(rng.random(len(pairs)) < chance, "left", "right"))
        for at in range(n_judges)
    ]
    return pd.concat(verdicts, ignore_index=True), pd.Series(score, names)


def rankings(
    score: np.ndarray, n_rankings: int, length: int, seed: int = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """Twelve annotators' rankings of `length` random items each, the best first, and the items' true scores."""
    rng, truth = np.random.default_rng(seed), pd.Series(score).add_prefix("s")
    seen = [
        (truth + rng.normal(0, 1.5, len(score))).sample(length, random_state=rng) for _ in range(n_rankings)
    ]
    ordered = [each.sort_values(ascending=False).index.tolist() for each in seen]
    return pd.DataFrame({"annotator": np.arange(n_rankings) % 12, "ranking": ordered}), truth


def winner_first(labels: pd.DataFrame, share: float = 1.0, seed: int = 0) -> pd.DataFrame:
    """The same verdicts, with the winner moved to the left in this share of the rows."""
    swap = (labels["label"] == "right") & (np.random.default_rng(seed).random(len(labels)) < share)
    return labels.assign(
        left=labels["left"].mask(swap, labels["right"]),
        right=labels["right"].mask(swap, labels["left"]),
        label=labels["label"].mask(swap, "left"),
    )


WAYS = ("piles", "repeats", "copies", "one side", "all ties", "winner first")


def worked(way: str, seed: int = 0) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """Comparisons of 40 items by ten annotators, the true scores, and the real annotators' first verdicts.

    piles         half of the annotators always have the better item on the left
    repeats       one more annotator guesses, and each of their verdicts is there eight times
    copies        eight more accounts copy one who guesses
    one side      twelve more accounts always take the left item
    all ties      twelve more accounts always call a tie
    winner first  the winner is always on the left
    """
    made, rng = crowd("graded", 40, 10, 800, seed), np.random.default_rng([seed, 2])
    real, score = made.labels, made.score
    if way == "piles":
        swap = (real["annotator"] < 5) & (score[real["left"]].to_numpy() < score[real["right"]].to_numpy())
        mirrored = real.assign(left=real["right"], right=real["left"])
        real = real.mask(swap, mirrored.replace({"label": {"left": "right", "right": "left"}}), axis=0)
    guessed = real.sample(200, random_state=seed).assign(
        annotator=10, label=rng.choice(["left", "right"], 200)
    )
    idle = real.sample(frac=1, random_state=seed).assign(annotator=10 + np.arange(len(real)) % 12)
    further = {
        "repeats": [guessed] * 8,
        "copies": [guessed.assign(annotator=10 + at) for at in range(8)],
        "one side": [idle.assign(label="left")],
        "all ties": [idle.assign(label="tie")],
    }
    labels = pd.concat([real, *further.get(way, [])], ignore_index=True)
    return winner_first(labels) if way == "winner first" else labels, score, real
