"""Going on with a fit that was stopped.

A fit is a deterministic sequence of stages with deterministic code between them, so it resumes by running
again: a stage that was kept as finished is replaced by its end state, the one that was running goes on from its
last kept step, and whatever was not kept is computed anew and comes out the same.
"""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from safetensors.torch import load, save
from torch import Tensor

from pplcrowd.inference.training.distributed import Processes

INTERVAL = 10.0
"""Seconds before the first snapshot, so that short fits write nothing, and at least between later ones."""
WORK_PER_WRITE = 25.0
"""A snapshot must save this many times the time that it takes to write."""
_BYTES_PER_SECOND = 2e8  # assumed of the disk
_STEPS_PER_VOTE = 10  # several processes must agree on when to write, which takes a message


class SnapshotStore(Protocol):
    """Where snapshots are kept, one for each stage."""

    def read(self, number: int) -> bytes:
        """Empty if there is none."""

    def write(self, number: int, snapshot: bytes) -> None: ...


@dataclass
class Position:
    """How far a stage has come."""

    step: int = 0
    losses: list[float] = field(default_factory=list)
    """Of the finished epochs."""
    total: float = 0.0
    """The summed loss of the steps since."""
    counters: dict[str, float] = field(default_factory=dict)
    """The objective's plain numbers that the stage has changed."""
    scaler: dict[str, float] = field(default_factory=dict)
    """The state of float16's loss scaling."""


class Checkpoints:
    """Decides when a fit's state is worth keeping, and turns it into bytes and back. Rank 0 has the store."""

    def __init__(self, store: SnapshotStore, world: Processes) -> None:
        self.store, self.world = store, world
        self._number = 0
        self._began = self._kept = self._stage_began = time.monotonic()
        self._write_time = 0.0

    def begin(
        self, signature: list[Any], weights: Mapping[str, Tensor]
    ) -> tuple[Position, dict[str, Tensor]]:
        """Start the next stage. If it was kept, fill in its weights, and give what else `keep` was given."""
        self._number += 1
        self._signature = [*signature, [[name, list(tensor.shape)] for name, tensor in weights.items()]]
        self._weights = weights
        self._stage_began, self._is_stored = time.monotonic(), False
        snapshot = self.world.from_first(self.store.read(self._number) if self.world.rank == 0 else b"")
        tensors = load(snapshot) if snapshot else {}
        meta = json.loads(tensors.pop("json").numpy().tobytes()) if tensors else {}
        if meta.get("signature") != json.loads(json.dumps(self._signature)):
            return Position(), {}  # rounding on another device has sent the fit another way
        with torch.no_grad():
            for name, tensor in weights.items():
                if name in tensors:
                    tensor.copy_(tensors.pop(name))
        self._is_stored = True
        return Position(**meta["position"]), tensors

    def due(self, step: int, finished: bool) -> bool:
        if self.world.size > 1 and step % _STEPS_PER_VOTE and not finished:
            return False
        now = time.monotonic()
        if finished:
            cost = 0.005 + sum(tensor.nbytes for tensor in self._weights.values()) / _BYTES_PER_SECOND
            worth_it = now - self._stage_began >= WORK_PER_WRITE * cost
            due = self._is_stored or (now - self._began >= INTERVAL and worth_it)
        else:
            due = now - self._kept >= max(INTERVAL, WORK_PER_WRITE * self._write_time)
        return bool(self.world.from_first(b"due" * due))

    def keep(self, position: Position, running: Mapping[str, Tensor]) -> None:
        """Write the stage's state. A finished one needs only its weights."""
        began, tensors = time.monotonic(), {**self._weights, **running}
        if self.world.rank == 0:
            meta = json.dumps({"signature": self._signature, "position": vars(position)})
            tensors["json"] = torch.frombuffer(bytearray(meta.encode()), dtype=torch.uint8)
            layout = torch.contiguous_format
            copies = {
                name: t.detach().to("cpu", copy=True, memory_format=layout) for name, t in tensors.items()
            }
            self.store.write(self._number, save(copies))
        self._kept, self._is_stored = time.monotonic(), True
        self._write_time = self._kept - began
