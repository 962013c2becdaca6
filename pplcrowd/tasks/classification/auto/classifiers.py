"""The classifiers that `auto` tries, bounded by the size of the data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import to_device
from pplcrowd.inference.folds import Folds, over_items
from pplcrowd.inference.kernel_ridge import KernelRidge
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.problem import DROPOUT, Blueprint, Problem
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.ensemble import KERNELS, Ensemble, KernelComponents, KernelFeatures
from pplcrowd.tasks.classification.auto.blending import Blend, blend
from pplcrowd.tasks.classification.auto.stacked import StackedFolds

Spec = dict[str, Any]
"""What it takes to make one classifier again, as JSON."""

_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_MOST_LANDMARKS, _FEWEST_LANDMARKS = 2000, 300
_KERNEL_CELLS, _KERNEL_WORK = 40_000_000, 8_000_000_000  # items × landmarks, and that × features
_FOLD_EPOCHS, _FEW_STEPS, _FOLD_STEPS = 40, 300, 4000  # that many epochs, within these numbers of steps
_MIXUP_SCHEDULE = {"learning_rate": 5e-3, "weight_decay": 0.1}
_LINEAR_SCHEDULE = {"learning_rate": 0.01, "weight_decay": 0.5}


def make_classifier(blueprint: Blueprint, spec: Spec) -> Classifier:
    assert blueprint.example is not None
    if "kernel" in spec:
        kernel = KernelFeatures(spec["kernel"], spec["landmarks"], blueprint.example.shape[1])
        return Classifier(kernel, spec["landmarks"], blueprint.sizes.n_classes)
    settings = blueprint.settings
    if "hidden" in spec:
        blueprint = replace(blueprint, settings=replace(settings, hidden=tuple(spec["hidden"])))
    return Classifier(*blueprint.extractor(dropout=spec.get("dropout", DROPOUT)), blueprint.sizes.n_classes)


class Kernel:
    """Kernel ridge regression. Its penalty is chosen once, before any refit can leak into the targets."""

    def __init__(self, problem: Problem, kernel: str, landmarks: np.ndarray) -> None:
        self.name, self.spec = f"{kernel} kernel", {"kernel": kernel, "landmarks": len(landmarks)}
        self.classifiers = [make_classifier(problem.blueprint, self.spec).to(problem.data.device)]
        features: Any = self.classifiers[0].network
        features.place(problem.data.features(landmarks))
        similarity = over_items(features, problem.data)
        self.ridge = KernelRidge(similarity, similarity[landmarks])
        self.penalty: float | None = None

    def fit(self, probabilities: Tensor, evidence: Tensor) -> Tensor:
        """Set the classifier's weights from all items, and give the (N, C) leave-one-out scores."""
        shares = probabilities.mean(0)
        targets = (probabilities - shares) / (
            shares + 1 / len(probabilities)
        ).sqrt()  # evens out rare classes
        if self.penalty is None:
            fits = [blend([self.ridge.fit(targets, p).held_out], evidence) for p in _PENALTIES]
            self.penalty = _PENALTIES[int(np.argmax([fit.log_likelihood for fit in fits]))]
            self.name = f"{self.spec['kernel']} kernel, penalty {self.penalty:g}"
        fit, head = self.ridge.fit(targets, self.penalty), self.classifiers[0].head
        with torch.no_grad():
            head.weight.copy_(fit.coefficients.T)
            head.bias.copy_(fit.intercept)
        return fit.held_out


class Network:
    """A network per fold. A second `fit` goes on from the first."""

    def __init__(self, problem: Problem, name: str, spec: Spec, fold: np.ndarray, schedule: Schedule) -> None:
        self.name, self.spec, self.schedule, data = name, spec, schedule, problem.data
        self.folds = Folds(data, problem.trainer, np.arange(len(data)), fold)
        assert data.x is not None
        self.stacked = len(data.x.shape) == 1 and data.x.sparse is None and problem.settings.network is None
        self.classifiers = [
            make_classifier(problem.blueprint, spec).to(data.device) for _ in range(len(self.folds))
        ]

    def fit(self, probabilities: Tensor, evidence: Tensor) -> Tensor:
        """(N, C) log probabilities, each from the network that did not train on the item."""
        folds, data, scores = self.folds, self.folds.data, torch.zeros_like(probabilities)
        if self.stacked:
            fold, blended = (
                to_device(folds.fold, data.device),
                data.full().x if self.spec.get("mixup") else None,
            )
            objective = StackedFolds(self.classifiers, fold, probabilities, blended)
            # Each network skips its own fold's part of a batch, so the batches are that much larger.
            size = round(self.schedule.batch_size * len(folds) / (len(folds) - 1))
            groups = [self.schedule.weights(objective.parameters())]
            folds.trainer.run(
                objective, data, Stage(f"{self.name}, all folds", self.schedule.epochs, size, groups)
            )
        for number, classifier in enumerate(self.classifiers):
            if not self.stacked:
                model = nn.ModuleDict({"predictor": classifier})
                folds.train(self.name, number, Supervised(model, probabilities), self.schedule)
            held_out = folds.held_out(number)
            scores[held_out] = over_items(lambda x, own=classifier: own.classify(x)[0], data, held_out)  # type: ignore[misc]
        return scores


