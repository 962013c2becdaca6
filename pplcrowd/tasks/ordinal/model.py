"""The two graphical models for levels on a scale.

In both, an item has a value on a grid, which gives its true level and which each annotator reads with their own
thresholds and noise. They differ in whether items of one level differ in value.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from pplcrowd.data.batch import Batch, CrowdData, Sizes
from pplcrowd.data.sparse import sum_rows
from pplcrowd.models.crowd import clamp
from pplcrowd.models.label_model import Summary, item_plate
from pplcrowd.models.priors import standard_normal
from pplcrowd.models.routed import RoutedModel, log_normal, normal, some_items

SLIP = 0.01
"""The chance that an answer has nothing to do with the item."""
_LOGISTIC_VARIANCE = 2.9  # of the normal distribution that is closest to the standard logistic one
_TINY = 1e-20


def describe_confusions(confusion: Tensor, shares: Tensor) -> dict[str, Tensor]:
    """What confusions (R, C, C) say of annotators, in steps of one level, given the true levels' shares (C,)."""
    levels = torch.arange(len(shares), device=shares.device, dtype=confusion.dtype)
    joint, error = shares[:, None] * confusion, levels - levels[:, None]
    bias = (joint * error).sum((1, 2))
    return {
        "accuracy": joint.diagonal(dim1=1, dim2=2).sum(1),
        "bias": bias,
        "noise_sd": ((joint * error**2).sum((1, 2)) - bias**2).clamp(min=0).sqrt(),
        "threshold": joint.sum(1).cumsum(1)[:, :-1],
    }


