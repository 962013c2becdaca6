"""Table 1 and Figure 3 of the slides of Rodrigues and Pereira (2018), "Deep learning from crowds".

python -m experiments.rodrigues2018 --data DIR [PART ...]
"""

import argparse
from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments.crowd_plots import SLIDES_PAGE, confusion_grid, save, spread
from experiments.crowd_protocol import N_SHOWN, Cell, arguments, results
from experiments.records import markdown, publish

SETS = {"LabelMe": ("labelme", "real"), "Dogs vs. Cats": ("dogs_vs_cats", "per-class")}

# The slides' name, and the published mean test accuracy (%) on each of SETS.
TABLE_1 = {
    "majority-vote": ("DL-MV", 76.744, 71.377),
    "dawid-skene": ("DL-DS", 80.792, 76.750),
    "aggnet": ("DL-EM", 82.677, 80.184),
    "doctor-net": ("DL-DN", 81.888, 79.005),
    "weighted-doctor-net": ("DL-WDN", 82.410, 76.822),
    "crowd-layer-vw": ("DL-CL (VW)", 81.051, 79.534),
    "crowd-layer-vwb": ("DL-CL (VW+B)", 81.886, 79.688),
    "crowd-layer": ("DL-CL (MW)", 83.151, 80.265),
    "gold": ("DL-TRUE", 90.038, 84.912),
}


def table1(args: argparse.Namespace) -> None:
    rows = {method: {"method": title} for method, (title, *_) in TABLE_1.items()}
    for column, (name, source) in enumerate(SETS.items(), start=1):
        for method, published in TABLE_1.items():
            runs = results(args, [Cell(*source, method)])
            rows[method][f"{name}, last"] = f"{spread(runs['last'])} ({published[column]:.1f})"
            rows[method][f"{name}, best"] = spread(runs["best"])
    publish(args, SLIDES_PAGE, "slides-table1", markdown(pd.DataFrame(rows.values()), index=False))


def fig3(args: argparse.Namespace) -> None:
    run = results(args, [Cell("labelme", "real", "crowd-layer")], 1).iloc[0]
    true, weights = np.array(run["true"], dtype=float), np.array(run["log_learned"])
    weights -= weights.mean(2, keepdims=True)  # a softmax ignores a row's level, so this is W up to that
    low = weights.min((1, 2), keepdims=True)
    scaled = (weights - low) / (weights.max((1, 2), keepdims=True) - low)
    rows = {"true": true.tolist(), "W": scaled.tolist()}
    figure = confusion_grid(run, rows, N_SHOWN, "probability; W from its least to its most")
    save(args, figure, "rodrigues2018-fig3")
    mistakes = ~np.eye(true.shape[1], dtype=bool)
    correlations = {
        f"annotator {name}": f"{pd.Series(t[mistakes]).corr(pd.Series(w[mistakes])):.2f}"
        for name, t, w in zip(run["annotators"], true, weights, strict=True)
    }
    publish(args, SLIDES_PAGE, "slides-fig3", markdown(pd.DataFrame([correlations]), index=False))


PARTS = {part.__name__: part for part in (table1, fig3)}


def main(argv: Sequence[str] | None = None) -> None:
    args = arguments(__doc__, PARTS, argv)
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
