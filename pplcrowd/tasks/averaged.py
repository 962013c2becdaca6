"""The default method for levels and for sets of tags, in three steps.

1. Weigh the labels, so that copies and repeats count once and one-answer accounts count for nothing.
2. Fit the task's models, whose priors allow for f(x) and for routed work, and average them.
3. Calibrate that average together with the vote. Random gold updates the calibration.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import softmax
from torch import Tensor, nn
from torch.nn.functional import pad

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.data.notes import count
from pplcrowd.inference.calibration import Calibration, Prior, Terms, calibrate
from pplcrowd.inference.cross_fit import CrossFit, CrossFitted
from pplcrowd.inference.fit import fit_latents, posterior_draws
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.losses import Loss
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Blueprint, Fitted, Problem
from pplcrowd.inference.relabel import random_gold
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.weights import UNCHECKED, Weighing, team_means
from pplcrowd.models.predictors.scored import Scored
from pplcrowd.models.routed import RoutedModel, some_items
from pplcrowd.results.export import Summed, sum_up
from pplcrowd.results.result import Estimates, Result
from pplcrowd.results.table_store import under

FLOOR = 1e-3
"""The least probability that goes into a calibration, so that a model's certainty is not infinite."""
N_DRAWS = 400
# Models are weighed as if by this many items. In full, the evidence would always pick one.
_EVIDENCE_ITEMS = 20
_BATCH_CELLS, _SAMPLE_CELLS, _DRAWN_CELLS = 700_000, 1_000_000, 40_000_000  # labels × a model's cost
_LONE_VOTE = 0.65  # enough for a label of the accuracy UNCHECKED to stand
_CALIBRATED_CELLS = 200_000  # items × classes at a time


