"""Real work is not handed out at random, and real annotators are not independent."""

import numpy as np
import pytest

from experiments.uneven_crowds import KINDS, uneven_crowd
from pplcrowd import Aggregator, CrowdClassifier
from pplcrowd.data import Annotations

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
SHAPES = [
    (500, 3, False),
    (2000, 2, False),
    (2000, 3, False),
    (2000, 3, True),
    (2000, 6, False),
    (5000, 2, True),
]
TEAMS, RULES = "90% of items go to the team of their class", "rules that give one class or stay silent"


def accuracy(fitted, truth):
    """In points, with a tie counted as a guess among its classes."""
    probabilities = fitted.result_.probabilities.to_numpy()
    best = probabilities >= probabilities.max(1, keepdims=True) - 1e-6
    return 100 * (best / best.sum(1, keepdims=True))[np.arange(len(truth)), truth].mean()


def gain(labels, truth):
    return accuracy(Aggregator().fit(labels), truth) - accuracy(
        Aggregator("majority-vote").fit(labels), truth
    )


@pytest.mark.parametrize(("n_items", "n_classes", "uneven_shares"), SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_auto_is_at_most_two_points_under_the_vote(kind, n_items, n_classes, uneven_shares):
    assert gain(*uneven_crowd(kind, 0, n_items, n_classes, uneven_shares)) > -2


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("kind", "points"),
    [
        ("4 of 10 are adversaries", 30),
        ("7 of 20 collude on a random answer", 12),
        ("3 copies of a weak annotator beside 4 good ones", 12),
        ("8 of 20 always give the first class", 14),
    ],
)
def test_auto_wins_where_annotators_can_be_told_apart(kind, points, n_classes):
    assert gain(*uneven_crowd(kind, 1, 2000, n_classes)) > points


@pytest.mark.parametrize("kind", [TEAMS, RULES])
def test_weak_features_do_not_undo_it(kind):
    labels, truth = uneven_crowd(kind, 0, 500)
    X = np.eye(3)[truth] + np.random.default_rng(0).normal(size=(len(truth), 3))
    fitted = CrowdClassifier(epochs=2, random_state=0).fit(
        truth.to_frame().drop(columns=0).assign(**dict(zip("abc", X.T, strict=True))), labels
    )
    assert "features_ignored" not in fitted.details_
    assert accuracy(fitted, truth) > accuracy(Aggregator("majority-vote").fit(labels), truth) - 1


def test_rules_are_recognised_and_constant_answers_to_given_items_are_not():
    fitted = Aggregator().fit(uneven_crowd(RULES, 0)[0])
    assert fitted.details_["rules"] == list(range(15))
    assert any("15 rules" in sentence for sentence in fitted.details_["summary"])
    assert Aggregator().fit(uneven_crowd("8 of 20 always give the first class", 0)[0]).details_["rules"] == []


@pytest.mark.parametrize("n_classes", [3, 6])
def test_rules_that_give_two_of_the_classes_are_rules(n_classes):
    labels, truth = uneven_crowd(RULES, 0, 2000, n_classes)
    paired = labels.to_long().assign(annotator=lambda rows: rows["annotator"] // 2)
    paired = Annotations.from_long(paired.drop_duplicates(["item", "annotator"], keep=False))
    assert len(Aggregator().fit(paired).details_["rules"]) == paired.n_annotators
    assert gain(paired, truth[paired.item_ids]) > -2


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
