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
from pplcrowd.methods.table import METHODS
from pplcrowd.registry import TASKS
from pplcrowd.tasks import find_task
from tests.every_method import CASES, CROWDS, abridge, crowd, make, numbers

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


def test_every_task_has_auto_and_a_crowd_to_be_tested_on():
    assert set(TASKS) == set(METHODS) == set(CROWDS)
    assert all("auto" in methods for methods in METHODS.values())


@pytest.mark.parametrize("case", CASES)
def test_the_contract(case, tmp_path, monkeypatch):
    abridge(monkeypatch)
    task = case.split("/")[0]
    (estimator, arguments), (X, _, gold) = make(case), crowd(task)
    store, state = pyro.get_param_store(), torch.get_rng_state()
    with store.scope():
        pyro.param("mine", torch.ones(2))
        estimator.fit(*arguments, gold=gold)
        assert list(store.keys()) == ["mine"]
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(numbers(clone(estimator).fit(*arguments, gold=gold)), numbers(estimator))

    labels, items, annotators = estimator.result_.annotations, estimator.items_, estimator.annotators_
    assert items.index.equals(labels.item_ids) and annotators.index.equals(labels.annotator_ids)
    assert annotators["n_labels"].sum() == labels.n_labels
    assert np.isfinite(items.select_dtypes("number").drop(columns="sd", errors="ignore")).all(axis=None)
    inferred = items[find_task(task).value_column]
    assert inferred.iloc[0] == pytest.approx(labels.gold.iloc[0])
    assert inferred.iloc[1] == pytest.approx(labels.gold.iloc[0])
    assert set(review_annotators(estimator).index) == set(annotators.index)
    assert review_items(estimator)["gold"].sum() == len(labels.gold)
    overview = Overview.of(estimator)
    said = [*overview.estimates(), overview.about_annotators().sentence(), *map(str, overview.actions())]
    assert overview.about_labels().interval and not re.search(r"\b(nan|inf)\b", " ".join(said))
    assert bool(overview.about_model().interval) == case.endswith("/auto/features") or task == "pairwise"

    estimator.save(tmp_path / "run")
    loaded = pplcrowd.load(tmp_path / "run", device="cpu")
    assert (tmp_path / "run" / find_task(task).labels_file).is_file()
    assert type(loaded) is type(estimator) and loaded.result_.annotations.task == labels.task
    np.testing.assert_array_equal(numbers(loaded), numbers(estimator))
    assert json.loads((tmp_path / "run" / "run.json").read_text())["settings"]["inference"] is not None
    if not labels.further:  # comparisons say nothing of an item on its own
        again, numeric = loaded.predict_from_labels(*arguments[::-1]), items.select_dtypes("float").columns
        assert again.index.equals(items.index) and again.columns.equals(items.columns)
        assert (again[numeric] - items[numeric]).abs().mean(axis=None) < 0.06
    if case.endswith("/features"):
        pd.testing.assert_frame_equal(loaded.predict_table(X), estimator.predict_table(X))
