"""ArviZ's output for a `LabelModel` that the user fitted with inference of their own."""

import warnings
from typing import Any

import torch

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.inference.predictive import latent_sites
from pplcrowd.inference.scope import isolated, seed_torch
from pplcrowd.inference.stored_draws import as_draws
from pplcrowd.inference.summary import fixed_classifier
from pplcrowd.models.label_model import LabelModel
from pplcrowd.results.export import Export, mean_true_values
from pplcrowd.results.posterior import as_arviz


def to_arviz(
    model: LabelModel, data: CrowdData, posterior: Any, *, draws: int = 1000, random_state: int = 0
) -> Any:
    """Turn any inference on a `CrowdModel` or any other `LabelModel` into what an estimator's `to_arviz()` gives.

    Args:
        model: the model, with its weights as they were trained.
        data: the `CrowdData` that it was fitted to.
        posterior: a trained guide, whether an autoguide, a function of the batch or what `fit_model` gave; Pyro's
            `MCMC` after `run`, or what `sample_nuts` gave; or a dict of samples by site, each of shape (draw, ...)
            or (chain, draw, ...).
        draws: how many draws to take from a guide. Samples are used as they are.
        random_state: the seed of those draws, and of the prior and the posterior predictive.

    Returns:
        `InferenceData` under ArviZ 0.x and `xarray.DataTree` from 1.0 on. It has the latents, each annotator's
        `accuracy` and `confusion`, the log likelihood by item, the prior and replicated labels, all under the
        data's ids and class names.
    """
    if not isinstance(model, LabelModel) or not isinstance(data, CrowdData):
        raise InputError(
            f"to_arviz takes a CrowdModel and CrowdData, not {type(model).__name__} and {type(data).__name__}. "
            "A fitted estimator has a method to_arviz of its own."
        )
    if draws < 2:
        raise InputError(f"to_arviz needs at least 2 draws, not {draws}.")
    was_training = model.training
    try:
        with isolated(data.device), fixed_classifier(model, data) as labels:
            shapes = {name: site["value"].shape for name, site in latent_sites(model, labels.labels).items()}
        found = as_draws(posterior, shapes, data, draws, random_state)
        if len(found) == 1:
            message = "This posterior is a single point, so the output has one draw and shows no uncertainty."
            warnings.warn(message, CrowdWarning, stacklevel=2)
        inference = "mcmc" if getattr(found, "stats", None) else "svi" if callable(posterior) else "samples"
        with isolated(data.device), torch.no_grad(), fixed_classifier(model, data) as labels:
            seed_torch(random_state, data.device)
            export = Export(
                model, labels, found, inference, mean_true_values(model, labels, found), data.annotations
            )
            return as_arviz(export.all_groups())
    finally:
        model.train(was_training)
