"""Labelling rules, teams and lone labels, which a model of people who label at random gets wrong."""

import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, CrowdClassifier
from pplcrowd.data import Annotations
from simulators.ways_of_working import rightness, simulate

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


@pytest.mark.parametrize("way", ["routed", "rules"])
def test_weak_features_do_not_undo_the_vote(way):
    crowd = simulate(way, n_items=500)
    X = pd.DataFrame(
        np.eye(3)[crowd.truth] + np.random.default_rng(0).normal(size=(len(crowd.truth), 3)),
        crowd.truth.index,
    )
    fitted = CrowdClassifier(epochs=2, random_state=0).fit(X, crowd.labels)
    assert "features_ignored" not in fitted.details_
    assert (
        rightness(fitted.result_.probabilities.to_numpy(), crowd.truth.to_numpy()).mean() > crowd.vote - 0.01
    )


def test_rules_are_told_from_accounts_that_give_one_answer():
    found = Aggregator().fit(simulate("rules", n_items=2000).labels).details_
    assert found["rules"] == list(range(15)) and any("15 rules" in sentence for sentence in found["summary"])
    crowd = simulate("one-answer accounts")
    found = Aggregator().fit(crowd.labels).details_
    assert found["rules"] == [] and found["one_answer_accounts"] == crowd.fake


@pytest.mark.parametrize("n_classes", [3, 6])
def test_rules_that_give_two_of_the_classes_are_no_worse_than_their_vote(n_classes):
    crowd = simulate("rules", n_items=2000, size=n_classes)
    paired = crowd.labels.to_long().assign(annotator=lambda rows: rows["annotator"] // 2)
    paired = Annotations.from_long(paired.drop_duplicates(["item", "annotator"], keep=False))
    ours, vote = (
        rightness(
            Aggregator(method).fit(paired).result_.probabilities.to_numpy(),
            crowd.truth[paired.item_ids].to_numpy(),
        )
        for method in ("auto", "majority-vote")
    )
    assert ours.mean() > vote.mean() - 0.02


def test_a_judge_who_labels_everything_and_never_gives_one_class_is_no_rule():
    rng = np.random.default_rng(0)
    given = np.where(
        rng.random((500, 3)) < 0.7, rng.integers(3, size=(500, 1)), rng.integers(3, size=(500, 3))
    )
    assert Aggregator().fit(given.clip(max=[1, 1, 2])).details_["rules"] == []


def test_a_narrow_rule_outvotes_one_that_fires_on_most_items():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=1000)
    fires = rng.random((1000, 4)) < np.where(
        truth[:, None] == [0, 0, 1, 1], [0.8, 0.2, 0.3, 0.3], [0.7, 0.01, 0.02, 0.02]
    )
    spoke = fires.any(1)
    labels = Aggregator().fit_predict(np.where(fires, [0, 0, 1, 1], np.nan)[spoke]).to_numpy()
    disputed = (fires[:, 0] & ~fires[:, 1] & (fires[:, 2] ^ fires[:, 3]))[spoke]
    assert disputed.sum() > 100 and (labels[disputed] == 1).all()


def test_a_lone_label_is_overturned_only_by_its_annotators_record():
    rng = np.random.default_rng(0)
    truth = (rng.random(600) < 0.1).astype(int)
    given = np.where(rng.random((600, 5)) < [0.8, 0.8, 0.8, 0.8, 0.05], truth[:, None], 1 - truth[:, None])
    lone = np.full((2, 5), np.nan)
    lone[0, 0], lone[1, 4] = 1, 1
    assert Aggregator().fit_predict(np.r_[given, lone]).tolist()[-2:] == [1, 0]
