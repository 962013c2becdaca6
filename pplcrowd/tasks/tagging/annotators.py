"""Fitting a `SequenceModel`: the annotators from the labels alone, then the networks, then the annotators again.

The networks train against evidence that stands still. Trained together, the two drift: a few annotators'
habit, such as tagging "soccer", becomes part of a tag's meaning, which the likelihood rewards.
"""

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData, to_device
from pplcrowd.errors import TrainingError
from pplcrowd.inference.cross_fit import train_rows
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.objectives import Elbo
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.training.optimizer import Group
from pplcrowd.inference.two_stage import Schedule
from pplcrowd.models.label_model import Given, Values
from pplcrowd.models.predictors.ensemble import Ensemble
from pplcrowd.tasks.tagging.model import SequenceModel, TagContexts, layout_of, summed_out
from pplcrowd.tasks.tagging.training import decode, in_order, sentences_for, tagged_rows

CORRELATION = 0.2
"""Annotators err together, so n labels on a token count as n / (1 + CORRELATION (n - 1))."""
EM_CORRELATION = 0.1
"""The same in EM, where the discount compounds over the rounds and would empty a rare tag on small data."""
EM_ROUNDS, M_STEPS = 4, 25
POSTERIOR_STEPS = 150
LEAST_GAIN = 0.01
"""The share of the held-out log-likelihood that a round of training must gain for another to follow."""
_POSTERIOR_TOKENS = 4000  # in one step


def discounted(data: CrowdData, correlation: float = CORRELATION) -> CrowdData:
    labels = data.labels
    ones = torch.ones(len(labels.item), device=data.device)
    weight = ones / (1 + correlation * (labels.per_item(ones)[labels.item] - 1).clamp(min=0))
    return data.replace(weight=weight if labels.weight is None else weight * labels.weight)


@torch.no_grad()
def label_evidence(model: SequenceModel, data: CrowdData, values: Values) -> Tensor:
    """(N, C) Σ_r log p(y_r | t) for one draw of the latents."""
    with Given(values):
        return torch.cat([model.evidence(model.before_labels(batch)[1]) for batch in in_order(data)])


class MarkovEM(Elbo):
    """EM for the annotators with no features, the true tags being a Markov chain.

    The objective is the M-step's, on expected counts, so a step costs the same whatever the data's size.
    After the first 2 × `M_STEPS` steps on `start` (N, C), an E-step comes every `M_STEPS`. It counts only
    tokens that have two labels or gold: nothing checks a lone label, so the chain could explain it any way.
    """

    model: SequenceModel
    probabilities: Tensor
    counts: Tensor

    def __init__(self, model: SequenceModel, guide: Guide, data: CrowdData, start: Tensor) -> None:
        super().__init__(model, guide)
        self.data, self.contexts, self.taken = discounted(data, EM_CORRELATION), TagContexts(data), 0
        self.checked = to_device(data.counts > 1, data.device)
        if data.labels.gold is not None:
            self.checked = self.checked | (data.labels.gold >= 0)
        self.register_buffer("probabilities", start.clone())
        self.register_buffer("counts", self._count(start))

    def forward(self, batch: Batch) -> Tensor:
        if self.taken > M_STEPS and self.taken % M_STEPS == 0:
            self._renew()
        self.taken += 1
        return super().forward(self.contexts.batch) * len(self.contexts.batch) / self.data.sizes.n_items

    def run_model(self, batch: Batch) -> Tensor:
        return (self.counts * self.model.annotators.log_transition(self.model.before_labels(batch)[1])).sum()

    def _count(self, probabilities: Tensor) -> Tensor:
        labels, n_tags = self.data.labels, self.data.sizes.n_classes
        by_answer = probabilities.new_zeros(len(self.contexts.batch) * n_tags, n_tags)
        by_answer.index_add_(0, self.contexts.of_label * n_tags + labels.label, probabilities[labels.item])
        return by_answer.view(-1, n_tags, n_tags).transpose(1, 2)

    @torch.no_grad()
    def _renew(self) -> None:
        before = nn.functional.pad(self.probabilities.roll(1, 0), (0, 1))
        before[layout_of(self.data.labels).first] = torch.eye(before.shape[1], device=before.device)[-1]
        steps = (before.T @ self.probabilities + 1) * self.model.rules.exp()
        evidence = label_evidence(self.model, self.data, self.guide.median())
        self.probabilities.copy_(decode(evidence, self.data, (steps / steps.sum(1, keepdim=True)).log())[0])
        self.counts.copy_(self._count(self.probabilities * self.checked[:, None]))


