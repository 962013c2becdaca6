"""A fitted predictor as a plain torch module from a tensor to a tensor, with no `Batch` and no Pyro."""

from typing import Any

from torch import Tensor, nn

from pplcrowd.models.predictors.regressors import Regressor


class Probabilities(nn.Module):
    """(B, C) from a predictor that has `classify`."""

    def __init__(self, predictor: Any) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, x: Tensor) -> Tensor:
        return self.predictor.classify(x)[0].softmax(-1)


class UserUnits(nn.Module):
    """(B,) in the user's units."""

    def __init__(self, predictor: Regressor) -> None:
        super().__init__()
        self.network, self.offset, self.gain = predictor.network, predictor.offset, predictor.gain

    def forward(self, x: Tensor) -> Tensor:
        return self.offset + self.gain * self.network(x).double()
