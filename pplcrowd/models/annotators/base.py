"""What an annotator model is: priors, and log p(y | t, ...) for a vector of labels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from inspect import isfunction
from typing import Any, ClassVar

import torch
from pyro.nn import PyroModule, pyro_method
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, Sizes
from pplcrowd.data.sparse import own_products


@dataclass(frozen=True)
class Context:
    """What the L labels of a batch may be conditioned on. Later releases may add fields.

    Attributes:
        batch: the B items and their labels.
        hidden: (B, H) h(x) of the batch's items. `features` gives it for each label.
        item_latents: (B, ...) draws from `AnnotatorModel.item_priors`, by name. `latent` gives one for each label.
    """

    batch: Batch
    hidden: Tensor | None = None
    item_latents: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def annotator(self) -> Tensor:
        """(L,) who gave each label."""
        return self.batch.annotator

    @property
    def item(self) -> Tensor:
        """(L,) the number of each label's item in the whole data."""
        return self.batch.index[self.batch.item]

    @property
    def features(self) -> Tensor:
        """(L, H) h(x) of each label's item. A model that reads it sets `needs_features`."""
        return self.per_label(self.item_features)

    @property
    def item_features(self) -> Tensor:
        """(B, H) h(x) once per item: cheaper than `features` where a layer does not depend on the annotator."""
        if self.hidden is None:
            raise ValueError("There is no h(x) here. A model that reads it must set needs_features = True.")
        return self.hidden

    @property
    def previous(self) -> Tensor | None:
        """(L,) in sequences, the tag that the annotator gave the token before; else None."""
        return self.batch.previous

    @property
    def annotator_features(self) -> Tensor:
        """(L, K) what is known of each label's annotator, with numbers standardised and categories one-hot."""
        if self.batch.annotator_features is None:
            return torch.zeros(len(self.annotator), 0, device=self.annotator.device)
        return self.batch.annotator_features.index_select(0, self.annotator)

    @property
    def label_features(self) -> Tensor:
        """(L, K) each label's own columns, such as the time that it took, encoded in the same way."""
        if self.batch.label_features is None:
            return torch.zeros(len(self.annotator), 0, device=self.annotator.device)
        return self.batch.label_features

    def latent(self, name: str) -> Tensor:
        """(L, ...) the item-level latent `name` of each label's item."""
        return self.per_label(self.item_latents[name])

    def per_label(self, values: Tensor) -> Tensor:
        """Per-item values repeated for each label: (B, ...) -> (L, ...)."""
        return values.index_select(0, self.batch.item)

    def linear(self, weight: Tensor) -> Tensor:
        """Each label's annotator's own linear map of h(x): weight (R, O, H) -> (L, O)."""
        batch = self.batch
        return own_products(weight, batch.host_annotator, self.item_features, batch.item)


