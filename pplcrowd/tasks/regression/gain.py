"""What one more rating is expected to tell about an item."""

import numpy as np

from pplcrowd.results.result import Result


class RatingGain:
    """The fall in the variance v of the true value: v² / (v + σ²) from a rating with noise σ."""

    width = 128

    def __init__(self, result: Result) -> None:
        labels, table = result.annotations, result.annotators
        self.ids, self.unit = labels.item_ids, labels.item
        noise = table["noise_sd"].to_numpy(float) ** 2
        usable = noise > 0
        noise = np.where(usable, noise, np.median(noise[usable]) if usable.any() else labels.label.var() or 1)
        if "scale" in table:  # someone whose ratings hardly move with the truth tells little about it
            noise = noise / np.maximum(table["scale"].to_numpy(float) ** 2, 1e-6)
        # The bias is taken off a rating only as well as it is known.
        noise = noise * (1 + 1 / table["n_labels"].to_numpy())
        self.noise = np.append(noise, 2 * np.median(noise))
        variance = result.items["sd"].to_numpy(float) ** 2
        # The plain mean has no sd, or one of 0, where an item has one rating or all its ratings are equal.
        unstated = 1 / np.bincount(labels.item, 1 / noise[labels.annotator], labels.n_items)
        self.variance = np.where(variance > 0, variance, unstated) * ~result.has_gold
        self.doubt = self.variance.copy()

    def first(self, units: np.ndarray, annotator: int) -> np.ndarray:
        variance = self.variance[units]
        return variance**2 / (variance + self.noise[annotator])

    def further(self, unit: int, annotators: np.ndarray) -> np.ndarray:
        variance = self.variance[unit]
        return variance**2 / (variance + self.noise[annotators])

    def ask(self, unit: int, annotator: int) -> None:
        self.variance[unit] -= self.further(unit, np.array(annotator))
