"""The estimates of a fit to comparisons. With gold, the scores are on its scale."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import rankdata
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import to_device, to_host
from pplcrowd.inference.guide import Draws
from pplcrowd.inference.nuts import ChainDraws
from pplcrowd.results.export import ENOUGH_DRAWS
from pplcrowd.results.posterior import (
    GROUP_VALUES,
    design_group,
    fewer_draws,
    group,
    sampler_group,
    size_note,
    without_groups,
)
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws
from pplcrowd.tasks.pairwise.model import Judges, Latents
from pplcrowd.tasks.pairwise.pairs import TIE, Pairs, centred, gold_scores
from pplcrowd.tasks.pairwise.scores import ComparisonFit

# These quantiles of the compared items' distances stand for them all.
_TYPICAL = (np.arange(16) + 0.5) / 16
_TYPICAL_LABELS = 2000
_INFORMATION_DRAWS = 4
_FEWEST_DRAWS = 20
_REPLICATED = 2_000_000  # labels × draws in the export, unless that would leave too few draws
_MOST_REPLICATED_LABELS = 100_000


@dataclass(frozen=True)
class GoldUnits:
    """A gold score is `centre + unit * standard`."""

    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, gold: np.ndarray | None) -> "GoldUnits":
        return cls() if gold is None else cls(float(np.nanmean(gold)), float(np.nanstd(gold)) or 1.0)

    def standard(self, gold: np.ndarray | None) -> np.ndarray | None:
        return None if gold is None else (gold - self.centre) / self.unit

    def line(self, latents: Latents) -> tuple[float, float, float]:
        """A true score is `offset + gain * s`, give or take `sd`. Gives the three."""
        if latents.gain is None or latents.shift is None or latents.shared is None:
            return 0.0, 1.0, 0.0
        shift, gain, shared = (
            self.unit * float(each) for each in (latents.shift, latents.gain, latents.shared)
        )
        return self.centre + shift, gain, shared


def score_table(ids: pd.Index, score: np.ndarray, sd: np.ndarray) -> pd.DataFrame:
    """score, sd, and rank, which is 1 for the highest score."""
    columns = {"score": score, "sd": sd, "rank": rankdata(-score, method="min").astype(np.int64)}
    return pd.DataFrame(columns, index=ids.rename("item"))


def item_table(labels: Annotations, pairs: Pairs, score: np.ndarray, sd: np.ndarray) -> pd.DataFrame:
    """`score_table` with n_labels. Gold is known exactly."""
    if (gold := gold_scores(labels)) is not None:
        score, sd = np.where(np.isnan(gold), score, gold), np.where(np.isnan(gold), sd, 0.0)
    return score_table(labels.item_ids, score, sd).assign(n_labels=pairs.n_labels)


def counted_annotators(labels: Annotations, score: np.ndarray) -> pd.DataFrame:
    """For methods with no model of annotators: how often each chose the higher score, the left side, and a tie."""
    sign, who = TIE - labels.label, labels.annotator
    agreement = sign * np.sign(score[labels.item] - score[labels.further["right"]])
    n_decided, lean = np.bincount(who, np.abs(sign)), np.bincount(who, sign)
    counted = {
        "accuracy": 0.5 + 0.5 * np.bincount(who, agreement) / np.maximum(n_decided, 1),
        "left_bias": np.log((n_decided + lean + 2) / (n_decided - lean + 2)),
        "tie_rate": 1 - n_decided / np.bincount(who),
    }
    return annotators_from_draws(labels, {name: values[None] for name, values in counted.items()})


def posterior_estimates(
    labels: Annotations, fit: ComparisonFit, draws: Draws, inference: str, seed: int
) -> Estimates:
    """What the draws say. Without gold, a score's sd is that of its distance from the mean of its group."""
    pairs, rng = fit.pairs, np.random.default_rng(seed)
    room = GROUP_VALUES // (max(pairs.n_items, 4 * labels.n_annotators, len(pairs) // 5) * draws.n_chains)
    draws = draws.thinned(max(_FEWEST_DRAWS, room - room % 2))
    drawn, units = [fit.latents(values) for values in draws], GoldUnits.of(gold_scores(labels))
    groups = pairs.group if labels.gold is None else 0 * pairs.group  # gold gives all groups one scale
    if isinstance(draws, ChainDraws):
        scores = np.stack([to_host(each.score) for each in drawn], 1)
        middle = scores.mean(1)
        errors = centred(scores - middle[:, None], groups)
    else:
        middle = to_host(fit.latents().score)
        errors = fit.score_errors(
            [each.score for each in drawn[:_INFORMATION_DRAWS]], groups, len(drawn), rng
        )
    if labels.gold is None:  # no comparison moves a group as a whole, so its level is exactly that of f(x)
        predicted = to_host(fit.latents().predicted)
        middle = predicted + centred(middle - predicted, groups)
    scores = middle + errors.T

    offset, gain, shared = np.array([units.line(each) for each in drawn]).T[..., None]
    mean = offset.mean() + gain.mean() * middle
    true = offset + gain * scores
    sd = np.sqrt(np.mean((true - mean) ** 2, 0) + np.mean(shared**2))
    items = item_table(labels, pairs, mean, sd)
    if (gold := gold_scores(labels)) is not None:
        true = np.where(np.isnan(gold), true + shared * rng.standard_normal(true.shape), gold)

    sample = pairs.labels.item[:: 1 + labels.n_labels // _TYPICAL_LABELS]
    distance = np.abs(scores[:, pairs.left[sample]] - scores[:, pairs.right[sample]])
    typical = to_device(np.quantile(distance, _TYPICAL, axis=1).T[..., None], fit.data.device)
    habits = [_habits(each.judges, distances) for each, distances in zip(drawn, typical, strict=True)]
    people = {name: np.stack([each[name] for each in habits]) for name in habits[0]}
    variables = {"score": ("item", true), "spread": ("", gain[:, 0] * [float(each.spread) for each in drawn])}
    export = _Export(labels, fit, draws, inference)
    if fit.model.pooled:
        variables |= {name: ("annotator", values) for name, values in people.items()}
        annotators = annotators_from_draws(labels, people)
    else:
        annotators = counted_annotators(labels, middle)
    return Estimates(
        items=items,
        annotators=annotators,
        details={"log_odds_unit": float(gain.mean())},
        posterior=export.groups(variables, scores, drawn, rng),
    )


def _habits(judges: Judges, distance: Tensor) -> dict[str, np.ndarray]:
    """Over pairs whose scores lie `distance`, (K, 1), apart, with the better item as often left as right."""
    both_sides = judges.probabilities(distance) + judges.probabilities(-distance).flip(-1)
    right, tie, wrong = both_sides.mean(0).T / 2
    found = {
        "accuracy": right / (right + wrong),
        "reliability": judges.reliability,
        "left_bias": judges.left_bias,
        "tie_rate": tie,
    }
    return {name: values.cpu().numpy() for name, values in found.items()}


@dataclass(frozen=True)
class _Export:
    labels: Annotations
    fit: ComparisonFit
    draws: Draws
    inference: str

    def groups(
        self,
        variables: dict[str, tuple[str, np.ndarray]],
        scores: np.ndarray,
        drawn: list[Latents],
        rng: np.random.Generator,
    ) -> dict[str, xr.Dataset]:
        """`variables` have their axis's name, if any, and their draws. `scores`, (S, N), are in the model's units."""
        labels, draws = self.labels, self.draws
        groups = {"posterior": self._group(variables)}
        if isinstance(draws, ChainDraws):
            groups["sample_stats"] = sampler_group(draws.stats, draws.kept, self.inference)
        room = min(_REPLICATED // labels.n_labels, len(draws)) // draws.n_chains
        if room * draws.n_chains < len(draws):
            room = (
                max(room, ENOUGH_DRAWS // draws.n_chains) if labels.n_labels <= _MOST_REPLICATED_LABELS else 0
            )
            names, kept = ("log_likelihood", "posterior_predictive"), min(room * draws.n_chains, len(draws))
            note = size_note([fewer_draws(names, kept, len(draws)) if room else without_groups(names)])
            groups["posterior"] = groups["posterior"].assign_attrs(note=note)
        if not room:
            return groups
        few = replace(self, draws=draws.thinned(room))
        places = np.flatnonzero(np.tile(np.isin(draws.numbers(), few.draws.numbers()), draws.n_chains))
        return groups | few.of_labels(scores[places], [drawn[at] for at in places], rng)

    def of_labels(
        self, scores: np.ndarray, drawn: list[Latents], rng: np.random.Generator
    ) -> dict[str, xr.Dataset]:
        """The groups that have an entry for each label."""
        labels, draws, batch = self.labels, self.draws, self.fit.data.labels
        log_likelihood = np.empty((len(draws), labels.n_labels), np.float32)
        replicates = np.empty(log_likelihood.shape, np.int8)
        assert batch.label is not None
        for at, (score, latents) in enumerate(zip(scores, drawn, strict=True)):
            difference = self.fit.model.difference(to_device(score, self.fit.data.device), batch)
            judges = latents.judges.of(batch.annotator)
            log_likelihood[at] = to_host(judges.log_prob(difference, batch.label))
            luck = rng.random(labels.n_labels)
            left, right = (to_host(judges.chance(difference, sign)) for sign in (1, -1))
            replicates[at] = TIE - (luck < left) + (luck >= 1 - right)
        return {
            "log_likelihood": self._group({"labels": ("given", log_likelihood)}),
            "posterior_predictive": self._group({"label": ("given", replicates)}),
            "observed_data": group({"label": (("given",), labels.label.astype(np.int8))}, {}, self.inference),
            "constant_data": design_group(labels, self.inference),
        }

    def _group(self, variables: dict[str, tuple[str, np.ndarray]]) -> xr.Dataset:
        coords = {
            "item": self.labels.item_ids,
            "annotator": self.labels.annotator_ids,
            "draw": self.draws.numbers(),
        }
        shaped = {
            name: (
                ("chain", "draw", axis)[: values.ndim + 1],
                values.reshape(self.draws.n_chains, -1, *values.shape[1:]),
            )
            for name, (axis, values) in variables.items()
        }
        return group(shaped, coords, self.inference)
