"""The one training loop."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.data.shards import within
from pplcrowd.errors import TrainingError
from pplcrowd.inference.scope import isolated, random_states, seed_torch, set_random_states
from pplcrowd.inference.training.capture import CapturedStep, capture, fingerprint, obstacle
from pplcrowd.inference.training.distributed import Processes
from pplcrowd.inference.training.optimizer import Group, Optimizer
from pplcrowd.inference.training.precision import half_dtype, networks_in
from pplcrowd.inference.training.progress import Bar
from pplcrowd.inference.training.resume import Checkpoints, Position
from pplcrowd.inference.training.tape import NotRepeatable
from pplcrowd.models.predictors.networks import backbones

_STEPS_PER_READ = 25  # reading a loss waits for the device, so short epochs are read several at a time
_log = logging.getLogger(__name__)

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
            stage. It may also be a function that makes an object like `Optimizer` from a stage's groups.
        on_epoch: called as `on_epoch(record, objective)` after every epoch, but for those that a resumed fit skips.
        history: a record of the stage, epoch and loss for each epoch so far.
        mixed_precision: run the modules named `network` in 16 bits.
        world: the processes that share each batch.
        checkpoints: where progress is kept, and from where it resumes.
    """

    seed: int = 0
    progress: bool = False
    optimizer: str | Callable[[Sequence[Group]], Any] = "adam"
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
        So that its steps can be captured, it weighs labels by `batch.weight`; `capture.py` has the other rules.
        """
        seed = self.next_seed()
        kind, networks = self.optimizer, backbones(objective)
        groups = [part for group in stage.groups for part in group.by_rate(networks)]
        optimizer = kind(groups) if callable(kind) else Optimizer(groups, kind)
        if optimizer.parameters and stage.epochs >= 1:
            with isolated(data.device), _training_only(objective, optimizer.parameters):
                seed_torch(seed, data.device)
                _Run(self, objective, data, stage, optimizer).train(seed)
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

    def __init__(
        self, trainer: Trainer, objective: nn.Module, data: CrowdData, stage: Stage, optimizer: Optimizer
    ) -> None:
        self.trainer, self.objective, self.data, self.stage = trainer, objective, data, stage
        self.optimizer, self.world = optimizer, trainer.world
        self.steps_per_epoch = len(data.split(stage.batch_size, rows=stage.rows))
        self.n_steps = stage.epochs * self.steps_per_epoch
        self.half = half_dtype(data.device) if trainer.mixed_precision else None
        self.scaler = torch.amp.GradScaler(data.device.type, 2.0**12, enabled=self.half == torch.float16)
        self.position = Position()
        self.unread: list[Tensor] = []
        self.captured: dict[int, CapturedStep] = {}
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
            untried = self._may_capture()
            if self.half is not None:
                stack.enter_context(networks_in(self.half, self.objective, data.device))
            forward = self.world.parallel(self.objective, self.optimizer.parameters)
            total = torch.full((), self.position.total, device=data.device)
            for epoch in range(stage.epochs):
                parts = data.split(stage.batch_size, rng, stage.rows)
                for step in range(self.position.step - epoch * self.steps_per_epoch, len(parts)):
                    # The first step is always eager, as a module may set itself up in it.
                    if untried and self.position.step:
                        untried = False
                        self._capture()
                    total += self._step(forward, parts[step], (epoch + step / len(parts)) / stage.epochs)
                    self.position.step += 1
                    advance()
                    if step == len(parts) - 1:
                        self._end_epoch(total / len(parts))
                        total.zero_()
                    self._keep(total)

    def _may_capture(self) -> bool:
        reason = obstacle(self.objective, self.data, self.n_steps, self.steps_per_epoch)
        reason = "it is shared between processes" if self.world.size > 1 else reason
        reason = "its optimiser is the user's" if callable(self.trainer.optimizer) else reason
        if reason is not None:
            self._run_eagerly(reason)
        return reason is None

    def _capture(self) -> None:
        parts = self.data.split(self.stage.batch_size, rows=self.stage.rows)
        try:
            self.captured = capture(self.objective, self._gradients, self.data, parts, self.half is not None)
            _log.info("The stage %r is captured.", self.stage.name)
        except NotRepeatable as reason:
            self._run_eagerly(str(reason))

    def _run_eagerly(self, reason: str) -> None:
        self.captured = {}
        _log.info("The stage %r runs eagerly, because %s.", self.stage.name, reason)

    def _gradients(self, batch: Batch) -> list[Tensor | None]:
        loss = self.objective(batch)
        gradients = torch.autograd.grad(self.scaler.scale(loss), self.optimizer.parameters, allow_unused=True)
        # The scaler divides gradients in place, and autograd may give two parameters the same tensor.
        own = self.scaler.is_enabled()
        return [loss.detach(), *(each.clone() if own and each is not None else each for each in gradients)]

    def _backward(self, forward: nn.Module, rows: np.ndarray) -> Tensor:
        """The loss of a batch. It leaves the gradients in the parameters."""
        captured = self.captured.get(len(rows))
        if captured is not None and captured.takes(rows):
            loss, *gradients = captured(rows)
            for parameter, gradient in zip(self.optimizer.parameters, gradients, strict=True):
                parameter.grad = gradient
            return loss  # type: ignore[return-value]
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
        return loss.detach()

    def _step(self, forward: nn.Module, rows: np.ndarray, done: float) -> Tensor:
        loss = self._backward(forward, rows)
        self.scaler.step(self.optimizer, done)  # type: ignore[arg-type]
        for parameter in self.optimizer.parameters:
            parameter.grad = None
        self.scaler.update()
        return loss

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
            before = fingerprint(self.objective.eval()) if self.captured else None
            on_epoch(self.trainer.history[-1], self.objective.eval())
            if self.captured and fingerprint(self.objective) != before:
                self._run_eagerly("the callback has changed the model")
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
        weights = {id(t): t for t in (*own, *self.optimizer.parameters) if isinstance(t, Tensor)}
        self.position, generators = self.trainer.checkpoints.begin(
            signature,
            {f"weight/{number}": tensor for number, tensor in enumerate(weights.values())},
            {f"moment/{number}": tensor for number, tensor in enumerate(self.optimizer.state())},
        )
        set_random_states(generators, self.data.device)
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
            checkpoints.keep(self.position, None if finished else random_states(self.data.device))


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
