"""Captured steps: a stage's loss and gradients are recorded once, and replayed for each later batch.

A GPU replays a CUDA graph, and a CPU a tape. Both need fixed shapes. The batches of a stage have at most two
sizes, which get a recording each, and their labels are padded to a fixed number with labels of weight 0.

Any objective may be tried. It is run eagerly if it reads a value back, changes its own attributes or draws from
Python's or numpy's random numbers, and also unless the replay of a trial batch gives the eager loss and gradients.
The trials leave no trace, so a fit differs from an eager one by rounding only.
"""

import math
import os
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.inference.scope import random_states, set_random_states
from pplcrowd.inference.training import tape
from pplcrowd.inference.training.cuda_graph import CudaGraphs
from pplcrowd.inference.training.tape import Function, NotRepeatable

LEAST_STEPS = 60
"""Recording and checking take about as long as replaying this many steps saves."""
_SPARE_LABELS = 4.0  # standard deviations of a batch's number of labels; a batch with still more runs eagerly

_deferred: ContextVar[list[Callable[[], None]] | None] = ContextVar("deferred", default=None)

Gradients = Callable[[Batch], Sequence[Tensor | None]]
"""Gives the loss of a batch, followed by its gradient in each parameter that is trained."""


def before_step(function: Callable[[], None]) -> None:
    """Call `function` now or, if this step is being recorded, before each replay of it.

    An objective calls this first, for Python that must run at every step, such as counting. What `function` has
    to say to the rest of the step, it writes into tensors in place.
    """
    waiting = _deferred.get()
    if waiting is None:
        function()
    else:
        waiting.append(function)


