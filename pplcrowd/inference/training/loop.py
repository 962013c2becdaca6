"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.data.shards import within
from pplcrowd.errors import TrainingError
from pplcrowd.inference.scope import isolated, random_states, seed_torch, set_random_states
from pplcrowd.inference.training.distributed import Processes
from pplcrowd.inference.training.optimizer import Group, optimizers
from pplcrowd.inference.training.precision import half_dtype, networks_in
from pplcrowd.inference.training.progress import Bar
from pplcrowd.inference.training.resume import Checkpoints, Position
from pplcrowd.models.predictors.networks import backbones
from pplcrowd.results.table_store import under

_STEPS_PER_READ = 25  # reading a loss waits for the device, so short epochs are read several at a time

Record = dict[str, Any]
"""One line of the training history: stage, epoch (counted through the whole fit) and loss."""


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

    Attributes:
        seed: fixes every random number of the fit.
        progress: show a progress bar.
        optimizer: "adam" (AdamW), or "sgd", which has momentum 0.9 and divides the rate by 10 after each third of a
            stage. It may also be a function that makes a torch optimiser from a stage's parameters.
        on_epoch: called as `on_epoch(record, objective)` after every epoch, but for those that a resumed fit skips.
        history: a record of the stage, epoch and loss for each epoch so far.
        mixed_precision: run the modules named `network` in 16 bits.
        world: the processes that share each batch.
        checkpoints: where progress is kept, and from where it resumes.
    """

    seed: int = 0
    progress: bool = False
    optimizer: str | Callable[[list[nn.Parameter]], Any] = "adam"
    on_epoch: Callable[[Record, nn.Module], None] | None = None
    history: list[Record] = field(default_factory=list)
    _seeds_given: int = 0
    mixed_precision: bool = False
    world: Processes = field(default_factory=Processes)
    checkpoints: Checkpoints | None = None
    _bar: Bar | None = None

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
        """Minimise `objective(batch)`, a mean over the batch's items. Leaves it in evaluation mode.

        So that a fit can resume, an objective keeps what it changes in parameters, persistent buffers and
        attributes that are plain numbers, and takes its random numbers from torch's global generator.
        """
        seed = self.next_seed()
        networks = backbones(objective)
        groups = [part for group in stage.groups for part in group.by_rate(networks)]
        if groups and stage.epochs >= 1:
            run = _Run(self, objective, data, replace(stage, groups=groups))
            with isolated(data.device), _training_only(objective, run.parameters):
                seed_torch(seed, data.device)
                run.train(seed)
        objective.eval()

    @contextmanager
    def showing(self, title: str) -> Iterator[None]:
        """One progress bar for all the steps inside, if progress was asked for."""
        if not self.progress or self._bar is not None:
            yield
            return
        self._bar = Bar(title)
        try:
            with self._bar.shown():
                yield
        finally:
            self._bar = None

    def announce(self, name: str) -> None:
        """Name a step of unknown length on the progress bar, if one is shown."""
        if self._bar is not None:
            self._bar.step(name, None, 0)

    @contextmanager
    def bar(self, name: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        """Show a step of `total` units on the progress bar, and give the function that adds one."""
        with self.showing(name):
            yield (lambda: None) if self._bar is None else self._bar.step(name, total, done)


class _Run:
    """One stage while it trains."""

    def __init__(self, trainer: Trainer, objective: nn.Module, data: CrowdData, stage: Stage) -> None:
        self.trainer, self.objective, self.data, self.stage = trainer, objective, data, stage
        kind, self.world = trainer.optimizer, trainer.world
        self.parameters = [parameter for group in stage.groups for parameter in group.parameters]
        self.optimizers = [kind(self.parameters)] if callable(kind) else optimizers(stage.groups, kind)
        self.steps_per_epoch = len(data.split(stage.batch_size, rows=stage.rows))
        self.n_steps = stage.epochs * self.steps_per_epoch
        self.half = half_dtype(data.device) if trainer.mixed_precision else None
        self.scaler = torch.amp.GradScaler(data.device.type, 2.0**12, enabled=self.half == torch.float16)
        self.position = Position()
        self.unread: list[Tensor] = []
        self.first_numbers = _numbers(objective) if trainer.checkpoints else {}

    def train(self, seed: int) -> None:
        trainer, stage, data = self.trainer, self.stage, self.data
        signature = [stage.name, self.n_steps, seed]
        self.world.agree(str(signature), "the stage that they have come to")
        self._resume(signature)
        rng = np.random.default_rng(seed)
        with ExitStack() as stack:
            advance = stack.enter_context(trainer.bar(stage.name, self.n_steps, self.position.step))
            if self.position.step == self.n_steps:
                return
            if self.half is not None:
                stack.enter_context(networks_in(self.half, self.objective, data.device))
            forward = self.world.parallel(self.objective, self.parameters)
            total = torch.full((), self.position.total, device=data.device)
            for epoch in range(stage.epochs):
                parts = data.split(stage.batch_size, rng, stage.rows)
                for step in range(self.position.step - epoch * self.steps_per_epoch, len(parts)):
                    total += self._step(forward, parts[step], (epoch + step / len(parts)) / stage.epochs)
                    self.position.step += 1
                    advance()
                    if step == len(parts) - 1:
                        self._end_epoch(total / len(parts))
                        total.zero_()
                    self._keep(total)

    def _step(self, forward: nn.Module, rows: np.ndarray, done: float) -> Tensor:
        """`done` is the share of the stage that has passed."""
        among = len(self.data if self.stage.rows is None else self.stage.rows)
        if self.world.size > 1:
            batch, shard = self.world.shard(self.data, rows, among)
            with within(shard):
                loss = shard.weight * forward(batch)
        elif self.stage.rows is None and self.steps_per_epoch == 1:
            loss = forward(self.data.full())
        else:
            loss = forward(self.data.batch(rows, among))
        self.scaler.scale(loss).backward()
        for parameter in self.parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:  # as from an embedding layer
                parameter.grad = parameter.grad.to_dense()
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                if "rate" in group:
                    group["lr"] = group["rate"](done)
            self.scaler.step(optimizer)
        for parameter in self.parameters:
            parameter.grad = None
        self.scaler.update()
        return loss.detach()

    def _end_epoch(self, loss: Tensor) -> None:
        self.unread.append(loss)
        on_epoch, finished = self.trainer.on_epoch, self.position.step == self.n_steps
        # Every process must read at the same steps, and only some may have a callback.
        watched = on_epoch is not None or self.world.size > 1
        if watched or finished or (len(self.unread) + 1) * self.steps_per_epoch > _STEPS_PER_READ:
            self._read()
        if finished:
            self.world.share_buffers(self.objective)
        if on_epoch is not None:
            on_epoch(self.trainer.history[-1], self.objective.eval())
            self.objective.train()

    def _read(self) -> None:
        if self.unread:
            for loss in self.world.gather(torch.stack(self.unread)).mean(0).tolist():
                self.position.losses.append(self.trainer.record(self.stage.name, loss)["loss"])
            self.unread.clear()

    def _resume(self, signature: list[Any]) -> None:
        if self.trainer.checkpoints is None:
            return
        own = self.objective.state_dict(keep_vars=True).values()
        weights = {id(t): t for t in (*own, *self.parameters) if isinstance(t, Tensor)}
        self.position, running = self.trainer.checkpoints.begin(
            signature, {f"weight/{number}": tensor for number, tensor in enumerate(weights.values())}
        )
        generators = {
            name: states[self.world.rank % len(states)].clone()
            for name, states in under("random/", running).items()
        }
        set_random_states(generators, self.data.device)
        for number, optimizer in enumerate(self.optimizers):
            for name, tensor in under(f"moment/{number}/", running).items():
                place, key = name.split("/")
                parameter = self.parameters[int(place)]
                like = (
                    tensor.to(parameter.device)
                    if key == "step"
                    else torch.empty_like(parameter).copy_(tensor)
                )
                optimizer.state[parameter][key] = like
        if self.position.scaler:
            self.scaler.load_state_dict(self.position.scaler)
        for name, value in self.position.counters.items():
            owner, _, attribute = name.rpartition(".")
            setattr(self.objective.get_submodule(owner), attribute, value)
        for loss in self.position.losses:
            self.trainer.record(self.stage.name, loss)

    def _keep(self, total: Tensor) -> None:
        checkpoints, finished = self.trainer.checkpoints, self.position.step == self.n_steps
        if checkpoints is not None and checkpoints.due(self.position.step, finished):
            self._read()
            self.position.total = float(self.world.gather(total).mean())
            self.position.counters = dict(_numbers(self.objective).items() - self.first_numbers.items())
            self.position.scaler = self.scaler.state_dict()
            checkpoints.keep(self.position, {} if finished else self._running())

    def _running(self) -> dict[str, Tensor]:
        """What an unfinished stage needs beside its weights: each process's generators, and the optimisers' state."""
        found = {
            f"random/{name}": self.world.gather(state)
            for name, state in random_states(self.data.device).items()
        }
        for number, optimizer in enumerate(self.optimizers):
            for place, parameter in enumerate(self.parameters):
                found |= {
                    f"moment/{number}/{place}/{key}": value
                    for key, value in optimizer.state.get(parameter, {}).items()
                }
        return found


def _numbers(objective: nn.Module) -> dict[str, float]:
    return {
        f"{owner}.{name}": value
        for owner, module in objective.named_modules()
        for name, value in vars(module).items()
        if type(value) in (int, float) and not name.startswith("_")
    }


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
