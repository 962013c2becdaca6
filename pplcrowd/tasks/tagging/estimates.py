"""The estimates of a tagging fit. Its items are tokens."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.data.spans import OUTSIDE, marks_spans, span_scores
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.predictive import PriorDraws
from pplcrowd.results.export import ENOUGH_DRAWS, Export, at_most
from pplcrowd.results.packing import posterior_of, unpacked_group
from pplcrowd.results.recipe import Recipe
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotator_table, confusion_array, item_table
from pplcrowd.tasks.tagging.annotators import TagReliability, sentence_log_likelihoods
from pplcrowd.tasks.tagging.model import SequenceModel

_LIKELIHOOD_WORK = 100_000_000  # tokens × tags² over all draws: a few seconds


def with_path(estimates: Estimates, data: CrowdData, path: Tensor) -> Estimates:
    """Token-level estimates with one valid sequence as the labels, and the annotators' spans scored against it."""
    labels, best = data.annotations, path.cpu().numpy()
    assert labels.classes is not None and data.lengths is not None
    items, annotators = along_path(estimates.items, labels.classes, best), estimates.annotators
    if marks_spans(labels.classes):
        scores = span_agreement(labels, data.lengths, labels.classes[best]).add_prefix("span_")
        annotators = annotators.assign(**{name: scores[name].to_numpy() for name in scores.columns[:3]})
    return replace(estimates, items=items, annotators=annotators, extras={"lengths": data.lengths})


def along_path(items: pd.DataFrame, classes: np.ndarray, path: np.ndarray) -> pd.DataFrame:
    """The item table with the tags `path`, (N,) positions in the classes, as its labels."""
    probabilities = items.iloc[:, -len(classes) :].to_numpy()
    return items.assign(
        label=pd.Index(classes).take(path).array, confidence=probabilities[np.arange(len(path)), path]
    )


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


def with_tokens(items: pd.DataFrame, tokens: Sequence[Sequence[str]]) -> pd.DataFrame:
    """The item table with each token and its sentence's number in front."""
    columns = {
        "sentence": np.repeat(np.arange(len(tokens)), [len(sentence) for sentence in tokens]),
        "token": [token for sentence in tokens for token in sentence],
    }
    return pd.concat([pd.DataFrame(columns, index=items.index), items], axis=1)


def sequence_estimates(
    model: SequenceModel, data: CrowdData, draws: Draws, inference: str, probabilities: Tensor
) -> Estimates:
    """From draws of the annotators' latents: one for a point estimate. The predictor must be a fixed one."""
    labels, groups = data.annotations, None
    with torch.no_grad():
        if len(draws) == 1:
            confusions, accuracy = TagReliability(model, data, probabilities)(next(iter(draws)))
        else:
            export = _SentenceExport(model, data, draws, inference, probabilities)
            found = export.annotators()
            confusions = found.confusions
            accuracy = found.accuracy
            groups = posterior_of(export, "tags", found)
    matrices = np.ascontiguousarray(confusions.cpu().numpy())
    return Estimates(
        items=item_table(labels, probabilities.cpu().numpy()),
        annotators=annotator_table(labels, matrices, np.atleast_2d(accuracy.cpu().numpy())),
        confusions=confusion_array(labels, matrices),
        posterior=groups,
    )


class _SentenceExport(Export):
    """Tokens of one sentence are not independent, so the log-likelihood is by sentence."""

    model: SequenceModel

    def _reliability(self, probabilities: Tensor) -> TagReliability:
        return TagReliability(self.model, self.data, probabilities)

    def _plan_checks(self) -> tuple[str, ...]:
        labels = self.data.annotations
        self._plan_latents("prior", PriorDraws(self.model, self.data, ENOUGH_DRAWS))
        if ENOUGH_DRAWS * labels.n_items * labels.n_classes**2 <= _LIKELIHOOD_WORK:
            self.makers["log_likelihood"] = self._by_sentence
            self.n_values += ENOUGH_DRAWS * len(self.data)
        return ("prior", "log_likelihood")

    def _by_sentence(self) -> xr.Dataset:
        thinned = at_most(self.draws, ENOUGH_DRAWS)
        values = torch.stack([sentence_log_likelihoods(self.model, self.data, draw) for draw in thinned])
        return self._group({"labels": (("chain", "draw", "sentence"), values[None].cpu().numpy())}, thinned)


def make_group(recipe: Recipe, labels: Annotations, name: str) -> xr.Dataset:
    tags = np.asarray(labels.classes).tolist()
    return unpacked_group(recipe, labels, name, _SentenceExport, partial(SequenceModel, tags=tags))
