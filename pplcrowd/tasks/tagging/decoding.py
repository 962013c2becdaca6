"""What all tagging methods do with sentences: count votes, walk through them in order, and decode."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.data.spans import OUTSIDE
from pplcrowd.inference.relabel import with_gold
from pplcrowd.models.crowd import clamp
from pplcrowd.tasks.tagging.model import layout_of, step_rules, tag_chain

_PASS_CELLS = 2_000_000  # tokens × tags² in one evaluation batch


def tag_shares(data: CrowdData) -> Tensor:
    """(N, C) each token's share of votes per tag: certain for gold, and all zero where nobody voted."""
    labels = data.labels
    assert labels.label is not None
    votes = torch.zeros(len(labels), data.sizes.n_classes, device=data.device)
    votes.index_put_((labels.item, labels.label), votes.new_ones(()), accumulate=True)
    return with_gold(votes / votes.sum(1, keepdim=True).clamp(min=1), labels.gold)


def tagged_rows(data: CrowdData, least: int = 1) -> np.ndarray:
    """The sentences that have gold, or a token with at least `least` labels."""
    assert data.lengths is not None
    useful = data.counts >= least
    if data.labels.gold is not None:
        useful = useful | (data.labels.gold >= 0).cpu().numpy()
    return np.flatnonzero(np.logical_or.reduceat(useful, np.cumsum(data.lengths) - data.lengths))


def sentences_for(data: CrowdData, n_tokens: int) -> int:
    """How many sentences hold about that many tokens."""
    return max(1, n_tokens * len(data) // data.sizes.n_items)


def in_order(data: CrowdData, rows: np.ndarray | None = None) -> Iterator[Batch]:
    n_tokens = _PASS_CELLS // data.sizes.n_classes**2
    return data.batches(sentences_for(data, n_tokens if data.x is None else min(n_tokens, 8192)), rows=rows)


@torch.no_grad()
def token_scores(predictor: Any, data: CrowdData) -> Tensor:
    """(N, C) the predictor's log probabilities."""
    return torch.cat([predictor.eval().classify(batch.x)[0] for batch in in_order(data)])


def decode(scores: Tensor, data: CrowdData, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's marginals (N, C) and the best path (N,) under these scores. Gold is kept."""
    chains = (
        tag_chain(clamp(scores[batch.index], batch.gold), layout_of(batch), steps)
        for batch in in_order(data.replace(features=False))
    )
    marginals, paths = zip(*((chain.marginals, chain.best()) for chain in chains), strict=True)
    return torch.cat(marginals), torch.cat(paths)


def majority_tags(shares: Tensor, tags: Sequence[str], data: CrowdData) -> Tensor:
    """(N,) each token's commonest tag, with an I that continues nothing made a B.

    A tie with O goes to the span, as crowds miss far more spans than they invent; any other to the first tag.
    """
    bias = shares.new_tensor([-1e-6 * (tag == OUTSIDE) for tag in tags])
    path = torch.where(shares.sum(1) > 0, (shares + bias).argmax(1), 0)
    before = torch.where(layout_of(data.labels).position == 0, len(tags), path.roll(1))
    return path - step_rules(tags).to(path.device)[before, path].isinf().long()
