"""What the tagging methods share: their network and schedule, votes, decoding, and their tables."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import HIDDEN, Blueprint, Problem
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.inference.warm_start import earlier_beliefs
from pplcrowd.models.crowd import clamp
from pplcrowd.models.predictors.networks import feature_extractor
from pplcrowd.results.result import Estimates
from pplcrowd.tasks.classification.from_confusions import evidence, log_prior, table_of
from pplcrowd.tasks.tagging.bio import OUTSIDE, marks_spans, span_scores
from pplcrowd.tasks.tagging.features import N_IDS, TokenNetwork
from pplcrowd.tasks.tagging.model import layout_of, step_rules, tag_chain

_DROPOUT = 0.3
N_DRAWS = 1000
_BATCH_TOKENS = 800
_RATE, _WEIGHT_DECAY = 3e-3, 0.05
_PASS_CELLS = 2_000_000  # tokens × tags² in one evaluation batch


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
    data, tags = problem.data, np.asarray(problem.data.annotations.classes).tolist()
    assert data.x is not None and data.x.tensor is not None
    choices = {"n_traits": int(data.x.tensor[:, :N_IDS].max()) + 1, "tags": tags}
    return replace(problem, earlier_model=None).build(**choices), choices


def first_tags(problem: Problem) -> Tensor:
    """(N, C) the vote shares, or what an earlier run's annotators say about today's labels."""
    shares, earlier, gold = tag_shares(problem.data), earlier_beliefs(problem), problem.data.labels.gold
    return shares if earlier is None else with_gold(earlier * shares.sum(1, keepdim=True), gold)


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


def tag_shares(data: CrowdData) -> Tensor:
    """(N, C) each token's share of votes per tag: certain for gold, and all zero where nobody voted."""
    votes = data.labels.per_item(torch.eye(data.sizes.n_classes, device=data.device)[data.labels.label])
    return with_gold(votes / votes.sum(1, keepdim=True).clamp(min=1), data.labels.gold)


def tagged_rows(data: CrowdData) -> np.ndarray:
    """The sentences that have a label or gold."""
    assert data.lengths is not None
    useful = data.counts > 0
    if data.labels.gold is not None:
        useful = useful | (data.labels.gold >= 0).cpu().numpy()
    return np.flatnonzero(np.logical_or.reduceat(useful, np.cumsum(data.lengths) - data.lengths))


def sentences_for(data: CrowdData, n_tokens: int) -> int:
    """How many sentences hold about that many tokens."""
    return max(1, n_tokens * len(data) // data.sizes.n_items)


def in_order(data: CrowdData, rows: np.ndarray | None = None) -> Iterator[Batch]:
    n_tokens = _PASS_CELLS // data.sizes.n_classes**2
    return data.batches(sentences_for(data, n_tokens if data.x is None else min(n_tokens, 8192)), rows=rows)


def decode(scores: Tensor, data: CrowdData, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's marginals (N, C) and the best path (N,) under these scores. Gold is kept."""
    chains = (
        tag_chain(clamp(scores[batch.index], batch.gold), layout_of(batch), steps)
        for batch in in_order(data.replace(features=False))
    )
    marginals, paths = zip(*((chain.marginals, chain.best()) for chain in chains), strict=True)
    return torch.cat(marginals), torch.cat(paths)


def with_path(estimates: Estimates, data: CrowdData, path: Tensor) -> Estimates:
    """Token-level estimates with one valid sequence as the labels, and the annotators' spans scored against it."""
    labels, best = data.annotations, path.cpu().numpy()
    assert labels.classes is not None and data.lengths is not None
    items, annotators = along_path(estimates.items, labels.classes, best), estimates.annotators
    if marks_spans(labels.classes):
        scores = span_agreement(labels, data.lengths, labels.classes[best]).add_prefix("span_")
        annotators = annotators.assign(**{name: scores[name].to_numpy() for name in scores.columns[:3]})
    return replace(estimates, items=items, annotators=annotators, extras={"lengths": data.lengths})


def along_path(items: pd.DataFrame, classes: Any, path: np.ndarray) -> pd.DataFrame:
    """The item table with the tags `path`, (N,) positions in the classes, as its labels."""
    probabilities = items.iloc[:, -len(classes) :].to_numpy()
    confidence = probabilities[np.arange(len(path)), path]
    return items.assign(label=pd.Index(classes).take(path).array, confidence=confidence)


def span_agreement(labels: Annotations, lengths: np.ndarray, tags: np.ndarray) -> pd.DataFrame:
    """`span_scores` of each annotator against `tags`, one per token, on the tokens that they tagged."""
    assert labels.classes is not None
    order = np.argsort(labels.annotator, kind="stable")
    rows = []
    for own in np.split(order, np.cumsum(np.bincount(labels.annotator))[:-1]):
        item = labels.item[own]
        breaks = np.flatnonzero((np.diff(item, prepend=-1) != 1) | np.isin(item, np.cumsum(lengths)))
        true, given = (
            np.insert(names.astype(object), breaks, OUTSIDE).tolist()
            for names in (tags[item], labels.classes[labels.label[own]])
        )
        rows.append(span_scores([true], [given]).iloc[-1])
    return pd.DataFrame(rows, index=labels.annotator_ids)


def label_new_tags(new: NewItems) -> pd.DataFrame:
    """The tagger's scores and the annotators' evidence, joined in the chain of valid tags."""
    classes = np.asarray(new.data.annotations.classes)
    steps = step_rules(classes.tolist()).to(new.data.device) + getattr(new.predictor, "steps", 0)
    return tag_table(new, *decode(log_prior(new) + evidence(new), new.data, steps))


def tag_table(new: NewItems, probabilities: Tensor, path: Tensor) -> pd.DataFrame:
    return along_path(table_of(new, probabilities), new.data.annotations.classes, path.cpu().numpy())
