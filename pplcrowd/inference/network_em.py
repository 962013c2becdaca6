"""EM with a classifier as the prior of the true label (Raykar et al. 2010; Albarqouni et al. 2016)."""

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.em import Counts
from pplcrowd.inference.relabel import with_gold
from pplcrowd.inference.summary import evaluation_batches


def log_predictions(predictor: nn.Module, data: CrowdData) -> Tensor:
    """(N, C) log p(t | x) of the training items, in evaluation mode."""
    was_training = predictor.training
    with torch.no_grad():
        parts = [predictor.eval()(batch)[0] for batch in evaluation_batches(data, 1)]
    predictor.train(was_training)
    return torch.cat(parts)


def em_step(counts: Counts, log_prior: Tensor, probabilities: Tensor, gold: Tensor | None) -> Tensor:
    """(N, C) the true labels' posterior, under the confusions that `probabilities` imply."""
    evidence = counts.evidence(counts.confusions(probabilities))
    return with_gold((log_prior + evidence).log_softmax(1).clamp(min=-69).exp(), gold)  # subnormals are slow


class NetworkEM(nn.Module):
    """Cross-entropy of `model.predictor` against `targets`, which an EM step renews before each epoch.

    All the rounds are thus one stage of the training loop, and the optimiser keeps its state between them.
    """

    targets: Tensor

    def __init__(
        self, model: nn.ModuleDict, data: CrowdData, counts: Counts, start: Tensor, batch_size: int
    ) -> None:
        super().__init__()
        self.model, self.data, self.counts = model, data, counts
        self.register_buffer("targets", start.clone())
        self.steps_per_epoch, self.steps = len(data.split(batch_size)), 0

    def renew(self) -> None:
        log_prior = log_predictions(self.model["predictor"], self.data)
        self.targets.copy_(em_step(self.counts, log_prior, self.targets, self.data.labels.gold))

    def forward(self, batch: Batch) -> Tensor:
        if self.steps % self.steps_per_epoch == 0:
            self.renew()
        self.steps += 1
        log_probs, _ = self.model["predictor"](batch)
        return -(self.targets[batch.index] * log_probs).sum(-1).mean()
