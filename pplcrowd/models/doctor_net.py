"""The doctor net (Guan et al. 2018): a softmax head for each annotator, and no true label."""

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, Sizes
from pplcrowd.data.limits import check_parameters
from pplcrowd.models.annotator import Context

_CELLS = 4_000_000  # items × annotators × classes in one temporary


class DoctorNet(nn.Module):
    """Predicts a weighted mean of the heads. The weights, softmax(`trust`), are equal until trained."""

    def __init__(self, network: nn.Module, n_hidden: int, sizes: Sizes) -> None:
        super().__init__()
        check_parameters(sizes.n_annotators * sizes.n_classes * n_hidden, "the doctor net's heads")
        self.network = network
        # One start for all, so that the heads of rarely seen annotators follow the features that others shape.
        start = nn.Linear(n_hidden, sizes.n_classes).weight.detach()
        self.weight = nn.Parameter(start.repeat(sizes.n_annotators, 1, 1))
        self.bias = nn.Parameter(torch.zeros(sizes.n_annotators, sizes.n_classes))
        self.trust = nn.Parameter(torch.zeros(sizes.n_annotators))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert batch.x is not None
        return self.classify(batch.x)

    def classify(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the heads' weighted mean, and h(x)."""
        hidden = self.features(x)
        return self.mixture(hidden, self.trust.softmax(0).expand(len(hidden), -1)), hidden

    def features(self, x: Tensor) -> Tensor:
        return self.network(x).flatten(1).to(self.weight.dtype)

    def answers(self, batch: Batch) -> Tensor:
        """(L, C) log probabilities from each label's own annotator's head."""
        assert batch.x is not None
        logits = Context(batch, self.features(batch.x)).linear(self.weight)
        return (logits + self.bias.index_select(0, batch.annotator)).log_softmax(-1)

    def mixture(self, hidden: Tensor, shares: Tensor) -> Tensor:
        """(B, C) the log of the heads' mean under `shares`, (B, R)."""
        n_annotators, n_classes = self.bias.shape
        mean = hidden.new_zeros(n_classes, len(hidden))
        step = max(1, _CELLS // mean.numel())
        for start in range(0, n_annotators, step):
            some = slice(start, start + step)
            heads = (self.weight[some] @ hidden.T + self.bias[some].unsqueeze(-1)).softmax(1)
            mean = mean + (heads * shares[:, some].T.unsqueeze(1)).sum(0)
        return mean.T.clamp(min=1e-30).log()
