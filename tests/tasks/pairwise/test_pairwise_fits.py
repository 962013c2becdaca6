import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import pplcrowd
from pplcrowd import Aggregator, CrowdRanker, CrowdWarning, InputError
from pplcrowd.analysis import review_annotators, review_items
from pplcrowd.cli import main
from pplcrowd.tasks.pairwise import bradley_terry as comparisons
from pplcrowd.tasks.pairwise.review import ranking_scores
from simulators.pairwise import coverage, crowd, featured
from tests.every_method import abridge


@pytest.fixture(autouse=True)
def fewer_steps(monkeypatch):
    """The start is good enough for these small crowds. `spammed` is fitted in full."""
    monkeypatch.setattr(comparisons, "_STEPS", 100)


def fit(labels, method="auto", gold=None, random_gold=False, **settings):
    model = Aggregator(method, task="pairwise", random_state=0, **{"draws": 100} | settings)
    return model.fit(labels, gold, random_gold=random_gold)


def tau(found, truth):
    return stats.kendalltau(found, truth).statistic


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture(scope="module")
def spammed():
    made = crowd("spammers", 80, 20, 2400)
    return made, fit(made.labels)


def test_auto_finds_the_bad_annotators_and_beats_the_baselines(spammed):
    made, auto = spammed
    others = [
        tau(fit(made.labels, method).items_["score"], made.score) for method in ("win-rate", "bradley-terry")
    ]
    assert tau(auto.items_["score"], made.score) > max(others) + 0.04
    people = review_annotators(auto).sort_index()
    role = people.index % 10
    assert people["flag"].tolist() == np.select([role == 2, role < 4], ["one answer", "poor"], "").tolist()
    assert (people["reliability_high"][role == 3] < 0).all() and (
        people["left_bias_low"][role == 2] > 2
    ).all()
    assert (people["accuracy"] - made.annotators["accuracy"]).abs().mean() < 0.03


def test_intervals_cover_on_a_crowd_that_the_model_does_not_describe():
    made = crowd("probit with ties", 200, 60, 2500)
    found = coverage(fit(made.labels, draws=400), made)
    assert 0.85 < found["scores"] < 0.95 and 0.8 <= found["accuracies"] < 0.99


def test_arviz_has_named_scores_and_replicates_like_the_labels(spammed):
    auto = spammed[1]
    data = auto.to_arviz()
    score = data.posterior["score"]
    assert score.dims == ("chain", "draw", "item") and list(score["item"]) == list(auto.items_.index)
    np.testing.assert_allclose(score.std(("chain", "draw")), auto.items_["sd"], rtol=0.1)
    observed, replicates = (
        data.observed_data["label"].to_numpy(),
        data.posterior_predictive["label"].to_numpy(),
    )
    likelihood = np.exp(data.log_likelihood["labels"].to_numpy())
    assert (replicates == observed).mean() == pytest.approx(likelihood.mean(), abs=0.01)


def test_win_rate_by_hand():
    labels = pd.DataFrame(
        {
            "annotator": list("xxyy"),
            "left": list("aabc"),
            "right": list("bcca"),
            "label": ["a", "tie", "b", "a"],
        }
    )
    found = fit(labels, "win-rate")
    assert found.items_[["score", "rank", "n_labels"]].to_numpy().tolist() == [
        [2.5 / 3, 1, 3],
        [0.5, 2, 2],
        [0.5 / 3, 3, 3],
    ]
    assert found.annotators_["tie_rate"].tolist() == [0.5, 0]


def test_bradley_terry_gives_the_log_odds_of_two_items():
    labels = pd.DataFrame(
        {"annotator": np.arange(1000), "left": "a", "right": "b", "label": ["a"] * 750 + ["b"] * 250}
    )
    items = fit(labels, "bradley-terry").items_
    np.testing.assert_allclose(items["score"], np.log(3) * np.array([0.5, -0.5]), atol=0.02)
    np.testing.assert_allclose(items["sd"], 0.5 * (1000 * 0.75 * 0.25) ** -0.5, rtol=0.05)


