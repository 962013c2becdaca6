"""The annotators, counted against draws of the true labels, so that they share the calibration's doubt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, Sizes, to_device
from pplcrowd.inference.calibration import Calibration, Terms
from pplcrowd.inference.em import Counts
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.problem import Problem
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Values
from pplcrowd.models.predictors.base import Predictor, Prevalence
from pplcrowd.results.export import Export
from pplcrowd.results.latents import named_latents
from pplcrowd.results.means import sums
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotator_table, confusion_array, item_table
from pplcrowd.tasks.classification.auto import members
from pplcrowd.tasks.classification.auto.average import priors

_TRUTHS = (10, 100)  # draws of all the true labels
_TRUTH_WORK = 10_000_000  # the labels and cells that go into them
_ANSWER_FACTORS = (1.0, 0.7, 0.5, 0.35, 0.25)
_ANSWER_CELLS, _ANSWER_PRIOR = 500_000, 10  # labels × classes; the labels that the crowd's row is worth
_DRAWS, _DRAW_WORK = (100, 1000), 500_000


@dataclass(frozen=True)
class Recounts(Draws):
    """For each draw of the true labels in turn, the conjugate posterior of the shares, abilities and confusions."""

    labels: Annotations
    truths: np.ndarray
    """(K, N)"""
    centre: np.ndarray
    strength: np.ndarray
    """Both (R,), of the prior on accuracy."""
    seed: int
    n_chains: int = 1
    n_draws: int = 1
    total: int = 1
    """The draws of a chain before any thinning."""
    device: str = "cpu"

    def thinned(self, n_draws: int) -> "Recounts":
        fewer = replace(self, n_draws=min(n_draws, self.n_draws))
        vars(fewer)["_all"] = self._all
        return fewer

    @cached_property
    def _all(self) -> tuple[np.ndarray, ...]:
        labels = self.labels
        rng = np.random.default_rng(self.seed)
        size = self.labels.n_annotators * self.labels.n_classes
        row, counts = labels.annotator.astype(np.int64) * labels.n_classes, []
        for truth in self.truths:
            true = truth[labels.item]
            counts.append(np.bincount(2 * (row + true) + (true != labels.label), minlength=2 * size))
        turn = np.arange(self.n_chains * self.total) % len(self.truths)
        right, wrong = np.reshape(counts, (len(counts), labels.n_annotators, -1, 2)).transpose(3, 0, 1, 2)
        items = np.stack([np.bincount(truth, minlength=labels.n_classes) for truth in self.truths])
        shares = rng.standard_gamma(items[turn] + 1)
        ability = _beta(rng, right.sum(2)[turn], wrong.sum(2)[turn], self.centre, self.strength)
        recall = ability[..., None]
        if members.has_matrices(Sizes.of(labels)):
            recall = _beta(rng, right[turn], wrong[turn], recall, self.strength[:, None])
        return turn, shares / shares.sum(1, keepdims=True), ability, recall

    def _kept(self) -> list[np.ndarray]:
        kept = (np.arange(self.n_chains)[:, None] * self.total + np.arange(self.n_draws)).ravel()
        return [kept, *(each[kept] for each in self._all)]

    def accuracy(self) -> np.ndarray:
        """(S, R) the diagonals weighted by the shares. It needs no matrix."""
        _, _, shares, _, recall = self._kept()
        return (recall * shares[:, None]).sum(2).astype(np.float32)

    def __iter__(self) -> Iterator[Values]:
        labels, n_classes = self.labels, self.labels.n_classes
        for number, turn, shares, ability, recall in zip(*self._kept(), strict=True):
            values = {"predictor.prevalence": shares, "annotators.ability": ability}
            if recall.shape[1] > 1:
                cell = (
                    labels.annotator.astype(np.int64) * n_classes + self.truths[turn][labels.item]
                ) * n_classes
                counts = np.bincount(cell + labels.label, minlength=recall.size * n_classes).reshape(
                    *recall.shape, -1
                )
                prior = (self.strength * (1 - ability) / (n_classes - 1))[:, None, None]
                errors = np.random.default_rng([self.seed, number]).standard_gamma(counts + prior) + 1e-300
                errors *= 1 - np.eye(n_classes)
                errors *= ((1 - recall) / errors.sum(2))[..., None]
                values["annotators.confusion"] = errors + recall[..., None] * np.eye(n_classes)
            yield {site: to_device(value, torch.device(self.device)) for site, value in values.items()}


def _beta(
    rng: np.random.Generator, right: np.ndarray, wrong: np.ndarray, centre: np.ndarray, strength: np.ndarray
) -> np.ndarray:
    return rng.beta(right + strength * centre, wrong + strength * (1 - centre)).clip(1e-6, 1 - 1e-6)


def crowd_model(sizes: Sizes, predictor: Predictor, centre: Tensor, strength: Tensor) -> CrowdModel:
    kind = members.PooledConfusions if members.has_matrices(sizes) else members.OneAccuracy
    return CrowdModel(predictor, kind(centre, strength), collapsed=True).build(sizes, centre.device)


def answer_forecast(labels: Annotations, held_out: np.ndarray) -> dict[str, np.ndarray]:
    """For `extras`: a factor on the classifier's logits, and (R, C, C) p(answer | a class drawn from those).

    The confusions would forecast answers only as well as the classifier is calibrated. These are fitted by EM to the
    answers themselves, from the `held_out` logits (N, C): first the crowd's, and then each annotator's around it.
    """
    n_classes = labels.n_classes
    rows = np.arange(0, labels.n_labels, 1 + labels.n_labels * n_classes // _ANSWER_CELLS)
    logits, who, given = held_out[labels.item[rows]], labels.annotator[rows], labels.label[rows]

    def refit(factor: float, group: np.ndarray, size: int, prior: np.ndarray) -> tuple[float, np.ndarray]:
        chances, shape = softmax(factor * logits, 1), (size, n_classes, n_classes)
        matrices = np.broadcast_to(prior, shape)
        for _ in range(int(np.clip(10 * _ANSWER_CELLS // matrices.size, 1, 40))):
            joint = chances * matrices[group, :, given]
            counts = sums(joint / joint.sum(1, keepdims=True), group * n_classes + given, size * n_classes)
            matrices = counts.reshape(shape).transpose(0, 2, 1) + prior
            matrices /= matrices.sum(2, keepdims=True)
        return np.log((chances * matrices[group, :, given]).sum(1)).sum(), matrices

    fits = {
        each: refit(each, 0 * who, 1, (np.eye(n_classes) + 1 / n_classes) / 2) for each in _ANSWER_FACTORS
    }
    factor = max(fits, key=lambda each: fits[each][0])
    own = refit(factor, who, labels.n_annotators, _ANSWER_PRIOR * fits[factor][1])[1]
    return {"answers": own.astype(np.float32), "answer_factor": np.array([factor])}


def true_labels(calibration: Calibration, terms: Terms, gold: np.ndarray, n_labels: int) -> np.ndarray:
    """(K, N) draws of all the true labels, each under a draw of the calibration."""
    n_truths = int(np.clip(_TRUTH_WORK // (n_labels + terms.inputs[..., 0].size), *_TRUTHS))
    rng = np.random.default_rng(0)
    truths = np.empty((n_truths, len(gold)), np.min_scalar_type(terms.inputs.shape[1]))
    for truth, weights in zip(truths, calibration.weight_draws, strict=False):
        below = torch.from_numpy(terms.logits(weights)).softmax(1).cumsum(1)[:, :-1].contiguous()
        drawn = torch.searchsorted(below, torch.from_numpy(rng.random((len(gold), 1), np.float32)))
        truth[:] = np.where(gold >= 0, gold, drawn[:, 0].numpy())
    return truths


def estimates(
    problem: Problem, probabilities: np.ndarray, truths: np.ndarray, sampled: Draws | None
) -> tuple[Estimates, CrowdModel, Values]:
    """The tables and the posterior, the model that it is of, and the centre of its latents.

    The table's means are counted against the `probabilities`, which is what the draws' means tend to. Of draws that
    SVI or NUTS `sampled`, the posterior takes its shape and the sampler's statistics.
    """
    labels, device = problem.data.annotations, problem.data.device
    data, beliefs = CrowdData(labels, device=device), to_device(probabilities, device)
    counts = Counts(data).counts(beliefs)
    right, given = counts.diagonal(dim1=1, dim2=2).sum(1), counts.sum((1, 2))
    centre, strength = priors(problem.settings, data.sizes, float((right.sum() + 1) / (given.sum() + 2)))
    prior = to_device(centre, device), to_device(strength, device)
    ability = (right + prior[0] * prior[1]) / (given + prior[1])
    counts = members.Confusions(ability, prior[1]).with_prior(counts)
    counts /= counts.sum(2, keepdim=True)
    model = crowd_model(data.sizes, Prevalence(labels.n_classes), *prior)
    values = {
        "predictor.prevalence": (beliefs.sum(0) + 1) / (len(beliefs) + labels.n_classes),
        "annotators.ability": ability,
    }
    values |= {"annotators.confusion": counts} if members.has_matrices(data.sizes) else {}
    confusions = np.ascontiguousarray(counts.cpu().numpy())
    accuracy = (counts.diagonal(dim1=1, dim2=2) @ values["predictor.prevalence"]).cpu().double().numpy()
    table, posterior = annotator_table(labels, confusions, accuracy[None]), None
    if problem.inference != "map":
        n_draws = int(np.clip(_DRAW_WORK // (labels.n_annotators * labels.n_classes), *_DRAWS))
        shape = (
            (sampled.n_chains, sampled.n_draws)
            if sampled
            else (1, max(2, problem.blueprint.setting("draws", n_draws)))
        )
        draws = Recounts(
            labels, truths, centre, strength, problem.trainer.next_seed(), *shape, shape[1], str(device)
        )
        vars(draws)["stats"] = getattr(sampled, "stats", None)
        export = Export(model, data, draws, problem.inference, beliefs, labels)
        if device.type != "cpu":  # a stored posterior is made there
            export.draws = replace(draws, device="cpu")
        posterior = export.posterior({"accuracy": draws.thinned(export.walked(draws).n_draws).accuracy()})
        table = annotator_table(labels, confusions, draws.accuracy()).assign(accuracy=accuracy)
    latents = named_latents(
        model, labels, {site: each for site, each in values.items() if "confusion" not in site}
    )
    found = Estimates(
        item_table(labels, probabilities),
        table,
        confusion_array(labels, confusions),
        posterior,
        latents=latents,
    )
    return found, model, values
