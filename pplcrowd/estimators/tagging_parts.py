"""What the tagging methods share: their network, their schedule and their first guess."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pplcrowd.data.features.tokens import N_IDS
from pplcrowd.estimators.problem import HIDDEN, Parts, Problem
from pplcrowd.estimators.warm_start import earlier_beliefs
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.tagging import sentences_for, tag_shares, tagged_rows
from pplcrowd.inference.training.loop import Stage
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.networks import feature_extractor
from pplcrowd.models.token_networks import TokenNetwork

_DROPOUT = 0.3
_BATCH_TOKENS = 800
_RATE, _WEIGHT_DECAY = 3e-3, 0.05


def token_network(parts: Parts) -> tuple[TokenNetwork, int]:
    """A fresh h(x) and its width."""
    assert parts.example is not None
    settings, vectors = parts.settings, parts.example[:, N_IDS:]
    own, width = None, vectors.shape[1]
    if settings.network is not None:
        own, width = feature_extractor(settings.network, vectors, (), 0.0)
    hidden = HIDDEN if settings.hidden is None else settings.hidden
    dropout = _DROPOUT if settings.dropout is None else settings.dropout
    network = TokenNetwork(parts.choices["n_traits"], width, hidden, dropout, own)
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


def first_guess(problem: Problem) -> Tensor:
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


def network_stage(name: str, problem: Problem, schedule: Schedule, epochs: int, parameters: Any) -> Stage:
    group = replace(schedule.weights(parameters), anneal=True)
    return Stage(name, epochs, schedule.batch_size, [group], tagged_rows(problem.data))
