"""What draws of the latents predict: each item's likelihood, replicated labels, and draws from the prior."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import InitMessenger, init_to_mean
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.errors import InputError
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.summary import evaluation_batches
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Given, LabelModel, Values, is_per_item
from pplcrowd.results.result import Result

_TRANSITION_CELLS = 4_000_000
NODES = 12  # values of an item's own latents that its likelihood is averaged over


def latent_sites(model: LabelModel, batch: Batch) -> dict[str, dict[str, Any]]:
    """One run of the priors: Pyro's record of each continuous latent. Call it inside `isolated`."""
    with torch.no_grad():
        trace = poutine.trace(model.draw_latents).get_trace(batch)
    return {name: site for name, site in trace.iter_stochastic_nodes() if not site_is_subsample(site)}


class PriorDraws(Draws):
    """Draws from the model's priors, from torch's generator: unlike other `Draws`, new on every walk."""

    def __init__(self, model: LabelModel, data: CrowdData, n_draws: int) -> None:
        self.model, self.data, self.n_draws = model, data, n_draws

    def __iter__(self) -> Iterator[Values]:
        for _ in range(self.n_draws):
            yield {name: site["value"] for name, site in latent_sites(self.model, self.data.labels).items()}

    def thinned(self, n_draws: int) -> "PriorDraws":
        return PriorDraws(self.model, self.data, min(n_draws, self.n_draws))


def log_likelihoods(model: LabelModel, data: CrowdData, values: Values, per_item: Collection[str]) -> Tensor:
    """(units,) log p(labels | x) for one draw, with every label counted once. Use it under `fixed_classifier`.

    An item's own latents, `per_item`, were fitted to its labels, which would flatter it in cross-validation. So they
    are averaged out over their prior, as the true value is.
    """
    shared = {name: value for name, value in values.items() if name not in per_item}
    batches = evaluation_batches(data.replace(weight=None), model.cost)
    return torch.cat(
        [
            over_item_priors(partial(model.at, shared, model.log_likelihood, batch), bool(per_item))
            for batch in batches
        ]
    )


def over_item_priors(log_density: Callable[[], Tensor], has_any: bool) -> Tensor:
    """The log of the mean density over the prior of the item-level latents, if the model has any."""
    if not has_any:
        return log_density()
    terms = []
    for node in range(NODES):
        with Quantiles(node, NODES):
            terms.append(log_density())
    return torch.stack(terms).logsumexp(0) - math.log(NODES)


class Quantiles(Messenger):
    """Sets item-level latents to one of `nodes` evenly spaced quantiles: a Latin hypercube over their parts.

    A distribution with no quantile function is sampled.
    """

    def __init__(self, node: int, nodes: int) -> None:
        super().__init__()
        self.node, self.nodes = node, nodes
        self.rng = np.random.default_rng(0)  # the same order at every node

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if msg["value"] is not None or site_is_subsample(msg) or not is_per_item(msg):
            return
        base, shape = msg["fn"], msg["fn"].event_shape
        while isinstance(base, torch.distributions.Independent):
            base = base.base_dist
        order = torch.from_numpy(self.rng.random((self.nodes, *shape)).argsort(0))
        try:
            like = base.sample()
            msg["value"] = base.icdf(((order[self.node] + 0.5) / self.nodes).to(like).expand_as(like))
        except NotImplementedError:
            return


def replicates(model: LabelModel, data: CrowdData, values: Values) -> Tensor:
    """(L, ...) new labels from the same annotators for the same items, for one draw."""
    batches = evaluation_batches(data, model.simulation_cost or 1)
    return torch.cat([model.at(values, model.simulate, batch.without_labels()) for batch in batches])


def new_transitions(model: CrowdModel, x: Tensor, who: np.ndarray, latents: Values) -> Tensor:
    """(B, U, C, C) transitions of the annotators `who` on items with features `x`. Call it inside `isolated`."""
    return _for_new_items(model, x, who, latents, lambda _, context: model.annotators.log_transition(context))


def new_answers(model: Any, result: Result, x: Tensor, who: np.ndarray, latents: Values) -> Tensor:
    """(B, C) the distribution of the answer that one of the annotators `who` gives. Call it inside `isolated`.

    Each of them counts in proportion to their labels in the fit.
    """
    assert result.confusions is not None
    n_labels = result.annotators["n_labels"].to_numpy()[who]
    shares = to_device(n_labels / n_labels.sum(), x.device)
    if isinstance(model, CrowdModel) and (model.annotators.needs_features or model.likelihood == "per-label"):

        def answers(log_prior: Tensor, context: Context) -> Tensor:
            given = (torch.full_like(context.annotator, answer) for answer in range(log_prior.shape[1]))
            log_prior = context.per_label(log_prior)
            return torch.stack([model.annotators.log_marginal(each, log_prior, context) for each in given], 1)

        return shares @ _for_new_items(model, x, who, latents, answers)
    if hasattr(model.predictor, "answers_of"):  # it has no true label, and predicts the answers themselves
        return model.predictor.answers_of(x, to_device(who, x.device), shares)
    matrices = result.extras.get("answers", result.confusions.to_numpy())
    confusions = to_device(np.tensordot(n_labels / n_labels.sum(), matrices[who], 1), x.device)
    factor = float(result.extras.get("answer_factor", [1])[0])
    return (factor * model.predictor.classify(x)[0]).softmax(1) @ confusions


def _for_new_items(
    model: CrowdModel,
    x: Tensor,
    who: np.ndarray,
    latents: Values,
    function: Callable[[Tensor, Context], Tensor],
) -> Tensor:
    """(B, U, ...) the exponential of `function(log p(t | x), context)` for each item and each annotator `who`.

    An item's own latents are at their prior's mean, and a label's own columns at 0.
    """
    annotators, sizes = model.annotators, model.annotators.sizes
    own = set(annotators.item_priors())
    if annotators.varies_by_item and not (annotators.needs_features or own):
        raise InputError(
            f"{type(annotators).__name__} knows items by their number, so it cannot judge new ones."
        )
    shared = {name: value for name, value in latents.items() if name not in own}
    people = to_device(sizes.annotator_features, x.device) if sizes.n_annotator_features else None
    size, parts = max(1, _TRANSITION_CELLS // (len(who) * max(sizes.n_classes**2, sizes.n_hidden))), []
    for rows in [x] if len(x) <= size else x.split(size):
        index, everyone = torch.arange(len(rows), device=x.device), np.tile(who, len(rows))
        item, annotator = index.repeat_interleave(len(who)), to_device(everyone, x.device)
        columns = torch.zeros(len(item), sizes.n_label_features, device=x.device)
        batch = Batch(
            sizes,
            index,
            item,
            annotator,
            None,
            everyone,
            x=rows,
            annotator_features=people,
            label_features=columns,
        )
        with InitMessenger(init_to_mean), Given(shared):
            parts.append(function(*model.before_labels(batch)).exp())
    return torch.cat(parts).unflatten(0, (len(x), len(who)))
