"""MAP and SVI for any `LabelModel`, in two stages where its annotator model asks for them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro.optim import PyroOptim
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import InputError
from pplcrowd.inference.em import vote_shares
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.objectives import CompleteData, Elbo, RobustLoss
from pplcrowd.inference.own_guide import OwnGuide, PyroOptimizer, check_optim
from pplcrowd.inference.relabel import order_by_gold, random_gold, relabel, with_gold
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.models.annotators.lfcx import train_in_stages
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.fitted import hold_latents
from pplcrowd.models.label_model import LabelModel
from pplcrowd.models.predictors.base import Prevalence

_NETWORK_STEPS = 1600  # the paper's 400 epochs on LabelMe
_LATENT_STEPS = 300
_DENSE_EPOCHS = 100
_DENSE_RATE = 3e-3
_MEMORY = 0.45  # the share of a fit in which weight decay alone shrinks a weight by a factor of e
_ITEMS_PER_FEATURE = 10  # with more than this, the decay is lowered in proportion
_TUNING_EPOCHS = 10
_LABEL_CELLS = 1_000_000  # labels × classes in one batch when there is no network


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train.

    Attributes:
        epochs: passes over the items, for the whole fit.
        batch_size: items in one step.
        learning_rate, weight_decay: of the weights.
        latent_rate: the learning rate of the latents, which are on the logit scale.
        network_rate: the learning rate of an estimator's `network`, where that is fine-tuned.
    """

    epochs: int
    batch_size: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    latent_rate: float = 0.01
    network_rate: float | None = None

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

    @classmethod
    def fine_tuning(cls, data: CrowdData, batch_size: int | None = None) -> "Schedule":
        """For a pretrained network: a few passes in small batches, at a rate that keeps what it knows.

        The new layers and the latents must learn within those few steps, so their rates are high.
        """
        batch_size = batch_size or 32
        steps = -(-len(data) // batch_size)
        epochs = int(np.clip(_NETWORK_STEPS // steps, 4, _TUNING_EPOCHS))
        return cls(epochs, batch_size, _DENSE_RATE, latent_rate=0.05, network_rate=1e-4)

    def weights(self, parameters: Iterable[nn.Parameter]) -> Group:
        rate, anneal = self.network_rate, self.network_rate is not None
        return Group(list(parameters), self.learning_rate, self.weight_decay, anneal, network_rate=rate)

    def latents(self, guide: Guide) -> Group:
        return Group(list(guide.parameters()), self.latent_rate, anneal=True, adaptive=True)


class Stages:
    """The training of one model, a stage at a time. The arguments are those of `fit_model`."""

    def __init__(
        self,
        model: Any,
        data: CrowdData,
        inference: str,
        schedule: Schedule,
        trainer: Trainer,
        loss: str = "ce",
        guide: Any = None,
        name: str = "fit",
    ) -> None:
        if inference not in ("map", "svi"):
            raise InputError(f"inference must be 'map' or 'svi' here, not {inference!r}.")
        if loss != "ce" and model.likelihood != "per-label":
            raise InputError(
                f"loss={loss!r} replaces each label's log loss, so it needs likelihood='per-label'."
            )
        self.name, self.has_classes = name, isinstance(model, CrowdModel)
        if self.has_classes and isinstance(model.predictor, Prevalence) and data.unchecked:
            # Nothing can tell a rare class from noise, so the class shares are held at those of the labels.
            model.predictor.concentration.copy_(1 + 10 * vote_shares(data).sum(0))
        self.model, self.data, self.schedule, self.trainer = model, data, schedule, trainer
        with isolated(data.device), _set(model, "collapsed", True):
            if guide is None:
                guide = Guide(model, data.sample(), point=inference == "map")
            elif not isinstance(guide, Guide):
                guide = OwnGuide(guide, model, data, schedule.batch_size)
        self.guide: Any = guide
        self.objective = Elbo(model, self.guide) if loss == "ce" else RobustLoss(model, self.guide, loss)
        self.latents = schedule.latents(self.guide)

    def start_from_accuracy(self, accuracy: float) -> None:
        """Start the latents where annotators are right this often, and not at their priors' means."""
        if not isinstance(self.guide, Guide):  # a guide of the user's own starts where they put it
            return
        with torch.no_grad():
            for name, value in self.model.annotators.latents_at(accuracy).items():
                self.guide.move(f"annotators.{name}", value)

    def first(
        self,
        epochs: int,
        start: Tensor | None,
        held: Sequence[nn.Parameter] = (),
        pseudo_counts: Tensor | None = None,
    ) -> None:
        """Train the latents, and every weight but those `held` at their start.

        `pseudo_counts` are LFC-x's.
        """
        model, data, guide, gold = self.model, self.data, self.guide, self.data.labels.gold
        weights = self.schedule.weights(
            [p for p in model.parameters() if all(p is not other for other in held)]
        )
        groups = [weights, self.latents]
        with isolated(data.device), _set(model.annotators, "first_stage", bool(held)):
            if self.has_classes and start is None and gold is not None:
                blind = data.replace(gold=None)
                with _set(model.annotators, "pseudo_counts", pseudo_counts):
                    self._run("without gold", epochs // 3, groups, data=blind)
                start = relabel(true_label_posterior(model, blind, [guide.median()]), random_gold(data))
                epochs -= epochs // 3
            if start is not None:
                fast = Group(list(guide.parameters()), 0.2, anneal=True, adaptive=True)
                self._run(
                    "warm-up",
                    epochs // 3,
                    [weights, fast],
                    CompleteData(model, guide, with_gold(start, gold)),
                )
                epochs -= epochs // 3
                if pseudo_counts is not None and not self._named_as_voted(start):  # as gold may show
                    pseudo_counts = None
            with _set(model.annotators, "pseudo_counts", pseudo_counts):
                self._run("stage 1" if held else self.name, epochs, groups)

    def unswapped(self) -> Tensor | None:
        """(N, 2) the true labels under the crowd's names, if `first` has learned two classes the other way round.

        Two classes start only just above chance, so the latents may follow the untrained network's guesses before
        it has learned from them. With gold, `first` has settled the names itself.
        """
        model, data = self.model, self.data
        if data.sizes.n_classes != 2 or data.x is None or data.labels.gold is not None:
            return None
        with _set(model.annotators, "first_stage", True):
            beliefs = true_label_posterior(model, data, [self.guide.median()])
        return None if self._named_as_voted(beliefs) else beliefs.flip(1)

    def second(self, epochs: int, released: Sequence[nn.Parameter]) -> None:
        """Train the predictor and the parameters that are `released`. All else is frozen."""
        self._run(
            "stage 2",
            epochs,
            [self.schedule.weights([*getattr(self.model, "predictor", nn.Module()).parameters(), *released])],
        )

    def run(self, start: Tensor | None, two_stage: bool = True) -> None:
        """`start`, (N, C), is what an earlier run says of the true labels."""
        if (annotators := self.model.annotators) is None:
            self.first(self.schedule.epochs, None)
        else:
            train_in_stages(self, start, list(annotators.second_stage()) if two_stage else [])

    def _named_as_voted(self, beliefs: Tensor) -> bool:
        """Whether the true labels `beliefs`, (N, C), call each class what the crowd calls it."""
        order = order_by_gold(vote_shares(self.data.replace(gold=None)), beliefs.argmax(1))
        return order == sorted(order)

    def _run(
        self,
        name: str,
        epochs: int,
        groups: list[Group],
        objective: Elbo | None = None,
        data: CrowdData | None = None,
    ) -> None:
        with _set(self.model, "collapsed", True):
            stage = Stage(name, epochs, self.schedule.batch_size, groups)
            self.trainer.run(objective or self.objective, data or self.data, stage)


def fit_model(
    model: LabelModel,
    data: CrowdData,
    inference: str = "map",
    *,
    schedule: Schedule | None = None,
    trainer: Trainer | None = None,
    two_stage: bool = True,
    loss: str = "ce",
    start: Tensor | None = None,
    guide: Any = None,
    optim: Any = None,
) -> Any:
    """Train the model's weights in place, and give the guide over its latents.

    Where the annotator model has second-stage weights (LFC-x's V), the epochs are split evenly: stage 1
    holds them at their start and trains the rest; stage 2 freezes the latents (π) and trains them with
    the classifier. Afterwards a latent such as `model.annotators.ability` reads as the guide's median.

    Args:
        model: the model to train. Its true label is summed out.
        data: the labels, and any features and gold.
        inference: "map" or "svi", for pplcrowd's own guide.
        schedule: the epochs, batch size and rates. By default they follow from the size of the data.
        trainer: the seed, the progress bar and the history.
        two_stage: False trains everything at once.
        loss: "ce", or the robust "sl" or "gce" for the per-label likelihood.
        start: (N, C) true labels to warm up on, such as an earlier fit's. With gold and no `start`, the first
            third of stage 1 runs blind to the gold, so that it can say which class is which.
        guide: a guide of your own in place of `inference`: an autoguide or its class, or any function of a batch
            whose draws are reparameterised. For latents by item and minibatches, give an autoguide
            `create_plates=model.create_plates`.
        optim: an optimiser of your own in place of the schedule's rates: one from `pyro.optim`, or a function from
            parameters to one from `torch.optim`. It minimises the loss per item.

    Returns:
        The trained guide: your own if you gave one, and else a `Guide`.

    Example:
        >>> from pplcrowd.models import CrowdModel, OneCoin, Prevalence
        >>> truth = np.arange(200) % 2
        >>> labels = pplcrowd.data.simulate_uniform(truth, accuracies=[0.9, 0.55, 0.8], coverage=1, random_state=0)
        >>> model = CrowdModel(Prevalence(2), OneCoin())
        >>> guide = pplcrowd.inference.fit_model(model, pplcrowd.data.CrowdData(labels), "svi")
        >>> int(model.annotators.ability.argmin())
        1
    """
    schedule, trainer = schedule or Schedule.default(data, network=data.x is not None), trainer or Trainer()
    if optim is not None:
        check_optim(optim)
    stages = Stages(model, data, inference, schedule, trainer, loss, guide)
    named = dict(model.named_parameters()) | dict(stages.guide.named_parameters())
    if isinstance(optim, PyroOptim):
        optim = partial(PyroOptimizer, optim, named)
    with _set(trainer, "optimizer", optim or trainer.optimizer):
        stages.run(start, two_stage)
    hold_latents(model, stages.guide.median())
    return stages.guide.guide if isinstance(stages.guide, OwnGuide) else stages.guide


@contextmanager
def _set(owner: object, name: str, value: Any) -> Iterator[None]:
    """Give an attribute another value for a while, if the owner has it."""
    if not hasattr(owner, name):
        yield
        return
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
