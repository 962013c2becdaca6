"""Classifiers learned from crowd labels: of classes, and of levels on a scale."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from torch import nn

from pplcrowd.data.annotations import as_annotations
from pplcrowd.data.features.matching import as_features, features_of, n_rows
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.data.limits import check_parameters
from pplcrowd.errors import InputError, some
from pplcrowd.estimators.folds import RECODED, may_be_recoded
from pplcrowd.estimators.predictor import CrowdPredictor, row_ids
from pplcrowd.inference.predictive import new_answers, new_transitions
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.priors import PerAnnotator
from pplcrowd.models.serving import Probabilities
from pplcrowd.results.tables import most_likely, prediction_table
from pplcrowd.tasks import find_task
from pplcrowd.tasks.ordinal.estimates import with_mean


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdClassifier(CrowdPredictor):
    """Infers the true labels, each annotator's reliability and a classifier for new items, together.

    An argument that is None is left to the method, which sets it from the size of the data.

    Args:
        method: a name from `pplcrowd methods`, or an `AnnotatorModel` of your own.
        inference: "map", "svi", "em" or "nuts". "svi" and "nuts" give intervals and a posterior.
        likelihood: "joint" or "per-label"; see `CrowdModel`.
        loss: "ce" for cross-entropy, or the robust losses "sl" and "gce", on which wrong labels pull less.
        network: your own feature extractor h(x). The fit trains a copy of it.
        encoder: a pretrained model, by name or folder, that embeds texts or images once.
        hidden: the widths of the default network's layers, usually (128,).
        dropout: the default network's dropout, usually 0.5.
        epochs: passes over the items, or iterations under EM.
        batch_size: items in one step.
        learning_rate: that of the network's weights.
        weight_decay: that of the network's weights.
        optimizer: "adam", or "sgd", which has momentum 0.9 and divides the rate by 10 after each third of a stage.
        prior_accuracy: how often you believe that annotators are right, as a number or a mapping from their ids.
        prior_strength: how many labels that belief is worth, as a number or such a mapping.
        annotator_groups: annotators who count as one voice under `auto`, such as variants of one language
            model: a mapping from ids to group names, a list of lists of ids, or a table or file with the
            columns annotator and group.
        annotator_features: what is known of the annotators, as a table or file with a row for each by id.
            `hierarchical` predicts skill from it, and your own model reads `context.annotator_features`.
        label_features: the names of further columns of the labels or of their items, such as the time that an
            answer took. Your own model reads them as `context.label_features`.
        chains: the number of NUTS chains, usually 4.
        draws: posterior draws, usually 500 a chain for NUTS and 1,000 for SVI.
        device: a torch device. "auto" takes CUDA where there is one and the fit is large enough to gain from it.
        mixed_precision: run the network in 16 bits while training.
        checkpoint: a folder in which the fit keeps its progress, and from which it resumes.
        random_state: the seed. If it is None, one is drawn and stored in the run.
        verbose: show a progress bar.

    Attributes:
        model_: the fitted torch module.
        result_: all that the fit found, with its `notes` on what was left out and its `warnings`.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, truth = load_iris(return_X_y=True)
        >>> labels = pplcrowd.data.simulate_uniform(truth, accuracies=[0.6, 0.7, 0.9], coverage=1, random_state=0)
        >>> classifier = pplcrowd.CrowdClassifier(random_state=0).fit(X, labels)
        >>> classifier.predict(X[[0, 60, 120]])
        array([0, 1, 2])
        >>> int(classifier.annotators_["accuracy"].idxmax())
        2
    """

    likelihood: str | None = None
    loss: str = "ce"
    prior_accuracy: PerAnnotator = None
    prior_strength: PerAnnotator = None
    annotator_groups: Any = None
    chains: int | None = None
    draws: int | None = None

    _task = find_task("classification")
    _signs = None
    """How far this estimator has gone through the calls by which `cross_val_predict` asks for probabilities: a
    clone that no search has set up is fitted to a matrix of codes, gives probabilities, and then its classes."""

    def set_params(self, **parameters: Any) -> Self:
        """Set some arguments, as in scikit-learn.

        Args:
            **parameters: the new values by name.

        Returns:
            This estimator.
        """
        self._signs = "set up"
        return super().set_params(**parameters)

    def _fit(self, X: Any, y: Any, *arguments: Any, **options: Any) -> Self:
        is_suspect = self._is_clone and self._signs != "set up" and may_be_recoded(y)
        super()._fit(X, y, *arguments, **options)
        self._signs = "fitted" if is_suspect else None
        return self

    @property
    def classes_(self) -> np.ndarray:
        """(C,) the names of the classes."""
        signs, self._signs = self._signs, None
        if signs == "asked":
            raise InputError(RECODED)
        return super().classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class for new items.

        Args:
            X: the features of N items, in the form that `fit` was given.

        Returns:
            (N, C) probabilities, in the order of `classes_`.
        """
        self._signs = "asked" if self._signs == "fitted" else None
        probabilities = self._apply(X, lambda predictor, x: predictor.classify(x)[0].exp())
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of new items. A tie goes to the class that comes first.

        Args:
            X: the features of N items, in the form that `fit` was given.

        Returns:
            (N,) names of classes.
        """
        self._signs = None
        best = most_likely(self.predict_proba(X))
        return self._classes[best]

    def _output(self, predictor: Any) -> tuple[nn.Module, str]:
        return Probabilities(predictor), "probabilities"

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        self._signs = None
        probabilities = self.predict_proba(X)
        return prediction_table(ids, self._classes, probabilities)

    def predict_answers(self, X: Any, annotators: Any = None) -> pd.DataFrame:
        """What people will say of new items, which for subjective labels may be far from `predict_proba`.

        Args:
            X: the items' features, in the form that `fit` was given.
            annotators: an annotator's id or a list of ids. By default, everyone.

        Returns:
            A row for each item and a column for each class: the chance of that answer from one of these annotators,
            who is picked in proportion to their labels in the fit.
        """
        result, who, X = self._fitted(), self._named(annotators), as_features(X)
        answers = self._apply(X, lambda _, x: new_answers(self.model_, result, x, who, self._latents))
        table = pd.DataFrame(answers / answers.sum(1, keepdims=True), row_ids(X), self._classes)
        table.attrs["notes"] = tuple(self._preprocessor.notes)
        return table

    def transitions(self, X: Any, annotators: Any = None) -> xr.DataArray:
        """p(given label | true label, x, annotator) for any items, labelled or new.

        Latents are at their posterior's centre. An item's own, such as GLAD's difficulty, are at the prior's mean.

        Args:
            X: the items' features.
            annotators: an annotator's id or a list of ids. By default, everyone.

        Returns:
            Probabilities with the axes (item, annotator, true_class, given_class).
        """
        labels, model = self._fitted().annotations, self.model_
        if not isinstance(model, CrowdModel):
            raise InputError(
                f"{self.result_.method} has no transition for each item: see confusions_, or fit the method lfcx."
            )
        who, X = self._named(annotators), as_features(X)
        n_cells = n_rows(X) * len(who) * labels.n_classes**2
        check_parameters(n_cells, "these transitions", "Ask for fewer items or annotators.")
        matrices = self._apply(X, lambda _, x: new_transitions(model, x, who, self._latents))
        coords = {
            "item": row_ids(X).to_numpy(),
            "annotator": labels.annotator_ids[who].to_numpy(),
            "true_class": self.classes_,
            "given_class": self.classes_,
        }
        return xr.DataArray(matrices, dims=list(coords), coords=coords, name="transition")

    def _named(self, annotators: Any) -> np.ndarray:
        """The numbers of the annotators with these ids; of all if none are named."""
        known = self._fitted().annotations.annotator_ids
        if annotators is None:
            return np.arange(len(known))
        named = pd.Index(list(annotators) if pd.api.types.is_list_like(annotators) else [annotators])
        who = match_ids(named, known)
        if not len(who) or (who < 0).any():
            raise InputError(f"There is no annotator {some(named[who < 0])}. They are {some(known)}.")
        return who

    def score(self, X: Any, y: Any) -> float:
        """How often the predictions agree with some labels.

        Args:
            X: the items' features.
            y: labels in any form that `fit` takes, or one true label for each item.

        Returns:
            The share of the labels that equal their item's prediction. For true labels, that is the accuracy.
        """
        labels, self._signs = as_annotations(y), None
        predicted = most_likely(self.predict_proba(features_of(labels, X)))
        assert labels.classes is not None
        return float(
            np.mean(predicted[labels.item] == match_classes(labels.classes, self._classes)[labels.label])
        )


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdOrdinalClassifier(CrowdClassifier):
    """Infers the true levels, each annotator's thresholds and noise, and a model for new items, together.

    The labels are numbers, an ordered Categorical, or names that were read with `task="ordinal"` and `classes=`.

    After `fit`, `classes_` has the levels in order. `items_` and `predict_table` have the columns of classes and
    also `mean`, the expected level. `annotators_` adds `bias`, `noise_sd` and `threshold_<level>`.

    Args:
        method: "auto" or "majority-vote". Given `network` or `hidden`, "auto" uses that network and tries no other
            form of f(x).
        network, encoder, hidden, dropout: the model for new items, as for `CrowdClassifier`.
        inference, chains, draws, epochs, batch_size, learning_rate, weight_decay, optimizer: its training, likewise.
        annotator_features, label_features: what else an annotator model may read, likewise.
        device, mixed_precision, checkpoint, random_state, verbose: how the fit runs, likewise.
        likelihood, loss, prior_accuracy, prior_strength, annotator_groups: no ordinal method takes these.
    """

    _task = find_task("ordinal")

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        return with_mean(super()._table(X, ids), self.classes_)
