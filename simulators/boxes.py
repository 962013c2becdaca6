"""Images with objects in them, and a simulated crowd that draws boxes round them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

CORNERS = ["x_min", "y_min", "x_max", "y_max"]
CLASSES = np.array(["bird", "cat", "dog"])


class BoxCrowd(NamedTuple):
    labels: pd.DataFrame
    """item, annotator, label and the corners, which are NaN where someone saw an image and drew nothing."""
    gold: pd.DataFrame
    """The same for the true objects, with no annotator."""
    annotators: pd.DataFrame
    """Each one's true recall, precision and mean_iou over all that they drew, and their noise and bias."""


def simulate_boxes(
    n_images: int = 60, n_annotators: int = 8, per_image: int = 4, n_objects: float = 3, seed: int = 0
) -> BoxCrowd:
    """Annotators get worse with their number: they miss, invent and confuse more objects, and draw less exactly.

    Each also draws all their boxes too large or too small. Images are 1,000 pixels square and have `n_objects` objects
    on average.
    """
    rng, worse = np.random.default_rng(seed), np.linspace(0, 1, n_annotators)
    finds = 0.95 - 0.5 * worse
    invents = 0.02 + 0.2 * worse
    confuses = 0.02 + 0.25 * worse
    noise = 0.015 + 0.06 * worse
    bias = 0.03 * (-1.0) ** np.arange(n_annotators)

    def anywhere(n: int) -> np.ndarray:
        low = rng.uniform(30, 830, (n, 2))
        return np.hstack([low, low + rng.uniform(40, 130, (n, 2))])

    rows, gold, record, nothing = [], [], [], [(None, *[np.nan] * 4)]
    for image in (f"img{number:04}" for number in range(n_images)):
        true = anywhere(rng.poisson(n_objects))
        kinds, size = rng.integers(3, size=len(true)), np.tile(true[:, 2:] - true[:, :2], 2)
        gold += [(image, *row) for row in list(zip(CLASSES[kinds], *true.T, strict=True)) or nothing]
        for who in rng.choice(n_annotators, per_image, replace=False):
            found, false = rng.random(len(true)) < finds[who], anywhere(rng.poisson(invents[who] * n_objects))
            drawn = true + size * (
                bias[who] * np.array([-1, -1, 1, 1]) + rng.normal(0, noise[who], true.shape)
            )
            said = (kinds + (rng.random(len(true)) < confuses[who]) * rng.integers(1, 3, len(true))) % 3
            names = CLASSES[np.append(said[found], rng.integers(3, size=len(false)))]
            boxes = np.vstack([drawn[found], false]).round(1)
            rows += [(image, f"a{who}", *row) for row in list(zip(names, *boxes.T, strict=True)) or nothing]
            shared = (np.minimum(drawn, true)[:, 2:] - np.maximum(drawn, true)[:, :2]).clip(0).prod(1)
            iou = shared / (size[:, :2].prod(1) + (drawn[:, 2:] - drawn[:, :2]).prod(1) - shared)
            record.append((f"a{who}", len(true), found.sum(), len(boxes), iou[found].sum()))
    sums = (
        pd.DataFrame(record, columns=["annotator", "true", "found", "drawn", "iou"])
        .groupby("annotator")
        .sum()
    )
    rates = {
        "recall": sums["found"] / sums["true"],
        "precision": sums["found"] / sums["drawn"],
        "mean_iou": sums["iou"] / sums["found"],
    }
    stated = pd.DataFrame({"noise": noise, "bias": bias}, [f"a{who}" for who in range(n_annotators)])
    return BoxCrowd(
        pd.DataFrame(rows, columns=["item", "annotator", "label", *CORNERS]),
        pd.DataFrame(gold, columns=["item", "label", *CORNERS]),
        pd.DataFrame(rates).join(stated),
    )