def test_gold_sets_the_scale_and_turns_a_backward_crowd_round():
    made = crowd("graded", 80, 10, 1600)
    truth = 50 + 10 * made.score
    items = fit(made.labels, gold=truth[:25], random_gold=True).items_
    assert items["score"][:25].tolist() == truth[:25].tolist() and not items["sd"][:25].any()
    error = (items["score"] - truth)[25:]
    assert error.abs().mean() < 5 and 0.8 < np.mean(error.abs() < 1.645 * items["sd"][25:]) <= 1
    with pytest.warns(CrowdWarning, match="higher gold mostly lose"):
        backward = fit(made.labels, gold=-truth[:25], random_gold=True)
    assert (
        tau(backward.items_["score"][25:], -truth[25:]) > 0.7 and backward.annotators_["accuracy"].max() < 0.5
    )


def test_corrections_set_the_scale_and_reorder_nothing(spammed):
    made, auto = spammed
    truth, before = 50 + 10 * made.score, auto.items_["score"]
    worst = (before.rank() - truth.rank()).abs().nlargest(12).index
    after = fit(made.labels, gold=truth[worst]).items_["score"]
    assert after[worst].tolist() == truth[worst].tolist()
    assert tau(after.drop(worst), before.drop(worst)) > 0.95
    assert (after - truth).drop(worst).abs().mean() < 6


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
@pytest.mark.parametrize(("kind", "n_items"), [("spammers", 200), ("lone pairs", 2000)])
def test_the_reward_model_scores_items_that_nobody_compared(kind, n_items):
    X, made, new, truth = featured(kind, n_items, 1000)
    X = X.loc[np.union1d(made.labels["left"], made.labels["right"])]
    model = CrowdRanker(random_state=0, draws=20).fit(X, made.labels)
    assert tau(model.predict(new), truth) > 0.55
    assert set(model.annotators_["accuracy"].nsmallest(2).index) == {3, 13}
    sure = pd.DataFrame(
        {"annotator": 0, "left": new.index[truth.argsort()[-9:]], "right": new.index[truth.argsort()[:9]]}
    )
    assert (model.score(new, sure.assign(label="left")), model.score(new, sure.assign(label="right"))) == (
        1,
        0,
    )


def test_a_network_and_sparse_features_learn_and_useless_features_do_not():
    X, made, new, truth = featured("graded", 150, 1500)
    network = CrowdRanker("bradley-terry", hidden=16, epochs=12, learning_rate=0.01, draws=4, random_state=0)
    assert tau(network.fit(X, made.labels).predict(new), truth) > 0.5
    ridge = CrowdRanker("bradley-terry", draws=4, random_state=0)
    assert tau(ridge.fit(sparse.csr_matrix(X), made.labels).predict(sparse.csr_matrix(new)), truth) > 0.4
    with pytest.warns(CrowdWarning, match="features do not predict"):
        ridge.fit(X[["x5", "x6", "x7"]], made.labels)
    assert np.ptp(ridge.predict(new[["x5", "x6", "x7"]])) == 0


def test_compare_prefers_auto_where_annotators_differ():
    made = crowd("spammers", 60, 10, 1200)
    table = pplcrowd.compare(
        made.labels, task="pairwise", methods=["auto"], gold=made.score, folds=2, draws=4
    )
    assert table.loc["auto", "gain"] > 2 * table.loc["auto", "gain_se"]
    plain = fit(made.labels, "win-rate").items_["score"]
    assert table.loc["win-rate", "gold_inferred"] == pytest.approx(
        (1 + tau(plain, made.score)) / 2, abs=0.005
    )


def test_compare_hides_the_held_out_items_from_the_reward_model(monkeypatch):
    abridge(monkeypatch)
    X, made, _, _ = featured("graded", 60, 400)
    seen, original = [], CrowdRanker.fit
    monkeypatch.setattr(
        CrowdRanker, "fit", lambda self, X, y: seen.append(set(y.item_ids)) or original(self, X, y)
    )
    table = pplcrowd.compare(made.labels, X, task="pairwise", methods=[], folds=2)
    assert np.isfinite(table["score"]).all() and len(seen) == 2 and not seen[0] & seen[1]


