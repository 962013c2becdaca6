"""MA-sLDA (Rodrigues, Lourenço, Ribeiro and Pereira 2017): topics of word counts predict the true label."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from pplcrowd.data.limits import check_parameters
from pplcrowd.errors import InputError
from pplcrowd.inference.fit import posterior_draws
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.inference.two_stage import Schedule, fit_model
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.models.annotators.confusion import ConfusionMatrix
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.topics import TopicClassifier, Topics
from pplcrowd.tasks.classification.estimates import model_estimates

_MOST_TOPICS, _TOPIC_CELLS = 200, 200_000
_STEPS, _BATCH, _RATE = 300, 128, 0.03
_SEED_CELLS = 10_000_000


class _Annealed(Schedule):
    """Topics need a high rate to move at all, and must not end where that rate last threw them."""

    def weights(self, parameters: Any) -> Group:
        return replace(super().weights(parameters), anneal=True, adaptive=True)


def new_topics(blueprint: Blueprint) -> Topics:
    """Untrained topics for these counts. `hidden` is their number; by default one for every five documents."""
    settings = blueprint.settings
    assert blueprint.example is not None
    if settings.network is not None or settings.dropout is not None:
        raise InputError("ma-slda's predictor is its topics, so it has no use for network= or dropout=.")
    if settings.hidden is not None and (len(settings.hidden) != 1 or settings.hidden[0] < 2):
        raise InputError(f"For ma-slda, hidden is the number of topics, at least 2, not {settings.hidden}.")
    n_words = blueprint.example.shape[1]
    usual = min(_MOST_TOPICS, blueprint.sizes.n_items // 5, n_words, max(20, _TOPIC_CELLS // n_words))
    (n_topics,) = blueprint.setting("hidden", (max(2, usual),))
    check_parameters(
        n_words * n_topics, "The topics", "Ask for fewer topics (hidden=), or leave out rare words."
    )
    return Topics(n_words, n_topics)


def start_topics(problem: Problem, topics: Topics, rows: np.ndarray) -> Schedule:
    """Start the topics from the documents `rows`, unless an earlier run's are in place; give their schedule."""
    data = problem.data
    if not topics.logits.any():
        rows = np.random.default_rng(problem.trainer.next_seed()).permutation(rows)
        counts = data.features(rows[: max(topics.n_topics, _SEED_CELLS // topics.logits.shape[1])])
        assert counts is not None
        topics.start(counts)
    size = problem.settings.batch_size or _BATCH
    epochs = max(3, _STEPS // len(data.split(size)))
    schedule = problem.schedule(epochs=epochs, batch_size=size, learning_rate=_RATE, latent_rate=_RATE)
    return _Annealed(**asdict(schedule))


def build(blueprint: Blueprint) -> CrowdModel:
    settings = blueprint.settings
    annotators = ConfusionMatrix(settings.prior_accuracy, settings.prior_strength)
    model = CrowdModel(
        TopicClassifier(new_topics(blueprint), blueprint.sizes.n_classes), annotators, collapsed=True
    )
    return model.build(blueprint.sizes, settings.device)


def fit(problem: Problem) -> Fitted:
    model = problem.build()
    schedule = start_topics(problem, model.predictor.network, np.arange(len(problem.data)))
    guide = fit_model(
        model,
        problem.data,
        problem.inference,
        schedule=schedule,
        trainer=problem.trainer,
        start=earlier_beliefs(problem),
    )
    draws = posterior_draws(problem, model, guide)
    return Fitted(model_estimates(model, problem.data, draws, problem.inference), model, guide.median())
