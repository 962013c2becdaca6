"""One process's part of a batch that several share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Shard:
    """Items `start` to `start + size` of a batch of `total`."""

    start: int
    size: int
    total: int
    weight: float
    """What its mean loss counts for in the mean over the processes."""


_current: ContextVar[Shard | None] = ContextVar("shard", default=None)


@contextmanager
def within(shard: Shard) -> Iterator[None]:
    token = _current.set(shard)
    try:
        yield
    finally:
        _current.reset(token)


def item_noise(draw: Callable[..., Tensor], like: Tensor, axis: int = 0) -> Tensor:
    """`draw` (`torch.rand`, `torch.randn`) in the shape of `like`, whose `axis` runs over a batch's items.

    A shard gets its part of what the whole batch would get. So the processes' generators stay in step, and
    several processes train as one does.
    """
    shard, shape = _current.get(), list(like.shape)
    if shard is None or shape[axis] != shard.size:
        return draw(shape, dtype=like.dtype, device=like.device)
    shape[axis] = shard.total
    return draw(shape, dtype=like.dtype, device=like.device).narrow(axis, shard.start, shard.size)
