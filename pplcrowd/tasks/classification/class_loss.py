"""Cross-fitting a classifier: f(x) is logits, judged by how well they predict held-out items' crowd labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, to_device
from pplcrowd.inference.cross_fit import CrossFitted, build_blend
from pplcrowd.inference.losses import Loss
from pplcrowd.inference.objectives import Supervised
from pplcrowd.inference.problem import DROPOUT, HIDDEN, Blueprint
from pplcrowd.models.predictors.base import Predictor

_SCORED_CELLS = 200_000
_CROWD_BIAS = 0.4  # the sd, on the log scale, of the error that a crowd's habits put into the class shares
_PRIOR_VARIANCE = 9.0  # of each weight and offset: only tiny data feels it


class Logits(Predictor):
    """log p(t | x) ∝ offsets + f(x)."""

    offsets: Tensor

    def __init__(self, network: nn.Module, n_classes: int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("offsets", torch.zeros(n_classes))

    @classmethod
    def of(cls, fitted: CrossFitted) -> "Logits":
        """The classifier for new items. It takes over the fit's network."""
        predictor = cls(fitted.network, len(fitted.offsets)).to(fitted.held_out.device)
        predictor.offsets.copy_(to_device(fitted.offsets, predictor.offsets.device))
        return predictor

    @classmethod
    def build(cls, blueprint: Blueprint) -> "Logits":
        """The untrained one that `CrossFitted.choices` describes."""
        return cls(build_blend(blueprint, (blueprint.sizes.n_classes,)), blueprint.sizes.n_classes)

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        assert batch.x is not None
        return self.classify(batch.x)

    def classify(self, x: Tensor) -> tuple[Tensor, None]:
        return (self.offsets + self.network(x)).log_softmax(-1), None


@dataclass(frozen=True)
class ClassLoss(Loss):
    """Make one with `of`."""

    beliefs: np.ndarray = field(kw_only=True)
    evidence: np.ndarray | None = field(kw_only=True)

    score_name: ClassVar[str] = "held_out_log_likelihood"
    kernels: ClassVar = ((2, 0.5), (1, 1.0))
    n_landmarks: ClassVar[int] = 2000
    layers: ClassVar[Any] = (HIDDEN, DROPOUT)

    @classmethod
    def of(cls, beliefs: np.ndarray, evidence: np.ndarray | None) -> "ClassLoss":
        """Candidates learn the `beliefs`, (N, C), and are judged by the `evidence`, log p(labels | t), (N, C).

        Without evidence they are judged by the beliefs. That is for labels that are functions of the features, as
        those of rules are, which a classifier could predict with certainty.
        """
        shares = beliefs.mean(0)
        target = (beliefs - shares) / np.sqrt(shares + 1 / len(beliefs))  # evens out rare classes
        return cls(target, np.ones(len(beliefs)), beliefs=beliefs, evidence=evidence)

    def objective(self, network: nn.Module, device: torch.device) -> nn.Module:
        model = nn.ModuleDict({"predictor": Logits(network, self.outputs[0]).to(device)})
        return Supervised(model, to_device(self.beliefs, device))

    def score(self, values: np.ndarray, among: np.ndarray | bool = True) -> float:
        """The log likelihood of an item's labels, after the best rescaling."""
        return self._weigh([values], np.flatnonzero(np.broadcast_to(among, len(values))))[2]

    def combine(self, held_out: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        if not held_out:
            return np.zeros(0), np.log((self.beliefs.sum(0) + 1) / (len(self.beliefs) + self.outputs[0]))
        return self._weigh(held_out, np.arange(len(self.beliefs)), shrink=True)[:2]

    def _weigh(
        self, held_out: Sequence[np.ndarray], rows: np.ndarray, shrink: bool = False
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The weights and offsets under which the candidates best predict these rows, and the mean log likelihood.

        A crowd's liking for some answers skews the offsets, and refits would feed on the skew. With `shrink` they are
        shrunk (James-Stein), so that a real imbalance survives and a slight one is dropped.
        """
        rows = rows[:: -(-len(rows) * self.outputs[0] // _SCORED_CELLS)]
        scores = np.stack([each[rows] - each[rows].mean(1, keepdims=True) for each in held_out])
        means = scores.mean(1)
        scores = scores - means[:, None]
        units = np.sqrt(np.mean(scores**2, (1, 2))).clip(min=1e-9)
        scores, n = scores / units[:, None, None], len(scores)

        def log_likelihood(point: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = log_softmax(point[n:] + np.tensordot(point[:n], scores, 1), 1)
            if self.evidence is None:
                total, posterior = np.sum(log_p * self.beliefs[rows]), self.beliefs[rows]
            else:
                joint = log_p + self.evidence[rows]
                total, posterior = logsumexp(joint, 1).sum(), softmax(joint, 1)
            slope = posterior - np.exp(log_p)
            return float(total), np.r_[np.tensordot(scores, slope), slope.sum(0)]

        point = np.r_[np.full(n, 1 / n), np.zeros(self.outputs)]
        point = _maximise(log_likelihood, point, [(0, None)] * n + [(None, None)] * self.outputs[0])
        if shrink:
            shares = softmax(point[n:] + np.tensordot(point[:n], scores, 1), 1).mean(0)
            point[n:] *= max(0, 1 - _CROWD_BIAS**2 / max(np.log(shares.clip(min=1e-6)).var(ddof=1), 1e-12))
            point = _maximise(log_likelihood, point, [(0, None)] * n + [(each, each) for each in point[n:]])
        weights = point[:n] / units
        return weights, point[n:] - weights @ means, log_likelihood(point)[0] / len(rows)


def _maximise(log_likelihood: Callable[..., Any], start: np.ndarray, bounds: list[Any]) -> np.ndarray:
    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        total, slope = log_likelihood(point)
        return point @ point / (2 * _PRIOR_VARIANCE) - total, point / _PRIOR_VARIANCE - slope

    return minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 30, "ftol": 1e-7}
    ).x
