"""A distribution over sets t of K tags, in which the size of the set has a weight of its own:

    p(t) ∝ weight[|t|] · Π_k q_k^t_k (1 − q_k)^(1 − t_k),    q = sigmoid(logits)

With equal weights the tags are independent. `weight` is (M + 1,), and its last entry serves every size from M up.
The sums over the 2^K sets are exact, by a recursion over the tags that carries the count so far.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

LARGEST_SIZE = 8
"""The models give sets with this many tags or more one weight."""


def log_normaliser(logits: Tensor, weight: Tensor) -> Tensor:
    """(B,) log Σ_t weight[|t|] exp(logits · t), from logits (B, K)."""
    return softplus(logits).sum(1) + _completions(logits.T.contiguous().sigmoid(), weight)[0][0].log()


def marginals(logits: Tensor, weight: Tensor) -> Tensor:
    """(B, K) the chance that the set has each tag."""
    chances = logits.T.contiguous().sigmoid()
    worth, more = _completions(chances, weight), _one_more(weight).T
    count, found = torch.eye(weight.shape[0], 1, device=weight.device) * torch.ones_like(chances[0]), []
    for tag, chance in enumerate(chances.unbind()):
        with_tag = chance * (more @ count)
        found.append((with_tag * worth[tag + 1]).sum(0))
        count = (1 - chance) * count + with_tag
    return (torch.stack(found) / worth[0][0]).T.clamp(0, 1)


def sample_sets(logits: Tensor, weight: Tensor) -> Tensor:
    """(B, K) one set for each row, as 0 and 1."""
    chances = logits.T.sigmoid()
    worth, count, drawn = _completions(chances, weight), torch.zeros_like(chances[:1], dtype=torch.int64), []
    for tag, chance in enumerate(chances.unbind()):
        with_tag = chance * worth[tag + 1].gather(0, (count + 1).clamp(max=len(weight) - 1))
        drawn.append(torch.rand_like(with_tag) * worth[tag].gather(0, count) < with_tag)
        count = (count + drawn[-1]).clamp(max=len(weight) - 1)
    return torch.cat(drawn).T.to(logits.dtype)


def _one_more(weight: Tensor) -> Tensor:
    """(M + 1, M + 1) the move from each count to the next."""
    stay = torch.eye(weight.shape[0], dtype=weight.dtype, device=weight.device)
    return torch.cat([stay[1:], stay[-1:]])


def _completions(chances: Tensor, weight: Tensor) -> list[Tensor]:
    """For k from 0 to K, (M + 1, B): the expected weight of a set that has so many of the first k tags.

    `chances` is (K, B). With the long axis last, each step is several times as fast.
    """
    worth, more = [weight[:, None] * torch.ones_like(chances[0])], _one_more(weight)
    for chance in reversed(chances.unbind()):
        worth.append(torch.lerp(worth[-1], more @ worth[-1], chance))
    return worth[::-1]
