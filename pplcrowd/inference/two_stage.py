"""MAP and SVI for a `CrowdModel`, in the paper's two stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import InputError
from pplcrowd.inference.em import vote_shares
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.objectives import CompleteData, Elbo, RobustLoss
from pplcrowd.inference.relabel import relabel, with_gold
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors import Prevalence

_NETWORK_STEPS = 1600  # the paper's 400 epochs on LabelMe
_LATENT_STEPS = 300
_DENSE_EPOCHS = 100
_DENSE_RATE = 3e-3
_MEMORY = 0.45  # the share of a fit in which weight decay alone shrinks a weight by a factor of e
_ITEMS_PER_FEATURE = 10  # with more than this, the decay is lowered in proportion
_LABEL_CELLS = 1_000_000  # labels × classes in one batch when there is no network


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. The latents have a rate of their own, as they are on the logit scale."""

    epochs: int
    batch_size: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    latent_rate: float = 0.01

    @classmethod
    def default(cls, data: CrowdData, batch_size: int | None = None, network: bool = True) -> "Schedule":
        """About the same number of steps whatever the size of the data, and several passes over it."""
        if network:
            batch_size = batch_size or min(256, max(32, len(data) // 3))
            steps = -(-len(data) // batch_size)
            return cls(int(np.clip(_NETWORK_STEPS // steps, 10, 400)), batch_size)
        cells = data.annotations.n_labels * max(1, data.sizes.n_classes)
        batch_size = batch_size or max(1, len(data) * _LABEL_CELLS // cells)
        steps = -(-len(data) // batch_size)
        return cls(max(3, -(-_LATENT_STEPS // steps)), batch_size, latent_rate=0.1)

    @classmethod
    def dense(cls, data: CrowdData, batch_size: int | None = None) -> "Schedule":
        """For a classifier of dense layers that Adam trains from scratch: shorter, faster, and with decay.

        Such a network soon learns wrong labels by heart. The decay is set from the number of steps, so that
        the weights forget what they have not seen again in about half a fit. It fades where there are many
        items for each feature, as it would then only keep the network from fitting.
        """
        usual = cls.default(data, batch_size)
        steps = -(-len(data) // usual.batch_size)
        epochs = min(usual.epochs, max(_DENSE_EPOCHS, _LATENT_STEPS // steps))
        assert data.x is not None
        scarcity = min(1.0, _ITEMS_PER_FEATURE * int(np.prod(data.x.shape)) / len(data))
        return cls(epochs, usual.batch_size, _DENSE_RATE, scarcity / (_DENSE_RATE * _MEMORY * epochs * steps))

    def weights(self, parameters: Iterator[nn.Parameter] | list[nn.Parameter]) -> Group:
        return Group(list(parameters), self.learning_rate, self.weight_decay)

    def latents(self, guide: Guide) -> Group:
        return Group(list(guide.parameters()), self.latent_rate, anneal=True, adaptive=True)


def fit_model(
    model: CrowdModel,
    data: CrowdData,
    inference: str = "map",
    *,
    schedule: Schedule | None = None,
    trainer: Trainer | None = None,
    two_stage: bool = True,
    loss: str = "ce",
    start: Tensor | None = None,
) -> Guide:
    """Train the model's weights in place, and give the guide over its latents.

    Where the annotator model has second-stage weights (LFC-x's V), the epochs are split evenly: stage 1
    holds them at their start and trains the rest; stage 2 freezes the latents (π) and trains them with
    the classifier. `start`, (N, C), gives true labels to warm up on, such as an earlier fit's. With gold
    and no `start`, the first third of stage 1 runs blind to it, so that it can say which class is which.
    """
    if inference not in ("map", "svi"):
        raise InputError(f"inference must be 'map' or 'svi' here, not {inference!r}.")
    if loss != "ce" and model.likelihood != "per-label":
        raise InputError(f"loss={loss!r} replaces each label's log loss, so it needs likelihood='per-label'.")
    trainer = trainer or Trainer()
    schedule = schedule or Schedule.default(data, network=data.x is not None)
    if isinstance(model.predictor, Prevalence) and data.unchecked:
        model.predictor.concentration.copy_(
            1 + 10 * vote_shares(data).sum(0)
        )  # holds them at the labels' own
    with isolated(data.device), _set(model, "collapsed", True):
        guide = Guide(model, data.batch(np.arange(min(2, len(data)))), point=inference == "map")
        objective = Elbo(model, guide) if loss == "ce" else RobustLoss(model, guide, loss)
        late = list(model.annotators.second_stage()) if two_stage else []
        early = [p for p in model.parameters() if all(p is not other for other in late)]
        groups = [schedule.weights(early), schedule.latents(guide)]
        late_epochs = schedule.epochs // 2 if late else 0
        epochs = schedule.epochs - late_epochs
        with _set(model.annotators, "first_stage", bool(late)):
            if start is None and data.labels.gold is not None:
                blind = data.replace(gold=None)
                trainer.run(objective, blind, Stage("without gold", epochs // 3, schedule.batch_size, groups))
                start = relabel(true_label_posterior(model, blind, [guide.median()]), data.labels.gold)
                epochs -= epochs // 3
            if start is not None:
                warm_up = CompleteData(model, guide, with_gold(start, data.labels.gold))
                fast = Group(list(guide.parameters()), 0.2, anneal=True, adaptive=True)
                trainer.run(
                    warm_up, data, Stage("warm-up", epochs // 3, schedule.batch_size, [groups[0], fast])
                )
                epochs -= epochs // 3
            trainer.run(
                objective, data, Stage("stage 1" if late else "fit", epochs, schedule.batch_size, groups)
            )
        if late:
            weights = schedule.weights([*model.predictor.parameters(), *late])
            trainer.run(objective, data, Stage("stage 2", late_epochs, schedule.batch_size, [weights]))
    return guide


@contextmanager
def _set(owner: object, name: str, value: bool) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
