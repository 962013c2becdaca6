"""Learns the priors of `auto`'s calibration, and writes them to the package's priors.json.

    python -m experiments.calibration_prior --data DIR

It is empirical Bayes in a hierarchical model: each crowd has calibration weights of its own, drawn from one normal
prior. For the benchmark it is also learned five more times, each without a fifth of the sets.
"""

import json
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.special import softmax

import pplcrowd
from experiments import datasets
from experiments.records import RESULTS, arguments, parse
from pplcrowd.inference.calibration import Regression, Terms
from pplcrowd.tasks.classification.auto import fit, misfit

FOLDS = 5
_GOLD_ITEMS, _ITERATIONS = 300, 6
_START = {
    **{"slope": 0.25, "members": 0.2, "vote share": 1.0, "batch share": 0.3, "class": 0.3},
    **{"confusion": 0.7, "annotator": 0.7, "annotator and class": 0.5, "mean score": 1.0},
}
_SLACK = 0.015  # about the sd of the correlation in large simulated crowds, where it should be 0


@dataclass(frozen=True)
class Example:
    terms: Terms
    truth: np.ndarray
    overlap: np.ndarray

    @classmethod
    def of(cls, labels: pplcrowd.Annotations, truth: pd.Series) -> "Example":
        with warnings.catch_warnings(action="ignore"):
            result = pplcrowd.Aggregator(inference="map").fit(labels).result_
        true = pd.Index(labels.classes).get_indexer(truth.reindex(labels.item_ids))
        rows = np.random.default_rng(0).permutation(np.flatnonzero(true >= 0))[:_GOLD_ITEMS]
        return cls(fit.terms_of(result).take(rows), true[rows], result.extras["overlap"])


def learn(examples: Sequence[Example]) -> dict[str, Any]:
    """The prior under which the gold is likeliest: EM over the kinds of crowd, with MacKay's update of the sds."""
    seen, _, visible = np.transpose([each.overlap for each in examples])
    mean = seen @ visible / (visible @ visible)
    correlation = mean, np.linalg.norm(seen - mean * visible) / np.linalg.norm(visible), _SLACK
    slope = 0.7
    sd = np.array(list(_START.values()))
    chances = np.full(len(misfit.SPREADS), 1 / len(misfit.SPREADS))
    for iteration in range(_ITERATIONS + 1):
        sd[-1] = sd[2]  # no set has scores, whose mean is like the share of the votes
        learned = {
            "slope": round(slope, 2),
            "sd": dict(zip(_START, sd.round(2).tolist(), strict=True)),
            "chances": chances.round(2).tolist(),
            "correlation": np.round(correlation, 3).tolist(),
        }
        if iteration == _ITERATIONS:
            break
        sums, sets = (
            sum(each) for each in zip(*(_expected(each, learned) for each in examples), strict=True)
        )
        slope += float(sd[0] * sums[0, 0] / (sums[2, 0] + 1))
        sd, chances = sd * np.sqrt((sums[1] + 0.5) / (sums[2] + 0.5)), (sets + 1) / (sets + 1).sum()
    return learned


def _expected(example: Example, learned: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """By term, the weights' departures, their squares and how far the gold measures them; and each kind's chance."""
    terms, priors = example.terms, misfit.priors(0.9, learned)
    fits = [Regression(terms, example.truth, each.spelled_out(terms)) for each in priors]
    chances = softmax(
        [np.log(prior.chance) + each.log_evidence for prior, each in zip(priors, fits, strict=True)]
    )
    term = np.repeat(np.arange(len(_START)), [1, 1, 1, 1, *terms.widths[1:]])
    sums = np.zeros((3, len(_START)))
    for chance, found in zip(chances[1:], fits[1:], strict=True):
        measured = 1 - np.square(linalg.inv(found.factor)).sum(1)
        sums += [
            chance * np.bincount(term, each, len(_START)) for each in (found.mode, found.mode**2, measured)
        ]
    return sums, chances[1:]


def fold_of(name: str) -> int:
    return sorted(datasets.LABELS_ONLY).index(name) % FOLDS


def left_out(name: str) -> AbstractContextManager[Any]:
    """Inside it, `auto` has a prior that was learned without this set."""
    name = name if name in datasets.LABELS_ONLY else f"{name.partition(':')[0]}:labels"
    if name not in datasets.LABELS_ONLY:
        return nullcontext()
    without = json.loads((RESULTS / "calibration_prior.json").read_text())
    return patch.dict(misfit.LEARNED, without[fold_of(name)])


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    names = datasets.LABELS_ONLY[:3] if args.quick else datasets.LABELS_ONLY
    real = {name: Example.of(*datasets.labels_and_truth(args, name)) for name in names}
    learned = learn(list(real.values()))
    print(json.dumps(learned))
    if not args.quick:
        without = [learn([real[name] for name in real if fold_of(name) != fold]) for fold in range(FOLDS)]
        (args.out / "calibration_prior.json").write_text(json.dumps(without) + "\n")
        Path(misfit.__file__).with_name("priors.json").write_text(json.dumps(learned, indent=1) + "\n")


if __name__ == "__main__":
    main()
