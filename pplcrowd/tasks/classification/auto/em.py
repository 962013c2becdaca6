"""EM for `auto`'s model, anchored to the votes so that the classes keep their names."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.relabel import order_by_gold, random_gold, with_gold
from pplcrowd.models.annotators.pooled import has_mix_ups
from pplcrowd.models.crowd import clamp
from pplcrowd.models.priors import DEFAULT_ACCURACY, accuracy_prior
from pplcrowd.tasks.classification.auto.confidence import Overlap
from pplcrowd.tasks.classification.auto.departures import Departures, Expected
from pplcrowd.tasks.classification.auto.local_skill import LocalSkills
from pplcrowd.tasks.classification.auto.tally import Grouping, Lookups, Tally, normalise
from pplcrowd.tasks.classification.auto.voices import Voices, answer_counts, find_one_sided, rule_skill

ANCHOR = 0.8
"""The majority vote's greatest weight, against the posterior's, in the counts behind the crowd's matrix."""
_TIE = 1e-4  # votes this close, relative to the leader's, are level
_ITERATIONS, _TOLERANCE = 45, 2e-4  # it stops when the beliefs move less than this on average
_LOOSENED_AT, _LOOSEST = 4, 0.25  # where errors prove independent, the anchor falls to this share of itself
_IDLE = 0.3  # of the crowd's lead over chance, under which an annotator's answers say next to nothing
_EVEN_WORK = 10.0  # labels that pull the class shares in an annotator's work towards everyone's


@dataclass(frozen=True)
class Crowd:
    """Annotators fitted under one belief about p(t | x)."""

    departures: Departures
    local: LocalSkills | None
    shares: Tensor
    """(C,) the pseudo-counts of the class shares."""
    assignment: tuple[Tensor, Tensor]
    """`Assigned`'s lean and choice."""
    log_prior: Tensor
    """(N, C)"""
    evidence: Tensor
    """(N, C), without the gold."""
    taught: Tensor
    """(L,) how much each label counted in judging its annotator."""
    doubt: Tensor
    """(R,) the variance of each annotator's number of right answers."""
    log_shares: Tensor | None
    """(C,) the class shares that the classifier predicts; None without one."""

    @property
    def log_joint(self) -> Tensor:
        return self.log_prior + self.evidence


