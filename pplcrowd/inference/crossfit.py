"""Classifiers whose verdict on each training item comes from a fit that did not see it.

A classifier learns its training items by heart, wrong labels included. Only held-out verdicts can be
weighed against the crowd's, or used to choose between classifiers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.data.shards import item_noise
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.ensemble import KernelFeatures

_CHUNK_VALUES = 2_000_000
_SCORED_ITEMS = 20_000
_CROWD_BIAS = 0.4  # sd, on the log scale, of the error that a crowd's likings put into the class shares


def over_items(
    function: Callable[[Tensor], Tensor], data: CrowdData, rows: np.ndarray | None = None
) -> Tensor:
    """`function(x)` for the items `rows` (default: all), a chunk at a time."""
    assert data.x is not None
    size = int(np.clip(_CHUNK_VALUES // np.prod(data.x.shape), 8, 4096))
    with torch.no_grad():
        return torch.cat([function(data.features(part)) for part in data.split(size, rows=rows)])  # type: ignore[arg-type]


class KernelRidge:
    """Kernel ridge regression onto class probabilities, with every leave-one-out fit in closed form.

    One eigendecomposition serves every penalty and every set of targets. Where there are fewer landmarks
    than items, it is the Nyström approximation.
    """

    def __init__(self, classifier: Classifier, data: CrowdData, landmarks: np.ndarray) -> None:
        self.classifier = classifier
        kernel = classifier.network
        assert isinstance(kernel, KernelFeatures)
        kernel.place(data.features(landmarks))  # type: ignore[arg-type]
        similarity = over_items(kernel, data)
        spectrum, axes = torch.linalg.eigh(similarity[landmarks])
        kept = spectrum > 1e-6 * spectrum[-1]
        self.spectrum, self.to_basis = spectrum[kept], axes[:, kept] / spectrum[kept].sqrt()
        self.basis = similarity @ self.to_basis
        if len(landmarks) < len(similarity):
            self.spectrum, rotation = torch.linalg.eigh(self.basis.T @ self.basis)
            self.basis, self.to_basis = self.basis @ rotation, self.to_basis @ rotation

    def fit(self, probabilities: Tensor, penalty: float) -> Tensor:
        """Set the classifier's weights from all items, and give the (N, C) leave-one-out scores."""
        shares = probabilities.mean(0)
        targets = (probabilities - shares) / (
            shares + 1 / len(probabilities)
        ).sqrt()  # evens out rare classes
        shrinkage = 1 / (self.spectrum.clamp(min=0) + penalty)
        weights = shrinkage[:, None] * (self.basis.T @ targets)
        with torch.no_grad():
            self.classifier.head.weight.copy_((self.to_basis @ weights).T)
            self.classifier.head.bias.zero_()
        leverage = (self.basis.square() @ shrinkage).clamp(max=0.999)[:, None]
        return (self.basis @ weights - leverage * targets) / (1 - leverage)


class Mixup(nn.Module):
    """Cross-entropy on random blends of two training items and of their targets (Zhang et al. 2018)."""

    def __init__(self, model: nn.Module, targets: Tensor, features: Tensor, rows: Tensor) -> None:
        super().__init__()
        self.model, self.targets, self.features, self.rows = model, targets, features, rows

    def forward(self, batch: Batch) -> Tensor:
        assert batch.x is not None
        pick, share = item_noise(torch.rand, batch.x[:, :1].expand(-1, 2)).unbind(1)
        other, share = self.rows[(pick * len(self.rows)).long().clamp(max=len(self.rows) - 1)], share[:, None]
        log_probs, _ = self.model.predictor.classify(batch.x.lerp(self.features[other], share))  # type: ignore[union-attr,operator]
        return -(self.targets[batch.index].lerp(self.targets[other], share) * log_probs).sum(-1).mean()


def cross_fit(
    name: str,
    classifiers: Sequence[Classifier],
    data: CrowdData,
    fold: np.ndarray,
    probabilities: Tensor,
    schedule: Schedule,
    trainer: Trainer,
    mixup: bool = False,
) -> Tensor:
    """Train classifier k on the items outside fold k. Gives (N, C) log probabilities, each from its own fold."""
    scores = torch.zeros_like(probabilities)
    for number, classifier in enumerate(classifiers):
        model = nn.ModuleDict({"predictor": classifier})
        groups = [schedule.weights(classifier.parameters())]
        training, held_out = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        objective: nn.Module = Supervised(model, probabilities)
        if mixup:
            objective = Mixup(model, probabilities, data.full().x, to_device(training, data.device))  # type: ignore[arg-type]
        stage = Stage(f"{name}, fold {number + 1}", schedule.epochs, schedule.batch_size, groups, training)
        trainer.run(objective, data, stage)
        scores[held_out] = over_items(lambda x, fitted=classifier: fitted.classify(x)[0], data, held_out)  # type: ignore[misc]
    return scores


@dataclass(frozen=True)
class Blend:
    """log p(t | x) ∝ offsets + Σ_k weights[k] scores[k]."""

    weights: Tensor
    offsets: Tensor
    log_probs: Tensor
    """(N, C) for the training items."""
    log_likelihood: float
    """Of an item's held-out crowd labels, on average."""


def blend(scores: Sequence[Tensor], evidence: Tensor, even_out: bool = True) -> Blend:
    """Weigh held-out scores, each (N, C), so that they best predict the crowd's labels.

    The class offsets are learned too, but a crowd's liking for some answers skews them, and refits would
    feed on the skew. So with `even_out` they are shrunk (James-Stein) by as much as a crowd usually causes:
    a real imbalance survives, and a slight one is dropped.
    """
    stacked = torch.stack(list(scores))
    stacked = stacked - stacked.mean(2, keepdim=True)
    means = stacked.mean(1, keepdim=True)
    units = (stacked - means).square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-6)
    stacked = (stacked - means) / units
    step = -(-len(evidence) // _SCORED_ITEMS)
    sample, sample_evidence = stacked[:, ::step], evidence[::step]

    def log_likelihood(weights: Tensor, offsets: Tensor) -> Tensor:
        log_probs = (offsets + torch.tensordot(weights, sample, 1)).log_softmax(-1)
        return (log_probs + sample_evidence).logsumexp(-1)

    roots = evidence.new_full((len(stacked),), len(stacked) ** -0.5)  # squared, so weights are not negative
    offsets = evidence.new_zeros(evidence.shape[1])
    base = sample_evidence.logsumexp(-1)

    def loss() -> Tensor:
        prior = (roots**4).sum() / 18 + offsets.square().sum() / 18  # N(0, 3²): only tiny data feels it
        return (prior + (base - log_likelihood(roots.square(), offsets)).sum()) / len(base)

    _minimise(loss, [roots, offsets])
    if even_out:
        shares = (offsets + torch.tensordot(roots.square(), sample, 1)).softmax(-1).mean(0)
        offsets *= (1 - _CROWD_BIAS**2 / shares.clamp(min=1e-6).log().var().clamp(min=1e-12)).clamp(min=0)
        _minimise(loss, [roots])
    weights = roots.square()
    scaled = weights / units.flatten()
    return Blend(
        scaled,
        offsets - scaled @ means.squeeze(1),
        (offsets + torch.tensordot(weights, stacked, 1)).log_softmax(-1),
        float(log_likelihood(weights, offsets).mean()),
    )


def _minimise(loss: Callable[[], Tensor], variables: list[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        variables, max_iter=20, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    for variable in variables:
        variable.requires_grad_(True)
    optimizer.step(closure)
    for variable in variables:
        variable.requires_grad_(False)
