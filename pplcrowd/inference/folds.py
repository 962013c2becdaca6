"""Cross-fitting: a network for each fold, so that every item has a prediction from one that did not train on it.

A network learns its training items by heart, wrong labels included. Only held-out predictions can be weighed
against the crowd's labels, or used to choose between networks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.two_stage import Schedule

_CHUNK_VALUES = 2_000_000


@dataclass(frozen=True)
class Folds:
    """The items (or sentences) `rows` of the data, each with its number in `fold`."""

    data: CrowdData
    trainer: Trainer
    rows: np.ndarray
    fold: np.ndarray

    def __len__(self) -> int:
        return int(self.fold.max()) + 1

    def held_out(self, number: int) -> np.ndarray:
        return self.rows[self.fold == number]

    def train(
        self,
        name: str,
        number: int,
        objective: nn.Module,
        schedule: Schedule,
        anneal: bool = False,
        most: int | None = None,
    ) -> None:
        """Train the objective's weights on the rows outside fold `number`, or on the first `most` of them."""
        groups = [replace(schedule.weights(objective.parameters()), anneal=anneal)]
        stage = Stage(
            f"{name}, fold {number + 1}",
            schedule.epochs,
            schedule.batch_size,
            groups,
            self.rows[self.fold != number][:most],
        )
        self.trainer.run(objective, self.data, stage)


def over_items(
    function: Callable[[Tensor], Tensor], data: CrowdData, rows: np.ndarray | None = None
) -> Tensor:
    """`function(x)` for the items `rows` (default: all), a chunk at a time."""
    assert data.x is not None
    size = int(np.clip(_CHUNK_VALUES // np.prod(data.x.shape), 8, 4096))
    with isolated(data.device), torch.no_grad():
        return torch.cat([function(data.features(part)) for part in data.split(size, rows=rows)])  # type: ignore[arg-type]
