import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

import pplcrowd
from pplcrowd import Aggregator, Annotations, CrowdWarning, InputError
from pplcrowd.analysis import next_labels, suggest


def information(belief, matrices):
    """I(t; y_1..y_k) in bits, by listing every combination of answers."""
    left = 0.0
    for answers in itertools.product(range(len(belief)), repeat=len(matrices)):
        joint = belief * np.prod([matrix[:, y] for matrix, y in zip(matrices, answers, strict=True)], axis=0)
        left += joint.sum() * entropy(joint, base=2)
    return entropy(belief, base=2) - left


def random_case(stated_result, seed, n_items=6, n_annotators=4, n_classes=3):
    rng = np.random.default_rng(seed)
    rows = [(item, item % n_annotators, rng.integers(n_classes)) for item in range(n_items)]
    confusions = rng.dirichlet(np.ones(n_classes), (n_annotators, n_classes)) + np.eye(n_classes)
    return stated_result(rows, rng.dirichlet(np.ones(n_classes), n_items), confusions / 2)


def pairs(table):
    return list(zip(table["item"], table["annotator"], strict=True))


@given(st.integers(0, 1000), st.integers(1, 8), st.integers(3, 5))
def test_is_the_greedy_choice_by_brute_force(stated_result, seed, budget, cap):
    result = random_case(stated_result, seed)
    beliefs, matrices = result.probabilities.to_numpy(), result.confusions.to_numpy()
    chosen, gains = [], []
    for _ in range(budget):
        worth = {}
        for item, who in itertools.product(range(6), range(4)):
            if who != item % 4 and (item, who) not in chosen and sum(r == who for _, r in chosen) < cap:
                before = [r for i, r in chosen if i == item]
                known = information(beliefs[item], matrices[before]) if before else 0
                worth[item, who] = information(beliefs[item], matrices[[*before, who]]) - known
        chosen.append(max(worth, key=worth.get))
        gains.append(worth[chosen[-1]])
    table = suggest(result, budget, per_annotator=cap)
    assert list(table.columns) == ["item", "annotator", "gain"]
    assert pairs(table) == chosen
    np.testing.assert_allclose(table["gain"], gains, atol=1e-9)


def test_many_answers_to_one_item_add_up_to_their_joint_information(stated_result):
    matrix = np.array([[0.7, 0.3], [0.35, 0.65]])
    result = stated_result(
        [(0, 0, 0), *((1, who, 0) for who in range(11))], [[0.5, 0.5], [1, 0]], [matrix] * 11
    )
    table = suggest(result, 10)
    assert set(table["item"]) == {0}
    assert table["gain"].sum() == pytest.approx(information(np.full(2, 0.5), [matrix] * 10), rel=0.05)


def test_an_item_goes_to_whoever_can_tell_its_classes_apart(stated_result):
    blind_to_01 = [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]
    blind_to_12 = [[1, 0, 0], [0, 0.5, 0.5], [0, 0.5, 0.5]]
    rows = [(0, "c", 0), (1, "c", 1), (2, "a", 0), (2, "b", 0)]
    beliefs = [[0.5, 0.5, 0], [0, 0.5, 0.5], [1, 0, 0]]
    table = suggest(stated_result(rows, beliefs, [blind_to_01, blind_to_12, np.eye(3)]), 2, per_annotator=2)
    assert sorted(pairs(table)) == [(0, "b"), (1, "a")]
    np.testing.assert_allclose(table["gain"], 1)


@pytest.mark.parametrize("restricted", [False, True])
def test_blocks_keep_the_rules_and_lose_little(stated_result, monkeypatch, restricted):
    result = random_case(stated_result, 0, n_items=400, n_annotators=200)
    offers = pd.DataFrame(itertools.product(range(400), range(200)), columns=["item", "annotator"])
    offers = offers.sample(frac=0.05, random_state=0) if restricted else None
    whole = suggest(result, 150, per_annotator=2, candidates=offers)
    monkeypatch.setattr(next_labels, "_BLOCK", 100)
    pruned = suggest(result, 150, per_annotator=2, candidates=offers)
    assert len(set(pairs(pruned))) == 150 and pruned["annotator"].value_counts().max() == 2
    assert not set(pairs(pruned)) & set(pairs(result.annotations.to_long()))
    assert offers is None or set(pairs(pruned)) <= set(pairs(offers))
    assert pruned["gain"].sum() > 0.95 * whole["gain"].sum()


