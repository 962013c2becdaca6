"""What draws of the latents predict: each item's likelihood, replicated labels, and draws from the prior."""

import math
from collections.abc import Iterator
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
from pplcrowd.inference.summary import evaluation_batches, label_cost
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.label_model import Given, Values, is_per_item

_TRANSITION_CELLS = 4_000_000
NODES = 12  # values of an item's own latents that its likelihood is averaged over


def latent_sites(model: CrowdModel, batch: Batch) -> dict[str, dict[str, Any]]:
    """One run of the priors: Pyro's record of each continuous latent. Call it inside `isolated`."""
    with torch.no_grad():
        trace = poutine.trace(model.before_labels).get_trace(batch)
    return {name: site for name, site in trace.iter_stochastic_nodes() if not site_is_subsample(site)}


class PriorDraws(Draws):
    """Draws from the model's priors, from torch's generator: unlike other `Draws`, new on every walk."""

    def __init__(self, model: CrowdModel, data: CrowdData, n_draws: int) -> None:
        self.model, self.data, self.n_draws = model, data, n_draws

    def __iter__(self) -> Iterator[Values]:
        for _ in range(self.n_draws):
            yield {name: site["value"] for name, site in latent_sites(self.model, self.data.labels).items()}

    def thinned(self, n_draws: int) -> "PriorDraws":
        return PriorDraws(self.model, self.data, min(n_draws, self.n_draws))


class ItemLikelihood:
    """Turns one draw into (N,) log p(an item's labels | x) under the joint likelihood.

    An item's own latents were fitted to its labels, which would flatter it in cross-validation, so they
    are averaged out over their prior, as the true label is. Use it under `fixed_classifier`.
    """

    def __init__(self, model: CrowdModel, data: CrowdData, per_item: set[str]) -> None:
        self.model, self.data, self.per_item = model, data.replace(weight=None), per_item
        self.nodes = NODES if per_item else 1
        per_label = label_cost(model, data) if model.annotators.needs_features else data.sizes.n_classes
        self.cost = self.nodes * (data.annotations.n_labels * per_label)
        self.cost += data.sizes.n_annotators * data.sizes.n_classes**2

    def __call__(self, values: Values) -> tuple[Tensor]:
        model, parts = self.model, []
        shared = {name: value for name, value in values.items() if name not in self.per_item}
        for batch in evaluation_batches(self.data, label_cost(model, self.data)):
            terms = []
            for node in range(self.nodes):
                with Given(shared), Quantiles(node, self.nodes):
                    terms.append(model.log_joint(*model.before_labels(batch)).logsumexp(-1))
            parts.append(torch.stack(terms).logsumexp(0))
        return (torch.cat(parts) - math.log(self.nodes),)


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


class Replicator:
    """Turns one draw into (L,) new labels from the same annotators for the same items.

    Each item gets a new true label from p(t | x), unless it has gold. Use it under `fixed_classifier`.
    """

    def __init__(self, model: CrowdModel, data: CrowdData) -> None:
        self.model, self.data = model, data
        self.cost = data.annotations.n_labels * data.sizes.n_classes**2

    def __call__(self, values: Values) -> tuple[Tensor]:
        return (self.with_truth(values)[0],)

    def with_truth(self, values: Values) -> tuple[Tensor, Tensor]:
        """The labels, and the (N,) true labels behind them."""
        labels, truths, n_classes = [], [], self.data.sizes.n_classes
        for batch in evaluation_batches(self.data, n_classes**2):
            with Given(values, batch.index):
                log_prior, context = self.model.before_labels(batch)
                transition = self.model.annotators.log_transition(context)
            truths.append(_categorical(clamp(log_prior, batch.gold)))
            row = context.per_label(truths[-1]).view(-1, 1, 1).expand(-1, 1, n_classes)
            labels.append(_categorical(transition.gather(1, row).squeeze(1)))
        return torch.cat(labels), torch.cat(truths)


def new_transitions(model: CrowdModel, x: Tensor, who: np.ndarray, latents: Values) -> Tensor:
    """(B, U, C, C) transitions of the annotators `who` on items with features `x`. Call it inside `isolated`."""
    annotators = model.annotators
    own = set(annotators.item_priors())
    if annotators.varies_by_item and not (annotators.needs_features or own):
        raise InputError(
            f"{type(annotators).__name__} knows items by their number, so it cannot judge new ones."
        )
    shared = {name: value for name, value in latents.items() if name not in own}
    parts = []
    for rows in x.split(max(1, _TRANSITION_CELLS // (len(who) * annotators.sizes.n_classes**2))):
        index, everyone = torch.arange(len(rows), device=x.device), np.tile(who, len(rows))
        item, annotator = index.repeat_interleave(len(who)), to_device(everyone, x.device)
        batch = Batch(annotators.sizes, index, item, annotator, None, everyone, x=rows)
        with InitMessenger(init_to_mean), Given(shared):
            parts.append(annotators.log_transition(model.before_labels(batch)[1]).exp())
    return torch.cat(parts).unflatten(0, (len(x), len(who)))


def _categorical(logits: Tensor) -> Tensor:
    """One draw for each row, from one uniform number: several times faster than `dist.Categorical`."""
    edges = (logits - logits.amax(-1, keepdim=True)).exp().cumsum(-1)
    uniform = torch.rand(len(logits), 1, dtype=logits.dtype, device=logits.device)
    return (edges[:, :-1] <= uniform * edges[:, -1:]).sum(-1)
