"""A classifier learned from crowd labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils import Tags
from torch import nn

from pplcrowd.data.annotations import as_annotations
from pplcrowd.data.features.matching import align, as_features, item_ids, n_rows, take
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.data.limits import check_parameters
from pplcrowd.errors import InputError, some
from pplcrowd.estimators.predictor import CrowdPredictor
from pplcrowd.inference.predictive import new_transitions
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.priors import PerAnnotator
from pplcrowd.models.serving import Probabilities
from pplcrowd.results.tables import most_likely, prediction_table
from pplcrowd.tasks import find_task


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdClassifier(CrowdPredictor):
    """Infers the true labels, each annotator's reliability and a classifier for new items, together.

    Args:
        method: a name from `pplcrowd methods`, or an `AnnotatorModel` of your own.
        inference: "map", "svi", "em" or "nuts". "svi" and "nuts" give intervals and a posterior.
        likelihood: "joint" or "per-label"; see `CrowdModel`.
        loss: "ce", or "sl" or "gce", which wrong labels pull on less.
        network: your own feature extractor h(x). It is copied, not changed.
        encoder: a pretrained model, by name or folder, that embeds texts or images once.
        hidden, dropout: the default network's layer widths and dropout.
        epochs, batch_size, learning_rate, weight_decay, optimizer: training; "adam" or "sgd".
        prior_accuracy, prior_strength: "annotators are right this often, a belief worth this many labels".
            Each is a number, or a mapping from annotator ids to numbers.
        annotator_groups: annotators who count as one voice under `auto`, such as variants of one language
            model: a mapping from ids to group names, a list of lists of ids, or a table or file with the
            columns annotator and group.
        chains, draws: NUTS's chains (4) and the draws of each (500), or SVI's draws (1,000).
        device: a torch device; "auto" takes CUDA where there is one and the fit is large enough to gain from it.
        mixed_precision: run the network in 16 bits while training.
        checkpoint: a folder in which the fit keeps its progress, and from which it resumes.
        random_state: the seed.
        verbose: show progress bars.

    None leaves an argument to the method. After `fit`, see `items_`, `annotators_`, `confusions_`,
    `classes_`, `history_`, `details_` and `to_arviz()`.
    """

    likelihood: str | None = None
    loss: str = "ce"
    prior_accuracy: PerAnnotator = None
    prior_strength: PerAnnotator = None
    annotator_groups: Any = None
    chains: int | None = None
    draws: int | None = None

    _task = find_task("classification")

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, C) probabilities, in the order of `classes_`."""
        probabilities = self._apply(X, lambda model, x: model.predictor.classify(x)[0].exp())
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        best = most_likely(self.predict_proba(X))
        return self.classes_[best]

    def _output(self, predictor: Any) -> tuple[nn.Module, str]:
        return Probabilities(predictor), "probabilities"

    def _table(self, X: Any, ids: pd.Index) -> pd.DataFrame:
        probabilities = self.predict_proba(X)
        return prediction_table(ids, self.classes_, probabilities)

    def transitions(self, X: Any, annotators: Any = None) -> xr.DataArray:
        """p(given label | true label, x, annotator) for any items, labelled or new.

        The axes are (item, annotator, true_class, given_class). `annotators` is an id or a list of
        them; all by default. Latents are at their posterior's centre, and an item's own, such as
        GLAD's difficulty, at the prior's mean.
        """
        labels, model = self._fitted().annotations, self.model_
        if not isinstance(model, CrowdModel):
            raise InputError(
                f"{self.result_.method} has no transition for each item: see confusions_, or fit the method lfcx."
            )
        who = np.arange(labels.n_annotators)
        if annotators is not None:
            named = pd.Index(list(annotators) if pd.api.types.is_list_like(annotators) else [annotators])
            who = match_ids(named, labels.annotator_ids)
            if not len(who) or (who < 0).any():
                raise InputError(
                    f"There is no annotator {some(named[who < 0])}. They are {some(labels.annotator_ids)}."
                )
        X = as_features(X)
        n_cells = n_rows(X) * len(who) * labels.n_classes**2
        check_parameters(n_cells, "these transitions", "Ask for fewer items or annotators.")
        matrices = self._apply(X, lambda model, x: new_transitions(model, x, who, self._latents))
        ids = item_ids(X)
        coords = {
            "item": np.arange(len(matrices)) if ids is None else ids.to_numpy(),
            "annotator": labels.annotator_ids[who].to_numpy(),
            "true_class": self.classes_,
            "given_class": self.classes_,
        }
        return xr.DataArray(matrices, dims=list(coords), coords=coords, name="transition")

    def score(self, X: Any, y: Any) -> float:
        """The share of the labels in `y` that the predictions agree with. For true labels, the accuracy."""
        labels, X = as_annotations(y), as_features(X)
        predicted = most_likely(self.predict_proba(take(X, align(X, labels)[0])))
        assert labels.classes is not None
        return float(
            np.mean(predicted[labels.item] == match_classes(labels.classes, self.classes_)[labels.label])
        )

    def __sklearn_tags__(self) -> Tags:
        # Not tagged as a classifier: scikit-learn would stratify its folds, which fails on a wide y.
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
