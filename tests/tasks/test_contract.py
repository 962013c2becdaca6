"""What every method of every task promises, with features and without."""

import json
import re

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from sklearn.base import clone

import pplcrowd
from pplcrowd.analysis import review_annotators, review_items
from pplcrowd.analysis.overview import Overview
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.registry import TASKS
from pplcrowd.tasks import find_task
from tests.every_method import CASES, CROWDS, METHODS, abridge, crowd, make, numbers

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


def options_for(case):
    """Values that no method takes by itself, so that each can be known in what is trained."""
    options = {"learning_rate": 0.0987 if case.endswith("/labels") else 0.0123, "weight_decay": 0.0321}
    return options | {
        "dropout": None if "ma-slda" in case else 0.123,
        "chains": 3,
        "draws": 7,
    }  # it refuses one


def watch_training(monkeypatch, options):
    """The options, of these and those that `make` sets, whose values reach the training loop."""
    seen, run = set(), Trainer.run

    def watched(trainer, objective, data, stage):
        modules, groups = list(objective.modules()), stage.groups
        traces = {
            "batch_size": stage.batch_size == 16,
            "learning_rate": any(each.learning_rate == options["learning_rate"] for each in groups),
            "weight_decay": any(each.weight_decay == options["weight_decay"] for each in groups),
            "dropout": any(getattr(each, "p", 0) == options["dropout"] for each in modules),
            "hidden": any(8 in each.shape for each in objective.parameters()),
        }
        seen.update(name for name, is_there in traces.items() if is_there)
        run(trainer, objective, data, stage)

    monkeypatch.setattr(Trainer, "run", watched)
    return seen


def without_a_trace(estimator, seen):
    """The options that were given, and of which nothing shows in the training or the result."""
    result, given = estimator.result_, estimator.get_params()
    shown = {
        "epochs": len(result.history),
        "draws": result.posterior is not None,
        "chains": result.inference == "nuts",
    }
    names = ("epochs", "batch_size", "hidden", *options_for(""))
    return {name for name in names if given.get(name) is not None and not (name in seen or shown.get(name))}


def said_to_be_ignored(estimator):
    said = [note for note in estimator.result_.notes if note.startswith("Ignored ")]
    return set(re.findall(r"(\w+)=", " ".join(said)))


@pytest.mark.parametrize(
    ("case", "settings", "ignored"),
    [
        (
            "classification/majority-vote/labels",
            {"epochs": 5, "batch_size": 9},
            "--epochs (epochs=) and batch_size=",
        ),
        ("classification/dawid-skene/labels", {"inference": "map", "draws": 9}, "draws="),
        ("classification/dawid-skene/labels", {"learning_rate": 0.1}, "learning_rate="),
        ("classification/ma-slda/features", {"optimizer": "sgd"}, "optimizer="),
        ("classification/majority-vote/features", {"network": torch.nn.Identity()}, "hidden="),
    ],
)
def test_an_option_that_a_fit_ignores_is_named_in_a_warning(case, settings, ignored, monkeypatch):
    abridge(monkeypatch)
    estimator, arguments = make(case)
    with pytest.warns(pplcrowd.CrowdWarning, match=re.escape(f"Ignored {ignored}, which the method")):
        estimator.set_params(**settings).fit(*arguments)


def test_every_task_has_auto_and_a_crowd_to_be_tested_on():
    assert set(TASKS) == set(METHODS) == set(CROWDS)
    assert all("auto" in methods for methods in METHODS.values())


@pytest.mark.parametrize("case", CASES)
def test_the_contract(case, tmp_path, monkeypatch):
    abridge(monkeypatch)
    task = case.split("/")[0]
    (estimator, arguments), (X, _, gold) = make(case, **options_for(case)), crowd(task)
    seen = watch_training(monkeypatch, options_for(case))
    store, state = pyro.get_param_store(), torch.get_rng_state()
    with store.scope():
        pyro.param("mine", torch.ones(2))
        estimator.fit(*arguments, gold=gold)
        assert list(store.keys()) == ["mine"]
    assert torch.equal(state, torch.get_rng_state())
    ignored = said_to_be_ignored(estimator)
    assert ignored == without_a_trace(estimator, seen)
    again = clone(estimator).set_params(**dict.fromkeys(ignored)).fit(*arguments, gold=gold)
    np.testing.assert_array_equal(numbers(again), numbers(estimator))
    assert not said_to_be_ignored(again)

    labels, items, annotators = estimator.result_.annotations, estimator.items_, estimator.annotators_
    assert annotators.index.equals(labels.annotator_ids)
    assert np.isfinite(items.select_dtypes("number").drop(columns="sd", errors="ignore")).all(axis=None)
    if task == "boxes":  # the table has a row for each object
        assert (items.loc[items.index.isin(gold["item"]), "confidence"] == 1).sum() == gold["label"].count()
    else:
        assert items.index.equals(labels.item_ids) and annotators["n_labels"].sum() == labels.n_labels
        assert items[find_task(task).value_column].iloc[:2].tolist() == pytest.approx(
            [labels.gold.iloc[0]] * 2
        )
    assert set(review_annotators(estimator).index) == set(annotators.index)
    assert review_items(estimator)["gold"].sum() == len(labels.gold)
    overview = Overview(estimator)
    said = [*overview.estimates(), overview.about_annotators().sentence(), *map(str, overview.actions())]
    assert overview.about_labels().interval and not re.search(r"\b(nan|inf)\b", " ".join(said))
    assert bool(overview.about_model().interval) == case.endswith("/auto/features") or task == "pairwise"

    estimator.save(tmp_path / "run")
    loaded = pplcrowd.load(tmp_path / "run", device="cpu")
    assert (tmp_path / "run" / find_task(task).labels_file).is_file()
    assert type(loaded) is type(estimator) and loaded.result_.annotations.task == labels.task
    np.testing.assert_array_equal(numbers(loaded), numbers(estimator))
    assert json.loads((tmp_path / "run" / "run.json").read_text())["settings"]["inference"] is not None
    if task not in ("pairwise", "boxes"):  # their tables do not follow from one item's labels, row by row
        again, numeric = loaded.predict_from_labels(*arguments[::-1]), items.select_dtypes("float").columns
        assert again.index.equals(items.index) and again.columns.equals(items.columns)
        assert (again[numeric] - items[numeric]).abs().mean(axis=None) < 0.06
    if case.endswith("/features"):
        pd.testing.assert_frame_equal(loaded.predict_table(X), estimator.predict_table(X))
