"""The M-step: the crowd's matrix, and each annotator's skill, habit and mix-ups, from expected counts.

Each departure takes a Newton step, and its spread is MacKay's update of the Laplace approximation to the
marginal likelihood. `Pooled` states the model. Sums over a row of a confusion matrix are matrix products here,
so that a step makes annotators × classes numbers and not annotators × classes².
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pplcrowd.data.batch import Sizes
from pplcrowd.models.annotators.pooled import Pooled, freedom

_TYPICAL = (1.0, 0.3, 0.3)  # the spreads of ability, habit and mix-ups before any label is seen
_TYPICAL_WORTH = 0.5  # well-measured departures
_CELL_PRIOR = 1.0  # labels that pull each cell of the crowd's matrix towards even errors
_MIX_UP_STEPS = 8
_TINY = 1e-20


@dataclass(frozen=True)
class Expected:
    """Counts of labels under some beliefs about the true labels."""

    met: Tensor
    """(R, C) by annotator and true class."""
    right: Tensor
    """(R,)"""
    pooled: Tensor
    """(C, C) by true class and answer, without the rules."""


def variance(departures: Tensor, measured: Tensor, typical: float) -> Tensor:
    """Of `departures`, of which the share `measured` of each comes from the labels and not the prior."""
    return (departures.square().sum() + _TYPICAL_WORTH * typical**2) / (measured.sum() + _TYPICAL_WORTH)


class Departures:
    """The present estimates. `answers` (R, C) counts the labels that annotators are judged by."""

    def __init__(self, sizes: Sizes, prior: Tensor, rule: Tensor, answers: Tensor) -> None:
        self.n_wrong, self.answers = sizes.n_classes - 1, answers
        self.centre, self.stated, self.pooled, self.learned = prior.unbind(1)
        self.rule, self.room = rule.unsqueeze(1), freedom(prior, rule).unsqueeze(1)
        work = (answers.sum(1, keepdim=True) + 1e-6) * self.room
        self.work = work / work.sum().clamp(min=_TINY)
        self.errors = 1 - torch.eye(sizes.n_classes, device=prior.device)
        """(C, C) the crowd's matrix M, with 0 on the diagonal."""
        self.off_diagonal, self.diagonal = self.errors, prior.new_ones(sizes.n_classes)
        self.crowd, self.skill, self.habit = prior.new_zeros(()), self.centre, torch.zeros_like(answers)
        self.variances = [prior.new_tensor(spread**2) for spread in _TYPICAL]
        self.mix_ups: Tensor | None = None
        self.curvatures: dict[str, Tensor] = {}
        """By departure, minus the second derivative of the log-likelihood."""
        self._refresh()

    def _refresh(self, same_habits: bool = False) -> None:
        """Row t of π_r is `hit[r, t]` on the diagonal and `liking[r] * errors[t]` off it, over `total[r, t]`."""
        if not same_habits:
            self.liking = (self.room * self.habit).exp()
            self.miss = torch.where(self.rule, self.n_wrong, self.liking @ self.errors.T)
        self.odds = self.n_wrong * self.skill.exp().unsqueeze(1) * self.liking
        self.hit = self.odds * torch.where(self.rule, 1.0, self.diagonal)
        self.total = self.hit + self.miss
        self.recall = self.hit / self.total

    @property
    def skill_variance(self) -> Tensor:
        return torch.where(self.learned > 0, self.variances[0], self.stated.square())

    def fit_matrix(self, counts: Expected) -> None:
        """Each cell is its count over the count that even errors would give. The overall accuracy is the skills'."""
        exposure = counts.met / self.total * ~self.rule
        right, wrong = counts.pooled.diagonal(), counts.pooled * self.off_diagonal
        self.diagonal = _ratio(right, (exposure * self.odds).sum(0))
        self.errors = _ratio(wrong, (exposure.T @ self.liking).mul_(self.off_diagonal)).mul_(
            self.off_diagonal
        )
        self._refresh()

    def fit_skills(self, counts: Expected) -> None:
        """A Newton step for the crowd's mean skill and everyone's own together."""
        expected = counts.met * self.recall
        slope, curvature = counts.right - expected.sum(1), (expected * self.miss / self.total).sum(1)
        own = self.skill_variance
        kept = 1 / (1 + curvature * own)
        pull = (curvature * (self.skill - self.centre) + slope) * kept
        self.crowd = (pull @ self.pooled) / ((curvature * kept) @ self.pooled + 1)
        mean = self.centre + self.pooled * self.crowd
        departure = own * (pull - curvature * kept * self.pooled * self.crowd)
        self.skill = self.skill + (mean + departure - self.skill).clamp(-1, 1)
        self.variances[0] = variance(
            (self.skill - mean) * self.learned, (1 - kept) * self.learned, _TYPICAL[0]
        )
        self.curvatures["ability"] = curvature
        self._refresh(same_habits=True)

    def fit_habits(self, counts: Expected) -> None:
        """A Newton step for each habit on its own, under the constraint that the crowd's mean habit is 0."""
        exposure, right = counts.met / self.total, counts.met * self.recall
        expected = self.liking * (exposure @ self.errors) + right
        squares = (
            self.liking.square() * ((exposure / self.total) @ self.errors.square()) + right * self.recall
        )
        curvature = self.room.square() * (expected - squares).clamp(min=0)
        precision = curvature + 1 / self.variances[1]
        slope = self.room * (self.answers - expected) - self.habit / self.variances[1]
        free = self.n_wrong / (self.n_wrong + 1)  # adding one number to all of a habit changes nothing
        give = self.work / precision
        step = free * slope / precision
        step = step - give * (self.work * (self.habit + step)).sum(0) / (self.work * give).sum(0).clamp(
            min=_TINY
        )
        self.habit = self.habit + step / step.abs().amax(1, keepdim=True).clamp(min=1)
        self.variances[1] = variance(self.habit, free * curvature / precision, _TYPICAL[1])
        self.curvatures["habit"] = curvature
        self._refresh()

    def fit_mix_ups(self, counts: Tensor) -> None:
        """From (R, C, C) counts, with all else held."""
        pooled, met, room = self.confusions(), counts.sum(2, keepdim=True), self.room.unsqueeze(2)
        own, free = torch.zeros_like(pooled), self.n_wrong / (self.n_wrong + 1)
        for _ in range(_MIX_UP_STEPS):
            matrices = _tilted(pooled, room * own)
            expected = met * matrices
            curvature = room.square() * expected * (1 - matrices)
            precision = curvature + 1 / self.variances[2]
            slope = room * (counts - expected) - own / self.variances[2]
            own = own + (free * slope / precision).clamp(-1, 1)
            self.variances[2] = variance(own, free * curvature / precision, _TYPICAL[2])
        self.mix_ups, self.curvatures["mix_ups"] = own, curvature

    def confusions(self) -> Tensor:
        """(R, C, C)"""
        matrices = (self.liking.unsqueeze(1) / self.total.unsqueeze(2)).mul_(self.errors)
        if self.rule.any():
            matrices = torch.where(self.rule.unsqueeze(2), 1 / self.total.unsqueeze(2), matrices)
        matrices.diagonal(dim1=1, dim2=2).copy_(self.recall)
        return matrices if self.mix_ups is None else _tilted(matrices, self.room.unsqueeze(2) * self.mix_ups)

    def readiness(self) -> Tensor:
        """(R, C) the log of how readily each would take an item of each class, if their habit came from skipping."""
        plain = self.hit / self.liking + torch.where(self.rule, self.n_wrong, self.errors.sum(1))
        return (self.total / plain).log()

    def spreads(self) -> dict[str, float]:
        """The standard deviation of each departure that was fitted."""
        named = zip(Pooled.DEPARTURES, self.variances, strict=True)
        return {name: float(each.sqrt()) for name, each in named if name in self.curvatures}

    def log_matrix(self) -> Tensor:
        """(C, C) log M."""
        return (self.errors + self.diagonal.diag()).log()


def _ratio(observed: Tensor, expected: Tensor) -> Tensor:
    expected = expected * (observed.sum() / expected.sum().clamp(min=_TINY))
    return (observed + _CELL_PRIOR) / (expected + _CELL_PRIOR)


def _tilted(matrices: Tensor, logits: Tensor) -> Tensor:
    tilted = matrices * logits.exp()
    return tilted / tilted.sum(2, keepdim=True)
