"""The `auto` for classes of formats 1 and 2: as much of its model as opens its runs and predicts as it did."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import softmax
from torch import Tensor, nn

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import Batch, CrowdData, Sizes, to_device
from pplcrowd.data.sparse import sum_rows
from pplcrowd.inference.em import vote_shares
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Blueprint
from pplcrowd.models.annotators.base import Context
from pplcrowd.models.annotators.confusion import ConfusionMatrix, given_column, log_softmax_last, rows
from pplcrowd.models.annotators.hierarchical import Hierarchical
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.label_model import Given
from pplcrowd.models.predictors.base import Classifier, Prevalence
from pplcrowd.models.predictors.ensemble import Ensemble
from pplcrowd.models.priors import accuracy_prior, standard_normal
from pplcrowd.registry import task_part


def _hold(module: nn.Module, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        module.register_buffer(name, torch.zeros(shape))


class _Kernel(nn.Module):
    """The similarity of x to each landmark item, or the leading components of the similarities."""

    def __init__(self, name: str, n_landmarks: int, n_inputs: int, n_components: int = 0) -> None:
        super().__init__()
        self.norm = 2 if name == "Gaussian" else 1
        if n_components:
            self.kernel = _Kernel(name, n_landmarks, n_inputs)
            _hold(self, centre=(n_landmarks,), axes=(n_landmarks, n_components))
        else:
            _hold(self, landmarks=(n_landmarks, n_inputs), width=())

    def forward(self: Any, x: Tensor) -> Tensor:
        if hasattr(self, "axes"):
            return (self.kernel(x) - self.centre) @ self.axes
        return (torch.cdist(x, self.landmarks, p=self.norm) ** self.norm / -self.width).exp()


class _WithOverview(Ensemble):
    def classify(self: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        return Ensemble.classify(self, x)[0], self.overview(x)


class Assigned(Prevalence):
    """log p(t | the item's annotators) = log prevalence[t] + Σ_r choice_r[t] + mean_r lean_r[t], normalised."""

    lean: Tensor
    choice: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes.n_classes)
        _hold(self, **dict.fromkeys(("lean", "choice"), (sizes.n_annotators, sizes.n_classes)))

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        return (self.prevalence.log() + _assignment(self.lean, self.choice, batch)).log_softmax(-1), None


def _assignment(lean: Tensor, choice: Tensor, batch: Batch) -> Tensor:
    table = torch.cat([lean, choice, torch.ones_like(lean[:, :1])], 1)
    totals = sum_rows(table, batch.annotator, batch.item, len(batch), batch.weight)
    leans, choices, n_voices = totals.split(lean.shape[1], 1)
    return choices + leans / n_voices.clamp(min=1e-6)


class Pooled(ConfusionMatrix):
    """Format 2: π_r[t, y] ∝ M[t, y] exp(1[y = t] (skill_r + log(C − 1)) + s₂ habit_r[y] + s₃ mix_ups_r[t, y])."""

    dims: ClassVar = {
        "ability": ("annotator",),
        "habit": ("annotator", "given_class"),
        "mix_ups": ("annotator", "true_class", "given_class"),
    }

    def build(self, sizes: Sizes) -> None:
        size, n_classes = sizes.n_annotators, sizes.n_classes
        self.register_buffer("prior", accuracy_prior(self.prior_accuracy, self.prior_strength, sizes))
        self.register_buffer("diagonal", torch.eye(n_classes), persistent=False)
        _hold(self, log_matrix=(n_classes, n_classes), spreads=(3,), dependence=())
        _hold(self, work=(size,), rule=(size,), voice=(size,))
        self.crowd, self.ability = standard_normal(), standard_normal(size)
        self.habit = standard_normal(size, n_classes)
        self.has_mix_ups = n_classes > 2 and size * n_classes**2 <= 500_000
        if self.has_mix_ups:
            self.mix_ups = standard_normal(size, n_classes, n_classes)

    def log_confusion(self: Any, who: Tensor | None = None) -> Tensor:
        centre, stated, pooled, learned = rows(self.prior, who)[:, :, None, None].unbind(1)
        spread, person = torch.where(learned > 0, self.spreads[0], stated), 1 - rows(self.rule, who)
        skill = centre + pooled * self.crowd + spread * rows(self.ability, who).view(-1, 1, 1)
        departures = self.spreads[1] * (rows(self.habit, who) - self.work @ self.habit).unsqueeze(1)
        if self.has_mix_ups:
            departures = departures + self.spreads[2] * rows(self.mix_ups, who)
        logits = person.view(-1, 1, 1) * (self.log_matrix + stated.clamp(max=1) * departures)
        return log_softmax_last(logits + (skill + np.log(self.sizes.n_classes - 1)) * self.diagonal)


