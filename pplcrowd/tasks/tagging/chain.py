"""Exact inference in linear chains.

A path t through one sentence scores start[t_1] + Σ_i scores[i, t_i] + Σ_i transitions[t_(i-1), t_i], and
its probability is proportional to the exponential of that. A score of -inf forbids a tag or a step.
The tokens of all the sentences lie end to end, with no padding.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pplcrowd.data.batch import to_device, widest


class Layout:
    """Where the sentences start and end, and an order that visits all first tokens, then all second ones."""

    def __init__(self, lengths: np.ndarray, device: torch.device | str = "cpu"):
        sentence = np.repeat(np.arange(len(lengths)), lengths)
        last = np.cumsum(lengths) - 1
        first = last - lengths + 1
        position = np.arange(len(sentence)) - first[sentence]
        # Long sentences come first, so those that go on at each step are a prefix of the step before.
        order = np.lexsort((-lengths[sentence], position))
        self.widths: list[int] = np.bincount(position).tolist()

        put = partial(to_device, device=torch.device(device))
        self.lengths, self.first, self.last = put(lengths), put(first), put(last)
        self.sentence = put(sentence)
        self.position = put(position)
        self.mirror = put(last[sentence] - position)
        self.order, self.restore = put(order), put(order.argsort())

    def steps(self) -> Iterator[tuple[slice, slice]]:
        """For each position but the first: its tokens' predecessors and its tokens, as slices of `order`."""
        at = 0
        for before, width in zip(self.widths, self.widths[1:], strict=False):
            yield slice(at, at + width), slice(at + before, at + before + width)
            at += before

    def total(self, values: Tensor) -> Tensor:
        """Sum values (tokens, ...) over each sentence."""
        return values.new_zeros(len(self.lengths), *values.shape[1:]).index_add(0, self.sentence, values)


class Chain:
    """The distribution over tag paths: scores (tokens, C), transitions (C, C), start (C,)."""

    def __init__(self, scores: Tensor, layout: Layout, transitions: Tensor, start: Tensor):
        self.layout, self.transitions, self.start = layout, transitions, start
        self.scores = scores
        self._unary = scores + torch.where(layout.position[:, None] == 0, start, 0.0)

    def given(self, evidence: Tensor) -> "Chain":
        """The posterior after independent evidence log p(observed | tag), (tokens, C)."""
        return Chain(self.scores + evidence, self.layout, self.transitions, self.start)

    @cached_property
    def log_partition(self) -> Tensor:
        """(sentences,): the log of the sum over every path. Differentiable once."""
        return _LogPartition.apply(self._unary, self.transitions, self.layout, *self._messages)

    @property
    def marginals(self) -> Tensor:
        """(tokens, C): the probability of each tag. Carries no gradient."""
        before, after = self._messages
        return (before + self._unary.detach() + after).softmax(-1).to(self.scores.dtype)

    @torch.no_grad()
    def best(self) -> Tensor:
        """(tokens,): the most probable path, by Viterbi's algorithm. Ties go to the lower tag."""
        layout, transitions = self.layout, widest(self.transitions)
        reach = widest(self._unary)[layout.order]
        for before, now in layout.steps():
            reach[now] += (reach[before, :, None] + transitions).amax(1)
        path = reach.argmax(-1)
        for before, now in reversed(list(layout.steps())):
            path[before] = (reach[before] + transitions.T[path[now]]).argmax(-1)
        return path[layout.restore]

    @cached_property
    @torch.no_grad()
    def _messages(self) -> tuple[Tensor, Tensor]:
        """Log sums over the paths before and after each token, (tokens, C) each, less its own score.

        Both directions share one loop.
        """
        layout = self.layout
        unary = widest(self._unary)
        unary = torch.stack([unary[layout.order], unary[layout.mirror[layout.order]]])
        transitions = widest(torch.stack([self.transitions.T, self.transitions]))[:, None].contiguous()
        messages = torch.zeros_like(unary)
        for before, now in layout.steps():
            arriving = (messages[:, before] + unary[:, before])[:, :, None, :] + transitions
            messages[:, now] = arriving.logsumexp(-1)
        return messages[0, layout.restore], messages[1, layout.restore[layout.mirror]]


class _LogPartition(torch.autograd.Function):
    """The gradient of log Z is the marginals, which is far cheaper than differentiating the loop."""

    @staticmethod
    def forward(
        ctx: Any, unary: Tensor, transitions: Tensor, layout: Layout, before: Tensor, after: Tensor
    ) -> Tensor:
        ctx.save_for_backward(unary, transitions, before, after)
        ctx.layout = layout
        return (before[layout.last] + unary[layout.last]).logsumexp(-1).to(unary.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        unary, transitions, before, after = ctx.saved_tensors
        weight = upstream[ctx.layout.sentence]
        by_unary = (before + unary + after).softmax(-1).to(unary.dtype) * weight[:, None]
        by_transitions = None
        if ctx.needs_input_grad[1]:
            pairs = (before + unary)[:-1, :, None] + transitions + (unary + after)[1:, None, :]
            pairs = pairs.flatten(1).softmax(-1).to(unary.dtype)
            inside = ctx.layout.position[1:] > 0
            by_transitions = (weight[1:] @ torch.where(inside[:, None], pairs, 0.0)).view_as(transitions)
        return by_unary, by_transitions, None, None, None