def obstacle(objective: nn.Module, data: CrowdData, n_steps: int, steps_per_epoch: int) -> str | None:
    """Why a stage is not worth a trial, if there is a reason."""
    modules = list(objective.modules())
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    hooks = [hook for each in modules for kind in kinds for hook in getattr(each, kind).values()]
    generators = (np.random.Generator, np.random.RandomState, random.Random)
    reasons = {
        "PPLCROWD_EAGER is set": os.environ.get("PPLCROWD_EAGER", "0") not in ("", "0"),
        "it is short": n_steps < LEAST_STEPS,
        "the device is neither a CPU nor CUDA": data.device.type not in ("cpu", "cuda"),
        "its batches of sequences differ in shape": data.lengths is not None and steps_per_epoch > 1,
        "its features are sparse": data.sparse,
        "a module has set eager = True": any(getattr(each, "eager", False) is True for each in modules),
        "a module has hooks": any(
            not str(getattr(hook, "__module__", "")).startswith("pplcrowd.") for hook in hooks
        ),
        "a module has a random generator of its own": any(
            isinstance(value, generators) for each in modules for value in vars(each).values()
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class CapturedStep:
    """The step for batches of `size` of the items `rows`. Making it raises `NotRepeatable` if it fails a trial."""

    def __init__(
        self,
        objective: nn.Module,
        gradients: Gradients,
        data: CrowdData,
        rows: np.ndarray,
        size: int,
        record: Callable[[Function, torch.device], Function],
        half: bool,
    ) -> None:
        self.objective, self.data, self.among = objective, data, len(rows)
        self.whole = data.batch(rows, len(rows)) if size == len(rows) else None
        self.n_labels = _room_for_labels(data.counts[rows], size)
        self.index = torch.zeros(size, dtype=torch.int64, device=data.device)
        self.x: Tensor | None = None
        self.preparations: list[Callable[[], None]] = []

        checked = recorded = rows
        if self.whole is None:  # The items with the fewest labels get the most padding.
            checked = rows[np.argsort(data.counts[rows], kind="stable")[:size]]
            recorded = np.random.default_rng(0).choice(rows, size, replace=False)
        with self._trial():
            expected = gradients(data.batch(checked, self.among))
        # Recording with other weights, items and noise exposes any value that the recording takes for a constant.
        with self._trial() as self.preparations, _nudged(objective):
            torch.rand(1, device=data.device)
            self._load(recorded)
            self.replay = record(lambda: self._once(gradients), data.device)
        with self._trial():
            self._load(checked)
            _compare(self.replay(), expected, 0.05 if half else 0.01 if data.device.type == "cuda" else 0.001)

    def takes(self, rows: np.ndarray) -> bool:
        return self.whole is not None or self.data.counts[rows].sum() <= self.n_labels

    def __call__(self, rows: np.ndarray) -> Sequence[Tensor | None]:
        """The loss and the gradients, which the next call may overwrite."""
        self._load(rows)
        for prepare in self.preparations:
            prepare()
        return self.replay()

    def _load(self, rows: np.ndarray) -> None:
        if self.whole is None:
            self.index.copy_(torch.from_numpy(rows), non_blocking=True)
        if self.data.streamed:
            x = self.data.features(rows)
            self.x = x.clone() if self.x is None else self.x.copy_(x)  # type: ignore[union-attr, arg-type]

    def _once(self, gradients: Gradients) -> Sequence[Tensor | None]:
        self.preparations.clear()  # A CUDA graph runs the step more than once before it has a recording.
        batch = self.data.padded(self.index, self.n_labels, self.among) if self.whole is None else self.whole
        return gradients(replace(batch, host_annotator=None, x=batch.x if self.x is None else self.x))

    @contextmanager
    def _trial(self) -> Iterator[list[Callable[[], None]]]:
        """Undo what a step does to the buffers and the random state, and refuse one that does more."""
        device, waiting = self.data.device, []  # type: ignore[var-annotated]
        buffers = [(buffer, buffer.clone()) for buffer in self.objective.buffers() if buffer.is_contiguous()]
        attributes = [
            (held, dict(held)) for each in self.objective.modules() for held in (vars(each), each._buffers)
        ]
        states, before = random_states(device), fingerprint(self.objective)
        host_states = random.getstate(), np.random.get_state()
        token = _deferred.set(waiting)
        try:
            yield waiting
            if fingerprint(self.objective) != before:
                raise NotRepeatable("it changes a module's attributes")
            if pickle.dumps((random.getstate(), np.random.get_state())) != pickle.dumps(host_states):
                raise NotRepeatable("it draws from Python's or numpy's random numbers")
        finally:
            _deferred.reset(token)
            set_random_states(states, device)
            random.setstate(host_states[0])
            np.random.set_state(host_states[1])
            for held, values in attributes:
                held.update(values)
            with torch.no_grad():
                for buffer, saved in buffers:
                    buffer.copy_(saved)


def capture(
    objective: nn.Module, gradients: Gradients, data: CrowdData, parts: list[np.ndarray], half: bool
) -> dict[int, CapturedStep]:
    """A step for each size among `parts`, the batches of one epoch. Raises `NotRepeatable` if one fails."""
    rows, sizes = np.concatenate(parts), sorted({len(part) for part in parts})
    try:
        record = _recorder(objective, data.device)
        return {size: CapturedStep(objective, gradients, data, rows, size, record, half) for size in sizes}
    except NotRepeatable:
        raise
    except Exception as error:  # If the fault is the objective's own, the next eager step raises it again.
        raise NotRepeatable(f"its trial raised {type(error).__name__}: {error}") from error


def _recorder(objective: nn.Module, device: torch.device) -> Callable[[Function, torch.device], Function]:
    return CudaGraphs(objective.parameters()).record if device.type == "cuda" else tape.record


def fingerprint(objective: nn.Module) -> list[Any]:
    """All that a recording takes to be fixed: the modules' attributes, and where their tensors lie."""
    marks: list[Any] = [
        (t.data_ptr(), t.requires_grad) for t in (*objective.parameters(), *objective.buffers())
    ]
    for module in objective.modules():
        for name, value in vars(module).items():
            if name == "training":  # A frozen layer may put itself into evaluation mode at each call.
                continue
            if isinstance(value, Tensor):
                marks.append((id(value), value._version))
            elif isinstance(value, list | dict | set):
                marks.append(len(value))
            else:
                marks.append(repr(value) if isinstance(value, int | float | str) else id(value))
    return marks


def _room_for_labels(counts: np.ndarray, size: int) -> int:
    """How many labels nearly every batch of `size` items stays within, given each item's number of them."""
    if counts.min() == counts.max():
        return size * int(counts[0])
    most = min(size * counts.max(), size * counts.mean() + _SPARE_LABELS * counts.std() * size**0.5)
    return math.ceil(1.02 * most)  # With this much padding, any effect that it has shows in the trial.


@contextmanager
def _nudged(objective: nn.Module) -> Iterator[None]:
    weights = [
        (each.detach(), each.detach().clone()) for each in objective.parameters() if each.requires_grad
    ]
    try:
        for weight, _ in weights:
            weight.mul_(0.9)
        yield
    finally:
        for weight, values in weights:
            weight.copy_(values)


def _compare(found: Sequence[Tensor | None], expected: Sequence[Tensor | None], tolerance: float) -> None:
    """Each gradient must agree to `tolerance` of its norm, and the loss more closely, as it is rounded less."""
    if [each is None for each in found] == [each is None for each in expected]:
        pairs = [(a.to_dense(), b.to_dense()) for a, b in zip(found, expected, strict=True) if a is not None]  # type: ignore[union-attr]
        norms = torch.stack([torch.stack([(a - b).norm(), b.norm()]).float() for a, b in pairs]).cpu()
        gaps, sizes = norms.unbind(1)
        # A gradient that is 0 in exact arithmetic, as a bias's is before batch normalisation, is all rounding.
        allowed = tolerance * (sizes[1:] + 0.01 * sizes[1:].norm())
        if gaps[0] <= 0.02 * tolerance * (1 + sizes[0]) and (gaps[1:] <= allowed).all():
            return
    raise NotRepeatable("its replay on a padded batch does not give the eager loss and gradients")