class _LocalSkill(ConfusionMatrix):
    """The logit of the right answer gains a multiple of local_skill_r · h(x)."""

    needs_features: ClassVar[bool] = True

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        self.local_skill = standard_normal(sizes.n_annotators, sizes.n_hidden)
        if isinstance(self, Pooled):
            _hold(self, local_spread=())
        else:
            self.log_local_spread = standard_normal()

    def log_transition(self: Any, context: Context) -> Tensor:
        spread = self.local_spread if isinstance(self, Pooled) else self.log_local_spread.exp()
        shift = spread * (self.local_skill[context.annotator] * context.features).sum(-1).view(-1, 1, 1)
        return log_softmax_last(ConfusionMatrix.log_transition(self, context) + shift * self.diagonal)

    def log_prob(self, label: Tensor, context: Context) -> Tensor:
        return given_column(self.log_transition(context), label)


class PooledWithLocalSkill(_LocalSkill, Pooled):
    dims: ClassVar = Pooled.dims | {"local_skill": ("annotator", "feature")}


class LocalSkill(_LocalSkill, Hierarchical):
    dims: ClassVar = {**Hierarchical.dims, "local_skill": ("annotator", "feature")}


def _build(blueprint: Blueprint) -> CrowdModel:
    sizes, choices, settings = blueprint.sizes, blueprint.choices, blueprint.settings
    pooled, shape = choices.get("annotators") == "pooled", choices.get("overview")
    predictor: Any = Assigned(sizes) if pooled else Prevalence(sizes.n_classes)
    if blueprint.example is not None:
        members = [_member(blueprint, spec) for spec in choices["members"]]
        predictor = (_WithOverview if shape else Ensemble)(members, sizes.n_classes)
    if shape:
        predictor.overview, predictor.n_hidden = _Kernel("Gaussian", *shape), shape[2]
    kinds = (Pooled, PooledWithLocalSkill) if pooled else (Hierarchical, LocalSkill)
    annotators = kinds[bool(shape)](settings.prior_accuracy, settings.prior_strength)
    return CrowdModel(predictor, annotators, collapsed=True).build(sizes, settings.device)


def _member(blueprint: Any, spec: dict[str, Any]) -> Classifier:
    if "kernel" in spec:
        kernel = _Kernel(spec["kernel"], spec["landmarks"], blueprint.example.shape[1])
        return Classifier(kernel, spec["landmarks"], blueprint.sizes.n_classes)
    if "hidden" in spec:
        blueprint = replace(blueprint, settings=replace(blueprint.settings, hidden=tuple(spec["hidden"])))
    network, width = blueprint.extractor(dropout=spec.get("dropout", 0.5))
    return Classifier(network, width, blueprint.sizes.n_classes)


def _label_new(new: Any) -> pd.DataFrame:
    shared = task_part("classification", "from_confusions")
    logits = (_logits_2 if isinstance(new.model.annotators, Pooled) else _logits_1)(new, shared)
    return shared.table_of(new, to_device(corrected(new, logits.softmax(1).cpu().numpy()), new.data.device))


def _logits_1(new: NewItems, shared: Any) -> Tensor:
    """An item's n votes counted as n / (1 + ρ (n − 1))."""
    details, rho = new.result.details, new.result.details.get("dependence", 0.0)
    redundancy = 1 + rho * (to_device(new.data.counts, new.data.device).unsqueeze(1) - 1)
    if new.data.x is None or details.get("features_ignored"):
        logits = (shared.log_shares(new) + shared.evidence(new)) / redundancy
    else:
        logits = (shared.log_prior(new) * (1 + rho / 2) + shared.evidence(new) / redundancy) / (1 + 2 * rho)
    return logits / details.get("gold_temperature", 1.0)


