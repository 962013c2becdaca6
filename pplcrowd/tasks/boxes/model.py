"""The model of boxes. Its items are candidate objects, and everyone who saw the image has answered about each.

A candidate is a real object or a false lead, and has a class t and four corners. For annotator r:

    P(draws it | real)         = sigmoid(finding[r] + ease),   ease ~ Normal(0, ease_sd) for each candidate
    P(draws it | false lead)   = sigmoid(inventing[r] + ease + log 2) / 2
    P(says class y | t)        = confusion[r, t, y]
    each corner, less the true ~ StudentT(tails, bias[r], noise[r]), in units of the candidate's width and height

So a false lead is what nobody is more likely to draw than not, which is what tells it from an object that is hard to
see. Each annotator's numbers are drawn from the crowd's, so someone with few boxes is taken to be like the others. A
candidate that nobody drew is never seen, and the likelihood is conditional on that. Existence, ease and class are
summed out, and the corners are integrated out under a flat prior by Laplace's method.
"""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from scipy.stats import t as student
from torch import Tensor
from torch.nn.functional import logsigmoid

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.models.label_model import LabelModel, Summary, Values
from pplcrowd.tasks.boxes.labels import CORNERS

_EASE, _EASE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_ROUNDS = 5  # of reweighting, towards the likeliest corners
_LEAST_NOISE = 0.002  # people who accept the same suggested boxes agree exactly


class Crowd(NamedTuple):
    """Each annotator's numbers at one draw of the latents."""

    log_prior: Tensor
    """(2K,) the log probability of each kind of candidate: real at each of K levels of ease, and then false."""
    drawing: Tensor
    """(R, 2K) the logit of drawing a candidate of each kind."""
    log_confusion: Tensor
    """(R, C, C)"""
    bias: Tensor
    """(R, 4)"""
    noise: Tensor
    """(R, 1)"""


