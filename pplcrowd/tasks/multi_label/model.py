"""The graphical model for sets of tags. docs/multi-label.md has its formulas."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import softplus

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch
from pplcrowd.models.label_model import item_plate
from pplcrowd.models.pooled import Latents, PooledModel, Prior, deviates, log_normal
from pplcrowd.tasks.multi_label.set_sizes import log_normaliser, marginals, sample_sets
from pplcrowd.tasks.multi_label.tag_sets import TagSets

LARGEST_SIZE = 8
"""Sets with this many tags or more share one weight."""


def describe_rates(miss: Tensor, invent: Tensor, shares: Tensor) -> dict[str, tuple[tuple[str, ...], Tensor]]:
    """Each annotator's rates over all the tags, from those by tag (R, K) and the tags' shares of the items (K,)."""
    present, absent = shares + 1e-6, 1 - shares + 1e-6
    missed, invented = miss @ present, invent @ absent
    found = present.sum() - missed
    return {
        "f1": (("annotator",), 2 * found / (2 * found + missed + invented)),
        "miss_rate": (("annotator",), missed / present.sum()),
        "invent_rate": (("annotator",), invented / absent.sum()),
    }


class TagSetModel(PooledModel):
    """An item has a true set t, and an annotator ticks each tag on its own:

        p(t | x)                  ∝ size_weight[|t|] · exp(Σ_k t_k (prevalence_k + gain_k f_k(x)))
        logit p(tick k | t_k = 1) = notice + tag's part + annotator's part
        logit p(tick k | t_k = 0) = invent + tag's part + annotator's part

    An annotator's two parts have the correlation tanh(likeness), which is positive where annotators differ in how
    readily they tick and negative where they differ in skill.

    A batch's labels and gold are numbers of the classes given as `sets`, which by default are those of `labels`.
    """

    priors: ClassVar = {
        "prevalence": Prior(0, 1.5, ("tag",)),
        "gain": log_normal(1, 1, "tag"),
        "log_size_weight": Prior(0, 3, ("size",)),
        "notice": Prior(1, 1),
        "notice_spread": log_normal(0.3, 0.5),
        "tag_notice": deviates("tag"),
        "invent": Prior(0, 1),
        "invent_spread": log_normal(0.3, 0.5),
        "tag_invent": deviates("tag"),
        "likeness": Prior(0, 0.7),
        "own_notice_spread": log_normal(0.6, 0.5),
        "own_notice": deviates("annotator"),
        "own_invent_spread": log_normal(0.6, 0.5),
        "own_invent": deviates("annotator"),
    }
    members: Tensor
    ticked: Tensor

    def __init__(
        self, labels: Annotations, scores: Tensor | None = None, sets: np.ndarray | None = None
    ) -> None:
        super().__init__(labels, scores)
        fitted = TagSets.of(labels.classes)
        members, n_tags = fitted.members(), len(fitted.tags)
        limits.check_parameters(
            2 * max(labels.n_items, labels.n_annotators) * n_tags,
            "A probability for each item and tag",
            "Fit the items in parts, or leave out the rarest tags.",
        )
        n_ticks = np.bincount(labels.label, minlength=labels.n_classes) @ members
        ticked = (n_ticks + 0.5) / (labels.n_labels + 1)
        members = members if sets is None else TagSets.of(sets).members()
        self.coords |= {"tag": fitted.tags, "size": np.arange(min(n_tags, LARGEST_SIZE) + 1)}
        self.cost = 4 * n_tags
        # The prior takes about a sixth of the ticks to be invented, however many tags there are.
        self.usual_invent = float(logit(ticked.mean() / 6))
        self.keep(members=members.astype(bool).toarray(), ticked=logit(ticked))

    def distribution(self, name: str, earlier: Latents) -> Any:
        # The correlation is in the prior, and not in the rates, so that a mean-field guide has a factor for each rate.
        if name == "own_invent":
            likeness = earlier["likeness"]
            return dist.Normal(likeness.tanh() * earlier["own_notice"], 1 / likeness.cosh())
        return super().distribution(name, earlier)

    def log_likelihood(self, latents: Latents, batch: Batch) -> Tensor:
        prior, weight = self.prior(latents, self.scores_of(batch))
        absent, evidence = self._evidence(latents, batch)
        logits = prior + evidence
        total, base = log_normaliser(torch.cat([logits, prior]), weight).split([len(logits), len(prior)])
        if batch.gold is not None:
            gold = self.members.index_select(0, batch.gold.clamp(min=0))
            size = gold.sum(1).clamp(max=len(weight) - 1)
            of_gold = (logits * gold).sum(1) + weight.index_select(0, size).log()
            total = torch.where(batch.gold >= 0, of_gold, total)
        return absent + total - base

    def probabilities(self, latents: Latents, batch: Batch) -> Tensor:
        prior, weight = self.prior(latents, self.scores_of(batch))
        return marginals(prior + self._evidence(latents, batch)[1], weight)

    def simulate(self, latents: Latents, batch: Batch) -> Tensor:
        prior, weight = self.prior(latents, self.scores_of(batch))
        with item_plate(batch):
            truth = pyro.deterministic(
                "true_label", sample_sets(prior.expand(len(batch), -1), weight), event_dim=1
            )
        invent, notice = self.tick_logits(latents, batch.annotator)
        logits = torch.lerp(invent, notice, truth[batch.item])
        with pyro.plate("given", len(logits), dim=-1):
            return pyro.sample("label", dist.Bernoulli(logits=logits).to_event(1))

    def errors(self, latents: Latents, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        chance, ticks = self.probabilities(latents, batch), self.observed(batch)
        invent, notice = self.tick_logits(latents, batch.annotator)
        yield ticks - invent.sigmoid(), 1 - chance
        yield ticks - notice.sigmoid(), chance

    def observed(self, batch: Batch) -> Tensor:
        assert batch.label is not None
        return self.members.index_select(0, batch.label).to(self.zero.dtype)

    def summarise(self, latents: Latents, shares: Tensor) -> dict[str, tuple[tuple[str, ...], Tensor]]:
        everyone = torch.arange(len(latents["own_notice"]), device=shares.device)
        invent, notice = (logits.sigmoid() for logits in self.tick_logits(latents, everyone))
        return describe_rates(1 - notice, invent, shares) | {
            "tag_miss_rate": (("tag",), 1 - notice.mean(0)),
            "tag_invent_rate": (("tag",), invent.mean(0)),
            "size_weight": (("size",), latents["log_size_weight"].softmax(0)),
        }

    def prior(self, latents: Latents, scores: Tensor | None) -> tuple[Tensor, Tensor]:
        """The arguments of `set_sizes` for p(t | x): logits (B, K), or (1, K) without features, and the weights."""
        logits = (self.ticked + latents["prevalence"])[None]
        if scores is not None:
            logits = logits + latents["gain"] * scores
        return logits, latents["log_size_weight"].exp()

    def tick_logits(self, latents: Latents, who: Tensor) -> tuple[Tensor, Tensor]:
        """The log odds (L, K) that these annotators tick a tag that is absent, and one that is present."""
        invent, notice = (
            (latents[name] + latents[f"{name}_spread"] * latents[f"tag_{name}"])
            + latents[f"own_{name}_spread"] * latents[f"own_{name}"].index_select(0, who)[:, None]
            for name in ("invent", "notice")
        )
        return self.usual_invent + invent, notice

    def _evidence(self, latents: Latents, batch: Batch) -> tuple[Tensor, Tensor]:
        """log p(labels | no tag is present), (B,), and the log likelihood ratio for each tag, (B, K)."""
        ticks = self.observed(batch)
        absent, present = (
            batch.per_item(ticks * logits - softplus(logits))
            for logits in self.tick_logits(latents, batch.annotator)
        )
        return absent.sum(1), present - absent