def _logits_2(new: Any, shared: Any) -> Tensor:
    """The log odds of an item with n voices were divided by 1 + ρ n."""
    model, device, labels = new.model, new.data.device, new.data.annotations
    voice = np.r_[model.annotators.voice.long().cpu().numpy(), new.n_known : labels.n_annotators]
    weight, n_voices = _voices(labels, voice)
    people = weight * (1 - new.by_annotator(model.annotators.rule.cpu().numpy(), 0))[labels.annotator]
    n, rho = to_device(np.bincount(labels.item, people)[:, None], device), model.annotators.dependence
    with Given(new.latents):
        confusions = new.result.confusions.copy(data=model.annotators.log_confusion().exp().cpu().numpy())
    data = new.data.replace(weight=to_device(weight, device))
    evidence = shared.evidence(replace(new, data=data, result=replace(new.result, confusions=confusions)))
    if data.x is not None and "classifier_shares" in new.result.extras:
        shares, n = to_device(new.result.extras["classifier_shares"], device).log(), n.clamp(min=1)
        added = (1.15 * shared.log_prior(new)).log_softmax(1) - shares
        return (shares + n.sqrt() * added + evidence) / (1 + rho * n)
    logits = shared.log_shares(new) + evidence
    if isinstance(model.predictor, Assigned):
        tables = [
            new.by_annotator(each.cpu().numpy(), 0) for each in (model.predictor.lean, model.predictor.choice)
        ]
        logits += _assignment(to_device(tables[0], device), to_device(tables[1], device), data.labels)
    logits /= 1 + rho * n
    # A label that nothing disputes changed places with the leader, unless its annotator's record was against it.
    given, leader = vote_shares(data.replace(gold=None)).argmax(1, True), logits.argmax(1, True)
    kept = to_device((n_voices == 1) | CrowdData(new.result.annotations).undisputed, device).unsqueeze(1)
    other = torch.where(
        kept & (evidence.amax(1, True) - evidence.gather(1, given) <= np.log(3)), given, leader
    )
    return logits.scatter(1, other, logits.gather(1, leader)).scatter_(1, leader, logits.gather(1, other))


def _voices(labels: Annotations, voice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's weight and each item's voices. No item counted for more than a twentieth of all the labels."""
    pair, pairs = pd.factorize(labels.item.astype(np.int64) * len(voice) + voice[labels.annotator])
    n_voices, most = np.bincount(pairs // len(voice)), np.inf
    for _ in range(20):
        most = max(20, 2 * np.median(n_voices), 0.05 * np.minimum(n_voices, most).sum())
    return np.minimum(1, most / n_voices)[labels.item] / np.bincount(pair)[pair], n_voices


def corrected(new: NewItems, probabilities: np.ndarray) -> np.ndarray:
    """`probabilities` (N, C) after the mean of regressions that gold had fitted, for classes or levels."""
    extras, labels, (n, size) = new.result.extras, new.data.annotations, probabilities.shape
    if "correction" not in extras:
        return probabilities
    cell, known = labels.item * size + labels.label, labels.annotator < new.n_known
    counts = np.bincount(cell, minlength=n * size).reshape(n, size)
    shares = counts / counts.sum(1, keepdims=True)
    terms = [np.stack([np.log(probabilities + 1e-3 / size), shares, counts], 2).reshape(-1, 3)]
    terms += [sparse.kron(each, sparse.eye(size)) for each in (np.ones((n, 1)), shares)[: 1 + (size <= 20)]]
    for column, width in ((labels.annotator, 1), (labels.annotator * size + labels.label, size)):
        shape = n * size, new.n_known * width
        terms.append(sparse.csr_array((np.ones(known.sum()), (cell[known], column[known])), shape))
    scores = sparse.hstack([sparse.csr_array(term) for term in terms]) @ extras["correction"]
    found = softmax(scores.reshape(n, size, -1), 1) @ extras["correction_mix"]
    confidence, (low, high) = probabilities.max(1, keepdims=True), extras["correction_support"]
    return np.where((confidence < low - 1e-5) | (confidence > high + 1e-5), probabilities, found)


AUTO = SimpleNamespace(build=_build, label_new=_label_new)