@dataclass(frozen=True)
class Member:
    """A fitted model."""

    model: RoutedModel
    guide: Guide
    data: CrowdData

    def on_sample(self, function: Any) -> np.ndarray:
        """`function(batch)` at the latents' centres, for as many of the items as are quickly done."""
        most = len(self.data) * _SAMPLE_CELLS // (self.data.annotations.n_labels * self.model.cost)
        with torch.no_grad():
            return to_host(self.model.at(self.guide.median(), function, some_items(self.data, most)))

    def probabilities(self, seed: int) -> np.ndarray:
        """(N, C) the true values' posterior, over as many draws as are quickly done."""
        n_pairs = np.clip(_DRAWN_CELLS // (2 * self.data.annotations.n_labels * self.model.cost), 1, 20)
        return to_host(true_label_posterior(self.model, self.data, GuideDraws(self.guide, 2 * n_pairs, seed)))

    def described(self, true_values: np.ndarray) -> dict[str, np.ndarray]:
        """The model's summary at the latents' centres."""
        with torch.no_grad():
            summary = self.model.summary(self.data, to_device(true_values, self.data.device))
            return {name: to_host(value) for name, value in summary.of(self.guide.median()).items()}

    def dependence(self) -> float:
        """ρ, the correlation between two annotators' errors on one item, less its standard error."""
        products, squares = self.on_sample(self.model.error_moments).T
        total = squares.sum() + 1e-6
        rho = products.sum() / total
        return float(np.clip(rho - np.linalg.norm(products - rho * squares) / total, 0, 1))


@dataclass(frozen=True)
class Features:
    """What a fit learned from the items' features. All are None where there are none."""

    function: CrossFitted | None = None
    predictor: Scored | None = None
    scores: Tensor | None = None
    """The held-out f(x) in standard units. It is also None where the features predict nothing."""


class Averaged:
    """A `Procedure`. A task's subclass gives the members below, whose arrays have a column for each level or tag."""

    models: Sequence[type[RoutedModel]]
    steps: int
    priors: Sequence[Prior]
    vote_share = 0.0
    """The plain vote's part in the average."""

    def truth(self, labels: Annotations, gold: np.ndarray) -> np.ndarray:
        """(n, C) gold that is in the form of `labels.label`, as 0 and 1."""
        raise NotImplementedError

    def votes(self, labels: Annotations, weight: np.ndarray, skill: np.ndarray | None = None) -> np.ndarray:
        """(N, C) the shares of the labels by `weight`, (L,), and by the annotators' `skill`, (R,)."""
        raise NotImplementedError

    def skill(self, summary: Mapping[str, np.ndarray], shares: np.ndarray) -> np.ndarray:
        """(R,) from a model's summary and the true values' shares."""
        raise NotImplementedError

    def by_rules(self, votes: np.ndarray, overall: np.ndarray) -> np.ndarray:
        """(N, C) probabilities from the `votes` of rules, which nothing but gold can check."""
        return _unchecked(votes, overall)

    def log_odds(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(probabilities)

    def terms(
        self, average: np.ndarray, plain: np.ndarray, skilled: np.ndarray, n_labels: np.ndarray
    ) -> Terms:
        """From the models' average, both kinds of vote and the number of labels, which are all (n, C)."""
        raise NotImplementedError

    def cases(self, truth: np.ndarray) -> np.ndarray:
        """The class of each row of the `terms`, from `truth` (n, C), in which −1 marks the items without gold."""
        return np.where(truth[:, 0] < 0, -1, truth.argmax(1))

    def from_cases(self, probabilities: np.ndarray, n_columns: int) -> np.ndarray:
        """(..., n, C) from the probabilities of the rows of the `terms`."""
        return probabilities

    def target(self, probabilities: np.ndarray) -> np.ndarray:
        """What f(x) is fitted to."""
        return probabilities

    def predictor(self, blueprint: Blueprint, network: nn.Module | None = None) -> Scored:
        """Around `network`, or around the untrained one that the blueprint describes."""
        raise NotImplementedError

    def choices(self, labels: Annotations) -> dict[str, int]:
        """What `predictor` must find in the blueprint's choices, apart from the network's."""
        return {}

    def table(self, labels: Annotations, probabilities: np.ndarray) -> pd.DataFrame:
        raise NotImplementedError

    def estimates(self, labels: Annotations, summed: Summed, forms: dict[str, float]) -> Estimates:
        """The tables and the task's own details. `forms` has each model's weight."""
        raise NotImplementedError

    def weighing(self, labels: Annotations) -> Weighing:
        return Weighing.of(labels)

    def start(self, model: Any) -> Mapping[str, tuple[Any, float]]:
        """By site, where a model's latents start, and with which standard deviation."""
        return {}

    def refine(self, member: Member) -> None:
        """Improve the guide of the model whose draws are reported."""

    # The fit

    def build(self, blueprint: Blueprint) -> nn.Module | None:
        return None if blueprint.example is None else nn.ModuleDict({"predictor": self.predictor(blueprint)})

    def fit(self, problem: Problem) -> Fitted:
        labels, weighing = problem.data.annotations, self.weighing(problem.data.annotations)
        data, routes, workloads = self.weighed(problem, weighing)
        features = self.fit_features(problem, data, routes)
        members = [self.member(problem, kind(labels, routes, features.scores), data) for kind in self.models]
        fits = np.array([each.on_sample(each.model.log_likelihood).mean() for each in members])
        weights = softmax(_EVIDENCE_ITEMS * fits)
        best = members[fits.argmax()]
        seed = problem.trainer.next_seed()
        found = [each.probabilities(seed) for each in members]
        self.refine(best)
        draws = posterior_draws(problem, best.model, best.guide, data, N_DRAWS)
        if problem.inference == "nuts":
            found[fits.argmax()] = to_host(true_label_posterior(best.model, data, draws.thinned(25)))
        modelled, rho = np.tensordot(weights, found, 1).astype(np.float32), best.dependence()

        skill = self.skill(best.described(modelled), modelled.mean(0))
        extras = weighing.to_arrays() | {"workloads": workloads, "vote_weight": skill, "modelled": modelled}
        extras["lone_vote"] = np.array([_LONE_VOTE * (features.scores is None)])
        calibration, blind = self.calibrate(data, self.inputs(labels, modelled, extras, rho))
        final = to_device(self.with_gold(problem.data, blind), data.device)
        summed = sum_up(best.model, data, draws, problem.inference, true_values=final)
        forms = {each.model.name: float(weight) for each, weight in zip(members, weights, strict=True)}
        estimates = self.estimates(labels, summed, forms)
        estimates.extras.update(extras | calibration.to_arrays())
        estimates.details.update(
            dependence=rho, summary=[*estimates.details["summary"], *_describe(weighing, rho)]
        )
        return self.fitted(problem, estimates, blind, members, features)

    def weighed(self, problem: Problem, weighing: Weighing) -> tuple[CrowdData, Tensor, np.ndarray]:
        """The weighted labels with only the random gold, each item's routes, and each annotator's workload.

        A workload is the mean of the votes on the items of an annotator's team, and the last row is that of all items.
        """
        labels, device = problem.data.annotations, problem.data.device
        weight = weighing.weights(labels)
        votes, n = self.votes(labels, weight), np.bincount(labels.item, weight)[:, None]
        overall = (votes.sum(0) + 0.5) / (len(votes) + 1)
        surplus = team_means(_parts(labels, weight), n, votes - votes.mean(0))
        workloads = np.vstack([(overall + surplus).clip(overall / 100, 1 - (1 - overall) / 100), overall])
        data = problem.data.replace(
            features=False, weight=to_device(weight, device), gold=random_gold(problem.data)
        )
        return data, self.routes(data, weight, workloads[:-1], overall), workloads

    def routes(
        self, data: CrowdData, weight: np.ndarray, workloads: np.ndarray, overall: np.ndarray
    ) -> Tensor:
        usual = _parts(data.annotations, weight) @ workloads
        return to_device(self.log_odds(usual) - self.log_odds(overall), data.device)

    def member(self, problem: Problem, model: RoutedModel, data: CrowdData, name: str = "") -> Member:
        name = ", ".join(filter(None, ("annotators", model.name, name)))
        model.build(data.sizes, data.device)
        guide = fit_latents(
            problem,
            model,
            data,
            name=name,
            steps=self.steps,
            start=self.start(model),
            batch_cells=_BATCH_CELLS,
        )
        return Member(model, guide, data)

    def fit_features(self, problem: Problem, data: CrowdData, routes: Tensor) -> Features:
        """f(x), fitted to what the first model makes of the labels alone, and to all the gold."""
        if problem.data.x is None:
            return Features()
        first = self.member(
            replace(problem, inference="svi"), self.models[0](data.annotations, routes), data, "alone"
        )
        target = self.target(self.with_gold(problem.data, first.probabilities(problem.trainer.next_seed())))
        target = (target - target.mean(0)) / np.maximum(target.std(0), 1e-3)
        wrap = partial(self.predictor, replace(problem.blueprint, choices=self.choices(data.annotations)))
        function = CrossFit(problem).fit(Loss(target, np.ones(len(data)), wrap))
        predictor = wrap(function.network).to(data.device)
        return Features(
            function, predictor, predictor.standardise(function.held_out) if function.used else None
        )

    def inputs(
        self, labels: Annotations, modelled: np.ndarray, extras: Mapping[str, Any], rho: float
    ) -> np.ndarray:
        """(4, N, C) the arguments of `terms`.

        An error that annotators share does not average out, so the more labels an item has, the further the models'
        probabilities are drawn towards the votes. The models keep the weight 1 / (1 + ρ (n − 1)). An item may have
        only one label because it was easy, so without features that label has most of the weight, and stands. The
        labels of rules are simply counted, as their agreement says only that they fire together.
        """
        weighing, skill = Weighing.from_arrays(extras), extras["vote_weight"]
        weight = weighing.weights(labels)
        skilled = self.votes(
            labels, weight, np.append(skill, [skill.mean()] * (labels.n_annotators - len(skill)))
        )
        n_labels = np.bincount(labels.item, weight).clip(min=1)[:, None]
        lone = extras["lone_vote"] * (2 - n_labels).clip(min=0)
        one_answer = np.pad(weighing.one_answer, (0, labels.n_annotators - len(skill)))
        plain, of_rules = self.votes(labels, weight), (_parts(labels, weight) @ one_answer)[:, None]
        average = skilled + (modelled - skilled) / (1 + rho * (n_labels - 1))
        average += (plain - average) * self.vote_share
        average += (_unchecked(plain, extras["workloads"][-1]) - average) * lone
        average += (self.by_rules(plain, extras["workloads"][-1]) - average) * of_rules
        return np.array(np.broadcast_arrays(average, plain, skilled, n_labels), np.float32)

    def calibrate(self, data: CrowdData, inputs: np.ndarray) -> tuple[Calibration, np.ndarray]:
        """The calibration, and the items' probabilities (N, C). Those of gold items have not seen their own gold."""
        n_items, n_columns = inputs.shape[1:]
        gold = np.full(n_items, -1) if data.labels.gold is None else data.labels.gold.cpu().numpy()
        rows = np.union1d(
            np.flatnonzero(gold >= 0), np.arange(0, n_items, 1 + inputs[0].size // _CALIBRATED_CELLS)
        )
        truth = self.truth(data.annotations, gold[rows].clip(min=0))
        cases = self.cases(np.where(gold[rows, None] >= 0, truth, -1))
        calibration = calibrate(self.terms(*inputs[:, rows]), cases, self.priors)
        blind = self.calibrated(calibration.probabilities, inputs)
        blind[gold >= 0] = self.from_cases(np.asarray(calibration.without_gold), n_columns)
        return calibration, blind

    def calibrated(self, function: Callable[[Terms], np.ndarray], inputs: np.ndarray) -> np.ndarray:
        parts = np.array_split(inputs, min(inputs.shape[1], 1 + inputs[0].size // _CALIBRATED_CELLS), 1)
        return np.concatenate(
            [self.from_cases(function(self.terms(*part)), part.shape[2]) for part in parts], -2
        )

    def with_gold(self, data: CrowdData, probabilities: np.ndarray) -> np.ndarray:
        if data.labels.gold is None:
            return probabilities
        gold, fixed = data.labels.gold.cpu().numpy(), probabilities.copy()
        fixed[gold >= 0] = self.truth(data.annotations, gold[gold >= 0])
        return fixed

    def fitted(
        self,
        problem: Problem,
        estimates: Estimates,
        blind: np.ndarray,
        members: Sequence[Member],
        features: Features,
    ) -> Fitted:
        """With what a run keeps of the gold, of the latents and of the model for new items."""
        latents = {
            f"{each.model.name}/{site}": at for each in members for site, at in each.guide.median().items()
        }
        if (gold := problem.data.labels.gold) is not None:
            estimates.extras["without_gold"] = blind[gold.cpu().numpy() >= 0]
        if features.function is None or features.predictor is None:
            return Fitted(estimates, latents=latents)
        target = to_device(self.with_gold(problem.data, blind), problem.data.device)
        estimates.extras["held_out"] = features.predictor.match(features.function.held_out, target, latents)
        estimates.details["summary"].append(features.function.summary)
        estimates.details["predictor"] = features.function.scores
        choices = features.function.choices | self.choices(problem.data.annotations)
        return Fitted(estimates, nn.ModuleDict({"predictor": features.predictor}), latents, choices)

    # After the fit

    def probability_draws(self, result: Result, rows: np.ndarray) -> np.ndarray | None:
        """(S, n, C) the calibration's draws for some of the fit's items."""
        if "calibration" not in (extras := result.extras):
            return None
        inputs = self.inputs(result.annotations, extras["modelled"], extras, result.details["dependence"])
        return self.calibrated(Calibration.from_arrays(extras).draws, inputs[:, rows])

    def label_new(self, new: NewItems) -> pd.DataFrame:
        labels, extras = new.data.annotations, new.result.extras
        weight, workloads = Weighing.from_arrays(extras).weights(labels), extras["workloads"]
        routes = self.routes(new.data, weight, new.by_annotator(workloads[:-1], workloads[-1]), workloads[-1])
        modelled = self.modelled(new, new.data.replace(weight=to_device(weight, new.data.device)), routes)
        inputs = self.inputs(labels, modelled, extras, new.result.details["dependence"])
        found = self.calibrated(Calibration.from_arrays(extras).probabilities, inputs)
        return self.table(labels, self.with_gold(new.data, found))

    def modelled(self, new: NewItems, data: CrowdData, routes: Tensor | None = None) -> np.ndarray:
        """(N, C) the models' average for later labels, with the latents at their centres."""
        scores, total = self.new_scores(new), np.zeros(())
        for kind in self.models:
            if latents := under(f"{kind.name}/", new.latents):
                model = kind(new.result.annotations, routes, scores).build(data.sizes, data.device)
                model.read(data.annotations)
                for site in (site for site in latents if model.dims.get(site, ())[:1] == ("annotator",)):
                    ends = (0, 0) * (latents[site].dim() - 1) + (0, data.sizes.n_annotators - new.n_known)
                    latents[site] = pad(latents[site], ends)
                found = to_host(true_label_posterior(model, data.replace(features=False), [latents]))
                total = total + new.result.details.get("forms", {}).get(kind.name, 1) * found
        return total

    def new_scores(self, new: NewItems) -> Tensor | None:
        """f(x) of later items, if they have features and the fit used features."""
        used = new.data.x is not None and any(name.endswith("/gain") for name in new.latents)
        return new.over_features(new.predictor.scores) if used else None


def _unchecked(votes: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """(N, C) probabilities from votes that nothing can check, drawn towards the `overall` shares."""
    return UNCHECKED * votes + (1 - UNCHECKED) * overall


def _parts(labels: Annotations, weight: np.ndarray) -> sparse.csr_array:
    """(N, R) each annotator's part in each item."""
    part = weight / np.bincount(labels.item, weight)[labels.item]
    return sparse.csr_array((part, (labels.item, labels.annotator)), (labels.n_items, labels.n_annotators))


def _describe(weighing: Weighing, rho: float) -> list[str]:
    n_copies, n_idle = len(weighing.worth) - weighing.groups().max() - 1, int((weighing.worth < 0.5).sum())
    sentences = {
        f"The labels of {count(n_copies, 'annotator')} copy those of another, and count once with them.": n_copies,
        f"The labels of {count(n_idle, 'annotator')} keep to one answer, and count for little or nothing.": n_idle,
        f"Annotators' mistakes on an item have a correlation of {rho:.2f}, so the probabilities of items with many "
        "labels were drawn towards the weighted votes.": round(rho, 2),
    }
    return [sentence for sentence, applies in sentences.items() if applies]
