"""The two graphical models for levels on a scale. docs/ordinal.md has their formulas.

In both, an item has a value on a grid, which gives its true level and which each annotator reads with their own
thresholds and noise. They differ in whether items of one level differ in value.
"""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch
from pplcrowd.data.sparse import sum_rows
from pplcrowd.models.crowd import clamp
from pplcrowd.models.label_model import item_plate
from pplcrowd.models.pooled import Latents, PooledModel, Prior, deviates, log_normal

SLIP = 0.01
"""The chance that an answer has nothing to do with the item."""
_LOGISTIC_VARIANCE = 2.9  # of the normal distribution that is closest to the standard logistic one
_TINY = 1e-20


def describe_confusions(confusion: Tensor, shares: Tensor) -> dict[str, tuple[tuple[str, ...], Tensor]]:
    """What confusions (R, C, C) say of annotators, in steps of one level, given the true levels' shares (C,)."""
    levels = torch.arange(len(shares), device=shares.device, dtype=confusion.dtype)
    joint, error = shares[:, None] * confusion, levels - levels[:, None]
    bias = (joint * error).sum((1, 2))
    return {
        "accuracy": (("annotator",), joint.diagonal(dim1=1, dim2=2).sum(1)),
        "bias": (("annotator",), bias),
        "noise_sd": (("annotator",), ((joint * error**2).sum((1, 2)) - bias**2).clamp(min=0).sqrt()),
        "threshold": (("annotator", "lower_level"), joint.sum(1).cumsum(1)[:, :-1]),
    }


