"""Fits of boxes, against a simulated crowd's truth and against brute force."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats
from scipy.special import expit

import pplcrowd
from pplcrowd.data import Annotations, CrowdData
from pplcrowd.inference.predictive import PriorDraws
from pplcrowd.tasks import find_task
from pplcrowd.tasks.boxes.model import BoxModel
from simulators.boxes import CORNERS, simulate_boxes

CROWD = simulate_boxes(150)
COLUMNS = ["item", "annotator", "label", *CORNERS]


def fit(labels, method="auto", **options):
    return pplcrowd.Aggregator(method, task="boxes", random_state=0).fit(labels, **options)


def scores(objects, tmp_path):
    objects.to_csv(tmp_path / "found.csv")
    CROWD.gold[CROWD.gold["item"].isin(objects.index)].to_csv(tmp_path / "gold.csv", index=False)
    return find_task("boxes").score_file(tmp_path / "found.csv", tmp_path / "gold.csv")


@pytest.fixture(scope="module")
def auto():
    return fit(CROWD.labels)


def test_auto_finds_more_objects_and_truer_corners_than_the_vote(auto, tmp_path):
    ours, vote = scores(auto.items_, tmp_path), scores(fit(CROWD.labels, "majority-vote").items_, tmp_path)
    assert ours["f1"] > max(vote["f1"], 0.9) and ours["f1_75"] > vote["f1_75"]
    assert auto.items_["confidence"].mean() == pytest.approx(ours["precision"], abs=0.04)
    assert list(auto.items_.reset_index()) == ["item", "label", *CORNERS, "confidence", "n_labels"]


@pytest.mark.parametrize("rate", ["precision", "recall", "mean_iou"])
def test_the_annotators_rates_are_recovered(auto, rate):
    found, true = auto.annotators_, CROWD.annotators[rate]
    assert (found[rate] - true).abs().mean() < 0.04 and found[rate].corr(true) > 0.9
    assert (found[f"{rate}_low"] < found[rate]).all() and (found[rate] < found[f"{rate}_high"]).all()


def test_a_saved_run_has_the_same_objects_and_every_arviz_group(auto, tmp_path):
    auto.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run")
    pd.testing.assert_frame_equal(again.items_, auto.items_)
    tree = again.to_arviz()
    bias = tree["posterior"]["bias"].mean(("chain", "draw")).sel(corner="x_max")
    assert np.corrcoef(bias, CROWD.annotators["bias"])[0, 1] > 0.9
    drawn = tree["posterior_predictive"]["labels"].mean()
    assert float(drawn) == pytest.approx(float(tree["observed_data"]["labels"].mean()), rel=0.05)
    assert np.isfinite(tree["log_likelihood"]["labels"]).all()


def test_later_labels_are_judged_as_the_fits_own_were(auto):
    some = CROWD.labels[CROWD.labels["item"] < "img0020"]
    later, then = auto.predict_from_labels(some), auto.items_[auto.items_.index < "img0020"]
    assert abs(len(later) - len(then)) <= 1, (
        "the latents' centre stands in for their draws, which may tip a toss-up"
    )
    for item, row in then.query("confidence > 0.9").iterrows():
        same = later.loc[[item]].query("label == @row.label")
        assert (same[CORNERS] - row[CORNERS]).abs().max(axis=1).min() < 1
    assert len(auto.predict_from_labels(some.replace({"annotator": {"a0": "newcomer"}}))) > 0.9 * len(then)


def test_objects_in_an_image_are_estimated_by_group(auto):
    half = pd.Series(np.arange(150) % 2, auto.result_.items.index, name="half").map({0: "even", 1: "odd"})
    gold = CROWD.gold.dropna()
    true = gold.groupby([gold["item"].map(half), "label"]).size() / 75
    groups = pplcrowd.estimate(auto, by=half).groups.set_index(["group", "class"]).loc[true.index]
    assert (groups["estimate"] - true).abs().max() < 0.12
    assert true.between(groups["low"], groups["high"]).sum() >= 4


def test_random_gold_fixes_its_images_and_corrects_a_count_that_everyone_gets_wrong():
    blind = CROWD.labels.copy()
    blind.loc[(blind["label"] == "bird") & (blind["x_min"] < 500), ["label", *CORNERS]] = np.nan
    gold = CROWD.gold[CROWD.gold["item"] < "img0060"]
    vote = fit(blind, "majority-vote", gold=gold, random_gold=True)
    fixed = vote.items_[vote.items_.index < "img0060"].reset_index()
    pd.testing.assert_frame_equal(
        fixed[list(gold)], gold.dropna().sort_values(["item", *CORNERS], ignore_index=True), check_dtype=False
    )
    _, low, high = vote.shares_.loc["bird"]
    assert fit(blind, "majority-vote").shares_.loc["bird", "share_high"] < low
    assert low < (CROWD.gold["label"] == "bird").sum() / 150 < high


def test_an_experts_boxes_are_the_result():
    expert = CROWD.gold[CROWD.gold["item"] < "img0010"].assign(annotator="expert")
    found = fit(pd.concat([CROWD.labels, expert]), "majority-vote", experts=["expert"]).items_
    assert sorted(found["x_min"][found.index < "img0010"]) == pytest.approx(sorted(expert["x_min"].dropna()))


def test_the_order_of_the_rows_changes_nothing():
    labels = simulate_boxes(6, n_objects=40).labels
    one, other = (
        pplcrowd.Aggregator(task="boxes", epochs=5, draws=4, random_state=0).fit(each).items_
        for each in (labels, labels.sample(frac=1, random_state=1))
    )
    pd.testing.assert_frame_equal(one, other)


def test_someone_who_saw_nothing_votes_against_and_someone_who_never_looked_does_not():
    box, nothing = ["cat", 10, 10, 50, 50], [None] * 5
    rows = [["a", "ann", *box], ["b", "ann", *box], ["b", "bob", *nothing], ["b", "cy", *nothing]]
    assert fit(pd.DataFrame(rows, columns=COLUMNS), "majority-vote").items_.index.tolist() == ["a"]


def test_two_boxes_by_one_person_are_two_objects():
    rows = [["a", who, "cat", x, 0, x + 100, 100] for who in ("ann", "bob") for x in (0, 10)]
    found = fit(pd.DataFrame(rows, columns=COLUMNS), "majority-vote").items_
    assert found["x_min"].tolist() == [0, 10] and found["n_labels"].tolist() == [2, 2]


def test_one_person_for_each_image_keeps_their_boxes():
    labels = simulate_boxes(30, per_image=1).labels
    assert len(pplcrowd.Aggregator(task="boxes", epochs=120).fit(labels).items_) == len(labels.dropna())


def test_a_later_batch_replaces_a_persons_whole_answer():
    rows = [["a", "ann", "cat", x, 0, x + 10, 10] for x in (0, 20)] + [["b", "ann", "cat", 0, 0, 5, 5]]
    first = fit(pd.DataFrame(rows, columns=COLUMNS), "majority-vote")
    batch = pd.DataFrame([["a", "ann", "ant", 40, 0, 50, 10], ["c", "bob", *[None] * 5]], columns=COLUMNS)
    found = fit(batch, "majority-vote", start_from=first, append=True).items_
    assert found[["label", "x_min"]].reset_index().to_numpy().tolist() == [["a", "ant", 40], ["b", "cat", 0]]


def test_existence_and_class_follow_the_stated_model():
    """Every pattern of three people's answers: Bayes' rule by numerical integration gives the same."""
    patterns = np.array([each for each in itertools.product(range(3), repeat=3) if min(each) < 2])
    label = np.column_stack([patterns.ravel(), np.zeros((patterns.size, 4))])
    item, who = np.divmod(np.arange(patterns.size), 3)
    data = CrowdData(Annotations(item, who, label, pd.RangeIndex(26), pd.RangeIndex(3), np.array(["a", "b"])))
    torch.manual_seed(0)
    model = BoxModel(3, 2)
    values = dict(next(iter(PriorDraws(model, data, 2)))) | {"ease_sd": torch.tensor(0.8)}
    confusion = model.at(values, model.crowd).log_confusion.exp().numpy()
    value = {name: each.numpy().astype(float) for name, each in values.items()}

    def joint(pattern, logits, most):
        def density(ease):
            draws = most * expit(logits + ease - np.log(most))
            return stats.norm.pdf(ease, 0, 0.8) * np.where(pattern < 2, draws, 1 - draws).prod()

        says = np.prod([confusion[r, :, y] for r, y in enumerate(pattern) if y < 2], axis=0)
        return integrate.quad(density, -6, 6)[0] * value["prevalence"] * says

    real = np.array([joint(each, value["finding"], 1) for each in patterns]) * value["real_share"]
    false = np.array([joint(each, value["inventing"], 0.5) for each in patterns]) * (1 - value["real_share"])
    total = (real + false).sum(1)
    assert np.allclose(
        model.at(values, model.posterior, data.full())[:, :2], real / total[:, None], atol=1e-3
    )
    everyone = (patterns < 2).all(1)  # these have the same corners, whose density is then a common factor
    gap = model.at(values, model.log_likelihood, data.full()).numpy() - np.log(total / total.sum())
    assert np.ptp(gap[everyone]) < 1e-3
