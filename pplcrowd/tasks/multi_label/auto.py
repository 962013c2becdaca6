"""`auto` for sets of tags: a model of each annotator's rates, calibrated tag by tag together with the vote."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit
from torch import Tensor, nn
from torch.autograd.functional import hessian

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import to_host
from pplcrowd.inference.calibration import Prior, Terms
from pplcrowd.inference.cross_fit import build_blend
from pplcrowd.inference.problem import Blueprint
from pplcrowd.inference.weights import UNCHECKED, Weighing, copies
from pplcrowd.models.predictors.scored import TagPredictor
from pplcrowd.models.routed import some_items
from pplcrowd.models.set_sizes import LARGEST_SIZE
from pplcrowd.results.export import Summed
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotators_from_draws
from pplcrowd.tasks.averaged import FLOOR, Averaged, Member
from pplcrowd.tasks.multi_label.estimates import RATES, counted_rates, item_table, tick_shares
from pplcrowd.tasks.multi_label.model import TickRates
from pplcrowd.tasks.multi_label.tag_sets import TagSets, tags_of

_LEAST_SKILL = 0.01  # so that an item whose annotators all guess still has a share of ticks
_CURVATURE_CELLS, _COMPARED_CELLS = 20_000, 300_000  # labels × tags


class Tags(Averaged):
    models, steps = (TickRates,), 200
    # The second prior is for a crowd that is wrong as a whole, such as one in which a single tick can be trusted.
    priors = (
        Prior(
            mean=(0.85, 1.2, 0, 0, 0), sd=(0.2, 0.5, 0.5, 0.5, 0.4), offset=0.2, further=(0.2,), chance=0.9
        ),
        Prior(mean=(0.5, 0.6, 0, 0, 0), sd=(0.3, 1, 1.5, 2, 1), offset=0.5, further=(1,), chance=0.1),
    )

    def weighing(self, labels: Annotations) -> Weighing:
        """Whole sets seldom match, so copies are also sought tag by tag, on a sample of the items."""
        whole, n_tags = Weighing.of(labels), len(tags_of(labels.classes))
        rows = np.flatnonzero(labels.item % (1 + labels.n_labels * n_tags // _COMPARED_CELLS) == 0)
        cell = (np.arange(n_tags)[:, None] * labels.n_items + labels.item[rows]).ravel()
        ticks = self.truth(labels, labels.label[rows]).T.ravel().astype(int)
        same = copies(cell, np.tile(labels.annotator[rows], n_tags), ticks, np.arange(labels.n_annotators))
        return replace(whole, same=whole.same.maximum(same))

    def start(self, model: TickRates) -> dict[str, tuple[Any, float]]:
        """At the rates that the vote gives. From a start that trusts any tick, those who tick most would seem best."""
        rates = counted_rates(model.labels, (tick_shares(model.labels) > 0.5).astype(float))
        notice, invent = (
            logit(each.clip(0.01, 0.99)) for each in (1 - rates["miss_rate"], rates["invent_rate"])
        )
        return {
            "notice": (notice.mean(), 0.1),
            "invent": (invent.mean() - float(model.usual_invent), 0.1),
            "own_notice": (notice - notice.mean(), 0.1),
            "own_invent": (invent - invent.mean(), 0.1),
            "hard_share": (-1.0, 0.2),  # or the other latents would explain the hard items first
        }

    def terms(
        self, average: np.ndarray, plain: np.ndarray, skilled: np.ndarray, n_labels: np.ndarray
    ) -> Terms:
        """Each tag of each item is a choice between absent, whose terms are 0, and present, tag after tag.

        The terms are the average's log odds, both votes, whether anyone ticked the tag, and a constant. Each tag also
        has its own constant, and its own weight on any tick at all.
        """
        (n_items, n_tags), ticked = average.shape, (plain * n_labels).clip(max=1)
        lead = (2 * plain - 1) / np.sqrt(n_labels)
        present = np.stack([logit(average.clip(FLOOR, 1 - FLOOR)), lead, skilled, ticked, np.ones_like(lead)])
        present, tag = present.T.reshape(-1, 1, len(present)), np.arange(n_tags).repeat(n_items)
        by_tag = sparse.csr_array(
            (ticked.T.ravel(), (2 * np.arange(len(tag)) + 1, tag)), (2 * len(tag), n_tags)
        )
        return Terms(np.concatenate([0 * present, present], 1), tag, [by_tag], n_tags)

    def cases(self, truth: np.ndarray) -> np.ndarray:
        return truth.T.ravel().astype(int)

    def from_cases(self, probabilities: np.ndarray, n_columns: int) -> np.ndarray:
        *draws, n_cases, _ = probabilities.shape
        return probabilities[..., 1].reshape(*draws, n_columns, n_cases // n_columns).swapaxes(-1, -2)

    def truth(self, labels: Annotations, gold: np.ndarray) -> np.ndarray:
        return TagSets.of(labels.classes).members()[gold].toarray()

    def votes(self, labels: Annotations, weight: np.ndarray, skill: np.ndarray | None = None) -> np.ndarray:
        """By skill, an answer counts for less the more tags it ticks, as the unsure tick several (Allouche, Lang and
        Yger 2022)."""
        if skill is not None:
            n_ticks = TagSets.of(labels.classes).members().sum(1).clip(min=1)
            weight = weight * skill[labels.annotator] / n_ticks[labels.label]
        return tick_shares(labels, weight)

    def skill(self, summary: Mapping[str, np.ndarray], shares: np.ndarray) -> np.ndarray:
        """The log odds ratio between ticking a tag that is present and one that is absent."""
        miss, invent = (logit(summary[name].clip(1e-4, 1 - 1e-4)) for name in ("miss_rate", "invent_rate"))
        return np.maximum(-miss - invent, _LEAST_SKILL)

    def by_rules(self, votes: np.ndarray, overall: np.ndarray) -> np.ndarray:
        """A rule that ticks one tag says nothing against the others."""
        return np.where(votes > 0, UNCHECKED, overall)

    def log_odds(self, probabilities: np.ndarray) -> np.ndarray:
        return logit(probabilities)

    def choices(self, labels: Annotations) -> dict[str, int]:
        return {"n_tags": len(tags_of(labels.classes))}

    def predictor(self, blueprint: Blueprint, network: nn.Module | None = None) -> TagPredictor:
        n_tags = blueprint.choices["n_tags"]
        network = build_blend(blueprint, (n_tags,)) if network is None else network
        return TagPredictor(network, n_tags, min(n_tags, LARGEST_SIZE) + 1)

    def table(self, labels: Annotations, probabilities: np.ndarray) -> pd.DataFrame:
        return item_table(labels, probabilities)

    def estimates(self, labels: Annotations, summed: Summed, forms: dict[str, float]) -> Estimates:
        probabilities = summed.true_values.cpu().numpy()
        size = float(probabilities.sum(1).mean())
        summary = "Each annotator has their own rates of missing and inventing tags. "
        summary += f"An item has {size:.2f} tags on average."
        return Estimates(
            item_table(labels, probabilities),
            annotators_from_draws(labels, {name: summed.draws[name] for name in RATES}),
            posterior=summed.posterior,
            details={"summary": [summary], "tags_per_item": size},
            latents=summed.latents,
        )

    def refine(self, member: Member) -> None:
        """Give the crowd's two rates the doubt that a mean-field guide hides.

        More true tags that are missed more often explain the ticks almost as well, and a guide that holds the other
        latents still cannot see that. So the sds come from Laplace's approximation, in the few directions that move
        every tag at once, on a sample of the items.
        """
        model, guide, data, centre = member.model, member.guide, member.data, member.guide.median()
        batch = some_items(
            data, len(data) * _CURVATURE_CELLS // (data.annotations.n_labels * len(centre["prevalence"]))
        )
        sds = {
            "notice": 1,
            "invent": 1,
            "prevalence": 1.5 / len(centre["prevalence"]) ** 0.5,
            "log_size_weight": 3,
        }

        def log_likelihood(shifts: Tensor) -> Tensor:
            moved = {name: centre[name] + by for name, by in zip(sds, (*shifts[:3], shifts[3:]), strict=True)}
            return batch.scale * model.at({**centre, **moved}, model.log_likelihood, batch).sum()

        prior = np.repeat([*sds.values()], [1, 1, 1, len(centre["log_size_weight"])]) ** -2.0
        values, axes = np.linalg.eigh(
            -to_host(hessian(log_likelihood, centre["notice"].new_zeros(len(prior))))
        )
        variances = np.linalg.inv((axes * values.clip(min=0)) @ axes.T + np.diag(prior)).diagonal()
        for name, variance in zip(("notice", "invent"), variances, strict=False):
            guide.log_scales[guide.names.index(name)].detach().clamp_(min=np.log(variance) / 2)


AUTO = Tags()
