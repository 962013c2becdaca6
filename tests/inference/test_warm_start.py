import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, Annotations, CrowdClassifier, CrowdWarning, InputError


def crowd(n_items, accuracy, classes, seed=0):
    """A full wide table and its truth. `accuracy` is by annotator."""
    rng, classes = np.random.default_rng(seed), np.array(list(classes))
    truth = rng.integers(len(classes), size=n_items)
    shape = (n_items, len(accuracy))
    slips = (rng.random(shape) > list(accuracy.values())) * rng.integers(1, len(classes), shape)
    return pd.DataFrame(classes[(truth[:, None] + slips) % len(classes)], columns=list(accuracy)), classes[
        truth
    ]


def one_step(wide, **arguments):
    return Aggregator("dawid-skene", epochs=1).fit(Annotations.from_wide(wide), **arguments)


@pytest.mark.filterwarnings("ignore:This fit lacks")
def test_what_was_learned_about_annotators_follows_their_ids(tmp_path):
    people = {"expert": 0.98, "x": 0.45, "y": 0.45, "z": 0.45}
    old, old_truth = crowd(300, people, "bcd")
    earlier = Aggregator("dawid-skene").fit(
        Annotations.from_wide(old), gold=pd.Series(old_truth), random_gold=True
    )
    earlier.save(tmp_path / "run")
    # New items, a newcomer who sorts first and one annotator gone, so that every position has moved.
    new, truth = crowd(300, {"a newcomer": 0.45} | people, "bcd", seed=1)
    new = new.drop(columns="y").set_axis(range(300, 600))
    cold, warm = one_step(new), one_step(new, start_from=tmp_path / "run")
    assert (warm.items_["label"] == truth).mean() > 0.92 > (cold.items_["label"] == truth).mean() + 0.05
    pd.testing.assert_frame_equal(warm.items_, one_step(new, start_from=earlier).items_)


@pytest.mark.parametrize(("before", "after"), [("bc", "abcd"), ("abc", "bc"), ("ab", "cd")])
def test_classes_may_come_and_go(before, after):
    people = dict.fromkeys("vwxyz", 0.85)
    earlier = Aggregator("dawid-skene").fit(Annotations.from_wide(crowd(200, people, before)[0]))
    wide, truth = crowd(200, people, after, seed=1)
    right = one_step(wide, start_from=earlier).items_["label"] == truth
    assert right.groupby(truth).mean().min() > 0.88


@pytest.mark.filterwarnings("ignore:The crowd looks no better")
def test_gold_that_came_later_undoes_swapped_classes():
    wide, truth = crowd(300, {"honest": 0.9, "x": 0.1, "y": 0.1, "z": 0.1}, "ab")
    labels = Annotations.from_wide(wide)
    earlier = Aggregator("dawid-skene").fit(labels)
    later = Aggregator("dawid-skene").fit(
        labels, gold=pd.Series(truth[:10]), random_gold=True, start_from=earlier
    )
    assert (earlier.items_["label"] == truth).mean() < 0.1 and (later.items_["label"] == truth).mean() > 0.9


def test_the_network_goes_on_from_the_earlier_weights(tmp_path):
    wide, truth = crowd(260, dict.fromkeys("wxyz", 0.85), "abc")
    X = np.random.default_rng(0).normal(size=(260, 3)) + 4 * (truth[:, None] == list("abc"))
    earlier = CrowdClassifier("lfcx", epochs=12, batch_size=50, learning_rate=0.01, random_state=0)
    earlier.fit(X[:200], Annotations.from_wide(wide.iloc[:200, :3])).save(tmp_path / "run")
    frozen = CrowdClassifier("lfcx", epochs=3, learning_rate=1e-9, random_state=1)
    frozen.fit(X, Annotations.from_wide(wide), start_from=tmp_path / "run")
    assert (frozen.predict(X) == truth).mean() > 0.95 and len(frozen.annotators_) == 4


def test_refusals():
    wide = pd.DataFrame([[1, 2], [2, 2], [1, 1]])
    ratings = Aggregator("mean", task="regression").fit(Annotations.from_wide(wide, task="regression"))
    for start, message in ((ratings, "is a regression run"), (3, "not int"), ("nowhere", "does not exist")):
        with pytest.raises(InputError, match=message):
            one_step(wide, start_from=start)


def test_weights_are_not_carried_to_other_columns():
    wide, truth = crowd(60, dict.fromkeys("xyz", 0.9), "ab")
    X, labels = pd.DataFrame({"p": 1.0 * (truth == "a"), "q": np.arange(60.0)}), Annotations.from_wide(wide)
    earlier = CrowdClassifier("majority-vote", epochs=1, random_state=0).fit(X, labels)
    frozen = CrowdClassifier("majority-vote", epochs=1, learning_rate=1e-9, random_state=1)
    same = frozen.fit(X, labels, start_from=earlier).predict_proba(X)
    np.testing.assert_allclose(same, earlier.predict_proba(X), atol=1e-5)
    frozen.fit(X[["q", "p"]], labels, start_from=earlier)
    assert "trained anew" in frozen.result_.notes[-1]
    np.testing.assert_allclose(frozen.predict_proba(X), frozen.fit(X[["q", "p"]], labels).predict_proba(X))


def test_an_unrelated_run_is_pointed_out():
    wide = crowd(40, dict.fromkeys("xyz", 0.9), "ab")[0]
    with pytest.warns(CrowdWarning, match="none of these items and annotators"):
        one_step(wide.add_prefix("new ").set_axis(range(40, 80)), start_from=one_step(wide))
