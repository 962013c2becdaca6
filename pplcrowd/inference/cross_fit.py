"""Cross-fitting f(x), given a loss: every item gets a prediction from a fit that did not see it.

A model learns its training items by heart, wrong labels included. Only held-out predictions can be weighed against
the crowd's labels, or used to choose between models. The candidates are ridge regressions and a network, and f(x) is
their weighted sum.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.inference.losses import Loss
from pplcrowd.inference.problem import Blueprint, Problem
from pplcrowd.inference.ridge_path import Candidate, RidgePath
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.predictors.regressors import Blend, Heads, Outputs, Ridge

_FEWEST_ITEMS = 8  # below this nothing can be held out, and f(x) is a constant
_NETWORK_ITEMS = (
    200,
    50_000,
)  # a network is tried beside ridge from the first, and trains on at most the second
_CHECKS = 6  # of the held-out score in a network's training
_HIDDEN, _DROPOUT = (128, 64), 0.1
_CHUNK_VALUES = 2_000_000


@dataclass(frozen=True)
class CrossFitted:
    network: Blend
    """f(x) for new items, but for `offsets`."""
    offsets: np.ndarray
    """Added to f(x). For numbers they are 0, and the level is left to the caller's model."""
    held_out: Tensor
    """(N, ...) f(x) of each item, with the offsets."""
    scores: dict[str, dict[str, float]]
    """By candidate, its held-out score and its weight."""

    @property
    def used(self) -> list[str]:
        return [name for name, scores in self.scores.items() if scores["weight"] > 0]

    @property
    def choices(self) -> dict[str, Any]:
        """What `build_blend` needs to make the network again."""
        parts = self.network.parts
        return {
            "landmarks": [len(part.landmarks) if isinstance(part, Ridge) else None for part in parts],
            "norms": [getattr(part, "norm", 2) for part in parts],
        }

    @property
    def summary(self) -> str:
        if self.used:
            return f"The model for new items blends those that best predicted held-out items: {', '.join(self.used)}."
        return (
            "No model predicted held-out items from their features, so all new items get the same prediction."
        )


