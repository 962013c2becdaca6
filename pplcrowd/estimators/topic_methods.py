"""MA-sLDA for classification, and what it shares with MA-sLDA for ratings."""

from dataclasses import replace

import numpy as np

from pplcrowd.data.limits import check_parameters
from pplcrowd.errors import InputError
from pplcrowd.estimators.problem import Fitted, Method, Parts, Problem
from pplcrowd.estimators.recipes import Likelihood
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.confusion import ConfusionMatrix
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.topics import TopicClassifier, Topics

N_TOPICS = 40
_STEPS, _BATCH, _RATE = 300, 128, 0.03
_SEED_CELLS = 10_000_000


def topics_of(parts: Parts) -> Topics:
    """Untrained topics for these counts. `hidden` is their number."""
    settings = parts.settings
    assert parts.example is not None
    if settings.network is not None or settings.dropout is not None:
        raise InputError("ma-slda's predictor is its topics, so it has no use for network= or dropout=.")
    if settings.hidden is not None and (len(settings.hidden) != 1 or settings.hidden[0] < 2):
        raise InputError(f"For ma-slda, hidden is the number of topics, at least 2, not {settings.hidden}.")
    n_words, n_topics = parts.example.shape[1], N_TOPICS if settings.hidden is None else settings.hidden[0]
    check_parameters(n_words * n_topics, "the topics")
    return Topics(n_words, n_topics)


def start_topics(problem: Problem, topics: Topics) -> Schedule:
    """Start the topics from some of the documents, unless an earlier run's are in place; give their schedule."""
    data = problem.data
    if not topics.logits.any():
        rows = np.random.default_rng(problem.trainer.next_seed()).permutation(len(data))
        counts = data.features(rows[: max(topics.n_topics, _SEED_CELLS // topics.logits.shape[1])])
        assert counts is not None
        topics.start(counts)
    size = problem.settings.batch_size or _BATCH
    epochs = max(3, _STEPS // len(data.split(size)))
    return problem.schedule(epochs=epochs, batch_size=size, learning_rate=_RATE, latent_rate=_RATE)


def _build(parts: Parts) -> CrowdModel:
    settings = parts.settings
    annotators = ConfusionMatrix(settings.prior_accuracy, settings.prior_strength)
    model = CrowdModel(TopicClassifier(topics_of(parts), parts.sizes.n_classes), annotators, collapsed=True)
    return model.build(parts.sizes, settings.device)


def _fit(problem: Problem) -> Fitted:
    model = problem.build()
    schedule = start_topics(problem, model.predictor.network)
    settings = replace(
        problem.settings,
        epochs=schedule.epochs,
        batch_size=schedule.batch_size,
        learning_rate=schedule.learning_rate,
    )
    return Likelihood(ConfusionMatrix).fit_built(replace(problem, settings=settings), model)


METHODS = [
    Method(
        "ma-slda",
        "topics of word counts, with a confusion matrix each",
        _fit,
        _build,
        ("svi", "map"),
        options=("prior",),
        counts=True,
    )
]
