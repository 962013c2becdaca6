"""What a fitted method is given to infer the true labels of items that came after the fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.summary import evaluation_batches
from pplcrowd.models.label_model import Values
from pplcrowd.results.result import Result


@dataclass(frozen=True)
class NewItems:
    """A fit and some new labels. `Method.label_new` gets it inside `isolated` and `no_grad`."""

    result: Result
    model: nn.Module | None
    latents: Values
    data: CrowdData
    """The new labels in the fit's classes, with their features if any were given, and any gold that the fit had
    for them. The fit's annotators keep their numbers, and newcomers follow."""

    @property
    def n_known(self) -> int:
        """The number of the first newcomer."""
        return self.result.annotations.n_annotators

    @property
    def predictor(self) -> Any:
        """The model for new items, of a fit that had features."""
        assert self.model is not None
        return self.model.predictor

    def by_annotator(self, fitted: np.ndarray, newcomer: Any = None) -> np.ndarray:
        """`fitted`, a row for each of the fit's annotators, and then one for each newcomer: by default the mean."""
        row = fitted.mean(0) if newcomer is None else newcomer
        shape = (self.data.sizes.n_annotators - self.n_known, *fitted.shape[1:])
        return np.concatenate([fitted, np.broadcast_to(row, shape).astype(fitted.dtype)])

    def over_features(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function(x)` for every item, in batches."""
        return torch.cat([function(batch.x) for batch in evaluation_batches(self.data, 1)])  # type: ignore[arg-type]
