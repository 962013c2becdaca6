"""The estimates of a tagging fit. Its items are tokens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.data.spans import OUTSIDE, marks_spans, span_scores
from pplcrowd.results.result import Estimates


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
