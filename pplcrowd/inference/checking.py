"""A check for the author of an annotator model."""

import copy
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.errors import InputError
from pplcrowd.inference.guide import Guide, GuideDraws
from pplcrowd.inference.predictive import latent_sites
from pplcrowd.inference.scope import LogJoint, isolated, seed_torch
from pplcrowd.inference.simulation import blank
from pplcrowd.inference.summary import over_draws, true_label_posterior
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.inference.two_stage import Schedule, Stages
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.label_model import Given, Values
from pplcrowd.models.reliability import transitions
from pplcrowd.registry import task_part

_TOLERANCE = 1e-3
_SIZES = (31, 7, 2)  # items, annotators and labels an item: all differ, so that swapped axes show
_MOST_FEATURES = 6
_ERROR = 0.06  # in accuracy, from 200 labels each; sampling alone gives about 0.025
_LEAST_COVERAGE = 0.65
_CHECKS = ("shapes", "normalises", "minibatches", "items", "start", "gradients", "recovery", "device")
_META = torch.device("meta")
_MAY_MIX = {"to", "type_as", "copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type", "__set__"}
DEVICE_ADVICE = (
    "Make each new tensor on the device of the model's input, as in torch.arange(n, device=label.device), and use "
    "torch in place of numpy. Keep a constant by calling self.register_buffer(name, tensor) in build."
)


@dataclass(frozen=True)
class ModelCheck:
    """Each check's name, whether it passed, and what was seen. True if all passed; print it to read it."""

    results: tuple[tuple[str, bool, str], ...]

    @property
    def failed(self) -> list[str]:
        return [name for name, passed, _ in self.results if not passed]

    def __bool__(self) -> bool:
        return not self.failed

    def __repr__(self) -> str:
        return "\n".join(f"{'ok' if ok else 'FAILED':6} {name}: {seen}" for name, ok, seen in self.results)


def check_annotator_model(
    annotators: AnnotatorModel, *, task: str = "classification", n_classes: int = 3, random_state: int = 0
) -> ModelCheck:
    """Try a model on simulated crowds, which takes a few seconds. The checks stop at the first failure.

    - shapes: the log likelihood is finite. For classes, `log_prob` gives (labels, classes).
    - normalises: the chances of all answers sum to 1, for draws from the priors.
    - minibatches: a label's probability does not depend on what else is in its batch.
    - items: a model whose transitions differ between items says so in `varies_by_item`.
    - start: at the priors' means the right answer beats chance, which is what names the classes.
    - gradients: they are finite, and reach every latent.
    - recovery: SVI finds what a crowd that was simulated from the model is like, within its intervals.
    - device: it would run on a GPU, as it mixes no CPU tensor with the labels. This check needs no GPU.

    The checks normalises, items and start are for classes and levels. The simulated annotators and labels have random
    features, in the fewest columns that the model can read.

    Args:
        annotators: the model to try. It is copied, and stays as it is.
        task: the kind of label that it is for.
        n_classes: the number of classes or levels of the simulated crowds.
        random_state: the seed of the simulations and of the fit.

    Returns:
        A `ModelCheck`, which is true if every check passed. Print it to see a line for each.
    """
    if not isinstance(annotators, AnnotatorModel):
        raise InputError(f"Give an annotator model, such as OneCoin(), not {annotators!r}.")
    if (own := task_part(task, "methods").OWN) is None:
        raise InputError(f"The task {task} takes no annotator model of your own.")
    results = []
    with isolated():
        seed_torch(random_state, torch.device("cpu"))
        design = getattr(own.procedure, "trial", None)
        trial = (
            _ClassTrial(annotators, n_classes, random_state)
            if design is None
            else _Trial(annotators, design, random_state)
        )
        for name in (name for name in _CHECKS if hasattr(trial, name)):
            try:
                passed, seen = getattr(trial, name)()
            except Exception as error:  # the author's own code is what is on trial
                passed, seen = False, f"{type(error).__name__}: {error}"
            results.append((name, bool(passed), seen))
            if not passed:
                break
    return ModelCheck(tuple(results))