class LevelModel(PooledModel):
    """A subclass gives three tables over its grid of G values."""

    given_shares: Tensor
    levels: Tensor

    def __init__(self, labels: Annotations, scores: Tensor | None = None) -> None:
        super().__init__(labels, scores)
        assert labels.classes is not None
        self.n_levels = self.cost = labels.n_classes
        self.coords |= dict.fromkeys(("true_class", "given_class"), labels.classes)
        self.coords |= {"lower_level": labels.classes[:-1], "distance": np.arange(1, self.n_levels)}
        counts = np.bincount(labels.label, minlength=self.n_levels) + 0.5
        self.keep(given_shares=counts / counts.sum(), levels=np.arange(self.n_levels, dtype=float))

    def log_prior(self, latents: Latents, scores: Tensor | None) -> Tensor:
        """log p(value | x): (B, G), or (1, G) without features."""
        raise NotImplementedError

    def true_levels(self, latents: Latents) -> Tensor:
        """(G, C) p(true level | value)."""
        raise NotImplementedError

    def answers(self, latents: Latents, who: Tensor, given: Tensor) -> Tensor:
        """(L, G) the chance that annotator `who[l]` answers `given[l]`, at each value."""
        raise NotImplementedError

    def log_likelihood(self, latents: Latents, batch: Batch) -> Tensor:
        joint = self._log_joint(latents, batch)
        if batch.gold is not None:
            of_gold = (self.true_levels(latents).T + _TINY).log().index_select(0, batch.gold.clamp(min=0))
            joint = joint + of_gold * (batch.gold >= 0)[:, None]
        return joint.logsumexp(1)

    def probabilities(self, latents: Latents, batch: Batch) -> Tensor:
        return _from_logs(self._log_joint(latents, batch)) @ self.true_levels(latents)

    def predictions(self, latents: Latents, scores: Tensor) -> Tensor:
        """(B, C) p(true level | x)."""
        return _from_logs(self.log_prior(latents, scores)) @ self.true_levels(latents)

    def simulate(self, latents: Latents, batch: Batch) -> Tensor:
        with item_plate(batch):
            prior = self.log_prior(latents, self.scores_of(batch))
            value = pyro.sample("true_value", dist.Categorical(logits=prior))
            logits = (self.true_levels(latents) + _TINY).log()[value]
            pyro.sample("true_label", dist.Categorical(logits=clamp(logits, batch.gold)))
        chances = self._table(latents).transpose(1, 2)[batch.annotator, value[batch.item]]
        with pyro.plate("given", len(chances), dim=-1):
            return pyro.sample("label", dist.Categorical(chances))

    def errors(self, latents: Latents, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        posterior, given = _from_logs(self._log_joint(latents, batch)), self.observed(batch)[:, None]
        for level, chances in enumerate(self._table(latents).unbind(1)):
            yield (given == level).to(chances.dtype) - chances.index_select(0, batch.annotator), posterior

    def summarise(self, latents: Latents, shares: Tensor) -> dict[str, tuple[tuple[str, ...], Tensor]]:
        joint = self.log_prior(latents, None).exp().T * self.true_levels(latents) + _TINY
        confusion = (self._table(latents) @ (joint / joint.sum(0))).transpose(1, 2)
        matrices = {"confusion": (("annotator", "true_class", "given_class"), confusion)}
        return describe_confusions(confusion, shares / shares.sum()) | matrices

    def _table(self, latents: Latents) -> Tensor:
        """(R, C, G) `answers` for everyone."""
        cells = torch.arange(len(latents["own_slope"]) * self.n_levels, device=self.levels.device)
        answers = self.answers(latents, cells // self.n_levels, cells % self.n_levels)
        return answers.unflatten(0, (-1, self.n_levels))

    def _log_joint(self, latents: Latents, batch: Batch) -> Tensor:
        """(B, G) log p(value, labels | x)."""
        assert batch.label is not None
        if len(batch.label) < len(latents["own_slope"]) * self.n_levels:
            evidence = batch.per_item(self.answers(latents, batch.annotator, batch.label).log())
        else:
            table = self._table(latents).flatten(0, 1).log()
            cell = batch.annotator * self.n_levels + batch.label
            evidence = sum_rows(table, cell, batch.item, len(batch), batch.weight)
        return evidence + self.log_prior(latents, self.scores_of(batch))


def _from_logs(logits: Tensor) -> Tensor:
    return logits.log_softmax(1).clamp(min=-60).exp()  # subnormal numbers are slow


def _n_varied(labels: Annotations) -> np.ndarray:
    """(R,) each annotator's number of labels, times the chance that two of them differ.

    Someone who keeps to one answer could have any slope, and their thresholds must never decide the true ones.
    """
    cells = labels.annotator.astype(np.int64) * labels.n_classes + labels.label
    counts = np.bincount(cells, minlength=labels.n_annotators * labels.n_classes).reshape(
        labels.n_annotators, -1
    )
    return counts.sum(1) - (counts**2).sum(1) / counts.sum(1).clip(min=1) + 0.01


class DistinctLevels(LevelModel):
    """The value is the true level t itself. An answer j is less likely the further it is from t:

    p(y = j | t) ∝ exp(liking_rj − slope_r · distance(|j − t|))
    """

    name = "distinct"
    priors: ClassVar = {
        "shares": Prior(0, 0.3, ("true_class",)),
        "gain": log_normal(1, 1),
        "step": log_normal(1, 0.5, "distance"),
        "slope": log_normal(1.35, 1),
        "slope_spread": log_normal(0.4, 0.5),
        "own_slope": deviates("annotator"),
        "liking": Prior(0, 0.3, ("given_class",)),
        "liking_spread": log_normal(0.3, 0.7),
        "own_liking": deviates("annotator", "given_class"),
        "lean_spread": log_normal(0.3, 0.7),
        "own_lean": deviates("annotator"),
    }
    apart: Tensor
    place: Tensor

    def __init__(self, labels: Annotations, scores: Tensor | None = None) -> None:
        super().__init__(labels, scores)
        levels = np.arange(self.n_levels)
        self.unit = max(1, (self.n_levels - 1) / 4)  # the priors are stated for a scale of five levels
        self.cost = self.n_levels * (1 + self.n_levels * labels.n_annotators // labels.n_labels)
        self.keep(apart=np.abs(levels - levels[:, None]), place=(levels - levels.mean()) / self.unit)

    def log_prior(self, latents: Latents, scores: Tensor | None) -> Tensor:
        logits = (self.given_shares.log() + latents["shares"])[None]
        if scores is None:
            return logits.log_softmax(1)
        # These are the log odds if f(x) is normal within each level, with a mean that is linear in the level.
        standard = self.levels - self.given_shares @ self.levels
        apart = latents["gain"] * standard / (self.given_shares @ standard**2).sqrt()
        return (
            logits + scores[:, None] * apart * (1 + latents["gain"] ** 2).sqrt() - apart**2 / 2
        ).log_softmax(1)

    def true_levels(self, latents: Latents) -> Tensor:
        return (self.apart == 0).to(self.levels.dtype)

    def answers(self, latents: Latents, who: Tensor, given: Tensor) -> Tensor:
        return self._table(latents).flatten(0, 1).index_select(0, who * self.n_levels + given)

    def _table(self, latents: Latents) -> Tensor:
        slope = latents["slope"] * (latents["slope_spread"] * latents["own_slope"]).exp()
        steps = pad(latents["step"].cumsum(0), (1, 0)) / self.unit
        distance = steps.index_select(0, self.apart.flatten()).view_as(self.apart)
        liking = (
            latents["liking"]
            + latents["liking_spread"] * latents["own_liking"]
            + latents["lean_spread"] * latents["own_lean"][:, None] * self.place
        )
        return (liking[..., None] - slope[:, None, None] * distance).softmax(1) + _TINY


class CutScale(LevelModel):
    """The value z is standard normal, and each annotator cuts a noisy view of it at their own thresholds:

        p(y ≤ j | z) = sigmoid(√(slope_r² + 2.9) · threshold_rj − slope_r · z)

    This is the graded response model. The root makes a threshold the normal quantile of the share of the items that
    the annotator puts at or below the level. Labels cannot tell whose thresholds are right, so the true level is z
    cut at the annotators' mean thresholds, each weighted by the information in their labels.
    """

    name = "continuous"
    priors: ClassVar = {
        "gain": log_normal(1, 1),
        "slope": log_normal(2.2, 1),
        "slope_spread": log_normal(0.4, 0.5),
        "own_slope": deviates("annotator"),
        "liking": Prior(0, 0.3, ("given_class",)),
        "shift_spread": log_normal(0.2, 0.7),
        "own_shift": deviates("annotator"),
        "stretch_spread": log_normal(0.15, 0.7),
        "own_stretch": deviates("annotator"),
        "liking_spread": log_normal(0.25, 0.7),
        "own_liking": deviates("annotator", "given_class"),
        "true_cuts": Prior(0, 0.1, ("lower_level",)),
        "shared_sd": log_normal(0.1, 0.5),
    }
    grid: Tensor
    n_varied: Tensor

    def __init__(self, labels: Annotations, scores: Tensor | None = None) -> None:
        super().__init__(labels, scores)
        self.cost = min(8 * max(self.n_levels, 5) + 3, 123)
        self.keep(
            grid=np.linspace(-3.5, 3.5, self.cost),
            n_varied=_n_varied(labels),
        )

    def log_prior(self, latents: Latents, scores: Tensor | None) -> Tensor:
        if scores is None:
            return (-0.5 * self.grid[None] ** 2).log_softmax(1)
        # z is normal around ρ f(x) with the variance 1 − ρ², where ρ = gain / √(1 + gain²).
        gain = latents["gain"]
        return (-0.5 * ((1 + gain**2).sqrt() * self.grid - gain * scores[:, None]) ** 2).log_softmax(1)

    def true_levels(self, latents: Latents) -> Tensor:
        slope, thresholds = (part[: len(self.n_varied)] for part in self._annotators(latents))
        weight = self.n_varied * slope**2
        cuts = (weight @ thresholds / weight.sum() + latents["true_cuts"]).sort().values
        # Without the grid's own blur, a threshold between two of its values would have no gradient.
        blur = (latents["shared_sd"] ** 2 + (self.grid[1] - self.grid[0]) ** 2 / 12).sqrt()
        below = torch.sigmoid(math.sqrt(_LOGISTIC_VARIANCE) * (cuts - self.grid[:, None]) / blur)
        return (pad(below, (0, 1), value=1.0) - pad(below, (1, 0))).clamp(min=0)

    def answers(self, latents: Latents, who: Tensor, given: Tensor) -> Tensor:
        slope, thresholds = self._annotators(latents)
        cuts = thresholds * (slope**2 + _LOGISTIC_VARIANCE).sqrt()[:, None]
        seen, cell = slope.index_select(0, who)[:, None] * self.grid, who * self.n_levels + given
        low, high = (
            torch.sigmoid(pad(cuts, side, value=end).flatten().index_select(0, cell)[:, None] - seen)
            for side, end in (((1, 0), -1e4), ((0, 1), 1e4))
        )
        by_slip = self.given_shares.index_select(0, given)[:, None]
        return (1 - SLIP) * (high - low).clamp(min=0) + SLIP * by_slip

    def _annotators(self, latents: Latents) -> tuple[Tensor, Tensor]:
        """The slopes (R,) and the thresholds (R, C − 1)."""
        stretch, shift = (
            latents[f"{name}_spread"] * latents[f"own_{name}"][:, None] for name in ("stretch", "shift")
        )
        # Thresholds that come from shares of the answers never meet. Where two meet, the gradient's spike stalls Adam.
        liking = latents["liking"] + latents["liking_spread"] * latents["own_liking"]
        below = (self.given_shares.log() + liking).softmax(1).cumsum(1)[:, :-1]
        thresholds = torch.special.ndtri(below.clamp(1e-6, 1 - 1e-6)) * stretch.exp() + shift
        return latents["slope"] * (latents["slope_spread"] * latents["own_slope"]).exp(), thresholds
