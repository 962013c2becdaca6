"""What the papers' experiments share in showing their results."""

import argparse
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import records

PAGE, SLIDES_PAGE = "li2022.md", "rodrigues2018.md"
SET_TITLES = {
    "labelme": "LabelMe",
    "music": "Music",
    "sentiment": "Sentiment",
    "parkinson": "Parkinson",
    "qsar": "QSAR",
    "statlog": "Statlog",
    "waveform": "Waveform",
}


def spread(values: pd.Series, digits: int = 1) -> str:
    return f"{values.mean():.{digits}f}" + (f" ± {values.std():.{digits}f}" if len(values) > 1 else "")


def save(args: argparse.Namespace, figure: Figure, name: str) -> None:
    """Into docs/images for the project's own results, and otherwise beside the results."""
    folder = records.HERE / "images" if args.out.resolve() == records.RESULTS else args.out
    folder.mkdir(exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=100)
    print(f"\n{folder / name}.png")


def confusion_grid(
    run: pd.Series,
    rows: Mapping[str, list],
    n_annotators: int,
    scale: str = "p(given class in column | true class in row)",
) -> Figure:
    """A row of matrices for each entry of `rows`, and a column for each of the run's busiest annotators."""
    figure = Figure(figsize=(1.7 * n_annotators + 2, 1.7 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots(len(rows), n_annotators, sharex=True, sharey=True, squeeze=False)
    ticks = range(len(run["classes"]))
    for line, (name, matrices) in zip(axes, rows.items(), strict=True):
        for axis, matrix in zip(line, matrices, strict=False):
            image = axis.imshow(np.array(matrix, dtype=float), cmap="Blues", vmin=0, vmax=1)
            axis.set_xticks(ticks, run["classes"], rotation=90, fontsize=7)
            axis.set_yticks(ticks, run["classes"], fontsize=7)
        line[0].set_ylabel(name)
    for axis, annotator in zip(axes[0], run["annotators"], strict=False):
        axis.set_title(f"annotator {annotator}", fontsize=9)
    figure.colorbar(image, ax=axes, shrink=0.7, label=scale)
    return figure
