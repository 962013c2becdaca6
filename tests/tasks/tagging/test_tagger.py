import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import pplcrowd
from pplcrowd import CrowdTagger, CrowdWarning, InputError, TaggedSentences, read_conll
from pplcrowd.models import ConfusionMatrix
from pplcrowd.tasks.tagging import annotators as sequence_model
from pplcrowd.tasks.tagging.bio import tag_scores
from simulators.tagging import simulate_tags
from tests.every_method import METHODS

CROWD, TRUTH = simulate_tags(120, n_annotators=12)
TEST, TEST_TRUTH = simulate_tags(60, seed=1)
# Sentence 0 has no tags, 1 has a gap, and 2 has gold that no annotator would agree with.
ANSWERS = [{}, {0: [None, *TRUTH[1][1:]]}, *CROWD.tags[2:]]
GOLD = {2: ["B-NEW", "I-NEW", *["O"] * (len(TRUTH[2]) - 2)]}
every_method = pytest.mark.parametrize("name", list(METHODS["tagging"]))


@cache
def fitted(name):
    return CrowdTagger(name, epochs=12 if name == "auto" else None, random_state=0).fit(
        CROWD.tokens, ANSWERS, GOLD
    )


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(sequence_model, "M_STEPS", 5)
    monkeypatch.setattr(sequence_model, "EM_ROUNDS", 1)
    monkeypatch.setattr(sequence_model, "POSTERIOR_STEPS", 5)


def is_valid(sentences):
    steps = (pair for tags in sentences for pair in itertools.pairwise(["O", *tags]))
    return all(before[1:] == tag[1:] for before, tag in steps if tag.startswith("I-"))


@every_method
def test_it_learns_valid_tags_and_keeps_gold(name):
    tagger = fitted(name)
    assert tagger.tags_[2] == GOLD[2]
    assert tag_scores(TRUTH, tagger.tags_)["f1"] > 0.65
    assert tagger.score(TEST.tokens, TEST_TRUTH) > 0.55
    shuffled = [tokens[::-1] for tokens in TEST.tokens] + [["☃"], ["Baton"] * 300]
    predicted = tagger.predict(shuffled)
    assert list(map(len, predicted)) == list(map(len, shuffled))
    assert is_valid(predicted) and is_valid(tagger.tags_)


@every_method
def test_its_tables_are_whole_and_agree(name):
    tagger = fitted(name)
    items, people = tagger.items_, tagger.annotators_
    assert items["token"].tolist() == [token for tokens in CROWD.tokens for token in tokens]
    assert (items.loc[items["sentence"] == 0, "n_labels"] == 0).all()
    probabilities = tagger.result_.probabilities
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
    own = probabilities.to_numpy()[items.index, probabilities.columns.get_indexer(items["label"])]
    np.testing.assert_allclose(items["confidence"], own)
    np.testing.assert_allclose(tagger.confusions_.sum("given_class"), 1, atol=1e-4)
    np.testing.assert_allclose(np.concatenate(tagger.predict_proba(TEST)).sum(1), 1, atol=1e-6)
    assert people["span_f1"].iloc[:3].mean() > people["span_f1"].iloc[-3:].mean() + 0.1


@every_method
def test_a_saved_run_gives_the_same_answers(name, tmp_path):
    tagger = fitted(name)
    tagger.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run")
    np.testing.assert_array_equal(*(np.concatenate(each.predict_proba(TEST)) for each in (tagger, again)))
    pd.testing.assert_frame_equal(again.items_, tagger.items_)
    pd.testing.assert_frame_equal(again.annotators_, tagger.annotators_)
    assert [tags[1] for tags in read_conll(tmp_path / "run" / "labels.conll").tags] == tagger.tags_


@every_method
def test_parts_of_speech_work_and_the_seed_decides_all(name, brief):
    tokens = [["a", "dog", "runs"], ["dogs", "run"], ["run"]] * 2
    tags = [{who: [word[0].upper() + "N" for word in sentence] for who in "xy"} for sentence in tokens]
    first = CrowdTagger(name, inference="map" if name == "auto" else None, epochs=3, random_state=1)
    second = clone(first).fit(tokens, [dict(reversed(each.items())) for each in tags])
    assert first.fit(tokens, tags).tags_ == [each["x"] for each in tags]
    assert "span_f1" not in first.annotators_
    pd.testing.assert_frame_equal(first.items_, second.items_)


