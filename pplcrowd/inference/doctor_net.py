"""The doctor net's two objectives."""

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.models.crowd import RULED_OUT


class Imitation(nn.Module):
    """Cross-entropy of each annotator's head against their answers, for `model.predictor`, a `DoctorNet`."""

    def __init__(self, model: nn.ModuleDict) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> Tensor:
        log_probs = self.model["predictor"].answers(batch)  # type: ignore[operator]
        assert batch.label is not None
        return -batch.per_item(log_probs.gather(1, batch.label.unsqueeze(1))).mean()


class Trust(nn.Module):
    """The heads of those who did not label an item should predict the `votes`, (N, C), of those who did.

    Where everyone labelled it, all heads do. `hidden`, (N, H), is the frozen network's output.
    """

    def __init__(self, model: nn.ModuleDict, hidden: Tensor, votes: Tensor) -> None:
        super().__init__()
        self.model, self.hidden, self.votes = model, hidden, votes

    def forward(self, batch: Batch) -> Tensor:
        net = self.model["predictor"]
        trust: Tensor = net.trust  # type: ignore[assignment]
        labelled = torch.zeros(len(batch), len(trust), dtype=torch.bool, device=trust.device)
        labelled.view(-1).index_fill_(0, batch.item * len(trust) + batch.annotator, True)
        left_out = labelled & ~labelled.all(1, keepdim=True)
        shares = torch.where(left_out, RULED_OUT, trust).softmax(1)
        log_probs = net.mixture(self.hidden[batch.index], shares)  # type: ignore[operator]
        return -(self.votes[batch.index] * log_probs).sum(-1).mean()
