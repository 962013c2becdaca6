"""The dense networks of all folds, trained as one batched model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.data.shards import item_noise
from pplcrowd.models.predictors.base import Classifier


class StackedFolds(nn.Module):
    """The sum over folds of the cross-entropy of each one's `mlp` classifier, on the items outside its fold.

    `fold` (N,) numbers each item's fold. With `features` (N, D), each network sees every item blended with a
    random other one outside its fold, and their targets likewise (mixup; Zhang et al. 2018).
    """

    def __init__(
        self, classifiers: Sequence[Classifier], fold: Tensor, targets: Tensor, features: Tensor | None
    ) -> None:
        super().__init__()
        self.classifiers, self.targets, self.features = nn.ModuleList(classifiers), targets, features
        self.model = nn.ModuleDict({"predictor": classifiers[0]})  # the one that a callback predicts with
        self.network = _StackedLayers([classifier.network for classifier in classifiers])
        self.outside = torch.arange(len(classifiers), device=fold.device).unsqueeze(1) != fold
        self.n_outside = self.outside.sum(1, keepdim=True)
        self.outside_first = (~self.outside).int().argsort(dim=1, stable=True)

    def forward(self, batch: Batch) -> Tensor:
        assert batch.x is not None
        n_folds = len(self.classifiers)
        x, targets = batch.x.expand(n_folds, -1, -1), self.targets[batch.index]
        if self.features is not None:
            pick, share = item_noise(torch.rand, batch.x[:, :1].expand(-1, 2 * n_folds)).T.split(n_folds)
            other = self.outside_first.gather(1, (pick * self.n_outside).long().minimum(self.n_outside - 1))
            share = share.unsqueeze(2)
            x, targets = x.lerp(self.features[other], share), targets.lerp(self.targets[other], share)
        heads: Any = [classifier.head for classifier in self.classifiers]
        log_probs = _linear(heads, self.network(x).to(targets.dtype)).log_softmax(-1)
        losses = -(targets * log_probs).sum(-1) * self.outside[:, batch.index]
        return (losses.mean(1, keepdim=True) * (len(self.targets) / self.n_outside)).sum()


class _StackedLayers(nn.Module):
    """K networks of the same layers: (K, B, D) -> (K, B, H). Their weights belong to the classifiers."""

    def __init__(self, networks: Sequence[Any]) -> None:
        super().__init__()
        self.layers = list(zip(*networks, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        for layers in self.layers:
            if isinstance(layers[0], nn.Linear):
                x = _linear(layers, x)
            elif not isinstance(layers[0], nn.Flatten):  # dropout draws its noise with the items first
                x = layers[0](x.transpose(0, 1)).transpose(0, 1)
        return x


def _linear(layers: Sequence[nn.Linear], x: Tensor) -> Tensor:
    weight, bias = (torch.stack([getattr(layer, name) for layer in layers]) for name in ("weight", "bias"))
    return torch.baddbmm(bias.unsqueeze(2), weight, x.transpose(1, 2)).transpose(1, 2)
