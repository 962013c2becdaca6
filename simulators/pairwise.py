"""Simulated comparisons, whose true scores are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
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


def featured(
    kind: str, n_items: int, n_labels: int, seed: int = 0
) -> tuple[pd.DataFrame, Crowd, pd.DataFrame, np.ndarray]:
    """Features and a crowd, then the features and true scores of 500 items that nobody compared."""
    rng = np.random.default_rng([seed, 1])
    X = pd.DataFrame(rng.normal(size=(n_items + 500, 8))).add_prefix("x")
    score = (X["x0"] - 0.7 * X["x1"] + 0.6 * X["x2"] ** 2).to_numpy() + rng.normal(0, 0.5, len(X))
    return X[:n_items], crowd(kind, score[:n_items], 20, n_labels, seed), X[n_items:], score[n_items:]


def battles(
    n_systems: int = 8,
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
    all the judges see. They also add `favour` to the worst system, "s0". The true scores depend on `n_systems` alone.
    """
    rng, score = np.random.default_rng(seed), np.linspace(-1, 1, n_systems)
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


def winner_first(labels: pd.DataFrame, share: float = 1.0, seed: int = 0) -> pd.DataFrame:
    """The same verdicts, with the winner moved to the left in this share of the rows."""
    swap = (labels["label"] == "right") & (np.random.default_rng(seed).random(len(labels)) < share)
    return labels.assign(
        left=labels["left"].mask(swap, labels["right"]),
        right=labels["right"].mask(swap, labels["left"]),
        label=labels["label"].mask(swap, "left"),
    )