class AnchoredEM:
    """One problem's labels, ready to be fitted any number of times."""

    def __init__(self, problem: Problem, voices: Voices, anchor: float) -> None:
        device, settings = problem.data.device, problem.settings
        self.problem, self.voices, self.firmest, self.anchor = problem, voices, anchor, anchor
        self.weight, self.rule = to_device(voices.weight, device), to_device(voices.rule, device)
        self.data = data = problem.data.replace(features=False, weight=self.weight)
        self.prior = _prior(
            data, voices.rule, accuracy_prior(settings.prior_accuracy, settings.prior_strength, data.sizes)
        ).to(device)
        self.by_rule = self.rule[data.labels.annotator]
        self.tally = tally = Tally(data, self.weight)
        self.n_voices = tally.of_annotators(torch.ones_like(self.prior[:, :1]))
        self.lookups = Lookups(
            tally,
            (data.sizes.n_annotators, tally.annotator, self.weight / self.n_voices[data.labels.item, 0]),
            (data.sizes.n_annotators, tally.annotator, self.weight),
            (data.sizes.n_classes, tally.answer, self.weight * ~self.by_rule),
        )
        # It takes three voices to tell errors from class shares, so items with fewer are anchored there too.
        self.thin = (self.n_voices.squeeze(1) < 2.5).to(self.weight.dtype)
        self.alone = to_device(voices.alone, device)
        self.order = list(range(data.sizes.n_classes))
        self.votes = self._majority(torch.ones_like(self.rule))

    def _majority(self, heard: Tensor) -> Tensor:
        """(N, C) the majority of the `heard` (R,), ties split. A stated accuracy or a rule's coverage weighs a vote."""
        chance = -math.log(self.data.sizes.n_classes - 1)
        usual = math.log(DEFAULT_ACCURACY / (1 - DEFAULT_ACCURACY))
        say = (heard * (self.prior[:, 0] - chance) / (usual - chance)).clamp(min=0.01)
        votes = self.prior.new_zeros(len(self.data), self.data.sizes.n_classes)
        self.tally.add_votes(votes, say[self.data.labels.annotator])
        leaders = votes.ge_(votes.amax(1, keepdim=True) * (1 - _TIE))
        return leaders.div_(leaders.sum(1, keepdim=True))

    def _spammers(self, departures: Departures) -> Tensor:
        """(R,) who keeps to one answer whatever the item. Their votes would tilt the anchor towards that answer."""
        one_sided = find_one_sided(answer_counts(self.data.annotations))[1] & ~self.voices.rule
        lead = (departures.recall.mean(1) - 1 / self.data.sizes.n_classes).abs()
        return to_device(one_sided, self.data.device) & (lead < _IDLE * lead @ departures.work)

    def rename(self, order: list[int]) -> None:
        """Take the votes for class `order[c]` as votes for c, where gold shows that the crowd swaps classes."""
        self.votes, self.order = self.votes[:, order], [self.order[each] for each in order]

    def from_labels(self, start: Tensor | None) -> Crowd:
        """The fit without features. An earlier run's beliefs and the gold only say which class is which."""
        if start is not None:
            self.rename(order_by_gold(self.votes, start.argmax(1)))
        crowd, gold = self.fit("annotators", start), random_gold(self.data)
        if gold is None or self.voices.rule.any():
            return crowd
        beliefs = crowd.log_joint.softmax(1)
        if (order := order_by_gold(beliefs, gold)) == sorted(order):
            return crowd
        self.rename(order)
        return self.fit("annotators, with the classes renamed", beliefs[:, order])

    def fit(
        self,
        name: str,
        start: Tensor | None = None,
        classifier: Tensor | None = None,
        hidden: Tensor | None = None,
        items: Tensor | None = None,
    ) -> Crowd:
        """From the beliefs `start` (N, C), or the votes.

        `classifier` (N, C) is log p(t | x) in place of the class shares, and only with it does gold fix its items.
        With `hidden` (N, H), skill depends on the item. Only the `items` (N,) teach the annotators.
        """
        self.problem.trainer.announce(name)
        data, known = self.data, None if classifier is None else self.data.labels.gold
        lessons = self.lessons(known, classifier is not None, items)
        anchor = with_gold(self.votes, known)
        beliefs = anchor if start is None else with_gold(start, known)
        anchored, anchored_shares = lessons.expected(anchor), self.thin @ anchor
        departures = Departures(data.sizes, self.prior, self.rule, lessons.answers)
        local = None if hidden is None else LocalSkills(data, hidden, lessons.weight)
        stated, losses = self.problem.blueprint.stated("epochs"), []
        for iteration in range(1, (stated or _ITERATIONS) + 1):
            counts = anchored if beliefs is anchor else lessons.expected(beliefs)
            met, pooled = (
                counts.met.lerp(anchored.met, self.anchor),
                counts.pooled.lerp(anchored.pooled, self.anchor),
            )
            for _ in range(3 if iteration == 1 else 1):
                departures.fit_skills(counts)
                departures.fit_matrix(replace(counts, met=met, pooled=pooled))
                departures.fit_habits(counts)
            shares = 1 + (1 - self.anchor * self.thin) @ beliefs + self.anchor * anchored_shares
            if self.voices.rule.any():  # how often rules fire says nothing about how common their classes are
                shares = shares.mean().expand_as(shares)
            lean, choice = _assignment(counts.met * ~departures.rule, departures.readiness())
            base = shares.log().log_softmax(0) if classifier is None else classifier
            log_joint = self._log_joint(departures, lean, choice).add_(base)
            if local is not None:
                local.fit(beliefs, departures.recall)
                log_joint += local.evidence(departures.recall)
            before, (beliefs, total) = beliefs, normalise(clamp(log_joint, known))
            losses.append(-total.mean())
            if iteration == _LOOSENED_AT and classifier is None:
                overlap = Overlap.of(data, self.voices, departures.recall, beliefs)
                self.anchor = self.firmest * (_LOOSEST + (1 - _LOOSEST) * overlap.strength())
                if (spammers := self._spammers(departures)).any():
                    self.votes = anchor = self._majority(~spammers)[:, self.order]
                    anchored, anchored_shares = lessons.expected(anchor), self.thin @ anchor
            elif iteration > _LOOSENED_AT and iteration % 3 == 0 and not stated and _settled(before, beliefs):
                break
        log_prior = self.tally.of_annotators(lean).div_(self.n_voices).add_(self.tally.of_annotators(choice))
        log_prior = log_prior.add_(base).log_softmax(1)
        for loss in torch.stack(losses).tolist():
            self.problem.trainer.record(name, loss)
        recall = departures.recall
        if has_mix_ups(data.sizes):
            # Fitted once and not fed back: free matrices would let annotators who err alike redefine a class.
            departures.fit_mix_ups(lessons.cells(beliefs))
            confusions = departures.confusions()
            evidence = self.tally.of_cells(confusions.clamp(min=1e-30).log())
            recall = confusions.diagonal(dim1=1, dim2=2)
        else:
            evidence = self._log_joint(departures, 0 * lean, 0 * choice)
        if local is not None:
            evidence += local.evidence(recall)
        doubt = lessons.by_annotator.right(beliefs * (1 - beliefs))
        log_shares = None if classifier is None else classifier.logsumexp(0).log_softmax(0)
        return Crowd(
            departures, local, shares, (lean, choice), log_prior, evidence, lessons.weight, doubt, log_shares
        )

    def _log_joint(self, departures: Departures, lean: Tensor, choice: Tensor) -> Tensor:
        """(N, C) Σ_r log π_r[t, y_r] without the mix-ups, plus the evidence of who was given the item."""
        labels, n_classes = self.data.labels, self.data.sizes.n_classes
        evidence = self.lookups(lean, choice - departures.total.log(), departures.log_matrix().T)
        right = departures.skill + math.log(n_classes - 1)
        return self.tally.add_votes(evidence, right.index_select(0, labels.annotator))

    def lessons(self, gold: Tensor | None, has_classifier: bool, items: Tensor | None = None) -> "Lessons":
        """The labels that annotators are judged by.

        An item's only label would agree with itself and look perfect. Rules are judged on gold alone, because
        their agreement says only that they fire together.
        """
        item = self.data.labels.item
        known = torch.zeros_like(self.alone) if gold is None else gold >= 0
        checked = known | ~self.alone | has_classifier
        taught = torch.where(self.by_rule, known[item], checked[item])
        return Lessons(
            self.data, self.weight * (taught if items is None else taught & items[item]), self.by_rule
        )