class AnnotatorModel(PyroModule):
    """How annotators turn a true label t into a given label y.

    A subclass writes `build`, and `log_prob` or `answers`. It knows nothing of plates, batching or enumeration.
    Fits start from the priors' means, which should therefore favour the right answer.

    Example:
        One accuracy that the whole crowd shares:

        >>> import pyro.distributions as dist
        >>> from pyro.nn import PyroSample
        >>> class SharedCoin(pplcrowd.models.AnnotatorModel):
        ...     def build(self, sizes):
        ...         self.skill = PyroSample(dist.Beta(torch.tensor(3.0), torch.tensor(1.0)))
        ...
        ...     def log_prob(self, label, context):
        ...         n_classes = self.sizes.n_classes
        ...         right = torch.nn.functional.one_hot(label, n_classes).bool()
        ...         return torch.where(right, self.skill, (1 - self.skill) / (n_classes - 1)).log()
        >>> truth = np.arange(500) % 3
        >>> labels = pplcrowd.data.simulate_uniform(truth, accuracies=[0.8] * 4, coverage=1, random_state=0)
        >>> fit = pplcrowd.Aggregator(SharedCoin(), inference="map", random_state=0).fit(labels)
        >>> round(float(fit.latents_["skill"]), 1)
        0.8
    """

    needs_features: ClassVar[bool] = False
    """Whether `log_prob` reads h(x)."""
    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Names of each latent's axes in ArviZ: "annotator", "item", "true_class", "given_class" or others."""
    inference: ClassVar[str] = "svi"
    """How an estimator fits it by default."""
    likelihood: ClassVar[str] = "joint"
    """For classes, the default with features; see `CrowdModel`."""
    equal_shares: ClassVar[bool] = False
    """For classes, whether a fit without features takes them all to be equally common."""
    start_accuracy: float | None = None
    """Where a fit starts, by `latents_at`, if not at the priors' means."""
    sizes: Sizes
    first_stage: bool = False
    """True while training holds the `second_stage` weights at their start, so that their work can be skipped."""
    fit_choices: Mapping[str, Any] = {}
    """JSON values that `build` settled on and that shape the weights. A run stores them, and sets them again
    before `build` when it is opened."""

    def __init_subclass__(cls) -> None:
        # Read outside a `pyro_method`, a PyroSample is silently drawn from its prior, whatever it is
        # conditioned on. So log_*, evidence and answers are made such, and a model's author need not know.
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if name.startswith(("log_", "evidence", "answers")) and isfunction(member):
                setattr(cls, name, pyro_method(member))

    def build(self, sizes: Sizes) -> None:
        """Set the priors (`PyroSample` attributes) and any weights, now that the sizes are known."""
        raise NotImplementedError

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        """For classes and levels, log p(y = label[l] | t = c, ...): (L,) -> (L, C). Write this or `answers`."""
        classes = torch.arange(self.sizes.n_classes, device=label.device)
        return self.answers(classes[:, None].expand(-1, len(label)), context).log_prob(label).T

    def answers(self, true: Tensor, context: Context) -> Any:
        """For any kind of label, the distribution of each label given its item's `true` value.

        `true` has the shape (..., L), whose first axes run over the values that are summed out, so a tensor of
        shape (L,) broadcasts with it. For sets of tags it is (..., L, K).

        - For classes and levels, `true` is the position of the true class, and the distribution is over the positions.
        - For ratings it is the true value, standardised, and the distribution is of the rating in the same units.
        - For sets of tags it is 1 if the tag is present, and the distribution is of whether it is ticked.
        - For comparisons it is the left item's score less the right one's, and 0, 1 and 2 are left, tie and right.
        """
        raise NotImplementedError(f"{type(self).__name__} needs the method answers(true, context).")

    def item_priors(self) -> Mapping[str, Any]:
        """Distributions of latents that each item has one of, by name; see `Context.latent`."""
        return {}

    @property
    def varies_by_item(self) -> bool:
        """Whether one annotator's transitions differ between items. Override it if you read `context.item`."""
        return self.needs_features or bool(self.item_priors())

    @pyro_method
    def log_transition(self, context: Context) -> Tensor:
        """(L, C, C) log p(y = j | t = i, ...) for every j. Override it only for speed."""
        answers = (torch.full_like(context.annotator, given) for given in range(self.sizes.n_classes))
        return torch.stack([self.log_prob(label, context) for label in answers], dim=-1)

    def evidence(self, label: Tensor, context: Context) -> Tensor:
        """(B, C) `log_prob` summed over each item's labels. Override it only for speed."""
        return context.batch.per_item(self.log_prob(label, context))

    def log_marginal(self, label: Tensor, log_prior: Tensor, context: Context) -> Tensor:
        """(L,) log p(y | x) of each label on its own, from log p(t | x) of shape (L, C)."""
        return torch.logsumexp(log_prior + self.log_prob(label, context), dim=-1)

    def latents_at(self, accuracy: float) -> Mapping[str, Any]:
        """Values of the latents, by name, at which annotators are right this often. A fit may start there."""
        return {}

    def second_stage(self) -> Iterator[nn.Parameter]:
        """Weights that two-stage training holds still at first, and then trains with the latents frozen."""
        return iter(())
