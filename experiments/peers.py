"""Other libraries' methods, each as a function of a data set and a seed. They need the `benchmark` extra.

Each gives class probabilities for the training items and, with features, for the test items. None sees gold,
and the networks are scored at their last epoch. Features are standardised on the training items.

The libraries bring no network for vectors, so all get the same one: 128 ReLU units with dropout 0.5.
Optimiser, learning rate and batch size are those of scikit-activeml's tutorial "Advanced Active Learning with
Multiple Annotators" and of crowd-kit's example "Learning". Both train for 100 epochs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label
from crowdkit.aggregation import GLAD, MACE, DawidSkene, MajorityVote
from crowdkit.learning import CoNAL
from skactiveml.classifier.multiannotator import AnnotMixClassifier, CrowdLayerClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import LRScheduler
from snorkel.labeling.model import LabelModel
from torch import nn

from experiments.datasets import Dataset

EPOCHS = 100
Probabilities = tuple[pd.DataFrame, pd.DataFrame | None]


class Network(nn.Module):
    def __init__(self, n_features: int, n_classes: int):
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(n_features, 128), nn.ReLU(), nn.Dropout(0.5))
        self.output = nn.Linear(128, n_classes)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self.hidden(x)
        return self.output(hidden), hidden


def aggregate(make: Callable[[], Any], data: Dataset, seed: int) -> Probabilities:
    """A crowd-kit aggregator. The seed breaks ties."""
    labels = data.labels
    long = pd.DataFrame({"task": labels.item, "worker": labels.annotator, "label": labels.label})
    found = make().fit_predict_proba(long)
    found = found.reindex(index=range(labels.n_items), columns=range(labels.n_classes), fill_value=0)
    jitter = 1 + 1e-9 * np.random.default_rng(seed).random(found.shape)
    return _tables(data, found.to_numpy(float) * jitter)


def vote_then_regression(data: Dataset, seed: int) -> Probabilities:
    X, X_test = _standardised(data)
    votes, _ = aggregate(MajorityVote, data, seed)
    return _tables(data, votes.to_numpy(), _regression(data, X, votes.to_numpy().argmax(1), X_test))


def crowdlab(data: Dataset, seed: int) -> Probabilities:
    """Consensus labels from the votes and out-of-fold predictions, then a model trained on them."""
    np.random.seed(seed)  # cleanlab breaks ties with it
    (X, X_test), wide = _standardised(data), _wide(data)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    votes = get_majority_vote_label(wide, verbose=False)
    held_out = cross_val_predict(
        LogisticRegression(max_iter=1000), X, votes, cv=folds, method="predict_proba"
    )
    consensus, train = _crowdlab(wide, held_out)
    return _tables(data, train, _regression(data, X, consensus, X_test))


def crowdlab_alone(data: Dataset, seed: int) -> Probabilities:
    """CROWDLAB needs a classifier. With no features that is the one which predicts the labels' overall shares."""
    np.random.seed(seed)
    labels = data.labels
    shares = np.bincount(labels.label, minlength=labels.n_classes) / labels.n_labels
    return _tables(data, _crowdlab(_wide(data), np.tile(shares, (labels.n_items, 1)))[1])


def snorkel(data: Dataset, seed: int) -> Probabilities:
    """At the settings of Snorkel's spam tutorial."""
    votes = np.nan_to_num(_wide(data), nan=-1).astype(int)
    model = LabelModel(cardinality=data.labels.n_classes, verbose=False)
    model.fit(votes, n_epochs=500, seed=seed, progress_bar=False)
    return _tables(data, model.predict_proba(votes))