class Lessons:
    """Expected counts of the labels, each with its `weight` (L,)."""

    def __init__(self, data: CrowdData, weight: Tensor, by_rule: Tensor) -> None:
        labels, sizes = data.annotations, data.sizes
        self.data, self.weight = data, weight
        self.by_annotator = Grouping(data, labels.annotator, sizes.n_annotators, weight)
        self.by_answer = Grouping(data, labels.label, sizes.n_classes, weight * ~by_rule)

    @cached_property
    def answers(self) -> Tensor:
        """(R, C) by annotator and answer."""
        labels, sizes = self.data.labels, self.data.sizes
        assert labels.label is not None
        answers = self.weight.new_zeros(sizes.n_annotators * sizes.n_classes)
        answers.scatter_add_(0, labels.annotator * sizes.n_classes + labels.label, self.weight)
        return answers.view(sizes.n_annotators, -1)

    def expected(self, beliefs: Tensor) -> Expected:
        met, right = self.by_annotator.beliefs(beliefs), self.by_annotator.right(beliefs)
        return Expected(met, right, self.by_answer.beliefs(beliefs).T)

    def cells(self, beliefs: Tensor) -> Tensor:
        """(R, C, C) by annotator, true class and answer."""
        labels, (size, n_classes) = self.data.annotations, self.answers.shape
        by_cell = Grouping(
            self.data, labels.annotator * n_classes + labels.label, size * n_classes, self.weight
        )
        return by_cell.beliefs(beliefs).view(size, n_classes, n_classes).transpose(1, 2)


def _settled(before: Tensor, after: Tensor) -> bool:
    return bool((after - before).abs_().sum() < 2 * _TOLERANCE * len(after))


def _prior(data: CrowdData, rule: np.ndarray, prior: Tensor) -> Tensor:
    """`accuracy_prior`, in which a rule is not pooled with the people, and is centred by its coverage."""
    if rule.any():
        rules = torch.from_numpy(rule)
        by_coverage = torch.from_numpy(rule_skill(data.annotations, rule)).to(prior.dtype)
        prior[rules, 0] = torch.where(prior[rules, 2] > 0, by_coverage, prior[rules, 0])
        prior[:, 2:] *= ~rules.unsqueeze(1)
    return prior


def _assignment(met: Tensor, readiness: Tensor) -> tuple[Tensor, Tensor]:
    """`Assigned`'s lean and choice, from the (R, C) counts of each class in each annotator's work.

    If a habit comes from skipping items, the classes in the annotator's work follow their `readiness`. The slope of
    that regression, at most 1, is the share of the crowd's habits that is put down to skipping. Annotators' own
    votes give it a little slope in any crowd, so it counts only where it is nearer to 1 than to 0.
    """
    overall, work = met.sum(0) + 1, met.sum(1, keepdim=True)
    overall = overall / overall.sum()
    lift = ((met / overall + _EVEN_WORK) / (work + _EVEN_WORK)).log()
    readiness = readiness - (readiness @ overall).unsqueeze(1)
    weighted = readiness * work * overall
    slope = ((weighted * lift).sum() / ((weighted * readiness).sum() + _EVEN_WORK)).clamp(0, 1)
    slope = slope * (slope > 0.5)
    return lift - slope * readiness * work / (work + _EVEN_WORK), slope * readiness