def test_suggest_asks_good_annotators_about_new_pairs_of_neighbours(spammed):
    made, auto = spammed
    table = pplcrowd.suggest(auto, 20)
    assert list(table) == ["left", "right", "annotator", "gain"] and len(table) == 20
    assert (table["annotator"] % 10 > 3).all() and (table["gain"] > 0).all()
    rank = auto.items_["rank"]
    assert (np.abs(rank[table["left"]].to_numpy() - rank[table["right"]].to_numpy()) == 1).all()
    for asked in (table, table.rename(columns={"left": "right", "right": "left"})):
        assert asked.merge(made.labels).empty
    with pytest.raises(InputError, match="candidates"):
        pplcrowd.suggest(auto, 1, candidates=pd.DataFrame({"item": [0], "annotator": [0]}))


def test_scores_are_means_over_the_golds_groups():
    scores, gold = pd.Series([1, 2, 3, 9, 8], list("abcde")), pd.Series([1, 3, 2, 0, -1], list("abcde"))
    found = ranking_scores(scores, gold, pd.Series(list("xxxyy"), list("abcde")))
    assert found == pytest.approx(
        {"n_items": 5, "n_groups": 2, "kendall_tau": (1 / 3 + 1) / 2, "spearman_rho": 0.75}
    )
    assert ranking_scores(scores, gold)["kendall_tau"] == pytest.approx(-0.4)


def test_the_commands_on_two_unconnected_groups(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one, other = crowd("probit with ties", 12, 5, 300), crowd("graded", 7, 5, 200)
    pd.concat(
        [one.labels, other.labels.assign(left=other.labels["left"] + 12, right=other.labels["right"] + 12)]
    ).to_csv("labels.csv", index=False)
    gold = pd.DataFrame({"label": np.r_[one.score, other.score + 100], "group": [0] * 12 + [1] * 7})
    gold.to_csv("gold.csv", index_label="item")

    assert command("fit", "labels.csv", "--task", "pairwise", "--out", "run") == 0
    assert "2 groups, of 7 to 12 items" in capsys.readouterr().err
    assert "never compared with each other" in (tmp_path / "run" / "report.html").read_text()
    items, groups = (
        pd.read_csv("run/labels.csv"),
        pd.read_csv("run/groups.csv", index_col="item").sort_index(),
    )
    assert list(items) == ["item", "score", "sd", "rank", "n_labels", "rank_low", "rank_high"]
    assert (
        groups["group"].tolist()
        == review_items("run").sort_index(key=lambda ids: ids.astype(int))["group"].tolist()
    )
    assert groups["group"].tolist() == [1] * 12 + [2] * 7
    np.testing.assert_allclose(items["score"].groupby(groups["group"]).mean(), 0, atol=1e-4)

    assert command("score", "run", "--gold", "gold.csv") == 0
    printed = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert printed["n_groups"] == "2" and float(printed["kendall_tau"]) > 0.7
    assert command("review", "run", "--budget", 4, "--out", "sheet.csv") == 2
    assert "Have an expert compare some pairs" in capsys.readouterr().err
    assert command("suggest", "run", "--budget", 4, "--out", "next.csv") == 0
    asked = pd.read_csv("next.csv")
    assert len(asked) == 4 and ((asked["left"] < 12) == (asked["right"] < 12)).all()


def test_later_comparisons_are_appended_and_not_predicted(tmp_path):
    labels = crowd("graded", 30, 5, 200).labels.drop_duplicates(["annotator", "left", "right"])
    is_early = np.maximum(labels["left"], labels["right"]) < 20
    fit(labels[is_early], "win-rate", gold={3: 1.0, 4: 2.0}).save(tmp_path / "run")
    later = Aggregator("win-rate", task="pairwise").fit(
        labels[~is_early], start_from=tmp_path / "run", append=True
    )
    pd.testing.assert_frame_equal(later.items_, fit(labels, "win-rate", gold={3: 1.0, 4: 2.0}).items_)
    with pytest.raises(InputError, match="--append"):
        later.predict_from_labels(labels[:5])
