"""The three annotator models that `auto` averages. Each has conjugate priors, and so an M-step in closed form."""

from functools import partial
from typing import ClassVar

import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from torch import Tensor

from pplcrowd.data.batch import Batch, Sizes
from pplcrowd.data.sparse import sum_rows
from pplcrowd.inference.em import Counts
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Values
from pplcrowd.models.predictors.base import Prevalence

_HABIT_PRIOR = 10.0  # labels for each class, as in the paper of MACE
_TINY = 1e-30
_MOST_CELLS = 20_000_000


def has_matrices(sizes: Sizes) -> bool:
    """With more cells than this, few have a label, and a matrix says no more than one accuracy does."""
    return sizes.n_annotators * sizes.n_classes**2 <= _MOST_CELLS


class Member(AnnotatorModel):
    """Annotators who are expected to be right with the chance `centre` (R,), a belief worth `strength` (R,) labels."""

    dims: ClassVar = {"ability": ("annotator",), "confusion": ("annotator", "true_class", "given_class")}
    centre: Tensor
    strength: Tensor

    def __init__(self, centre: Tensor, strength: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("strength", strength)

    def maximise(self, labels: Batch, counts: Counts, beliefs: Tensor, now: Values) -> dict[str, Tensor]:
        """The M-step under `beliefs` (N, C): the mode in unconstrained space, which is the posterior mean.

        `now` has the last step's latents, and is empty at first.
        """
        raise NotImplementedError


class Spamming(Member):
    """MACE (Hovy et al. 2013): p(y = j | t) = competence_r [j = t] + (1 − competence_r) habit_r[j]."""

    def build(self, sizes: Sizes) -> None:
        self.expected = ((self.centre * sizes.n_classes - 1) / (sizes.n_classes - 1)).clamp(min=0.01)
        self.competence = PyroSample(_beta(self.expected, self.strength))
        flat = torch.full((sizes.n_annotators, sizes.n_classes), _HABIT_PRIOR)
        self.habit = PyroSample(dist.Dirichlet(flat).to_event(1))

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        return _by_class(*self.log_chances(label, context), label, self.sizes.n_classes)

    def evidence(self, label: Tensor, context: Context) -> Tensor:
        return _by_item(*self.log_chances(label, context), context.batch)

    def log_chances(self, label: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """(L,) of each label if it is right, and if it is wrong."""
        competence, cell = self.competence.unsqueeze(1), context.annotator * self.sizes.n_classes + label
        guess = (1 - competence) * self.habit + _TINY
        return (competence + guess).log().take(cell), guess.log().take(cell)

    def maximise(self, labels: Batch, counts: Counts, beliefs: Tensor, now: Values) -> dict[str, Tensor]:
        right, given = _right_and_given(labels, beliefs)
        competence = now.get("competence", self.expected)[:, None]
        known = right * competence / (competence + (1 - competence) * now.get("habit", 1 / given.shape[1]))
        guessed = given - known + _HABIT_PRIOR
        return {
            "competence": _mean(known.sum(1), given.sum(1), self.expected, self.strength),
            "habit": guessed / guessed.sum(1, keepdim=True),
        }


class OneAccuracy(Member):
    """The one-coin model: an annotator is right with the chance ability_r, and else gives any other class."""

    def build(self, sizes: Sizes) -> None:
        self.ability = PyroSample(partial(_ability_prior))

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        return _by_class(*self.log_chances(context), label, self.sizes.n_classes)

    def evidence(self, label: Tensor, context: Context) -> Tensor:
        return _by_item(*self.log_chances(context), context.batch)

    def log_chances(self, context: Context) -> tuple[Tensor, Tensor]:
        wrong = (1 - self.ability) / (self.sizes.n_classes - 1) + _TINY
        return self.ability.log()[context.annotator], wrong.log()[context.annotator]

    def maximise(self, labels: Batch, counts: Counts, beliefs: Tensor, now: Values) -> dict[str, Tensor]:
        right, given = _right_and_given(labels, beliefs)
        return {"ability": _mean(right.sum(1), given.sum(1), self.centre, self.strength)}


class Confusions(Member):
    """Dawid and Skene's (1979) matrix for each annotator. Each row's Dirichlet prior is centred on even errors."""

    def build(self, sizes: Sizes) -> None:
        self.confusion = PyroSample(
            partial(_confusion_prior)
        )  # Pyro renames a bare function, which breaks pickling

    def expected(self) -> Tensor:
        """(R,) the prior mean of the diagonals."""
        return self.centre

    def with_prior(self, counts: Tensor) -> Tensor:
        """`counts` (R, C, C), to which the prior's pseudo-counts are added in place."""
        right = (self.strength * self.expected()).unsqueeze(1)
        wrong = (self.strength.unsqueeze(1) - right) / (counts.shape[1] - 1)
        counts.add_(wrong.unsqueeze(1)).diagonal(dim1=1, dim2=2).add_(right - wrong)
        return counts

    def log_transition(self, context: Context) -> Tensor:
        return self.confusion.index_select(0, context.annotator).clamp(min=_TINY).log()

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        return self.confusion[context.annotator, :, label].clamp(min=_TINY).log()

    def evidence(self, label: Tensor, context: Context) -> Tensor:
        batch, by_answer = context.batch, self.confusion.transpose(1, 2).flatten(0, 1).clamp(min=_TINY).log()
        cell = context.annotator * self.sizes.n_classes + label
        return sum_rows(by_answer, cell, batch.item, len(batch), batch.weight)

    def maximise(self, labels: Batch, counts: Counts, beliefs: Tensor, now: Values) -> dict[str, Tensor]:
        cells = self.with_prior(counts.counts(beliefs))
        return {"confusion": cells.div_(cells.sum(2, keepdim=True))}


class PooledConfusions(Confusions):
    """`Confusions` whose rows are centred on the annotator's ability, which is itself a latent."""

    def build(self, sizes: Sizes) -> None:
        self.ability = PyroSample(partial(_ability_prior))
        super().build(sizes)

    def expected(self) -> Tensor:
        return self.ability.clamp(1e-4, 1 - 1e-4)


class Shares(Prevalence):
    """The class shares, times the likelihood `log_ratio` (N, C) of whatever else is known of each item."""

    def __init__(self, log_ratio: Tensor, concentration: Tensor) -> None:
        super().__init__(len(concentration))
        self.log_ratio, self.concentration = log_ratio, concentration

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        return self.prevalence.log() + self.log_ratio.index_select(0, batch.index), None


def expectation_maximisation(
    model: CrowdModel, labels: Batch, counts: Counts, beliefs: Tensor, iterations: int, tolerance: float = 0
) -> tuple[Values, list[float]]:
    """The latents after EM from `beliefs` (N, C), and an item's negative log-likelihood after each iteration."""
    found, losses = dict[str, Tensor](), list[float]()
    for _ in range(iterations):
        found = model.annotators.maximise(labels, counts, beliefs, found)
        values = {f"annotators.{name}": value for name, value in found.items()}
        if isinstance(model.predictor, Shares):
            items = model.predictor.concentration + beliefs.sum(0)
            values["predictor.prevalence"] = items / items.sum()
        joint = model.at(values, lambda batch: model.log_joint(*model.before_labels(batch)), labels)
        top = joint.amax(1, keepdim=True)
        beliefs = joint.sub_(top).clamp_(min=-60).exp_()  # subnormal numbers are slow
        total = beliefs @ torch.ones_like(beliefs[:1].T)
        beliefs /= total
        losses.append(float(-(top + total.log()).mean()))
        if len(losses) > 1 and abs(losses[-2] - losses[-1]) < tolerance:
            break
    return values, losses


def _confusion_prior(member: Confusions) -> dist.Distribution:
    sizes = member.sizes
    empty = member.centre.new_zeros(sizes.n_annotators, sizes.n_classes, sizes.n_classes)
    return dist.Dirichlet(member.with_prior(empty)).to_event(2)


def _ability_prior(member: Member) -> dist.Distribution:
    return _beta(member.centre, member.strength)


def _beta(centre: Tensor, strength: Tensor) -> dist.Distribution:
    return dist.Beta(strength * centre, strength * (1 - centre)).to_event(1)


def _mean(hits: Tensor, tries: Tensor, centre: Tensor, strength: Tensor) -> Tensor:
    return ((hits + strength * centre) / (tries + strength)).clamp(1e-6, 1 - 1e-6)


def _right_and_given(labels: Batch, beliefs: Tensor) -> tuple[Tensor, Tensor]:
    """(R, C) by annotator and answer, the expected weight of the labels that are right, and that of all."""
    assert labels.label is not None and labels.weight is not None
    size, n_classes = labels.sizes.n_annotators, labels.sizes.n_classes
    cell = labels.annotator * n_classes + labels.label
    chance = beliefs.take(labels.item * n_classes + labels.label)
    right, given = (
        beliefs.new_zeros(size * n_classes).scatter_add_(0, cell, each).view(size, n_classes)
        for each in (chance * labels.weight, labels.weight)
    )
    return right, given


def _by_class(right: Tensor, wrong: Tensor, label: Tensor, n_classes: int) -> Tensor:
    return wrong.unsqueeze(1).repeat(1, n_classes).scatter(1, label.unsqueeze(1), right.unsqueeze(1))


def _by_item(right: Tensor, wrong: Tensor, batch: Batch) -> Tensor:
    """(B, C) the sum of `_by_class` over each item's labels, without making a row for each label."""
    assert batch.label is not None
    weight, n_classes = 1 if batch.weight is None else batch.weight, batch.sizes.n_classes
    totals = (
        wrong.new_zeros(len(batch)).scatter_add(0, batch.item, weight * wrong).repeat_interleave(n_classes)
    )
    return totals.scatter_add(0, batch.item * n_classes + batch.label, weight * (right - wrong)).view(
        -1, n_classes
    )
