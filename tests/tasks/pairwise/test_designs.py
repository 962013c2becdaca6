"""The default is right however the comparisons were collected."""

import runpy
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pplcrowd
from pplcrowd import Aggregator, CrowdRanker, CrowdWarning
from pplcrowd.tasks.pairwise import bradley_terry
from simulators.pairwise import WAYS, battles, crowd, featured, rankings, winner_first, worked

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


@pytest.fixture(autouse=True)
def fewer_steps(monkeypatch):
    monkeypatch.setattr(bradley_terry, "_STEPS", 80)


def fit(labels, method="auto", **given):
    return Aggregator(method, task="pairwise", random_state=0).fit(labels, **given)


def tau(fitted, truth):
    return stats.kendalltau(fitted.items_["score"], truth[fitted.items_.index]).statistic


@pytest.fixture(scope="module")
def shuffled():
    made = crowd("spammers", 60, 10, 1200)
    return made, Aggregator(task="pairwise", epochs=80, random_state=0).fit(made.labels)


@pytest.mark.parametrize(("share", "side"), [(1, "left"), (0.7, "left"), (1, "right")])
def test_winners_written_on_one_side_are_not_a_position_bias(shuffled, share, side):
    made, control = shuffled
    labels = winner_first(made.labels, share)
    if side == "right":
        labels = labels.assign(left=labels["right"], right=labels["left"], label="right")
    found = fit(labels)
    assert tau(found, made.score) > tau(control, made.score) - 0.03
    assert found.items_["score"].std() == pytest.approx(control.items_["score"].std(), rel=0.15)
    assert not found.annotators_["left_bias"].any() and found.annotators_["reliability_high"][3] < 0


def test_one_annotators_sorted_file_is_told_from_one_who_always_takes_the_left(shuffled):
    labels = shuffled[0].labels
    is_sorted = labels["annotator"] == 9
    found = fit(pd.concat([labels[~is_sorted], winner_first(labels[is_sorted])]))
    assert found.details_["sides_sorted"] == [9] and found.annotators_["left_bias_low"][2] > 2


def test_a_strong_position_bias_of_the_whole_crowd_is_found():
    made, rng = crowd("graded", 30, 4, 1500), np.random.default_rng(0)
    lead = 2 + made.score[made.labels["left"]].to_numpy() - made.score[made.labels["right"]].to_numpy()
    found = fit(made.labels.assign(label=np.where(lead > rng.logistic(size=1500), "left", "right")))
    np.testing.assert_allclose(found.annotators_["left_bias"], 2, atol=0.4)


def test_a_reward_model_learns_from_chosen_and_rejected():
    X, made, new, truth = featured("lone pairs", 1200, 600)
    labels = winner_first(made.labels[made.labels["annotator"] % 10 > 3])
    model = CrowdRanker(draws=20, random_state=0).fit(
        X.loc[np.union1d(labels["left"], labels["right"])], labels
    )
    assert stats.kendalltau(model.predict(new), truth).statistic > 0.5
    assert not model.annotators_["left_bias"].any()


@pytest.mark.parametrize("way", WAYS)
def test_auto_beats_the_real_annotators_win_rate_however_the_work_was_done(way):
    labels, truth, real = worked(way)
    assert tau(fit(labels), truth) > tau(fit(real, "win-rate"), truth)


def test_a_file_given_twice_is_no_surer_but_pairs_met_on_new_prompts_are():
    more = battles(5, 400, 1)[0].drop(columns="prompt")
    labels = crowd("graded", 30, 10, 600).labels
    once, twice = (fit(each).items_["sd"].mean() for each in (labels, pd.concat([labels, labels])))
    assert twice == pytest.approx(once, rel=0.1)
    plain, found = fit(more, "bradley-terry").items_, fit(more).items_
    assert (found["sd"] / found["score"].std()).mean() < 1.15 * (plain["sd"] / plain["score"].std()).mean()


@pytest.mark.parametrize("method", ["bradley-terry", "win-rate"])
def test_the_sd_is_how_far_scores_move_with_other_prompts(method):
    fits = [Aggregator(method, task="pairwise", random_state=0) for _ in range(10)]
    for seed, each in enumerate(fits):
        each.set_params(epochs=10 if method == "bradley-terry" else None)
        each.fit(battles(seed=seed)[0])
    moved = np.var([each.items_["score"] for each in fits], axis=0, ddof=1).mean() ** 0.5
    assert np.mean([each.items_["sd"] for each in fits]) == pytest.approx(moved, rel=0.2)


def test_six_judges_on_the_same_prompts_are_little_surer_than_one():
    labels, truth = battles()
    six, one = fit(labels), fit(labels[labels["annotator"] == "judge0"])
    sds = [each.items_["sd"].mean() for each in (six, one)]
    assert 0.75 < sds[0] / sds[1] < 1.05
    assert truth.rank(ascending=False).between(six.items_["rank_low"], six.items_["rank_high"]).mean() >= 0.75
    assert (six.items_["rank_high"] - six.items_["rank_low"]).mean() < 3