class CrossFit:
    """The candidates for one problem's features. A second `fit`, to new targets, reuses the work of the first."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.data = problem, problem.data
        self.rng = np.random.default_rng(problem.trainer.next_seed())
        self.paths: list[RidgePath] = []
        self.networks: dict[int, Heads] = {}
        self.fold: np.ndarray | None = None

    @property
    def takes_ridge(self) -> bool:
        """Whether the features are vectors and the user has left the kind of model open."""
        settings, x = self.problem.settings, self.data.x
        return x is not None and len(x.shape) == 1 and settings.network is None and settings.hidden is None

    def fit(self, loss: Loss, *, quick: bool = False) -> CrossFitted:
        """`quick` tries only the ridge regressions, where there are any, and gives no warning."""
        data, tried = self.data, list[Candidate]()
        assert data.x is not None
        self.problem.trainer.announce("model for new items")
        if len(data) >= _FEWEST_ITEMS:
            if self.fold is None:
                self.fold = loss.deal(len(data), 5 if self.takes_ridge else 3, self.rng)
                self.paths = RidgePath.all(data.x, loss, self.fold, self.rng) if self.takes_ridge else []
            tried = [path.fit(loss) for path in self.paths]
            if not tried or not (quick or data.x.sparse is not None or len(data) < _NETWORK_ITEMS[0]):
                tried += self._networks(loss, self.fold, tried)
        weights, offsets = loss.combine([each.held_out for each in tried])
        used = [(each, weight) for each, weight in zip(tried, weights, strict=True) if weight > 0]
        if tried and not used and not quick:
            self.problem.warn(
                "The features do not predict the labels, so every prediction is the same. "
                "Check that they belong to the right items, or try other features."
            )
        blend = Blend([copy.deepcopy(network) for each, _ in used for network in each.networks], loss.outputs)
        blend.weights.copy_(
            torch.tensor([weight / len(each.networks) for each, weight in used for _ in each.networks])
        )
        held_out = sum(
            (weight * each.held_out for each, weight in used), np.zeros((len(data), *loss.outputs))
        )
        scores = {
            each.name: {loss.score_name: loss.score(each.held_out), "weight": float(weight)}
            for each, weight in zip(tried, weights, strict=True)
        }
        return CrossFitted(blend.to(data.device), offsets, to_device(held_out + offsets, data.device), scores)

    def _networks(self, loss: Loss, fold: np.ndarray, rivals: list[Candidate]) -> list[Candidate]:
        """A network for each fold, stopped where its fold is best predicted. Given up if the first loses to a rival."""
        data = loss.training_data(self.data)
        held_out = np.zeros((len(fold), *loss.outputs))
        kept = list[Any]()
        problem = replace(self.problem, data=data)
        schedule = problem.schedule(learning_rate=3e-3, weight_decay=0.1) if rivals else problem.schedule()
        for number in range(fold.max() + 1):
            own, name = fold == number, f"network, fold {number + 1}"
            held = loss.touches(own)
            if held.all():  # as when every item was compared with one reference, which is in this fold
                continue
            rows = self.rng.permutation(np.flatnonzero(~held))[: _NETWORK_ITEMS[1] if rivals else None]
            network = self.networks.get(number) or new_network(problem.blueprint, loss.outputs, loss.layers)
            objective, most = loss.objective(network.to(data.device), data.device), -np.inf
            best, n_worse = network, 0
            for epochs in map(len, np.array_split(np.arange(schedule.epochs), min(_CHECKS, schedule.epochs))):
                train_rows(problem.trainer, name, objective, data, replace(schedule, epochs=epochs), rows)
                values = loss.predicted(
                    network.eval(), lambda net, rows: to_host(over_items(net, self.data, rows)), own
                )
                if (score := loss.score(values, held)) >= most or best is network:
                    most, best, held_out[own], n_worse = score, copy.deepcopy(network), values[own], 0
                elif (n_worse := n_worse + 1) == 2:
                    break
            if not kept and any(loss.score(rival.held_out, held) > most for rival in rivals):
                return []
            self.networks[number] = best
            kept.append(best)
        return [Candidate("network", list(kept), held_out)] if kept else []


def new_network(blueprint: Blueprint, outputs: Sequence[int] = (), layers: Any = None) -> Heads:
    """`layers` are the default widths and dropout."""
    return (Outputs if outputs else Heads)(*blueprint.extractor(*layers or (_HIDDEN, _DROPOUT)), *outputs)


def build_blend(blueprint: Blueprint, outputs: Sequence[int] = ()) -> Blend:
    """The untrained network that `CrossFitted.choices` describes. `outputs` is the shape of one item's f(x)."""
    assert blueprint.example is not None
    n_inputs, sizes = blueprint.example[0].numel(), blueprint.choices["landmarks"]
    parts = [
        new_network(blueprint, outputs) if size is None else Ridge(n_inputs, size, outputs, norm)
        for size, norm in zip(sizes, blueprint.choices.get("norms", [2] * len(sizes)), strict=True)
    ]
    return Blend(parts, outputs)


def train_rows(
    trainer: Trainer, name: str, objective: nn.Module, data: CrowdData, schedule: Schedule, rows: np.ndarray
) -> None:
    """Train the objective's weights on these items or sentences, at a rate that falls to 0."""
    groups = [replace(schedule.weights(objective.parameters()), anneal=True)]
    trainer.run(objective, data, Stage(name, schedule.epochs, schedule.batch_size, groups, rows))


def over_items(
    function: Callable[[Tensor], Tensor], data: CrowdData, rows: np.ndarray | None = None
) -> Tensor:
    """`function(x)` for the items `rows` (default: all), a chunk at a time."""
    assert data.x is not None
    size = int(np.clip(_CHUNK_VALUES // np.prod(data.x.shape), 8, 4096))
    with isolated(data.device), torch.no_grad():
        return torch.cat([function(data.features(part)) for part in data.split(size, rows=rows)])  # type: ignore[arg-type]
