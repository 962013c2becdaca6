"""The estimates of a tagging fit. Its items are tokens."""

from collections.abc import Sequence
from dataclasses import replace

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
from pplcrowd.inference.sequence_model import TagReliability, sentence_log_likelihoods
from pplcrowd.models.tagging import SequenceModel
from pplcrowd.results.export import ENOUGH_DRAWS, Export, at_most
from pplcrowd.results.posterior import GROUP_VALUES, group, size_note, without_groups
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotator_table, confusion_array, item_table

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
    labels, reliability, groups = data.annotations, TagReliability(model, data, probabilities), None
    with torch.no_grad():
        if len(draws) == 1:
            confusions, accuracy = reliability(next(iter(draws)))
        else:
            export = _SentenceExport(model, data, reliability, inference)  # type: ignore[arg-type]
            export.coords["previous_tag"] = [*export.coords["true_class"], "(start)", "(untagged)"]
            found = export.annotators(draws)
            confusions, accuracy, groups = found.confusions, found.accuracy, export.groups(draws, found.group)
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

    def groups(self, draws: Draws, posterior: xr.Dataset) -> dict[str, xr.Dataset]:
        model, data, labels = self.model, self.data, self.data.annotations
        groups = {"prior": self.annotators(PriorDraws(model, data, ENOUGH_DRAWS), "prior").group}
        if ENOUGH_DRAWS * labels.n_items * labels.n_classes**2 <= _LIKELIHOOD_WORK:
            thinned = at_most(draws, ENOUGH_DRAWS)
            values = torch.stack([sentence_log_likelihoods(model, data, draw) for draw in thinned])
            by_sentence = {"labels": (("chain", "draw", "sentence"), values[None].cpu().numpy())}
            groups["log_likelihood"] = self._group(by_sentence, thinned)
        else:
            self.notes.append(without_groups(["log_likelihood"]))
        if labels.n_labels <= GROUP_VALUES // 10:
            observed = {"label": (("given",), labels.label.astype(np.int16))}
            groups |= {"observed_data": group(observed, {}, self.inference), "constant_data": self._design()}
        if self.notes:
            posterior = posterior.assign_attrs(note=size_note(self.notes))
        return {"posterior": posterior, **groups}