class LevelModel(RoutedModel):
    """A subclass gives three tables over its grid of G values: `log_prior`, `true_levels` and `answers`."""

    dims: ClassVar = {
        **dict.fromkeys(("accuracy", "bias", "noise_sd"), ("annotator",)),
        **dict.fromkeys(("own_slope", "own_shift", "own_stretch"), ("annotator",)),
        "confusion": ("annotator", "true_class", "given_class"),
        "threshold": ("annotator", "lower_level"),
        "own_offset": ("annotator", "given_class"),
        "offset": ("given_class",),
        "shares": ("true_class",),
        "step": ("distance",),
        "true_cuts": ("lower_level",),
    }
    given_shares: Tensor

    def set_priors(self, sizes: Sizes) -> None:
        self.n_levels, self.n_annotators = sizes.n_classes, sizes.n_annotators
        self.coords = {"lower_level": np.asarray(self.labels.classes)[:-1]}
        counts = np.bincount(self.labels.label, minlength=self.n_levels) + 0.5
        self.keep("given_shares", counts / counts.sum())
        self.slope_spread = log_normal(0.4, 0.5)
        self.own_slope = standard_normal(self.n_annotators)
        self.own_shift = standard_normal(self.n_annotators)
        self.offset = normal(0, 0.3, self.n_levels)
        self.own_offset = standard_normal(self.n_annotators, self.n_levels)

    def log_prior(self, scores: Tensor | None) -> Tensor:
        """log p(value | x) up to a constant: (B, G), or (1, G) without features."""
        raise NotImplementedError

    def true_levels(self) -> Tensor:
        """(G, C) p(true level | value)."""
        raise NotImplementedError

    def answers(self, cells: Tensor) -> Tensor:
        """(L, G) at each value, the chance that annotator `cells // C` answers `cells % C`."""
        raise NotImplementedError

    def log_likelihood(self, batch: Batch) -> Tensor:
        true_levels = self.true_levels()
        joint = self._log_joint(batch, true_levels)
        if batch.gold is not None:
            of_gold = (true_levels.T + _TINY).log().index_select(0, batch.gold.clamp(min=0))
            joint = joint + of_gold * (batch.gold >= 0)[:, None]
        return joint.logsumexp(1)

    def posterior(self, batch: Batch) -> Tensor:
        true_levels = self.true_levels()
        return _from_logs(self._log_joint(batch, true_levels)) @ true_levels

    def simulate(self, batch: Batch) -> Tensor:
        true_levels = self.true_levels()
        with item_plate(batch):
            value = pyro.sample("true_value", dist.Categorical(logits=self._routed(batch, true_levels)))
            logits = (true_levels + _TINY).log()[value]
            pyro.sample("true_label", dist.Categorical(logits=clamp(logits, batch.gold)))
        chances = self._table().transpose(1, 2)[batch.annotator, value[batch.item]]
        with pyro.plate("given", len(chances), dim=-1):
            return pyro.sample("label", dist.Categorical(chances))

    def errors(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        posterior = _from_logs(self._log_joint(batch, self.true_levels()))
        given = self.observed(batch)[:, None]
        for level, chances in enumerate(self._table().unbind(1)):
            yield (given == level).to(chances.dtype) - chances.index_select(0, batch.annotator), posterior

    def summary(self, data: CrowdData, true_values: Tensor) -> Summary:
        def describe() -> dict[str, Tensor]:
            true_levels = self.true_levels()
            joint = _from_logs(self._routed(batch, true_levels)).mean(0)[:, None] * true_levels + _TINY
            if data.labels.gold is not None:
                joint = joint @ _recut(joint.sum(0), true_values.mean(0)) + _TINY
            confusion = (self._table() @ (joint / joint.sum(0))).transpose(1, 2)
            return describe_confusions(confusion, joint.sum(0)) | {"confusion": confusion}

        batch = some_items(data, 500)
        cost = (self.n_annotators * self.n_levels + len(batch)) * self.cost
        return Summary(partial(self.at, function=describe), cost)

    def _slopes(self) -> Tensor:
        return self.slope * (self.slope_spread * self.own_slope).exp()

    def _table(self) -> Tensor:
        """(R, C, G) `answers` for everyone."""
        cells = torch.arange(self.n_annotators * self.n_levels, device=self.given_shares.device)
        return self.answers(cells).unflatten(0, (-1, self.n_levels))

    def _routed(self, batch: Batch, true_levels: Tensor) -> Tensor:
        """log p(value | x, who labelled the item)."""
        logits = self.log_prior(None if self.scores is None else self.scores.index_select(0, batch.index))
        if self.routes is not None:
            logits = logits + self.routes.index_select(0, batch.index) @ (self.routing * true_levels.T)
        return logits.log_softmax(1)

    def _log_joint(self, batch: Batch, true_levels: Tensor) -> Tensor:
        """(B, G) log p(value, labels | x, who labelled the item)."""
        cells = batch.annotator * self.n_levels + self.observed(batch)
        if len(cells) < self.n_annotators * self.n_levels:
            evidence = batch.per_item(self.answers(cells).log())
        else:
            evidence = sum_rows(
                self._table().flatten(0, 1).log(), cells, batch.item, len(batch), batch.weight
            )
        return evidence + self._routed(batch, true_levels)


def _recut(shares: Tensor, corrected: Tensor) -> Tensor:
    """(C, C) p(corrected level | the model's level), where gold has changed the levels' shares but not the order."""
    ends, new_ends = shares.cumsum(0)[:, None], corrected.cumsum(0)
    overlap = ends.minimum(new_ends) - (ends - shares[:, None]).maximum(new_ends - corrected)
    return overlap.clamp(min=0) / shares[:, None]


def _from_logs(logits: Tensor) -> Tensor:
    return logits.log_softmax(1).clamp(min=-60).exp()  # subnormal numbers are slow


class DistinctLevels(LevelModel):
    """The value is the true level t itself. An answer j is less likely the further it is from t:

    p(y = j | t) ∝ exp(offset_rj + shift_r · j − slope_r · distance(|j − t|))
    """

    name = "distinct"
    levels: Tensor

    def set_priors(self, sizes: Sizes) -> None:
        super().set_priors(sizes)
        self.keep("levels", np.arange(self.n_levels))
        self.shares = normal(0, 0.3, self.n_levels)
        self.step = log_normal(1, 0.5, self.n_levels - 1)
        self.slope = log_normal(1.35, 1)
        self.offset_spread = log_normal(0.3, 0.7)
        self.shift_spread = log_normal(0.3, 0.7)

    @property
    def cost(self) -> int:
        return self.n_levels * (1 + self.n_levels * self.n_annotators // self.labels.n_labels)

    def log_prior(self, scores: Tensor | None) -> Tensor:
        logits = (self.given_shares.log() + self.shares)[None]
        if scores is None:
            return logits
        # These are the log odds if f(x) is normal within each level, with a mean that is linear in the level.
        standard = self.levels - self.given_shares @ self.levels
        apart = self.gain * standard / (self.given_shares @ standard**2).sqrt()
        return logits + scores[:, None] * apart * (1 + self.gain**2).sqrt() - apart**2 / 2

    def true_levels(self) -> Tensor:
        return torch.ones_like(self.levels).diag()

    def answers(self, cells: Tensor) -> Tensor:
        return self._table().flatten(0, 1).index_select(0, cells)

    def _table(self) -> Tensor:
        unit = max(1, (self.n_levels - 1) / 4)  # the priors are stated for a scale of five levels
        apart = (self.levels - self.levels[:, None]).abs().long()
        distance = pad(self.step.cumsum(0) / unit, (1, 0)).index_select(0, apart.flatten()).view_as(apart)
        shift = self.shift_spread * self.own_shift[:, None] * ((self.levels - self.levels.mean()) / unit)
        offset = self.offset + self.offset_spread * self.own_offset + shift
        return (offset[..., None] - self._slopes()[:, None, None] * distance).softmax(1) + _TINY


class CutScale(LevelModel):
    """The value z is standard normal, and each annotator cuts a noisy view of it at their own thresholds:

        p(y ≤ j | z) = sigmoid(√(slope_r² + 2.9) · threshold_rj − slope_r · z)

    This is the graded response model. The root makes a threshold the normal quantile of the share of the items that
    the annotator would put at or below the level. Labels cannot tell whose thresholds are right, so the true level is
    z cut at the annotators' mean thresholds, each weighted by the information in their labels.
    """

    name = "continuous"
    grid: Tensor
    n_varied: Tensor

    def set_priors(self, sizes: Sizes) -> None:
        super().set_priors(sizes)
        self.keep("grid", np.linspace(-3.5, 3.5, self.cost))
        # Someone who keeps to one answer could have any slope, and their thresholds must never decide the true ones.
        counts = np.zeros((self.n_annotators, self.n_levels))
        np.add.at(counts, (self.labels.annotator, self.labels.label), 1)
        n_labels = counts.sum(1)
        self.keep("n_varied", n_labels - (counts**2).sum(1) / n_labels.clip(min=1) + 0.01 * (n_labels > 0))
        self.slope = log_normal(2.2, 1)
        self.offset_spread = log_normal(0.25, 0.7)
        self.shift_spread = log_normal(0.2, 0.7)
        self.stretch_spread = log_normal(0.15, 0.7)
        self.own_stretch = standard_normal(self.n_annotators)
        self.true_cuts = normal(0, 0.1, self.n_levels - 1)
        self.shared_sd = log_normal(0.1, 0.5)

    @property
    def cost(self) -> int:
        return min(8 * max(self.n_levels, 5) + 3, 123)

    def log_prior(self, scores: Tensor | None) -> Tensor:
        if scores is None:
            return -0.5 * self.grid[None] ** 2
        # z is normal around ρ f(x) with the variance 1 − ρ², where ρ = gain / √(1 + gain²).
        return -0.5 * ((1 + self.gain**2).sqrt() * self.grid - self.gain * scores[:, None]) ** 2

    def true_levels(self) -> Tensor:
        weight = self.n_varied * self._slopes() ** 2
        cuts = (weight @ self._thresholds() / weight.sum() + self.true_cuts).sort().values
        # Without the grid's own blur, a threshold between two of its values would have no gradient.
        blur = (self.shared_sd**2 + (self.grid[1] - self.grid[0]) ** 2 / 12).sqrt()
        below = torch.sigmoid(math.sqrt(_LOGISTIC_VARIANCE) * (cuts - self.grid[:, None]) / blur)
        return (pad(below, (0, 1), value=1.0) - pad(below, (1, 0))).clamp(min=0)

    def answers(self, cells: Tensor) -> Tensor:
        slope = self._slopes()
        cuts = self._thresholds() * (slope**2 + _LOGISTIC_VARIANCE).sqrt()[:, None]
        seen = slope.index_select(0, cells // self.n_levels)[:, None] * self.grid
        low, high = (
            torch.sigmoid(pad(cuts, side, value=end).flatten().index_select(0, cells)[:, None] - seen)
            for side, end in (((1, 0), -1e4), ((0, 1), 1e4))
        )
        by_slip = self.given_shares.index_select(0, cells % self.n_levels)[:, None]
        return (1 - SLIP) * (high - low).clamp(min=0) + SLIP * by_slip

    def _thresholds(self) -> Tensor:
        """(R, C − 1). They come from shares of the answers, so two never meet, which would stall Adam."""
        offset = self.offset + self.offset_spread * self.own_offset
        below = (self.given_shares.log() + offset).softmax(1).cumsum(1)[:, :-1]
        stretch, shift = self.stretch_spread * self.own_stretch, self.shift_spread * self.own_shift
        return torch.special.ndtri(below.clamp(1e-6, 1 - 1e-6)) * stretch.exp()[:, None] + shift[:, None]
