"""Weighing classifiers' held-out predictions against the crowd."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_SCORED_ITEMS = 20_000
CROWD_BIAS = 0.4
"""The sd, on the log scale, of the error that a crowd's likings put into the class shares."""


@dataclass(frozen=True)
class Blend:
    """log p(t | x) ∝ offsets + Σ_k weights[k] scores[k]."""

    weights: Tensor
    offsets: Tensor
    log_probs: Tensor
    """(N, C) for the training items."""
    log_likelihood: float
    """Of an item's held-out crowd labels, on average."""


def blend(
    scores: Sequence[Tensor], evidence: Tensor, crowd_bias: float = 0.0, of_rules: bool = False
) -> Blend:
    """Weigh held-out scores, each (N, C), so that they best predict the crowd's labels.

    The class offsets are learned too, but a crowd's liking for some answers skews them, and refits would
    feed on the skew. So they are shrunk (James-Stein) by the `crowd_bias`: a real imbalance survives, and a
    slight one is dropped. The votes `of_rules` are functions of the features, which a classifier could predict with
    certainty, so there it is fitted to the probabilities that they give.
    """
    stacked = torch.stack(list(scores))
    stacked = stacked - stacked.mean(2, keepdim=True)
    means = stacked.mean(1, keepdim=True)
    units = (stacked - means).square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-6)
    stacked = (stacked - means) / units
    step = -(-len(evidence) // _SCORED_ITEMS)
    sample, sample_evidence = stacked[:, ::step], evidence[::step]

    def log_likelihood(weights: Tensor, offsets: Tensor) -> Tensor:
        log_probs = (offsets + torch.tensordot(weights, sample, 1)).log_softmax(-1)
        if of_rules:
            return (log_probs * sample_evidence.softmax(-1)).sum(-1)
        return (log_probs + sample_evidence).logsumexp(-1)

    roots = evidence.new_full((len(stacked),), len(stacked) ** -0.5)  # squared, so weights are not negative
    offsets = evidence.new_zeros(evidence.shape[1])
    base = sample_evidence.logsumexp(-1)

    def loss() -> Tensor:
        prior = (roots**4).sum() / 18 + offsets.square().sum() / 18  # N(0, 3²): only tiny data feels it
        return (prior + (base - log_likelihood(roots.square(), offsets)).sum()) / len(base)

    _minimise(loss, [roots, offsets])
    if crowd_bias:
        shares = (offsets + torch.tensordot(roots.square(), sample, 1)).softmax(-1).mean(0)
        offsets *= (1 - crowd_bias**2 / shares.clamp(min=1e-6).log().var().clamp(min=1e-12)).clamp(min=0)
        _minimise(loss, [roots])
    weights = roots.square()
    scaled = weights / units.flatten()
    return Blend(
        scaled,
        offsets - scaled @ means.squeeze(1),
        (offsets + torch.tensordot(weights, stacked, 1)).log_softmax(-1),
        float(log_likelihood(weights, offsets).mean()),
    )


def _minimise(loss: Callable[[], Tensor], variables: list[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        variables, max_iter=20, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    for variable in variables:
        variable.requires_grad_(True)
    optimizer.step(closure)
    for variable in variables:
        variable.requires_grad_(False)
