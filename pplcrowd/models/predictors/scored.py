"""p(t | x) for levels and for tag sets, from the scores f(x) of a network that was fitted to numbers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy

from pplcrowd.data.batch import Batch
from pplcrowd.models.label_model import Values
from pplcrowd.models.set_sizes import marginals

_REACH, _KNOTS = 5.0, 81
_MATCHED_CELLS, _PRIOR_SD = 200_000, 5


class Scored(nn.Module):
    """Called on a batch it gives f(x), as training needs. `scores` gives f(x) in standard units."""

    centre: Tensor
    spread: Tensor

    def __init__(self, network: nn.Module, outputs: tuple[int, ...]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("centre", torch.zeros(outputs))
        self.register_buffer("spread", torch.ones(outputs))

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch.x)

    def standardise(self, held_out: Tensor) -> Tensor:
        """Take the units from these values of f(x), and give them in those units."""
        self.centre, self.spread = held_out.mean(0), held_out.std(0, correction=0).clamp(min=1e-3)
        return (held_out - self.centre) / self.spread

    def scores(self, x: Tensor) -> Tensor:
        return (self.network(x) - self.centre) / self.spread

    def match(self, held_out: Tensor, target: Tensor, latents: Values) -> np.ndarray:
        """Learn the items' final probabilities, (N, C), from their held-out f(x). Gives the labels that it predicts.

        The label model's own p(t | x) would not do: it takes the annotators as known, and gold has not corrected it.
        """
        raise NotImplementedError

    def _regress(
        self, link: Callable[..., Tensor], held_out: Tensor, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The offsets and gains at which `link(offset, gain, scores)` comes nearest to the target."""
        step = 1 + target.numel() // _MATCHED_CELLS
        scores, target = (held_out[::step] - self.centre) / self.spread, target[::step]
        offset, gain = (torch.zeros_like(each[0]).requires_grad_() for each in (target, scores))
        optimizer = torch.optim.LBFGS([offset, gain], max_iter=30, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            found = binary_cross_entropy(
                link(offset, gain, scores).clamp(1e-6, 1 - 1e-6), target, reduction="sum"
            )
            total = (found + (offset.square().sum() + gain.square().sum()) / (2 * _PRIOR_SD**2)) / len(target)
            total.backward()
            return total.detach()

        optimizer.step(loss)
        return offset.detach(), gain.detach()


class LevelPredictor(Scored):
    """`table` holds the levels' probabilities at the scores in `knots`, and is interpolated between them."""

    knots: Tensor
    table: Tensor

    def __init__(self, network: nn.Module, n_levels: int) -> None:
        super().__init__(network, ())
        knots = torch.linspace(-_REACH, _REACH, _KNOTS)
        self.register_buffer("knots", knots)
        # Until a fit fills it in, the levels are spread evenly over the scores.
        self.register_buffer(
            "table", (-2 * (knots[:, None] - torch.linspace(-1.5, 1.5, n_levels)) ** 2).softmax(1)
        )

    def classify(self, x: Tensor) -> tuple[Tensor, None]:
        """(B, C) log p(t | x)."""
        return (self.from_scores(self.scores(x)) + 1e-12).log(), None

    def match(self, held_out: Tensor, target: Tensor, latents: Values) -> np.ndarray:
        def link(offset: Tensor, gain: Tensor, scores: Tensor) -> Tensor:
            return (offset + gain * scores[:, None] * levels).softmax(1)

        levels = torch.linspace(-2, 2, target.shape[1], device=target.device)
        self.table = link(*self._regress(link, held_out, target), self.knots)
        return self.from_scores((held_out - self.centre) / self.spread).argmax(1).cpu().numpy()

    def from_scores(self, scores: Tensor) -> Tensor:
        apart = (scores.clamp(-_REACH, _REACH)[:, None] - self.knots).abs()
        return (1 - apart * (_KNOTS - 1) / (2 * _REACH)).relu() @ self.table


class TagPredictor(Scored):
    """The distribution of `set_sizes` with the logits `offset + gain * f(x)`."""

    offset: Tensor
    gain: Tensor
    size_weight: Tensor

    def __init__(self, network: nn.Module, n_tags: int, n_sizes: int = 1) -> None:
        super().__init__(network, (n_tags,))
        self.register_buffer("offset", torch.zeros(n_tags))
        self.register_buffer("gain", torch.ones(n_tags))
        self.register_buffer("size_weight", torch.ones(n_sizes))

    def probabilities(self, x: Tensor) -> Tensor:
        """(B, K) the chance of each tag."""
        return self.from_scores(self.scores(x))

    def match(self, held_out: Tensor, target: Tensor, latents: Values) -> np.ndarray:
        self.size_weight = latents["/log_size_weight"].exp()
        self.offset, self.gain = self._regress(
            lambda offset, gain, scores: marginals(offset + gain * scores, self.size_weight), held_out, target
        )
        return np.packbits(
            (self.from_scores((held_out - self.centre) / self.spread) > 0.5).cpu().numpy(), axis=1
        )

    def from_scores(self, scores: Tensor) -> Tensor:
        return marginals(self.offset + self.gain * scores, self.size_weight)


class TagProbabilities(nn.Module):
    """A `TagPredictor` as a module from features to probabilities."""

    def __init__(self, predictor: TagPredictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, x: Tensor) -> Tensor:
        return self.predictor.probabilities(x)
