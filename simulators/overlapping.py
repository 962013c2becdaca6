"""Simulated two-class crowds whose annotators err together, each in another way."""

import numpy as np
import pandas as pd
from scipy.special import expit

from pplcrowd.data import Annotations

KINDS = (
    "independent",
    "hard items",
    "item shift",
    "shift and bias",
    "clique",
    "lazy majority",
    "few experts",
)
_ANNOTATORS, _PER_ITEM = 20, 9


def overlapping_crowd(kind: str, seed: int, n_items: int = 2000) -> tuple[Annotations, pd.Series]:
    """The labels and the truth. The positive class has a share between a quarter and a half."""
    rng = np.random.default_rng(seed)
    truth = rng.random(n_items) < rng.uniform(0.25, 0.5)
    sign, who = np.where(truth, 1.0, -1.0)[:, None], np.arange(_ANNOTATORS)
    own = rng.normal(1.2, 0.8, _ANNOTATORS) * sign
    shared, odd = rng.normal(size=(n_items, 1)), rng.random((n_items, 1)) < 0.25
    logits = {
        "independent": own,
        "hard items": own * np.exp(0.9 * shared),
        "item shift": 1.3 * own + 1.2 * shared,
        "shift and bias": 1.3 * own + 1.2 * shared + rng.normal(0.8, 1, _ANNOTATORS),
        "clique": np.where(who < 7, 2.2 * np.where(odd, 1, sign), own),
        "lazy majority": np.where(who < 12, 1.5 + shared, 1.5 * own),
        "few experts": np.where(who < 5, 3 * sign, np.where(odd, -0.7 * sign, own)),
    }[kind]
    answers = (rng.random(logits.shape) < expit(logits)).astype(float)
    answers[rng.random(logits.shape).argsort(1) >= _PER_ITEM] = np.nan
    return Annotations.from_wide(answers), pd.Series(truth.astype(int))


def panel_of_judges(seed: int, n_items: int = 1000) -> tuple[Annotations, pd.Series]:
    """Five judges share an opinion that is 75% right, each with 5% of flips. The sixth is 92% right."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=n_items)
    opinion = truth ^ (rng.random(n_items) > 0.75)
    votes = np.c_[opinion[:, None] ^ (rng.random((n_items, 5)) < 0.05), truth ^ (rng.random(n_items) > 0.92)]
    return Annotations.from_wide(votes), pd.Series(truth)
