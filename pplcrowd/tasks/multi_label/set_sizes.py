"""A distribution over sets t of K tags, in which the size of the set has a weight of its own:

    p(t) ∝ weight[|t|] · Π_k q_k^t_k (1 − q_k)^(1 − t_k),    q = sigmoid(logits)

With equal weights the tags are independent. `weight` is (M + 1,), and its last entry serves every size from M up.
The sums over the 2^K sets are exact, by a recursion over the tags that carries the count so far.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def log_normaliser(logits: Tensor, weight: Tensor) -> Tensor:
    """(B,) log Σ_t weight[|t|] exp(logits · t), from logits (B, K)."""
    return softplus(logits).sum(1) + _completions(logits.sigmoid(), weight)[0][:, 0].log()


def marginals(logits: Tensor, weight: Tensor) -> Tensor:
    """(B, K) the chance that the set has each tag."""
    chances = logits.sigmoid()
    worth, more = _completions(chances, weight), _one_more(weight)
    count, found = torch.ones_like(chances[:, :1]) * torch.eye(weight.shape[0], device=weight.device)[0], []
    for tag, chance in enumerate(chances.unbind(1)):
        with_tag = chance[:, None] * (count @ more)
        found.append((with_tag * worth[tag + 1]).sum(1))
        count = (1 - chance[:, None]) * count + with_tag
    return (torch.stack(found, 1) / worth[0][:, :1]).clamp(0, 1)


def sample_sets(logits: Tensor, weight: Tensor) -> Tensor:
    """(B, K) one set for each row, as 0 and 1."""
    chances = logits.sigmoid()
    worth = _completions(chances, weight)
    count = torch.zeros_like(chances[:, :1], dtype=torch.int64)
    drawn = []
    for tag, chance in enumerate(chances.unbind(1)):
        with_tag = chance[:, None] * worth[tag + 1].gather(1, (count + 1).clamp(max=len(weight) - 1))
        drawn.append(torch.rand_like(with_tag) * worth[tag].gather(1, count) < with_tag)
        count = (count + drawn[-1]).clamp(max=len(weight) - 1)
    return torch.cat(drawn, 1).to(logits.dtype)


def _one_more(weight: Tensor) -> Tensor:
    """(M + 1, M + 1) the move from each count to the next."""
    stay = torch.eye(weight.shape[0], dtype=weight.dtype, device=weight.device)
    return torch.cat([stay[1:], stay[-1:]])


def _completions(chances: Tensor, weight: Tensor) -> list[Tensor]:
    """For k from 0 to K, (B, M + 1): the expected weight of a set that has so many of the first k tags."""
    worth, more = [torch.ones_like(chances[:, :1]) * weight], _one_more(weight).T
    for chance in reversed(chances.unbind(1)):
        worth.append(torch.lerp(worth[-1], worth[-1] @ more, chance[:, None]))
    return worth[::-1]
