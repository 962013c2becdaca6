from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from experiments.overlapping_crowds import overlapping_crowd
from pplcrowd import Aggregator, load
from pplcrowd.analysis import classification_scores
from pplcrowd.data import Annotations, CrowdData
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.summary import log_joints, transitions
from pplcrowd.methods.auto.classification.fit import Auto
from pplcrowd.methods.table import METHODS
from pplcrowd.models import CrowdModel, Prevalence
from pplcrowd.models.annotators.subtypes import N_SUBTYPES, Subtypes


def fit(labels, gold=None):
    return Aggregator(random_state=0, draws=20).fit(labels, gold)


def test_the_likelihood_is_the_sum_over_classes_and_subtypes():
    patterns = np.array(list(product((0, 1), repeat=3)))
    data, rng = CrowdData(Annotations.from_wide(patterns)), np.random.default_rng(0)
    skill, logits, prevalence = (
        rng.normal(size=(3, 2, N_SUBTYPES)),
        rng.normal(size=(2, N_SUBTYPES)),
        [0.3, 0.7],
    )
    names = ("annotators.subtype_skill", "annotators.subtype_logits", "predictor.prevalence")
    values = {
        n: torch.tensor(v, dtype=torch.float32)
        for n, v in zip(names, (skill, logits, prevalence), strict=True)
    }
    # Worth 4 labels at 50% is a standard normal on the logit scale.
    model = CrowdModel(Prevalence(2), Subtypes(0.5, 4), collapsed=True).build(data.sizes)
    right, shares, expected = expit(skill), softmax(logits, 1), np.zeros((8, 2))
    for (row, given), t, k in product(enumerate(patterns), (0, 1), range(N_SUBTYPES)):
        answers = np.where(given == t, right[:, t, k], 1 - right[:, t, k])
        expected[row, t] += prevalence[t] * shares[t, k] * answers.prod()
    np.testing.assert_allclose(log_joints(model, data, values).exp(), expected, rtol=1e-5)
    with isolated():
        recall = transitions(model, data.labels, values)[:3].diagonal(dim1=1, dim2=2)
    np.testing.assert_allclose(recall, (right * shares).sum(-1), rtol=1e-5)


def test_subtypes_let_experts_count_on_the_items_that_mislead_the_rest(monkeypatch, tmp_path):
    labels, truth = overlapping_crowd("few experts", 0)
    both = fit(labels)
    assert both.details_["subtypes"]["used"]
    assert any("err alike" in sentence for sentence in both.details_["summary"])
    monkeypatch.setitem(METHODS["classification"], "auto", Auto(subtypes=False).method())
    ours, plain = (classification_scores(each.result_.probabilities, truth) for each in (both, fit(labels)))
    assert ours["accuracy"] > plain["accuracy"] + 0.005
    assert ours["log_loss"] < plain["log_loss"]
    both.save(tmp_path / "run")
    np.testing.assert_allclose(
        load(tmp_path / "run").result_.probabilities, both.result_.probabilities, atol=1e-6
    )


def test_ten_gold_labels_turn_the_subtypes_of_a_lying_crowd_round_too():
    labels, opposite = overlapping_crowd("few experts", 0)
    truth = 1 - opposite
    fitted = fit(labels, truth[:10])
    assert fitted.details_["subtypes"]["used"]
    assert classification_scores(fitted.result_.probabilities, truth)["accuracy"] > 0.95


@pytest.mark.parametrize("case", ["independent errors", "three classes"])
def test_subtypes_are_not_tried(case):
    labels, _ = overlapping_crowd("independent" if case == "independent errors" else "few experts", 0)
    table = labels.to_long()
    if case == "three classes":
        table.loc[table["item"] < 50, "label"] = 2
    assert "subtypes" not in fit(table).details_