def test_auto_recovers_the_spans_that_the_vote_misses():
    auto, vote = fitted("auto"), fitted("majority-vote")
    assert tag_scores(TRUTH, auto.tags_)["f1"] > max(0.93, tag_scores(TRUTH, vote.tags_)["f1"] + 0.1)
    assert auto.score(TEST.tokens, TEST_TRUTH) > vote.score(TEST.tokens, TEST_TRUTH) + 0.05


def test_auto_has_intervals_that_hold_the_true_accuracy_and_work_in_arviz():
    import arviz

    tagger = fitted("auto")
    labels, people = tagger.result_.annotations, tagger.annotators_
    right = np.concatenate(TRUTH)[labels.item] == labels.classes[labels.label]
    accuracy = np.bincount(labels.annotator, right) / people["n_labels"]
    assert accuracy.between(people["accuracy_low"], people["accuracy_high"]).mean() >= 0.8
    assert (people["accuracy_high"] - people["accuracy_low"]).max() < 0.2
    posterior = tagger.to_arviz()
    assert posterior["posterior"]["confusion"].dims[2:] == ("annotator", "true_class", "given_class")
    assert len(arviz.summary(posterior, var_names=["accuracy"], kind="stats")) == 12
    assert posterior["log_likelihood"].sizes["sentence"] == 120
    with pytest.raises(InputError, match="point estimate"):
        fitted("em").to_arviz()


def test_auto_stops_by_itself_and_keeps_its_best_round(brief):
    tagger = CrowdTagger(inference="map", hidden=32, random_state=0).fit(simulate_tags(30)[0])
    curve = tagger.details_["held_out_log_likelihood"]
    assert 2 <= len(curve) < 10
    assert curve[-1] < 0.99 * curve[-2]
    per_round = (tagger.history_["stage"] == "network, round 1, fold 1").sum()
    assert tagger.details_["epochs"] == per_round * (np.argmax(curve) + 1)


def test_a_tie_in_the_vote_goes_to_the_span():
    tags = [
        {"a": ["O", "O", "O"], "b": ["B-X", "I-X", "O"]},
        {"a": ["B-X", "I-X"], "b": ["O", "O"], "c": ["O", None]},
    ]
    tagger = CrowdTagger("majority-vote", epochs=1).fit([["u", "v", "w"], ["u", "v"]], tags)
    assert tagger.tags_ == [["B-X", "I-X", "O"], ["O", "B-X"]]


@pytest.mark.parametrize("name", ["auto", "majority-vote"])
def test_one_annotator_is_warned_of_and_not_taken_as_certain(name, brief):
    with pytest.warns(CrowdWarning, match="only one annotator"):
        tagger = CrowdTagger(name, inference="map", epochs=6, random_state=0).fit(
            CROWD.tokens[:40], TRUTH[:40]
        )
    assert tag_scores(TRUTH[:40], tagger.tags_)["f1"] > 0.9
    assert tagger.items_["confidence"].mean() < 0.999


def test_an_annotator_model_of_ones_own_and_a_refit(brief, tmp_path):
    crowd = simulate_tags(20)[0]
    tagger = CrowdTagger(ConfusionMatrix(), inference="map", epochs=2, random_state=0).fit(crowd)
    tagger.save(tmp_path / "run")
    assert pplcrowd.load(tmp_path / "run", method=ConfusionMatrix()).predict(TEST) == tagger.predict(TEST)
    refit = CrowdTagger("em", epochs=3, random_state=0).fit(CROWD, start_from=fitted("auto"))
    assert tag_scores(TRUTH, refit.tags_)["f1"] > 0.85


def test_cross_validation_scores_against_held_out_crowd_tags():
    scores = cross_val_score(
        CrowdTagger("em", epochs=6, hidden=32, random_state=0), CROWD.tokens, CROWD.tags, cv=2
    )
    assert ((scores > 0.2) & (scores < 0.8)).all()


@pytest.mark.parametrize(
    ("tagger", "arguments", "message"),
    [
        (CrowdTagger(), (CROWD.tokens,), "There are no tags"),
        (CrowdTagger(), (TEST.tokens, CROWD), "not those that were tagged"),
        (CrowdTagger(), (CROWD.tokens[:2], CROWD.tags[:2]), "at least 3"),
        (CrowdTagger(), (TaggedSentences.from_lists([["a"]], [["O"]]),), "only one class"),
        (CrowdTagger("crf-ma"), ([["a", "b"]], [{1: ["B-X", None], 2: ["O", None]}]), "tagged in full"),
        (CrowdTagger(inference="nuts"), (CROWD,), "svi or map"),
    ],
)
def test_impossible_fits_are_refused(tagger, arguments, message):
    with pytest.raises(InputError, match=message):
        tagger.fit(*arguments)
