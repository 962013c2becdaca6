"""Fitting boxes: `auto`, whose model is in model.py, and the majority vote."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.inference.fit import fit_latents, posterior_draws
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Blueprint, Fitted, Problem, Procedure
from pplcrowd.inference.stored_draws import centre_of
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.weights import Weighing
from pplcrowd.results.export import at_most, sum_up
from pplcrowd.results.means import sums
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws, confusion_array
from pplcrowd.tasks.boxes.labels import CORNERS
from pplcrowd.tasks.boxes.model import BoxModel, iou_with_truth
from pplcrowd.tasks.boxes.objects import Candidates, image_table, object_table

_SUMMARY = (
    "Overlapping boxes were matched into {:,} candidate objects. Whether each exists, its class and its corners were "
    "inferred together with how often each annotator misses and invents objects, and how exactly they draw."
)
_RATES = ("precision", "recall", "f1", "mean_iou", "accuracy")
_COUNT_DRAWS = 20


def build(blueprint: Blueprint) -> None:
    """There is no model for new images."""


def fit(problem: Problem) -> Fitted:
    labels, gold = problem.data.annotations, problem.data.labels.gold
    candidates = Candidates.of(labels)
    states = None if gold is None else candidates.gold_states(to_host(gold)[:, 0] >= 0)
    data = _as_data(candidates, problem.data.device, states)
    model = BoxModel(labels.n_annotators, labels.n_classes)
    draws = posterior_draws(problem, model, fit_latents(problem, model, data), data)
    summed = sum_up(model, data, draws, problem.inference, labels=labels)
    posterior = to_host(summed.true_values)
    estimates = _estimates(candidates, *_in_pixels(candidates, posterior), summed.draws, posterior[:, -5])
    # How the number of objects moves with the latents is the error that all images share.
    totals = [
        float(true_label_posterior(model, data, [draw])[:, :-4].sum())
        for draw in at_most(draws, _COUNT_DRAWS)
    ]
    estimates = replace(
        estimates,
        confusions=confusion_array(labels, summed.means["confusion"]),
        posterior=summed.posterior,
        latents=summed.latents,
        details={"summary": [_SUMMARY.format(len(posterior))]},
        extras=estimates.extras | {"count_error": np.array([np.std(totals) / np.mean(totals)])},
    )
    return Fitted(estimates, latents=centre_of(draws))


def label_new(new: NewItems) -> pd.DataFrame:
    labels = new.data.annotations
    candidates, model = Candidates.of(labels), BoxModel(labels.n_annotators, labels.n_classes)
    if candidates.boxes.empty:
        return _vote_on_new(new)

    def with_newcomers(name: str, value: Tensor) -> Tensor:
        by_annotator = model.dims.get(name, ())[:1] == ("annotator",)
        return to_device(new.by_annotator(to_host(value)), value.device) if by_annotator else value

    latents = {name: with_newcomers(name, value) for name, value in new.latents.items()}
    posterior = to_host(true_label_posterior(model, _as_data(candidates, new.data.device), [latents]))
    return object_table(labels, candidates.found(*_in_pixels(candidates, posterior)))


def _as_data(candidates: Candidates, device: torch.device, gold: np.ndarray | None = None) -> CrowdData:
    """Labels whose items are the candidates, as `BoxModel` takes them. People who copy each other count once."""
    labels, answers = candidates.labels, candidates.answers
    item, who = answers["candidate"].to_numpy(), answers["annotator"].to_numpy()
    label = np.column_stack([answers["label"].fillna(labels.n_classes), np.nan_to_num(candidates.offsets)])
    by_candidate = Annotations(
        item, who, label, pd.RangeIndex(item[-1] + 1), labels.annotator_ids, labels.classes
    )
    drew = answers["label"].notna().to_numpy()
    exact = replace(by_candidate, label=answers.groupby(CORNERS).ngroup().to_numpy()).take(drew)
    group = Weighing.of(exact).groups()
    copies = answers.groupby([item, group[who]])["item"].transform("size").to_numpy()
    return CrowdData(by_candidate, gold=gold, weight=1 / copies if copies.max() > 1 else None, device=device)


def _in_pixels(candidates: Candidates, posterior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each class, and the corners. These reach no further than the boxes that were drawn on the
    image, and so stay inside it."""
    drawn = candidates.boxes.groupby("item")
    ends = drawn[CORNERS[:2]].min(), drawn[CORNERS[2:]].max()
    corners = candidates.median + posterior[:, -4:].round(4) * candidates.size
    corners = corners.clip(*(np.tile(end.loc[candidates.item], 2) for end in ends))
    has_area = (corners[:, 2:] > corners[:, :2]).all(1, keepdims=True)
    return posterior[:, :-5], np.where(has_area, corners, candidates.median).round(8)


def _estimates(
    candidates: Candidates,
    probabilities: np.ndarray,
    corners: np.ndarray,
    rates: dict[str, np.ndarray],
    missed: np.ndarray,
) -> Estimates:
    """`rates` has draws (S, R) by name, and `missed` (M,) the objects that nobody drew, shared out among candidates."""
    labels, found = candidates.labels, candidates.found(probabilities, corners)
    annotators = annotators_from_draws(labels, {name: rates[name] for name in _RATES})
    annotators["n_labels"] = np.bincount(candidates.boxes["annotator"], minlength=labels.n_annotators)
    annotators.insert(1, "n_images", pd.Series(labels.item).groupby(labels.annotator).nunique().to_numpy())
    unseen = missed[:, None] * probabilities.sum(0) / probabilities.sum()
    extras = {
        "candidates": found,
        "counts": sums(probabilities + unseen, candidates.item, labels.n_items),
        "count_variance": sums(probabilities * (1 - probabilities) + unseen, candidates.item, labels.n_items),
        "count_error": np.zeros(1),
    }
    return Estimates(image_table(labels, found), annotators, extras=extras)


def _vote(problem: Problem) -> Fitted:
    candidates = Candidates.of(problem.data.annotations)
    answers, votes = candidates.answers, candidates.votes
    item, drew = answers["candidate"].to_numpy(), answers["label"].notna().to_numpy()
    kept = votes.sum(1)[item] >= 0.5 - 1e-9
    cases = {
        "precision": pd.Series(kept).where(drew),
        "recall": pd.Series(drew).where(kept),
        "mean_iou": pd.Series(iou_with_truth(torch.tensor(candidates.offsets))).where(kept),
        "accuracy": (answers["label"] == votes.argmax(1)[item]).where(kept & drew),
    }
    means = pd.DataFrame(cases, dtype=float).groupby(answers["annotator"]).mean()
    means = means.reindex(range(candidates.labels.n_annotators))
    means["f1"] = (2 / (1 / means["precision"] + 1 / means["recall"])).where(means["recall"] != 0, 0)
    rates = {name: means[name].to_numpy()[None] for name in _RATES}
    return Fitted(_estimates(candidates, votes, candidates.median, rates, np.zeros(len(votes))))


def _vote_on_new(new: NewItems) -> pd.DataFrame:
    candidates = Candidates.of(new.data.annotations)
    return object_table(candidates.labels, candidates.found(candidates.votes, candidates.median))


VOTE = Procedure(_vote, build, _vote_on_new)