class _Trial:
    """The checks of any task. `design(annotators, rng)` gives its model and a small set of labels."""

    most_error = np.inf

    def __init__(self, annotators: AnnotatorModel, design: Callable[..., Any], seed: int) -> None:
        self.annotators, self.seed = annotators, seed
        for widths in sorted(product(range(1, _MOST_FEATURES + 1), repeat=2), key=sum):
            self.widths = widths
            self.model, self.data = self.made(design, seed)
            with suppress(Exception):
                self.log_likelihood(self.draw(), self.data.labels)
                break
        else:  # `shapes` will say why
            self.widths = (1, 1)
            self.model, self.data = self.made(design, seed)
        with torch.no_grad():  # weights that start at 0 would hide their part of the model
            for weight in self.model.parameters():
                weight += 0.1 * torch.randn_like(weight)

    def made(self, design: Callable[..., Any], seed: int) -> tuple[Any, CrowdData]:
        rng = np.random.default_rng(seed)
        model, data = design(copy.deepcopy(self.annotators), rng)[:2]
        labels, (of_annotators, of_labels) = data.annotations, self.widths
        features = {
            "annotator_features": rng.normal(size=(labels.n_annotators, of_annotators)),
            "label_features": rng.normal(size=(labels.n_labels, of_labels)),
        }
        data = CrowdData(labels, **data.arrays() | features)
        return model.build(replace(data.sizes, n_hidden=model.sizes.n_hidden)).eval(), data

    def draw(self) -> Values:
        return {name: site["value"] for name, site in latent_sites(self.model, self.data.labels).items()}

    def log_likelihood(self, values: Values, batch: Batch) -> Tensor:
        return self.model.at(values, self.model.log_likelihood, batch).detach().double().sum()

    def shapes(self) -> tuple[bool, str]:
        if not self.log_likelihood(self.draw(), self.data.labels).isfinite():
            return (
                False,
                "the log likelihood is not finite; for an impossible answer give a large negative number",
            )
        return True, "the log likelihood is finite"

    def minibatches(self) -> tuple[bool, str]:
        values, parts = self.draw(), self.data.batches(len(self.data) // 4, np.random.default_rng(0))
        whole = self.log_likelihood(values, self.data.labels)
        gap = float(abs(sum(self.log_likelihood(values, part) for part in parts) - whole))
        return gap <= _TOLERANCE + 1e-5 * abs(
            float(whole)
        ), f"the log likelihood changes by {gap:.2g} when it is cut into batches"

    def gradients(self) -> tuple[bool, str]:
        values = {name: value.clone().requires_grad_() for name, value in self.draw().items()}
        with LogJoint(values) as whole:
            self.model(self.data.labels)
        for name, value in values.items():
            gradient = _gradient(whole.total, value)
            if not gradient.isfinite().all():
                return False, f"the gradient of {name} is not finite"
            with LogJoint(values, constant=set(values) - {name}) as own:  # its own prior alone
                self.model.draw_latents(self.data.labels)
            if torch.allclose(gradient, _gradient(own.total, value), atol=1e-6):
                return False, f"no gradient reaches {name} from the labels; is it unused, or detached?"
        return True, "they are finite and reach every latent"

    def crowd(self) -> tuple[Any, CrowdData, Values]:
        """A model, a design and latents from which to simulate labels."""
        return self.model, self.data, self.draw()

    def recovery(self) -> tuple[bool, str]:
        with torch.no_grad():
            model, data, values = self.crowd()
            data = data.replace(label=model.at(values, model.simulate, data.labels.without_labels()))
            summary = model.summary(data, true_label_posterior(model, data, [values]))
            true = {
                name: each
                for name, each in summary.of(values).items()
                if model.dims.get(name) == ("annotator",)
            }
        # The weights are the true ones already, so only the latents learn.
        schedule = replace(Schedule.default(data, network=False), learning_rate=0.0)
        stages = Stages(model, data, "svi", schedule, Trainer(self.seed))
        stages.run(None, two_stage=False)
        name, truth = next(iter(true.items()))
        with torch.no_grad():
            walk = over_draws(
                summary.of, GuideDraws(stages.guide, 200, self.seed), max(summary.cost, len(truth))
            )
            draws = torch.cat([found[name] for _, found in walk])
        low, high = draws.quantile(draws.new_tensor([0.05, 0.95]), 0)
        error = float((draws.mean(0) - truth).abs().mean())
        coverage = float(((low - _TOLERANCE <= truth) & (truth <= high + _TOLERANCE)).float().mean())
        # Where all share one value, coverage is all or nothing, and says little.
        covered = coverage >= _LEAST_COVERAGE or error < _ERROR / 3
        seen = f"{name} is off by {error:.3f} on average, and 90% intervals cover it for {coverage:.0%} of annotators"
        return covered and error <= self.most_error, seen

    def device(self) -> tuple[bool, str]:
        """Torch's device "meta" stands in for a GPU. It holds no values, so reading one ends the trial."""
        data, model = self.data.to(_META), copy.deepcopy(self.model)
        model.annotators = copy.deepcopy(self.annotators)
        values = {name: value.to(_META) for name, value in self.draw().items()}
        try:
            with _OneDevice(), LogJoint(values):
                model.build(model.sizes, _META)(data.labels)
        except _WrongDevice as error:
            fault = str(error).splitlines()[0]  # Pyro appends the shapes of the sites.
            return False, f"it would fail on a GPU, because {fault} {DEVICE_ADVICE}"
        except (RuntimeError, NotImplementedError):
            return True, "it reads values back, which would make each step wait for a GPU"
        return True, "it would run on a GPU"


class _ClassTrial(_Trial):
    most_error = _ERROR

    def __init__(self, annotators: AnnotatorModel, n_classes: int, seed: int) -> None:
        self.n_classes = n_classes
        super().__init__(annotators, self.design(*_SIZES), seed)

    def design(self, n_items: int, n_annotators: int, labels_per_item: int) -> Callable[..., Any]:
        return lambda annotators, rng: blank(
            annotators, n_items, n_annotators, self.n_classes, labels_per_item, rng
        )

    def crowd(self) -> tuple[Any, CrowdData, Values]:
        # A prior may well allow a crowd that is near chance, from which nothing can be recovered.
        for seed in range(self.seed, self.seed + 20):
            model, data = self.made(self.design(1000, 30, 6), seed)
            values = {name: site["value"] for name, site in latent_sites(model, data.labels).items()}
            even = torch.full((len(data), self.n_classes), 1 / self.n_classes)
            if model.summary(data, even).of(values)["accuracy"].mean() > 0.35 + 0.65 / self.n_classes:
                break
        return model, data, values

    def log_prob(self, values: Values, batch: Batch, answer: int | None = None) -> Tensor:
        label = batch.label if answer is None else torch.full_like(batch.annotator, answer)
        with Given(values, batch.index):
            return self.model.annotators.log_prob(label, self.model.before_labels(batch)[1])  # type: ignore[arg-type]

    def table(self, values: Values, batch: Batch | None = None) -> Tensor:
        """(L, C, C) from `log_prob` alone."""
        answers = [
            self.log_prob(values, batch or self.data.labels, answer) for answer in range(self.n_classes)
        ]
        return torch.stack(answers, -1).detach().exp()

    def shapes(self) -> tuple[bool, str]:
        values, batch = self.draw(), self.data.labels
        found, wanted = self.log_prob(values, batch), (len(batch.item), self.n_classes)
        if found.shape != wanted:
            return False, f"log_prob gave {tuple(found.shape)}, not (labels, true classes) = {wanted}"
        if not found.isfinite().all():
            return False, "log_prob is not finite; for an impossible answer give a large negative number"
        matrices, table = transitions(self.model, batch, values), self.table(values)
        if matrices.shape != table.shape or (matrices - table).abs().max() > _TOLERANCE:
            return (
                False,
                "log_transition differs from log_prob; its axes are (label, true class, given class)",
            )
        return True, "log_prob gives (labels, true classes)"

    def normalises(self) -> tuple[bool, str]:
        sums = torch.stack([self.table(self.draw()).sum(-1) for _ in range(5)])
        passed = bool((sums - 1).abs().max() <= _TOLERANCE)
        return passed, f"the chances of all answers sum to between {sums.min():.4f} and {sums.max():.4f}"

    def items(self) -> tuple[bool, str]:
        if self.model.annotators.varies_by_item:
            return True, "confusions are averaged over each annotator's items"
        alike = replace(
            self.data.labels, label_features=torch.zeros(len(self.data.labels.item), self.widths[1])
        )
        table, who = self.table(self.draw(), alike), self.data.annotations.annotator
        first = np.unique(who, return_index=True)[1]
        if (table - table[first[who]]).abs().max() > _TOLERANCE:
            return False, "transitions differ between items, so set varies_by_item = True"
        return True, "an annotator's transitions are the same on every item"

    def start(self) -> tuple[bool, str]:
        centre = Guide(self.model, self.data.labels, point=True).median()
        right = float(self.table(centre).diagonal(dim1=1, dim2=2).mean())
        chance = 1 / self.n_classes
        return (
            right > chance + 0.02,
            f"at the priors' means {right:.0%} of answers are right; chance is {chance:.0%}",
        )


class _WrongDevice(RuntimeError):
    pass


class _OneDevice(TorchFunctionMode):
    """Refuses what a GPU would: a call that mixes its tensors with the CPU's, or that makes a numpy array of one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, given = getattr(func, "__name__", ""), [*args, *(kwargs or {}).values()]
        parts = [part for each in given for part in (each if isinstance(each, list | tuple) else [each])]
        there = [part.is_meta for part in parts if isinstance(part, Tensor) and (part.dim() or part.is_meta)]
        allowed = name in _MAY_MIX or (name in ("__getitem__", "__setitem__") and args[0].is_meta)
        if any(there) and (name in ("numpy", "__array__") or not (all(there) or allowed)):
            libraries = tuple(str(Path(str(module.__file__)).parent) for module in (torch, pyro))
            line = next(
                at for at in traceback.extract_stack()[-2::-1] if not at.filename.startswith(libraries)
            )
            what = "makes a numpy array of a tensor" if all(there) else "mixes a tensor on the CPU with one"
            raise _WrongDevice(f"line {line.lineno} of {line.filename} {what} on the device.")
        return func(*args, **kwargs or {})


def _gradient(total: Tensor, value: Tensor) -> Tensor:
    if not total.requires_grad:  # a flat prior
        return torch.zeros_like(value)
    return torch.autograd.grad(total, value, retain_graph=True, materialize_grads=True)[0]