def test_verdicts_given_twice_on_one_prompt_count_once():
    labels = battles(n_judges=2)[0]
    once, twice = (fit(each).items_["sd"] for each in (labels, pd.concat([labels, labels])))
    np.testing.assert_allclose(twice, once, rtol=0.1)


def test_the_pairs_of_one_ranking_count_as_in_a_complete_block():
    """Two pairs of a ranking that share an item have a correlation of a third: 1 + (6 − 2) / 3."""
    found = fit(rankings(np.linspace(-0.3, 0.3, 8), 300, 6)[0], "bradley-terry")
    assert found.details_["design_effect"] == pytest.approx(7 / 3, rel=0.1)


def test_a_prompt_that_has_its_own_answers_changes_nothing():
    labels = crowd("lone pairs", 200, 1, 100).labels
    labels = pd.concat([labels.assign(annotator=who, prompt=labels["left"]) for who in range(3)])
    assert fit(labels, "bradley-terry").details_["design_effect"] == 1


def with_experts(favour, n_battles, seed=0):
    judges, truth = battles(n_prompts=600, n_judges=3, favour=favour, seed=seed)
    people = battles(n_prompts=n_battles, n_judges=1, per_prompt=1, seed=seed + 100)[0]
    return judges, people.assign(annotator="person", prompt=people["prompt"] + 600), truth


def test_experts_overrule_judges_who_favour_the_worst_system():
    judges, people, truth = with_experts(3, 300)
    assert fit(judges, "bradley-terry").items_["rank"]["s0"] == 1
    found = fit(pd.concat([judges, people]), experts=["person"])
    assert found.items_["rank"]["s0"] >= 7 and tau(found, truth) > 0.8
    draws = found.to_arviz().posterior["score"]
    np.testing.assert_allclose(draws.mean(("chain", "draw")), found.items_["score"], atol=0.05)


def test_fair_judges_sharpen_a_few_experts_verdicts():
    judges, people, truth = with_experts(0, 100)
    both, alone = fit(pd.concat([judges, people]), experts=["person"]), fit(people, "bradley-terry")
    assert tau(both, truth) > tau(alone, truth)
    assert both.items_["sd"].mean() < 0.8 * alone.items_["sd"].mean()


def test_a_system_that_only_the_experts_compared_is_named():
    judges, people, _ = with_experts(0, 50)
    with pytest.warns(CrowdWarning, match="Only the experts compared 'new'"):
        fit(pd.concat([judges, people.replace({"left": {"s1": "new"}})]), "bradley-terry", experts=["person"])


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(pplcrowd.__file__).parent.parent / "examples" / "longer_answer.py"))


def own(example, **settings):
    return Aggregator(example["LongerAnswer"](), task="pairwise", label_features=["more_words"], **settings)


def test_the_example_takes_length_out_of_the_scores(example, tmp_path):
    found, verdicts = example["fit"], example["verdicts"]
    assert example["plain"].items_["rank"]["wordy"] == 1
    np.testing.assert_allclose(found.items_["score"], example["quality"][found.items_.index], atol=0.3)
    per_word = found.latents_["length_effect"].to_numpy()[:, 0] / verdicts["more_words"].std()
    np.testing.assert_allclose(per_word, example["per_word"], atol=0.003)
    found.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run", method=example["LongerAnswer"]())
    assert len(arviz.loo(again.to_arviz(), pointwise=True).pareto_k) == len(verdicts)
    np.testing.assert_allclose(again.model_.annotators.length_effect, found.latents_["length_effect"])


@pytest.mark.parametrize("settings", [{"inference": "map"}, {"inference": "nuts", "chains": 1, "draws": 50}])
def test_an_own_model_takes_map_and_nuts_with_gold(example, settings):
    gold = 10 * example["quality"][["best", "worst"]]
    items = own(example, random_state=0, **settings).fit(example["verdicts"], gold).items_
    np.testing.assert_allclose(items["score"], 10 * example["quality"][items.index], atol=4)
    assert (items["sd"].drop(gold.index) > 0).all()


def test_an_own_model_takes_features_and_compare(example, tmp_path):
    X, made, new, truth = featured("graded", 100, 600)
    labels = made.labels.assign(more_words=np.random.default_rng(0).normal(size=600))
    method = example["LongerAnswer"]()
    model = CrowdRanker(method, label_features=["more_words"], draws=20, random_state=0).fit(X, labels)
    model.save(tmp_path / "run")
    predicted = pplcrowd.load(tmp_path / "run", method=method).predict(new)
    assert stats.kendalltau(predicted, truth).statistic > 0.45
    table = pplcrowd.compare(labels, task="pairwise", methods=[method], folds=2, inference="map")
    assert abs(table.loc["LongerAnswer", "gain"]) < 0.05
