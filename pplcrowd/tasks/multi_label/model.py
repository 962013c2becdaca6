"""The graphical model for sets of tags, and the default's annotators."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from pplcrowd.data import limits
from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch, CrowdData, Sizes
from pplcrowd.data.sparse import sum_rows
from pplcrowd.models.label_model import Summary, item_plate
from pplcrowd.models.priors import standard_normal
from pplcrowd.models.reliability import pairs, some_of_each
from pplcrowd.models.routed import RoutedModel, log_normal, normal, some_items
from pplcrowd.models.set_sizes import LARGEST_SIZE, log_normaliser, marginals, sample_sets
from pplcrowd.tasks.multi_label.estimates import tick_shares
from pplcrowd.tasks.multi_label.tag_sets import TagSets, tags_of

_AVERAGED_CELLS = 200_000  # labels × tags over which rates that differ between labels are averaged
_INFORMATIVE, _VOTED_ITEMS = 100, 10  # the weights of the two priors in `TickRates.forward`


class TagSetModel(RoutedModel):
    """An item has a true set t, and an annotator ticks each tag on its own:

        p(t | x) ∝ size_weight[|t|] · exp Σ_k t_k (prevalence_k + gain_k · f_k(x) + routing_k · route_k)

    The annotator model gets the number of tags as `sizes.n_classes`, and f(x) as h(x). A subclass may have S kinds of
    item, such as clear and hard ones, which are summed out too. Here there is one.
    """

    dims: ClassVar = {
        **dict.fromkeys(("f1", "miss_rate", "invent_rate", "own_notice", "own_invent"), ("annotator",)),
        **dict.fromkeys(("tag_miss_rate", "tag_invent_rate", "tag_notice", "tag_invent"), ("tag",)),
        **dict.fromkeys(("prevalence", "gain", "routing"), ("tag",)),
        **dict.fromkeys(("size_weight", "log_size_weight"), ("size",)),
        "own_tag": ("annotator", "tag"),
        "tick_rate": ("annotator", "tag", "present"),
        "label": ("given", "tag"),
    }
    members: Tensor
    ticked: Tensor

    def build(self, sizes: Sizes, device: torch.device | str = "cpu") -> Self:
        self.n_tags = len(tags_of(self.labels.classes))
        self.outputs = (self.n_tags,)
        limits.check_parameters(
            2 * max(sizes.n_items, sizes.n_annotators) * self.n_tags,
            "A probability for each item and tag",
            "Fit the items in parts, or leave out the rarest tags.",
        )
        return super().build(replace(sizes, n_classes=self.n_tags, n_hidden=self.n_tags), device)

    def set_priors(self, sizes: Sizes) -> None:
        labels = self.labels
        sets = TagSets.of(self.labels.classes)
        n_sizes = min(self.n_tags, LARGEST_SIZE) + 1
        self.coords = {"tag": sets.tags, "size": np.arange(n_sizes), "present": [0, 1]}
        n_ticks = np.bincount(labels.label, minlength=labels.n_classes) @ sets.members()
        self.keep("ticked", logit((n_ticks + 0.5) / (labels.n_labels + 1)))
        self.read(labels)
        self.prevalence = normal(0, 1.5, self.n_tags)
        self.log_size_weight = normal(0, 3, n_sizes)

    def read(self, labels: Annotations) -> None:
        members = TagSets.of(labels.classes).members().astype(bool).toarray()
        self.register_buffer("members", torch.as_tensor(members, device=self.ticked.device), persistent=False)

    @property
    def cost(self) -> int:
        return 4 * self.n_tags

    def kinds(self) -> Tensor:
        """(S, 1) the log of each kind's share of the items."""
        return self.ticked.new_zeros(1, 1)

    def rates(self, batch: Batch) -> Tensor:
        """(S, 2, L, K) the chance of each tick if the tag is absent, and if it is present."""
        return self._answers(batch).mean[None]

    def evidence(self, batch: Batch) -> Tensor:
        """(S, 2, B, K) the log probability of an item's ticks of each tag, likewise."""
        return torch.stack([*map(batch.per_item, self._answers(batch).log_prob(self.observed(batch)))])[None]

    def log_likelihood(self, batch: Batch) -> Tensor:
        return self._log_joint(batch, batch.gold)[0].logsumexp(0)

    def posterior(self, batch: Batch) -> Tensor:
        return self._present(batch)[1].sum(0).clamp(max=1)

    def simulate(self, batch: Batch) -> Tensor:
        sets = sample_sets(self.prior(batch).expand(len(batch), -1), self.log_size_weight.exp())
        with item_plate(batch):
            pyro.deterministic("true_label", sets, event_dim=1)
            kind = pyro.sample("kind", dist.Categorical(logits=self.kinds()[:, 0]))
        rates = self.rates(batch)[kind[batch.item], :, torch.arange(len(batch.item), device=kind.device)]
        with pyro.plate("given", len(rates), dim=-1):
            return pyro.sample(
                "label", dist.Bernoulli(rates[:, 0].lerp(rates[:, 1], sets[batch.item])).to_event(1)
            )

    def errors(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        for errors, kind, present in zip(
            self.observed(batch) - self.rates(batch), *self._present(batch), strict=True
        ):
            yield from zip(errors, (kind - present, present), strict=True)

    def observed(self, batch: Batch) -> Tensor:
        return self.members.index_select(0, super().observed(batch)).to(self.ticked.dtype)

    def summary(self, data: CrowdData, true_values: Tensor) -> Summary:
        def describe(batch: Batch) -> dict[str, Tensor]:
            shares = marginals(self.prior(items), self.log_size_weight.exp()).mean(0).clamp(1e-6, 1 - 1e-6)
            rates = torch.einsum("s,stlk->lkt", self.kinds()[:, 0].exp(), self.rates(batch))
            rates = sum_rows(rates, None, batch.annotator, labels.n_annotators, weight)
            invent, notice = rates.unbind(2)
            found, invented = notice @ shares, invent @ (1 - shares)
            return {
                "f1": 2 * found / (shares.sum() + found + invented),
                "miss_rate": 1 - found / shares.sum(),
                "invent_rate": invented / (1 - shares).sum(),
                "tag_miss_rate": 1 - notice.mean(0),
                "tag_invent_rate": invent.mean(0),
                "tick_rate": rates,
                "size_weight": self.log_size_weight.softmax(0),
            }

        labels, items = data.annotations, some_items(data, 200)
        varies = getattr(self.annotators, "varies_by_item", False) or data.labels.label_features is not None
        rows = some_of_each(
            labels.annotator, 1 + varies * _AVERAGED_CELLS // self.n_tags // labels.n_annotators
        )
        batch = pairs(data, labels.item[rows], labels.annotator[rows], rows)
        weight = 1 / batch.annotator.bincount()[batch.annotator]
        return Summary(partial(self.at, function=describe, batch=batch), (len(rows) + len(items)) * self.cost)

    def prior(self, batch: Batch) -> Tensor:
        """The logits of `set_sizes`: (B, K), or (1, K) where they are the same for every item."""
        logits = (self.ticked + self.prevalence)[None]
        if self.scores is not None:
            logits = logits + self.gain * self.scores.index_select(0, batch.index)
        if self.routes is not None:
            logits = logits + self.routing * self.routes.index_select(0, batch.index)
        return logits

    def _answers(self, batch: Batch) -> Any:
        true = torch.arange(2).to(self.ticked).view(2, 1, 1).expand(2, len(batch.item), self.n_tags)
        hidden = true.new_zeros(len(batch), self.n_tags) if self.scores is None else self.scores[batch.index]
        return self.annotators.answers(true, self.context(batch, hidden)).expand(true.shape)

    def _log_joint(self, batch: Batch, gold: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """log p(kind, labels, gold | x), (S, B), and the logits of the sets' posterior, (S, B, K)."""
        prior = self.prior(batch)
        weight = self.log_size_weight
        absent, present = self.evidence(batch).unbind(1)
        logits = prior + present - absent
        sums = log_normaliser(torch.cat([*logits, prior]), weight.exp())
        total, base = sums[: -len(prior)].view(len(logits), -1), sums[-len(prior) :]
        if gold is not None:
            sets = self.members.index_select(0, gold.clamp(min=0))
            of_gold = (logits * sets).sum(2) + weight.index_select(0, sets.sum(1).clamp(max=len(weight) - 1))
            total = torch.where(gold >= 0, of_gold, total)
        return self.kinds() + absent.sum(2) + total - base, logits

    def _present(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The posterior of each kind of item, (S, B, 1), and that of the kind together with each tag, (S, B, K)."""
        joint, logits = self._log_joint(batch)
        kind = joint.softmax(0)[..., None]
        return kind, kind * marginals(logits.flatten(0, 1), self.log_size_weight.exp()).view_as(logits)


class TickRates(TagSetModel):
    """The log odds that an annotator ticks a tag are a part for the crowd, one for the tag and one of their own.

    There is one such sum for present tags (`notice`) and one for absent tags (`invent`). An annotator's two parts have
    the correlation tanh(`likeness`), which is positive where people differ in how readily they tick, and negative
    where they differ in skill. Each also favours some tags (`own_tag`).

    Some items are hard for everybody: their log odds shrink towards a value that does not depend on the true set.
    Without such items, the model would explain a guessing crowd by tags that are present and often missed.
    """

    def set_priors(self, sizes: Sizes) -> None:
        super().set_priors(sizes)
        voted = tick_shares(self.labels) > 0.5
        voted_sizes = np.bincount(voted.sum(1).clip(max=LARGEST_SIZE), minlength=len(self.coords["size"]))
        self.keep("voted", np.append(voted.sum(0), voted_sizes) / len(voted))
        # About a sixth of the ticks are taken to be invented, however many tags there are.
        self.keep("usual_invent", (self.ticked.sigmoid().mean() / 6).logit())
        self.notice, self.invent = normal(1, 1), normal(0, 1)
        self.notice_spread, self.invent_spread = log_normal(0.3, 0.5), log_normal(0.3, 0.5)
        self.tag_notice, self.tag_invent = standard_normal(self.n_tags), standard_normal(self.n_tags)
        self.likeness = normal(0, 0.7)
        self.own_notice_spread, self.own_invent_spread = log_normal(0.6, 0.5), log_normal(0.6, 0.5)
        self.own_notice = standard_normal(sizes.n_annotators)
        # The correlation is in the prior, and not in the rates, so that a mean-field guide has a factor for each rate.
        self.own_invent = PyroSample(
            lambda self: dist.Normal(
                self.likeness.tanh() * self.own_notice, 1 / self.likeness.cosh()
            ).to_event()
        )
        self.own_tag_spread = log_normal(0.2, 0.7)
        self.own_tag = standard_normal(sizes.n_annotators, self.n_tags)
        self.hard_share, self.hard_skill, self.hard_offset = normal(-2.5, 0.7), normal(-1, 0.5), normal(0, 1)

    def forward(self, batch: Batch) -> Tensor | None:
        """Adds two priors: that ticks say something, and that the true sets are somewhat like the voted ones.

        Where few items have two answers, a mean-field fit would else make ticks mean nothing, or every tag present,
        since either leaves most of the latents free.
        """
        simulated, by_tag = super().forward(batch), self._parts()[0]
        log_odds_ratio = (self.kinds().exp() * (by_tag[:, 1, 0] - by_tag[:, 0, 0])).sum(0)
        pyro.factor("informative", _INFORMATIVE * logsigmoid(log_odds_ratio).mean())
        logits, weight = self.ticked + self.prevalence, self.log_size_weight
        of_votes = torch.cat([logits, weight]) @ self.voted - log_normaliser(logits[None], weight.exp())[0]
        pyro.factor("like_the_votes", _VOTED_ITEMS * of_votes)
        return simulated

    def kinds(self) -> Tensor:
        return logsigmoid(torch.stack([-self.hard_share, self.hard_share]))[:, None]

    def rates(self, batch: Batch) -> Tensor:
        by_tag, own = self._parts()
        return (by_tag + own.index_select(2, batch.annotator)).sigmoid()

    def evidence(self, batch: Batch) -> Tensor:
        # Σ tick · log odds − Σ softplus(log odds), with as few terms as possible worked out for each label.
        (by_tag, own), ticks = self._parts(), self.observed(batch)
        theirs = torch.stack(
            [batch.per_item(ticks * part.index_select(0, batch.annotator)) for part in own[0]]
        )
        theirs = torch.stack([theirs, self.hard_skill.sigmoid() * theirs])
        table = softplus(by_tag + own).permute(2, 0, 1, 3).flatten(1)
        norms = sum_rows(table, batch.annotator, batch.item, len(batch), batch.weight).view(
            len(batch), 2, 2, -1
        )
        return by_tag * batch.per_item(ticks) + theirs - norms.permute(1, 2, 0, 3)

    def _parts(self) -> tuple[Tensor, Tensor]:
        """The log odds by kind and truth, in two parts: the tags', (2, 2, 1, K), and the annotators', (2, 2, R, K)."""
        invent = self.usual_invent + self.invent + self.invent_spread * self.tag_invent
        by_tag = torch.stack([invent, self.notice + self.notice_spread * self.tag_notice])
        own = torch.stack(
            [self.own_invent_spread * self.own_invent, self.own_notice_spread * self.own_notice]
        )
        own, skill = own[..., None] + self.own_tag_spread * self.own_tag, self.hard_skill.sigmoid()
        by_tag = torch.stack([by_tag, torch.lerp(self.ticked + self.hard_offset, by_tag, skill)])
        return by_tag[:, :, None], torch.stack([own, skill * own])