class BoxModel(LabelModel):
    """A label is five numbers: the class, which is C where no box was drawn, and the offsets of the corners.

    Gold is a class, or C for a false lead. The posterior has C + 5 columns: the probability of a real object of each
    class, how many real objects that nobody drew go with the candidate, and the offsets of the true corners.
    """

    unit = "candidate"
    dims: ClassVar = {
        **dict.fromkeys(("finding", "inventing", "skill", "log_noise"), ("annotator",)),
        **dict.fromkeys(("precision", "recall", "f1", "mean_iou", "accuracy"), ("annotator",)),
        "bias": ("annotator", "corner"),
        "prevalence": ("true_class",),
        "crowd_mixups": ("true_class", "given_class"),
        **dict.fromkeys(("own_mixups", "confusion"), ("annotator", "true_class", "given_class")),
        "label": ("given", "field"),
    }

    def __init__(self, n_annotators: int, n_classes: int) -> None:
        super().__init__()
        self.n_annotators, self.n_classes = n_annotators, n_classes
        self.coords = {"corner": CORNERS, "field": ("class", *CORNERS)}
        self.register_buffer("zero", torch.zeros(()), persistent=False)
        quadrature = torch.tensor(
            np.stack([_EASE, _EASE_WEIGHTS / _EASE_WEIGHTS.sum()]), dtype=self.zero.dtype
        )
        self.register_buffer("quadrature", quadrature, persistent=False)
        self.real_share = PyroSample(lambda self: dist.Beta(self.zero + 2, self.zero + 2))
        self.prevalence = PyroSample(lambda self: dist.Dirichlet(self.zero.new_ones(n_classes)))
        self.ease_sd = PyroSample(lambda self: dist.LogNormal(self.zero - 0.5, self.zero + 0.7))
        # Degrees of freedom. With few, a slip of the mouse moves the true corner little.
        self.tails = PyroSample(lambda self: dist.LogNormal(self.zero + 1.4, self.zero + 0.7))
        self.crowd_mixups = _normal(0, 1, n_classes, n_classes)
        self.own_mixups = _normal(0, 0.5, n_annotators, n_classes, n_classes)
        self.bias_sd = PyroSample(lambda self: dist.LogNormal(self.zero - 3.5, self.zero + 0.7))
        self.bias = PyroSample(
            lambda self: dist.Normal(self.zero, self.bias_sd).expand([n_annotators, 4]).to_event()
        )
        self._pool("finding", 1.5, 1)
        self._pool("inventing", -3, 1)
        self._pool("skill", 2 + np.log(n_classes), 1)
        self._pool("log_noise", -3, 1)

    def _pool(self, name: str, mean: float, sd: float) -> None:
        """A number for each annotator, drawn from the crowd's `name_mean` and `name_sd`."""

        def prior(self: "BoxModel") -> dist.Distribution:
            crowd = dist.Normal(getattr(self, f"{name}_mean"), getattr(self, f"{name}_sd"))
            return crowd.expand([self.n_annotators]).to_event()

        setattr(self, f"{name}_mean", _normal(mean, sd))
        setattr(self, f"{name}_sd", PyroSample(lambda self: dist.LogNormal(self.zero - 0.5, self.zero + 0.5)))
        setattr(self, name, PyroSample(prior))

    def crowd(self) -> Crowd:
        ease, weights = self.quadrature
        diagonal = torch.eye(self.n_classes, device=ease.device) * self.skill[:, None, None]
        ease = self.ease_sd * ease
        return Crowd(
            torch.cat([self.real_share * weights, (1 - self.real_share) * weights]).log(),
            torch.cat([self.finding[:, None] + ease, logsigmoid(self.inventing[:, None] + ease)], 1),
            (diagonal + self.crowd_mixups + self.own_mixups).log_softmax(-1),
            self.bias,
            _LEAST_NOISE + self.log_noise.exp()[:, None],
        )

    def log_likelihood(self, batch: Batch) -> Tensor:
        crowd = self.crowd()
        joint, log_seen, _ = self._existence_and_class(crowd, batch)
        if batch.gold is not None:
            states = torch.arange(self.n_classes + 1, device=joint.device)
            joint = joint.where((batch.gold[:, None] < 0) | (batch.gold[:, None] == states), -torch.inf)
        return joint.logsumexp(1) - log_seen + self._corners(crowd, batch)[1]

    def posterior(self, batch: Batch) -> Tensor:
        crowd = self.crowd()
        joint, log_seen, log_missed = self._existence_and_class(crowd, batch)
        missed = (log_missed - log_seen).exp()[:, None]
        return torch.cat([joint.softmax(1)[:, :-1], missed, self._corners(crowd, batch)[0]], 1)

    def _existence_and_class(self, crowd: Crowd, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """(B, C + 1) the log joint of each state and the classes given, and (B,) the log probabilities that a
        candidate in its image is drawn by someone, and that it is real and drawn by nobody."""
        given, who = self.observed(batch)[:, 0].long(), batch.annotator
        drew = (given < self.n_classes)[:, None]
        nobody = batch.per_item(logsigmoid(-crowd.drawing)[who])
        kinds = crowd.log_prior + nobody + batch.per_item(crowd.drawing[who] * drew)
        says = crowd.log_confusion[who, :, given.clamp(max=self.n_classes - 1)]
        classes = self.prevalence.log() + batch.per_item(says * drew)
        real, false = (half.logsumexp(1, True) for half in kinds.chunk(2, 1))
        real, false = real + classes, false + classes.logsumexp(1, True)
        seen = crowd.log_prior + (-nobody.expm1()).clamp(min=1e-12).log()
        return (
            torch.cat([real, false], 1),
            seen.logsumexp(1),
            (crowd.log_prior + nobody).chunk(2, 1)[0].logsumexp(1),
        )

    def _corners(self, crowd: Crowd, batch: Batch) -> tuple[Tensor, Tensor]:
        """(B, 4) the likeliest true corners, and (B,) the log density of the drawn ones."""
        label = self.observed(batch)
        drew, noise = label[:, :1] < self.n_classes, crowd.noise[batch.annotator]
        offsets, precision = label[:, 1:] - crowd.bias[batch.annotator], drew / noise**2
        true, tails = offsets.new_zeros(len(batch), 4), self.tails
        with torch.no_grad():
            for _ in range(_ROUNDS):
                weight = precision / (tails + precision * (offsets - true[batch.item]) ** 2)
                true = batch.per_item(weight * offsets) / batch.per_item(weight).clamp(min=1e-12)
        errors = (offsets - true[batch.item]) / noise
        peak = ((tails + 1) / 2).lgamma() - (tails / 2).lgamma() - (tails * np.pi).log() / 2 - noise.log()
        log_density = (peak - (tails + 1) / 2 * (errors**2 / tails).log1p()).sum(1)
        spread = (batch.per_item(precision[:, 0]) * (tails + 1) / (tails + 3)).clamp(min=1e-12).log()
        return true, batch.per_item(log_density * drew[:, 0]) - 2 * spread

    def simulate(self, batch: Batch) -> Tensor:
        crowd, who, item = self.crowd(), batch.annotator, batch.item
        drew = torch.zeros_like(who, dtype=torch.bool)
        while (unseen := drew.new_ones(len(batch)).index_fill(0, item[drew], False)).any():
            kind = dist.Categorical(logits=crowd.log_prior).sample((len(batch),))[item]
            drew |= unseen[item] & dist.Bernoulli(logits=crowd.drawing[who, kind]).sample().bool()
        true = dist.Categorical(self.prevalence).sample((len(batch),))[item]
        given = dist.Categorical(logits=crowd.log_confusion[who, true]).sample().where(drew, self.n_classes)
        offsets = dist.StudentT(self.tails, crowd.bias[who], crowd.noise[who]).sample() * drew[:, None]
        return pyro.deterministic("label", torch.cat([given[:, None], offsets], 1))

    def statistic(self, label: Tensor, batch: Batch) -> Tensor:
        """How many people drew each candidate."""
        return batch.per_item((label[:, 0] < self.n_classes).to(label.dtype))

    @property
    def cost(self) -> int:
        return 2 * len(_EASE) + self.n_classes

    def summary(self, data: CrowdData, true_values: Tensor) -> Summary:
        levels = (np.arange(64) + 0.5) / 64
        order = np.random.default_rng(0).permutation(1024).reshape(256, 1, 4) % 64

        def rates() -> Mapping[str, Tensor]:
            crowd, errors = self.crowd(), self.zero.new_tensor(student.ppf(levels, float(self.tails))[order])
            drawn, confusion = crowd.log_prior.exp() * crowd.drawing.sigmoid(), crowd.log_confusion.exp()
            real, false = (half.sum(1) for half in drawn.chunk(2, 1))
            return {
                "precision": real / (real + false),
                "recall": real / self.real_share,
                "f1": 2 * real / (real + false + self.real_share),
                "mean_iou": iou_with_truth(crowd.bias + crowd.noise * errors).mean(0),
                "accuracy": confusion.diagonal(dim1=1, dim2=2) @ self.prevalence,
                "confusion": confusion,
            }

        def of(values: Values) -> Mapping[str, Tensor]:
            return self.at(values, rates)

        return Summary(of, order.size * self.n_annotators)


def _normal(mean: float, sd: float, *shape: int) -> PyroSample:
    return PyroSample(lambda self: dist.Normal(self.zero + mean, self.zero + sd).expand(shape).to_event())


def iou_with_truth(offsets: Tensor) -> Tensor:
    """The IoU of the unit square with the same square whose corners have moved by (..., 4) offsets."""
    low, high = offsets[..., :2], 1 + offsets[..., 2:]
    shared = (high.clamp(max=1) - low.clamp(min=0)).clamp(min=0).prod(-1)
    return shared / (1 + (high - low).clamp(min=0).prod(-1) - shared)
