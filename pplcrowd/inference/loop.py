"""The one training loop."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import TrainingError
from pplcrowd.inference.scope import isolated, seed_torch

_STEPS_PER_READ = 25  # reading a loss waits for the device, so short epochs are read several at a time

Record = dict[str, Any]
"""One line of the training history: stage, epoch (counted through the whole fit) and loss."""


@dataclass(frozen=True)
class Group:
    """Parameters that share a learning rate."""

    parameters: Iterable[nn.Parameter]
    learning_rate: float
    weight_decay: float = 0.0
    anneal: bool = False
    """Lower the rate to 0 along a half cosine, so that the stage ends at an optimum and not near one."""
    adaptive: bool = False
    """Use Adam even where the trainer's optimiser is SGD, as latents need."""


@dataclass(frozen=True)
class Stage:
    """Epochs in which some parameters train and all others stand still."""

    name: str
    epochs: int
    batch_size: int
    groups: Sequence[Group]
    rows: np.ndarray | None = None
    """The items to train on; all by default."""


@dataclass
class Trainer:
    """Runs the stages of one fit, and keeps their history.

    `optimizer` is "adam" (AdamW), or "sgd": momentum 0.9, with the rate divided by 10 after a third and
    after two thirds of each stage. `on_epoch(record, objective)` is called after every epoch.
    """

    seed: int = 0
    progress: bool = False
    optimizer: str = "adam"
    on_epoch: Callable[[Record, nn.Module], None] | None = None
    history: list[Record] = field(default_factory=list)
    _seeds_given: int = 0

    def next_seed(self) -> int:
        """A new seed on each call, fixed by `seed` and the number of calls before."""
        self._seeds_given += 1
        return int(np.random.SeedSequence([self.seed, self._seeds_given]).generate_state(1)[0])

    def record(self, stage: str, loss: float) -> Record:
        """Add a line to the history; a loss that is not finite stops the fit."""
        if not math.isfinite(loss):
            raise TrainingError(
                f"The loss became {loss} in epoch {len(self.history) + 1} ({stage}). Lower learning_rate, "
                "and check that the features and the network's outputs are finite."
            )
        self.history.append({"stage": stage, "epoch": len(self.history) + 1, "loss": loss})
        return self.history[-1]

    def run(self, objective: nn.Module, data: CrowdData, stage: Stage) -> None:
        """Minimise `objective(batch)`. Leaves it in evaluation mode."""
        seed = self.next_seed()
        groups = [(group, [p for p in group.parameters if p.requires_grad]) for group in stage.groups]
        groups = [(group, parameters) for group, parameters in groups if parameters]
        if not groups or stage.epochs < 1:
            objective.eval()
            return
        optimizers = _Optimizers(groups, self.optimizer, data.device)
        steps_per_epoch = len(data.split(stage.batch_size, rows=stage.rows))
        epochs_per_read = 1 if self.on_epoch else max(1, _STEPS_PER_READ // steps_per_epoch)
        unread: list[Tensor] = []
        with (
            isolated(data.device),
            _training_only(objective, [p for _, parameters in groups for p in parameters]),
            self.bar(stage.name, stage.epochs * steps_per_epoch) as advance,
        ):
            seed_torch(seed, data.device)
            rng = np.random.default_rng(seed)
            for epoch in range(stage.epochs):
                total = torch.zeros((), device=data.device)
                for step, batch in enumerate(data.batches(stage.batch_size, rng, stage.rows)):
                    loss = objective(batch)
                    loss.backward()
                    optimizers.step((epoch + step / steps_per_epoch) / stage.epochs)
                    total += loss.detach()
                    advance()
                unread.append(total / steps_per_epoch)
                if len(unread) == epochs_per_read or epoch == stage.epochs - 1:
                    records = [self.record(stage.name, loss) for loss in torch.stack(unread).tolist()]
                    unread.clear()
                    if self.on_epoch:
                        self.on_epoch(records[-1], objective.eval())
                        objective.train()

    @contextmanager
    def bar(self, name: str, total: int) -> Iterator[Callable[[], None]]:
        """A progress bar on stderr, if asked for; gives the function that advances it."""
        if not self.progress:
            yield lambda: None
            return
        columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bars:
            task = bars.add_task(name, total=total)
            yield lambda: bars.advance(task)


class _Optimizers:
    """Adam and SGD side by side, with each group's rate set from how far the stage has come."""

    def __init__(
        self, groups: list[tuple[Group, list[nn.Parameter]]], kind: str, device: torch.device
    ) -> None:
        adam: list[dict[str, Any]] = []
        sgd: list[dict[str, Any]] = []
        for group, parameters in groups:
            stepped = kind == "sgd" and not group.adaptive
            options = {"params": parameters, "lr": group.learning_rate, "weight_decay": group.weight_decay}
            schedule = _tenths if stepped else _cosine if group.anneal else _constant
            (sgd if stepped else adam).append(options | {"peak": group.learning_rate, "schedule": schedule})
        self.optimizers: list[torch.optim.Optimizer] = []
        if adam:
            fused = device.type in ("cpu", "cuda") and all(
                p.is_contiguous() for g in adam for p in g["params"]
            )
            self.optimizers.append(torch.optim.AdamW(adam, betas=(0.9, 0.99), fused=fused))
        if sgd:
            self.optimizers.append(torch.optim.SGD(sgd, momentum=0.9))

    def step(self, done: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * group["schedule"](done)
            optimizer.step()
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    parameter.grad = None


def _constant(done: float) -> float:
    return 1.0


def _cosine(done: float) -> float:
    return 0.5 + 0.5 * math.cos(math.pi * done)


def _tenths(done: float) -> float:
    return 0.1 ** int(3 * done)


@contextmanager
def _training_only(objective: nn.Module, trained: list[nn.Parameter]) -> Iterator[None]:
    """Training mode, with no gradient spent on the parameters that stand still."""
    chosen = {id(parameter) for parameter in trained}
    held = [p for p in objective.parameters() if p.requires_grad and id(p) not in chosen]
    for parameter in held:
        parameter.requires_grad_(False)
    objective.train()
    try:
        yield
    finally:
        objective.eval()
        for parameter in held:
            parameter.requires_grad_(True)
