"""Saves tiny runs of the present format: `python -m tests.released.save_runs FOLDER TASK/METHOD/INPUTS...`.

Each is fitted to a simulated crowd, with gold. Beside it stand the inputs that `predict` was given, and its output.
"""

import json
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import pplcrowd
from pplcrowd.cli import main
from pplcrowd.results import recipe
from tests.every_method import crowd, make


def opened(fit):
    """The shares, and each ArviZ variable's axes and mean."""
    groups = fit.result_.posterior or {}
    arviz = {
        group: {name: [each.dims, float(each.mean())] for name, each in groups[group].items()}
        for group in groups
    }
    has_shares = fit.result_.task != "pairwise"
    return {"shares": fit.shares_.to_numpy().tolist() if has_shares else None, "arviz": arviz}


def save(folder, case):
    task, _, inputs = case.split("/")
    X, y, gold = crowd(task)
    if task == "classification":  # enough for a correction to be stored
        gold = y.to_long().groupby("item")["label"].first()[:12]
    estimator, arguments = make(case, hidden=2, draws=4)
    estimator.fit(*arguments, gold=gold, random_gold=True).save(folder / "run")
    (folder / "opened.json").write_text(json.dumps(opened(pplcrowd.load(folder / "run"))))
    if task == "boxes" or (task, inputs) == ("pairwise", "labels"):
        return
    if task == "tagging":
        given = folder / "tokens.txt"
        given.write_text("Ann\nsaw\nRome\n\nsaw\nAnn\n")
    elif inputs == "features":
        given = folder / "features.csv"
        X[:4].to_csv(given)
    else:
        given, labels = folder / "labels.csv", estimator.result_.annotations.to_long()[:10]
        labels.assign(item="new-" + labels["item"]).to_csv(given, index=False)
    arguments = ["predict", folder / "run", f"--{given.stem}", given, "--out", folder / "predicted.txt"]
    with suppress(SystemExit):
        main([str(argument) for argument in arguments])


if __name__ == "__main__":
    warnings.simplefilter("ignore", pplcrowd.CrowdWarning)
    recipe._SMALL = 0  # so that a posterior is stored as that of a real run is
    for case in sys.argv[2:]:
        save(Path(sys.argv[1]) / case.replace("/", "-"), case)
