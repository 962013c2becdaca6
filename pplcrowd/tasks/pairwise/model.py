"""The graphical model for comparisons: x → s, and (s_left, s_right) → y_r."""

import math
from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, to_device
from pplcrowd.tasks.pairwise.pairs import TIE, Pairs
from pplcrowd.tasks.regression.model import PEOPLE_TAIL

LOG_NORMAL_PRIORS = {
    "spread": (1.5, 1.0),
    "sharpness_spread": (0.3, 1.0),
    "guess_spread": (1.0, 0.7),
    "bias_spread": (0.2, 1.0),
    "typical_margin": (0.3, 1.5),
    "margin_spread": (0.5, 1.0),
    "gain": (0.6, 1.0),
    "shared": (0.3, 1.0),
}
"""The median and the sd of the log."""
GUESS_PRIOR = (-2.0, 1.5)
"""The mean and sd of the log odds that a typical annotator guesses: from 1% to 60%."""
LEAST_SHARPNESS_SPREAD = 0.35
"""Where the scores are uncertain, SVI would shrink this spread to nothing and be sure that all annotators are alike."""
LEAST_CHANCE = 1e-12


class Judges(NamedTuple):
    """How each annotator decides, (R,) each. `margin` is None where nobody gave a tie."""

    sharpness: Tensor
    left_bias: Tensor
    guess_rate: Tensor
    margin: Tensor | None

    @classmethod
    def alike(cls, zeros: Tensor, margin: Tensor | None = None) -> "Judges":
        """Bradley-Terry's annotators, who never guess and like neither side."""
        return cls(zeros + 1, zeros, zeros, margin)

    def of(self, annotator: Tensor) -> "Judges":
        """The same with an entry for each label."""
        return Judges(*(None if part is None else part.index_select(0, annotator) for part in self))  # type: ignore[arg-type]

    def chance(self, difference: Tensor, sign: Tensor | int) -> Tensor:
        """Of the outcome `sign` (1 left, 0 tie, −1 right), where the left item's score is higher by `difference`."""
        looked = self._chance(torch.addcmul(self.left_bias, self.sharpness, difference), sign)
        return torch.lerp(looked, self._chance(self.left_bias, sign), self.guess_rate)

    def _chance(self, lead: Tensor, sign: Tensor | int) -> Tensor:
        if self.margin is None:
            return (sign * lead).sigmoid() * (sign != 0)
        win, behind = (sign * lead - self.margin).sigmoid(), -lead.abs()
        tie = (behind + self.margin).sigmoid() - (behind - self.margin).sigmoid()
        return win * (sign != 0) + tie * (sign == 0)

    def log_prob(self, difference: Tensor, label: Tensor) -> Tensor:
        return (self.chance(difference, (TIE - label).to(difference.dtype)) + LEAST_CHANCE).log()

    def probabilities(self, difference: Tensor) -> Tensor:
        """(..., 3) of each outcome."""
        return torch.stack([self.chance(difference, sign) for sign in (1, 0, -1)], -1)

    def slopes(self, difference: Tensor) -> Tensor:
        """(..., 3) the derivatives of `probabilities` by the difference."""
        lead, margin = self.left_bias + self.sharpness * difference, 0 if self.margin is None else self.margin
        left, right = (side.sigmoid() * (-side).sigmoid() for side in (lead - margin, -lead - margin))
        return self.reliability[..., None] * torch.stack([left, right - left, -right], -1)

    @property
    def reliability(self) -> Tensor:
        """How strongly the answers follow the scores: 0 for not at all, and below 0 for the wrong way round."""
        return self.sharpness * (1 - self.guess_rate)


class Latents(NamedTuple):
    """One draw. The last three are those of gold's scale, and None without gold."""

    score: Tensor
    predicted: Tensor
    spread: Tensor
    judges: Judges
    shift: Tensor | None = None
    gain: Tensor | None = None
    shared: Tensor | None = None


class Rewards(nn.Module):
    """f(x) as a weighted sum of K predictions for every item, (N, K), that were worked out beforehand."""

    def __init__(self, values: Tensor) -> None:
        super().__init__()
        self.values = values

    def forward(self) -> Tensor:
        if not (n_parts := self.values.shape[1]):
            return self.values.sum(1)
        prior = dist.Exponential(self.values.new_full((n_parts,), n_parts))
        return self.values @ pyro.sample("blend", prior.to_event(1))