class Candidates:
    """Kernels on dense vectors, which are quick to refit; and networks, which are not."""

    def __init__(self, problem: Problem, crowd_bias: float, of_rules: bool) -> None:
        self.blend = partial(blend, crowd_bias=crowd_bias, of_rules=of_rules)
        self.problem, data, settings = problem, problem.data, problem.settings
        assert data.x is not None
        rng = np.random.default_rng(problem.trainer.next_seed())
        self.shuffled = rng.permutation(len(data))
        self.vectors = len(data.x.shape) == 1 and settings.network is None
        self.dense = self.vectors and data.x.sparse is None
        own_choice = not self.vectors or settings.hidden is not None
        self.kernels: list[Kernel] = []
        if self.dense and not own_choice:
            room = min(
                _MOST_LANDMARKS, _KERNEL_CELLS // len(data), _KERNEL_WORK // len(data) // data.x.shape[0]
            )
            if room >= min(len(data), _FEWEST_LANDMARKS):
                self.kernels = [Kernel(problem, kernel, self.shuffled[:room]) for kernel in KERNELS]
        n_folds = min(len(data), 5 if self.vectors and len(data) <= 20_000 else 3)
        fold = np.argsort(self.shuffled) % n_folds
        if self.kernels and data.x.tensor is not None:  # mixup regularises enough, and unlike the kernels
            spec, schedule = {"mixup": True, "dropout": 0.2}, self._schedule(**_MIXUP_SCHEDULE)
            self.networks = [Network(problem, "network with mixup", spec, fold, schedule)]
        elif own_choice or self.dense:
            self.networks = [Network(problem, "network", {}, fold, self._schedule())]
        else:  # a hidden layer over a vocabulary costs a hundred times more, and gains nothing
            self.networks = [
                Network(problem, "linear model", {"hidden": []}, fold, self._schedule(**_LINEAR_SCHEDULE))
            ]
        self.scores: dict[Kernel | Network, Tensor] = {}

    def _schedule(self, **defaults: Any) -> Schedule:
        """The usual one, halved where networks are trained in two rounds, and capped on large data."""
        schedule = self.problem.schedule(**defaults)
        if self.problem.settings.epochs is not None:
            return schedule
        steps = len(self.problem.data.split(schedule.batch_size))
        epochs = min(schedule.epochs, max(_FOLD_EPOCHS, _FEW_STEPS // steps)) if defaults else schedule.epochs
        return replace(
            schedule, epochs=max(1, min(epochs // (1 if self.kernels else 2), _FOLD_STEPS // steps))
        )

    def fit(self, probabilities: Tensor, evidence: Tensor, which: Sequence[Kernel | Network] = ()) -> Blend:
        """Refit `which` (default: the quickest kind) to the beliefs, and weigh all the held-out verdicts."""
        for candidate in which or self.kernels or self.networks:
            self.problem.trainer.announce("model for new items")
            self.scores[candidate] = candidate.fit(probabilities, evidence)
        return self.blend(list(self.scores.values()), evidence)

    def reconsider(self) -> None:
        """Choose the kernels' penalties anew at the next fit."""
        for kernel in self.kernels:
            kernel.penalty = None

    def ensemble(
        self, final: Blend, temperature: float, overview: KernelComponents | None
    ) -> tuple[Ensemble, list[Spec]]:
        """The classifier for new items, in which a network's folds share its weight."""
        members, specs, weights = [], [], []
        for candidate, weight in zip(self.scores, final.weights, strict=True):
            members += candidate.classifiers
            specs += [candidate.spec] * len(candidate.classifiers)
            weights += [weight / len(candidate.classifiers)] * len(candidate.classifiers)
        ensemble = Ensemble(members, len(final.offsets), overview).to(final.offsets.device)
        ensemble.weights.copy_(torch.stack(weights) / temperature)
        ensemble.offsets.copy_(final.offsets / temperature)
        return ensemble, specs

    def report(self, final: Blend, evidence: Tensor) -> list[dict[str, Any]]:
        """Each candidate's held-out log-likelihood per item on its own, and its share of the blend."""
        spreads = [(s - s.mean(1, keepdim=True)).std(0, correction=0).norm() for s in self.scores.values()]
        shares = final.weights * torch.stack(spreads)
        return [
            {
                "name": candidate.name,
                "held_out_log_likelihood": self.blend([scores], evidence).log_likelihood,
                "share": float(share / shares.sum().clamp(min=1e-12)),
            }
            for (candidate, scores), share in zip(self.scores.items(), shares, strict=True)
        ]
