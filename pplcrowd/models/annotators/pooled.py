"""The annotators of `auto`: the crowd's confusion matrix, and each one's departures from it."""

import math
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from pplcrowd.data.batch import Sizes
from pplcrowd.data.limits import check_confusions
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.annotators.confusion import ConfusionMatrix, given_column, log_softmax_last, rows
from pplcrowd.models.priors import accuracy_prior, standard_normal

_MIX_UP_CELLS = 500_000


def has_mix_ups(sizes: Sizes) -> bool:
    """With two classes, ability and habit already make a free matrix. With very many cells, none can be learned."""
    return sizes.n_classes > 2 and sizes.n_annotators * sizes.n_classes**2 <= _MIX_UP_CELLS


class Pooled(ConfusionMatrix):
    """π_r[t, y] ∝ M[t, y] exp(1[y = t] (skill_r + log(C − 1)) + s₂ habit_r[y] + s₃ mix_ups_r[t, y]).

    skill_r = centre_r + crowd + s₁ ability_r is about the logit of r's accuracy. Habits are measured from the
    crowd's mean habit, so that only M says what everyone shares. A rule has neither M nor departures but its skill.
    The latents are standard normal. The buffers are hyperparameters, which `auto` estimates from the labels.
    """

    DEPARTURES = ("ability", "habit", "mix_ups")
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "ability": ("annotator",),
        "habit": ("annotator", "given_class"),
        "mix_ups": ("annotator", "true_class", "given_class"),
    }
    log_matrix: Tensor
    """(C, C) log M."""
    spreads: Tensor
    """s₁ to s₃."""
    work: Tensor
    """(R,) each annotator's weight in the crowd's mean habit."""
    rule: Tensor
    """(R,) whether the annotator is a rule."""
    voice: Tensor
    """(R,) a number that copies of one another share."""
    dependence: Tensor
    """ρ: `auto` divides the log odds of an item with n voices by 1 + ρ n."""

    def build(self, sizes: Sizes) -> None:
        n_annotators, n_classes = sizes.n_annotators, sizes.n_classes
        check_confusions(n_annotators, n_classes)
        self.register_buffer("prior", accuracy_prior(self.prior_accuracy, self.prior_strength, sizes))
        self.register_buffer("diagonal", torch.eye(n_classes), persistent=False)
        self.register_buffer("log_matrix", torch.zeros(n_classes, n_classes))
        self.register_buffer("spreads", torch.ones(3))
        self.register_buffer("work", torch.zeros(n_annotators))
        self.register_buffer("rule", torch.zeros(n_annotators, dtype=torch.bool))
        self.register_buffer("voice", torch.arange(n_annotators))
        self.register_buffer("dependence", torch.zeros(()))
        self.crowd = standard_normal()
        self.ability = standard_normal(n_annotators)
        self.habit = standard_normal(n_annotators, n_classes)
        if has_mix_ups(sizes):
            self.mix_ups = standard_normal(n_annotators, n_classes, n_classes)

    def log_confusion(self, who: Tensor | None = None) -> Tensor:
        centre, stated, pooled, learned = rows(self.prior, who).unbind(-1)
        spread = torch.where(learned > 0, self.spreads[0], stated)
        skill = centre + pooled * self.crowd + spread * rows(self.ability, who)
        departures = self.spreads[1] * (rows(self.habit, who) - self.work @ self.habit).unsqueeze(1)
        if has_mix_ups(self.sizes):
            departures = departures + self.spreads[2] * rows(self.mix_ups, who)
        person, room = ~rows(self.rule, who), rows(freedom(self.prior, self.rule), who)
        logits = person.view(-1, 1, 1) * self.log_matrix + room.view(-1, 1, 1) * departures
        right = skill.view(-1, 1, 1) + math.log(self.sizes.n_classes - 1)
        return log_softmax_last(logits + right * self.diagonal)


def freedom(prior: Tensor, rule: Tensor) -> Tensor:
    """(R,) a factor on habits and mix-ups: 0 for a rule, and small where the prior on accuracy is firm."""
    return prior[:, 1].clamp(max=1) * ~rule


class PooledWithLocalSkill(Pooled):
    """`Pooled`, with each annotator better on some kinds of item than on others.

    The skill gains s₄ local_skill_r · h(x). That is LFC-x with V_r confined to the diagonal, which unlike a
    free V_r cannot explain the labels without the true class.
    """

    needs_features: ClassVar[bool] = True
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {**Pooled.dims, "local_skill": ("annotator", "feature")}
    local_spread: Tensor

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        self.register_buffer("local_spread", torch.ones(()))
        self.local_skill = standard_normal(sizes.n_annotators, sizes.n_hidden)

    def log_transition(self, context: Context) -> Tensor:
        skill = (self.local_skill.index_select(0, context.annotator) * context.features).sum(-1)
        shift = (self.local_spread * skill).view(-1, 1, 1)
        return log_softmax_last(super().log_transition(context) + shift * self.diagonal)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        return given_column(self.log_transition(context), label)
