"""Saves tiny runs of the present format: `python -m tests.released.save_runs FOLDER TASK/METHOD...`.

Each is fitted to a simulated crowd. Beside it stand the inputs that `predict` was given, and its output.
"""

import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import pplcrowd
from pplcrowd.cli import main
from pplcrowd.results import recipe


def save(folder, task, method):
    rng = np.random.default_rng(0)
    settings = {"epochs": 2, "random_state": 0, "device": "cpu"}
    folder.mkdir(parents=True)
    if task == "tagging":
        words = [list(rng.choice(["Ann", "saw"], 3)) for _ in range(6)]
        tags = [
            {who: ["B-PER" if word == "Ann" and rng.random() < 0.8 else "O" for word in row] for who in "ab"}
            for row in words
        ]
        fit = pplcrowd.CrowdTagger(method, hidden=(2,), **settings)
        fit.fit(words, tags)
        given = folder / "tokens.txt"
        given.write_text("Ann\nsaw\nAnn\n\nsaw\nAnn\n")
    else:
        truth = np.arange(18) % 3
        X = pd.DataFrame(rng.poisson(1 + 4 * np.eye(3)[truth]), pd.RangeIndex(18, name="item")).add_prefix(
            "f"
        )
        if task == "regression":
            fit, y = (
                pplcrowd.CrowdRegressor(method, draws=2, **settings),
                truth[:, None] + rng.normal(size=(18, 3)),
            )
        else:
            fit = pplcrowd.CrowdClassifier(method, **settings)
            fit.set_params(draws=4)
            y = np.where(rng.random((18, 3)) < 0.8, truth[:, None], rng.integers(0, 3, (18, 3)))
        fit.fit(X, y)
        given = folder / "features.csv"
        X[:4].to_csv(given)
    fit.save(folder / "run")
    with suppress(SystemExit):
        main(
            [
                "predict",
                str(folder / "run"),
                f"--{given.stem}",
                str(given),
                "--out",
                f"{folder}/predicted.txt",
            ]
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pplcrowd.CrowdWarning)
    recipe._SMALL = 0  # so that a posterior is stored as that of a real run is
    for case in sys.argv[2:]:
        save(Path(sys.argv[1]) / case.replace("/", "-"), *case.split("/"))