def fit_from_labels(model: SequenceModel, data: CrowdData, start: Tensor, trainer: Trainer) -> Guide:
    """A point estimate of the annotators, by `MarkovEM`. The model's predictor must be a fixed one."""
    rows = tagged_rows(data)[:1]
    guide = Guide(model, data.batch(rows), point=True)
    em = MarkovEM(model, guide, data, start)
    n_steps = M_STEPS * (2 + EM_ROUNDS * bool(em.checked.any()))
    latents = Group(list(guide.parameters()), 0.15, anneal=True, adaptive=True)
    trainer.run(em, data, Stage("annotators from labels", n_steps, 1, [latents], rows))
    return guide


def fit_given_scores(
    model: SequenceModel, data: CrowdData, start: Guide, trainer: Trainer, point: bool
) -> Guide:
    """SVI or MAP for the annotators on the exact likelihood, under the model's fixed predictor."""
    rows, batch_size = tagged_rows(data), sentences_for(data, _POSTERIOR_TOKENS)
    guide = Guide(model, data.batch(rows[:1]), point)
    guide.locs.load_state_dict(start.locs.state_dict())
    groups = [
        Group(list(guide.locs), 0.05, anneal=True, adaptive=True),
        Group(list(guide.log_scales), 0.15, anneal=True, adaptive=True),
    ]
    epochs = max(1, round(POSTERIOR_STEPS / len(data.split(batch_size, rows=rows))))
    trainer.run(Elbo(model, guide), data, Stage("annotators", epochs, batch_size, groups, rows))
    return guide


class GivenEvidence(nn.Module):
    """−log p(labels | x) per token for one classifier, with the annotators' evidence (N, C) held fixed."""

    def __init__(self, classifier: nn.Module, evidence: Tensor, rules: Tensor) -> None:
        super().__init__()
        self.model = nn.ModuleDict({"predictor": classifier})
        self.evidence, self.rules = evidence, rules

    def forward(self, batch: Batch) -> Tensor:
        return -self.log_likelihood(self.model["predictor"](batch)[0], batch).sum() / len(batch)

    def log_likelihood(self, scores: Tensor, batch: Batch) -> Tensor:
        return summed_out(scores, self.evidence[batch.index], batch, self.rules)


def train_in_rounds(
    ensemble: Ensemble,
    data: CrowdData,
    evidence: Tensor,
    rules: Tensor,
    schedule: Schedule,
    trainer: Trainer,
    most_rounds: int,
) -> tuple[Tensor, list[float]]:
    """Train each member on the sentences outside its fold, in rounds of `schedule.epochs`.

    Stops by the likelihood of the held-out sentences' crowd labels, and keeps the best round. Gives each
    token's scores (N, C) from the member that did not train on it, and each round's likelihood per label.
    """
    usable, n_folds = tagged_rows(data), len(ensemble.members)
    fold = np.zeros(len(data), dtype=np.int64)
    fold[usable] = np.random.default_rng(trainer.next_seed()).permutation(len(usable)) % n_folds
    objectives = [GivenEvidence(member, evidence, rules) for member in ensemble.members]
    curve: list[float] = []
    for number in range(1, most_rounds + 1):
        scores, total = torch.empty_like(evidence), 0.0
        for member, objective in enumerate(objectives):
            name = f"network, round {number}, fold {member + 1}"
            train_rows(trainer, name, objective, data, schedule, usable[fold[usable] != member])
            with torch.no_grad():
                for batch in in_order(data, np.flatnonzero(fold == member)):
                    scores[batch.index] = objective.model["predictor"](batch)[0]
                    total += float(objective.log_likelihood(scores[batch.index], batch).sum())
        if not np.isfinite(total):
            raise TrainingError(
                f"Training broke down: the likelihood of the held-out tags became {total}. Lower learning_rate."
            )
        curve.append(total / data.annotations.n_labels)
        if curve[-1] == max(curve):
            best = scores, {name: weight.clone() for name, weight in ensemble.state_dict().items()}
        if number > 1 and curve[-1] - curve[-2] < LEAST_GAIN * abs(curve[-2]):
            break
    ensemble.load_state_dict(best[1])
    return best[0], curve
