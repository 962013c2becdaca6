"""Whole fits in pplcrowd and in other libraries, as functions to time. They need the `benchmark` extra."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from crowdkit.aggregation import DawidSkene
from crowdkit.learning import CrowdLayer
from skactiveml.classifier.multiannotator import CrowdLayerClassifier
from torch import nn

import pplcrowd
from experiments.peers import Network
from experiments.speed_steps import BATCH
from pplcrowd.data import Annotations

Predict = Callable[[np.ndarray], np.ndarray]


def crowd_kit_dawid_skene(long: pd.DataFrame, **settings: float) -> pd.Series:
    return DawidSkene(**settings).fit_predict(long.set_axis(["task", "worker", "label"], axis=1))


def our_crowd_layer(labels: Annotations, X: np.ndarray, epochs: int) -> Predict:
    classifier = pplcrowd.CrowdClassifier(
        "crowd-layer", epochs=epochs, batch_size=BATCH, device="cpu", random_state=0
    ).fit(pd.DataFrame(X, labels.item_ids), labels)
    return lambda new: classifier.predict_proba(new).argmax(1)


def crowd_kit_crowd_layer(labels: Annotations, X: np.ndarray, epochs: int) -> Predict:
    """A row for each label, as in its example, but with tensors for a DataLoader and as few steps as ours."""
    features, item, annotator, label = map(torch.tensor, (X, labels.item, labels.annotator, labels.label))
    network, layer = Network(X.shape[1], labels.n_classes), CrowdLayer(labels.n_classes, labels.n_annotators)
    optimiser = torch.optim.Adam([*network.parameters(), *layer.parameters()], fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(label)).tensor_split(-(-len(X) // BATCH)):
            logits = layer(network(features.index_select(0, item[batch]))[0], annotator[batch])
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, label[batch]).backward()
            optimiser.step()
    return lambda new: network.eval()(torch.tensor(new))[0].argmax(1).numpy()


def activeml_crowd_layer(labels: Annotations, X: np.ndarray, epochs: int) -> Predict:
    """With our batch size, at which it is far faster than at its tutorial's 16."""
    wide = np.full((labels.n_items, labels.n_annotators), np.nan)
    wide[labels.item, labels.annotator] = labels.label
    settings = {
        "module__n_features": X.shape[1],
        "module__n_classes": labels.n_classes,
        "max_epochs": epochs,
        "optimizer": torch.optim.Adam,
        "optimizer__fused": True,
        "lr": 1e-3,
        "batch_size": BATCH,
        "iterator_train__shuffle": True,
        "verbose": 0,
    }
    classes = np.arange(labels.n_classes)
    classifier = CrowdLayerClassifier(
        clf_module=Network, n_annotators=labels.n_annotators, classes=classes, neural_net_param_dict=settings
    )
    classifier.fit(X, wide)
    return classifier.predict
