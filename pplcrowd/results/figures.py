"""The figures of a fit that its reader asks for first, each with a 90% interval and what it rests on."""

from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

GOLD, MODEL = "gold", "model"
"""What an interval rests on: gold that was drawn at random, or the assumption that the model is right."""


@dataclass(frozen=True)
class Figure:
    name: str
    """What is measured, such as "accuracy"."""
    value: float
    low: float
    high: float
    basis: str
    """`GOLD` or `MODEL`."""


@dataclass(frozen=True)
class Figures:
    """A figure is None where the task or the method cannot give it."""

    shares: pd.DataFrame | None = None
    """share, share_low and share_high, as shares.csv."""
    shares_basis: str = MODEL
    label_quality: Figure | None = None
    """Of the inferred labels of all the items, those fixed by gold included."""
    model_quality: Figure | None = None
    """Of the predictions for new items that are like the fitted ones."""

    def to_json(self) -> dict[str, Any]:
        """Without the shares' index, which follows from the classes."""
        stored: dict[str, Any] = {"shares_basis": self.shares_basis}
        if self.shares is not None:
            stored["shares"] = self.shares.to_dict("list")
        for name in ("label_quality", "model_quality"):
            if (figure := getattr(self, name)) is not None:
                stored[name] = asdict(figure)
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any], index: pd.Index) -> "Figures":
        shares = pd.DataFrame(stored["shares"], index) if "shares" in stored else None
        qualities = {
            name: Figure(**stored[name]) for name in ("label_quality", "model_quality") if name in stored
        }
        return cls(shares, stored["shares_basis"], **qualities)
