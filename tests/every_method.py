"""A tiny fit of each method, for properties that all of them must have."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from sklearn.preprocessing import scale

from pplcrowd.estimators.loading import new_estimator
from pplcrowd.inference.guide import GuideDraws
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.registry import TASKS
from pplcrowd.tasks.method import methods_of
from simulators import boxes, multi_label, ordinal, pairwise
from simulators.datasets import generated

METHODS = {task: methods_of(task) for task in TASKS}
CASES = [
    f"{task}/{name}/{inputs}"
    for task, methods in METHODS.items()
    for name, method in methods.items()
    for inputs, kinds in (("features", method.with_features), ("labels", method.without_features))
    if kinds
]


def abridge(monkeypatch):
    """Cut short the stages and the draws whose number no setting decides."""
    run, start = Trainer.run, GuideDraws.__init__

    def run_briefly(trainer, objective, data, stage):
        run(trainer, objective, data, replace(stage, epochs=min(stage.epochs, 2)))

    monkeypatch.setattr(Trainer, "run", run_briefly)
    monkeypatch.setattr(
        GuideDraws, "__init__", lambda self, guide, n, seed: start(self, guide, min(n, 2), seed)
    )


def _tagged():
    rng = np.random.default_rng(0)
    words = [list(rng.choice(["Ann", "saw", "Rome", "now"], rng.integers(2, 6))) for _ in range(15)]
    tags = {"Ann": "B-PER", "Rome": "B-LOC"}
    given = [
        {who: [tags.get(word, "O") if rng.random() < 0.8 else "O" for word in sentence] for who in "abc"}
        for sentence in words
    ]
    return words, given, {0: ["B-LOC"] * len(words[0])}


def _classes():
    data = generated("counts", n_items=60)
    return data.X_train, data.labels, {"i0000": "c1", "i0001": "c1"}


def _ratings():
    return _classes()[0], generated("ratings", n_items=60).labels, {"i0000": 0.25, "i0001": 0.25}


def _levels():
    X = _classes()[0]
    labels = ordinal.crowd("continuous", 3 + scale(X.iloc[:, 0].to_numpy(float)), 6, 3).labels
    return X, labels.assign(item=X.index[labels["item"]]), {"i0000": 2, "i0001": 2}


def _tag_sets():
    X = _classes()[0]
    labels = multi_label.crowd("forgetful", scale(X.iloc[:, :3].to_numpy(float)) > 0, 6, 3).labels
    return X, labels.assign(item=X.index[labels["item"]]), {"i0000": "t02|t00", "i0001": ["t00", "t02"]}


def _comparisons():
    X = _classes()[0]
    labels = pairwise.crowd("probit with ties", X.iloc[:, 0].to_numpy(float), 4, 400).labels
    named = labels.assign(left=X.index[labels["left"]], right=X.index[labels["right"]])
    return X, named, {"i0000": 0.25, "i0001": 0.25}


def _boxes():
    made = boxes.simulate_boxes(12, 4, 3, 2)
    return None, made.labels, made.gold[made.gold["item"] <= "img0001"]


CROWDS = {
    "classification": _classes,
    "regression": _ratings,
    "tagging": _tagged,
    "ordinal": _levels,
    "multi-label": _tag_sets,
    "pairwise": _comparisons,
    "boxes": _boxes,
}
"""By task: features, labels, and gold that gives the first two items the same true label."""


@cache
def crowd(task):
    return CROWDS[task]()


def make(case, **settings):
    """The estimator, and the arguments of its `fit`."""
    task, name, inputs = case.split("/")
    estimator = new_estimator(task, inputs == "features")
    settings = {"task": task, "epochs": 4, "batch_size": 16, "hidden": 8, "random_state": 0} | settings
    if inputs == "labels":
        del settings["batch_size"]
    settings = {"device": "cpu"} | settings
    estimator.set_params(
        method=name, **{key: settings[key] for key in settings.keys() & estimator.get_params()}
    )
    X, y, _ = crowd(task)
    return estimator, (X, y) if inputs == "features" else (y,)


def fit(case, **settings):
    estimator, arguments = make(case, **settings)
    return estimator.fit(*arguments)


def numbers(estimator):
    """All that a fit found, as one vector."""
    tables = [estimator.items_, estimator.annotators_, estimator.history_]
    parts = [pd.DataFrame(table).select_dtypes("number").fillna(0).to_numpy(float) for table in tables]
    weights = [] if estimator.model_ is None else estimator.model_.state_dict().values()
    return np.concatenate([part.ravel() for part in (*parts, *(w.cpu().double().numpy() for w in weights))])