class ComparisonModel(nn.Module):
    """Call it on a `Batch` of `pairs.labels`, whose items are pairs. `predictor()` gives f(x), (N,).

        s_i      ~ N(f(x_i), spread²)
        lead     = left_bias_r + sharpness_r · (s_left − s_right),  or with guess_rate_r only left_bias_r
        P(left)  = σ(lead − margin_r),  P(right) = σ(−lead − margin_r),  and otherwise a tie
        gold_i   ~ N(shift + gain · s_i, shared²)

    Each annotator's four numbers are drawn from distributions that are learned from the crowd. The root mean
    square of sharpness over the labels is 1, which makes a score's unit a typical annotator's log odds. Unless
    `pooled`, all annotators are alike: that is Bradley-Terry, with Rao and Kupper's ties.

    `gold`, (N,), is standardised, and NaN where unknown. A batch without labels gets them simulated.
    """

    def __init__(self, predictor: Rewards, pairs: Pairs, gold: np.ndarray | None, pooled: bool) -> None:
        super().__init__()
        labels, device = pairs.labels, predictor.values.device
        self.predictor, self.pooled = predictor, pooled
        self.left, self.right = to_device(pairs.left, device), to_device(pairs.right, device)
        self.share = to_device(np.bincount(labels.annotator) / labels.n_labels, device)
        self.has_ties = bool((labels.label == TIE).any())
        # One comparison an item cannot tell a wide spread from a narrow one.
        self.assumes_spread = bool(pairs.n_labels.max() == 1)
        self.gold = None
        if gold is not None:
            known = np.flatnonzero(~np.isnan(gold))
            self.gold = to_device(known, device), to_device(gold[known], device)
        # Made once, as making a Student-t copies a number to the device and waits for it.
        self.people = dist.StudentT(torch.full_like(self.share, PEOPLE_TAIL))

    def forward(self, batch: Batch) -> Tensor | None:
        latents = self.latents()
        if self.gold is not None:
            known, gold = self.gold
            expected = latents.shift + latents.gain * latents.score.index_select(0, known)  # type: ignore[operator]
            pyro.sample("gold", dist.Normal(expected, latents.shared).to_event(1), obs=gold)
        judges, difference = latents.judges.of(batch.annotator), self.difference(latents.score, batch)
        if batch.label is None:
            with pyro.plate("given", len(difference), dim=-1):
                return pyro.sample("label", dist.Categorical(judges.probabilities(difference)))
        pyro.factor("labels", batch.scale * batch.per_item(judges.log_prob(difference, batch.label)).sum())
        return None

    def difference(self, score: Tensor, batch: Batch) -> Tensor:
        """(L,) by how much the score of each label's left item is higher than that of its right one."""
        left, right = (
            score.index_select(0, side.index_select(0, batch.index)) for side in (self.left, self.right)
        )
        return (left - right).index_select(0, batch.item)

    def latents(self) -> Latents:
        """Draw every latent."""
        predicted, zero = self.predictor(), 0 * self.share[0]
        spread = zero + 1 if self.assumes_spread else self._positive("spread")
        score = pyro.sample("score", dist.Normal(predicted, spread).to_event(1))
        if self.gold is None:
            return Latents(score, predicted, spread, self._judges())
        shift = pyro.sample("shift", dist.Normal(zero, zero + 1))
        return Latents(
            score, predicted, spread, self._judges(), shift, self._positive("gain"), self._positive("shared")
        )

    def _judges(self) -> Judges:
        zeros = torch.zeros_like(self.share)
        margin = zeros + self._positive("typical_margin") if self.has_ties else None
        if not self.pooled:
            return Judges.alike(zeros, margin)
        own = self._pooled("sharpness", zeros[0] + 1, LEAST_SHARPNESS_SPREAD)
        bias = self._pooled("bias", pyro.sample("typical_bias", dist.Normal(zeros[0], zeros[0] + 0.5)))
        typical = pyro.sample("typical_guess", dist.Normal(*(zeros[0] + number for number in GUESS_PRIOR)))
        guess = pyro.sample(
            "own_guess", dist.Normal(zeros + typical, self._positive("guess_spread")).to_event(1)
        )
        if margin is not None:
            prior = dist.LogNormal(margin.log(), self._positive("margin_spread"))
            margin = pyro.sample("own_margin", prior.to_event(1))
        return Judges(own * (own.square() @ self.share + 1e-12).rsqrt(), bias, guess.sigmoid(), margin)

    def _positive(self, name: str) -> Tensor:
        (median, width), zero = LOG_NORMAL_PRIORS[name], 0 * self.share[0]
        return pyro.sample(name, dist.LogNormal(zero + math.log(median), zero + width))

    def _pooled(self, name: str, centre: Tensor, least_spread: float = 0.0) -> Tensor:
        spread = (self._positive(f"{name}_spread").square() + least_spread**2).sqrt()
        stretch = dist.transforms.AffineTransform(centre, spread)
        return pyro.sample(f"own_{name}", dist.TransformedDistribution(self.people, stretch).to_event(1))