def test_a_budget_beyond_the_free_pairs_gives_each_once(stated_result, monkeypatch):
    monkeypatch.setattr(next_labels, "_BLOCK", 4)
    with pytest.warns(CrowdWarning, match="Found 18 labels to ask for, not 50"):
        table = suggest(random_case(stated_result, 1), 50)
    assert sorted(pairs(table)) == [(item, who) for item in range(6) for who in range(4) if who != item % 4]


def test_default_cap_spreads_the_work_among_the_good(fit):
    load = pplcrowd.suggest(fit, 36)["annotator"].value_counts()
    assert load.sum() == 36 and load.max() == 8 and not {"guesser", "stuck"} & set(load.index)


def test_named_annotators_and_a_cap_that_binds(fit):
    with pytest.warns(CrowdWarning, match="the 3 requests that --per-annotator"):
        table = suggest(fit, 10, annotators=["good1", "guesser"], per_annotator=3)
    assert table["annotator"].value_counts().to_dict() == {"good1": 3, "guesser": 3}


def test_candidates_may_name_a_newcomer_but_not_a_labelled_pair(fit):
    done = fit.result_.annotations.to_long()[["item", "annotator"]]
    offers = pd.concat([done, pd.DataFrame({"item": ["i005", "i005"], "annotator": "hired today"})])
    with pytest.warns(CrowdWarning, match="Found 1 label "):
        assert pairs(suggest(fit, 5, candidates=offers)) == [("i005", "hired today")]
    with pytest.warns(CrowdWarning, match="Found 0 labels"):
        assert suggest(fit, 5, candidates=done[:0]).empty


def test_gold_items_are_left_alone_and_a_single_vote_is_not_certain():
    wide = pd.DataFrame(
        {"a": [0, 1, 0, 1, 0, 0], "b": [0, 1, 0, 1, None, None], "c": [0, 1, 1, None, None, None]}
    )
    fit = Aggregator("majority-vote").fit(Annotations.from_wide(wide), gold=pd.Series({5: 0}))
    table = suggest(fit, 3)
    assert table["item"][0] == 4 and 5 not in set(table["item"])


def test_ratings_gain_is_the_fall_in_variance(ratings_fit):
    result = ratings_fit.result_
    sd = pd.Series(1e-3, result.items.index).mask(
        result.items.index == result.items["n_labels"].idxmin(), 2.0
    )
    table = suggest(replace(result, items=result.items.assign(sd=sd)), 2)
    assert set(table["item"]) == {sd.idxmax()} and not {"noisy", "stuck"} & set(table["annotator"])
    asked = result.annotators.loc[table["annotator"]]
    precision = (asked["scale"] / asked["noise_sd"]) ** 2 / (1 + 1 / asked["n_labels"])
    np.testing.assert_allclose(table["gain"].cumsum(), 4 - 1 / (1 / 4 + precision.cumsum()))


def test_a_sentence_is_worth_the_sum_of_its_tokens(stated_result):
    tokens = random_case(stated_result, 2, n_items=5, n_annotators=4)  # token 4 is annotator 0's again
    result = replace(tokens, task="tagging", extras={"lengths": np.array([3, 2])})
    table = suggest(result, 3, per_annotator=3).set_index(["item", "annotator"])["gain"]
    assert sorted(table.index) == [(0, 3), (1, 1), (1, 2)]
    beliefs, matrices = result.probabilities.to_numpy(), result.confusions.to_numpy()
    assert table[0, 3] == pytest.approx(sum(information(each, matrices[[3]]) for each in beliefs[:3]))
    assert table[1].sum() == pytest.approx(sum(information(each, matrices[[1, 2]]) for each in beliefs[3:]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 0}, "--budget"),
        ({"budget": 2.5}, "whole number"),
        ({"per_annotator": 0}, "--per-annotator"),
        ({"annotators": ["good1", "nobody"]}, "no annotator 'nobody'"),
        ({"annotators": []}, "names nobody"),
        ({"candidates": [("i001", "good1")]}, "columns item and annotator"),
        ({"candidates": pd.DataFrame({"item": ["x"], "annotator": ["good1"]})}, "'x' are not in the run"),
        ({"run": Aggregator()}, "Call fit first"),
        ({"run": "no such folder"}, "does not exist"),
    ],
)
def test_refusals(fit, arguments, message):
    with pytest.raises(InputError, match=message):
        suggest(**{"run": fit, "budget": 5} | arguments)
