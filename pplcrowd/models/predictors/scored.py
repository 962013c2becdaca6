"""p(t | x) for levels and for tag sets, from the scores f(x) of a network that was fitted to numbers."""

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.tasks.multi_label.set_sizes import marginals

_REACH, _KNOTS = 5.0, 81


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

    def from_scores(self, scores: Tensor) -> Tensor:
        return marginals(self.offset + self.gain * scores, self.size_weight)


class TagProbabilities(nn.Module):
    """A `TagPredictor` as a module from features to probabilities."""

    def __init__(self, predictor: TagPredictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, x: Tensor) -> Tensor:
        return self.predictor.probabilities(x)