def _crowdlab(wide: np.ndarray, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The consensus labels, and their probabilities."""
    quality = get_label_quality_multiannotator(
        wide, held_out, return_detailed_quality=False, return_annotator_stats=False, verbose=False
    )["label_quality"]
    consensus, n_classes = quality["consensus_label"].to_numpy(), held_out.shape[1]
    # cleanlab gives the probability of its label alone; the other classes share the rest.
    top = np.maximum(quality["consensus_quality_score"].to_numpy()[:, None], 1 / n_classes + 1e-6)
    return consensus, np.where(np.arange(n_classes) == consensus[:, None], top, (1 - top) / (n_classes - 1))


def conal(data: Dataset, seed: int) -> Probabilities:
    torch.manual_seed(seed)
    labels = data.labels
    X, X_test = map(torch.from_numpy, _standardised(data))
    item, annotator, label = map(torch.tensor, (labels.item, labels.annotator, labels.label))
    network, layer = Network(X.shape[1], labels.n_classes), CoNAL(labels.n_classes, labels.n_annotators)
    optimiser = torch.optim.Adam([*network.parameters(), *layer.parameters()], lr=1e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(label)).split(128):
            logits, hidden = network(X[item[batch]])
            loss = nn.functional.cross_entropy(layer(hidden, logits, annotator[batch]), label[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    with torch.no_grad():
        return _tables(data, *(network.eval()(x)[0].softmax(1).numpy() for x in (X, X_test)))


def activeml(make: Callable[..., Any], data: Dataset, seed: int) -> Probabilities:
    torch.manual_seed(seed)
    np.random.seed(seed)
    labels, (X, X_test) = data.labels, _standardised(data)
    classifier = make(
        clf_module=Network,
        n_annotators=labels.n_annotators,
        classes=np.arange(labels.n_classes),
        random_state=seed,
        neural_net_param_dict={
            "module__n_features": X.shape[1],
            "module__n_classes": labels.n_classes,
            "max_epochs": EPOCHS,
            "optimizer": torch.optim.RAdam,
            "optimizer__lr": 0.01,
            "iterator_train__batch_size": 16,
            "iterator_train__shuffle": True,
            "iterator_train__drop_last": True,
            "callbacks": [LRScheduler(torch.optim.lr_scheduler.CosineAnnealingLR, T_max=EPOCHS)],
            "verbose": 0,
        },
    )
    classifier.fit(X, _wide(data))
    return _tables(data, classifier.predict_proba(X), classifier.predict_proba(X_test))


def _standardised(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The features of the labelled items, in the labels' order, and of the test items."""
    X = data.X_train.loc[data.labels.item_ids].to_numpy()
    scaler = StandardScaler().fit(X)
    return scaler.transform(X).astype(np.float32), scaler.transform(data.X_test.to_numpy()).astype(np.float32)


def _wide(data: Dataset) -> np.ndarray:
    labels = data.labels
    wide = np.full((labels.n_items, labels.n_annotators), np.nan)
    wide[labels.item, labels.annotator] = labels.label
    return wide


def _regression(data: Dataset, X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    model = LogisticRegression(max_iter=1000).fit(X, y)
    probabilities = np.zeros((len(X_test), data.labels.n_classes))
    probabilities[:, model.classes_] = model.predict_proba(X_test)
    return probabilities


def _tables(data: Dataset, train: np.ndarray, test: np.ndarray | None = None) -> Probabilities:
    classes = data.labels.classes
    return (
        pd.DataFrame(train, index=data.labels.item_ids, columns=classes),
        None if test is None else pd.DataFrame(test, index=data.X_test.index, columns=classes),
    )


Peer = Callable[[Dataset, int], Probabilities]

WITH_FEATURES: dict[str, Peer] = {
    "majority vote + logistic regression": vote_then_regression,
    "cleanlab CROWDLAB + logistic regression": crowdlab,
    "crowd-kit CoNAL": conal,
    "scikit-activeml CrowdLayer": partial(activeml, CrowdLayerClassifier),
    "scikit-activeml AnnotMix": partial(activeml, partial(AnnotMixClassifier, sample_embed_dim=2)),
}
LABELS_ONLY: dict[str, Peer] = {
    "majority vote": partial(aggregate, MajorityVote),
    "crowd-kit Dawid-Skene": partial(aggregate, DawidSkene),
    "crowd-kit GLAD": partial(aggregate, GLAD),
    "crowd-kit MACE": partial(aggregate, MACE),
    "cleanlab CROWDLAB": crowdlab_alone,
    "Snorkel label model": snorkel,
}
