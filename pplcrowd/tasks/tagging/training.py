"""What the tagging methods share: their network, their schedule, and a start on the majority vote."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pplcrowd.data.features.tokens import N_IDS
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.problem import HIDDEN, Blueprint, Fitted, Problem
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.networks import feature_extractor
from pplcrowd.models.predictors.token_networks import TokenNetwork
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.from_confusions import evidence, log_prior, table_of
from pplcrowd.tasks.tagging.decoding import decode, majority_tags, sentences_for, tag_shares, tagged_rows
from pplcrowd.tasks.tagging.estimates import along_path, with_path
from pplcrowd.tasks.tagging.model import step_rules

_DROPOUT = 0.3
_PASSES, _STEPS = 6, 200
_BATCH_TOKENS = 800
_RATE, _WEIGHT_DECAY = 3e-3, 0.05


def token_network(blueprint: Blueprint) -> tuple[TokenNetwork, int]:
    """A fresh h(x) and its width."""
    assert blueprint.example is not None
    settings, vectors = blueprint.settings, blueprint.example[:, N_IDS:]
    own, width = None, vectors.shape[1]
    if settings.network is not None:
        own, width = feature_extractor(settings.network, vectors, (), 0.0)
    hidden, dropout = blueprint.setting("hidden", HIDDEN), blueprint.setting("dropout", _DROPOUT)
    network = TokenNetwork(blueprint.choices["n_traits"], width, hidden, dropout, own)
    return network, network.n_hidden


def build_model(problem: Problem) -> tuple[Any, dict[str, Any]]:
    """The method's untrained model, and the choices that shape it.

    An earlier run's weights are not taken over, as they belong to its own vocabulary.
    """
    data = problem.data
    assert data.x is not None and data.x.tensor is not None
    choices = {"n_traits": int(data.x.tensor[:, :N_IDS].max()) + 1, "tags": tags_of(problem)}
    return replace(problem, earlier_model=None).build(**choices), choices


def tags_of(problem: Problem) -> list[str]:
    classes = problem.data.annotations.classes
    assert classes is not None
    return classes.tolist()


def first_tags(problem: Problem) -> Tensor:
    """(N, C) the vote shares, or what an earlier run's annotators say about today's labels."""
    shares, earlier = tag_shares(problem.data), earlier_beliefs(problem)
    return (
        shares
        if earlier is None
        else with_gold(earlier * shares.sum(1, keepdim=True), problem.data.labels.gold)
    )


@torch.no_grad()
def start_at_shares(bias: Tensor, guess: Tensor) -> None:
    """Start an output layer at the tags' frequencies. Most tokens are O, which is slow to learn by steps."""
    bias.copy_((guess.sum(0) + 1).log().log_softmax(0))


def tagging_schedule(problem: Problem, passes: int, least_steps: int) -> Schedule:
    """That many passes, or more on small data. Batch sizes count sentences. The user's settings win."""
    data = problem.data
    n_sentences = len(tagged_rows(data))
    usual = max(1, min(sentences_for(data, _BATCH_TOKENS), n_sentences // 8))
    batch_size = problem.settings.batch_size or usual
    epochs = max(passes, math.ceil(least_steps / math.ceil(n_sentences / batch_size)))
    return replace(problem, earlier=None).schedule(
        epochs=epochs, batch_size=batch_size, learning_rate=_RATE, weight_decay=_WEIGHT_DECAY
    )


class TaggingFit:
    """The steps that the taggers other than `auto` have in common. Each starts with some epochs on the vote.

    All but CRF-MA treat each token as an item of its own. Their tags are still decoded as valid BIO.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.data, self.tags = problem, problem.data, tags_of(problem)
        self.model, self.choices = build_model(problem)
        self.schedule = tagging_schedule(problem, _PASSES, _STEPS)
        self.rules = step_rules(self.tags).to(self.data.device)
        self.guess = first_tags(problem)
        self.votes = majority_tags(self.guess, self.tags, self.data)
        self.targets = self.guess.new_zeros(self.guess.shape).scatter_(
            1, self.votes[:, None], self.guess.sum(1, keepdim=True)
        )
        self.early = self.schedule.epochs // 3
        self.late = self.schedule.epochs - self.early
        start_at_shares(getattr(self.model.predictor, "head", self.model.predictor).bias, self.guess)

    def run(self, name: str, objective: nn.Module, epochs: int, *more: Group, data: Any = None) -> None:
        weights = [weight for key, weight in self.model.predictor.named_parameters() if key != "trust"]
        groups = [replace(self.schedule.weights(weights), anneal=True), *more]
        stage = Stage(name, epochs, self.schedule.batch_size, groups, tagged_rows(self.data))
        self.problem.trainer.run(objective, data or self.data, stage)

    def on_votes(self, epochs: int) -> None:
        self.run("majority vote", Supervised(self.model, self.targets), epochs)

    def decode(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        return decode(probabilities.clamp(min=1e-30).log(), self.data, self.rules)

    def result(self, estimates: Estimates, path: Tensor, latents: Any = None) -> Fitted:
        return Fitted(with_path(estimates, self.data, path), self.model, latents or {}, self.choices)


def label_new_tags(new: NewItems) -> pd.DataFrame:
    """The tagger's scores and the annotators' evidence, joined in the chain of valid tags."""
    classes = np.asarray(new.data.annotations.classes)
    steps = step_rules(classes.tolist()).to(new.data.device) + getattr(new.predictor, "steps", 0)
    return tag_table(new, *decode(log_prior(new) + evidence(new), new.data, steps))


def tag_table(new: NewItems, probabilities: Tensor, path: Tensor) -> pd.DataFrame:
    return along_path(
        table_of(new, probabilities), np.asarray(new.data.annotations.classes), path.cpu().numpy()
    )


def token_classifier(blueprint: Blueprint, kind: type[Classifier] = Classifier) -> nn.Module:
    return nn.ModuleDict({"predictor": kind(*token_network(blueprint), blueprint.sizes.n_classes)})
