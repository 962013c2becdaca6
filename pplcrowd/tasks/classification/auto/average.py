"""Fitting the members to the weighed labels, and averaging them with the vote."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from pplcrowd.data.batch import CrowdData, Sizes, to_device
from pplcrowd.inference.em import Counts
from pplcrowd.inference.fit import fit_latents, posterior_draws
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.stored_draws import centre_of
from pplcrowd.inference.weights import UNCHECKED
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.base import FixedPredictor
from pplcrowd.models.priors import stated_prior
from pplcrowd.tasks.classification.auto import members
from pplcrowd.tasks.classification.auto.votes import Votes

MEMBERS = {"one-coin": members.OneAccuracy, "mace": members.Spamming, "dawid-skene": members.Confusions}
ITERATIONS = 10
"""Where annotators err together, EM that goes on for longer lets the classes drift from their names."""
STRENGTH = 5.0
"""The labels that a prior accuracy is worth."""
_TOLERANCE = 1e-4  # of an item's log-likelihood
_FLOORS = 0.02, 0.002  # spread over the classes, so that certainty is not infinite on the log scale
_SHARES = "predictor.prevalence"


class Average:
    """The members on some `votes`. `fitted` has their latents, each as "member/site", and the teams."""

    def __init__(
        self, votes: Votes, device: torch.device, fitted: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.votes, self.device, self.draws = votes, device, list[Draws]()
        self.data = CrowdData(replace(votes.labels, label=votes.answer), weight=votes.judged, device=device)
        of_batch, of_team = votes.routing() if fitted is None else (0, votes.of_annotators(fitted["teams"]))
        self.fitted = dict(
            fitted
            or {
                "teams": of_team,
                "crowd_accuracy": np.array([votes.accuracy]),
                "vote_shares": votes.leaders.mean(0) + 1e-3,
            }
        )
        self.routing = to_device(np.log((1 + of_batch + votes.parts @ of_team).clip(min=0.01)), device)
        self.rules = to_device(
            votes.of_rules * (logit(UNCHECKED) + np.log(votes.labels.n_classes - 1)), device
        )

    def fit(self, problem: Problem, classifier: Tensor | None = None, sample: bool = False) -> None:
        """EM starts from annotators who are all alike. With `sample`, SVI or NUTS goes on from where it ends.

        The one-coin model has the vote's class shares, MACE equal ones, and Dawid-Skene learns its own. A
        `classifier`, (N, C) log p(t | x), takes the place of them all.
        """
        votes, data, counts = self.votes, self.data, Counts(self.data)
        centre, strength = (
            to_device(each, self.device) for each in priors(problem.settings, data.sizes, votes.accuracy)
        )
        known = self.routing + self.rules + (0 if classifier is None else classifier)
        # How often rules fire says nothing of how common their classes are, so more rules mean more even shares.
        even = float(1 + len(data) / data.sizes.n_classes * votes.of_rules.sum() / (votes.judged.sum() + 1))
        voted = to_device(votes.leaders.sum(0) + even, self.device)
        shares = {"one-coin": voted / voted.sum()} if classifier is None else {}
        alike = self._model(
            "one-coin", FixedPredictor(known + shares.get("one-coin", 1 + 0 * voted).log()), centre, strength
        )
        start = alike.at({"annotators.ability": centre}, alike.posterior, data.labels)
        iterations = ITERATIONS if problem.has_network else problem.blueprint.setting("epochs", ITERATIONS)
        self.fitted = {name: each for name, each in self.fitted.items() if "/" not in name}
        for name in list(MEMBERS)[: 2 + members.has_matrices(data.sizes)]:
            problem.trainer.announce(f"annotators, {name}")
            if name == "one-coin":
                model = alike
            elif name == "mace":
                model = self._model(name, FixedPredictor(known), centre, strength)
            else:
                own = to_device(self.fitted["one-coin/annotators.ability"], self.device)
                predictor = members.Shares(known, even + 0 * voted) if shares else FixedPredictor(known)
                model = self._model(name, predictor, own, strength)
            values, losses = members.expectation_maximisation(
                model, data.labels, counts, start, iterations, _TOLERANCE
            )
            for loss in losses:
                problem.trainer.record(f"EM, {name}", loss)
            if sample:
                near = {site: (value, 0.2) for site, value in values.items()}
                guide = fit_latents(problem, model, data, name=f"SVI, {name}", steps=100, start=near)
                self.draws.append(posterior_draws(problem, model, guide, data))
                values = centre_of(self.draws[-1])
            values = {**values, _SHARES: shares[name]} if name in shares else values
            self.fitted |= {f"{name}/{site}": value.cpu().numpy() for site, value in values.items()}

    def log_mean(self, classifier: Tensor | None = None) -> np.ndarray:
        """(N, C, 2) the log of the mean of the vote's and the members' probabilities, and of the members' median."""
        votes, n_classes = self.votes, self.data.sizes.n_classes
        shares, n = to_device(votes.shares, self.device), to_device(votes.n, self.device)
        if classifier is not None:  # annotators err together, so n of them outweigh it only as √n would
            usual = to_device(self.fitted["vote_shares"], self.device).log()
            classifier = usual + (classifier - usual) * n.clamp(min=1).sqrt()
        vote = (
            shares if classifier is None else ((shares * n + 0.5 / n_classes).log() + classifier).softmax(1)
        )
        found, unused = [vote], shares.new_full((self.data.sizes.n_annotators,), 0.5)
        # An item may have only one label because it was easy. Such a label is overruled by nothing but its
        # annotator's record, and is not held to the low accuracy that the crowd may show on the other items.
        lone = shares * (2 - n).clamp(0, 1)
        easier = max(0, logit(UNCHECKED) - logit(self.fitted["crowd_accuracy"][0]))
        for name in MEMBERS:
            if values := self.values(name):
                prior = self.routing + (
                    values.get(_SHARES, 1 + 0 * n).log() if classifier is None else classifier
                )
                if classifier is None:
                    prior += lone * (prior.amax(1, keepdim=True) - prior + easier)
                model = self._model(name, FixedPredictor(prior + self.rules), unused, unused)
                found.append(model.at(values, model.posterior, self.data.labels))
        first, second, last = found[1], found[2], found[-1]
        # The members' median is sharp even where one of them fails.
        middle = last.clamp(first.minimum(second), first.maximum(second))
        means = [sum(found[1:], vote) / len(found) + _FLOORS[0] / n_classes, middle + _FLOORS[1] / n_classes]
        return torch.stack(means, 2).log_().cpu().numpy()

    def values(self, member: str) -> dict[str, Tensor]:
        """Its latents by site. A newcomer is like the mean annotator."""
        found = {}
        for name, value in self.fitted.items():
            if (site := name.removeprefix(f"{member}/")) != name:
                new = 0 if site == _SHARES else self.data.sizes.n_annotators - len(value)
                found[site] = to_device(
                    np.concatenate([value, value.mean(0)[None].repeat(new, 0)]), self.device
                )
        return found

    def _model(
        self, name: str, predictor: FixedPredictor | members.Shares, centre: Tensor, strength: Tensor
    ) -> CrowdModel:
        return CrowdModel(predictor, MEMBERS[name](centre, strength), collapsed=True).build(
            self.data.sizes, self.device
        )


def priors(settings: Settings, sizes: Sizes, crowd: float) -> tuple[np.ndarray, np.ndarray]:
    """(R,) each annotator's expected accuracy, the `crowd`'s unless stated, and the labels that it is worth."""
    stated, worth = stated_prior(settings.prior_accuracy, settings.prior_strength, sizes)
    return np.nan_to_num(stated, nan=crowd), np.nan_to_num(worth, nan=STRENGTH).clip(min=0.1)
