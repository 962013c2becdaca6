"""Test accuracies (%) in Li, Sun and Li (2022), "Beyond confusion matrix", as (best, last) means of ten runs."""

from experiments.crowd_protocol import Cell

METHODS = {
    "majority-vote": "NN-MV",
    "dawid-skene": "NN-DS",
    "raykar": "Raykar",
    "aggnet": "AggNet",
    "crowd-layer": "Crowd Layer",
    "max-mig": "Max-MIG",
    "lfcx-restart": "LFC-x",
}

# By crowd and set, in the order of METHODS: the best epoch's row, then the last epoch's.
TABLE_2 = {
    ("uniform", "parkinson"): (
        (69.55, 72.37, 71.90, 72.56, 70.66, 71.90, 72.73),
        (68.24, 69.92, 70.25, 71.38, 67.77, 71.90, 68.60),
    ),
    ("uniform", "qsar"): (
        (81.19, 84.71, 82.08, 82.83, 84.43, 82.64, 85.85),
        (79.64, 81.89, 82.08, 81.89, 83.96, 82.08, 85.38),
    ),
    ("uniform", "statlog"): (
        (92.05, 93.14, 93.94, 94.02, 94.81, 93.94, 95.45),
        (92.01, 92.79, 93.94, 93.85, 94.59, 93.77, 95.02),
    ),
    ("uniform", "waveform"): (
        (86.08, 89.20, 89.04, 88.92, 89.10, 88.51, 89.10),
        (83.04, 86.52, 89.00, 87.92, 87.90, 88.51, 88.50),
    ),
    ("clustering", "parkinson"): (
        (65.95, 68.91, 66.94, 63.64, 69.01, 68.39, 71.90),
        (62.64, 67.98, 66.94, 63.31, 62.40, 68.39, 68.18),
    ),
    ("clustering", "qsar"): (
        (70.94, 77.74, 68.87, 68.11, 81.60, 83.25, 85.85),
        (66.98, 69.24, 66.04, 68.11, 79.25, 83.01, 85.38),
    ),
    ("clustering", "statlog"): (
        (52.81, 90.21, 90.48, 76.28, 93.07, 90.87, 94.81),
        (48.57, 87.19, 90.39, 71.69, 92.20, 90.87, 94.37),
    ),
    ("clustering", "waveform"): (
        (70.04, 85.12, 84.92, 83.12, 87.80, 87.80, 88.30),
        (61.88, 78.68, 84.32, 79.52, 86.49, 86.63, 87.00),
    ),
    ("real", "labelme"): (
        (80.67, 82.69, 75.58, 83.76, 84.18, 85.23, 85.86),
        (76.48, 77.98, 75.08, 83.20, 81.44, 84.26, 84.60),
    ),
    ("real", "sentiment"): (
        (72.15, 72.62, 72.00, 71.43, 72.90, 72.13, 73.40),
        (70.66, 71.02, 72.00, 70.95, 72.44, 72.13, 72.70),
    ),
}

ROBUST = (("crowd-layer", "sl"), ("crowd-layer", "gce"), ("lfcx-restart", "sl"), ("lfcx-restart", "gce"))

# The same, in the order of ROBUST.
TABLE_3 = {
    ("uniform", "parkinson"): ((72.43, 73.76, 75.20, 74.28), (71.39, 72.43, 72.72, 73.07)),
    ("uniform", "qsar"): ((84.13, 85.52, 86.79, 85.24), (84.13, 83.70, 83.96, 84.70)),
    ("uniform", "statlog"): ((93.94, 93.94, 94.37, 94.81), (93.94, 93.77, 94.37, 93.77)),
    ("uniform", "waveform"): ((88.51, 89.10, 90.60, 90.60), (88.51, 88.51, 89.60, 88.51)),
    ("real", "labelme"): ((84.73, 84.26, 86.28, 86.75), (83.34, 84.26, 83.59, 84.66)),
    ("real", "sentiment"): ((72.90, 72.13, 72.97, 73.40), (72.13, 72.13, 72.36, 71.48)),
}

TABLE_4 = {"lfcx-restart": (85.86, 84.60), "lfcx-one-stage": (83.95, 81.25), "lfcx-dot": (81.94, 81.94)}


def published(cell: Cell) -> dict[str, float]:
    """The cell's "best" and "last" figures, if the paper has them. Its LFC-x is also the authors' program."""
    source = cell.crowd.removesuffix("-redrawn"), cell.set
    method = "lfcx-restart" if cell.method == "lfcx-authors" else cell.method
    figures: tuple[float, ...] = ()
    if cell.loss != "ce":
        figures = tuple(row[ROBUST.index((method, cell.loss))] for row in TABLE_3[source])
    elif method in METHODS:
        figures = tuple(row[list(METHODS).index(method)] for row in TABLE_2[source])
    elif method in TABLE_4:
        figures = TABLE_4[method]
    return dict(zip(("best", "last"), figures, strict=False))
